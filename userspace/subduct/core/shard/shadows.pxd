# Stream imports. A subscription that can match what its account imports has a *shadow* in the
# exporting account, as in nats-server. So other nodes and the kernel see ordinary interest there.
# A shadow's messages are delivered, counted and limited as its parent's.

from libc.stdint cimport uint64_t

from subduct.core.base.hash_table cimport HashLink, table_chain
from subduct.core.shard.state cimport Connection, Shard
from subduct.core.sublist.subscription cimport Subscription, shadow_of


cdef void update_shadows(Shard* shard, Connection* client, Subscription* parent) noexcept nogil
cdef void recheck_shadows(Shard* shard, Connection* client, Subscription* parent) noexcept nogil
cdef void withdraw_shadows(Shard* shard, Connection* client, Subscription* parent) noexcept nogil
cdef void end_shadows(Shard* shard, Connection* client, Subscription* parent) noexcept nogil
cdef uint64_t delivered_by_shadows(
    Shard* shard, Connection* client, Subscription* parent
) noexcept nogil


cdef inline Subscription* next_shadow(
    Connection* client, Subscription* parent, Subscription* after
) noexcept nogil:
    """The parent's first if `after` is NULL, and NULL behind its last."""
    cdef HashLink* link = (
        after.by_sid.next if after else table_chain(&client.shadows, parent.by_sid.hash)
    )
    while link and shadow_of(<Subscription*>link).parent != parent:
        link = link.next
    return <Subscription*>link
