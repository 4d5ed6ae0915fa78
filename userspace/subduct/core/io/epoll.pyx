"""The epoll engine, for hosts that forbid io_uring: a syscall for each socket that is ready."""

from libc.errno cimport EAGAIN, EINTR, errno
from libc.stdint cimport uint32_t, uint64_t
from libc.stdlib cimport free
from posix.uio cimport iovec

from subduct.core.base.intrinsics cimport allocate, die
from subduct.core.base.linux cimport (
    MSG_NOSIGNAL, MSG_TRUNC, mmsghdr, msghdr, recv, recvmmsg, sendmmsg, sendmsg, sockaddr_in6
)
from subduct.core.base.output cimport Output
from subduct.core.base.span cimport SLACK, span
from subduct.core.broker.datagram cimport datagram_received
from subduct.core.broker.timers cimport next_timer_ms
from subduct.core.control.worker cimport Worker, run_commands
from subduct.core.io.transport cimport (
    LARGE_READ, MAX_IOVECS, SMALL_READ, has_ended, large_read_size, must_cancel_send, socket_state,
    wants_input, wire_ended, wire_iovecs, wire_output, wire_received, wire_sent
)
from subduct.core.io.turn cimport begin_turn, end_turn, is_finished
from subduct.core.protocol.frame cimport FRAME_MAX_BYTES
from subduct.core.shard.connection cimport free_connection, mark_dirty
from subduct.core.shard.state cimport NEVER, Connection, Engine, OutgoingFrames, Shard

import select


cdef extern from "<sys/epoll.h>" nogil:
    enum:
        EPOLLIN
        EPOLLOUT
        EPOLL_CTL_ADD
        EPOLL_CTL_DEL
        EPOLL_CTL_MOD
    const uint32_t EPOLLET

    ctypedef union epoll_data_t:
        uint64_t u64

    struct epoll_event:
        uint32_t events
        epoll_data_t data

    int epoll_ctl(int poller, int operation, int fd, epoll_event* event)
    int epoll_wait(int poller, epoll_event* events, int count, int timeout_ms)

cdef enum:
    MAX_EVENTS = 256
    INCOMING_FRAMES = 256
    # These events have a number where any other has the address of its connection.
    MAIL = 0
    FRAMES = 1
    WAKEUPS = 2

cdef struct IncomingFrame:
    sockaddr_in6 source
    iovec iov
    char data[FRAME_MAX_BYTES]

cdef struct Epoll:
    Shard* shard
    int poller
    int udp_fd
    bint busy_poll
    char input[LARGE_READ + SLACK]
    mmsghdr messages[INCOMING_FRAMES]
    IncomingFrame frames[INCOMING_FRAMES]

cdef struct Socket:
    uint32_t events  # that are watched for
    bint is_full


cdef void watch(Epoll* engine, int how, int fd, uint32_t events, uint64_t tag) noexcept nogil:
    cdef epoll_event event
    event.events = events
    event.data.u64 = tag
    engine.shard.counters.syscalls += 1
    if epoll_ctl(engine.poller, how, fd, &event) < 0:
        die(b"watch a socket with epoll", errno)


cdef void await_wakeups(Shard* shard) noexcept nogil:
    watch(<Epoll*>shard.engine.state, EPOLL_CTL_ADD, shard.watch.ring_fd, EPOLLIN, WAKEUPS)


cdef void send_frames(Shard* shard, bint at_once) noexcept nogil:
    cdef OutgoingFrames* outgoing = &shard.outgoing
    cdef int result, udp_fd = (<Epoll*>shard.engine.state).udp_fd
    cdef uint32_t done = 0
    while done < outgoing.count:
        result = sendmmsg(udp_fd, &outgoing.messages[done], outgoing.count - done, 0)
        shard.drops.send_failed += result < 0
        shard.counters.writes += 1
        shard.counters.syscalls += 1
        done += max(result, 1)
    outgoing.count = 0


cdef void expect_frame(Epoll* engine, int index) noexcept nogil:
    cdef IncomingFrame* frame = &engine.frames[index]
    cdef msghdr* header = &engine.messages[index].msg_hdr
    frame.iov.iov_base = frame.data
    frame.iov.iov_len = FRAME_MAX_BYTES
    header.msg_name = &frame.source
    header.msg_namelen = sizeof(frame.source)
    header.msg_iov = &frame.iov
    header.msg_iovlen = 1


cdef void receive_frames(Epoll* engine) noexcept nogil:
    cdef int index, count = recvmmsg(engine.udp_fd, engine.messages, INCOMING_FRAMES, 0, NULL)
    cdef mmsghdr* message
    engine.shard.counters.reads += count > 0
    engine.shard.counters.syscalls += 1
    for index in range(count):
        message = &engine.messages[index]
        datagram_received(
            engine.shard,
            span(<char*>message.msg_hdr.msg_name, message.msg_hdr.msg_namelen),
            span(engine.frames[index].data, message.msg_len),
            message.msg_hdr.msg_flags & MSG_TRUNC,
        )
        expect_frame(engine, index)


cdef void socket_ready(Epoll* engine, Connection* connection, uint32_t events) noexcept nogil:
    cdef Shard* shard = engine.shard
    cdef ssize_t size = large_read_size(connection) if shard.switches.read_sizing else SMALL_READ
    if events != EPOLLIN:  # Room to write, or an error that the next send will find.
        (<Socket*>socket_state(connection)).is_full = False
        mark_dirty(shard, connection)
    if events != EPOLLOUT and wants_input(connection):
        size = recv(connection.fd, engine.input, size, 0)
        shard.counters.syscalls += 1
        if size > 0:
            shard.counters.reads += 1
            wire_received(shard, connection, span(engine.input, size))
        elif size == 0 or (errno != EAGAIN and errno != EINTR):
            wire_ended(shard, connection)


cdef void flush(Shard* shard, Connection* connection, Socket* socket) noexcept nogil:
    """Sends until the output is gone or the socket is full."""
    cdef iovec[MAX_IOVECS] iovecs
    cdef msghdr header = msghdr(NULL, 0, &iovecs[0], 0, NULL, 0, 0)
    cdef const Output* wire
    cdef ssize_t size
    if must_cancel_send(connection):
        socket.is_full = False
    while not socket.is_full:
        wire = wire_output(shard, connection)
        if not wire:
            return
        header.msg_iovlen = wire_iovecs(shard, wire, iovecs)
        size = sendmsg(connection.fd, &header, MSG_NOSIGNAL)
        shard.counters.syscalls += 1
        socket.is_full = size < 0 and errno == EAGAIN
        wire_sent(shard, connection, -errno if size < 0 else size)


cdef void update_socket(Shard* shard, Connection* connection) noexcept nogil:
    cdef Socket* socket = <Socket*>socket_state(connection)
    flush(shard, connection, socket)
    cdef uint32_t events = 0
    if not has_ended(connection):
        events = EPOLLIN * wants_input(connection) | EPOLLOUT * socket.is_full
    cdef int how = EPOLL_CTL_MOD if socket.events else EPOLL_CTL_ADD
    if not events:  # It leaves the set, where a hang-up would be reported for ever.
        how = EPOLL_CTL_DEL
    if events != socket.events:
        watch(<Epoll*>shard.engine.state, how, connection.fd, events, <uint64_t>connection)
        socket.events = events
    if has_ended(connection):
        free_connection(shard, connection)


cdef int timeout_ms(Epoll* engine) noexcept nogil:
    cdef uint64_t due_ms = next_timer_ms(engine.shard)
    if engine.busy_poll or due_ms <= engine.shard.now_ms:
        return 0
    return -1 if due_ms == NEVER else due_ms - engine.shard.now_ms


cdef void loop(Epoll* engine) noexcept nogil:
    cdef Shard* shard = engine.shard
    cdef epoll_event[MAX_EVENTS] events
    cdef int index, count
    for index in range(INCOMING_FRAMES):
        expect_frame(engine, index)
    # Every write to the eventfd is an edge, so its counter is never read.
    watch(engine, EPOLL_CTL_ADD, shard.mail.commands.event_fd, EPOLLIN | EPOLLET, MAIL)
    watch(engine, EPOLL_CTL_ADD, engine.udp_fd, EPOLLIN, FRAMES)
    while not is_finished(shard):
        count = epoll_wait(engine.poller, events, MAX_EVENTS, timeout_ms(engine))
        if count < 0 and errno != EINTR:
            die(b"wait with epoll", errno)
        shard.counters.syscalls += 1
        begin_turn(shard)
        for index in range(count):
            if events[index].data.u64 == MAIL:
                run_commands(shard)
            elif events[index].data.u64 == FRAMES:
                receive_frames(engine)
            elif events[index].data.u64 != WAKEUPS:
                socket_ready(engine, <Connection*>events[index].data.u64, events[index].events)
        end_turn(shard)


cdef class EpollWorker(Worker):
    def run(self):
        cdef Epoll* engine
        with select.epoll() as poller:
            engine = <Epoll*>allocate(sizeof(Epoll))
            engine.shard, engine.poller = self.shard, poller.fileno()
            engine.udp_fd, engine.busy_poll = self.udp_fd, self.busy_poll
            self.shard.engine = Engine(
                engine, False, sizeof(Socket), send_frames, update_socket, await_wakeups
            )
            with nogil:
                loop(engine)
            free(engine)
