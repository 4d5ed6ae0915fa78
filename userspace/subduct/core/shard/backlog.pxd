# Back-pressure, on the reader's side: whether a connection keeps up, and so the level of its
# backlog. broker/backpressure makes publishers wait for a backlog that is FULL.

from libc.stdint cimport int64_t

from subduct.core.base.block cimport LARGE_BLOCK
from subduct.core.base.intrinsics cimport atomic_get, atomic_get64
from subduct.core.shard.state cimport LAGGING, Backlog, BacklogLevel, Connection, Shard
from subduct.core.sublist.subscription cimport Subscription


cdef void open_backlog(Backlog* backlog) noexcept nogil
cdef void update_level(Shard* shard, Connection* connection, size_t pending) noexcept nogil
cdef void note_send(Shard* shard, Connection* connection, size_t sent) noexcept nogil
cdef bint keep_watching(Connection* connection) noexcept nogil
cdef bint review_backlog(Shard* shard, Connection* connection) noexcept nogil


cdef inline size_t default_high_water(const Shard* shard) noexcept nogil:
    return shard.settings.max_pending // 4


cdef inline BacklogLevel level_of(const Subscription* subscription) noexcept nogil:
    return <BacklogLevel>atomic_get(&subscription.backlog.level)


cdef inline size_t check_budget(Shard* shard) noexcept nogil:
    """Returns the bytes of output beyond the budget. While there are any, backlogs fill sooner."""
    cdef int64_t excess = -<int64_t>shard.settings.max_pending_total
    cdef Shard* worker
    for worker in shard.peers.shards[:shard.peers.count]:
        excess += <int64_t>atomic_get64(&worker.blocks.bytes_in_use)
    shard.backlogs.high_water = default_high_water(shard)
    if excess <= 0:
        return 0
    shard.backlogs.high_water = min(shard.backlogs.high_water, <size_t>LARGE_BLOCK)
    return excess


cdef inline void add_unthrottled(Connection* connection, size_t size) noexcept nogil:
    """Counts output whose source cannot be stalled: a frame, or a change of interest."""
    connection.backlog.unthrottled_bytes += size


cdef inline size_t max_unthrottled_bytes(Shard* shard, Connection* connection) noexcept nogil:
    """The part of `max_pending` that publishers who can be stalled do not use."""
    if connection.backlog.progress_ms:
        return 3 * shard.backlogs.high_water
    return 3 * default_high_water(shard)


cdef inline bint drops_frames(Shard* shard, Connection* connection) noexcept nogil:
    """Frames are dropped before they could get a reader that keeps up cut off."""
    return (
        connection.backlog.unthrottled_bytes > max_unthrottled_bytes(shard, connection)
        and connection.backlog.level != LAGGING
    )


cdef inline void restart_write_deadline(Connection* connection) noexcept nogil:
    connection.backlog.progress_ms = 0


cdef inline void note_route_alive(Shard* shard, Connection* connection) noexcept nogil:
    """A node that waits for its own readers may take nothing for long, and is not cut for that."""
    cdef Backlog* backlog = &connection.backlog
    if connection.grammar.is_route:
        backlog.signs_of_life += 1
        backlog.is_lagging = False
        if backlog.progress_ms:
            backlog.progress_ms = shard.now_ms
