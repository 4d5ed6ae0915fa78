"""Follows what the kernel does for TCP clients, with as few wake-ups as it can.

A program names a connection in the worker's ring when it first serves it. The worker then watches
it: every few milliseconds it writes what was sent early, all at once. While the kernel serves all
that a client sends, the worker also reads lazily, which is to say that a high SO_RCVLOWAT keeps the
socket from waking it. A program that passes a segment up then wakes it through the ring.
"""

from libc.stdint cimport int32_t, uint64_t
from libc.stdlib cimport free

from subduct.core.base.buffer cimport buffer_push
from subduct.core.base.hash_table cimport HashTable, table_list
from subduct.core.base.intrinsics cimport (
    allocate, atomic_cas64, atomic_get, atomic_get64, atomic_set64
)
from subduct.core.base.linux cimport SO_RCVLOWAT, SOL_SOCKET, setsockopt
from subduct.core.base.output cimport output_size
from subduct.core.base.span cimport span
from subduct.core.router.router cimport router_fence_session, router_offer_early
from subduct.core.router.streams cimport (
    GATE_BUSY, GATE_OPEN, GATE_STRICT, LAST_SERVED, MAX_AHEAD_BYTES, MAX_SID_BYTES, READING_LAZILY,
    Stream, Streams
)
from subduct.core.shard.connection cimport (
    filter_connections, find_connection, is_running, mark_dirty, note_input
)
from subduct.core.shard.gates cimport (
    close_gates, copy_early_bytes, reset_on_close, set_input_gate, written_seq
)
from subduct.core.shard.state cimport NEVER, OPEN, CutThrough, Watch
from subduct.core.sublist.subscription cimport SHADOW, Subscription, renaming_of

cdef enum:
    CATCH_UP_MS = 5
    LAZY_READ_BYTES = 16 << 10
    MIN_LAZY_MESSAGES = 2  # between two catch-ups
    MAX_EAGER_MESSAGES = 4096  # between two tries at reading lazily
    # With more to write to at one time, each message costs a second send, and throughput falls.
    MAX_BEHIND = 64
    OVERLOAD_MS = 250
    MAX_EARLY_END_AGE = 1 << 29  # Any older, and the sequence number would come round again.
    RECORD_BYTES = 16  # in a BPF ring buffer: a length, a page's number, and here a slot
    RECORD_IS_BUSY = 1 << 31


cdef void offer_early(Shard* shard, HashTable* table) noexcept nogil:
    cdef Subscription** subscriptions = <Subscription**>table_list(table)
    cdef Subscription* each
    for each in subscriptions[:table.count]:
        if each.sid_size <= MAX_SID_BYTES and not each.by_datagram:
            if each.kind != SHADOW or not renaming_of(each).size:
                router_offer_early(shard.router, each)
    free(subscriptions)


cdef void start_cut_through(Shard* shard, Connection* connection, uint32_t slot) noexcept nogil:
    """The connection may be NULL, if it has gone."""
    cdef Streams* streams = &shard.router.offload.streams
    if not connection or connection.life.phase != OPEN or connection.cut_through != NULL:
        streams.slots[slot].is_released = True
        return
    cdef CutThrough* state = <CutThrough*>allocate(sizeof(CutThrough))
    connection.cut_through = state
    state.stream, state.ring = &streams.slots[slot], &streams.rings[slot]
    reset_on_close(connection, True)
    # Its permissions may have changed since the control plane wrote its session.
    router_fence_session(shard.router, connection.client)
    offer_early(shard, &connection.subscriptions)
    offer_early(shard, &connection.shadows)
    mark_dirty(shard, connection)


cdef Span skip_served(Shard* shard, Connection* connection, Span data) noexcept nogil:
    """Returns the rest of what was read, which is the worker's. What was served comes first."""
    cdef CutThrough* state = connection.cut_through
    if atomic_get64(&state.stream.served_bytes) - state.skipped_bytes < data.size:
        if state.input_gate == GATE_OPEN:
            set_input_gate(connection, GATE_BUSY)
        mark_dirty(shard, connection)
    cdef uint64_t unread = atomic_get64(&state.stream.served_bytes) - state.skipped_bytes
    cdef size_t size = min(unread, data.size)
    state.skipped_bytes += size
    return span(data.at + size, data.size - size)


cdef void open_input_gate(Connection* connection) noexcept nogil:
    cdef CutThrough* state = connection.cut_through
    cdef Stream* stream = state.stream
    cdef uint64_t unread = stream.served_bytes - state.skipped_bytes
    stream.next_received_seq = stream.first_received_seq + connection.input.received_bytes + unread
    stream.max_line = connection.grammar.max_line
    stream.max_payload = connection.grammar.max_payload
    state.input_gate = GATE_OPEN
    atomic_set64(&stream.input_gate, GATE_OPEN)


cdef void open_output_gate(Connection* connection) noexcept nogil:
    """A long backlog keeps it closed. The programs see a short one in the sequence numbers."""
    cdef CutThrough* state = connection.cut_through
    if output_size(&connection.output) <= MAX_AHEAD_BYTES:
        state.stream.next_sent_seq = written_seq(connection) + output_size(&connection.output)
        state.output_gate = GATE_OPEN
        atomic_set64(&state.stream.output_gate, GATE_OPEN)


cdef void open_gates(Shard* shard, Connection* connection) noexcept nogil:
    """For the end of a turn, once its handoffs are posted: the kernel must not overtake those."""
    cdef CutThrough* state = connection.cut_through
    if connection.life.phase != OPEN:
        return
    cdef uint32_t oldest = written_seq(connection) - MAX_EARLY_END_AGE
    if state.output_gate != GATE_OPEN and <int32_t>(oldest - state.stream.early_end_seq) > 0:
        state.stream.early_end_seq = oldest
    if shard.settings.tracing or connection.session:
        close_gates(shard, connection, GATE_STRICT)
        return
    state.stream.echo, state.stream.headers = connection.options.echo, connection.options.headers
    if state.output_gate != GATE_OPEN:
        open_output_gate(connection)
    if connection.options.verbose or connection.options.pedantic or connection.auth.must_log_in:
        set_input_gate(connection, GATE_STRICT)
    elif state.input_gate != GATE_OPEN and is_running(connection):
        if not (connection.input.partial.size or connection.input.hung_up):
            open_input_gate(connection)


cdef void set_lazy(Shard* shard, Connection* connection, bint is_lazy) noexcept nogil:
    """To lower the mark wakes the socket's reader, if there is anything to read."""
    cdef int low_water = LAZY_READ_BYTES if is_lazy else 1
    connection.cut_through.is_lazy = is_lazy
    shard.counters.syscalls += 1
    setsockopt(connection.fd, SOL_SOCKET, SO_RCVLOWAT, &low_water, sizeof(low_water))


cdef void pace_reading(Shard* shard, Connection* connection, uint64_t messages) noexcept nogil:
    """A client that has Nagle's algorithm on waits for an ACK, which only a read would send."""
    cdef CutThrough* state = connection.cut_through
    cdef Stream* stream = state.stream
    if not state.is_lazy:
        if messages >= MIN_LAZY_MESSAGES and state.seen_messages >= state.lazy_from:
            if atomic_cas64(&stream.reading, LAST_SERVED, READING_LAZILY):
                set_lazy(shard, connection, True)
    elif not messages:
        if not stream.has_no_delay and stream.acked_seq != stream.next_received_seq:
            state.lazy_from = state.seen_messages
            state.lazy_from += min(4 * state.seen_messages, <uint64_t>MAX_EAGER_MESSAGES)
        atomic_cas64(&stream.reading, READING_LAZILY, LAST_SERVED)
        set_lazy(shard, connection, False)


cdef bint stays_watched(Shard* shard, Connection* connection) noexcept nogil:
    cdef CutThrough* state = connection.cut_through
    if connection.life.phase != OPEN:
        return False
    if copy_early_bytes(shard, connection):
        shard.watch.behind += 1
        mark_dirty(shard, connection)
    cdef uint64_t messages = atomic_get64(&state.stream.messages_in) - state.seen_messages
    cdef bint has_received = state.stream.copied_bytes != state.seen_copied_bytes
    state.seen_messages += messages
    state.seen_copied_bytes = state.stream.copied_bytes
    pace_reading(shard, connection, messages)
    if messages:
        note_input(shard, connection)
    elif not has_received:
        close_gates(shard, connection, GATE_BUSY)
        state.is_watched = state.stream.is_watched = False
        mark_dirty(shard, connection)
    return state.is_watched


cdef void attend_to(Shard* shard, Stream* stream) noexcept nogil:
    """A connection that is watched already has a filling ring, or a segment to be read."""
    cdef Connection* connection = find_connection(shard, stream.client)
    if not (connection and connection.cut_through and connection.life.phase == OPEN):
        return
    cdef CutThrough* state = connection.cut_through
    if not state.is_watched:
        state.is_watched = True
        buffer_push(&shard.watch.clients, &connection.client, sizeof(connection.client))
        shard.watch.due_ms = min(shard.watch.due_ms, shard.now_ms + CATCH_UP_MS)
    elif copy_early_bytes(shard, connection):
        mark_dirty(shard, connection)
    if state.is_lazy and atomic_get64(&stream.reading) != READING_LAZILY:
        set_lazy(shard, connection, False)


cdef void read_wakeups(Shard* shard) noexcept nogil:
    cdef Watch* watch = &shard.watch
    cdef uint64_t at = watch.consumed[0], end = atomic_get64(watch.produced)
    cdef const uint32_t* record
    while at != end:
        record = <const uint32_t*>(watch.records + at % watch.ring_bytes)
        if atomic_get(record) & RECORD_IS_BUSY:  # Its program will wake the worker again.
            break
        attend_to(shard, &shard.router.offload.streams.slots[record[2]])
        at += RECORD_BYTES
        atomic_set64(watch.consumed, at)


cdef void catch_up(Shard* shard) noexcept nogil:
    """Comes once a turn, if the worker has a ring."""
    cdef Watch* watch = &shard.watch
    read_wakeups(shard)
    if watch.due_ms > shard.now_ms:
        return
    watch.behind = 0
    filter_connections(shard, &watch.clients, stays_watched)
    if watch.behind > MAX_BEHIND:
        watch.overloaded_until_ms = shard.now_ms + OVERLOAD_MS
    cdef bint is_overloaded = watch.overloaded_until_ms > shard.now_ms
    shard.router.offload.streams.workers[shard.peers.own_index].is_overloaded = is_overloaded
    if watch.clients.size:
        watch.due_ms = shard.now_ms + CATCH_UP_MS
    else:
        watch.due_ms = watch.overloaded_until_ms if is_overloaded else NEVER
