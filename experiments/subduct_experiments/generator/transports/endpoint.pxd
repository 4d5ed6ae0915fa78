from libc.stdint cimport int64_t
from libc.string cimport memcpy
from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec
from posix.uio cimport iovec

from subduct.core.base.linux cimport mmsghdr
from subduct_experiments.generator.recording.deliveries cimport MessageCounter

cdef enum:
    READ_BYTES = 256 * 1024
    NUMBER_BYTES = 8  # Every payload starts with the number of its message.
    MAX_FRAMES_PER_CALL = 32


cdef class Stream:
    cdef int fd
    cdef object tls

    cdef int64_t write(self, const char *data, int64_t size) except -1 nogil
    cdef int64_t fetch(self, char *data, int64_t limit) except -1 nogil


cdef class Sender:
    cdef readonly int64_t batch, capacity
    cdef int fd
    cdef bint blocked

    cdef int64_t publish(self, int64_t first, int64_t count) except -1 nogil
    cdef int flush(self) except -1 nogil


cdef class Receiver:
    cdef readonly MessageCounter counter
    cdef int fd
    cdef char[::1] buffer

    cdef int read(self) except -1 nogil


cdef int check_errno() except -1 nogil
cdef int closed() except -1 with gil
cdef int unexpected(const char *line, int64_t size) except -1 with gil
cdef int wrong_frame(const char *data, int64_t size) except -1 with gil


cdef inline int64_t monotonic_ns() noexcept nogil:
    cdef timespec now
    clock_gettime(CLOCK_MONOTONIC, &now)
    return now.tv_sec * 1_000_000_000 + now.tv_nsec


cdef inline void store_word(char *at, int64_t word) noexcept nogil:
    memcpy(at, &word, sizeof(word))


cdef inline void point(mmsghdr *message, iovec *vector, char *data, size_t size) noexcept nogil:
    vector.iov_base, vector.iov_len = data, size
    message.msg_hdr.msg_iov, message.msg_hdr.msg_iovlen = vector, 1
