"""The io_uring engine's requests on TCP connections.

A quiet connection has a multishot receive into small buffers. One that fills several in a row
moves to large ones, a read a turn, and moves back once its reads have been small for a while.
Either way the kernel picks the buffer when data has come, so a connection that waits holds none.

A multishot receive that takes the last data of a socket which has already ended may never be woken
to report the end. So a poll watches for that, and what is left is then read a buffer at a time.
"""

from libc.errno cimport EAGAIN, ENOBUFS, ENOMEM, EOPNOTSUPP
from libc.stdlib cimport free
from libc.string cimport memcpy
from posix.uio cimport iovec

from subduct.core.base.block cimport Block, block_hold, block_release
from subduct.core.base.intrinsics cimport allocate
from subduct.core.base.linux cimport MSG_DONTWAIT, MSG_NOSIGNAL, msghdr
from subduct.core.base.output cimport Output, Segment
from subduct.core.base.span cimport span
from subduct.core.io.ring cimport (
    CANCEL, HANG_UP, RECEIVE_LARGE, RECEIVE_REST, RECEIVE_SMALL, REQUEST_MASK, SEND, SEND_GATHERED,
    BufferRing, Request, buffer_at, next_entry, provide, read_into
)
from subduct.core.io.transport cimport (
    MAX_IOVECS, has_ended, large_read_size, must_cancel_send, send_may_block, socket_state,
    wants_input, wire_ended, wire_iovecs, wire_output, wire_received, wire_sent
)
from subduct.core.shard.connection cimport free_connection, mark_dirty

cdef enum:
    FULL_READS = 4  # A move costs a cancellation, and large buffers are few.
    LARGE_READS = 8  # After so many small reads in a row, it goes back to small buffers.
    ZERO_COPY_BYTES = 16 << 10  # Below this, pinning the pages costs more than the copy.
    RECEIVE_CANCELLED = 1
    SEND_CANCELLED = 2
    POLL_CANCELLED = 4

cdef struct GatherSend:  # A send of several segments, or with no copy. Iovecs and blocks follow it.
    Connection* connection
    msghdr header


cdef inline Socket* socket_of(Connection* connection) noexcept nogil:
    return <Socket*>socket_state(connection)


cdef void update_socket(Shard* shard, Connection* connection) noexcept nogil:
    """Starts and cancels requests until they are what the connection needs."""
    cdef Uring* engine = <Uring*>shard.engine.state
    cdef Socket* socket = socket_of(connection)
    register(engine, connection, True)
    if not socket.sending:  # One send at a time, or their bytes could interleave.
        start_sending(engine, connection)
    if socket.sending and must_cancel_send(connection):
        cancel(engine, socket, socket.sending, SEND_CANCELLED)
    watch_for_hang_up(engine, connection)

    cdef bint has_outgrown = socket.receiving == RECEIVE_SMALL != receive_for(socket)
    if socket.receiving:
        if has_outgrown or not wants_input(connection):
            cancel(engine, socket, <uint64_t>connection | socket.receiving, RECEIVE_CANCELLED)
    elif wants_input(connection):
        start_receiving(engine, connection)
    elif has_ended(connection) and not (socket.sending or socket.is_polled):
        register(engine, connection, False)
        free_connection(shard, connection)


cdef void complete_on_socket(Uring* engine, const c.Completion* done) noexcept nogil:
    cdef uint64_t request = done.user_data & REQUEST_MASK
    cdef void* owner = <void*>(done.user_data - request)
    if request == SEND:
        sent(engine, <Connection*>owner, done.res)
    elif request == SEND_GATHERED:
        gather_send_done(engine, <GatherSend*>owner, done)
    elif request == HANG_UP:
        saw_hang_up(engine, <Connection*>owner)
    else:
        received(engine, <Connection*>owner, done)


cdef void register(Uring* engine, Connection* connection, bint wanted) noexcept nogil:
    cdef int fd = connection.fd if wanted else -1
    if connection.fd < engine.file_slots and socket_of(connection).is_registered != wanted:
        if c.io_uring_register_files_update(engine.ring, connection.fd, &fd, 1) == 1:
            socket_of(connection).is_registered = wanted


cdef inline void use_registered_file(c.Submission* entry, Socket* socket) noexcept nogil:
    if socket.is_registered:
        entry.flags |= c.IOSQE_FIXED_FILE


cdef void cancel(Uring* engine, Socket* socket, uint64_t request, int mark) noexcept nogil:
    cdef c.Submission* entry
    if not socket.cancelled & mark:
        socket.cancelled |= mark
        entry = next_entry(engine, CANCEL)
        c.io_uring_prep_cancel64(entry, request, 0)
        entry.flags |= c.IOSQE_CQE_SKIP_SUCCESS


cdef inline Request receive_for(Socket* socket) noexcept nogil:
    if socket.large_reads_left:
        return RECEIVE_LARGE
    return RECEIVE_REST if socket.is_draining else RECEIVE_SMALL


cdef void start_receiving(Uring* engine, Connection* connection) noexcept nogil:
    cdef Socket* socket = socket_of(connection)
    socket.receiving = receive_for(socket)
    cdef c.Submission* entry = next_entry(engine, <uint64_t>connection | socket.receiving)
    if socket.receiving == RECEIVE_LARGE:
        c.io_uring_prep_recv(entry, connection.fd, NULL, large_read_size(connection), 0)
    elif socket.receiving == RECEIVE_REST:
        c.io_uring_prep_recv(entry, connection.fd, NULL, 0, 0)
    else:
        c.io_uring_prep_recv_multishot(entry, connection.fd, NULL, 0, 0)
        if engine.shard.switches.bundles:
            entry.ioprio |= c.RECVSEND_BUNDLE
    read_into(entry, &engine.large if socket.receiving == RECEIVE_LARGE else &engine.small)
    use_registered_file(entry, socket)


cdef void received(Uring* engine, Connection* connection, const c.Completion* done) noexcept nogil:
    cdef Socket* socket = socket_of(connection)
    cdef BufferRing* pool = &engine.large if socket.receiving == RECEIVE_LARGE else &engine.small
    cdef size_t index = done.flags >> c.IORING_CQE_BUFFER_SHIFT
    if done.res > 0:
        engine.shard.counters.reads += 1
        take_input(engine, connection, pool, index, done.res)
    elif done.flags & c.IORING_CQE_F_BUFFER:
        provide(pool, index)
    if done.res <= 0 and done.res != -ENOBUFS and done.res != -c.ECANCELED:
        wire_ended(engine.shard, connection)
    size_reads(engine, connection, done.res)
    if done.flags & c.IORING_CQE_F_MORE:
        return
    socket.receiving = 0
    socket.cancelled &= ~RECEIVE_CANCELLED
    mark_dirty(engine.shard, connection)
    engine.shard.counters.buffer_shortages += done.res == -ENOBUFS
    if done.res == -ENOBUFS and pool == &engine.small and wants_input(connection):
        start_receiving(engine, connection)  # Ahead of those that were served, or it could starve.


cdef void take_input(
    Uring* engine, Connection* connection, BufferRing* pool, size_t index, size_t size
) noexcept nogil:
    """A bundle fills buffers in the ring's order, which is that of memory until it wraps."""
    cdef size_t filled, unwrapped = min(size, (pool.count - index) * pool.size)
    wire_received(engine.shard, connection, span(buffer_at(pool, index), unwrapped))
    if size > unwrapped:
        wire_received(engine.shard, connection, span(pool.memory, size - unwrapped))
    for filled in range((size + pool.size - 1) // pool.size):
        provide(pool, (index + filled) % pool.count)


cdef void size_reads(Uring* engine, Connection* connection, int result) noexcept nogil:
    cdef Socket* socket = socket_of(connection)
    if not engine.shard.switches.read_sizing or engine.shard.switches.bundles:
        return
    cdef bint is_full = result >= <int>engine.small.size
    socket.full_reads = min(socket.full_reads + 1, <int>FULL_READS) if is_full else 0
    if is_full and (socket.full_reads == FULL_READS or socket.receiving == RECEIVE_LARGE):
        socket.large_reads_left = LARGE_READS
        mark_dirty(engine.shard, connection)
    elif socket.receiving == RECEIVE_LARGE:
        # Small buffers are many, so one that found no large buffer does not starve.
        socket.large_reads_left = 0 if result == -ENOBUFS else socket.large_reads_left - 1


cdef void watch_for_hang_up(Uring* engine, Connection* connection) noexcept nogil:
    cdef Socket* socket = socket_of(connection)
    cdef uint64_t request = <uint64_t>connection | HANG_UP
    cdef c.Submission* entry
    if has_ended(connection):
        if socket.is_polled:
            cancel(engine, socket, request, POLL_CANCELLED)
    elif not (socket.is_polled or socket.is_draining):
        socket.is_polled = True
        entry = next_entry(engine, request)
        c.io_uring_prep_poll_add(entry, connection.fd, c.POLLRDHUP)
        use_registered_file(entry, socket)


cdef void saw_hang_up(Uring* engine, Connection* connection) noexcept nogil:
    socket_of(connection).is_polled, socket_of(connection).is_draining = False, True
    mark_dirty(engine.shard, connection)


cdef void start_sending(Uring* engine, Connection* connection) noexcept nogil:
    cdef Socket* socket = socket_of(connection)
    cdef const Output* wire = wire_output(engine.shard, connection)
    if not wire:
        return
    cdef iovec[MAX_IOVECS] iovecs
    cdef size_t count = wire_iovecs(engine.shard, wire, iovecs)
    cdef bint zero_copy = engine.shard.switches.zero_copy and wire.queued >= ZERO_COPY_BYTES
    zero_copy &= not (socket.must_copy or socket.lacks_zero_copy)
    cdef GatherSend* send = NULL
    if count > 1 or zero_copy:
        send = new_gather_send(connection, wire, iovecs, count)
    socket.sending = <uint64_t>send | SEND_GATHERED if send else <uint64_t>connection | SEND
    cdef c.Submission* entry = next_entry(engine, socket.sending)
    cdef int flags = MSG_NOSIGNAL | (0 if send_may_block(connection) else MSG_DONTWAIT)
    if zero_copy:
        c.io_uring_prep_sendmsg_zc(entry, connection.fd, &send.header, flags)
    elif send:
        c.io_uring_prep_sendmsg(entry, connection.fd, &send.header, flags)
    else:
        c.io_uring_prep_send(entry, connection.fd, iovecs[0].iov_base, iovecs[0].iov_len, flags)
    use_registered_file(entry, socket)


cdef inline Block** blocks_of(GatherSend* send) noexcept nogil:
    return <Block**>(send.header.msg_iov + send.header.msg_iovlen)


cdef GatherSend* new_gather_send(
    Connection* connection, const Output* wire, const iovec* iovecs, size_t count
) noexcept nogil:
    """It holds its blocks, which the kernel may read for longer than the connection lasts."""
    cdef size_t size = sizeof(GatherSend) + count * (sizeof(iovec) + sizeof(Block*))
    cdef GatherSend* send = <GatherSend*>allocate(size)
    cdef Segment* segment = wire.first
    cdef size_t index
    send.connection = connection
    send.header.msg_iov = <iovec*>memcpy(send + 1, iovecs, count * sizeof(iovec))
    send.header.msg_iovlen = count
    for index in range(count):
        blocks_of(send)[index] = block_hold(segment.block)
        segment = segment.next
    return send


cdef void gather_send_done(
    Uring* engine, GatherSend* send, const c.Completion* done
) noexcept nogil:
    cdef size_t index
    if not done.flags & c.IORING_CQE_F_NOTIF:
        sent(engine, send.connection, done.res)
    if not done.flags & c.IORING_CQE_F_MORE:
        for index in range(send.header.msg_iovlen):
            block_release(&engine.shard.blocks, blocks_of(send)[index])
        free(send)


cdef void sent(Uring* engine, Connection* connection, int result) noexcept nogil:
    cdef Socket* socket = socket_of(connection)
    socket.sending = 0
    socket.cancelled &= ~SEND_CANCELLED
    # Pages that are sent without a copy count toward the limit on locked memory. A Unix socket
    # takes no such send at all.
    socket.must_copy = engine.shard.switches.zero_copy and (
        result in (-ENOMEM, -ENOBUFS, -EOPNOTSUPP)
    )
    socket.lacks_zero_copy |= result == -EOPNOTSUPP
    engine.shard.counters.zero_copy_refusals += socket.must_copy
    if socket.must_copy or result == -c.ECANCELED:
        result = -EAGAIN
    wire_sent(engine.shard, connection, result)
    mark_dirty(engine.shard, connection)
