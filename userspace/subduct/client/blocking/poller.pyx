"""Serves a blocking client's sockets in whichever thread is waiting for something.

Of several such threads, one is the *leader* and sleeps in epoll. All methods need the client's
lock, which a waiting thread gives up.

A signal's handler can run, and raise, between any two lines of Python in the main thread. So the
waits are compiled, and let handlers run only where the client is fit to be used again.
"""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.pythread cimport PyThread_get_thread_ident
from libc.math cimport ceil
from libc.stdint cimport uint32_t, uint64_t
from posix.unistd cimport close

from subduct.core.base.linux cimport (
    EFD_CLOEXEC, EFD_NONBLOCK, eventfd_read, eventfd_write, monotonic_ns
)

import os
import select
import threading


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
            self.poller.wake_followers()
        if self.poller.sleeper is self:
            eventfd_write(self.poller.wake_fd, 1)


@cython.final
cdef class Scheduler:
    cdef object schedule
    cdef list calls
    cdef Poller poller
    cdef long thread

    def __init__(self, schedule, poller):
        self.schedule, self.poller, self.calls = schedule, poller, []

    def call_soon(self, *arguments, context=None):
        if PyThread_get_thread_ident() == self.thread:
            return self.schedule(*arguments, context=context)
        self.calls.append((arguments, context))
        eventfd_write(self.poller.turn_fd, 1)

    def take_over(self):
        self.thread = PyThread_get_thread_ident()
        while self.calls:
            arguments, context = self.calls.pop(0)
            self.schedule(*arguments, context=context)


@cython.final
cdef class Poller:
    cdef object epoll, release, acquire
    cdef dict readers, writers
    cdef list calls
    cdef list followers  # the locks that they sleep on
    cdef int epoll_fd, wake_fd
    cdef bint spins, is_leading
    cdef Waiter sleeper  # the leader's, while it does not have the lock
    cdef readonly int turn_fd
    cdef readonly uint64_t turns
    cdef public bint is_watched
    cdef public object on_interrupt

    def __init__(self, lock, spins):
        # As in threading.Condition: these undo every level of the lock, and no signal stops them.
        self.release, self.acquire, self.spins = lock._release_save, lock._acquire_restore, spins
        self.readers, self.writers, self.calls, self.followers = {}, {}, [], []
        self.epoll = select.epoll()
        self.epoll_fd, self.wake_fd = self.epoll.fileno(), os.eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)
        self.turn_fd = os.eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)
        self.add_reader(self.wake_fd, self.on_wake)

    def fileno(self):
        return self.epoll_fd

    def close(self):
        self.epoll.close()
        close(self.wake_fd)
        close(self.turn_fd)
        self.epoll_fd = self.wake_fd = self.turn_fd = -1

    def leave_to_parent(self):
        # The numbers stay taken, since the sockets' objects may yet close them.
        with open(os.devnull) as null:
            for fd in self.readers | self.writers:
                os.dup2(null.fileno(), fd, inheritable=False)
        self.calls.clear()
        self.close()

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

    cdef inline serve(self, epoll_event* events, int count):
        cdef int index
        try:
            for index in range(count):
                fd = events[index].data.fd
                if events[index].events != EPOLLOUT and fd in self.readers:
                    self.readers[fd]()
                if events[index].events != EPOLLIN and fd in self.writers:
                    self.writers[fd]()
            while self.calls:
                callback, arguments = self.calls.pop(0)
                callback(*arguments)
        except BaseException as error:
            if self.on_interrupt is not None:
                self.on_interrupt(error)
            raise

    cpdef bint poll(self) except -1:
        cdef epoll_event[MAX_EVENTS] events
        if self.is_leading:
            return False
        cdef int count = epoll_wait(self.epoll_fd, events, MAX_EVENTS, 0)
        PyErr_CheckSignals()
        self.serve(events, count)
        return count > 0

    cdef inline void note_turn(self) noexcept:
        self.turns += 1
        if self.is_watched:
            self.is_watched = False
            eventfd_write(self.turn_fd, 1)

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
        while True:
            PyErr_CheckSignals()
            self.serve(NULL, 0)  # Nothing would wake a leader for the calls that are already due.
            if waiter.is_done:
                return True
            if self.is_leading:
                self.follow(seconds)
            else:
                self.lead(waiter, seconds)
            seconds = due_s - monotonic_ns() / 1e9
            if waiter.is_done or for_any_input or not seconds > 0:
                return waiter.is_done

    cpdef sleep_on(self, gate, double seconds=-1):
        levels = self.release()
        try:
            gate.acquire(True, seconds)
        finally:
            self.acquire(levels)

    cpdef follow(self, double seconds):
        gate = threading.Lock()
        gate.acquire()
        self.followers.append(gate)
        try:
            self.sleep_on(gate, min(seconds, MAX_SLEEP_MS / 1e3) if seconds > 0 else 0)
        finally:
            if gate in self.followers:
                self.followers.remove(gate)

    cdef inline wake_followers(self):
        while self.followers:
            self.followers.pop().release()

    cdef lead(self, Waiter waiter, double seconds):
        cdef epoll_event[MAX_EVENTS] events
        cdef int count = 0, fd = self.epoll_fd
        cdef int timeout_ms = <int>ceil(min(seconds * 1000, MAX_SLEEP_MS)) if seconds > 0 else 0
        self.is_leading, self.sleeper = True, waiter
        levels = self.release()
        with nogil:
            for _ in range(SPINS_PER_CHECK if self.spins and timeout_ms else 1):
                count = epoll_wait(fd, events, MAX_EVENTS, 0 if self.spins else timeout_ms)
                if count:
                    break
        self.acquire(levels)
        self.is_leading, self.sleeper = False, None
        self.wake_followers()
        self.note_turn()
        PyErr_CheckSignals()
        self.serve(events, count)
