from libc.stdint cimport int64_t, uint64_t

from subduct.client.datagram.endpoint cimport Endpoint
from subduct.client.protocol.parser cimport Parser
from subduct.client.protocol.pending cimport Target
from subduct.core.base.buffer cimport Buffer
from subduct.core.base.linux cimport mmsghdr


cdef class UdpSocket(Endpoint):
    cdef object socket, poller, unsent
    cdef int fd, timer_fd
    cdef bint is_receiving
    cdef mmsghdr* messages
    cdef readonly size_t max_frame
    cdef readonly str send_error
    cdef public uint64_t frames_sent, pings, echoed, confirming_ping, cleared_ping

    cdef int try_send(self, const char* data, size_t size) except -1
    cpdef receive(self, size_t limit=*)


cdef class StreamSocket:
    cdef readonly object socket
    cdef readonly Parser parser
    cdef public UdpSocket leg
    cdef public object divert
    cdef object poller
    cdef int fd
    cdef Buffer output
    cdef size_t sent, behind_bytes
    cdef Target awaited_reader
    cdef readonly bint is_tls, is_blocked, is_closing
    cdef public uint64_t activity, pings, pongs, confirming_ping, cleared_ping, catching_up_ping

    cdef inline bint is_full(self) noexcept
    cpdef flush(self)
    cdef Py_ssize_t send_some(self) except -2
    cdef Py_ssize_t read_some(self, char* to) except -2
