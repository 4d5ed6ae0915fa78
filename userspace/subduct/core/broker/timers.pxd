# What a worker does by the clock. With nothing due it sets no timer, and sleeps until woken.

from libc.stdint cimport uint64_t

from subduct.core.shard.state cimport Shard


cdef void run_timers(Shard* shard) noexcept nogil


cdef inline uint64_t next_timer_ms(Shard* shard) noexcept nogil:
    """The time by which the next turn must come. A stall is looked at every millisecond."""
    if shard.fair_queue.senders.size or shard.wrappings.has_work:
        return shard.now_ms
    if shard.stalled.size or shard.reassemblies.stalled_sessions.size:
        return shard.now_ms + 1
    cdef uint64_t tidy_ms = min(shard.trim.due_ms, shard.forwarding.expiry_due_ms)
    return min(shard.backlogs.review_ms, shard.events_due_ms, shard.watch.due_ms, tidy_ms)
