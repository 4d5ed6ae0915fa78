# Frames that their publisher sends again until they are acknowledged.

from subduct.core.base.span cimport Span
from subduct.core.protocol.message cimport Batch
from subduct.core.shard.state cimport Connection, Shard


cdef void route_reliable_frame(
    Shard* shard, Connection* sender, Span frame, const Batch* batch, bint served
) noexcept nogil
cdef void retry_stalled_sessions(Shard* shard) noexcept nogil
