# Frames on their way out.

from libc.stdint cimport uint64_t, uint8_t

from subduct.core.base.span cimport Span
from subduct.core.protocol.frame cimport ack_range
from subduct.core.protocol.message cimport Batch
from subduct.core.shard.state cimport Session, Shard
from subduct.core.sublist.subscription cimport Subscription


cdef char* copy_frame(Shard* shard, Session* session, Span frame) noexcept nogil
cdef void forward_frame(Shard* shard, Session* session, Span frame, uint64_t sid) noexcept nogil
cdef void forward_ack(Shard* shard, Span frame) noexcept nogil
cdef void send_ack(Shard* shard, Session* session, ack_range acked) noexcept nogil
cdef void send_control_frame(
    Shard* shard, Session* session, uint8_t kind, uint64_t sequence
) noexcept nogil
cdef bint add_to_frame(
    Shard* shard, Session* session, Subscription* subscription, const Batch* single
) noexcept nogil
