"""Frames on their way out. They gather in the shard's `outgoing` until the engine sends them."""

from subduct.core.base.linux cimport msghdr
from subduct.core.base.span cimport equal, has_blank, put, span
from subduct.core.protocol.frame cimport (
    FRAME_LENGTH_BYTES, FRAME_MAX_PAYLOADS, FRAME_MAX_SUBJECT, FRAME_MSG, add_payload, address_to,
    begin_frame, frame_header, frame_reply, frame_size, frame_subject
)
from subduct.core.protocol.message cimport Message
from subduct.core.shard.state cimport MAX_OUTGOING_FRAMES, OutgoingFrame, OutgoingFrames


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


cdef void forward_frame(Shard* shard, Session* session, Span frame, uint64_t sid) noexcept nogil:
    """Sends a publisher's frame on whole, as the kernel would."""
    cdef OutgoingFrame* copy = queue_frame(shard, session)
    put(copy.data, frame)
    copy.iov.iov_len = frame.size
    address_to(<frame_header*>copy.data, sid)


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
    """Returns False if the message has to go by TCP."""
    cdef const Message* message = single.messages
    if message.header_size:
        return False
    cdef uint64_t sid = subscription.frame_sid
    cdef uint64_t sequence = single.sequence if single.publisher else subscription.numbered + 1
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
    else:
        return False
    frame.iov.iov_len = add_payload(header, end, message.payload) - frame.data
    subscription.numbered += not single.publisher
    return True
