"""Ends a subscription once it has had all the messages that its UNSUB allows."""

from libc.stdint cimport uint64_t
from libc.stdlib cimport free

from subduct.core.base.hash_table cimport table_list
from subduct.core.router.offload cimport read_counter, total_delivered
from subduct.core.router.router cimport router_claim
from subduct.core.shard.connection cimport end_subscription, find_subscription
from subduct.core.sublist.subscription cimport close_claims


cdef bint may_deliver(Shard* shard, Subscription* limited, uint32_t messages) noexcept nogil:
    """Whether any of the count is left. A queue member's message was claimed when it was picked."""
    if limited.offloadable and not limited.queue_size:
        if router_claim(shard.router, limited, messages):
            return True
    return not end_if_at_limit(shard, limited)


cdef bint end_if_at_limit(Shard* shard, Subscription* limited) noexcept nogil:
    if total_delivered(&shard.router.offload, limited) < limited.limit:
        return False
    if limited.queue_size and not close_claims(limited):
        return False
    end_subscription(shard, limited)
    return True


cdef Subscription* find_unless_spent(Shard* shard, Connection* client, Span sid) noexcept nogil:
    cdef Subscription* found = find_subscription(shard, client, sid)
    if found != NULL and found.limit != 0 and end_if_at_limit(shard, found):
        return NULL
    return found


cdef void end_spent_subscriptions(Shard* shard, Connection* client) noexcept nogil:
    """Searches all the client's subscriptions, if the kernel has used any up since it last did."""
    if not client.session:
        return
    cdef uint64_t spent = read_counter(&shard.router.offload, client.session.counter_slot).spent
    if spent == client.session.spent:
        return
    client.session.spent = spent
    cdef Subscription** subscriptions = <Subscription**>table_list(&client.subscriptions)
    cdef size_t index, count = client.subscriptions.count
    for index in range(count):
        if subscriptions[index].limit:
            end_if_at_limit(shard, subscriptions[index])
    free(subscriptions)
