"""The relay's loop: one blocking recvmmsg, then one sendmmsg for all the copies."""

from libc.errno cimport EINTR, errno
from libc.string cimport memcpy
from posix.uio cimport iovec

from subduct.core.base.linux cimport MSG_WAITFORONE, mmsghdr, recvmmsg, sendmmsg, sockaddr_in
from subduct.core.protocol.frame cimport FRAME_MAX_BYTES, FRAME_PUB, address_to, frame_header

import os

cdef enum:
    FRAMES_IN = 64
    COPIES_OUT = 1024  # The most that sendmmsg takes.
    MAX_RECEIVERS = 1024


cdef int check_errno() except -1 with gil:
    if errno != EINTR:
        raise OSError(errno, os.strerror(errno))
    return 0


cdef class DatagramRelay:
    cdef int fd, receiver_count, queued
    cdef object on_other
    cdef sockaddr_in receivers[MAX_RECEIVERS]
    cdef char frames[FRAMES_IN][FRAME_MAX_BYTES]
    cdef sockaddr_in sources[FRAMES_IN]
    cdef iovec in_vectors[FRAMES_IN]
    cdef mmsghdr incoming[FRAMES_IN]
    cdef frame_header headers[COPIES_OUT]
    cdef iovec out_vectors[COPIES_OUT][2]
    cdef mmsghdr outgoing[COPIES_OUT]

    def __init__(self, int fd):
        cdef int index
        self.fd = fd
        for index in range(FRAMES_IN):
            self.in_vectors[index].iov_base = self.frames[index]
            self.in_vectors[index].iov_len = FRAME_MAX_BYTES
            self.incoming[index].msg_hdr.msg_iov = &self.in_vectors[index]
            self.incoming[index].msg_hdr.msg_iovlen = 1
            self.incoming[index].msg_hdr.msg_name = &self.sources[index]
            self.incoming[index].msg_hdr.msg_namelen = sizeof(sockaddr_in)
        for index in range(COPIES_OUT):
            self.out_vectors[index][0].iov_base = &self.headers[index]
            self.out_vectors[index][0].iov_len = sizeof(frame_header)
            self.outgoing[index].msg_hdr.msg_iov = self.out_vectors[index]
            self.outgoing[index].msg_hdr.msg_iovlen = 2
            self.outgoing[index].msg_hdr.msg_namelen = sizeof(sockaddr_in)

    def set_last_receiver(self, sid, bytes source):
        if not 1 <= sid <= min(self.receiver_count + 1, MAX_RECEIVERS):
            raise ValueError(f"sid {sid} is out of turn")
        self.receiver_count = sid
        memcpy(&self.receivers[self.receiver_count - 1], <char *>source, sizeof(sockaddr_in))

    def run(self, on_other):
        cdef int index, count
        self.on_other = on_other
        with nogil:
            while True:
                count = recvmmsg(self.fd, self.incoming, FRAMES_IN, MSG_WAITFORONE, NULL)
                if count < 0:
                    check_errno()
                for index in range(count):
                    self.forward(index)
                self.flush()

    cdef int forward(self, int index) except -1 nogil:
        cdef frame_header *header = <frame_header *>self.frames[index]
        cdef size_t size = self.incoming[index].msg_len
        cdef int receiver
        if size < sizeof(frame_header) or header.kind != FRAME_PUB:
            return self.pass_to_python(index)
        for receiver in range(self.receiver_count):
            if self.queued == COPIES_OUT:
                self.flush()
            address_to(header, receiver + 1)
            self.headers[self.queued] = header[0]
            self.out_vectors[self.queued][1].iov_base = header + 1
            self.out_vectors[self.queued][1].iov_len = size - sizeof(frame_header)
            self.outgoing[self.queued].msg_hdr.msg_name = &self.receivers[receiver]
            self.queued += 1
        return 0

    cdef int flush(self) except -1 nogil:
        cdef int count, done = 0
        while done < self.queued:
            count = sendmmsg(self.fd, self.outgoing + done, self.queued - done, 0)
            done += count if count >= 0 else check_errno()
        self.queued = 0
        return 0

    cdef int pass_to_python(self, int index) except -1 with gil:
        source = (<char *>&self.sources[index])[:sizeof(sockaddr_in)]
        self.on_other(self.frames[index][:self.incoming[index].msg_len], source)
        return 0
