from libc.stdint cimport int64_t
from libc.string cimport memcpy
from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec

from subduct_experiments.generator.recording.deliveries cimport MessageCounter

cdef enum:
    READ_BYTES = 256 * 1024
    NUMBER_BYTES = 8  # Every payload starts with the number of its message.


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


cdef inline int64_t monotonic_ns() noexcept nogil:
    cdef timespec now
    clock_gettime(CLOCK_MONOTONIC, &now)
    return now.tv_sec * 1_000_000_000 + now.tv_nsec


cdef inline void store_word(char *at, int64_t word) noexcept nogil:
    memcpy(at, &word, sizeof(word))
