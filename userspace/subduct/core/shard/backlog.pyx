"""Finds out whether a client keeps up with its output.

A connection whose socket is full has credit, a time that only reading adds to. Publishers wait for
it until the credit runs out. So one that reads at `min_pace` is waited for without end, and one
that stops is waited for only a moment. Credit runs out only in a review, which first probes the
socket, so that no delay of the broker's own counts against a reader.

A steady reader can seem to stop for longer, since TCP reopens a large window in steps of megabytes.
So one that has read while publishers waited also earns a grace period, which outlasts its credit.
Publishers go on during that, but not so fast as to reach `max_pending` before it ends.
"""

from libc.stdint cimport uint64_t

from subduct.core.base.buffer cimport buffer_push
from subduct.core.base.intrinsics cimport (
    allocate, atomic_add, atomic_add64, atomic_set, atomic_set64
)
from subduct.core.base.linux cimport TIOCOUTQ, ioctl
from subduct.core.base.output cimport output_size
from subduct.core.router.state cimport RouterState
from subduct.core.shard.state cimport (
    ENDED, FULL, KEEPING_UP, NEVER, NO_BACKLOG, OPEN, wrapped_bytes,
)
from subduct.core.sublist.subscription cimport SharedLevel

cdef enum:
    REVIEW_MS = 10
    # With the wait for the next review, these make 100 ms and 250 ms.
    MAX_CREDIT_MS = 90
    MAX_CREDIT_ONCE_FULL_MS = 240  # It has shown that it reads while publishers wait.
    FIRST_CREDIT_MS = 65  # The ACKs that a stopped reader still sends earn it the rest.
    GRACE_MS = 500  # beyond those. With them, it covers the steps of a window of 32 MiB at 4 MB/s.
    MAX_PAUSE_MS = MAX_CREDIT_ONCE_FULL_MS + GRACE_MS
    MAX_ROUTE_SILENCE_MS = 1000  # ten of the heartbeats that a node sends while it waits
    MIN_READ_BYTES = 4 << 20  # more than the sockets hold for one that never reads
    LAGGING_PROBES = 4  # of a lagging reader's socket, within the write deadline


cdef void open_backlog(Backlog* backlog) noexcept nogil:
    backlog.shared = <SharedLevel*>allocate(sizeof(SharedLevel))
    backlog.shared.references = 1


cdef inline BacklogLevel level_for(
    Shard* shard, Connection* connection, size_t pending
) noexcept nogil:
    """Unthrottled bytes do not fill a backlog, or a flood of frames would stall all publishers."""
    cdef Backlog* backlog = &connection.backlog
    cdef bint is_open = connection.life.phase == OPEN
    if backlog.is_lagging:
        return FULL if 0 < backlog.grace_bytes < pending and is_open else LAGGING
    if pending > shard.backlogs.high_water and is_open:
        if not (shard.switches.back_pressure or connection.grammar.is_route):
            return LAGGING
        if pending > shard.backlogs.high_water + backlog.unthrottled_bytes:
            return FULL
    return KEEPING_UP if backlog.progress_ms else NO_BACKLOG


cdef inline void update_congestion(Shard* shard, Connection* route) noexcept nogil:
    """Changes of interest cannot be dropped. They get more room than frames, and then wait."""
    cdef size_t limit = max_unthrottled_bytes(shard, route) + shard.backlogs.high_water // 2
    cdef bint is_congested = route.life.phase == OPEN and route.backlog.unthrottled_bytes > limit
    if is_congested != route.backlog.is_congested:
        route.backlog.is_congested = is_congested
        atomic_add(&shard.router.congested_routes, 1 if is_congested else -1)


cdef void update_level(Shard* shard, Connection* connection, size_t pending) noexcept nogil:
    cdef RouterState* router = shard.router
    cdef Backlog* backlog = &connection.backlog
    cdef BacklogLevel level = level_for(shard, connection, pending)
    if level == LAGGING and pending > shard.backlogs.worst:
        atomic_set64(&shard.backlogs.worst, pending)
    if level != backlog.level:
        atomic_set(&backlog.shared.level, level)
        if level == FULL:
            backlog.has_been_full = True
            atomic_add64(&router.backlogs_filled, 1)
            atomic_add(&router.full_backlogs, 1)
        elif backlog.level == FULL:
            atomic_add(&router.full_backlogs, -1)
        backlog.level = level
    if connection.grammar.is_route:
        update_congestion(shard, connection)


cdef inline uint64_t extend_deadline(
    Shard* shard, uint64_t until_us, uint64_t earned_us, uint64_t max_ms
) noexcept nogil:
    """Adds earned time to a deadline. The wait for a review is charged too, or each small read
    would buy one for nothing."""
    cdef uint64_t now_us = shard.now_ms * 1000
    cdef uint64_t unpaid_us = min(now_us, <uint64_t>2 * REVIEW_MS * 1000)
    return min(max(until_us, now_us - unpaid_us) + earned_us, now_us + max_ms * 1000)


cdef inline void earn_credit(Shard* shard, Connection* connection, uint64_t us) noexcept nogil:
    """It is also a sign of life: a PING waits behind the backlog, so its PONG may be late."""
    cdef Backlog* backlog = &connection.backlog
    cdef uint64_t max_ms = MAX_CREDIT_ONCE_FULL_MS if backlog.has_been_full else MAX_CREDIT_MS
    backlog.progress_ms = shard.now_ms
    backlog.signs_of_life += 1
    backlog.credit_until_us = extend_deadline(shard, backlog.credit_until_us, us, max_ms)
    backlog.is_lagging &= backlog.credit_until_us <= shard.now_ms * 1000


cdef inline void note_progress(Shard* shard, Connection* connection, size_t size) noexcept nogil:
    cdef Backlog* backlog = &connection.backlog
    cdef uint64_t earned_us = size * 1000 // shard.settings.min_pace
    earn_credit(shard, connection, earned_us)
    if backlog.has_been_full:
        backlog.grace_until_us = extend_deadline(
            shard, backlog.grace_until_us, earned_us, MAX_PAUSE_MS
        )


cdef inline void begin_grace(Shard* shard, Backlog* backlog) noexcept nogil:
    backlog.grace_until_us = (shard.now_ms + MAX_PAUSE_MS) * 1000


cdef inline void schedule_review(Shard* shard, Backlog* backlog, uint64_t at_ms) noexcept nogil:
    """Rounds up to REVIEW_MS, so that one pass over the watched connections serves them all."""
    backlog.review_ms = (at_ms + REVIEW_MS - 1) // REVIEW_MS * REVIEW_MS
    shard.backlogs.review_ms = min(shard.backlogs.review_ms, backlog.review_ms)


cdef void note_send(Shard* shard, Connection* connection, size_t sent) noexcept nogil:
    """Only output that is left over is watched, so that most traffic sets no timer."""
    cdef Backlog* backlog = &connection.backlog
    cdef size_t credited = min(backlog.credited_bytes, sent)
    backlog.sent_bytes += sent
    cdef double left = output_size(&connection.output)
    if backlog.unthrottled_bytes and sent:  # They are taken to lie evenly among the rest.
        backlog.unthrottled_bytes = <size_t>(backlog.unthrottled_bytes * left / (left + sent))
    if not (connection.output.queued or wrapped_bytes(connection)):
        backlog.has_caught_up |= backlog.has_been_full
        backlog.progress_ms = backlog.is_lagging = 0
        backlog.has_been_full = backlog.has_been_stalled = False
        return
    if not backlog.progress_ms:  # It has kept up until now.
        backlog.progress_ms, backlog.credited_bytes = shard.now_ms, 0
        backlog.credit_until_us = (shard.now_ms + FIRST_CREDIT_MS) * 1000
        backlog.is_lagging, backlog.due_bytes = False, 0
        if backlog.has_caught_up:
            begin_grace(shard, backlog)
    elif sent:
        backlog.credited_bytes -= credited
        note_progress(shard, connection, sent - credited)
    else:
        return
    backlog.socket_bytes = 0
    if not backlog.is_watched:
        backlog.is_watched, backlog.review_ms = True, NEVER
        buffer_push(&shard.backlogs.watched, &connection.client, sizeof(connection.client))
    schedule_review(shard, backlog, min(backlog.review_ms, shard.now_ms + 1))


cdef inline void probe_socket(Shard* shard, Connection* connection) noexcept nogil:
    """Asks how much the socket holds. A send would show progress only once a third is free."""
    cdef Backlog* backlog = &connection.backlog
    cdef int held = 0
    shard.counters.syscalls += 1
    if ioctl(connection.fd, TIOCOUTQ, &held) < 0:
        return
    if not held:  # The client has taken all that came its way, so the backlog is our doing.
        earn_credit(shard, connection, MAX_CREDIT_ONCE_FULL_MS * 1000)
    elif <size_t>held < backlog.socket_bytes:
        backlog.credited_bytes += backlog.socket_bytes - held
        note_progress(shard, connection, backlog.socket_bytes - held)
    backlog.socket_bytes = held


cdef inline void excuse_stall(Shard* shard, Connection* connection) noexcept nogil:
    """A stalled client may be blocked in a send, and so be kept from reading by the broker.

    If it has been seen to read at all, its grace lasts four times as long.
    """
    cdef Backlog* backlog = &connection.backlog
    if backlog.sent_bytes < MIN_READ_BYTES:
        return
    if not backlog.has_been_stalled:
        backlog.has_been_stalled = True
        begin_grace(shard, backlog)
    elif backlog.grace_until_us > shard.now_ms * 1000:
        backlog.grace_until_us += REVIEW_MS * 750  # three quarters of a review period


cdef inline size_t grace_bytes(Shard* shard, Backlog* backlog) noexcept nogil:
    """The limit rises from the high water to `max_pending` as the grace runs out."""
    cdef int64_t left_ms = <int64_t>(backlog.grace_until_us // 1000 - shard.now_ms)
    if left_ms <= 0:
        return 0
    cdef size_t high_water = shard.backlogs.high_water
    return high_water + 3 * high_water // GRACE_MS * max(GRACE_MS - left_ms, 0)


cdef inline bint is_overdue(Shard* shard, Connection* connection) noexcept nogil:
    """Whether a client that does not keep up has left some output unread for a whole deadline."""
    cdef Backlog* backlog = &connection.backlog
    if backlog.sent_bytes >= backlog.due_bytes:
        backlog.due_bytes = backlog.sent_bytes + output_size(&connection.output)
        backlog.due_since_ms = shard.now_ms
    return (
        backlog.is_lagging
        and not backlog.grace_bytes
        and backlog.due_since_ms + shard.settings.write_deadline_ms <= shard.now_ms
    )


cdef bint keep_watching(Connection* connection) noexcept nogil:
    """Returns whether the connection is to stay in the list of backlogs."""
    if not connection.backlog.progress_ms or connection.life.phase == ENDED:
        connection.backlog.is_watched = False
    return connection.backlog.is_watched


cdef bint review_backlog(Shard* shard, Connection* connection) noexcept nogil:
    """Reviews a watched connection, if that is due. Returns False if its write deadline passed."""
    cdef Backlog* backlog = &connection.backlog
    if backlog.review_ms > shard.now_ms:
        schedule_review(shard, backlog, backlog.review_ms)
        return True
    cdef uint64_t now_us = shard.now_ms * 1000
    if backlog.progress_ms + REVIEW_MS <= shard.now_ms or backlog.credit_until_us <= now_us:
        probe_socket(shard, connection)
    cdef uint64_t allowed_ms = shard.settings.write_deadline_ms
    cdef uint64_t next_ms = shard.now_ms + 1
    cdef bint is_late = False
    if connection.grammar.is_route:
        allowed_ms = shard.settings.route_write_deadline_ms
        backlog.is_lagging = backlog.progress_ms + MAX_ROUTE_SILENCE_MS <= shard.now_ms
    else:
        backlog.is_lagging = backlog.credit_until_us <= now_us
        if connection.stall.is_stalled:
            excuse_stall(shard, connection)
        backlog.grace_bytes = grace_bytes(shard, backlog)
        is_late = shard.settings.is_deadline_strict and is_overdue(shard, connection)
    update_level(shard, connection, output_size(&connection.output))
    cdef uint64_t deadline_ms = backlog.progress_ms + allowed_ms
    if is_late or deadline_ms <= shard.now_ms:
        return False
    if backlog.is_lagging and not backlog.grace_bytes:
        next_ms += allowed_ms // LAGGING_PROBES
    schedule_review(shard, backlog, min(next_ms, deadline_ms))
    return True
