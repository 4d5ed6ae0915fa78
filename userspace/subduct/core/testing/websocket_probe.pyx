"""The WebSocket codec, called from Python with no connection."""

from libc.stdlib cimport free
from libc.string cimport memcpy

from subduct.core.base.buffer cimport Buffer, buffer_free, buffer_span
from subduct.core.base.intrinsics cimport allocate
from subduct.core.base.span cimport Span, bytes_of, span
from subduct.core.protocol.websocket cimport (
    WebSocket, has_more_to_read, put_close_frame, websocket_free, websocket_read
)


cdef class WebSocketProbe:
    cdef WebSocket* socket
    cdef Buffer sent
    cdef size_t max_inflated

    def __cinit__(self, bint may_deflate, size_t max_inflated):
        self.socket = <WebSocket*>allocate(sizeof(WebSocket))
        self.socket.may_deflate, self.max_inflated = may_deflate, max_inflated

    def __dealloc__(self):
        websocket_free(self.socket)
        buffer_free(&self.sent)

    @property
    def has_ended(self):
        return self.socket.has_ended

    def read(self, bytes data, size_t room):
        # Both lie in memory of just their size, so that AddressSanitizer sees any access beyond.
        cdef char* copy = <char*>memcpy(allocate(max(len(data), 1)), <char*>data, len(data))
        cdef char* into = <char*>allocate(room)
        cdef Span frames = span(copy, len(data))
        parts = []
        while has_more_to_read(self.socket, frames):
            size = websocket_read(self.socket, &frames, into, room, self.max_inflated, &self.sent)
            parts.append(into[:size])
        free(into)
        free(copy)
        return b"".join(parts)

    def close(self):
        put_close_frame(self.socket, &self.sent)
        return bytes_of(buffer_span(&self.sent))
