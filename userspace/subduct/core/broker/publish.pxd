# From a publisher's messages to all who match them.

from libc.stdint cimport uint32_t

from subduct.core.base.buffer cimport Buffer
from subduct.core.base.span cimport Span
from subduct.core.protocol.message cimport Batch
from subduct.core.protocol.parser cimport Operation
from subduct.core.shard.connection cimport write_line
from subduct.core.shard.state cimport Connection, Shard


cdef size_t publish_fast(Shard* shard, Connection* publisher, Span data) noexcept nogil
cdef void publish_one(
    Shard* shard, Connection* publisher, Operation* operation, Buffer* partial
) noexcept nogil
cdef void report_no_responders(
    Shard* shard, Connection* requester, const Batch* batch, uint32_t first
) noexcept nogil


cdef inline void acknowledge(Shard* shard, Connection* connection) noexcept nogil:
    if connection.options.verbose:
        write_line(shard, connection, b"+OK\r\n")
