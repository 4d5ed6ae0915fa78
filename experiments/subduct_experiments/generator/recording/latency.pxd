from libc.stdint cimport int64_t


cdef class Histogram:
    cdef object hdr
    cdef int64_t *counts  # The library's own array.
    cdef int half_bits

    cdef int slot(self, int64_t value_ns) noexcept nogil
    cdef int64_t highest_in(self, int slot) noexcept nogil
    cdef void add(self, int64_t value_ns, int64_t count) noexcept nogil


cdef class RowWriter:
    cdef int fd
    cdef int64_t *words
    cdef int64_t filled

    cdef int put(self, int64_t a, int64_t b, int64_t c) except -1 nogil
    cdef int flush(self, int64_t min_bytes) except -1 nogil


cdef class Recorder:
    cdef readonly Histogram total, corrected
    cdef public int64_t expected_ns
    cdef public RowWriter seconds, samples
    cdef Histogram current
    cdef int64_t second, lowest_ns, highest_ns

    cdef int add(self, int64_t from_ns, int64_t to_ns, int subscriber) except -1 nogil
    cdef int end_second(self) except -1 nogil
    cdef int flush_when_idle(self) except -1 nogil
