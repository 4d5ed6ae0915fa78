"""From a subscription of this worker's to its client's output. `deliver` is the way in."""

from libc.stdint cimport int64_t, uint64_t

from subduct.core.auth.permissions cimport Permissions, shares_verdict, verdict_prefix
from subduct.core.auth.replies cimport allow_reply
from subduct.core.base.buffer cimport Buffer, buffer_free, buffer_span
from subduct.core.base.intrinsics cimport unlikely
from subduct.core.base.output cimport output_seal, output_size
from subduct.core.base.span cimport SLACK, put, span
from subduct.core.broker.frames cimport add_to_frame, copy_frame
from subduct.core.broker.routes cimport forward_to_route
from subduct.core.protocol.encoder cimport (
    PADDED_SID, begin_msg, can_copy_pubs, copy_as_msgs, finish_message, msg_line_size, msgs_size
)
from subduct.core.protocol.frame cimport (
    FRAME_AFTER_STREAM, FRAME_FIRST, FRAME_MAX_BYTES, FRAME_PUB, FRAME_REPAIR, address_to,
    frame_header, frame_reply, frame_size, frame_trailer, trailer_of
)
from subduct.core.protocol.message cimport NO_VERDICT, single_message
from subduct.core.protocol.transform cimport transform_subject
from subduct.core.shard.authorization cimport is_readable
from subduct.core.shard.backlog cimport add_unthrottled, drops_frames
from subduct.core.shard.connection cimport count_output, make_room, trace_delivery
from subduct.core.shard.limits cimport end_if_at_limit, may_deliver
from subduct.core.shard.state cimport exact_time_ns
from subduct.core.sublist.cache cimport CacheEntry
from subduct.core.sublist.sublist cimport Space, SublistView, find_in_l1, subject_hash
from subduct.core.sublist.subscription cimport (
    SHADOW, counted_as, framing_of, renaming_of, shadow_of, sid_of
)


cdef uint32_t deliver(Shard* shard, Subscription* subscription, const Batch* batch) noexcept nogil:
    """Returns the index after the last message that the subscription took, or 0.

    It took every request before that one too, because a subscription can only run out, and the
    requests of a batch all have one subject.
    """
    if subscription.is_remote:
        return forward_to_route(shard, subscription, batch, span(NULL, 0))
    if unlikely(subscription.kind == SHADOW):
        return deliver_imported(shard, subscription, batch)
    cdef Connection* connection = <Connection*>subscription.connection
    if (
        connection
        and not (subscription.limit or subscription.by_datagram or shard.settings.tracing)
        and can_copy(connection, subscription, batch)
        and shard.switches.coalescing
        and (not subscription.needs_checks or passes_checks(shard, connection, subscription, batch))
    ):
        count_output(shard, connection, batch.count, batch.payload_size)
        subscription.delivered += batch.count
        write_batch(shard, connection, sid_of(subscription), batch)
        return batch.count
    cdef Batch single
    cdef uint32_t index, taken = 0
    for index in range(batch.count):
        single = single_message(batch, index)
        if deliver_one(shard, subscription, &single):
            taken = index + 1
    return taken


cdef uint32_t deliver_imported(
    Shard* shard, Subscription* shadow, const Batch* batch
) noexcept nogil:
    """As in nats-server, what came from a service import is not exported as a stream."""
    cdef Batch single
    cdef uint32_t index, taken = 0
    if batch.is_imported:
        return 0
    if not renaming_of(shadow).size:
        return deliver(shard, shadow_of(shadow).parent, batch)
    for index in range(batch.count):
        single = single_message(batch, index)
        if deliver_to_parent(shard, shadow, &single):
            taken = index + 1
    return taken


cdef bint deliver_to_parent(Shard* shard, Subscription* shadow, const Batch* single) noexcept nogil:
    cdef Subscription* parent = shadow_of(shadow).parent
    cdef Buffer subject = Buffer(NULL, 0, 0)
    cdef Message message = single.messages[0]
    cdef Batch renamed = single[0]
    if renaming_of(shadow).size:
        transform_subject(renaming_of(shadow), message.subject, 0, &subject)
        message.subject = buffer_span(&subject)
        renamed.messages, renamed.pub_size, renamed.by_stream = &message, 0, True
    cdef bint is_delivered = deliver_one(shard, parent, &renamed)
    buffer_free(&subject)
    return is_delivered


cdef bint passes_checks(
    Shard* shard, Connection* reader, Subscription* subscription, const Batch* batch
) noexcept nogil:
    """Whether the whole batch may be read, and has no request whose reply must be allowed."""
    cdef const Permissions* permissions = <Permissions*>subscription.filter
    cdef const Message* message
    cdef Span prefix = span(NULL, 0)
    if reader.auth.replies and batch.has_requests:
        return False
    if not permissions or batch.may_read == permissions.serial:
        return True
    cdef SublistView* view = &shard.sublist
    cdef Space* space = &reader.account.space
    cdef uint64_t hash
    cdef CacheEntry* entry
    for message in batch.messages[:1 if batch.has_one_subject else batch.count]:
        if not shares_verdict(&permissions.subscribe, message.subject, prefix):
            if not is_readable(subscription, message.subject):
                return False
            prefix = verdict_prefix(&permissions.subscribe, message.subject)
        if batch.may_read == NO_VERDICT:
            hash = subject_hash(view, space, message.subject)
            entry = find_in_l1(view, space, message.subject, hash)
            if entry:
                entry.may_read = permissions.serial
    return True


cdef inline bint can_copy(
    const Connection* reader, const Subscription* subscription, const Batch* batch
) noexcept nogil:
    return can_copy_pubs(batch, reader.options.headers) and subscription.sid_size < PADDED_SID


cdef inline void write_batch(
    Shard* shard, Connection* connection, Span sid, const Batch* batch
) noexcept nogil:
    cdef size_t size = msgs_size(batch, sid)
    if make_room(shard, connection, size, size + SLACK):
        copy_as_msgs(&connection.output, batch, sid)


cdef bint deliver_one(Shard* shard, Subscription* subscription, const Batch* single) noexcept nogil:
    """The general path. Returns whether the subscription took the message."""
    cdef Connection* connection = <Connection*>subscription.connection
    cdef const Message* message = single.messages
    cdef Span sid_and_space
    if not connection or not is_readable(subscription, message.subject):
        return False
    if subscription.limit and not may_deliver(shard, subscription, 1):
        return False
    if connection.auth.replies and message.reply.size:
        shard.counters.forgotten_requests += allow_reply(
            connection.auth.replies, connection.auth.permissions, message.reply, shard.now_ms
        )
    if shard.settings.tracing:
        sid_and_space = span(sid_of(subscription).at, subscription.sid_size + 1)
        trace_delivery(shard, connection, span(b"MSG", 3), message, sid_and_space)
    cdef size_t stripped = 0 if connection.options.headers else message.header_size
    subscription.delivered += 1
    if send_one(shard, connection, subscription, single):
        count_output(shard, connection, 1, message.payload.size - stripped)
    if subscription.limit and subscription.connection:
        end_if_at_limit(shard, subscription)
    return True


cdef inline bint send_one(
    Shard* shard, Connection* connection, Subscription* subscription, const Batch* single
) noexcept nogil:
    """Sends it in a frame if it can, and else by TCP. Returns False if it was dropped."""
    if subscription.by_datagram and not single.by_stream:
        if add_to_frame(shard, connection.session, subscription, single):
            return True
    if single.publisher and drops_frames(shard, connection):
        shard.drops.backlog_full += 1
        return False
    cdef size_t before = output_size(&connection.output)
    if can_copy(connection, subscription, single):
        write_batch(shard, connection, sid_of(subscription), single)
    else:
        write_msg(shard, connection, sid_of(subscription), single.messages, single.block)
    if single.publisher:
        add_unthrottled(connection, output_size(&connection.output) - before)
    if not shard.switches.coalescing:
        output_seal(&connection.output)
    return True


cdef void write_msg(
    Shard* shard, Connection* connection, Span sid, const Message* message, Block* block
) noexcept nogil:
    cdef size_t line_size = msg_line_size(message, sid)
    cdef bint headers = connection.options.headers
    cdef char* to
    if make_room(shard, connection, line_size + message.payload.size, line_size):
        to = begin_msg(connection.output.to, message, sid, headers)
        finish_message(&connection.output, &shard.blocks, to, message, headers, block)


cdef void deliver_frame(
    Shard* shard, Subscription* subscription, Span frame, uint32_t total
) noexcept nogil:
    """Sends a reliable frame whole, to a subscription that will acknowledge it.

    A last repair, or a frame too long for the path, goes by TCP, as the payload of a MSG for sid 0.
    """
    cdef Connection* connection = <Connection*>subscription.connection
    cdef const frame_header* sent = <const frame_header*>frame.at
    cdef int64_t since_ns = subscription.since_ns
    if not connection:
        return
    subscription = counted_as(subscription)
    if subscription.limit and not sent.flags & FRAME_REPAIR:
        if not may_deliver(shard, subscription, sent.count):
            return
    cdef char[FRAME_MAX_BYTES + SLACK] wrapped
    cdef bint fits = frame.size <= connection.session.path.max_frame and sent.kind == FRAME_PUB
    cdef frame_header* header = <frame_header*>wrapped
    if fits:
        header = <frame_header*>copy_frame(shard, connection.session, frame)
    else:
        put(wrapped, frame)
        header.flags &= ~FRAME_AFTER_STREAM  # It has its place in the stream.
    address_to(header, framing_of(subscription).sid | <uint64_t>total << 32)
    header.flags &= ~FRAME_FIRST
    if since_ns > exact_time_ns(shard) - trailer_of(frame).previous_age_us * 1000LL:
        header.flags |= FRAME_FIRST
    cdef Span reply = frame_reply(header)
    if connection.auth.replies and reply.size:
        for _ in range(header.count):
            shard.counters.forgotten_requests += allow_reply(
                connection.auth.replies, connection.auth.permissions, reply, shard.now_ms
            )
    cdef size_t bare_size = frame_size(header.subject_len + reply.size, header.count, 0)
    if not header.flags & FRAME_REPAIR:
        subscription.delivered += header.count
        count_output(
            shard, connection, header.count, frame.size - bare_size - sizeof(frame_trailer)
        )
    cdef Message message = Message(span(b"_", 1), span(NULL, 0), span(wrapped, frame.size), 0, 0)
    if not fits:
        write_msg(shard, connection, span(b"0", 1), &message, NULL)
    if subscription.limit and subscription.connection:
        end_if_at_limit(shard, subscription)


cdef bint deliver_claimed(Shard* shard, Subscription* member, const Batch* single) noexcept nogil:
    """For a message that some worker has claimed for this queue member."""
    cdef bint is_delivered
    if unlikely(member.kind == SHADOW):
        is_delivered = deliver_to_parent(shard, member, single)
    else:
        is_delivered = deliver_one(shard, member, single)
    member = counted_as(member)
    member.arrived += 1
    if member.limit and member.connection:
        end_if_at_limit(shard, member)
    return is_delivered
