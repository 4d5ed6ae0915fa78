"""The io_uring engine: one syscall a turn sends all output and waits for the next input.

python-liburing owns the ring. Import this module through ``subduct.core.engines``, which first
makes liburing's C functions visible to it.
"""

from libc.errno cimport ENOBUFS
from libc.stdint cimport uint32_t, uint64_t
from libc.stdlib cimport free

from liburing.queue cimport io_uring

from subduct.core.base.intrinsics cimport allocate, atomic_get
from subduct.core.base.linux cimport MSG_DONTWAIT, MSG_TRUNC
from subduct.core.base.span cimport SLACK, span
from subduct.core.broker.datagram cimport datagram_received
from subduct.core.broker.timers cimport next_timer_ms
from subduct.core.control.worker cimport Worker, run_commands
from subduct.core.io cimport liburing as c
from subduct.core.io.ring cimport (
    CANCEL, MAIL, RECEIVE_FRAMES, SEND_FRAME, TIMER, WAKEUPS, BufferRing, Uring, buffer_at,
    next_entry, provide, read_into, submit, submit_all
)
from subduct.core.io.transport cimport LARGE_READ, SMALL_READ
from subduct.core.io.turn cimport begin_turn, end_turn, is_finished
from subduct.core.io.uring_sockets cimport Socket, complete_on_socket, update_socket
from subduct.core.protocol.frame cimport FRAME_MAX_BYTES
from subduct.core.shard.state cimport NEVER, Counters, Engine, Shard

import os
import resource

from liburing.queue import io_uring_queue_exit, io_uring_queue_init

from subduct.errors import SubductError

cdef enum:
    RING_ENTRIES = 2048
    SMALL_BUFFERS = 512
    LARGE_BUFFERS = 16
    DATAGRAM_BUFFERS = 256
    SOURCE_BYTES = 32  # room for a sockaddr_in6
    DATAGRAM_PREAMBLE = 16 + SOURCE_BYTES  # an io_uring_recvmsg_out, then the source
    DATAGRAM_READ = DATAGRAM_PREAMBLE + FRAME_MAX_BYTES
    MAX_FILE_SLOTS = 1 << 17
    MANY_READS = 16  # With fewer from one call, the kernel has none left.
    MAX_READS_PER_TURN = 1024
    MAX_OUTPUT_PER_TURN = 2 << 20


cdef void loop(Uring* engine, bint busy_poll) noexcept nogil:
    cdef Shard* shard = engine.shard
    await_mail(engine)
    await_frames(engine)
    while not is_finished(shard):
        submit(engine, not busy_poll)
        if engine.has_unsent_frames:
            submit_all(engine)  # The turn will write over them.
            engine.has_unsent_frames = False
        if not c.io_uring_cq_ready(engine.ring):
            continue
        take_completions(engine)
        end_turn(shard)
        await_time(engine, next_timer_ms(shard))


cdef void take_completions(Uring* engine) noexcept nogil:
    """Takes all the input that has come, so that each subscriber needs only one send for it.

    From Linux 6.13, one system call makes only a few dozen of the receives that are ready.
    """
    cdef Counters* counters = &engine.shard.counters
    cdef uint64_t max_reads = counters.reads + MAX_READS_PER_TURN, frames = counters.frames_in
    cdef uint64_t reads, ready, max_bytes = counters.bytes_out + MAX_OUTPUT_PER_TURN
    cdef c.Completion* done = NULL
    while True:
        reads, ready = counters.reads, c.io_uring_cq_ready(engine.ring)
        begin_turn(engine.shard)  # Second, so that the clock has passed any timer among them.
        if atomic_get(engine.ring.kernel_flags) & c.IORING_SQ_CQ_OVERFLOW:
            counters.completion_overflows += 1  # The kernel keeps the rest for the next call.
        for _ in range(ready):
            c.io_uring_peek_cqe(engine.ring, &done)
            complete(engine, done)
            c.io_uring_cq_advance(engine.ring, 1)
        if not reads + MANY_READS <= counters.reads < max_reads:
            return
        if counters.bytes_out > max_bytes or counters.frames_in != frames:
            return  # Frames have a budget for each turn.
        submit(engine, 0)


cdef void complete(Uring* engine, c.Completion* done) noexcept nogil:
    if done.user_data == RECEIVE_FRAMES:
        received_frame(engine, done)
    elif done.user_data == SEND_FRAME:
        engine.shard.drops.send_failed += 1
    elif done.user_data == MAIL:
        run_commands(engine.shard)
        if not done.flags & c.IORING_CQE_F_MORE:
            await_mail(engine)
    elif done.user_data == WAKEUPS:
        if not done.flags & c.IORING_CQE_F_MORE:
            await_wakeups(engine.shard)
    elif done.user_data != CANCEL and done.user_data != TIMER:
        complete_on_socket(engine, done)


cdef void await_mail(Uring* engine) noexcept nogil:
    # Every write to the eventfd wakes the poll, so its counter is never read.
    cdef int event_fd = engine.shard.mail.commands.event_fd
    c.io_uring_prep_poll_multishot(next_entry(engine, MAIL), event_fd, c.POLLIN)


cdef void await_wakeups(Shard* shard) noexcept nogil:
    cdef c.Submission* entry = next_entry(<Uring*>shard.engine.state, WAKEUPS)
    c.io_uring_prep_poll_multishot(entry, shard.watch.ring_fd, c.POLLIN)


cdef void await_time(Uring* engine, uint64_t time_ms) noexcept nogil:
    """A later timer that is already set stays, and only causes one turn too many."""
    if engine.timer_ms <= engine.shard.now_ms:
        engine.timer_ms = NEVER
    if time_ms <= engine.shard.now_ms:
        c.io_uring_prep_nop(next_entry(engine, TIMER))
    elif time_ms < engine.timer_ms:
        engine.timer_ms = time_ms
        engine.timer = c.Timespec(time_ms // 1000, time_ms % 1000 * 1_000_000)
        c.io_uring_prep_timeout(next_entry(engine, TIMER), &engine.timer, 0, c.IORING_TIMEOUT_ABS)


cdef void await_frames(Uring* engine) noexcept nogil:
    cdef c.Submission* entry = next_entry(engine, RECEIVE_FRAMES)
    c.io_uring_prep_recvmsg_multishot(entry, engine.udp_fd, &engine.datagram_shape, 0)
    read_into(entry, &engine.datagrams)


cdef void received_frame(Uring* engine, c.Completion* done) noexcept nogil:
    cdef size_t index = done.flags >> c.IORING_CQE_BUFFER_SHIFT
    cdef char* buffer = buffer_at(&engine.datagrams, index)
    cdef c.io_uring_recvmsg_out* about = <c.io_uring_recvmsg_out*>buffer
    if done.flags & c.IORING_CQE_F_BUFFER:
        if done.res >= DATAGRAM_PREAMBLE:
            engine.shard.counters.reads += 1
            datagram_received(
                engine.shard,
                span(<char*>(about + 1), about.namelen),
                span(buffer + DATAGRAM_PREAMBLE, done.res - DATAGRAM_PREAMBLE),
                about.flags & MSG_TRUNC,
            )
        provide(&engine.datagrams, index)
    if not done.flags & c.IORING_CQE_F_MORE:
        engine.shard.counters.buffer_shortages += done.res == -ENOBUFS
        await_frames(engine)


cdef void send_frames(Shard* shard, bint at_once) noexcept nogil:
    """Frames go without waiting, so the kernel is done with them once it has started on them."""
    cdef Uring* engine = <Uring*>shard.engine.state
    cdef c.Submission* entry
    cdef uint32_t index
    for index in range(shard.outgoing.count):
        entry = next_entry(engine, SEND_FRAME)
        c.io_uring_prep_sendmsg(
            entry, engine.udp_fd, &shard.outgoing.messages[index].msg_hdr, MSG_DONTWAIT
        )
        entry.flags |= c.IOSQE_CQE_SKIP_SUCCESS
    shard.counters.writes += shard.outgoing.count
    engine.has_unsent_frames = shard.outgoing.count and not at_once
    shard.outgoing.count = 0
    if at_once:
        submit_all(engine)


cdef int check(int result) except -1:
    if result < 0:
        raise OSError(-result, os.strerror(-result))
    return 0


cdef int open_buffers(Uring* engine, BufferRing* pool, group, count, size) except -1:
    cdef int error = 0
    pool.ring = c.io_uring_setup_buf_ring(engine.ring, count, group, 0, &error)
    check(error)
    pool.group, pool.count, pool.size = group, count, size
    pool.memory = <char*>allocate(<size_t>pool.count * pool.size + SLACK)
    for index in range(count):
        provide(pool, index)
    return 0


cdef void close_buffers(Uring* engine, BufferRing* pool) noexcept:
    if pool.ring:
        c.io_uring_free_buf_ring(engine.ring, pool.ring, pool.count, pool.group)
        free(pool.memory)
        pool.ring = NULL


cdef class UringWorker(Worker):
    cdef io_uring ring
    cdef Uring engine

    def __init__(self, *arguments, **options):
        cdef Uring* engine = &self.engine
        self.ring = io_uring()
        # Disabled until run(), since the thread that enables it becomes its single issuer.
        flags = c.IORING_SETUP_R_DISABLED | c.IORING_SETUP_SINGLE_ISSUER | c.IORING_SETUP_SUBMIT_ALL
        if self.shard.switches.sqpoll:
            flags |= c.IORING_SETUP_SQPOLL
        else:
            flags |= c.IORING_SETUP_DEFER_TASKRUN | c.IORING_SETUP_TASKRUN_FLAG
        io_uring_queue_init(RING_ENTRIES, self.ring, flags)
        engine.ring = <c.Ring*>&self.ring.ptr
        engine.shard, engine.udp_fd = self.shard, self.udp_fd
        self.shard.engine = Engine(
            engine, False, sizeof(Socket), send_frames, update_socket, await_wakeups
        )
        try:
            self.set_up_ring()
        except BaseException:
            self.close_ring()
            raise

    cdef set_up_ring(self):
        cdef Uring* engine = &self.engine
        if self.shard.switches.bundles and not engine.ring.features & c.FEAT_RECVSEND_BUNDLE:
            raise SubductError("receive bundles need Linux 6.10 or later: drop `--with bundles`")
        if self.shard.switches.registered_files:
            engine.file_slots = min(resource.getrlimit(resource.RLIMIT_NOFILE)[0], MAX_FILE_SLOTS)
            check(c.io_uring_register_files_sparse(engine.ring, engine.file_slots))
        engine.datagram_shape.msg_namelen = SOURCE_BYTES
        open_buffers(engine, &engine.small, 0, SMALL_BUFFERS, SMALL_READ)
        open_buffers(engine, &engine.large, 1, LARGE_BUFFERS, LARGE_READ)
        open_buffers(engine, &engine.datagrams, 2, DATAGRAM_BUFFERS, DATAGRAM_READ)

    cdef close_ring(self):
        close_buffers(&self.engine, &self.engine.datagrams)
        close_buffers(&self.engine, &self.engine.large)
        close_buffers(&self.engine, &self.engine.small)
        io_uring_queue_exit(self.ring)

    def discard(self):
        self.close_ring()

    def run(self):
        try:
            check(c.io_uring_enable_rings(self.engine.ring))
            with nogil:
                loop(&self.engine, self.busy_poll)
        finally:
            self.close_ring()
