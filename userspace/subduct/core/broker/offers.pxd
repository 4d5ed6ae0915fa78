# Offers a batch to the subscriptions that it matches, on whichever worker they are.

from libc.stdint cimport uint32_t

from subduct.core.broker.delivery cimport deliver
from subduct.core.broker.handoff cimport RECEIVER, Record, begin_batch, hand_off
from subduct.core.broker.queue_groups cimport offer_to_groups
from subduct.core.protocol.message cimport Batch
from subduct.core.router.offload cimport is_spent
from subduct.core.shard.authorization cimport is_readable
from subduct.core.shard.state cimport Shard
from subduct.core.sublist.match cimport Match
from subduct.core.sublist.subscription cimport SHADOW, Subscription


cdef inline uint32_t offer(
    Shard* shard, Match* match, Subscription* subscription, const Batch* batch
) noexcept nogil:
    """Delivers the batch, here or by way of another worker. Returns the same as `deliver`."""
    if subscription.client == batch.skip_client:
        return 0
    if subscription.worker == shard.peers.own_index:
        return deliver(shard, subscription, batch)
    if subscription.limit and is_spent(&shard.router.offload, subscription, subscription.claimed):
        return 0
    if batch.is_imported and subscription.kind == SHADOW:
        return 0
    hand_off(shard, match, batch, Record(RECEIVER, 0, subscription))
    return batch.count if is_readable(subscription, batch.messages[batch.count - 1].subject) else 0


cdef inline uint32_t offer_to_all(Shard* shard, Match* match, const Batch* batch) noexcept nogil:
    """To each plain subscription, and then to each queue group."""
    # A message from a route stays on this node. If a group has remote members, `offer_to_groups`
    # serves the other nodes' plain subscriptions too.
    cdef bint only_local = batch.from_route or match.has_remote_members
    cdef uint32_t index, taken = 0
    begin_batch(shard)
    for index in range(match.local_count if only_local else match.plain_count):
        taken = max(taken, offer(shard, match, match.subscriptions[index], batch))
    if match.group_count:
        taken = max(taken, offer_to_groups(shard, match, batch))
    return taken
