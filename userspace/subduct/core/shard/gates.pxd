# The worker's hold on a connection that has cut-through. It closes a direction's gate before it
# touches that direction, and broker/cut_through opens it again. bpf/stream.h has the rules.
#
# A gate opens only in a turn in which its connection is dirty, so mark it so.

from libc.stdint cimport int32_t, uint32_t

from subduct.core.base.intrinsics cimport unlikely
from subduct.core.router.streams cimport GATE_BUSY, Gate
from subduct.core.shard.state cimport Connection, Shard


cdef void set_input_gate(Connection* connection, Gate closed) noexcept nogil
cdef void set_output_gate(Shard* shard, Connection* connection, Gate closed) noexcept nogil
cdef bint copy_early_bytes(Shard* shard, Connection* connection) noexcept nogil
cdef void reset_on_close(Connection* connection, bint resets) noexcept nogil
cdef void release_stream(Shard* shard, Connection* connection) noexcept nogil


cdef inline void close_output_gate(Shard* shard, Connection* connection) noexcept nogil:
    """The output then ends with all that was sent early, and nothing more will be."""
    if unlikely(connection.cut_through != NULL) and connection.cut_through.output_gate != GATE_BUSY:
        set_output_gate(shard, connection, GATE_BUSY)


cdef inline void close_gates(Shard* shard, Connection* connection, Gate closed) noexcept nogil:
    if connection.cut_through:
        set_input_gate(connection, closed)
        set_output_gate(shard, connection, closed)


cdef inline uint32_t written_seq(const Connection* connection) noexcept nogil:
    """The sequence number behind all that the socket has taken."""
    return connection.cut_through.stream.first_sent_seq + <uint32_t>connection.backlog.sent_bytes


cdef inline bint owes_early_bytes(const Connection* connection) noexcept nogil:
    """Whether the client may have bytes that the socket lacks. Needs a closed output gate."""
    if not connection.cut_through:
        return False
    return <int32_t>(connection.cut_through.stream.early_end_seq - written_seq(connection)) > 0
