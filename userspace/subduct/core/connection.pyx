"""A connection's life and its output."""

from libc.errno cimport EAGAIN, EINTR
from libc.stdlib cimport free
from posix.unistd cimport close

from subduct.core.buffer cimport Buffer, buffer_free, buffer_span
from subduct.core.fair_queue cimport drop_queue
from subduct.core.journal cimport SLOW_CONSUMER, report_closed
from subduct.core.native cimport SHUT_WR, allocate, atomic_set_pointer, shutdown, traffic_counter
from subduct.core.output cimport (
    Piece,
    output_copy,
    output_drop,
    output_grow,
    output_seal,
    output_truncate,
)
from subduct.core.parser cimport client_grammar
from subduct.core.pressure cimport check_budget, far_behind, note_send, update_level
from subduct.core.requests cimport requests_free
from subduct.core.router cimport read_counter, router_end_session, router_remove
from subduct.core.span cimport put
from subduct.core.state cimport ENDED, LINGERING
from subduct.core.subscription cimport (
    LAGGING,
    Backlog,
    backlog_release,
    close_claims,
    subscription_release,
)
from subduct.core.survey cimport describe
from subduct.core.table cimport table_add, table_chain, table_list, table_remove
from subduct.core.tracing cimport trace

cdef enum:
    SUBSCRIPTIONS_REMEMBERED = 64  # of a connection that has closed
    # No stall stops a message that is with its publisher's worker, in a mailbox or being delivered.
    MESSAGES_UNDER_WAY = 3


cdef Connection* open_connection(
    Shard* shard, uint32_t client, int fd, int reader_fd
) noexcept nogil:
    cdef Connection* connection = <Connection*>allocate(sizeof(Connection))
    connection.client = client
    connection.fd = fd
    connection.pressure.reader_fd = reader_fd
    connection.pressure.backlog = <Backlog*>allocate(sizeof(Backlog))
    connection.pressure.backlog.references = 1
    connection.grammar = client_grammar(shard.limits.max_control_line, shard.limits.max_payload)
    connection.active_ms = shard.now_ms
    # What nats-server assumes of a client that has sent no CONNECT.
    connection.options.verbose = connection.options.pedantic = connection.options.echo = True
    table_add(&shard.connections, &connection.by_client, client // shard.peer_count)
    mark_dirty(shard, connection)
    return connection


cdef Connection* find_connection(Shard* shard, uint32_t client) noexcept nogil:
    cdef Connection* connection = <Connection*>table_chain(
        &shard.connections, client // shard.peer_count
    )
    while connection and connection.client != client:
        connection = <Connection*>connection.by_client.next
    return connection


cdef void end_subscription(Shard* shard, Subscription* subscription) noexcept nogil:
    cdef Connection* connection = <Connection*>subscription.connection
    cdef traffic_counter by_kernel = read_counter(shard.view.routing, subscription.counter_slot)
    connection.traffic.messages_out += by_kernel.messages
    connection.traffic.bytes_out += by_kernel.bytes
    close_claims(subscription)
    table_remove(&connection.subscriptions, &subscription.by_sid)
    subscription.connection = NULL
    atomic_set_pointer(<void**>&subscription.filter, NULL)  # A stale match may outlive the rights.
    router_remove(shard.view.routing, subscription)
    subscription_release(subscription)


cdef void leave(Shard* shard, Connection* connection, Reason reason, bint lingering) noexcept nogil:
    """Takes the client out of all routing, the kernel's included."""
    cdef Buffer figures = Buffer(NULL, 0, 0)
    describe(shard, connection, SUBSCRIPTIONS_REMEMBERED, &figures)
    cdef Subscription** subscriptions = <Subscription**>table_list(&connection.subscriptions)
    cdef size_t index, count = connection.subscriptions.count
    for index in range(count):
        end_subscription(shard, subscriptions[index])
    free(subscriptions)
    report_closed(
        &shard.view.routing.client_journal,
        connection.client,
        reason,
        lingering,
        buffer_span(&figures),
    )
    buffer_free(&figures)
    update_level(shard, connection, output_size(&connection.output))
    if connection.session:
        drop_queue(shard, &connection.session.queue)
        router_end_session(shard.view.routing, connection.client, connection.session.counter_slot)


cdef void close_connection(Shard* shard, Connection* connection, Reason reason) noexcept nogil:
    """Closes the socket once the output has been sent."""
    if connection.phase == OPEN:
        connection.phase = LINGERING
        leave(shard, connection, reason, output_size(&connection.output) != 0)
        mark_dirty(shard, connection)


cdef void abort_connection(Shard* shard, Connection* connection, Reason reason) noexcept nogil:
    cdef bint was_open = connection.phase == OPEN
    connection.phase = ENDED
    if was_open:
        leave(shard, connection, reason, False)
    mark_dirty(shard, connection)


cdef void cut_off(Shard* shard, Connection* connection, Reason reason) noexcept nogil:
    """Drops the backlog. A client that can take the news gets it behind a whole message."""
    shard.counters.slow_consumers += connection.phase == OPEN
    if connection.phase == OPEN and connection.options.takes_slow_consumer_error:
        connection.is_being_cut_off = True
        close_connection(shard, connection, reason)
    else:
        abort_connection(shard, connection, reason)


cdef void finish_cut_off(Shard* shard, Connection* connection) noexcept nogil:
    connection.is_being_cut_off = False
    output_truncate(&connection.output, &shard.spares)
    output_copy(&connection.output, &shard.spares, span_of_text(b"-ERR 'Slow Consumer'\r\n"))
    connection.progress_ms = 0  # It has another write deadline in which to read that.


cdef void drop_output(Shard* shard, Connection* connection) noexcept nogil:
    output_seal(&connection.output)
    output_drop(&connection.output, &shard.spares, connection.output.queued)


cdef void free_connection(Shard* shard, Connection* connection) noexcept nogil:
    """For the engine, once the connection has ended and the kernel holds none of its memory."""
    table_remove(&shard.connections, &connection.by_client)
    close(connection.fd)
    buffer_free(&connection.carry)
    buffer_free(&connection.news)
    buffer_free(&connection.stalled_message)
    backlog_release(connection.pressure.backlog)
    requests_free(connection.requests)
    drop_output(shard, connection)
    free(connection.session)
    free(connection)


cdef inline size_t bytes_under_way(Shard* shard) noexcept nogil:
    """What can still come once publishers are stalled, with the batches of other workers."""
    cdef size_t messages = <size_t>MESSAGES_UNDER_WAY * shard.peer_count * shard.limits.max_payload
    return messages + 2 * (shard.peer_count - 1) * far_behind(shard)


cdef bint grow_output(
    Shard* shard, Connection* connection, size_t size, size_t room
) noexcept nogil:
    cdef size_t pending = output_size(&connection.output) + size, limit = shard.limits.max_pending
    if connection.output.first:
        check_budget(shard)
    update_level(shard, connection, pending)
    cdef bint keeps_up = connection.pressure.level != LAGGING
    if pending > limit + keeps_up * bytes_under_way(shard) and not (
        keeps_up and connection.grammar.is_route
    ):
        cut_off(shard, connection, SLOW_CONSUMER)
        return False
    if room > output_room(&connection.output):
        output_grow(&connection.output, &shard.spares, room)
    mark_dirty(shard, connection)
    return True


cdef void write(Shard* shard, Connection* connection, Span text) noexcept nogil:
    if connection.phase != OPEN or not text.size:
        return
    if shard.tracing:
        trace(shard, connection, False, text)
    if make_room(shard, connection, text.size, text.size):
        connection.output.to = put(connection.output.to, text)


cdef size_t next_output(Shard* shard, Connection* connection, iovec* extents) noexcept nogil:
    """For the engine: fills in what to send now, and returns the number of extents."""
    if connection.sending:
        return 0
    if connection.is_being_cut_off:
        finish_cut_off(shard, connection)
    output_seal(&connection.output)
    cdef Piece* piece = connection.output.first
    if connection.phase == LINGERING and not piece:
        connection.phase = ENDED
    if connection.phase == ENDED or not piece:
        return 0
    cdef size_t count = 0
    while piece and count < (MOST_EXTENTS if shard.switches.coalescing else 1):
        extents[count] = iovec(<void*>piece.text.at, piece.text.size)
        piece = piece.next
        count += 1
    shard.counters.writes += 1
    return count


cdef void output_sent(Shard* shard, Connection* connection, ssize_t result) noexcept nogil:
    """For the engine, with the bytes that went, or -errno. An error drops only the output.

    A client may publish and leave without reading. What it published is still in the socket, and
    the read that finds the end of that closes the connection.
    """
    if result > 0:
        output_drop(&connection.output, &shard.spares, result)
    elif result != -EAGAIN and result != -EINTR:
        drop_output(shard, connection)
        shutdown(connection.fd, SHUT_WR)  # Should it still be there, it sees an end and no gap.
    note_send(shard, connection, max(result, 0))
    update_level(shard, connection, output_size(&connection.output))
