# From a subscription of this worker's to its client's output.

from libc.stdint cimport uint32_t

from subduct.core.base.block cimport Block
from subduct.core.base.span cimport Span
from subduct.core.protocol.message cimport Batch, Message
from subduct.core.shard.state cimport Connection, Shard
from subduct.core.sublist.subscription cimport Subscription


cdef uint32_t deliver(Shard* shard, Subscription* subscription, const Batch* batch) noexcept nogil
cdef void deliver_frame(
    Shard* shard, Subscription* subscription, Span frame, uint32_t total
) noexcept nogil
cdef bint deliver_claimed(Shard* shard, Subscription* member, const Batch* single) noexcept nogil
cdef void write_msg(
    Shard* shard, Connection* connection, Span sid, const Message* message, Block* block
) noexcept nogil
