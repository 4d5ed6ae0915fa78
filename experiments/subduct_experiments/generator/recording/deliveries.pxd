from libc.stdint cimport int64_t, uint8_t

from subduct_experiments.generator.recording.latency cimport Recorder


cdef class Schedule:
    cdef readonly int64_t first, end, publishers, turn
    cdef readonly int64_t start_ns, last_delivery_ns
    cdef readonly Recorder recorder
    cdef int64_t rate, together, period_ns
    cdef const int64_t[::1] offsets_ns
    cdef int64_t *timestamps
    cdef int64_t timestamp_count

    cdef int64_t due_ns(self, int64_t sequence) noexcept nogil
    cdef void note_sent(self, int64_t count, int64_t now_ns) noexcept nogil
    cdef int delivered(
        self, int64_t first, int64_t count, int64_t now_ns, int subscriber
    ) except -1 nogil

    cdef inline int64_t sent_ns(self, int64_t sequence) noexcept nogil:
        return self.timestamps[sequence % self.timestamp_count]

    cdef inline int64_t publisher_of(self, int64_t sequence) noexcept nogil:
        return (sequence - self.first) // self.turn % self.publishers if self.publishers > 1 else 0

    cdef inline int64_t within_turn(self, int64_t first, int64_t count) noexcept nogil:
        """Returns how many of these messages have the same publisher as the first."""
        if self.publishers == 1:
            return count
        return min(count, self.turn - (first - self.first) % self.turn)

    cdef inline int64_t after(self, int64_t sequence) noexcept nogil:
        """Returns the next message of the same publisher."""
        if self.publishers == 1 or (sequence + 1 - self.first) % self.turn:
            return sequence + 1
        return sequence + 1 + (self.publishers - 1) * self.turn


cdef class MessageCounter:
    cdef readonly int64_t received, duplicated, reordered
    cdef Schedule schedule
    cdef int subscriber
    cdef int64_t *expected  # The next message that is expected from each publisher.
    cdef int64_t gaps
    cdef uint8_t *missing

    cdef int add(self, int64_t first, int64_t count, int64_t now_ns) except -1 nogil
    cdef int add_one(self, int64_t sequence, int64_t now_ns) except -1 nogil
    cdef int accept(self, int64_t first, int64_t count, int64_t now_ns) except -1 nogil
    cdef bint mark(self, int64_t sequence, bint missing) noexcept nogil
    cdef int64_t awaited(self) noexcept nogil
