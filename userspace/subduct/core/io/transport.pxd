# Between a socket and a connection. The engines move the bytes of the wire, and the broker reads
# and writes NATS operations. On plain TCP they are the same, and broker/wrapping does the rest.

from libc.errno cimport EAGAIN, EINTR
from posix.uio cimport iovec

from subduct.core.base.linux cimport SHUT_WR, shutdown
from subduct.core.base.output cimport Output, Segment
from subduct.core.base.span cimport Span
from subduct.core.broker.cut_through cimport skip_served
from subduct.core.broker.input cimport input_ended, input_received
from subduct.core.broker.wrapping cimport wrapped_ended, wrapped_output, wrapped_received
from subduct.core.shard.connection cimport drop_output, is_running, output_sent, sealed_output
from subduct.core.shard.state cimport ENDED, Connection, Shard, wrapped_bytes

cdef enum:
    MAX_IOVECS = 128  # in one send
    SMALL_READ = 8 << 10
    LARGE_READ = 256 << 10
    MIN_LARGE_READ = 32 << 10
    OUTPUT_PER_READ = 1 << 20
    # Messages never fill this. A peer that sends WebSocket pings and reads no pongs does.
    MAX_WRAPPED_BYTES = 512 << 10


cdef inline void* socket_state(Connection* connection) noexcept nogil:
    """The engine's own bytes, as many as its `socket_size`. They begin as zeros."""
    return connection + 1


cdef inline bint wants_input(const Connection* connection) noexcept nogil:
    if connection.wrapping != NULL and (
        connection.wrapping.is_holding or wrapped_bytes(connection) > MAX_WRAPPED_BYTES
    ):
        return False
    return is_running(connection) and not connection.input.hung_up


cdef inline size_t large_read_size(const Connection* connection) noexcept nogil:
    """Smaller at a high fan-out, so that the output is still in the CPU's cache when it is sent."""
    cdef size_t size = OUTPUT_PER_READ // max(connection.input.fan_out, 1U)
    return min(max(size, <size_t>MIN_LARGE_READ), <size_t>LARGE_READ)


cdef inline void wire_received(Shard* shard, Connection* connection, Span data) noexcept nogil:
    """SLACK bytes beyond the data must be readable."""
    if connection.wrapping:
        wrapped_received(shard, connection, data)
        return
    connection.input.received_bytes += data.size
    if connection.cut_through:
        data = skip_served(shard, connection, data)
    if data.size:
        input_received(shard, connection, data)


cdef inline void wire_ended(Shard* shard, Connection* connection) noexcept nogil:
    if connection.wrapping:
        wrapped_ended(shard, connection)
    else:
        input_ended(shard, connection)


cdef inline const Output* wire_output(Shard* shard, Connection* connection) noexcept nogil:
    """The bytes to send now, or NULL. Call `wire_sent` before asking again."""
    cdef const Output* wire
    if connection.wrapping:
        wire = wrapped_output(shard, connection)
    else:
        wire = sealed_output(shard, connection)
    shard.counters.writes += wire != NULL
    return wire


cdef inline size_t wire_iovecs(Shard* shard, const Output* wire, iovec* iovecs) noexcept nogil:
    """Describes the first segments for `sendmsg`, and returns their number."""
    cdef Segment* segment = wire.first
    cdef size_t count = 0
    while segment and count < (MAX_IOVECS if shard.switches.coalescing else 1):
        iovecs[count] = iovec(<void*>segment.text.at, segment.text.size)
        segment = segment.next
        count += 1
    return count


cdef inline void wire_sent(Shard* shard, Connection* connection, ssize_t result) noexcept nogil:
    """Takes the bytes that went, or -errno. An error drops only the output.

    A client may publish and leave without reading. What it published is still in the socket, and
    the read that finds the end of that closes the connection.
    """
    if result <= 0 and result != -EAGAIN and result != -EINTR:
        drop_output(shard, connection)
        shutdown(connection.fd, SHUT_WR)  # If the client is still there, it sees an end and no gap.
    output_sent(shard, connection, max(result, 0))


cdef inline bint send_may_block(const Connection* connection) noexcept nogil:
    """A send may wait for room only once the write deadline is running."""
    return connection.backlog.progress_ms != 0


cdef inline bint has_ended(const Connection* connection) noexcept nogil:
    """If so, call `free_connection` once the kernel holds none of its memory."""
    return connection.life.phase == ENDED


cdef inline bint must_cancel_send(const Connection* connection) noexcept nogil:
    return has_ended(connection) or connection.life.is_being_cut_off
