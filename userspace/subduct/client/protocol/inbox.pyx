"""The one wildcard subscription that takes the responses to a client's requests and surveys."""

cimport cython

from subduct.client.protocol.message cimport Message
from subduct.client.protocol.pending cimport PendingQueue, Target
from subduct.core.base.linux cimport monotonic_ns

import copy

from subduct.client.errors import ClosedError, NoRespondersError, TimedOutError
from subduct.client.protocol.headers import NO_RESPONDERS

cdef double INFINITY = float("inf")


cdef class ResponseQueue(PendingQueue):
    cdef object limit, on_end
    cdef size_t count

    def __init__(self, subject, limit, on_end):
        super().__init__(subject)
        self.limit, self.on_end = limit, on_end

    cpdef put(self, Message message):
        if message.status != NO_RESPONDERS:
            PendingQueue.put(self, message)
            self.count += 1
            if self.count == self.limit:
                self.end(None)
        elif not self.count:
            self.end(no_responders(self.subject))

    def end(self, error):
        if self.failure is None:
            self.on_end()
            PendingQueue.end(self, error)


@cython.final
@cython.freelist(8)
cdef class Request:
    cdef object subject, waiter
    cdef double seconds, due_s


@cython.final
cdef class Inbox(Target):
    cdef readonly bint ended
    cdef str prefix
    cdef size_t tokens
    cdef dict requests, queues
    cdef object call_later, timer
    cdef double timer_due_s

    def __init__(self, root, call_later):
        self.prefix, self.call_later = f"{root}.", call_later
        super().__init__(f"{self.prefix}*")
        self.requests, self.queues, self.timer_due_s = {}, {}, INFINITY

    def expect(self, subject, waiter, double seconds):
        cdef Request request = Request.__new__(Request)
        request.subject, request.waiter, request.seconds = subject, waiter, seconds
        request.due_s = monotonic_ns() / 1e9 + (seconds if seconds > 0 else 0)
        self.tokens += 1
        reply = f"{self.prefix}{self.tokens}"
        self.requests[reply] = request
        if request.due_s < self.timer_due_s:
            self.expire_at(request.due_s)
        return reply

    def forget(self, reply):
        del self.requests[reply]

    cdef expire_at(self, double due_s):
        if self.timer is not None:
            self.timer.cancel()
        self.timer_due_s = due_s
        self.timer = self.call_later(max(0, due_s - monotonic_ns() / 1e9), self.expire)

    def expire(self):
        cdef Request request
        cdef double now_s = monotonic_ns() / 1e9, due_s = INFINITY
        self.timer, self.timer_due_s = None, INFINITY
        for request in self.requests.values():
            if request.due_s > now_s:
                due_s = min(due_s, request.due_s)
            elif not request.waiter.done():
                request.waiter.set_result(no_reply(request.subject, request.seconds))
        if due_s < INFINITY:  # The pause keeps the cost of these searches in proportion.
            self.expire_at(max(due_s, now_s + len(self.requests) * 1e-6))

    def expect_many(self, subject, seconds, limit):
        self.tokens += 1
        reply = f"{self.prefix}{self.tokens}"

        def on_end():
            timer.cancel()
            del self.queues[reply]

        queue = self.queues[reply] = ResponseQueue(subject, limit, on_end)
        timer = self.call_later(seconds, queue.end, None)
        return reply, queue

    cpdef put(self, Message message):
        """A request's first reply wins. Later ones, and late ones, are discarded."""
        cdef Request request = self.requests.get(message.subject)
        if request is None:
            if message.subject in self.queues:
                self.queues[message.subject].put(message)
        elif not request.waiter.done():
            request.waiter.set_result(
                no_responders(request.subject) if message.status == NO_RESPONDERS else message
            )

    def note_loss(self, cause, missed=0):
        for queue in self.queues.values():
            queue.note_loss(cause)

    def fail(self, error, subject=None):
        cdef Request request
        waiters = [
            request.waiter
            for request in self.requests.values()
            if subject in (None, request.subject) and not request.waiter.done()
        ]
        queues = [queue for queue in self.queues.values() if subject in (None, queue.subject)]
        for waiter in waiters:
            waiter.set_result(copy.copy(error))
        for queue in queues:
            queue.end(error)
        return bool(waiters or queues)

    def end(self, error):
        self.ended = True
        if self.timer is not None:
            self.timer.cancel()
        self.fail(error or ClosedError("the client was closed before the reply came"))


def no_responders(subject):
    return NoRespondersError(f"no responders on {subject!r}; start one, or check the subject")


def no_reply(subject, seconds):
    hint = "check the responder, or wait more"
    return TimedOutError(f"no reply on {subject!r} within {seconds:g} s; {hint}")
