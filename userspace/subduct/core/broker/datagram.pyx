"""Checks frames from clients and routes them. The BPF programs must agree with this file."""

from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.stdlib cimport free

from subduct.core.auth.permissions cimport may_publish
from subduct.core.base.intrinsics cimport allocate
from subduct.core.base.span cimport equal, has_blank, span
from subduct.core.broker.forwarding cimport forward_batch
from subduct.core.broker.frame_batch cimport forward_whole, unpack
from subduct.core.broker.frames cimport forward_ack, send_control_frame
from subduct.core.broker.handoff cimport (
    begin_batch, hand_off_ack, post_handoffs, receive_handoffs
)
from subduct.core.broker.input cimport close_for_error
from subduct.core.broker.offers cimport offer
from subduct.core.broker.publish cimport report_no_responders
from subduct.core.broker.queue_groups cimport offer_to_groups
from subduct.core.broker.reliable cimport route_reliable_frame
from subduct.core.protocol.frame cimport (
    FRAME_ACK, FRAME_HELLO, FRAME_LAST_REPAIR, FRAME_MAX_ACK_BYTES, FRAME_MAX_PAYLOADS, FRAME_PING,
    FRAME_PONG, FRAME_PROOF, FRAME_PUB, FRAME_READY, FRAME_RELIABLE, FRAME_REPAIR, flags_are_valid,
    frame_header, frame_reply, frame_subject, has_secret, header_of, lengths_add_up
)
from subduct.core.protocol.message cimport Batch, Message, single_message
from subduct.core.protocol.parser cimport PAYLOAD_TOO_LARGE
from subduct.core.protocol.subjects cimport is_reserved_reply
from subduct.core.router.event_queue cimport EVENT_HANDSHAKE, Event, event_for, post_event
from subduct.core.router.router cimport router_open_session
from subduct.core.shard.authorization cimport authorize_publish
from subduct.core.shard.connection cimport count_input, find_connection, match_published
from subduct.core.shard.fair_queue cimport (
    WORK_PER_ROUND, charge_work, may_work, queue_for_turn, renew_work, take_queued, trim_queue,
    work_done
)
from subduct.core.shard.state cimport OPEN, FairQueue, FrameQueue, QueuedFrame
from subduct.core.sublist.match cimport Match
from subduct.core.sublist.subscription cimport Subscription

cdef enum:
    MAX_HANDSHAKES = 64  # for each session, as each costs the control plane some work


cdef void open_session(Shard* shard, Connection* client, const Session* given) noexcept nogil:
    """Takes the secret, the features, the token and `is_local` from `given`."""
    client.session = <Session*>allocate(sizeof(Session))
    client.session[0] = given[0]
    client.session.handshakes_left = MAX_HANDSHAKES
    if not given.is_local:
        client.session.counter_slot = router_open_session(shard.router)


cdef void bind_session(Shard* shard, Session* session, const DatagramPath* path) noexcept nogil:
    session.path = path[0]
    send_control_frame(shard, session, FRAME_READY, 0)


cdef void datagram_received(Shard* shard, Span source, Span frame, bint truncated) noexcept nogil:
    cdef const frame_header* header = header_of(frame)
    shard.counters.frames_in += 1
    if truncated or not header or not is_well_formed(header, frame.size):
        shard.drops.malformed += 1
        return
    cdef Connection* sender = find_connection(shard, header.publisher)
    if not sender or sender.life.phase != OPEN or sender.input.hung_up or not sender.session:
        shard.drops.unknown_session += 1
        return
    cdef Session* session = sender.session
    if not (is_served(shard, header) or has_secret(header, session.secret)):
        shard.drops.wrong_secret += 1
    elif not flags_are_valid(header.flags, session.features):
        shard.drops.malformed += 1
    elif header.kind == FRAME_HELLO or header.kind == FRAME_PROOF:
        report_handshake(shard, sender, header, source)
    elif not equal(source, span(<char*>&session.path.address, session.path.address_size)):
        shard.drops.wrong_address += 1
    elif shard.fair_queue.senders.size or not may_work(shard):
        queue_for_turn(shard, sender, frame)
    else:
        serve_frame(shard, sender, frame)


cdef bint is_well_formed(const frame_header* header, size_t size) noexcept nogil:
    if not lengths_add_up(header, size):
        return False
    if header.kind == FRAME_HELLO or header.kind == FRAME_PROOF or header.kind == FRAME_PING:
        return size == sizeof(frame_header) and not header.flags
    if header.kind == FRAME_ACK:
        return size <= FRAME_MAX_ACK_BYTES and header.count == 1 and not (
            header.flags or header.subject_len or header.reply_len
        )
    if header.kind != FRAME_PUB and not (
        header.kind == FRAME_LAST_REPAIR and header.flags & FRAME_REPAIR
    ):
        return False
    if not header.count or not header.subject_len:
        return False
    # A blank in a subject would let a frame write operations of its own into a TCP stream.
    return not (has_blank(frame_subject(header)) or has_blank(frame_reply(header)))


cdef inline bint is_served(Shard* shard, const frame_header* header) noexcept nogil:
    """Whether the kernel has sent the frame to its own receivers, and passed it up for the rest."""
    return has_secret(header, shard.router.offload.served_mark)


cdef void report_handshake(
    Shard* shard, Connection* sender, const frame_header* header, Span source
) noexcept nogil:
    if not sender.session.handshakes_left:
        shard.drops.too_many_handshakes += 1
        return
    sender.session.handshakes_left -= 1
    cdef Event event = event_for(EVENT_HANDSHAKE, sender.client)
    event.frame_kind, event.cookie = header.kind, header.sequence
    event.counter_slot = sender.session.counter_slot
    post_event(&shard.router.client_events, event, source)


cdef int64_t serve_frame(Shard* shard, Connection* sender, Span frame) noexcept nogil:
    """For a frame that has passed the checks. Returns the work that it took."""
    cdef const frame_header* header = <const frame_header*>frame.at
    receive_handoffs(shard)
    if header.kind == FRAME_PING or shard.peers.handoffs_are_due:
        post_handoffs(shard)  # Before the PONG, which may leave before the turn ends.
    cdef uint64_t before = work_done(shard)
    if header.kind == FRAME_PING:
        send_control_frame(shard, sender.session, FRAME_PONG, header.sequence)
    elif header.kind == FRAME_ACK:
        route_ack(shard, frame)
    else:
        publish_frame(shard, sender, frame, is_served(shard, header))
    return charge_work(shard, before)


cdef void route_ack(Shard* shard, Span frame) noexcept nogil:
    cdef size_t worker = <uint32_t>(<const frame_header*>frame.at).sequence % shard.peers.count
    if worker == shard.peers.own_index:
        forward_ack(shard, frame)
    else:
        hand_off_ack(shard, frame, worker)


cdef void publish_frame(Shard* shard, Connection* sender, Span frame, bint served) noexcept nogil:
    cdef Message[FRAME_MAX_PAYLOADS] messages
    cdef Batch single, batch = unpack(<const frame_header*>frame.at, sender, messages)
    cdef uint32_t index
    cdef bint may_publish_all = may_publish(sender.auth.permissions, messages[0].subject)
    for index in range(batch.count if batch.payload_size > sender.grammar.max_payload else 0):
        if messages[index].payload.size > sender.grammar.max_payload and not served:
            close_for_error(shard, sender, PAYLOAD_TOO_LARGE)
            return
    if (<const frame_header*>frame.at).flags & FRAME_RELIABLE:
        route_reliable_frame(shard, sender, frame, &batch, served)
        return
    count_input(shard, sender, batch.count, batch.payload_size)
    if may_publish_all and not is_reserved_reply(messages[0].reply):
        offer_frame(shard, sender, &batch, frame, served)
        return
    for index in range(batch.count):  # `allow_responses` may let the first few through.
        if not authorize_publish(shard, sender, &messages[index]):
            shard.drops.forbidden += 1
            return
        single = single_message(&batch, index)
        offer_frame(shard, sender, &single, span(NULL, 0), served)


cdef void offer_frame(
    Shard* shard, Connection* sender, const Batch* batch, Span frame, bint served
) noexcept nogil:
    """A frame that the kernel has served still goes to the plain subscriptions that it cannot."""
    cdef Match* match = match_published(shard, sender, batch.messages.subject)
    cdef Subscription* subscription
    cdef uint32_t taken = batch.count if served else 0
    cdef uint32_t count = match.plain_count
    if match.has_remote_members and not served:
        count = match.local_count
    shard.drops.no_interest += not (match.count or match.forwarder_count or served)
    begin_batch(shard)
    for subscription in match.subscriptions[:count]:
        if subscription.client == batch.skip_client or (served and subscription.offloadable):
            continue
        if forward_whole(shard, subscription, frame, batch):
            taken = batch.count
        else:
            taken = max(taken, offer(shard, match, subscription, batch))
    if match.group_count and not served:
        taken = max(taken, offer_to_groups(shard, match, batch))
    if match.forwarder_count:
        taken = max(taken, forward_batch(shard, sender, match, batch))
    report_no_responders(shard, sender, batch, taken)


cdef void serve_queued_frames(Shard* shard) noexcept nogil:
    """Comes once a turn, after its input."""
    cdef FairQueue* fair = &shard.fair_queue
    cdef uint32_t* ids = <uint32_t*>fair.senders.data
    cdef Connection* sender
    cdef size_t count = fair.senders.size // sizeof(uint32_t)
    while count and may_work(shard):
        if fair.next_sender >= count:
            fair.next_sender = 0
        sender = find_connection(shard, ids[fair.next_sender])
        if sender and serve_round(shard, sender):
            fair.next_sender += 1
        else:
            count -= 1
            ids[fair.next_sender] = ids[count]
    fair.senders.size = count * sizeof(uint32_t)
    renew_work(shard)


cdef bint serve_round(Shard* shard, Connection* sender) noexcept nogil:
    """Returns whether the sender has more frames waiting."""
    cdef FrameQueue* queue = &sender.session.queue
    cdef QueuedFrame* queued
    trim_queue(shard, queue)
    queue.deficit += WORK_PER_ROUND
    while queue.first and queue.deficit > 0:
        queued = take_queued(shard, queue)
        queue.deficit -= serve_frame(shard, sender, span(<char*>(queued + 1), queued.size))
        free(queued)
    return queue.first != NULL
