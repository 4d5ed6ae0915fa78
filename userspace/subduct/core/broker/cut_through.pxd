# The worker's part in cut-through: it skips the PUBs that the kernel has served, and writes the
# MSGs that the kernel has sent.

from libc.stdint cimport uint32_t

from subduct.core.base.span cimport Span
from subduct.core.shard.state cimport Connection, Shard


cdef void start_cut_through(Shard* shard, Connection* connection, uint32_t slot) noexcept nogil
cdef Span skip_served(Shard* shard, Connection* connection, Span data) noexcept nogil
cdef void open_gates(Shard* shard, Connection* connection) noexcept nogil
cdef void catch_up(Shard* shard) noexcept nogil
