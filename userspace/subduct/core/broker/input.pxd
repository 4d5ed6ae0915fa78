# The bytes that a client or a route has sent.

from subduct.core.base.span cimport Span
from subduct.core.protocol.parser cimport Verb
from subduct.core.shard.state cimport Connection, Shard


cdef void input_received(Shard* shard, Connection* connection, Span data) noexcept nogil
cdef void input_ended(Shard* shard, Connection* connection) noexcept nogil
cdef void resume_input(Shard* shard, Connection* connection) noexcept nogil
cdef void close_for_error(Shard* shard, Connection* connection, Verb fault) noexcept nogil
