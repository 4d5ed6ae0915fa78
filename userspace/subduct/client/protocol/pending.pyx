"""The bounded queue in which a subscription's messages wait for the application."""

from posix.time cimport CLOCK_MONOTONIC_COARSE, clock_gettime, timespec

import copy

from subduct.client.errors import ClosedError, InvalidError, LostError
from subduct.client.logs import RateLimitedWarning

MAX_PENDING_MESSAGES = 512 << 10
MAX_PENDING_BYTES = 128 << 20

cdef enum:
    MAX_TURN_NS = 5_000_000
    MIN_COMPACTED = 1024


cdef class Target:
    def __init__(self, subject):
        self.subject, self.remaining = str.__str__(subject), -1

    cpdef put(self, Message message):
        raise NotImplementedError

    cdef bint keeps_up(self, int64_t now_ns) noexcept:
        """Whether publishers should wait for it. Ask only while it is behind."""
        return False


cdef class PendingQueue(Target):
    def __init__(self, subject):
        super().__init__(subject)
        self.messages, self.waiters = [], []
        self.max_messages, self.max_bytes = MAX_PENDING_MESSAGES, MAX_PENDING_BYTES
        self.warning = RateLimitedWarning(
            "Dropping messages on %r (%d so far): too many are unread"
        )

    def __len__(self):
        return len(self.messages) - self.head

    cpdef put(self, Message message):
        cdef size_t count = len(self.messages) - self.head + 1, size = self.bytes + message.size
        if 8 * count > 7 * self.max_messages or 8 * size > 7 * self.max_bytes:
            self.is_nearly_full = True
            if count > self.max_messages or size > self.max_bytes:
                self.dropped += 1
                self.note_loss("too many were unread; read faster")
                self.warning.log(self.subject, self.dropped)
                return
        self.messages.append(message)
        self.bytes = size
        self.put_cost += message.size + MESSAGE_COST
        if self.waiters:
            self.wake()

    cdef wake(self):
        waiters, self.waiters = self.waiters, []
        for waiter in waiters:
            if not waiter.done():
                waiter.set_result(None)

    cpdef Message take(self):
        if self.head == len(self.messages):
            return None
        cdef Message message = <Message>self.messages[self.head]
        self.messages[self.head] = None
        self.head += 1
        self.note_taken(1, message.size)
        return message

    def take_many(self, Py_ssize_t limit):
        if limit < 1:
            raise InvalidError(f"cannot read at most {limit} messages; give 1 or more")
        cdef list taken = self.messages
        cdef size_t size = 0
        if self.head or len(taken) > limit:
            taken = taken[self.head:self.head + min(limit, len(taken))]
            self.messages[self.head:self.head + len(taken)] = [None] * len(taken)
            self.head += len(taken)
        else:
            self.messages = []
        for message in taken:
            size += (<Message>message).size
        self.note_taken(len(taken), size)
        return taken

    cdef inline note_taken(self, size_t count, size_t size):
        self.bytes -= size
        self.taken += count
        self.taken_cost += size + count * MESSAGE_COST
        cdef size_t left = len(self.messages) - self.head
        if self.is_nearly_full:
            self.is_nearly_full = 4 * left > 3 * self.max_messages or (
                4 * self.bytes > 3 * self.max_bytes
            )
        if not left or (self.head >= MIN_COMPACTED and <size_t>self.head >= left):
            del self.messages[:self.head]
            self.head = 0

    def take_within_turn(self):
        return None if self.is_turn_over() else self.take()

    cpdef bint is_turn_over(self) noexcept:
        cdef timespec now
        clock_gettime(CLOCK_MONOTONIC_COARSE, &now)
        cdef int64_t now_ns = now.tv_sec * 1_000_000_000 + now.tv_nsec
        if now_ns - self.turn_began_ns < MAX_TURN_NS:
            return False
        self.turn_began_ns = now_ns
        return True

    cdef bint keeps_up(self, int64_t now_ns) noexcept:
        cdef int64_t earned_ns = (self.taken_cost - self.credited_cost) * PACE_NS_PER_COST
        if now_ns - self.reviewed_ns > MAX_CREDIT_NS:
            self.credit_until_ns = now_ns + GRACE_NS
        if earned_ns:
            self.credit_until_ns = min(
                max(self.credit_until_ns, self.reviewed_ns) + earned_ns, now_ns + MAX_CREDIT_NS
            )
        self.credited_cost, self.reviewed_ns = self.taken_cost, now_ns
        return self.credit_until_ns > now_ns and self.failure is None

    def note_loss(self, cause, missed=0):
        self.missed += missed
        if self.first_gap is None:
            self.first_gap, self.cause = self.taken + len(self), cause

    def check(self, *, so_far):
        if self.first_gap is None or (so_far and self.taken <= self.first_gap):
            return
        if self.dropped:
            raise LostError(
                f"dropped {self.dropped} messages on {self.subject!r}, "
                "because too many were unread; read faster"
            )
        if self.missed:
            raise LostError(f"missed {self.missed} messages on {self.subject!r}: {self.cause}")
        raise LostError(f"messages on {self.subject!r} may be lost: {self.cause}")

    def end(self, error):
        if self.failure is None:
            self.finished = error is None
            self.failure = error or ClosedError(
                f"the subscription to {self.subject!r} has ended; subscribe again"
            )
            self.wake()

    def check_open(self):
        if self.failure is not None:
            # A copy, because an exception's traceback grows each time that it is raised.
            raise copy.copy(self.failure)
