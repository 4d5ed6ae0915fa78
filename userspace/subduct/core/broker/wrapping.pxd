# TLS records and WebSocket frames around a connection's operations. A connection may have both.

from subduct.core.base.output cimport Output
from subduct.core.base.span cimport Span
from subduct.core.shard.state cimport Connection, Shard
from subduct.core.tls.session cimport Tls


cdef void start_wrapping(
    Shard* shard, Connection* connection, Tls* tls, bint is_websocket, bint may_deflate
) noexcept nogil
cdef void wrapped_received(Shard* shard, Connection* connection, Span data) noexcept nogil
cdef void decrypted_received(Shard* shard, Connection* connection, Span data) noexcept nogil
cdef void wrapped_ended(Shard* shard, Connection* connection) noexcept nogil
cdef void read_held_frames(Shard* shard) noexcept nogil
cdef const Output* wrapped_output(Shard* shard, Connection* connection) noexcept nogil
