"""Remembers each message of mixed traffic, and checks each delivery against it.

A payload starts with its message's number. An answer's has the number of the request, and above
that the group that answered, counted from 1.
"""

from libc.stdint cimport int64_t, uint64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memset

from subduct.core.base.span cimport Span, bytes_of, equal, load64, span
from subduct_experiments.generator.recording.deliveries cimport MessageCounter, Schedule
from subduct_experiments.generator.traffic.messages cimport MAX_SUBJECT_BYTES, Message, Messages
from subduct_experiments.generator.transports.endpoint cimport NUMBER_BYTES

import numpy as np

from subduct_experiments.errors import Overload, RunError


cpdef enum:
    INBOX_SID = 999_999_999

cdef enum:
    ENTRIES = 1 << 20
    NUMBER_BITS = 48


cdef int refuse(const Delivery *delivery, const char *why) except -1 with gil:
    subject = bytes_of(delivery.subject)[:120].decode("ascii", "backslashreplace")
    raise RunError(f"the broker delivered {subject!r} to sid {delivery.sid} {why.decode()}")


cdef int refuse_forgotten(int64_t number) except -1 with gil:
    raise Overload(f"the broker delivered message {number} over {<int>ENTRIES:,} messages late")


cdef int refuse_early(int64_t early_ns) except -1 with gil:
    raise RunError(
        f"a message came {early_ns / 1e3:,.0f} us before it was due, so the hosts' clocks differ: "
        'remove `synchronized`, or time round trips with replies = "answered"'
    )


cdef inline bint spells(Span text, const char *start, const char *end) noexcept nogil:
    return equal(text, span(start, end - start))


cdef class Ledger(MessageCounter):
    """For the pacer, a message is ``received`` once nothing more of it is awaited on this host."""

    def __init__(self, Schedule schedule not None, *, Messages messages not None, is_answered):
        layout = messages.layout
        self.messages, self.is_answered = messages, is_answered
        self.words = (2 * layout.fanout + 63) // 64
        # Each page is touched now, so that no sample waits for a page fault.
        self.seen = np.ones(ENTRIES * self.words, np.uint64)
        self.latest = np.ones(layout.clients * layout.publishers, np.int64)
        self.entries = <Entry *>malloc(ENTRIES * sizeof(Entry))
        if self.entries == NULL:
            raise MemoryError
        memset(self.entries, 1, ENTRIES * sizeof(Entry))

    def __dealloc__(self):
        free(self.entries)

    def reset(self):
        MessageCounter.reset(self)
        self.phase += 1
        self.drawn = self.oldest = self.schedule.first
        self.unawaited = self.delivery_count = self.due_count = self.unwanted_count = 0

    def counts(self):
        return self.due_count, self.delivery_count, self.unwanted_count

    cdef const Message *enter(self, int64_t number) noexcept nogil:
        """Draws the messages up to this one, and returns it."""
        cdef Entry *entry
        cdef int64_t groups, answers
        while self.drawn <= number:
            entry = self.entries + self.drawn % ENTRIES
            self.messages.draw(self.drawn - self.schedule.first, self.phase, &entry.message)
            memset(&self.seen[self.drawn % ENTRIES * self.words], 0, 8 * self.words)
            groups = answers = 0
            if entry.message.is_wanted:
                groups = self.messages.layout.groups_here(entry.message.interest)
                if self.is_answered and not self.messages.layout.host:
                    answers = self.messages.layout.fanout
            entry.awaited = groups + answers
            self.due_count += answers if self.is_answered else groups
            self.unwanted_count += not entry.message.is_wanted
            self.unawaited += not entry.awaited
            self.drawn += 1
        return &self.entries[number % ENTRIES].message

    cdef void all_have_left(self) noexcept nogil:
        """A message of which nothing is awaited is done with once it has been written."""
        self.received += self.unawaited
        self.unawaited = 0

    cdef int64_t awaited(self) noexcept nogil:
        """Returns the first message that is awaited, and that no later one has overtaken."""
        while self.oldest < self.drawn and not self.entries[self.oldest % ENTRIES].awaited:
            self.oldest += 1
        return self.oldest

    cdef int64_t deliver(self, const Delivery *delivery, int64_t now_ns) except -1 nogil:
        """Returns the start of the answer's payload if the client must answer, and otherwise 0."""
        if delivery.payload.size < NUMBER_BYTES:
            return refuse(delivery, "with a payload that is not ours")
        cdef bint is_answer = self.is_answered and delivery.sid == INBOX_SID
        cdef int64_t number = load64(delivery.payload.at)
        if is_answer:
            number &= (1LL << NUMBER_BITS) - 1
        if not 0 < number < self.schedule.end:
            return refuse(delivery, "with a number that was never published")
        if number < self.schedule.first:
            return 0  # A straggler from the warm-up.
        if number < self.drawn - ENTRIES:
            return refuse_forgotten(number)
        cdef const Message *message = self.enter(number)
        if delivery.payload.size != message.payload_bytes:
            return refuse(delivery, "with the wrong size")
        cdef int64_t place = (
            self.check_answer(delivery, number)
            if is_answer
            else self.check_message(delivery, number)
        )
        cdef uint64_t *word = &self.seen[number % ENTRIES * self.words + place // 64]
        if word[0] >> place % 64 & 1:
            self.duplicated += 1
            return 0
        word[0] |= 1ULL << place % 64
        self.entries[number % ENTRIES].awaited -= 1
        if not self.entries[number % ENTRIES].awaited:
            self.received, self.oldest = self.received + 1, max(self.oldest, number + 1)
        cdef int64_t *latest
        if not is_answer:
            latest = &self.latest[delivery.client * self.messages.layout.publishers]
            self.reordered += number < latest[message.publisher]
            latest[message.publisher] = max(number, latest[message.publisher])
        if self.is_answered and not is_answer:
            if self.messages.layout.host:  # For this host, the request is the last delivery.
                self.schedule.last_delivery_ns = now_ns
            return number | (place + 1) << NUMBER_BITS
        if self.messages.layout.host and self.schedule.rate:
            if now_ns < self.schedule.due_ns(number):
                return refuse_early(self.schedule.due_ns(number) - now_ns)
        self.delivery_count += 1
        return self.schedule.delivered(number, 1, now_ns, delivery.client)

    cdef int64_t check_message(self, const Delivery *delivery, int64_t number) except -1 nogil:
        """Returns the place of the delivery's bit, which is its group."""
        cdef const Message *message = &self.entries[number % ENTRIES].message
        cdef char text[MAX_SUBJECT_BYTES]
        cdef int64_t group = self.messages.layout.group_of(
            delivery.sid, message.interest, delivery.client
        )
        if not spells(delivery.subject, text, self.messages.put_subject(text, message)):
            return refuse(delivery, "with the payload of another subject")
        if group < 0 or not message.is_wanted:
            return refuse(delivery, "although that does not match it")
        if not spells(
            delivery.reply,
            text,
            self.messages.put_reply(text, message, number) if message.has_reply else <char *>text,
        ):
            return refuse(delivery, "with the wrong reply subject")
        if delivery.header.size != message.header_bytes or not self.messages.is_header(
            delivery.header.at, delivery.header.size
        ):
            return refuse(delivery, "with the wrong header")
        return group

    cdef int64_t check_answer(self, const Delivery *delivery, int64_t number) except -1 nogil:
        """Returns the place of the answer's bit, which comes after those of the groups."""
        cdef const Message *message = &self.entries[number % ENTRIES].message
        cdef char text[MAX_SUBJECT_BYTES]
        cdef int64_t group = <int64_t>(load64(delivery.payload.at) >> NUMBER_BITS) - 1
        if (
            not message.is_wanted
            or not 0 <= group < self.messages.layout.fanout
            or delivery.client != message.publisher
            or delivery.reply.size
            or delivery.header.size
            or not spells(delivery.subject, text, self.messages.put_reply(text, message, number))
        ):
            return refuse(delivery, "although that is not the answer to its request")
        return self.messages.layout.fanout + group
