# WebSocket frames (RFC 6455) and their compression (RFC 7692), for a server. No I/O.
#
# A frame's payload is passed on as it comes, since nats.js puts all that it has queued into one.

from libc.stdint cimport uint64_t, uint8_t

from subduct.core.base.buffer cimport Buffer
from subduct.core.base.span cimport Span

cdef enum:
    MAX_HEADER_BYTES = 14
    MAX_CONTROL_BYTES = 125
    MESSAGE_TOO_BIG = 1009


cdef struct WebSocket:  # Begins as zeros, but for `may_deflate`.
    bint may_deflate
    bint has_ended  # The peer has sent a close frame, or has broken the protocol.
    bint has_inflated_too_much
    uint8_t held[MAX_HEADER_BYTES + MAX_CONTROL_BYTES]  # a header, or a control frame, so far
    uint8_t held_size
    uint8_t mask[4]  # turned so that it begins with the next byte's
    uint8_t is_in_message
    uint8_t is_final  # the current frame
    uint8_t tail_left  # of the four bytes that end a compressed message, and that are not sent
    uint8_t owes_output  # zlib may have more to give with no more input
    uint64_t payload_left  # of the current frame
    void* inflater  # NULL unless the current message is compressed
    uint8_t close[MAX_CONTROL_BYTES]  # the payload of the close frame to send
    uint8_t close_size


cdef size_t websocket_read(
    WebSocket* socket, Span* frames, char* into, size_t room, size_t max_inflated, Buffer* replies
) noexcept nogil
cdef size_t put_message_header(char* to, uint64_t size, bint is_deflated) noexcept nogil
cdef void put_close_frame(const WebSocket* socket, Buffer* into) noexcept nogil
cdef void deflate_message(void** deflater, Span plain, Buffer* into) noexcept nogil
cdef void deflater_free(void* deflater) noexcept nogil
cdef void websocket_free(WebSocket* socket) noexcept nogil


cdef inline bint has_more_to_read(const WebSocket* socket, Span frames) noexcept nogil:
    return not socket.has_ended and (frames.size or socket.owes_output or socket.tail_left)
