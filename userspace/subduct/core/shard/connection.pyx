"""A connection from its opening to its end: its subscriptions, its output and its pings."""

from libc.stdint cimport UINT32_MAX
from libc.stdlib cimport free
from posix.unistd cimport close

from subduct.core.auth.replies cimport replies_free
from subduct.core.base.buffer cimport buffer_append, buffer_free, buffer_reserve, buffer_span
from subduct.core.base.hash_table cimport HashLink, table_add, table_chain, table_list, table_remove
from subduct.core.base.intrinsics cimport allocate, atomic_add, atomic_get, atomic_set_pointer
from subduct.core.base.output cimport (
    output_copy, output_drop, output_grow, output_seal, output_truncate
)
from subduct.core.base.span cimport equal, hash_of, put, put_decimal, put_word, span
from subduct.core.protocol.parser cimport client_grammar
from subduct.core.protocol.websocket cimport websocket_free
from subduct.core.router.event_queue cimport (
    EVENT_CLOSED, EVENT_PONG, EVENT_TRACED, REASON_CLIENT_CLOSED, REASON_SLOW_CONSUMER,
    REASON_STALE, Event, event_for, has_room_for_log, post_event
)
from subduct.core.router.offload cimport kernel_bytes, kernel_delivered
from subduct.core.router.router cimport router_end_session, router_insert, router_remove
from subduct.core.router.streams cimport GATE_CLOSING
from subduct.core.shard.backlog cimport (
    check_budget, default_high_water, note_send, open_backlog, restart_write_deadline, update_level
)
from subduct.core.shard.fair_queue cimport drop_queue
from subduct.core.shard.gates cimport close_gates, owes_early_bytes, release_stream
from subduct.core.shard.shadows cimport end_shadows, update_shadows
from subduct.core.shard.snapshot cimport snapshot_connection
from subduct.core.shard.state cimport (
    ENDED, LAGGING, LINGERING, HeldFrame, Pings, Reassembly, Settings, wrapped_bytes
)
from subduct.core.sublist.subscription cimport (
    close_claims, level_release, sid_of, subscription_release
)
from subduct.core.tls.session cimport tls_free

cdef enum:
    SUBSCRIPTIONS_REMEMBERED = 64  # of a connection that has closed
    CLOSE_REPORT_MS = 10  # Nobody waits for the news that a client has left.
    # No stall stops a message that is with its publisher's worker, in a mailbox or being delivered.
    MESSAGES_UNDER_WAY = 3


cdef Connection* open_connection(Shard* shard, uint32_t client, int fd) noexcept nogil:
    cdef Settings* settings = &shard.settings
    cdef Connection* opened = <Connection*>allocate(sizeof(Connection) + shard.engine.socket_size)
    opened.client, opened.fd, opened.account = client, fd, shard.router.accounts.by_number[0]
    opened.auth.max_payload = opened.auth.max_subscriptions = UINT32_MAX
    opened.grammar = client_grammar(settings.max_control_line, settings.max_payload)
    opened.life.active_ms = shard.now_ms
    # What nats-server assumes of a client that has sent no CONNECT.
    opened.options.verbose = opened.options.pedantic = opened.options.echo = True
    open_backlog(&opened.backlog)
    table_add(&shard.connections.by_client, &opened.by_client, client // shard.peers.count)
    mark_dirty(shard, opened)
    return opened


cdef Connection* find_connection(Shard* shard, uint32_t client) noexcept nogil:
    cdef Connection* connection = <Connection*>table_chain(
        &shard.connections.by_client, client // shard.peers.count
    )
    while connection and connection.client != client:
        connection = <Connection*>connection.by_client.next
    return connection


cdef void filter_connections(Shard* shard, Buffer* clients, Keep keep) noexcept nogil:
    """Keeps in a list of ids those that are still connected, and for which `keep` is true."""
    cdef uint32_t* ids = <uint32_t*>clients.data
    cdef Connection* connection
    cdef size_t index, kept = 0
    for index in range(clients.size // sizeof(uint32_t)):
        connection = find_connection(shard, ids[index])
        if connection and keep(shard, connection):
            ids[kept] = ids[index]
            kept += 1
    clients.size = kept * sizeof(uint32_t)


cdef inline uint64_t sid_hash(Shard* shard, Span sid) noexcept nogil:
    return hash_of(sid, shard.sublist.shared.seed)


cdef Subscription* find_subscription(Shard* shard, Connection* connection, Span sid) noexcept nogil:
    cdef HashLink* link = table_chain(&connection.subscriptions, sid_hash(shard, sid))
    while link and not equal(sid, sid_of(<Subscription*>link)):
        link = link.next
    return <Subscription*>link


cdef void start_subscription(
    Shard* shard, Connection* connection, Subscription* new
) noexcept nogil:
    """Takes over the caller's reference."""
    new.connection, new.client, new.worker = connection, connection.client, shard.peers.own_index
    new.is_remote = connection.grammar.is_route
    new.backlog = connection.backlog.shared
    atomic_add(&new.backlog.references, 1)
    table_add(&connection.subscriptions, &new.by_sid, sid_hash(shard, sid_of(new)))
    new.account = connection.account.space.number
    router_insert(shard.router, new)
    if atomic_get(&connection.account.has_imports) and not new.is_remote:
        update_shadows(shard, connection, new)


cdef void end_subscription(Shard* shard, Subscription* subscription) noexcept nogil:
    cdef Connection* connection = <Connection*>subscription.connection
    stop_early_delivery(shard, connection)
    if connection.shadows.count:
        end_shadows(shard, connection, subscription)
    connection.traffic.messages_out += kernel_delivered(&shard.router.offload, subscription)
    connection.traffic.bytes_out += kernel_bytes(&shard.router.offload, subscription)
    close_claims(subscription)
    table_remove(&connection.subscriptions, &subscription.by_sid)
    subscription.connection = NULL
    atomic_set_pointer(&subscription.filter, NULL)  # A stale match may outlive the permissions.
    router_remove(shard.router, subscription)
    subscription_release(subscription)


cdef void end_all_subscriptions(Shard* shard, Connection* connection) noexcept nogil:
    cdef Subscription** subscriptions = <Subscription**>table_list(&connection.subscriptions)
    cdef size_t index, count = connection.subscriptions.count
    for index in range(count):
        end_subscription(shard, subscriptions[index])
    free(subscriptions)


cdef void drop_held_frames(Shard* shard, Reassembly* reassembly) noexcept nogil:
    cdef HeldFrame* held
    while reassembly and reassembly.first_held:
        held = reassembly.first_held
        reassembly.first_held = held.next
        shard.reassemblies.held_bytes -= held.size
        shard.drops.unknown_session += 1
        free(held)


cdef void leave(Shard* shard, Connection* connection, Reason reason, bint lingering) noexcept nogil:
    """Takes the client out of all routing, the kernel's included, and reports that it closed."""
    cdef Buffer stats = Buffer(NULL, 0, 0)
    snapshot_connection(shard, connection, SUBSCRIPTIONS_REMEMBERED, &stats)
    end_all_subscriptions(shard, connection)
    cdef Event event = event_for(EVENT_CLOSED, connection.client)
    event.reason, event.lingering = reason, lingering
    cdef bint is_routine = reason == REASON_CLIENT_CLOSED and not connection.grammar.is_route
    report_within(shard, CLOSE_REPORT_MS * is_routine, event, buffer_span(&stats))
    buffer_free(&stats)
    update_level(shard, connection, output_size(&connection.output))
    if connection.session:
        drop_queue(shard, &connection.session.queue)
        drop_held_frames(shard, connection.session.reassembly)
        router_end_session(shard.router, connection.client, connection.session.counter_slot)


cdef void close_connection(Shard* shard, Connection* connection, Reason reason) noexcept nogil:
    """Closes the socket once the output has been sent."""
    close_gates(shard, connection, GATE_CLOSING)
    cdef bint is_lingering = output_size(&connection.output) + wrapped_bytes(connection) != 0
    if connection.life.phase == OPEN:
        connection.life.phase = LINGERING
        leave(shard, connection, reason, is_lingering)
        mark_dirty(shard, connection)


cdef void abort_connection(Shard* shard, Connection* connection, Reason reason) noexcept nogil:
    cdef bint was_open = connection.life.phase == OPEN
    close_gates(shard, connection, GATE_CLOSING)
    connection.life.phase = ENDED
    if was_open:
        leave(shard, connection, reason, False)
    mark_dirty(shard, connection)


cdef void cut_off(Shard* shard, Connection* connection, Reason reason) noexcept nogil:
    """Ends a slow consumer. One that takes the -ERR for it gets that behind a whole message."""
    shard.counters.slow_consumers += connection.life.phase == OPEN
    close_gates(shard, connection, GATE_CLOSING)
    # The -ERR cannot take the place of bytes that the client has had early.
    cdef bint may_tell = connection.options.takes_slow_consumer_error
    if connection.life.phase == OPEN and may_tell and not owes_early_bytes(connection):
        connection.life.is_being_cut_off = True
        close_connection(shard, connection, reason)
    else:
        abort_connection(shard, connection, reason)


cdef void drop_output(Shard* shard, Connection* connection) noexcept nogil:
    output_seal(&connection.output)
    output_drop(&connection.output, &shard.blocks, connection.output.queued)
    if connection.wrapping:
        output_seal(&connection.wrapping.output)
        output_drop(&connection.wrapping.output, &shard.blocks, connection.wrapping.output.queued)


cdef void free_connection(Shard* shard, Connection* connection) noexcept nogil:
    """For the engine, once the connection has ended and the kernel holds none of its memory."""
    table_remove(&shard.connections.by_client, &connection.by_client)
    if connection.cut_through:
        release_stream(shard, connection)
    free(connection.cut_through)
    close(connection.fd)
    buffer_free(&connection.input.partial)
    buffer_free(&connection.pings.deferred_info)
    buffer_free(&connection.stall.message)
    level_release(connection.backlog.shared)
    replies_free(connection.auth.replies)
    drop_output(shard, connection)
    if connection.wrapping:
        tls_free(connection.wrapping.tls)
        websocket_free(connection.wrapping.websocket)
        buffer_free(&connection.wrapping.held)
    free(connection.wrapping)
    if connection.session:
        free(connection.session.reassembly)
    free(connection.session)
    free(connection)


cdef inline size_t bytes_under_way(Shard* shard) noexcept nogil:
    """What can still come once publishers are stalled, the other workers' handoffs included."""
    cdef size_t workers = shard.peers.count
    cdef size_t messages = MESSAGES_UNDER_WAY * workers * shard.settings.max_payload
    return messages + 2 * (workers - 1) * default_high_water(shard)


cdef bint grow_output(
    Shard* shard, Connection* connection, size_t size, size_t room
) noexcept nogil:
    """The slow path of `make_room`. A route that keeps up is never cut for its backlog."""
    cdef size_t pending = output_size(&connection.output) + size
    if connection.output.first:
        check_budget(shard)
    update_level(shard, connection, pending)
    cdef bint keeps_up = connection.backlog.level != LAGGING
    cdef size_t limit = shard.settings.max_pending + keeps_up * bytes_under_way(shard)
    if pending > limit and not (keeps_up and connection.grammar.is_route):
        cut_off(shard, connection, REASON_SLOW_CONSUMER)
        return False
    if room > output_room(&connection.output):
        output_grow(&connection.output, &shard.blocks, room)
    mark_dirty(shard, connection)
    return True


cdef void write(Shard* shard, Connection* connection, Span text) noexcept nogil:
    if connection.life.phase != OPEN or not text.size:
        return
    if shard.settings.tracing:
        trace(shard, connection, False, text)
    if make_room(shard, connection, text.size, text.size):
        connection.output.to = put(connection.output.to, text)


cdef Output* sealed_output(Shard* shard, Connection* connection) noexcept nogil:
    """The operations to send next, or NULL. Call it only while no send refers to the output."""
    cdef Output* output = &connection.output
    if connection.life.is_being_cut_off:
        connection.life.is_being_cut_off = False
        output_truncate(output, &shard.blocks)
        output_copy(output, &shard.blocks, span_of_text(b"-ERR 'Slow Consumer'\r\n"))
        restart_write_deadline(connection)
    output_seal(output)
    if connection.life.phase == LINGERING and not output.first and not connection.wrapping:
        connection.life.phase = ENDED
    return output if output.first and connection.life.phase != ENDED else NULL


cdef void output_sent(Shard* shard, Connection* connection, size_t size) noexcept nogil:
    """Follows every attempt to send. `size` counts bytes of the wire."""
    cdef Output* wire = &connection.wrapping.output if connection.wrapping else &connection.output
    if size:
        output_drop(wire, &shard.blocks, size)
    note_send(shard, connection, size)
    update_level(shard, connection, output_size(&connection.output))


cdef void trace(Shard* shard, Connection* connection, bint inbound, Span text) noexcept nogil:
    """Reports an operation for `-V`, for as long as the log keeps up."""
    cdef Event event = event_for(EVENT_TRACED, connection.client)
    event.inbound = inbound
    if has_room_for_log(&shard.router.client_events):
        post_event(&shard.router.client_events, event, text)
    else:
        shard.counters.unlogged += 1


cdef void trace_delivery(
    Shard* shard, Connection* connection, Span verb, const Message* message, Span receivers
) noexcept nogil:
    """The receivers are a sid, or a route's queue groups. A space follows each."""
    cdef Buffer line = Buffer(NULL, 0, 0)
    cdef size_t size = verb.size + message.subject.size + receivers.size + message.reply.size
    cdef char* to = buffer_reserve(&line, size + 16)
    to = put(put_word(put_word(to, verb), message.subject), receivers)
    if message.reply.size:
        to = put_word(to, message.reply)
    to = put_decimal(to, message.payload.size)
    trace(shard, connection, False, span(line.data, to - line.data))
    buffer_free(&line)


cdef void send_ping(Shard* shard, Connection* connection, uint64_t max_out) noexcept nogil:
    """A client that has been busy is alive, though its PONG may wait behind its messages."""
    cdef Pings* pings = &connection.pings
    if pings.had_input or connection.stall.is_stalled:
        pings.had_input = False
    elif pings.outstanding < max_out:
        pings.outstanding += 1
        write_line(shard, connection, b"PING\r\n")
    elif pings.signs_of_life == connection.backlog.signs_of_life:
        write_line(shard, connection, b"-ERR 'Stale Connection'\r\n")
        close_connection(shard, connection, REASON_STALE)
    pings.signs_of_life = connection.backlog.signs_of_life


cdef void pong_received(Shard* shard, Connection* connection) noexcept nogil:
    """Only a PONG that was asked for is reported, so a client cannot flood the event queue."""
    cdef Event event = event_for(EVENT_PONG, connection.client)
    if connection.pings.outstanding:
        connection.pings.outstanding = 0
        post_event(&shard.router.client_events, event, span(NULL, 0))


cdef void send_pong(Shard* shard, Connection* connection) noexcept nogil:
    write_line(shard, connection, b"PONG\r\n")
    connection.pings.has_pinged = True
    write(shard, connection, buffer_span(&connection.pings.deferred_info))
    buffer_free(&connection.pings.deferred_info)


cdef void send_info(Shard* shard, Connection* connection, Span info) noexcept nogil:
    """Clients take the first PONG for the end of their handshake, so a later INFO waits for it."""
    if connection.pings.has_pinged:
        write(shard, connection, info)
    else:
        connection.pings.deferred_info.size = 0
        buffer_append(&connection.pings.deferred_info, info)
