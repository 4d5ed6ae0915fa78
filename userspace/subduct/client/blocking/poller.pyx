"""Serves a blocking client's sockets in whichever thread is waiting for something.

Of several such threads, one is the *leader* and sleeps in epoll. All methods need the client's
lock, which a waiting thread gives up.
"""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport ceil
from libc.stdint cimport uint32_t, uint64_t
from posix.unistd cimport close

from subduct.core.base.linux cimport (
    EFD_CLOEXEC, EFD_NONBLOCK, eventfd_read, eventfd_write, monotonic_ns
)

import os
import select


cdef extern from "<sys/epoll.h>" nogil:
    enum:
        EPOLLIN
        EPOLLOUT

    ctypedef union epoll_data_t:
        int fd

    struct epoll_event:
        uint32_t events
        epoll_data_t data

    int epoll_wait(int epoll, epoll_event* events, int count, int timeout_ms)


cdef enum:
    MAX_EVENTS = 8
    MAX_SLEEP_MS = 1_000_000
    SPINS_PER_CHECK = 4096  # between looks at the clock and at signals


@cython.final
@cython.freelist(8)
cdef class Waiter:
    cdef Poller poller
    cdef bint is_done
    cdef readonly object result

    def done(self):
        return self.is_done

    def set_result(self, result):
        self.is_done, self.result = True, result
        if self.poller.followers:
            self.poller.condition.notify_all()
        if self.poller.sleeper is self:
            eventfd_write(self.poller.wake_fd, 1)


@cython.final
cdef class Poller:
    cdef object epoll, condition, release, acquire
    cdef dict readers, writers
    cdef list calls
    cdef int epoll_fd, wake_fd
    cdef size_t followers
    cdef bint spins, is_leading
    cdef Waiter sleeper  # the leader's, while it does not have the lock
    cdef readonly uint64_t turns
    cdef public bint is_watched
    cdef public object on_next_turn

    def __init__(self, condition, spins):
        self.condition, self.spins = condition, spins
        self.release, self.acquire = condition.release, condition.acquire
        self.readers, self.writers, self.calls = {}, {}, []
        self.epoll = select.epoll()
        self.epoll_fd, self.wake_fd = self.epoll.fileno(), os.eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)
        self.add_reader(self.wake_fd, self.on_wake)

    def fileno(self):
        return self.epoll_fd

    def close(self):
        self.epoll.close()
        close(self.wake_fd)
        self.epoll_fd = self.wake_fd = -1

    @property
    def has_leader(self):
        return self.is_leading

    def on_wake(self):
        cdef uint64_t count
        eventfd_read(self.wake_fd, &count)

    cdef int mask_of(self, fd) except -1:
        return EPOLLIN * (fd in self.readers) | EPOLLOUT * (fd in self.writers)

    cdef change(self, dict callbacks, fd, callback):
        cdef int before = self.mask_of(fd)
        if callback is None:
            callbacks.pop(fd, None)
        else:
            callbacks[fd] = callback
        if self.mask_of(fd):
            (self.epoll.modify if before else self.epoll.register)(fd, self.mask_of(fd))
        elif before:
            self.epoll.unregister(fd)

    def add_reader(self, fd, callback):
        self.change(self.readers, fd, callback)

    def remove_reader(self, fd):
        self.change(self.readers, fd, None)

    def add_writer(self, fd, callback):
        self.change(self.writers, fd, callback)

    def remove_writer(self, fd):
        self.change(self.writers, fd, None)

    def call_soon(self, callback, *arguments):
        if not self.calls and (self.is_watched or self.sleeper is not None):
            eventfd_write(self.wake_fd, 1)
        self.calls.append((callback, arguments))

    cdef inline run_calls(self):
        while self.calls:
            callback, arguments = self.calls.pop(0)
            callback(*arguments)

    cdef inline dispatch(self, epoll_event* events, int count):
        cdef int index
        for index in range(count):
            fd = events[index].data.fd
            if events[index].events != EPOLLOUT and fd in self.readers:
                self.readers[fd]()
            if events[index].events != EPOLLIN and fd in self.writers:
                self.writers[fd]()

    cpdef bint poll(self) except -1:
        cdef epoll_event[MAX_EVENTS] events
        if self.is_leading:
            return False
        cdef int count = epoll_wait(self.epoll_fd, events, MAX_EVENTS, 0)
        self.dispatch(events, count)
        self.run_calls()
        return count > 0

    cdef inline note_turn(self):
        self.turns += 1
        if self.on_next_turn is not None:
            callback, self.on_next_turn = self.on_next_turn, None
            callback()

    def take_turn(self):
        self.note_turn()
        self.poll()

    cpdef Waiter new_waiter(self):
        cdef Waiter waiter = Waiter.__new__(Waiter)
        waiter.poller = self
        return waiter

    def wait(self, Waiter waiter not None, double seconds, bint for_any_input=False):
        cdef double due_s = monotonic_ns() / 1e9 + seconds
        self.note_turn()
        self.run_calls()
        while not waiter.is_done:
            if self.is_leading:
                self.follow(seconds)
            else:
                self.lead(waiter, seconds)
            seconds = due_s - monotonic_ns() / 1e9
            if for_any_input or not seconds > 0:
                break
        return waiter.is_done

    cdef follow(self, double seconds):
        self.followers += 1
        try:
            self.condition.wait(max(0, min(seconds, MAX_SLEEP_MS / 1e3)))
        finally:
            self.followers -= 1

    cdef lead(self, Waiter waiter, double seconds):
        cdef epoll_event[MAX_EVENTS] events
        cdef int count = 0, fd = self.epoll_fd
        cdef int timeout_ms = <int>ceil(min(seconds * 1000, MAX_SLEEP_MS)) if seconds > 0 else 0
        self.is_leading, self.sleeper = True, waiter
        try:
            self.release()
            try:
                with nogil:
                    for _ in range(SPINS_PER_CHECK if self.spins and timeout_ms else 1):
                        count = epoll_wait(fd, events, MAX_EVENTS, 0 if self.spins else timeout_ms)
                        if count:
                            break
                PyErr_CheckSignals()
            finally:
                self.acquire()
                self.sleeper = None
            self.dispatch(events, count)
            self.run_calls()
        finally:
            self.is_leading = False
            if self.followers:
                self.condition.notify_all()
            self.note_turn()
