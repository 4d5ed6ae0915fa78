"""What each message is, and how its subject, reply subject and header are spelled.

A message depends only on its place in its phase. So every variant gets the same traffic, and a
generator that only subscribes knows what another publishes.
"""

from libc.stdint cimport int64_t, uint32_t, uint64_t, uint8_t

from subduct.core.base.span cimport Span, bytes_of, equal, put, put_decimal, span, span_of
from subduct_experiments.generator.traffic.layout cimport Layout

import numpy as np

from subduct_experiments.plan.workload import HEADER_END, HEADER_START

cdef enum:
    PREFIX_DIGITS = 3
    SUBJECT_DIGITS = 7


cdef inline uint64_t next_random(uint64_t *state) noexcept nogil:
    """Vigna's SplitMix64."""
    state[0] += 0x9E3779B97F4A7C15ULL
    cdef uint64_t word = (state[0] ^ state[0] >> 30) * 0xBF58476D1CE4E5B9ULL
    word = (word ^ word >> 27) * 0x94D049BB133111EBULL
    return word ^ word >> 31


cdef inline double next_fraction(uint64_t *state) noexcept nogil:
    return (next_random(state) >> 11) / <double>(1ULL << 53)


cdef inline uint32_t choose(const double *cumulative, uint32_t size, double chance) noexcept nogil:
    """Returns the first index whose cumulative share is above the chance."""
    cdef uint32_t low = 0, half
    while size > 1:
        half = size // 2
        low += half * (cumulative[low + half - 1] <= chance)
        size -= half
    return low


cdef inline char *put_token(char *to, uint32_t number, int digits) noexcept nogil:
    cdef int place
    to[0] = c'.'
    for place in range(digits, 0, -1):
        to[place] = c'0' + number % 10
        number //= 10
    return to + 1 + digits


def cumulative_shares(weights):
    sums = np.cumsum(weights, dtype=np.float64)
    return sums / sums[len(sums) - 1]


cdef class Messages:
    def __init__(self, Layout layout not None, bytes prefix, max_header_bytes):
        self.layout, self.owned = layout, []
        self.inbox, self.header_end = self.keep(b"_INBOX." + prefix), self.keep(HEADER_END)
        self.header = self.keep(HEADER_START.ljust(max_header_bytes, b"v"))

    cdef Span keep(self, bytes text):
        self.owned.append(text)
        return span_of(text)

    def inbox_of(self, publisher):
        return b"%b.%03d.*" % (bytes_of(self.inbox), publisher)

    cdef void draw(self, int64_t index, int64_t phase, Message *message) noexcept nogil:
        pass

    cdef char *put_subject(self, char *to, const Message *message) noexcept nogil:
        pass

    cdef char *put_reply(self, char *to, const Message *message, int64_t number) noexcept nogil:
        to = put_token(put(to, self.inbox), message.publisher, PREFIX_DIGITS)
        to[0] = c'.'
        return put_decimal(to + 1, <uint32_t>number)

    cdef char *put_header(self, char *to, size_t size) noexcept nogil:
        if not size:
            return to
        return put(put(to, span(self.header.at, size - self.header_end.size)), self.header_end)

    cdef bint is_header(self, const char *at, size_t size) noexcept nogil:
        """The size must be one that ``draw`` gave."""
        cdef size_t start_bytes = size - self.header_end.size
        return not size or (
            equal(span(at, start_bytes), span(self.header.at, start_bytes))
            and equal(span(at + start_bytes, self.header_end.size), self.header_end)
        )


cdef class DrawnMessages(Messages):
    """A subject is STEM.PREFIX.NUMBER, or STEM.NUMBER.PREFIX where the interests are patterns."""

    cdef Span stem
    cdef uint64_t seed
    cdef uint32_t subjects, header_bytes
    cdef int64_t batch
    cdef double unwanted
    cdef bint in_turn, is_literal, is_pattern, has_reply
    cdef const double[::1] subject_shares, size_shares
    cdef const uint32_t[::1] sizes

    def __init__(self, Layout layout not None, run):
        workload = run.workload
        self.header_bytes = workload.header_bytes or 0
        super().__init__(layout, workload.prefix, self.header_bytes)
        self.stem, self.seed, self.batch = self.keep(workload.stem), run.seed, run.batch
        self.subjects, self.unwanted = workload.subjects, workload.unwanted or 0
        self.in_turn = workload.popularity in (None, "even")
        self.is_literal = workload.interest == "literal"
        self.is_pattern = workload.interest == "pattern"
        self.has_reply = workload.replies in ("unanswered", "answered")
        self.subject_shares = None
        if workload.popularity == "zipf":
            ranks = np.arange(1, self.subjects + 1, dtype=np.float64)
            self.subject_shares = cumulative_shares(ranks ** -workload.skew)
        sizes, shares = zip(*workload.payload_mix or [(workload.payload_bytes, 1)])
        self.sizes, self.size_shares = np.array(sizes, np.uint32), cumulative_shares(shares)

    def interests(self):
        stem, prefixes = bytes_of(self.stem), self.layout.prefixes
        if self.is_literal:
            return [b"%b.%03d.%07d" % (stem, n % prefixes, n) for n in range(self.subjects)]
        form = b"%b.*.%03d" if self.is_pattern else b"%b.%03d.>"
        return [form % (stem, prefix) for prefix in range(prefixes)]

    cdef void draw(self, int64_t index, int64_t phase, Message *message) noexcept nogil:
        index //= self.batch  # The messages of a frame are alike.
        cdef uint64_t state = self.seed + (<uint64_t>phase << 48) + index
        state = next_random(&state)
        cdef double chance = next_fraction(&state)
        if self.in_turn:
            message.subject = index % self.subjects
        elif self.subject_shares is None:
            message.subject = <uint32_t>(chance * self.subjects)
        else:
            message.subject = choose(&self.subject_shares[0], self.subjects, chance)
        message.interest = message.subject % (
            self.subjects if self.is_literal else self.layout.prefixes
        )
        message.publisher = self.layout.choose_publisher(message.interest, next_random(&state))
        chance = next_fraction(&state)
        message.payload_bytes = self.sizes[choose(&self.size_shares[0], len(self.sizes), chance)]
        message.header_bytes, message.has_reply = self.header_bytes, self.has_reply
        message.is_wanted = next_fraction(&state) >= self.unwanted

    cdef char *put_subject(self, char *to, const Message *message) noexcept nogil:
        to = put(to, self.stem)
        if self.is_pattern:
            to = put_token(to, message.subject, SUBJECT_DIGITS)
        if message.is_wanted:
            to = put_token(to, message.subject % self.layout.prefixes, PREFIX_DIGITS)
        else:
            to = put(to, span(b".nil", 1 + PREFIX_DIGITS))
        return to if self.is_pattern else put_token(to, message.subject, SUBJECT_DIGITS)


cdef class TracedMessages(Messages):
    """Each subject of the trace gets a first token of ours, and keeps to one publisher."""

    cdef Span names
    cdef list wanted
    cdef const int64_t[::1] name_starts
    cdef const uint32_t[::1] subjects, interest_by_subject, payload_bytes, header_bytes
    cdef const uint8_t[::1] has_reply

    def __init__(self, Layout layout not None, workload, recording):
        trace, prefix = recording.trace, workload.prefix + b"."
        super().__init__(layout, workload.prefix, int(recording.header_bytes.max()))
        self.names = self.keep(b"".join([prefix + subject for subject in trace.subjects]))
        self.name_starts = np.cumsum([0, *[len(prefix) + len(each) for each in trace.subjects]])
        wanted, self.interest_by_subject = recording.interests(workload.interest == "literal")
        self.wanted = [prefix + interest for interest in wanted]
        self.subjects, self.has_reply = trace.subject_indexes, trace.has_reply.view(np.uint8)
        self.payload_bytes, self.header_bytes = recording.payload_bytes, recording.header_bytes

    def interests(self):
        return self.wanted

    cdef void draw(self, int64_t index, int64_t phase, Message *message) noexcept nogil:
        message.subject = self.subjects[index]
        message.interest = self.interest_by_subject[message.subject]
        message.publisher = self.layout.choose_publisher(message.interest, message.subject)
        message.payload_bytes = self.payload_bytes[index]
        message.header_bytes = self.header_bytes[index]
        message.has_reply, message.is_wanted = self.has_reply[index], True

    cdef char *put_subject(self, char *to, const Message *message) noexcept nogil:
        cdef int64_t start = self.name_starts[message.subject]
        cdef size_t size = self.name_starts[message.subject + 1] - start
        return put(to, span(self.names.at + start, size))
