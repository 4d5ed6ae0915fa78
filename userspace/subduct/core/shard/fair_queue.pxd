# Fair queueing of frames. A datagram sender cannot be paused, and one frame can take many sends.
# So a turn does only so much work for frames, and the rest wait in a queue for each sender. The
# queues are served by deficit round robin. The shared socket is still read, since that costs
# little: a flood overflows its own queue and not the socket, and TCP clients get their turns.
#
# Work is counted in frames sent.

from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.stdlib cimport free, malloc

from subduct.core.base.buffer cimport buffer_push
from subduct.core.base.intrinsics cimport atomic_get, or_die
from subduct.core.base.span cimport SLACK, Span, put
from subduct.core.shard.state cimport Connection, FairQueue, FrameQueue, QueuedFrame, Shard

cdef enum:
    WORK_PER_TURN = 256
    WORK_PER_ROUND = 16  # for each sender
    DELIVERIES_PER_WORK = 128  # So many messages to TCP clients cost about as much as one frame.
    MAX_QUEUED_BYTES = 32 << 20  # The senders that wait have even shares of it.
    FRAME_OVERHEAD_BYTES = 768  # about what a socket charges
    # With so much queued, and as long as so many frames come in a turn, reading comes first.
    FLOOD_BYTES = 4 << 20
    FLOOD_FRAMES = 32
    FLOOD_READS_PER_WORK = 8


cdef inline uint64_t work_done(const Shard* shard) noexcept nogil:
    cdef uint64_t frames = shard.counters.frames_out + shard.peers.frames_handed_off
    return frames + shard.counters.messages_out // DELIVERIES_PER_WORK


cdef inline int64_t charge_work(Shard* shard, uint64_t done_before) noexcept nogil:
    """Takes the work for one frame off the turn's allowance, and returns it."""
    cdef int64_t work = max(<int64_t>(work_done(shard) - done_before), 1)
    shard.fair_queue.work_left -= work
    return work


cdef inline bint may_work(Shard* shard) noexcept nogil:
    """Frames that are handed to another worker must not make its turn a long one either."""
    cdef Shard* worker
    for worker in shard.peers.shards[:shard.peers.count]:
        if worker != shard and atomic_get(&worker.mail.frames) > WORK_PER_TURN:
            return False
    return shard.fair_queue.work_left > 0


cdef inline void renew_work(Shard* shard) noexcept nogil:
    """Sets the next turn's allowance. Work beyond this turn's is taken off it if frames wait."""
    cdef FairQueue* fair = &shard.fair_queue
    cdef int64_t work = WORK_PER_TURN, frames = shard.counters.frames_in - fair.frames_in
    if fair.charged_bytes > FLOOD_BYTES and frames >= FLOOD_FRAMES:
        work = min(work, frames // FLOOD_READS_PER_WORK)
    fair.work_left = work + (min(fair.work_left, 0) if fair.senders.size else 0)
    fair.frames_in = shard.counters.frames_in


cdef inline bint is_beyond_share(const FairQueue* fair, const FrameQueue* queue) noexcept nogil:
    return queue.charged_bytes * (fair.senders.size // sizeof(uint32_t)) > MAX_QUEUED_BYTES


cdef inline void queue_for_turn(Shard* shard, Connection* sender, Span frame) noexcept nogil:
    cdef FairQueue* fair = &shard.fair_queue
    cdef FrameQueue* queue = &sender.session.queue
    if is_beyond_share(fair, queue):
        shard.drops.queue_full += 1
        return
    cdef QueuedFrame* queued = <QueuedFrame*>or_die(
        malloc(sizeof(QueuedFrame) + frame.size + SLACK)
    )
    queued[0] = QueuedFrame(NULL, frame.size)
    put(<char*>(queued + 1), frame)
    if queue.first:
        queue.last.next = queued
    else:
        queue.first, queue.deficit = queued, 0
        buffer_push(&fair.senders, &sender.client, sizeof(sender.client))
    queue.last = queued
    queue.charged_bytes += frame.size + FRAME_OVERHEAD_BYTES
    fair.charged_bytes += frame.size + FRAME_OVERHEAD_BYTES


cdef inline QueuedFrame* take_queued(Shard* shard, FrameQueue* queue) noexcept nogil:
    """The caller frees it."""
    cdef QueuedFrame* queued = queue.first
    queue.first = queued.next
    queue.charged_bytes -= queued.size + FRAME_OVERHEAD_BYTES
    shard.fair_queue.charged_bytes -= queued.size + FRAME_OVERHEAD_BYTES
    return queued


cdef inline void trim_queue(Shard* shard, FrameQueue* queue) noexcept nogil:
    """A share shrinks as more senders come. The oldest frames make room for theirs."""
    cdef FairQueue* fair = &shard.fair_queue
    while fair.charged_bytes > MAX_QUEUED_BYTES and is_beyond_share(fair, queue):
        free(take_queued(shard, queue))
        shard.drops.queue_full += 1


cdef inline void drop_queue(Shard* shard, FrameQueue* queue) noexcept nogil:
    """For a session that has ended."""
    while queue.first:
        free(take_queued(shard, queue))
        shard.drops.unknown_session += 1
