"""Records latencies without the GIL: in the run's histogram, in each second's, and as raw samples.
"""

from libc.errno cimport errno
from libc.stdint cimport INT64_MAX, int64_t, uint64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memset
from posix.unistd cimport write

import ctypes
import os

from hdrh.histogram import HdrHistogram

from subduct_experiments.errors import RunError


cdef extern from * nogil:
    int __builtin_clzll(unsigned long long value)

cdef enum:
    BUFFER_WORDS = 3 << 15
    SECOND_NS = 1_000_000_000
    IDLE_FLUSH_BYTES = 16 << 10


cdef class Histogram:
    """Writes straight into an HdrHistogram's array, since ``record_value`` takes 0.7 µs.

    The histogram has three significant digits over all of int64, so no value is out of range.
    """

    def __cinit__(self):
        self.hdr = HdrHistogram(1, 2**63 - 1, 3)
        self.counts = <int64_t *><size_t>ctypes.addressof(self.hdr.counts)
        self.half_bits = self.hdr.sub_bucket_half_count_magnitude

    cdef int slot(self, int64_t value_ns) noexcept nogil:
        """The caller guarantees that the value is not negative."""
        cdef int shift = 63 - self.half_bits - __builtin_clzll(value_ns | (2 << self.half_bits) - 1)
        return (shift << self.half_bits) + (value_ns >> shift)

    cdef int64_t highest_in(self, int slot) noexcept nogil:
        cdef int shift = max(0, (slot >> self.half_bits) - 1)
        return (<uint64_t>(slot - (shift << self.half_bits) + 1) << shift) - 1

    cdef void add(self, int64_t value_ns, int64_t count) noexcept nogil:
        self.counts[self.slot(value_ns)] += count

    def record(self, int64_t value_ns, int64_t count=1):
        if value_ns < 0:
            raise ValueError(f"{value_ns} ns is negative")
        self.add(value_ns, count)

    def clear(self):
        memset(self.counts, 0, ctypes.sizeof(self.hdr.counts))

    def buckets(self):
        cdef int slot, slots = self.hdr.counts_len
        return [
            (self.highest_in(slot), self.counts[slot]) for slot in range(slots) if self.counts[slot]
        ]


cdef int fail_to_write(int number) except -1 with gil:
    raise RunError(f"cannot keep samples in the temporary folder: {os.strerror(number)}")


cdef class RowWriter:
    """Buffers rows of three numbers for a file, so that a long run needs no more memory."""

    def __cinit__(self, int fd):
        self.fd, self.words = fd, <int64_t *>malloc(BUFFER_WORDS * sizeof(int64_t))
        if self.words == NULL:
            raise MemoryError
        # Touches each page now, so that no sample waits for a page fault.
        memset(self.words, 1, BUFFER_WORDS * sizeof(int64_t))

    def __dealloc__(self):
        free(self.words)

    cdef int put(self, int64_t a, int64_t b, int64_t c) except -1 nogil:
        cdef int64_t *row = self.words + self.filled
        row[0], row[1], row[2] = a, b, c
        self.filled += 3
        return self.flush(0) if self.filled == BUFFER_WORDS else 0

    cdef int flush(self, int64_t min_bytes) except -1 nogil:
        cdef int64_t written, done = 0, size = self.filled * sizeof(int64_t)
        if size < min_bytes:
            return 0
        while done < size:
            written = write(self.fd, <char *>self.words + done, size - done)
            if written < 0:
                return fail_to_write(errno)
            done += written
        self.filled = 0
        return 0


cdef class Recorder:
    def __cinit__(self):
        self.total, self.corrected, self.current = Histogram(), Histogram(), Histogram()

    def clear(self):
        for histogram in self.total, self.corrected, self.current:
            histogram.clear()
        self.second, self.lowest_ns, self.highest_ns = 0, INT64_MAX, 0

    def finish(self):
        if self.seconds is not None:
            self.end_second()
            self.seconds.flush(0)
        if self.samples is not None:
            self.samples.flush(0)

    cdef int add(self, int64_t from_ns, int64_t to_ns, int subscriber) except -1 nogil:
        """Records one delivery. Times count from the phase's start, and ``to_ns`` never falls."""
        cdef int64_t value_ns = to_ns - from_ns
        self.total.add(value_ns, 1)
        if self.samples is not None:
            self.samples.put(from_ns, value_ns, subscriber)
        if self.seconds is not None:
            if to_ns // SECOND_NS != self.second:
                self.end_second()
                self.second = to_ns // SECOND_NS
            self.current.add(value_ns, 1)
            self.lowest_ns = min(self.lowest_ns, value_ns)
            self.highest_ns = max(self.highest_ns, value_ns)
        if self.expected_ns:  # Adds the samples that a stalled closed loop failed to take.
            self.corrected.add(value_ns, 1)
            while value_ns >= 2 * self.expected_ns:
                value_ns -= self.expected_ns
                self.corrected.add(value_ns, 1)
        return 0

    cdef int end_second(self) except -1 nogil:
        cdef int64_t *counts = self.current.counts
        cdef int slot, last = self.current.slot(self.highest_ns)
        for slot in range(self.current.slot(self.lowest_ns), last + 1):
            if counts[slot]:
                self.seconds.put(self.second, self.current.highest_in(slot), counts[slot])
                counts[slot] = 0
        self.lowest_ns, self.highest_ns = INT64_MAX, 0
        return 0

    cdef int flush_when_idle(self) except -1 nogil:
        """The pacer calls this when it has time to spare, so that no write delays a sample."""
        if self.seconds is not None:
            self.seconds.flush(IDLE_FLUSH_BYTES)
        return self.samples.flush(IDLE_FLUSH_BYTES) if self.samples is not None else 0
