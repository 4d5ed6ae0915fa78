"""Stalls publishers for the readers that keep up, and cuts off those that do not.

A stalled connection is not read. It keeps the operation at which it stalled, and tries that again
in a later turn.
"""

from libc.stdint cimport int64_t, uint32_t, uint64_t

from subduct.core.base.buffer cimport (
    Buffer, buffer_append, buffer_free, buffer_push, buffer_span, buffer_take
)
from subduct.core.base.intrinsics cimport atomic_get64, atomic_set, atomic_set64
from subduct.core.base.linux cimport eventfd_write
from subduct.core.base.output cimport output_size
from subduct.core.base.sort cimport compare, sort
from subduct.core.base.span cimport first_word, span
from subduct.core.broker.forwarding cimport enter_forwarder, leave_forwarder, match_target
from subduct.core.broker.queue_groups cimport is_group_full
from subduct.core.router.event_queue cimport REASON_TOTAL_PENDING, REASON_WRITE_DEADLINE
from subduct.core.shard.authorization cimport is_readable
from subduct.core.shard.backlog cimport (
    check_budget, keep_watching, level_of, note_route_alive, review_backlog
)
from subduct.core.shard.connection cimport (
    cut_off, filter_connections, find_connection, mark_dirty, match_published, write_line
)
from subduct.core.shard.state cimport ENDED, FULL, LAGGING, NEVER, OPEN, Stall, skip_client
from subduct.core.sublist.match cimport QueueGroup, find_group, match_release
from subduct.core.sublist.subscription cimport RESPONSES, Subscription

cdef enum:
    HEARTBEAT_MS = 100


cdef bint has_full_subscriber(
    Shard* shard, Connection* publisher, Match* match, Span subject
) noexcept nogil:
    """A match with none is searched once for each backlog that fills, and not for each message."""
    cdef uint64_t filled = atomic_get64(&shard.router.backlogs_filled)
    if atomic_get64(&match.none_full_at) == filled:
        return False
    cdef uint32_t index = atomic_get(&match.last_full)
    cdef bint has_any = False
    cdef Subscription* each
    for _ in range(match.plain_count):
        each = match.subscriptions[index]
        if level_of(each) == FULL:
            has_any = True
            if each.client != skip_client(publisher) and is_readable(each, subject):
                if not (each.is_remote and publisher.grammar.is_route):
                    atomic_set(&match.last_full, index)
                    return True
        index = index + 1 if index + 1 < match.plain_count else 0
    if not has_any:
        atomic_set64(&match.none_full_at, filled)
    return False


cdef bint has_full_receiver(
    Shard* shard, Connection* publisher, Match* match, Span subject
) noexcept nogil:
    cdef QueueGroup* group
    if has_full_subscriber(shard, publisher, match, subject):
        return True
    for group in match.groups[:match.group_count]:
        if is_group_full(shard, publisher, match, group, subject):
            return True
    return False


cdef bint has_full_target(
    Shard* shard, Connection* publisher, Match* match, Span subject
) noexcept nogil:
    """Looks behind the forwarders. Of a weighted mapping, it looks at every destination."""
    cdef Buffer renamed = Buffer(NULL, 0, 0)
    cdef Subscription* forwarder
    cdef Match* target
    cdef uint32_t percent
    cdef bint is_full = False, is_routed = publisher.grammar.is_route and not shard.forwarding.depth
    for forwarder in match.forwarders[:match.forwarder_count]:
        if (is_routed and forwarder.kind != RESPONSES) or not enter_forwarder(shard, forwarder):
            continue
        percent = 0
        while percent < 100 and not is_full:
            renamed.size = 0
            target = match_target(shard, forwarder, subject, &percent, &renamed)
            is_full = target != NULL and (
                has_full_receiver(shard, publisher, target, buffer_span(&renamed))
                or has_full_target(shard, publisher, target, buffer_span(&renamed))
            )
            match_release(target)
        leave_forwarder(shard)
    buffer_free(&renamed)
    return is_full


cdef bint must_wait(
    Shard* shard, Connection* publisher, Match* match, Span subject, Span queues
) noexcept nogil:
    """The match stays good until the caller's next lookup."""
    cdef QueueGroup* group
    cdef Match* in_use = shard.sublist.in_use
    cdef bint is_full
    if match.forwarder_count:
        shard.sublist.in_use = match
        is_full = has_full_target(shard, publisher, match, subject)
        shard.sublist.in_use = in_use
        if is_full:
            return True
    if not publisher.grammar.is_route:
        return has_full_receiver(shard, publisher, match, subject)
    while queues.size:
        group = find_group(match, first_word(&queues))
        if group and is_group_full(shard, publisher, match, group, subject):
            return True
    return has_full_subscriber(shard, publisher, match, subject)


cdef void stall(Shard* shard, Connection* connection) noexcept nogil:
    connection.stall.is_stalled = True
    buffer_push(&shard.stalled, &connection.client, sizeof(connection.client))
    mark_dirty(shard, connection)


cdef bint stall_for_receivers(
    Shard* shard, Connection* publisher, Match* match, Span subject, Span queues
) noexcept nogil:
    if not must_wait(shard, publisher, match, subject, queues):
        return False
    buffer_append(&publisher.stall.message, subject)
    buffer_append(&publisher.stall.message, queues)
    publisher.stall.subject_size = subject.size
    shard.counters.stalls += 1
    stall(shard, publisher)
    return True


cdef void end_stall(Connection* connection) noexcept nogil:
    connection.stall.is_stalled = False
    buffer_free(&connection.stall.message)


cdef bint must_stay_stalled(Shard* shard, Connection* connection) noexcept nogil:
    """Also sends heartbeats, since the other end's PINGs go unread while it is stalled."""
    cdef Stall* state = &connection.stall
    note_route_alive(shard, connection)
    if connection.options.takes_heartbeats and state.heartbeat_ms <= shard.now_ms:
        state.heartbeat_ms = shard.now_ms + HEARTBEAT_MS
        write_line(shard, connection, b"PING\r\n")
    if not state.message.size or connection.life.phase != OPEN:
        return False
    if shard.peers.count > 1 and state.retry_ms == shard.now_ms:
        return True  # Other workers look once a millisecond, and are to have the same chance.
    state.retry_ms = shard.now_ms
    cdef Span subject = span(state.message.data, state.subject_size)
    cdef Span queues = span(subject.at + subject.size, state.message.size - subject.size)
    cdef Match* match = match_published(shard, connection, subject)
    return must_wait(shard, connection, match, subject, queues)


cdef void retry_stalled(Shard* shard, Keep stays_stalled) noexcept nogil:
    """Publishers take turns: one that is stalled again goes behind those that still wait."""
    cdef Buffer waiting = buffer_take(&shard.stalled)
    filter_connections(shard, &waiting, stays_stalled)
    buffer_append(&waiting, buffer_span(&shard.stalled))
    buffer_free(&shard.stalled)
    shard.stalled = waiting


cdef bint stays_watched(Shard* shard, Connection* connection) noexcept nogil:
    if keep_watching(connection) and not review_backlog(shard, connection):
        cut_off(shard, connection, REASON_WRITE_DEADLINE)
    return connection.backlog.is_watched


cdef void review_backlogs(Shard* shard) noexcept nogil:
    """Cuts off the readers whose write deadline has passed."""
    shard.backlogs.review_ms = NEVER  # Each review schedules the next.
    filter_connections(shard, &shard.backlogs.watched, stays_watched)


cdef inline size_t pending_of(const void* listed) noexcept nogil:
    return output_size(&(<Connection**>listed)[0].output)


cdef int worst_first(const void* left, const void* right) noexcept nogil:
    return compare(pending_of(right), pending_of(left))


cdef size_t even_share(Shard* shard) noexcept nogil:
    cdef uint64_t backlogs = 0
    cdef Shard* worker
    for worker in shard.peers.shards[:shard.peers.count]:
        backlogs += atomic_get64(<uint64_t*>&worker.backlogs.watched.size) // sizeof(uint32_t)
    return shard.settings.max_pending_total // max(backlogs, 1U)


cdef void cut_off_worst(Shard* shard, int64_t excess, size_t beyond) noexcept nogil:
    """Spares those with `beyond` bytes or fewer. What is about to be freed counts as freed."""
    cdef Buffer* watched = &shard.backlogs.watched
    cdef Buffer lagging = Buffer(NULL, 0, 0)
    cdef Connection* connection
    cdef uint32_t client
    for client in (<uint32_t*>watched.data)[:watched.size // sizeof(client)]:
        connection = find_connection(shard, client)
        if not connection:
            continue
        if connection.life.phase == ENDED or connection.life.is_being_cut_off:
            excess -= output_size(&connection.output)
        elif connection.backlog.level == LAGGING:
            buffer_push(&lagging, &connection, sizeof(connection))
    cdef Connection** listed = <Connection**>lagging.data
    cdef size_t index = 0, count = lagging.size // sizeof(connection)
    sort(listed, count, sizeof(connection), worst_first)
    while index < count and excess > 0 and pending_of(listed + index) > beyond:
        excess -= pending_of(listed + index)
        cut_off(shard, listed[index], REASON_TOTAL_PENDING)
        index += 1
    atomic_set64(&shard.backlogs.worst, pending_of(listed + index) if index < count else 0)
    buffer_free(&lagging)


cdef void enforce_budget(Shard* shard) noexcept nogil:
    """Cuts off the lagging readers with the most output, while all output is beyond its budget.

    Nobody is cut off for holding an even share of the budget or less, nor while it keeps up. The
    worker with the largest backlog goes first, and backlogs within an eighth count as equal.
    """
    cdef size_t excess = check_budget(shard)
    if not shard.backlogs.watched.size:
        atomic_set64(&shard.backlogs.worst, 0)
    if not excess:
        return
    cdef size_t share = even_share(shard)
    cdef uint64_t worst, worst_elsewhere = 0
    cdef Shard* worker
    cdef Shard* next_to_cut = NULL
    for worker in shard.peers.shards[:shard.peers.count]:
        worst = atomic_get64(&worker.backlogs.worst)
        if worker != shard and worst > worst_elsewhere:
            next_to_cut, worst_elsewhere = worker, worst
    if shard.backlogs.worst > share:
        cut_off_worst(shard, excess, max(share, worst_elsewhere - worst_elsewhere // 8))
    if worst_elsewhere > max(share, shard.backlogs.worst):
        shard.counters.syscalls += 1
        eventfd_write(next_to_cut.mail.commands.event_fd, 1)  # It may be asleep.
