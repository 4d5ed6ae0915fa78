"""What goes out on the routes to other nodes: this node's interest, and messages."""

from libc.string cimport memchr

from subduct.core.base.block cimport Block
from subduct.core.base.buffer cimport Buffer, buffer_append, buffer_free, buffer_push, buffer_span
from subduct.core.base.linux cimport pthread_mutex_lock, pthread_mutex_unlock
from subduct.core.base.mailbox cimport mailbox_take
from subduct.core.base.output cimport output_size
from subduct.core.base.span cimport SLACK
from subduct.core.protocol.encoder cimport (
    begin_rmsg, can_copy_pubs, copy_as_rmsgs, finish_message, rmsg_line_size, rmsgs_size
)
from subduct.core.protocol.message cimport Message
from subduct.core.protocol.parser cimport MAX_ROUTE_LINE
from subduct.core.router.accounts cimport name_of
from subduct.core.router.route_interest cimport RouteInterest, all_route_interest
from subduct.core.router.state cimport account_of
from subduct.core.shard.backlog cimport add_unthrottled, drops_frames
from subduct.core.shard.connection cimport (
    count_output, find_connection, make_room, trace_delivery, write
)
from subduct.core.shard.state cimport OPEN
from subduct.core.sublist.subscription cimport queue_of


cdef void write_interest(Shard* shard, Buffer lines) noexcept nogil:
    """Writes to every route, forgets those that have ended, and frees the lines."""
    cdef uint32_t* ids = <uint32_t*>shard.routes.ids.data
    cdef Connection* route
    cdef size_t index, kept = 0
    for index in range(shard.routes.ids.size // sizeof(uint32_t)):
        route = find_connection(shard, ids[index])
        if route:
            add_unthrottled(route, lines.size)
            write(shard, route, buffer_span(&lines))
            ids[kept] = ids[index]
            kept += 1
    shard.routes.ids.size = kept * sizeof(uint32_t)
    buffer_free(&lines)


cdef void send_route_interest(Shard* shard) noexcept nogil:
    write_interest(shard, mailbox_take(&shard.mail.route_interest))


cdef void open_route(Shard* shard, Connection* route) noexcept nogil:
    """Sends a new route all of this node's interest, and from then on each change."""
    cdef RouteInterest* interest = &shard.router.route_interest
    pthread_mutex_lock(&shard.router.lock.mutex)
    if not shard.routes.ids.data:
        interest.readers[interest.reader_count] = &shard.mail.route_interest
        interest.reader_count += 1
    cdef Buffer earlier = mailbox_take(&shard.mail.route_interest)
    cdef Buffer everything = all_route_interest(interest)
    pthread_mutex_unlock(&shard.router.lock.mutex)
    write_interest(shard, earlier)
    buffer_push(&shard.routes.ids, &route.client, sizeof(route.client))
    write(shard, route, buffer_span(&everything))
    buffer_free(&everything)


cdef inline bint has_cr(Span word) noexcept nogil:
    """nats-server would cut the word there, and so take another subject than was permitted."""
    return word.size and memchr(word.at, c'\r', word.size) != NULL


cdef void write_rmsg(
    Shard* shard, Connection* route, Span account, const Message* message, Span queues, Block* block
) noexcept nogil:
    cdef size_t line_size = rmsg_line_size(message, account, queues)
    if line_size > MAX_ROUTE_LINE or has_cr(message.subject) or has_cr(message.reply):
        shard.counters.unroutable += 1
        return
    if not make_room(shard, route, line_size + message.payload.size, line_size):
        return
    cdef char* to = begin_rmsg(route.output.to, message, account, queues, route.options.headers)
    finish_message(&route.output, &shard.blocks, to, message, route.options.headers, block)
    cdef Buffer verb = Buffer(NULL, 0, 0)
    if shard.settings.tracing:
        buffer_push(&verb, b"RMSG ", 5)
        buffer_append(&verb, account)
        trace_delivery(shard, route, buffer_span(&verb), message, queues)
        buffer_free(&verb)


cdef uint32_t forward_to_route(
    Shard* shard, const Subscription* remote, const Batch* batch, Span queues
) noexcept nogil:
    """For the other node's plain subscriptions, and for the groups in `queues`.

    It goes by the route's id, since `remote` may stand for several, and have ended before them.
    """
    flush_route_interest(shard)
    cdef Connection* route = find_connection(shard, remote.client)
    cdef Span account = name_of(account_of(shard.router, remote))
    cdef size_t size = rmsgs_size(batch, account)
    cdef const Message* message
    if not route or route.life.phase != OPEN:
        return 0
    if batch.publisher and drops_frames(shard, route):
        shard.drops.backlog_full += batch.count
        return batch.count
    cdef size_t before = output_size(&route.output)
    if can_copy_pubs(batch, route.options.headers) and not (queues.size or shard.settings.tracing):
        if make_room(shard, route, size, size + SLACK):
            copy_as_rmsgs(&route.output, batch, account)
    else:
        for message in batch.messages[:batch.count]:
            if route.life.phase == OPEN:
                write_rmsg(shard, route, account, message, queues, <Block*>batch.block)
    if batch.publisher:
        add_unthrottled(route, output_size(&route.output) - before)
    count_output(shard, route, batch.count, batch.payload_size)
    return batch.count


cdef void forward_to_groups(
    Shard* shard, Subscription* remote, const Batch* single, bint is_last
) noexcept nogil:
    """Gathers the queue groups of one node that a message is for. With the last, sends it."""
    if shard.routes.queues.size + remote.queue_size > MAX_ROUTE_LINE // 2:
        shard.counters.unroutable += 1
    elif remote.queue_size:
        buffer_append(&shard.routes.queues, queue_of(remote))
        buffer_push(&shard.routes.queues, b" ", 1)
    if is_last:
        forward_to_route(shard, remote, single, buffer_span(&shard.routes.queues))
        shard.routes.queues.size = 0
