# Frames from clients, served in userspace.

from subduct.core.base.span cimport Span
from subduct.core.shard.state cimport Connection, DatagramPath, Session, Shard


cdef void open_session(Shard* shard, Connection* client, const Session* given) noexcept nogil
cdef void bind_session(Shard* shard, Session* session, const DatagramPath* path) noexcept nogil
cdef void datagram_received(Shard* shard, Span source, Span frame, bint truncated) noexcept nogil
cdef void serve_queued_frames(Shard* shard) noexcept nogil
