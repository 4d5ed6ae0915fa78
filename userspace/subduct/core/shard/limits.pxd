# UNSUB counts. The kernel may use one up, and the worker hears of that only later. So the worker
# also looks for itself, wherever a client could tell the difference.

from libc.stdint cimport uint32_t

from subduct.core.base.span cimport Span
from subduct.core.shard.state cimport Connection, Shard
from subduct.core.sublist.subscription cimport Subscription


cdef bint may_deliver(Shard* shard, Subscription* limited, uint32_t messages) noexcept nogil
cdef bint end_if_at_limit(Shard* shard, Subscription* limited) noexcept nogil
cdef Subscription* find_unless_spent(Shard* shard, Connection* client, Span sid) noexcept nogil
cdef void end_spent_subscriptions(Shard* shard, Connection* client) noexcept nogil
