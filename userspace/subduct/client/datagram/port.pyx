"""What the protocol needs from outside: a way to send frames, and a timer."""

from libc.stdint cimport INT64_MAX
from libc.string cimport memcpy

from subduct.core.protocol.frame cimport frame_key


cdef class Port:
    def __init__(self, session):
        self.publisher, self.token, self.due_ns = session.publisher, session.token, INT64_MAX
        memcpy(self.secret, <char*>session.secret, FRAME_SECRET_BYTES)

    cdef bint send_frame(self, frame_header* header, size_t size) except -1:
        """Returns False if this host refuses to send it."""
        header.publisher = self.publisher
        memcpy(frame_key(header), self.secret, FRAME_SECRET_BYTES)
        return self.write(<char*>header, size)

    cdef bint write(self, const char* data, size_t size) except -1:
        self.send_datagram(data[:size])
        return True

    cdef tick_at(self, int64_t due_ns):
        self.due_ns = min(self.due_ns, due_ns)
