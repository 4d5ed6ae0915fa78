"""Unwraps a connection's input on its way to the parser, and wraps its output on the way out.

Output is wrapped only as the socket takes it, so a backlog stays as plain operations, which can be
counted, shared among subscribers and cut off.
"""

from libc.string cimport memcpy

from subduct.core.base.buffer cimport Buffer, buffer_append, buffer_free, buffer_push, buffer_span
from subduct.core.base.intrinsics cimport allocate
from subduct.core.base.output cimport Segment, output_copy, output_drop, output_seal, output_size
from subduct.core.base.span cimport SLACK, span
from subduct.core.broker.input cimport close_for_error, input_ended, input_received
from subduct.core.protocol.parser cimport PAYLOAD_TOO_LARGE
from subduct.core.protocol.websocket cimport (
    MAX_HEADER_BYTES, WebSocket, deflate_message, has_more_to_read, put_close_frame,
    put_message_header, websocket_read
)
from subduct.core.shard.connection cimport filter_connections, is_running, mark_dirty, sealed_output
from subduct.core.shard.state cimport ENDED, LINGERING, OPEN, Wrapping
from subduct.core.tls.session cimport RECORD_BYTES, tls_close, tls_read, tls_write

cdef enum:
    UNWRAPPED_AT_ONCE = 64 << 10  # so that it is still in the CPU's cache when it is parsed
    UNFRAMED_PER_TURN = 512 << 10  # A compressed read can stand for a thousand times its size.
    WRAPPED_AT_ONCE = 256 << 10
    MIN_DEFLATED_BYTES = 65
    OPERATION_OVERHEAD = 16  # a PUB's verb and line ends


cdef struct Writer:  # Gathers small parts into whole records.
    Shard* shard
    Wrapping* wrapping
    size_t size
    char record[RECORD_BYTES]


cdef void start_wrapping(
    Shard* shard, Connection* connection, Tls* tls, bint is_websocket, bint may_deflate
) noexcept nogil:
    """Takes the TLS session over, if there is one."""
    cdef Wrapping* wrapping = <Wrapping*>allocate(sizeof(Wrapping))
    connection.wrapping, wrapping.tls = wrapping, tls
    if tls:
        tls.output, tls.pool = &wrapping.output, &shard.blocks
    if is_websocket:
        wrapping.websocket = <WebSocket*>allocate(sizeof(WebSocket))
        wrapping.websocket.may_deflate = may_deflate


cdef void wrapped_received(Shard* shard, Connection* connection, Span data) noexcept nogil:
    cdef Tls* tls = connection.wrapping.tls
    cdef char[UNWRAPPED_AT_ONCE + SLACK] plain
    if not tls:
        decrypted_received(shard, connection, data)
        return
    tls.input = data
    while tls.input.size:
        decrypted_received(shard, connection, span(plain, tls_read(tls, plain, UNWRAPPED_AT_ONCE)))
    if tls.output.to != tls.output.start:  # OpenSSL has answered something.
        mark_dirty(shard, connection)


cdef void decrypted_received(Shard* shard, Connection* connection, Span data) noexcept nogil:
    """SLACK bytes beyond the data must be readable."""
    cdef Wrapping* wrapping = connection.wrapping
    if connection.input.hung_up:
        return
    if not (wrapping and wrapping.websocket):
        input_received(shard, connection, data)
    elif wrapping.is_holding:
        buffer_append(&wrapping.held, data)
    elif read_frames(shard, connection, &data):
        wrapping.is_holding = shard.wrappings.has_work = True
        buffer_append(&wrapping.held, data)
        buffer_push(&shard.wrappings.holding, &connection.client, sizeof(connection.client))
        mark_dirty(shard, connection)
    if wrapping:
        end_if_peer_has(shard, connection)


cdef bint read_frames(Shard* shard, Connection* connection, Span* frames) noexcept nogil:
    """Returns whether some are left, for a later turn or for the end of a pause."""
    cdef Wrapping* wrapping = connection.wrapping
    cdef WebSocket* socket = wrapping.websocket
    cdef char[UNWRAPPED_AT_ONCE + SLACK] plain
    cdef Buffer replies = Buffer(NULL, 0, 0)
    cdef size_t size, limit = connection.grammar.max_payload
    limit += connection.grammar.max_line + OPERATION_OVERHEAD
    if wrapping.turn != shard.wrappings.turn:
        wrapping.turn, wrapping.unframed = shard.wrappings.turn, 0
    while is_running(connection) and wrapping.unframed < UNFRAMED_PER_TURN:
        if not has_more_to_read(socket, frames[0]):
            break
        size = websocket_read(socket, frames, plain, UNWRAPPED_AT_ONCE, limit, &replies)
        input_received(shard, connection, span(plain, size))
        wrapping.unframed += size
    if replies.size:
        wrap_whole(shard, wrapping, buffer_span(&replies))
        mark_dirty(shard, connection)
        buffer_free(&replies)
    if socket.has_inflated_too_much:
        close_for_error(shard, connection, PAYLOAD_TOO_LARGE)
    return connection.life.phase == OPEN and has_more_to_read(socket, frames[0])


cdef bint keeps_holding(Shard* shard, Connection* connection) noexcept nogil:
    cdef Wrapping* wrapping = connection.wrapping
    cdef Buffer* held = &wrapping.held
    cdef Span frames = span(held.data + wrapping.held_read, held.size - wrapping.held_read)
    if read_frames(shard, connection, &frames):
        wrapping.held_read = held.size - frames.size
        shard.wrappings.has_work |= is_running(connection)
        return True
    buffer_free(held)
    wrapping.is_holding, wrapping.held_read = False, 0
    mark_dirty(shard, connection)
    end_if_peer_has(shard, connection)
    return False


cdef void read_held_frames(Shard* shard) noexcept nogil:
    """Comes once a turn, after all that may end a pause."""
    shard.wrappings.has_work = False
    filter_connections(shard, &shard.wrappings.holding, keeps_holding)


cdef void wrapped_ended(Shard* shard, Connection* connection) noexcept nogil:
    connection.wrapping.is_socket_at_end = True
    end_if_peer_has(shard, connection)


cdef void end_if_peer_has(Shard* shard, Connection* connection) noexcept nogil:
    cdef Wrapping* wrapping = connection.wrapping
    if not (wrapping.is_holding or connection.input.hung_up) and (
        wrapping.is_socket_at_end
        or (wrapping.tls != NULL and wrapping.tls.has_ended)
        or (wrapping.websocket != NULL and wrapping.websocket.has_ended)
    ):
        input_ended(shard, connection)


cdef void wrap_whole(Shard* shard, Wrapping* wrapping, Span data) noexcept nogil:
    if wrapping.tls:
        tls_write(wrapping.tls, data)
    else:
        output_copy(&wrapping.output, &shard.blocks, data)


cdef inline void flush(Writer* writer) noexcept nogil:
    wrap_whole(writer.shard, writer.wrapping, span(writer.record, writer.size))
    writer.size = 0


cdef void write(Writer* writer, Span data, bint is_last) noexcept nogil:
    cdef size_t size
    while data.size:
        if not writer.size and (is_last or data.size >= RECORD_BYTES):
            size = data.size if is_last else data.size - data.size % RECORD_BYTES
            wrap_whole(writer.shard, writer.wrapping, span(data.at, size))
        else:
            size = min(data.size, RECORD_BYTES - writer.size)
            memcpy(writer.record + writer.size, data.at, size)
            writer.size += size
        data = span(data.at + size, data.size - size)
        if writer.size == RECORD_BYTES or (writer.size and is_last and not data.size):
            flush(writer)


cdef void write_header(Writer* writer, size_t size, bint is_deflated) noexcept nogil:
    cdef char[MAX_HEADER_BYTES] header
    write(writer, span(header, put_message_header(header, size, is_deflated)), False)


cdef void wrap_front(
    Shard* shard, Wrapping* wrapping, const Output* plain, size_t size
) noexcept nogil:
    """Wraps the first `size` bytes, as one WebSocket message if the connection has those."""
    cdef Writer writer
    cdef Segment* segment = plain.first
    cdef Buffer gathered = Buffer(NULL, 0, 0), deflated = Buffer(NULL, 0, 0)
    cdef bint deflates = wrapping.websocket != NULL and wrapping.websocket.may_deflate
    cdef Span part
    writer.shard, writer.wrapping, writer.size = shard, wrapping, 0
    deflates &= size >= MIN_DEFLATED_BYTES
    if wrapping.websocket and not deflates:
        write_header(&writer, size, False)
    while size:
        part = span(segment.text.at, min(segment.text.size, size))
        segment, size = segment.next, size - part.size
        if deflates:
            buffer_append(&gathered, part)
        else:
            write(&writer, part, not size)
    if deflates:
        deflate_message(&shard.wrappings.deflater, buffer_span(&gathered), &deflated)
        write_header(&writer, deflated.size, True)
        write(&writer, buffer_span(&deflated), True)
        buffer_free(&deflated)
        buffer_free(&gathered)


cdef void send_close(Shard* shard, Wrapping* wrapping) noexcept nogil:
    cdef Buffer frame = Buffer(NULL, 0, 0)
    wrapping.has_closed = True
    if wrapping.websocket:
        put_close_frame(wrapping.websocket, &frame)
        wrap_whole(shard, wrapping, buffer_span(&frame))
        buffer_free(&frame)
    if wrapping.tls:
        tls_close(wrapping.tls)


cdef const Output* wrapped_output(Shard* shard, Connection* connection) noexcept nogil:
    """As `sealed_output`, but of the bytes for the wire."""
    cdef Wrapping* wrapping = connection.wrapping
    cdef Output* plain = sealed_output(shard, connection)
    cdef size_t size
    while plain and plain.first and not output_size(&wrapping.output):
        size = min(plain.queued, <size_t>WRAPPED_AT_ONCE)
        wrap_front(shard, wrapping, plain, size)
        output_drop(plain, &shard.blocks, size)
    if connection.life.phase == LINGERING and not (connection.output.first or wrapping.has_closed):
        send_close(shard, wrapping)
    output_seal(&wrapping.output)
    if wrapping.has_closed and not wrapping.output.first:
        connection.life.phase = ENDED
    return &wrapping.output if wrapping.output.first and connection.life.phase != ENDED else NULL
