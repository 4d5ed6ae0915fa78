"""Checks each delivery against what was published, and counts loss, duplicates and reordering."""

from libc.stdint cimport int64_t, uint8_t
from libc.stdlib cimport calloc, free, malloc
from libc.string cimport memset

from subduct_experiments.generator.recording.latency cimport Recorder

from subduct_experiments.errors import RunError


cpdef enum:
    HORIZON_MESSAGES = 1 << 20  # How many messages back a subscriber remembers its gaps.


cdef int refuse(int64_t sequence, const char *why) except -1 with gil:
    raise RunError(f"the broker delivered message {sequence}, {why.decode()}")


cdef int refuse_untimed(int64_t sequence) except -1 with gil:
    raise RunError(f"the broker delivered message {sequence} too far behind the others to time it")


cdef class Schedule:
    """What was published, by which publisher, and from when each delivery is timed.

    The messages of one phase are numbered from ``first`` up to, but not including, ``end``.
    """

    def __cinit__(self, int64_t publishers=1, int64_t turn=1, int64_t timestamps=0):
        self.first = self.end = 1
        self.publishers, self.turn, self.timestamp_count = publishers, turn, timestamps
        self.recorder = Recorder()
        if timestamps:
            self.timestamps = <int64_t *>malloc(timestamps * sizeof(int64_t))
            if self.timestamps == NULL:
                raise MemoryError
            # Touches each page now, so that no sample waits for a page fault.
            memset(self.timestamps, 1, timestamps * sizeof(int64_t))

    def __dealloc__(self):
        free(self.timestamps)

    def begin(self, int64_t rate, int64_t together, offsets_ns=None, int64_t period_ns=0):
        self.first, self.rate, self.together = self.end, rate, together
        self.offsets_ns, self.period_ns = offsets_ns, period_ns
        self.last_delivery_ns = 0
        self.recorder.clear()

    def advance(self, int64_t count):
        self.end += count

    cdef int64_t due_ns(self, int64_t sequence) noexcept nogil:
        cdef int64_t index = sequence - self.first
        if self.offsets_ns is not None:
            index //= self.together
            return (
                self.start_ns
                + index // len(self.offsets_ns) * self.period_ns
                + self.offsets_ns[index % len(self.offsets_ns)]
            )
        index -= index % self.together
        # Whole seconds are computed separately, which is exact and cannot overflow in a long run.
        return (
            self.start_ns
            + index // self.rate * 1_000_000_000
            + index % self.rate * 1_000_000_000 // self.rate
        )

    cdef void note_sent(self, int64_t count, int64_t now_ns) noexcept nogil:
        """Timestamps the next ``count`` messages, just before the sender gets them."""
        cdef int64_t sequence
        if self.timestamps:
            for sequence in range(self.end, self.end + count):
                self.timestamps[sequence % self.timestamp_count] = now_ns

    cdef int delivered(
        self, int64_t first, int64_t count, int64_t now_ns, int subscriber
    ) except -1 nogil:
        cdef int64_t sequence, from_ns
        self.last_delivery_ns = now_ns
        if self.timestamps and self.end - first > self.timestamp_count // 2:
            return refuse_untimed(first)
        if self.timestamps or self.rate:
            # No latency is negative: only published messages get here, and none leaves early.
            for sequence in range(first, first + count):
                from_ns = self.sent_ns(sequence) if self.timestamps else self.due_ns(sequence)
                self.recorder.add(from_ns - self.start_ns, now_ns - self.start_ns, subscriber)
        return 0


cdef class MessageCounter:
    """Counts what one subscriber, or one queue group, has received.

    Order is checked for each publisher separately. Only missing messages are remembered, one bit
    each, so deliveries that come in order touch no extra memory.
    """

    def __cinit__(self, Schedule schedule not None, int subscriber=0, **_):
        self.schedule, self.subscriber = schedule, subscriber
        self.expected = <int64_t *>calloc(schedule.publishers, sizeof(int64_t))
        self.missing = <uint8_t *>calloc(HORIZON_MESSAGES // 8, 1)
        if self.missing == NULL or self.expected == NULL:
            raise MemoryError
        MessageCounter.reset(self)

    def __dealloc__(self):
        free(self.missing)
        free(self.expected)

    def reset(self):
        if self.gaps:
            memset(self.missing, 0, HORIZON_MESSAGES // 8)
        self.received = self.duplicated = self.reordered = self.gaps = 0
        for publisher in range(self.schedule.publishers):
            self.expected[publisher] = self.schedule.first + publisher * self.schedule.turn

    def counts(self):
        return self.schedule.end - self.schedule.first, self.received, 0

    def record(self, int64_t first, int64_t count=1):
        self.add(first, count, self.schedule.start_ns)

    cdef int add(self, int64_t first, int64_t count, int64_t now_ns) except -1 nogil:
        """Counts deliveries with consecutive numbers, all read at ``now_ns``."""
        cdef int64_t some
        cdef int64_t *expected
        while count:
            some = 0
            if not self.gaps and self.schedule.first <= first <= self.schedule.end - count:
                expected = self.expected + self.schedule.publisher_of(first)
                some = self.schedule.within_turn(first, count) if first == expected[0] else 0
            if some:
                expected[0] = self.schedule.after(first + some - 1)
                self.accept(first, some, now_ns)
            else:
                some = 1
                self.add_one(first, now_ns)
            first, count = first + some, count - some
        return 0

    cdef int add_one(self, int64_t sequence, int64_t now_ns) except -1 nogil:
        if not 0 < sequence < self.schedule.end:
            return refuse(sequence, "which was never published")
        if sequence < self.schedule.first:
            return 0  # A straggler from the warm-up.
        cdef int64_t *expected = self.expected + self.schedule.publisher_of(sequence)
        if sequence >= expected[0]:
            while expected[0] < sequence:
                self.mark(expected[0], True)
                expected[0] = self.schedule.after(expected[0])
            self.mark(sequence, False)
            expected[0] = self.schedule.after(sequence)
        elif sequence < expected[0] - HORIZON_MESSAGES:
            return refuse(sequence, "too far out of order to tell whether it is a duplicate")
        elif self.mark(sequence, False):
            self.reordered += 1
        else:
            self.duplicated += 1
            return 0
        return self.accept(sequence, 1, now_ns)

    cdef int accept(self, int64_t first, int64_t count, int64_t now_ns) except -1 nogil:
        self.received += count
        return self.schedule.delivered(first, count, now_ns, self.subscriber)

    cdef bint mark(self, int64_t sequence, bint missing) noexcept nogil:
        """Returns whether the message was missing before."""
        cdef uint8_t *byte = self.missing + sequence % HORIZON_MESSAGES // 8
        cdef uint8_t bit = 1 << sequence % 8
        cdef bint before = (byte[0] & bit) != 0
        if before != missing:
            byte[0] ^= bit
            self.gaps += 1 if missing else -1
        return before

    cdef int64_t awaited(self) noexcept nogil:
        """Returns the first message that no later one of its publisher has overtaken."""
        cdef int64_t publisher, lowest = self.schedule.end
        for publisher in range(self.schedule.publishers):
            lowest = min(lowest, self.expected[publisher])
        return lowest
