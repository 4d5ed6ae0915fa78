# What goes out on the routes to other nodes.

from libc.stdint cimport uint32_t

from subduct.core.base.mailbox cimport mailbox_waiting
from subduct.core.base.span cimport Span
from subduct.core.protocol.message cimport Batch
from subduct.core.shard.state cimport Connection, Shard
from subduct.core.sublist.subscription cimport Subscription


cdef void open_route(Shard* shard, Connection* route) noexcept nogil
cdef void send_route_interest(Shard* shard) noexcept nogil
cdef uint32_t forward_to_route(
    Shard* shard, const Subscription* remote, const Batch* batch, Span queues
) noexcept nogil
cdef void forward_to_groups(
    Shard* shard, Subscription* remote, const Batch* single, bint is_last
) noexcept nogil


cdef inline void flush_route_interest(Shard* shard) noexcept nogil:
    if mailbox_waiting(&shard.mail.route_interest):
        send_route_interest(shard)
