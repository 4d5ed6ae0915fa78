"""Reads a client's WebSocket frames, and writes a server's. `websocket_read` is the way in."""

from libc.errno cimport ENOMEM
from libc.stdint cimport uint32_t
from libc.stdlib cimport free
from libc.string cimport memcpy, strlen

from subduct.core.base.buffer cimport buffer_push, buffer_reserve
from subduct.core.base.intrinsics cimport allocate, die
from subduct.core.base.span cimport load64, span


cdef extern from "<zlib.h>" nogil:
    enum:
        MAX_WBITS
        Z_BEST_SPEED
        Z_BUF_ERROR
        Z_DEFAULT_STRATEGY
        Z_DEFLATED
        Z_OK
        Z_STREAM_END
        Z_SYNC_FLUSH

    ctypedef struct z_stream:
        unsigned char* next_in
        unsigned avail_in
        unsigned char* next_out
        unsigned avail_out
        unsigned long total_out

    int deflateInit2(z_stream* stream, int level, int method, int bits, int memory, int strategy)
    int deflate(z_stream* stream, int flush)
    unsigned long deflateBound(z_stream* stream, unsigned long size)
    int deflateReset(z_stream* stream)
    int deflateEnd(z_stream* stream)
    int inflateInit2(z_stream* stream, int bits)
    int inflate(z_stream* stream, int flush)
    int inflateEnd(z_stream* stream)


cdef enum:
    # In a header's first byte,
    CONTINUATION = 0
    TEXT = 1
    BINARY = 2
    CLOSE = 8
    PING = 9
    PONG = 10
    OPCODE = 0x0F
    RESERVED = 0x30
    DEFLATED = 0x40
    FINAL = 0x80
    # and in its second.
    MASKED = 0x80
    TWO_BYTE_SIZE = 126
    EIGHT_BYTE_SIZE = 127

    NORMAL_CLOSURE = 1000
    PROTOCOL_ERROR = 1002
    INVALID_DATA = 1007

    MAX_FRAME_BYTES = 1 << 30
    UNMASKED_AT_ONCE = 4096  # for zlib
    DEFLATE_MEMORY_LEVEL = 8
    TAIL_BYTES = 4
    MAX_FLUSH_BYTES = 16

cdef const char* TAIL = b"\x00\x00\xff\xff"


cdef void refuse(WebSocket* socket, unsigned code, const char* reason) noexcept nogil:
    socket.close[0], socket.close[1] = code >> 8, code & 0xFF
    memcpy(socket.close + 2, reason, strlen(reason))
    socket.close_size, socket.has_ended = 2 + strlen(reason), True


cdef void unmask(char* to, const char* masked, size_t size, const uint8_t* mask) noexcept nogil:
    cdef uint64_t word, wide = 0
    cdef size_t at = 0
    memcpy(&wide, mask, 4)
    wide |= wide << 32
    while at + 8 <= size:
        word = load64(masked + at) ^ wide
        memcpy(to + at, &word, 8)
        at += 8
    while at < size:
        to[at] = masked[at] ^ mask[at % 4]
        at += 1


cdef bint is_utf8(const uint8_t* text, size_t size) noexcept nogil:
    cdef uint32_t[4] least = [0, 0x80, 0x800, 0x10000]  # by the number of bytes that follow
    cdef uint32_t code
    cdef size_t at = 0, more, index
    while at < size:
        code = text[at]
        more = (code >= 0xC0) + (code >= 0xE0) + (code >= 0xF0)
        if 0x80 <= code < 0xC0 or code >= 0xF8 or at + more >= size:
            return False
        code &= 0x7F >> more
        for index in range(at + 1, at + more + 1):
            if text[index] & 0xC0 != 0x80:
                return False
            code = code << 6 | text[index] & 0x3F
        if code < least[more] or code > 0x10FFFF or 0xD800 <= code < 0xE000:
            return False
        at += 1 + more
    return True


cdef void read_close(WebSocket* socket, const uint8_t* payload, size_t size) noexcept nogil:
    """The answer repeats the peer's code and reason."""
    cdef unsigned code = payload[0] << 8 | payload[1] if size >= 2 else NORMAL_CLOSURE
    if size == 1 or not (1000 <= code <= 1003 or 1007 <= code <= 1014 or 3000 <= code < 5000):
        refuse(socket, PROTOCOL_ERROR, b"invalid status code in close frame")
    elif size and not is_utf8(payload + 2, size - 2):
        refuse(socket, INVALID_DATA, b"invalid utf8 body in close frame")
    else:
        memcpy(socket.close, payload, size)
        socket.close_size, socket.has_ended = size, True


cdef void read_control_frame(WebSocket* socket, Buffer* replies) noexcept nogil:
    cdef uint8_t[2 + MAX_CONTROL_BYTES] pong
    cdef size_t size = socket.held[1] & ~MASKED
    pong[0], pong[1] = FINAL | PONG, size
    unmask(<char*>pong + 2, <char*>socket.held + 6, size, socket.held + 2)
    if socket.held[0] & OPCODE == PING:
        buffer_push(replies, pong, 2 + size)
    elif socket.held[0] & OPCODE == CLOSE:
        read_close(socket, pong + 2, size)


cdef const char* fault_of_header(const WebSocket* socket) noexcept nogil:
    """Needs only the first two bytes."""
    cdef uint8_t flags = socket.held[0], opcode = flags & OPCODE
    if not socket.held[1] & MASKED:
        return b"mask bit missing"
    if flags & RESERVED or (flags & DEFLATED and not socket.may_deflate):
        return b"reserved bit set"
    if opcode in (CLOSE, PING, PONG):
        if socket.held[1] & ~MASKED > MAX_CONTROL_BYTES:
            return b"control frame of over 125 bytes"
        if not flags & FINAL:
            return b"control frame does not have final bit set"
    elif opcode == CONTINUATION:
        if not socket.is_in_message or flags & DEFLATED:
            return b"invalid continuation frame"
    elif opcode != TEXT and opcode != BINARY:
        return b"unknown opcode"
    elif socket.is_in_message:
        return b"new message started before the final frame of the last"
    return NULL


cdef bint hold(WebSocket* socket, Span* frames, size_t wanted) noexcept nogil:
    """Returns whether so many bytes of the frame are held now."""
    cdef size_t size = min(wanted - min(wanted, <size_t>socket.held_size), frames.size)
    memcpy(socket.held + socket.held_size, frames.at, size)
    socket.held_size += size
    frames[0] = span(frames.at + size, frames.size - size)
    return socket.held_size >= wanted


cdef void read_header(WebSocket* socket, Span* frames, Buffer* replies) noexcept nogil:
    if not hold(socket, frames, 2):
        return
    cdef const char* fault = fault_of_header(socket)
    if fault:
        refuse(socket, PROTOCOL_ERROR, fault)
        return
    cdef uint64_t size = socket.held[1] & ~MASKED
    cdef size_t at, mask_at = 10 if size == EIGHT_BYTE_SIZE else 4 if size == TWO_BYTE_SIZE else 2
    cdef bint is_control = socket.held[0] & OPCODE >= CLOSE
    if not hold(socket, frames, mask_at + 4 + (size if is_control else 0)):
        return
    socket.held_size = 0
    if is_control:
        read_control_frame(socket, replies)
        return
    for at in range(2, mask_at):
        size = (size << 8 if at > 2 else 0) | socket.held[at]
    if size > MAX_FRAME_BYTES:
        refuse(socket, MESSAGE_TOO_BIG, b"frame of over 1 GiB")
        return
    if socket.held[0] & DEFLATED:
        socket.inflater = allocate(sizeof(z_stream))
        if inflateInit2(<z_stream*>socket.inflater, -MAX_WBITS) != Z_OK:
            die(b"start zlib", ENOMEM)
    memcpy(socket.mask, socket.held + mask_at, 4)
    socket.is_in_message, socket.is_final = True, socket.held[0] & FINAL
    socket.payload_left = size
    pass_payload(socket, frames, 0)


cdef void pass_payload(WebSocket* socket, Span* frames, size_t size) noexcept nogil:
    """Moves on by so many bytes of the current frame."""
    cdef uint8_t[8] twice
    memcpy(twice, socket.mask, 4)
    memcpy(twice + 4, socket.mask, 4)
    memcpy(socket.mask, twice + size % 4, 4)
    frames[0] = span(frames.at + size, frames.size - size)
    socket.payload_left -= size
    if socket.is_final and not socket.payload_left:
        socket.is_in_message = False
        socket.tail_left = TAIL_BYTES if socket.inflater else 0


cdef size_t inflate_some(
    WebSocket* socket, Span* frames, char* into, size_t room, size_t max_inflated
) noexcept nogil:
    cdef z_stream* stream = <z_stream*>socket.inflater
    cdef char[UNMASKED_AT_ONCE] deflated
    cdef size_t size = min(frames.size, socket.payload_left, sizeof(deflated))
    unmask(deflated, frames.at, size, socket.mask)
    if socket.tail_left:
        size = socket.tail_left
        memcpy(deflated, TAIL + TAIL_BYTES - size, size)
    cdef size_t allowed = max_inflated - min(max_inflated, stream.total_out)
    room = min(room, allowed + 1)
    stream.next_in, stream.avail_in = <unsigned char*>deflated, size
    stream.next_out, stream.avail_out = <unsigned char*>into, room
    cdef int result = inflate(stream, Z_SYNC_FLUSH)
    cdef size_t made = room - stream.avail_out
    if result != Z_STREAM_END:  # What follows a final block is padding.
        size -= stream.avail_in
    socket.owes_output = made == room
    if socket.tail_left:
        socket.tail_left -= size
    elif size:
        pass_payload(socket, frames, size)
    if made > allowed:
        socket.has_inflated_too_much = True
        refuse(socket, MESSAGE_TOO_BIG, b"compressed message too large")
    elif result not in (Z_OK, Z_STREAM_END, Z_BUF_ERROR):
        refuse(socket, PROTOCOL_ERROR, b"invalid compressed data")
    elif not (socket.is_in_message or socket.tail_left or socket.owes_output):
        end_inflation(socket)
    return min(made, allowed)


cdef void end_inflation(WebSocket* socket) noexcept nogil:
    if socket.inflater:
        inflateEnd(<z_stream*>socket.inflater)
        free(socket.inflater)
        socket.inflater = NULL


cdef size_t websocket_read(
    WebSocket* socket, Span* frames, char* into, size_t room, size_t max_inflated, Buffer* replies
) noexcept nogil:
    """Takes from `frames` until `into` is full, and returns how much of the stream it wrote there.

    A compressed message that would inflate past `max_inflated` ends the connection.
    """
    cdef size_t size, made = 0
    while made < room and has_more_to_read(socket, frames[0]):
        if socket.inflater and (socket.payload_left or socket.tail_left or socket.owes_output):
            made += inflate_some(socket, frames, into + made, room - made, max_inflated)
        elif socket.payload_left:
            size = min(frames.size, socket.payload_left, room - made)
            unmask(into + made, frames.at, size, socket.mask)
            pass_payload(socket, frames, size)
            made += size
        else:
            read_header(socket, frames, replies)
    return made


cdef size_t put_message_header(char* to, uint64_t size, bint is_deflated) noexcept nogil:
    """Returns its size."""
    cdef size_t at, more = 0 if size < TWO_BYTE_SIZE else 2 if size < 1 << 16 else 8
    to[0] = <char>(FINAL | BINARY | (DEFLATED if is_deflated else 0))
    to[1] = EIGHT_BYTE_SIZE if more == 8 else TWO_BYTE_SIZE if more else <int>size
    for at in range(more):
        to[2 + at] = <char>(size >> 8 * (more - 1 - at))
    return 2 + more


cdef void put_close_frame(const WebSocket* socket, Buffer* into) noexcept nogil:
    cdef uint8_t[4] normal = [FINAL | CLOSE, 2, NORMAL_CLOSURE >> 8, NORMAL_CLOSURE & 0xFF]
    if socket.has_ended:
        normal[1] = socket.close_size
    buffer_push(into, normal, 2 if socket.has_ended else 4)
    buffer_push(into, socket.close, socket.close_size)


cdef void deflate_message(void** deflater, Span plain, Buffer* into) noexcept nogil:
    """Messages share no history, so one deflater, which begins as NULL, serves all clients."""
    if not deflater[0]:
        deflater[0] = allocate(sizeof(z_stream))
        if deflateInit2(
            <z_stream*>deflater[0], Z_BEST_SPEED, Z_DEFLATED, -MAX_WBITS, DEFLATE_MEMORY_LEVEL,
            Z_DEFAULT_STRATEGY
        ) != Z_OK:
            die(b"start zlib", ENOMEM)
    cdef z_stream* stream = <z_stream*>deflater[0]
    deflateReset(stream)
    stream.next_in, stream.avail_in = <unsigned char*>plain.at, plain.size
    stream.avail_out = deflateBound(stream, plain.size) + MAX_FLUSH_BYTES
    stream.next_out = <unsigned char*>buffer_reserve(into, stream.avail_out)
    deflate(stream, Z_SYNC_FLUSH)
    into.size += stream.total_out - TAIL_BYTES


cdef void deflater_free(void* deflater) noexcept nogil:
    if deflater:
        deflateEnd(<z_stream*>deflater)
        free(deflater)


cdef void websocket_free(WebSocket* socket) noexcept nogil:
    if socket:
        end_inflation(socket)
        free(socket)
