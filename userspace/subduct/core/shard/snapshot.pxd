# A connection's statistics, packed for the event queue.

from subduct.core.base.buffer cimport Buffer
from subduct.core.shard.state cimport Connection, Shard


cdef void snapshot_connection(
    Shard* shard, Connection* connection, size_t max_listed, Buffer* into
) noexcept nogil
cdef void snapshot_part(
    Shard* shard, Connection* connection, size_t part, size_t parts, Buffer* into
) noexcept nogil
