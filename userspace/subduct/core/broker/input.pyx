"""Parses what a client or a route has sent, wherever its reads are cut, and carries it out.

Operations are parsed where they lie. Only one that the end of a read cuts short is copied, into
`input.partial`. While a connection is paused, all that comes goes there.
"""

from libc.stdint cimport uint64_t
from libc.string cimport memchr

from subduct.core.base.buffer cimport (
    Buffer, buffer_append, buffer_free, buffer_reserve, buffer_span, buffer_take
)
from subduct.core.base.intrinsics cimport atomic_add64, atomic_get, atomic_set
from subduct.core.base.mailbox cimport Mailbox
from subduct.core.base.output cimport output_size
from subduct.core.base.span cimport equal, span
from subduct.core.broker.backpressure cimport end_stall, stall
from subduct.core.broker.handoff cimport receive_handoffs
from subduct.core.broker.publish cimport acknowledge, publish_fast, publish_one
from subduct.core.broker.routes cimport flush_route_interest
from subduct.core.protocol.frame cimport FRAME_RELIABLE
from subduct.core.protocol.parser cimport (
    CONNECT, ERR, IGNORED, INCOMPLETE, INFO, LINE_TOO_LONG, PAYLOAD_TOO_LARGE, PING, PONG, PUB, SUB,
    UNKNOWN_OPERATION, UNSUB, Operation, parse
)
from subduct.core.protocol.subjects cimport count_tokens, is_valid_subject
from subduct.core.router.accounts cimport Account, find_account, name_of
from subduct.core.router.event_queue cimport (
    EVENT_CONNECT_OR_INFO, EVENT_PEER_ERROR, REASON_BAD_RECORD, REASON_CLIENT_CLOSED,
    REASON_LINE_TOO_LONG, REASON_NOT_LOGGED_IN, REASON_PAYLOAD_TOO_LARGE, REASON_PEER_ERROR,
    REASON_PROTOCOL_VIOLATION, Reason, event_for, post_event
)
from subduct.core.router.offload cimport is_spent
from subduct.core.router.router cimport router_set_limit
from subduct.core.router.streams cimport MAX_SID_BYTES
from subduct.core.shard.authorization cimport (
    authorize_subscribe, has_max_subscriptions, update_filter
)
from subduct.core.shard.backlog cimport note_route_alive
from subduct.core.shard.connection cimport (
    close_connection, end_subscription, is_paused, is_running, mark_dirty, note_input,
    pong_received, report_within, send_pong, start_subscription, stop_early_delivery, trace,
    write_line
)
from subduct.core.shard.limits cimport end_if_at_limit, end_spent_subscriptions, find_unless_spent
from subduct.core.shard.shadows cimport withdraw_shadows
from subduct.core.shard.state cimport OPEN, Input, Session, exact_time_ns
from subduct.core.sublist.subscription cimport (
    Subscription, close_claims, framing_of, subscription_new
)
from subduct.core.sublist.trie cimport MAX_TOKENS

cdef enum:
    MAX_VERB_BYTES = 8
    MAX_ROUTED_ACCOUNTS = 1 << 15  # Routes add none beyond these, which leaves room for reloads.
    MAX_FRAME_SID_DIGITS = 18


cdef void input_received(Shard* shard, Connection* connection, Span data) noexcept nogil:
    """SLACK bytes beyond the data must be readable."""
    cdef size_t used = 0
    cdef uint64_t published, delivered
    note_route_alive(shard, connection)
    if not is_paused(connection):
        receive_handoffs(shard)
        published, delivered = shard.counters.messages_in, shard.counters.messages_out
        data = finish_partial(shard, connection, data)
        used = consume(shard, connection, data)
        if shard.counters.messages_in != published:
            delivered = shard.counters.messages_out - delivered
            connection.input.fan_out = delivered // (shard.counters.messages_in - published)
    if connection.life.phase == OPEN and used < data.size:
        buffer_append(&connection.input.partial, span(data.at + used, data.size - used))


cdef size_t consume(Shard* shard, Connection* connection, Span data) noexcept nogil:
    """Carries out whole operations until the connection pauses or ends. Returns the bytes used."""
    cdef Operation operation
    cdef Verb verb
    cdef size_t used = 0
    cdef bint is_strict = connection.options.verbose or connection.options.pedantic
    if connection.auth.must_log_in and data.size and is_running(connection):
        # Only CONNECT starts with a C, and parsing stops behind it until the login is checked.
        if data.at[0] != c'C' and data.at[0] != c'c':
            write_line(shard, connection, b"-ERR 'Authorization Violation'\r\n")
            close_connection(shard, connection, REASON_NOT_LOGGED_IN)
    while used < data.size and is_running(connection):
        if shard.switches.fast_parser and not (is_strict or shard.settings.tracing):
            used += publish_fast(shard, connection, span(data.at + used, data.size - used))
            if used == data.size or not is_running(connection):
                break
        verb = parse(span(data.at + used, data.size - used), &connection.grammar, &operation)
        if verb == INCOMPLETE:
            connection.input.needed = operation.size
            break
        if shard.settings.tracing and verb < INCOMPLETE and not connection.input.is_traced:
            trace(shard, connection, True, span(data.at + used, operation.size))
        if connection.grammar.is_route and verb in (PUB, SUB):
            verb = enter_account(shard, connection, verb, operation.account)
        if verb != PUB:
            perform(shard, connection, verb, &operation)
        else:
            publish_one(shard, connection, &operation, &connection.input.partial)
        connection.input.is_traced = connection.stall.is_stalled and shard.settings.tracing
        if connection.stall.is_stalled:
            break
        used += operation.size
    return used


cdef Verb enter_account(Shard* shard, Connection* route, Verb verb, Span name) noexcept nogil:
    """Interest in an unknown account is kept, since a reload may yet bring that account."""
    cdef Account* account = route.account
    if not equal(name, name_of(account)):
        account = find_account(&shard.router.accounts, name, MAX_ROUTED_ACCOUNTS * (verb == SUB))
    if not account:
        return IGNORED
    route.account = account
    return verb


cdef Span finish_partial(Shard* shard, Connection* connection, Span data) noexcept nogil:
    """Copies no more than the operation that was cut short needs. Returns the rest of the data.

    So `partial` holds one operation, and a large PUB can take it over as its payload's block.
    """
    cdef Input* state = &connection.input
    cdef Buffer* partial = &state.partial
    cdef const char* newline = NULL
    cdef size_t take, before = partial.size, max_line = connection.grammar.max_line
    while partial.size and data.size and is_running(connection):
        if state.needed:
            take = min(state.needed - partial.size, data.size)
            buffer_reserve(partial, state.needed + 1 - partial.size)  # Once, for all of it.
        else:
            newline = <const char*>memchr(data.at, c'\n', data.size)
            take = newline + 1 - data.at if newline else data.size
        buffer_append(partial, span(data.at, take))
        data = span(data.at + take, data.size - take)
        if not (state.needed or newline) and MAX_VERB_BYTES < before <= partial.size <= max_line:
            break  # More of a line whose verb is known. To parse it again would be quadratic.
        if partial.size >= state.needed and consume(shard, connection, buffer_span(partial)):
            buffer_free(partial)
    return data


cdef void input_ended(Shard* shard, Connection* connection) noexcept nogil:
    """What a client sent before it hung up is carried out first, even if that has to wait."""
    connection.input.hung_up = True
    mark_dirty(shard, connection)
    if is_paused(connection):
        return
    if connection.session and connection.session.queue.first:
        stall(shard, connection)
    elif connection.wrapping and connection.wrapping.tls and connection.wrapping.tls.is_broken:
        close_connection(shard, connection, REASON_BAD_RECORD)
    else:
        close_connection(shard, connection, REASON_CLIENT_CLOSED)


cdef void resume_input(Shard* shard, Connection* connection) noexcept nogil:
    """After the control plane's answer, or a stall."""
    cdef Buffer held = buffer_take(&connection.input.partial)
    connection.input.awaits_answer = False
    end_stall(connection)
    mark_dirty(shard, connection)
    input_received(shard, connection, buffer_span(&held))
    buffer_free(&held)
    if connection.input.hung_up:
        input_ended(shard, connection)


cdef void perform(
    Shard* shard, Connection* connection, Verb verb, Operation* operation
) noexcept nogil:
    """Every operation but PUB."""
    cdef Mailbox* events = &shard.router.client_events
    cdef Span text = operation.message.payload
    if verb in (SUB, UNSUB) and must_wait_for_routes(shard, connection):
        stall(shard, connection)
    elif verb == SUB:
        note_input(shard, connection)
        subscribe(shard, connection, operation)
    elif verb == UNSUB:
        note_input(shard, connection)
        unsubscribe(shard, connection, operation)
    elif verb == PING:
        answer_ping(shard, connection)
    elif verb == PONG:
        pong_received(shard, connection)
    elif verb == CONNECT or verb == INFO:
        connection.input.awaits_answer = True
        mark_dirty(shard, connection)
        report_within(shard, 0, event_for(EVENT_CONNECT_OR_INFO, connection.client), text)
    elif verb == ERR:
        post_event(events, event_for(EVENT_PEER_ERROR, connection.client), text)
        close_connection(shard, connection, REASON_PEER_ERROR)
    elif verb != IGNORED:
        close_for_error(shard, connection, verb)


cdef inline bint must_wait_for_routes(Shard* shard, Connection* connection) noexcept nogil:
    return atomic_get(&shard.router.congested_routes) and not connection.grammar.is_route


cdef void subscribe(Shard* shard, Connection* connection, Operation* operation) noexcept nogil:
    cdef Span subject = operation.message.subject
    cdef bint is_route = connection.grammar.is_route
    if has_max_subscriptions(shard, connection):
        end_spent_subscriptions(shard, connection)
    if not (is_route or authorize_subscribe(shard, connection, subject, operation.queue)):
        return
    cdef Subscription* known = find_unless_spent(shard, connection, operation.sid)
    if known:
        atomic_set(&known.weight, operation.number)
    elif is_valid_subject(subject, True) and (not is_route or count_tokens(subject) <= MAX_TOKENS):
        add_subscription(shard, connection, operation)
    elif not is_route:  # A node would close the route for any -ERR.
        write_line(shard, connection, b"-ERR 'Invalid Subject'\r\n")
        return
    acknowledge(shard, connection)


cdef void add_subscription(Shard* shard, Connection* connection, Operation* sub) noexcept nogil:
    cdef Session* session = connection.session
    cdef uint64_t sid = 0
    cdef bint is_bound = session != NULL and session.path.address_size != 0
    cdef bint by_datagram = is_bound and read_frame_sid(sub.sid, &sid)
    if by_datagram and session.features & FRAME_RELIABLE and sid >> 32:
        by_datagram = False
    cdef Subscription* made = subscription_new(
        sub.message.subject, sub.queue, sub.sid, by_datagram, 0
    )
    made.weight, made.since_ns = sub.number, exact_time_ns(shard)
    made.needs_checks = update_filter(connection.auth.permissions, made)
    if by_datagram:
        framing_of(made).sid, made.features = sid, session.features
        made.offloadable = not session.is_local
    elif connection.cut_through:
        made.is_early = sub.sid.size <= MAX_SID_BYTES
    start_subscription(shard, connection, made)


cdef bint read_frame_sid(Span sid, uint64_t* number) noexcept nogil:
    """Whether the sid can stand in a frame and come back as the same text."""
    cdef size_t at
    if sid.size > MAX_FRAME_SID_DIGITS or (sid.size > 1 and sid.at[0] == c'0'):
        return False
    for at in range(sid.size):
        if not c'0' <= sid.at[at] <= c'9':
            return False
        number[0] = number[0] * 10 + (sid.at[at] - c'0')
    return True


cdef void unsubscribe(Shard* shard, Connection* connection, Operation* operation) noexcept nogil:
    """A queue member first gets all that was claimed for it, so a PONG comes behind those too."""
    cdef Subscription* subscription = find_unless_spent(shard, connection, operation.sid)
    cdef bint has_count = operation.number > 0
    if subscription:
        stop_early_delivery(shard, connection)
        if has_count:
            withdraw_shadows(shard, connection, subscription)
            router_set_limit(shard.router, subscription, operation.number)
        if subscription.queue_size and awaits_messages(shard, subscription, has_count):
            stall(shard, connection)
            return
        if has_count:
            end_if_at_limit(shard, subscription)
        else:
            end_subscription(shard, subscription)
    acknowledge(shard, connection)


cdef bint awaits_messages(Shard* shard, Subscription* member, bint has_count) noexcept nogil:
    """Whether a queue member that is to end now has messages on their way from other workers."""
    cdef uint64_t claimed = atomic_add64(&member.claimed, 0)  # A full barrier, behind the limit.
    if has_count and not is_spent(&shard.router.offload, member, claimed):
        return False
    return not close_claims(member)


cdef void answer_ping(Shard* shard, Connection* connection) noexcept nogil:
    if connection.grammar.is_route:
        flush_route_interest(shard)
        if output_size(&connection.output) > shard.settings.max_pending:
            return  # A route that sends PINGs is never cut off, so PONGs must not pile up.
    send_pong(shard, connection)


cdef void close_for_error(Shard* shard, Connection* connection, Verb fault) noexcept nogil:
    """Uses nats-server's words. Like nats-server, it says nothing of bad arguments."""
    cdef Reason reason = REASON_PROTOCOL_VIOLATION
    if fault == UNKNOWN_OPERATION:
        write_line(shard, connection, b"-ERR 'Unknown Protocol Operation'\r\n")
    elif fault == LINE_TOO_LONG:
        write_line(shard, connection, b"-ERR 'maximum control line exceeded'\r\n")
        reason = REASON_LINE_TOO_LONG
    elif fault == PAYLOAD_TOO_LARGE:
        write_line(shard, connection, b"-ERR 'Maximum Payload Violation'\r\n")
        reason = REASON_PAYLOAD_TOO_LARGE
    close_connection(shard, connection, reason)
