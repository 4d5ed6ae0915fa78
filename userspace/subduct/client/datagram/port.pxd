from libc.stdint cimport int64_t, uint32_t

from subduct.core.protocol.frame cimport FRAME_SECRET_BYTES, frame_header


cdef class Port:
    cdef uint32_t publisher, token
    cdef char secret[FRAME_SECRET_BYTES]
    cdef readonly int64_t due_ns
    cdef bint is_blocked  # The socket takes no more for now.

    cdef bint send_frame(self, frame_header* header, size_t size) except -1
    cdef bint write(self, const char* data, size_t size) except -1
    cdef tick_at(self, int64_t due_ns)
