# The io_uring engine's state: its ring, and the buffers that it has provided to the kernel.

from libc.errno cimport EAGAIN, EBUSY, EINTR
from libc.stdint cimport uint16_t, uint32_t, uint64_t

from subduct.core.base.intrinsics cimport atomic_get, atomic_swap, die
from subduct.core.base.linux cimport msghdr, sched_yield
from subduct.core.io cimport liburing as c
from subduct.core.shard.state cimport Shard


# In the low bits of user_data. The rest points at a connection or a GatherSend, which outlives it.
cdef enum Request:
    CANCEL
    MAIL
    WAKEUPS
    TIMER
    RECEIVE_FRAMES
    SEND_FRAME
    RECEIVE_SMALL
    RECEIVE_LARGE
    RECEIVE_REST
    HANG_UP
    SEND
    SEND_GATHERED
    REQUEST_MASK = 15


cdef struct BufferRing:  # Buffers from which the kernel picks one when data has come.
    c.io_uring_buf_ring* ring
    char* memory
    uint32_t count
    uint32_t size
    uint16_t group


cdef struct Uring:
    c.Ring* ring
    Shard* shard
    BufferRing small
    BufferRing large
    BufferRing datagrams
    int udp_fd
    msghdr datagram_shape
    bint has_unsent_frames  # Entries that the kernel has not seen point into the shard's frames.
    c.Timespec timer
    uint64_t timer_ms
    int file_slots  # descriptors below this are registered, each in the slot of its number


cdef inline char* buffer_at(BufferRing* pool, size_t index) noexcept nogil:
    return pool.memory + index * pool.size


cdef inline void provide(BufferRing* pool, uint16_t index) noexcept nogil:
    c.io_uring_buf_ring_add(pool.ring, buffer_at(pool, index), pool.size, index, pool.count - 1, 0)
    c.io_uring_buf_ring_advance(pool.ring, 1)


cdef inline void read_into(c.Submission* entry, BufferRing* pool) noexcept nogil:
    entry.flags |= c.IOSQE_BUFFER_SELECT
    entry.buf_group = pool.group


cdef inline void submit(Uring* engine, unsigned completions) noexcept nogil:
    """Enters the kernel only if it must. liburing's own call would count a wait as iowait."""
    cdef c.Ring* ring = engine.ring
    cdef bint is_polled = engine.shard.switches.sqpoll
    if ring.head != ring.tail:
        ring.head = ring.tail
        atomic_swap(ring.kernel_tail, ring.tail)  # A full barrier, before the flags are read.
    cdef uint32_t state = atomic_get(ring.kernel_flags), flags = 0
    cdef unsigned entries = c.io_uring_sq_ready(ring)
    if completions or state & (c.IORING_SQ_CQ_OVERFLOW | c.IORING_SQ_TASKRUN):
        flags |= c.IORING_ENTER_GETEVENTS
    if entries and is_polled and state & c.IORING_SQ_NEED_WAKEUP:
        flags |= c.IORING_ENTER_SQ_WAKEUP
    if not flags and (is_polled or not entries):
        return
    if ring.features & c.FEAT_NO_IOWAIT:
        flags |= c.ENTER_NO_IOWAIT
    engine.shard.counters.syscalls += 1
    cdef int result = c.io_uring_enter(ring.fd, entries, completions, flags, NULL)
    if result < 0 and result != -EINTR and result != -EAGAIN and result != -EBUSY:
        die(b"submit to io_uring", -result)


cdef inline void submit_all(Uring* engine) noexcept nogil:
    """Returns once the kernel has started on every entry."""
    while c.io_uring_sq_ready(engine.ring):
        submit(engine, 0)
        if engine.shard.switches.sqpoll:
            engine.shard.counters.syscalls += 1
            sched_yield()


cdef inline c.Submission* next_entry(Uring* engine, uint64_t user_data) noexcept nogil:
    cdef c.Submission* entry = c.io_uring_get_sqe(engine.ring)
    if not entry:
        submit_all(engine)
        entry = c.io_uring_get_sqe(engine.ring)
    entry.user_data = user_data
    return entry
