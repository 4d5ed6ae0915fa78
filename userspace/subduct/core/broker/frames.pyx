"""Frames on their way out. They gather in the shard's `outgoing` until the engine sends them."""

from libc.stdint cimport uint32_t

from subduct.core.base.linux cimport msghdr
from subduct.core.base.span cimport equal, has_blank, put, span
from subduct.core.protocol.frame cimport (
    FRAME_ACKED, FRAME_HEADERS, FRAME_LENGTH_BYTES, FRAME_MAX_PAYLOADS, FRAME_MAX_SUBJECT,
    FRAME_MSG, FRAME_RELIABLE, add_payload, add_range, address_to, begin_ack, begin_frame,
    frame_header, frame_reply, frame_size, frame_subject, trailer_size
)
from subduct.core.protocol.message cimport Message
from subduct.core.shard.connection cimport find_connection
from subduct.core.shard.state cimport (
    MAX_OUTGOING_FRAMES, OPEN, Connection, OutgoingFrame, OutgoingFrames
)
from subduct.core.sublist.subscription cimport Framing, framing_of


cdef OutgoingFrame* queue_frame(Shard* shard, Session* session) noexcept nogil:
    """Returns an empty frame that is addressed to the session."""
    cdef OutgoingFrames* outgoing = &shard.outgoing
    if outgoing.count == (MAX_OUTGOING_FRAMES if shard.switches.coalescing else 1):
        shard.engine.send_frames(shard, True)
    cdef OutgoingFrame* frame = &outgoing.frames[outgoing.count]
    cdef msghdr* header = &outgoing.messages[outgoing.count].msg_hdr
    outgoing.count += 1
    outgoing.last_serial += 1
    session.last_frame = outgoing.last_serial
    shard.counters.frames_out += 1

    frame.path = session.path  # A copy: the session may end before the frame is sent.
    frame.iov.iov_base = frame.data
    frame.iov.iov_len = 0
    header.msg_name = &frame.path.address
    header.msg_namelen = frame.path.address_size
    header.msg_control = frame.path.source
    header.msg_controllen = frame.path.source_size
    header.msg_iov = &frame.iov
    header.msg_iovlen = 1
    return frame


cdef char* copy_frame(Shard* shard, Session* session, Span frame) noexcept nogil:
    """Returns the copy, which still has its sender's secret."""
    cdef OutgoingFrame* copy = queue_frame(shard, session)
    put(copy.data, frame)
    copy.iov.iov_len = frame.size
    return copy.data


cdef void forward_frame(Shard* shard, Session* session, Span frame, uint64_t sid) noexcept nogil:
    """Sends a publisher's frame on without any trailer, as the kernel would."""
    frame.size -= trailer_size(<const frame_header*>frame.at)
    cdef frame_header* header = <frame_header*>copy_frame(shard, session, frame)
    header.flags &= FRAME_HEADERS
    address_to(header, sid)


cdef void forward_ack(Shard* shard, Span frame) noexcept nogil:
    """On the worker of the session that the ACK names."""
    cdef uint64_t named = (<const frame_header*>frame.at).sequence
    cdef Connection* target = find_connection(shard, <uint32_t>named)
    cdef Session* session = target.session if target and target.life.phase == OPEN else NULL
    if session == NULL or not (session.path.address_size and 0 < session.token == named >> 32):
        shard.drops.unknown_session += 1
        return
    cdef frame_header* header = <frame_header*>copy_frame(shard, session, frame)
    address_to(header, 0)
    header.kind = FRAME_ACKED


cdef void send_ack(Shard* shard, Session* session, ack_range acked) noexcept nogil:
    """The broker's own acks for one turn share a frame."""
    cdef uint64_t age = shard.outgoing.last_serial - session.last_ack
    cdef OutgoingFrame* frame
    if age < shard.outgoing.count:
        frame = &shard.outgoing.frames[shard.outgoing.count - 1 - age]
        if add_range(<frame_header*>frame.data, &frame.iov.iov_len, acked):
            return
    frame = queue_frame(shard, session)
    session.last_ack = session.last_frame
    frame.iov.iov_len = begin_ack(<frame_header*>frame.data, FRAME_ACKED, 0, 0)
    add_range(<frame_header*>frame.data, &frame.iov.iov_len, acked)


cdef void send_control_frame(
    Shard* shard, Session* session, uint8_t kind, uint64_t sequence
) noexcept nogil:
    cdef OutgoingFrame* frame = queue_frame(shard, session)
    begin_frame(<frame_header*>frame.data, kind, sequence, span(NULL, 0), span(NULL, 0))
    frame.iov.iov_len = sizeof(frame_header)


cdef OutgoingFrame* frame_to_continue(
    Shard* shard, Session* session, uint64_t sid, const Batch* single, uint64_t sequence
) noexcept nogil:
    """The session's latest frame, if it is still unsent and this message can be its next."""
    cdef uint64_t age = shard.outgoing.last_serial - session.last_frame
    if age >= shard.outgoing.count or not shard.switches.coalescing:
        return NULL
    cdef const Message* message = single.messages
    cdef OutgoingFrame* frame = &shard.outgoing.frames[shard.outgoing.count - 1 - age]
    cdef frame_header* header = <frame_header*>frame.data
    if (
        header.kind == FRAME_MSG
        and header.sid == sid
        and header.flags == (FRAME_HEADERS if message.header_size else 0)
        and header.publisher == single.publisher
        and sequence == (header.sequence + header.count if header.sequence else 0)
        and header.count < FRAME_MAX_PAYLOADS
        and frame.iov.iov_len + FRAME_LENGTH_BYTES + message.payload.size <= session.path.max_frame
        and equal(message.subject, frame_subject(header))
        and equal(message.reply, frame_reply(header))
    ):
        return frame
    return NULL


cdef bint fits_a_frame(const Message* message, size_t max_frame) noexcept nogil:
    return (
        frame_size(message.subject.size + message.reply.size, 1, message.payload.size) <= max_frame
        and max(message.subject.size, message.reply.size) <= FRAME_MAX_SUBJECT
        and not has_blank(message.subject)
        and not has_blank(message.reply)
    )


cdef bint add_to_frame(
    Shard* shard, Session* session, Subscription* subscription, const Batch* single
) noexcept nogil:
    """Returns False if the message has to go by TCP.

    The broker keeps no history, so a reliable session gets by TCP what came to the broker whole.
    """
    cdef const Message* message = single.messages
    if not single.publisher and (message.header_size or session.features & FRAME_RELIABLE):
        return False
    if message.header_size and not session.features & FRAME_HEADERS:
        return False
    cdef Framing* framing = framing_of(subscription)
    cdef uint64_t sid = framing.sid
    cdef uint64_t sequence = single.sequence if single.publisher else framing.numbered + 1
    cdef OutgoingFrame* frame = frame_to_continue(shard, session, sid, single, sequence)
    cdef frame_header* header
    cdef char* end
    if frame:
        header, end = <frame_header*>frame.data, frame.data + frame.iov.iov_len
    elif fits_a_frame(message, session.path.max_frame):
        frame = queue_frame(shard, session)
        header = <frame_header*>frame.data
        end = begin_frame(header, FRAME_MSG, sequence, message.subject, message.reply)
        header.publisher, header.sid = single.publisher, sid
        header.flags = FRAME_HEADERS if message.header_size else 0
    else:
        return False
    frame.iov.iov_len = add_payload(header, end, message.payload) - frame.data
    framing.numbered += not single.publisher
    return True
