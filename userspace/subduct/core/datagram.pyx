"""Checks frames from clients and routes them. The BPF programs must agree with this file."""

from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.stdlib cimport free

from subduct.core.connection cimport count_input, count_output, find_connection
from subduct.core.delivery cimport offer
from subduct.core.exchange cimport catch_up, post_handoffs
from subduct.core.fair_queue cimport (
    WORK_OF_A_ROUND,
    may_work,
    queue_for_turn,
    renew_work,
    take_queued,
    trim_queue,
    work_done,
)
from subduct.core.framing cimport forward_frame, send_pong
from subduct.core.guard cimport lets_publish
from subduct.core.journal cimport report_handshake
from subduct.core.message cimport Message, Run, is_reserved_reply, one_of, run_of
from subduct.core.native cimport (
    FRAME_HELLO,
    FRAME_MAGIC,
    FRAME_MAX_PAYLOADS,
    FRAME_PING,
    FRAME_PROOF,
    FRAME_PUB,
    FRAME_VERSION,
    frame_header,
)
from subduct.core.operations cimport refuse
from subduct.core.parser cimport PAYLOAD_TOO_LARGE
from subduct.core.publishing cimport report_no_responders
from subduct.core.queues cimport offer_to_groups
from subduct.core.rights cimport may_publish
from subduct.core.span cimport equal, has_blank, load16, load32, load64, span
from subduct.core.state cimport (
    OPEN,
    Connection,
    FairQueue,
    FrameQueue,
    QueuedFrame,
    Session,
    skip_client,
)
from subduct.core.subscription cimport Match, Subscription
from subduct.core.view cimport lookup


cdef bint is_well_formed(Span frame) noexcept nogil:
    cdef const frame_header* header = <const frame_header*>frame.at
    if frame.size < sizeof(frame_header):
        return False
    if header.magic != FRAME_MAGIC or header.version != FRAME_VERSION or header.flags:
        return False
    if header.kind == FRAME_HELLO or header.kind == FRAME_PROOF or header.kind == FRAME_PING:
        return frame.size == sizeof(frame_header) and not (
            header.count or header.subject_len or header.reply_len
        )
    if header.kind != FRAME_PUB or not header.count or not header.subject_len:
        return False
    cdef Span subjects = span(<const char*>(header + 1), header.subject_len + header.reply_len)
    cdef size_t end = sizeof(frame_header) + subjects.size
    for _ in range(header.count):
        if end + 2 > frame.size:
            return False
        end += 2 + load16(frame.at + end)
    # A blank in a subject would let a frame write operations of its own into a TCP stream.
    return end == frame.size and not has_blank(subjects)


cdef Run unpack(const frame_header* header, Connection* sender, Message* messages) noexcept nogil:
    cdef Span subject = span(<const char*>(header + 1), header.subject_len)
    cdef Span reply = span(subject.at + subject.size, header.reply_len)
    cdef const char* length = reply.at + reply.size
    cdef uint32_t index
    for index in range(header.count):
        messages[index] = Message(subject, reply, span(length + 2, load16(length)), 0, 0)
        length += 2 + load16(length)
    cdef Run run = run_of(messages, header.count, skip_client(sender))
    run.publisher, run.sequence = header.publisher, header.sequence
    return run


cdef inline bint forward_whole(
    Shard* shard, Subscription* subscription, Span frame, const Run* run
) noexcept nogil:
    """Returns False if the subscription needs the frame's messages one by one."""
    if not subscription.by_datagram or subscription.worker != shard.index:
        return False
    cdef Connection* receiver = <Connection*>subscription.connection
    if subscription.limit or subscription.is_guarded or not receiver:
        return False
    if not 0 < frame.size <= receiver.session.path.max_frame:
        return False
    forward_frame(shard, receiver.session, frame, subscription.frame_sid)
    subscription.delivered += run.count
    count_output(shard, receiver, run.count, run.payload_size)
    return True


cdef void spread(
    Shard* shard, Connection* sender, const Run* run, Span frame, bint served
) noexcept nogil:
    """If the kernel has served the frame, only plain subscriptions with no counter_slot are left."""
    cdef Match* match = lookup(&shard.view, run.messages.subject)
    cdef Subscription* subscription
    cdef uint32_t taken = run.count if served else 0
    cdef uint32_t count = match.plain_count
    if match.has_remote_members and not served:
        count = match.local_count
    shard.drops.no_interest += not (match.count or served)
    shard.run_serial += 1
    for subscription in match.subscriptions[:count]:
        if subscription.client == run.skip_client or (served and subscription.counter_slot):
            continue
        if forward_whole(shard, subscription, frame, run):
            taken = run.count
        else:
            taken = max(taken, offer(shard, match, subscription, run))
    if match.group_count and not served:
        taken = max(taken, offer_to_groups(shard, match, run))
    report_no_responders(shard, sender, run, taken)


cdef void publish_frame(Shard* shard, Connection* sender, Span frame, bint served) noexcept nogil:
    cdef Message[FRAME_MAX_PAYLOADS] messages
    cdef Run one, run = unpack(<const frame_header*>frame.at, sender, messages)
    cdef uint32_t index
    for index in range(run.count if run.payload_size > sender.grammar.max_payload else 0):
        if messages[index].payload.size > sender.grammar.max_payload and not served:
            refuse(shard, sender, PAYLOAD_TOO_LARGE)
            return
    count_input(shard, sender, run.count, run.payload_size)
    if may_publish(sender.rights, messages[0].subject) and not is_reserved_reply(messages[0].reply):
        spread(shard, sender, &run, frame, served)
        return
    for index in range(run.count):  # The first few may be answers that it is entitled to.
        if not lets_publish(shard, sender, &messages[index]):
            shard.drops.forbidden += 1
            return
        one = one_of(&run, index)
        spread(shard, sender, &one, span(NULL, 0), served)


cdef inline bint bears(const frame_header* header, const char* secret) noexcept nogil:
    return not (header.secret_low ^ load32(secret)) | (header.secret_high ^ load64(secret + 4))


cdef int64_t serve_frame(Shard* shard, Connection* sender, Span frame) noexcept nogil:
    """A PING or a PUB that has passed the checks. Returns the work that it took."""
    cdef const frame_header* header = <const frame_header*>frame.at
    catch_up(shard)
    if header.kind == FRAME_PING or shard.handoffs_are_due:
        post_handoffs(shard)  # A full batch of frames leaves before the turn ends.
    cdef uint64_t before = work_done(shard)
    if header.kind == FRAME_PING:
        send_pong(shard, sender.session, header.sequence)
    else:
        publish_frame(shard, sender, frame, bears(header, shard.view.routing.served_mark))
    cdef int64_t work = max(<int64_t>(work_done(shard) - before), 1)
    shard.fair_queue.work_left -= work
    return work


cdef void datagram_received(Shard* shard, Span source, Span frame, bint truncated) noexcept nogil:
    shard.counters.frames_in += 1
    if truncated or not is_well_formed(frame):
        shard.drops.malformed += 1
        return
    cdef const frame_header* header = <const frame_header*>frame.at
    cdef Connection* sender = find_connection(shard, header.publisher)
    if not sender or sender.phase != OPEN or sender.hung_up or not sender.session:
        shard.drops.unknown_session += 1
        return
    cdef Session* session = sender.session
    if not (bears(header, shard.view.routing.served_mark) or bears(header, session.secret)):
        shard.drops.wrong_secret += 1
    elif header.kind == FRAME_HELLO or header.kind == FRAME_PROOF:
        if not session.handshakes_left:
            shard.drops.too_many_handshakes += 1
            return
        session.handshakes_left -= 1
        report_handshake(
            &shard.view.routing.client_journal,
            sender.client,
            header.kind,
            header.sequence,
            source,
            session.counter_slot,
        )
    elif not equal(source, span(<char*>&session.path.address, session.path.address_size)):
        shard.drops.wrong_address += 1
    elif shard.fair_queue.senders.size or not may_work(shard):
        queue_for_turn(shard, sender, frame)
    else:
        serve_frame(shard, sender, frame)


cdef bint serve_round(Shard* shard, Connection* sender) noexcept nogil:
    """Returns whether the sender has more frames waiting."""
    cdef FrameQueue* queue = &sender.session.queue
    cdef QueuedFrame* queued
    trim_queue(shard, queue)
    queue.deficit += WORK_OF_A_ROUND
    while queue.first and queue.deficit > 0:
        queued = take_queued(shard, queue)
        queue.deficit -= serve_frame(shard, sender, span(<char*>(queued + 1), queued.size))
        free(queued)
    return queue.first != NULL


cdef void serve_queued_frames(Shard* shard) noexcept nogil:
    """Once a turn, after its input."""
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
