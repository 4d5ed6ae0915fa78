# A connection from its opening to its end: its subscriptions, its output and its pings.
#
# Nothing here sends or receives. A change only marks the connection dirty, and at the end of the
# turn the engine brings its socket into line. That is what coalesces the writes.

from libc.stdint cimport uint32_t, uint64_t

from subduct.core.base.buffer cimport Buffer
from subduct.core.base.intrinsics cimport unlikely
from subduct.core.base.output cimport Output, output_room, output_size
from subduct.core.base.span cimport Span, span_of_text
from subduct.core.protocol.message cimport Message
from subduct.core.router.event_queue cimport Event, Reason, add_event
from subduct.core.shard.gates cimport close_output_gate
from subduct.core.shard.state cimport OPEN, Connection, Shard
from subduct.core.sublist.match cimport Match
from subduct.core.sublist.sublist cimport sublist_match
from subduct.core.sublist.subscription cimport Subscription

ctypedef bint (*Keep)(Shard* shard, Connection* connection) noexcept nogil


cdef Connection* open_connection(Shard* shard, uint32_t client, int fd) noexcept nogil
cdef Connection* find_connection(Shard* shard, uint32_t client) noexcept nogil
cdef void filter_connections(Shard* shard, Buffer* clients, Keep keep) noexcept nogil
cdef void close_connection(Shard* shard, Connection* connection, Reason reason) noexcept nogil
cdef void abort_connection(Shard* shard, Connection* connection, Reason reason) noexcept nogil
cdef void cut_off(Shard* shard, Connection* connection, Reason reason) noexcept nogil
cdef void free_connection(Shard* shard, Connection* connection) noexcept nogil


cdef Subscription* find_subscription(Shard* shard, Connection* connection, Span sid) noexcept nogil
cdef void start_subscription(Shard* shard, Connection* connection, Subscription* new) noexcept nogil
cdef void end_subscription(Shard* shard, Subscription* subscription) noexcept nogil
cdef void end_all_subscriptions(Shard* shard, Connection* connection) noexcept nogil


cdef bint grow_output(Shard* shard, Connection* connection, size_t size, size_t room) noexcept nogil
cdef void write(Shard* shard, Connection* connection, Span text) noexcept nogil
cdef Output* sealed_output(Shard* shard, Connection* connection) noexcept nogil
cdef void output_sent(Shard* shard, Connection* connection, size_t size) noexcept nogil
cdef void drop_output(Shard* shard, Connection* connection) noexcept nogil
cdef void trace(Shard* shard, Connection* connection, bint inbound, Span text) noexcept nogil
cdef void trace_delivery(
    Shard* shard, Connection* connection, Span verb, const Message* message, Span receivers
) noexcept nogil


cdef void send_ping(Shard* shard, Connection* connection, uint64_t max_out) noexcept nogil
cdef void send_pong(Shard* shard, Connection* connection) noexcept nogil
cdef void pong_received(Shard* shard, Connection* connection) noexcept nogil
cdef void send_info(Shard* shard, Connection* connection, Span info) noexcept nogil


cdef inline void mark_dirty(Shard* shard, Connection* connection) noexcept nogil:
    if connection.life.is_dirty:
        return
    connection.life.is_dirty = True
    connection.life.next_dirty = NULL
    if shard.connections.first_dirty:
        shard.connections.last_dirty.life.next_dirty = connection
    else:
        shard.connections.first_dirty = connection
    shard.connections.last_dirty = connection


cdef inline Connection* pop_dirty(Shard* shard) noexcept nogil:
    cdef Connection* connection = shard.connections.first_dirty
    if connection:
        shard.connections.first_dirty = connection.life.next_dirty
        connection.life.is_dirty = False
    return connection


cdef inline void report_within(Shard* shard, uint64_t ms, Event event, Span text) noexcept nogil:
    """Posts an event, and leaves the signal to the end of a turn, so that many share one."""
    add_event(&shard.router.client_events, event, text, False)
    shard.events_due_ms = min(shard.events_due_ms, shard.now_ms + ms)


cdef inline void write_line(Shard* shard, Connection* connection, const char* line) noexcept nogil:
    write(shard, connection, span_of_text(line))


cdef inline void note_input(Shard* shard, Connection* connection) noexcept nogil:
    connection.pings.had_input = True
    connection.life.active_ms = shard.now_ms


cdef inline void count_input(
    Shard* shard, Connection* connection, size_t messages, size_t size
) noexcept nogil:
    note_input(shard, connection)
    connection.traffic.messages_in += messages
    connection.traffic.bytes_in += size
    shard.counters.messages_in += messages
    shard.counters.bytes_in += size


cdef inline void count_output(
    Shard* shard, Connection* connection, size_t messages, size_t size
) noexcept nogil:
    connection.life.active_ms = shard.now_ms
    connection.traffic.messages_out += messages
    connection.traffic.bytes_out += size
    shard.counters.messages_out += messages
    shard.counters.bytes_out += size


cdef inline void stop_early_delivery(Shard* shard, Connection* connection) noexcept nogil:
    """Until the end of the turn. Meanwhile the kernel's counts for it stand still."""
    if connection.cut_through:
        close_output_gate(shard, connection)
        mark_dirty(shard, connection)


cdef inline Match* match_published(Shard* shard, Connection* sender, Span subject) noexcept nogil:
    """As `sublist_match`. A mapping applies on the node where a message is published."""
    cdef Match* match = sublist_match(&shard.sublist, &sender.account.space, subject)
    return match.mapped if unlikely(match.mapped != NULL) and not sender.grammar.is_route else match


cdef inline bint is_paused(const Connection* connection) noexcept nogil:
    return connection.input.awaits_answer or connection.stall.is_stalled


cdef inline bint is_running(const Connection* connection) noexcept nogil:
    return connection.life.phase == OPEN and not is_paused(connection)


cdef inline bint make_room(
    Shard* shard, Connection* connection, size_t size, size_t room
) noexcept nogil:
    """Prepares for `size` more bytes, `room` of them contiguous. False if the client is cut off."""
    close_output_gate(shard, connection)
    if (
        room > output_room(&connection.output)
        or output_size(&connection.output) + size > shard.backlogs.high_water
    ):
        return grow_output(shard, connection, size, room)
    mark_dirty(shard, connection)
    return True
