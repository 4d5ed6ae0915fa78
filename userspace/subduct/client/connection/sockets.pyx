"""The reads and writes of both legs. Their subclasses, in `stream` and `udp`, hold the policy."""

from cpython.buffer cimport PyBUF_READ, PyBUF_WRITE
from cpython.memoryview cimport PyMemoryView_FromMemory
from libc.errno cimport EAGAIN, ECONNREFUSED, EINTR, ENOBUFS, errno
from libc.stdlib cimport free
from libc.string cimport memmove
from posix.time cimport CLOCK_MONOTONIC, itimerspec
from posix.uio cimport iovec
from posix.unistd cimport close, read

from subduct.core.base.buffer cimport buffer_append, buffer_free
from subduct.core.base.intrinsics cimport allocate
from subduct.core.base.linux cimport (
    MSG_DONTWAIT, MSG_NOSIGNAL, monotonic_ns, recv, recvmmsg, send
)
from subduct.core.base.span cimport span, span_of
from subduct.core.protocol.frame cimport FRAME_MAX_BYTES

import collections
import os
import ssl

from subduct.client.protocol.operations import ProtocolError


cdef extern from "<sys/timerfd.h>" nogil:
    enum:
        TFD_CLOEXEC
        TFD_NONBLOCK
        TFD_TIMER_ABSTIME

    int timerfd_create(int clock, int flags)
    int timerfd_settime(int fd, int flags, const itimerspec* new, itimerspec* old)


# A read of this size shows that the server sends faster than this client reads.
BEHIND_BYTES = 32 << 10

cdef enum:
    FRAMES_PER_READ = 32
    FRAMES_PER_WAKE_UP = 128
    # More than the receive buffer can hold, but still a limit, so that a flood cannot block a task.
    FRAMES_PER_DRAIN = 65_536
    # A full buffer of Linux's default size holds over 20 frames, so fewer mean no overflow.
    FRAMES_BEFORE_OVERFLOW = 8
    # The extra bytes reveal an oversized datagram, which would be cut short in silence.
    SLOT_BYTES = FRAME_MAX_BYTES + 64
    MAX_UNSENT_FRAMES = 1024
    READ_BYTES = 256 << 10
    HIGH_WATER_BYTES = 64 << 10
    MAX_IDLE_BYTES = 1 << 20
    AGAIN = -1

cdef enum:
    SENT, FULL, REFUSED


cdef class UdpSocket(Endpoint):
    def __init__(self, session, table, ping, socket, max_frame, poller):
        super().__init__(session, table, ping)
        self.timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK)
        if self.timer_fd < 0:
            raise OSError(errno, os.strerror(errno))
        self.socket, self.fd, self.max_frame = socket, socket.fileno(), max_frame
        self.poller, self.unsent = poller, collections.deque()
        self.messages = <mmsghdr*>allocate(
            FRAMES_PER_READ * (sizeof(mmsghdr) + sizeof(iovec) + SLOT_BYTES)
        )
        cdef iovec* vectors = <iovec*>(self.messages + FRAMES_PER_READ)
        cdef size_t index
        for index in range(<size_t>FRAMES_PER_READ):
            vectors[index].iov_base = <char*>(vectors + FRAMES_PER_READ) + index * SLOT_BYTES
            vectors[index].iov_len = SLOT_BYTES
            self.messages[index].msg_hdr.msg_iov = &vectors[index]
            self.messages[index].msg_hdr.msg_iovlen = 1
        poller.add_reader(self.fd, self.on_readable)
        poller.add_reader(self.timer_fd, self.on_timer)

    def __dealloc__(self):
        free(self.messages)

    def close_socket(self):
        self.poller.remove_reader(self.fd)
        self.poller.remove_writer(self.fd)
        self.poller.remove_reader(self.timer_fd)
        self.socket.close()
        close(self.timer_fd)
        self.fd = self.timer_fd = -1
        self.reassembler.withholding.clear()  # See `StreamSocket.detach`.

    def send_bytes(self, bytes datagram not None):
        return self.write(datagram, len(datagram))

    cdef bint write(self, const char* data, size_t size) except -1:
        cdef int result = FULL if self.is_blocked else self.try_send(data, size)
        if result == FULL:
            if len(self.unsent) < MAX_UNSENT_FRAMES:
                self.unsent.append(data[:size])
            if not self.is_blocked:
                self.is_blocked = True
                self.poller.add_writer(self.fd, self.on_writable)
        return result != REFUSED

    cdef int try_send(self, const char* data, size_t size) except -1:
        # The first failure may be an ICMP report about an earlier datagram.
        for _ in range(2):
            if send(self.fd, data, size, MSG_DONTWAIT) >= 0:
                return SENT
            if errno == EAGAIN:
                return FULL
        if errno == ECONNREFUSED or errno == ENOBUFS:
            return SENT  # Lost on the way, as any datagram may be.
        self.send_error = os.strerror(errno)
        return REFUSED

    def on_writable(self):
        while self.unsent and self.try_send(self.unsent[0], len(self.unsent[0])) != FULL:
            self.unsent.popleft()
        if not self.unsent:
            self.is_blocked = False
            self.poller.remove_writer(self.fd)
            self.on_progress()

    def on_readable(self):
        self.receive(FRAMES_PER_WAKE_UP)

    cpdef receive(self, size_t limit=FRAMES_PER_DRAIN):
        cdef size_t total = 0
        cdef int index, count = FRAMES_PER_READ
        cdef int64_t now_ns
        cdef mmsghdr* each
        if self.is_receiving:
            return
        self.is_receiving = True
        try:
            while total < limit and count == FRAMES_PER_READ and self.fd >= 0:
                count = recvmmsg(self.fd, self.messages, FRAMES_PER_READ, MSG_DONTWAIT, NULL)
                if count < 0 and errno != EAGAIN:
                    # An ICMP report. Only the stream can tell that the broker is gone.
                    count, total = FRAMES_PER_READ, total + 1
                    continue
                now_ns = monotonic_ns()
                for index in range(count):
                    each = &self.messages[index]
                    self.take(span(<char*>each.msg_hdr.msg_iov.iov_base, each.msg_len), now_ns)
                total += max(count, 0)
                self.after_input(now_ns)
        finally:
            self.is_receiving = False
        if total >= FRAMES_BEFORE_OVERFLOW and self.fd >= 0:
            self.check_for_overflow()

    cdef tick_at(self, int64_t due_ns):
        cdef itimerspec timer
        if due_ns < self.due_ns:
            self.due_ns = due_ns
            timer.it_interval.tv_sec = timer.it_interval.tv_nsec = 0
            timer.it_value.tv_sec = due_ns // 1_000_000_000
            timer.it_value.tv_nsec = due_ns % 1_000_000_000
            timerfd_settime(self.timer_fd, TFD_TIMER_ABSTIME, &timer, NULL)

    def on_timer(self):
        cdef uint64_t count
        read(self.timer_fd, &count, sizeof(count))
        self.receive(FRAMES_PER_WAKE_UP)  # The acks may be waiting.
        self.tick(monotonic_ns())


cdef class StreamSocket:
    def __init__(self, poller):
        self.poller, self.fd, self.behind_bytes = poller, -1, BEHIND_BYTES

    def __dealloc__(self):
        buffer_free(&self.output)

    def attach(self, socket):
        self.socket, self.fd = socket, socket.fileno()
        self.is_tls = isinstance(socket, ssl.SSLSocket)
        self.parser = Parser(self.on_operation)
        self.poller.add_reader(self.fd, self.receive)

    def detach(self):
        if self.fd >= 0:
            self.poller.remove_reader(self.fd)
            self.poller.remove_writer(self.fd)
            # Unread messages refer to the client, in a cycle that the collector cannot see.
            self.awaited_reader = self.parser.nearly_full = None
        self.fd = -1

    @property
    def full(self):
        return self.is_full()

    @property
    def unsent_bytes(self):
        return self.output.size - self.sent

    cdef inline bint is_full(self) noexcept:
        return self.is_closing or (
            self.is_blocked and self.output.size - self.sent > HIGH_WATER_BYTES
        )

    def send(self, bytes data not None):
        buffer_append(&self.output, span_of(data))
        self.flush()

    cpdef flush(self):
        if not self.is_blocked:
            self.on_writable()

    def on_writable(self):
        cdef Py_ssize_t count
        cdef bint was_full = self.is_full()
        while self.sent < self.output.size and self.fd >= 0 and not self.is_closing:
            try:
                count = self.send_some()
            except OSError as error:
                # What the server said before it hung up is read first.
                self.is_closing = True
                self.poller.call_soon(self.receive_last, error)
                break
            if count == AGAIN:
                if not self.is_blocked:
                    self.is_blocked = True
                    self.poller.add_writer(self.fd, self.on_writable)
                if self.sent > self.output.size // 2:
                    self.output.size -= self.sent
                    memmove(self.output.data, self.output.data + self.sent, self.output.size)
                    self.sent = 0
                if was_full and not self.is_full():
                    self.on_room()
                return
            self.sent += count
            self.activity += self.is_blocked
        self.output.size = self.sent = 0
        if self.output.capacity > MAX_IDLE_BYTES:
            buffer_free(&self.output)
        if self.is_blocked:
            self.is_blocked = False
            if self.fd >= 0:
                self.poller.remove_writer(self.fd)
            self.on_room()

    cdef Py_ssize_t send_some(self) except -2:
        cdef char* data = self.output.data + self.sent
        cdef Py_ssize_t count, size = self.output.size - self.sent
        if self.is_tls:
            try:
                return self.socket.send(PyMemoryView_FromMemory(data, size, PyBUF_READ))
            except (ssl.SSLWantReadError, ssl.SSLWantWriteError):
                return AGAIN
        count = send(self.fd, data, size, MSG_DONTWAIT | MSG_NOSIGNAL)
        if count < 0 and errno != EAGAIN:
            raise OSError(errno, os.strerror(errno))
        return count

    cdef Py_ssize_t read_some(self, char* to) except -2:
        cdef Py_ssize_t count, total = 0
        if not self.is_tls:
            count = recv(self.fd, to, READ_BYTES, MSG_DONTWAIT)
            if count < 0 and errno != EAGAIN and errno != EINTR:
                raise OSError(errno, os.strerror(errno))
            return count
        while total <= READ_BYTES - (16 << 10):  # A read gives one record, which is then whole.
            try:
                count = self.socket.recv_into(
                    PyMemoryView_FromMemory(to + total, READ_BYTES - total, PyBUF_WRITE)
                )
            except (ssl.SSLWantReadError, ssl.SSLWantWriteError):
                return total or AGAIN
            except OSError as error:
                if not total:
                    raise
                self.poller.call_soon(self.receive_last, error)
                break
            if not count:
                if total:
                    self.poller.call_soon(self.receive_last, None)
                break
            total += count
        return total

    def receive(self):
        cdef char* to
        cdef Py_ssize_t count
        if self.fd < 0:
            return False
        to = self.parser.room(READ_BYTES)
        try:
            count = self.read_some(to)
        except OSError as error:
            return self.on_lost(error)
        if count <= 0:
            return self.on_lost(None) if not count else False
        self.activity += 1
        if self.divert is not None:
            self.divert(to[:count])
            return True
        if <size_t>count >= self.behind_bytes:
            self.catching_up_ping = self.pings + 1
        if self.leg is not None:  # The frames that wait were most likely sent before these bytes.
            self.leg.receive()
        try:
            self.parser.parse(count)
        except ProtocolError as error:
            return self.on_protocol_error(error)
        if self.leg is not None:
            self.leg.reassembler.note_stream(self.pongs, monotonic_ns())
        self.awaited_reader = self.parser.nearly_full if self.fd >= 0 else None
        self.parser.nearly_full = None
        if self.awaited_reader is not None and self.waits_for_reader():
            self.poller.remove_reader(self.fd)
            self.on_pause()
        return True

    def receive_last(self, error):
        while self.receive():
            pass
        self.on_lost(error)

    def waits_for_reader(self):
        cdef int64_t now_ns = monotonic_ns()
        if self.leg is not None:
            self.leg.reassembler.note_stream(self.pongs, now_ns)
        return (
            self.fd >= 0
            and self.awaited_reader is not None
            and self.awaited_reader.is_nearly_full
            and self.awaited_reader.keeps_up(now_ns)
        )
