"""The senders and receivers that the pacer drives. None of their calls blocks.

This module has the two base classes, and the subclasses that work over any transport. Those that
use a socket themselves are in ``stream`` and ``datagram``.
"""

from cpython.buffer cimport PyBUF_READ, PyBUF_WRITE
from cpython.memoryview cimport PyMemoryView_FromMemory
from cpython.ref cimport PyObject
from libc.errno cimport EAGAIN, EINTR, errno
from libc.stdint cimport int64_t

from subduct.core.base.linux cimport MSG_DONTWAIT, MSG_NOSIGNAL, recv, send
from subduct.core.base.span cimport load64
from subduct_experiments.generator.recording.deliveries cimport MessageCounter, Schedule

import os

from subduct_experiments.errors import Overload, RunError

cdef enum:
    MAX_SENDERS = 1024
    MAX_WAITING = 1 << 16  # Requests whose replies have not left yet.


cdef int fail(int number) except -1 with gil:
    raise Overload(f"lost the broker: {os.strerror(number)}")


cdef int check_errno() except -1 nogil:
    """After a failed socket call, returns 0 if the call is worth trying again, or raises."""
    return 0 if errno == EAGAIN or errno == EINTR else fail(errno)


cdef int unexpected(const char *line, int64_t size) except -1 with gil:
    text = line[:min(size, 120)].strip().decode("ascii", "backslashreplace")
    raise (Overload if "Slow Consumer" in text else RunError)(f"the broker sent {text!r}")


cdef int closed() except -1 with gil:
    raise Overload("the broker closed a connection")


cdef int wrong_frame(const char *data, int64_t size) except -1 with gil:
    start = data[:min(size, 48)].hex()
    raise RunError(f"the broker sent a frame of {size} bytes that is not ours: {start}")


def read_buffer():
    return bytearray(READ_BYTES)


cdef class Stream:
    """A connection's bytes. With TLS each call takes the GIL, which costs little beside the cipher.
    """

    def __init__(self, int fd, tls=None):
        self.fd, self.tls = fd, tls

    cdef int64_t write(self, const char *data, int64_t size) except -1 nogil:
        """Returns how many bytes left. The next call must begin with the rest."""
        if self.tls is not None:
            with gil:
                return self.tls.send(PyMemoryView_FromMemory(<char *>data, size, PyBUF_READ))
        size = send(self.fd, data, size, MSG_DONTWAIT | MSG_NOSIGNAL)
        return size if size >= 0 else check_errno()

    cdef int64_t fetch(self, char *data, int64_t limit) except -1 nogil:
        """Returns 0 if nothing is there."""
        if self.tls is not None:
            with gil:
                return self.tls.read_into(PyMemoryView_FromMemory(data, limit, PyBUF_WRITE))
        cdef int64_t size = recv(self.fd, data, limit, MSG_DONTWAIT)
        return size if size > 0 else check_errno() if size < 0 else closed()


cdef class Sender:
    cdef int64_t publish(self, int64_t first, int64_t count) except -1 nogil:
        """Returns how many messages it took. ``count`` is whole batches, up to ``capacity``."""
        with gil:
            raise NotImplementedError

    cdef int flush(self) except -1 nogil:
        """Writes what was taken but did not fit the socket. Returns whether anything left."""
        return False


cdef class Receiver:
    cdef int read(self) except -1 nogil:
        """Reads once, and counts the deliveries. Returns whether anything was there."""
        with gil:
            raise NotImplementedError

    def poll(self):
        return bool(self.read())


cdef class SenderGroup(Sender):
    """Several senders that act as one."""

    cdef tuple owned
    cdef PyObject *members[MAX_SENDERS]
    cdef int size

    def __cinit__(self, senders, *_):
        cdef Sender sender
        self.owned, self.size = tuple(senders), len(senders)
        if not 0 < self.size <= MAX_SENDERS:
            raise ValueError(f"a group has 1 to {MAX_SENDERS} senders")
        for index, sender in enumerate(self.owned):
            self.members[index] = <PyObject *>sender
        self.batch, self.capacity = sender.batch, sender.capacity


cdef class RoundRobinSender(SenderGroup):
    cdef Schedule schedule
    cdef int64_t latest

    def __init__(self, senders, Schedule schedule not None):
        self.schedule, self.capacity = schedule, schedule.turn

    cdef int64_t publish(self, int64_t first, int64_t count) except -1 nogil:
        cdef int64_t publisher = self.schedule.publisher_of(first)
        if self.blocked and publisher != self.latest:
            return 0
        self.latest, count = publisher, self.schedule.within_turn(first, count)
        count = (<Sender>self.members[publisher]).publish(first, count)
        self.blocked = (<Sender>self.members[publisher]).blocked
        return count

    cdef int flush(self) except -1 nogil:
        cdef int wrote = (<Sender>self.members[self.latest]).flush()
        self.blocked = (<Sender>self.members[self.latest]).blocked
        return wrote


cdef class TeeSender(SenderGroup):
    cdef int64_t publish(self, int64_t first, int64_t count) except -1 nogil:
        cdef int index
        if self.blocked:
            return 0
        for index in range(self.size):
            (<Sender>self.members[index]).publish(first, count)
            self.blocked |= (<Sender>self.members[index]).blocked
        return count

    cdef int flush(self) except -1 nogil:
        cdef int index, wrote = False
        self.blocked = False
        for index in range(self.size):
            wrote |= (<Sender>self.members[index]).flush()
            self.blocked |= (<Sender>self.members[index]).blocked
        return wrote


cdef class LibrarySender(Sender):
    """Publishes through a Python client library."""

    cdef object send
    cdef bytes padding

    def __init__(self, send_all, payload_bytes, capacity):
        self.send, self.padding = send_all, bytes(payload_bytes - NUMBER_BYTES)
        self.batch, self.capacity = 1, capacity

    cdef int64_t publish(self, int64_t first, int64_t count) except -1 nogil:
        with gil:
            self.send_numbered(first, count)
        return count

    cdef send_numbered(self, first, count):
        self.send([n.to_bytes(8, "little") + self.padding for n in range(first, first + count)])


cdef class LibraryReceiver(Receiver):
    cdef object receive
    cdef int64_t payload_bytes

    def __init__(self, receive, MessageCounter counter not None, payload_bytes):
        self.receive, self.counter, self.payload_bytes = receive, counter, payload_bytes

    cdef int read(self) except -1 nogil:
        with gil:
            return self.count(self.receive())

    cdef int count(self, payloads) except -1:
        cdef int64_t now_ns = monotonic_ns()
        cdef bytes payload
        for payload in payloads:
            if len(payload) != self.payload_bytes:
                raise RunError(f"the broker delivered {len(payload)} bytes that are not ours")
            if load64(payload):  # 0 marks a probe from before the run.
                self.counter.add(load64(payload), 1, now_ns)
        return len(payloads) > 0


cdef int overflow() except -1 with gil:
    raise Overload("the broker does not take the replies as fast as it brings requests")


cdef class RequestCounter(MessageCounter):
    """The responder's counter, for which a request is received only once its reply has left."""

    cdef int64_t waiting[MAX_WAITING]
    cdef int64_t arrived, answered

    def reset(self):
        MessageCounter.reset(self)
        self.arrived = self.answered = 0

    cdef int accept(self, int64_t first, int64_t count, int64_t now_ns) except -1 nogil:
        cdef int64_t sequence
        if self.arrived + count - self.answered > MAX_WAITING:
            return overflow()
        for sequence in range(first, first + count):
            self.waiting[self.arrived % MAX_WAITING] = sequence
            self.arrived += 1
        return 0

    cdef int answer(self, Sender sender) except -1 nogil:
        cdef int64_t first, limit, count = 1
        sender.flush()
        while count and self.answered < self.arrived:
            first, count = self.waiting[self.answered % MAX_WAITING], 1
            limit = min(sender.capacity, self.arrived - self.answered)
            while count < limit and self.waiting[(self.answered + count) % MAX_WAITING] == (
                first + count
            ):
                count += 1
            count = sender.publish(first, count)
            self.answered += count
        if not sender.blocked:
            self.received = self.answered
        return 0


cdef class Responder(Receiver):
    """The far side of a round trip, which publishes again each message that it receives."""

    cdef Receiver listener
    cdef RequestCounter requests
    cdef Sender sender

    def __init__(self, Receiver listener not None, Sender sender not None):
        self.listener, self.sender = listener, sender
        self.counter = self.requests = listener.counter

    cdef int read(self) except -1 nogil:
        cdef int found = self.listener.read()
        self.requests.answer(self.sender)
        return found
