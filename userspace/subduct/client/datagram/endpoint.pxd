from libc.stdint cimport int64_t, uint64_t

from subduct.client.datagram.history cimport History
from subduct.client.datagram.port cimport Port
from subduct.client.datagram.reassembler cimport Reassembler
from subduct.client.protocol.dispatch cimport DispatchTable
from subduct.core.base.span cimport Span


cdef class Endpoint(Port):
    cdef readonly History history
    cdef readonly Reassembler reassembler
    cdef readonly bint is_reliable
    cdef readonly uint64_t frames_received
    cdef DispatchTable table
    cdef object sequences
    cdef bint has_plain_frames

    cdef take(self, Span frame, int64_t now_ns)
    cdef take_plain(self, Span frame, int64_t now_ns)
    cdef after_input(self, int64_t now_ns)
    cpdef tick(self, int64_t now_ns)
