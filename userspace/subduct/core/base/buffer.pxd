# An owned array of bytes that grows. All zeros is an empty buffer, which holds no memory.

from libc.stdlib cimport free

from subduct.core.base.intrinsics cimport reallocate
from subduct.core.base.span cimport SLACK, Span, put, span


cdef struct Buffer:
    char* data
    size_t size
    size_t capacity


cdef inline char* buffer_reserve(Buffer* buffer, size_t more) noexcept nogil:
    """Makes room for `more` bytes and returns where they go. The caller then raises `size`."""
    if buffer.size + more > buffer.capacity:
        buffer.capacity = max(buffer.size + more, 2 * buffer.capacity, <size_t>512)
        buffer.data = <char*>reallocate(buffer.data, buffer.capacity + SLACK)
    return buffer.data + buffer.size


cdef inline void buffer_append(Buffer* buffer, Span text) noexcept nogil:
    put(buffer_reserve(buffer, text.size), text)
    buffer.size += text.size


cdef inline void buffer_push(Buffer* buffer, const void* item, size_t size) noexcept nogil:
    buffer_append(buffer, span(<const char*>item, size))


cdef inline Span buffer_span(const Buffer* buffer) noexcept nogil:
    return span(buffer.data, buffer.size)


cdef inline Buffer buffer_take(Buffer* buffer) noexcept nogil:
    """Moves the contents out, and leaves the buffer empty."""
    cdef Buffer taken = buffer[0]
    buffer.data = NULL
    buffer.size = buffer.capacity = 0
    return taken


cdef inline void buffer_free(Buffer* buffer) noexcept nogil:
    free(buffer_take(buffer).data)
