"""Sends and checks frames on a connected UDP socket whose address the broker already knows."""

from libc.stdint cimport int64_t, uint64_t
from posix.uio cimport iovec

from subduct.core.base.linux cimport MSG_DONTWAIT, mmsghdr, recvmmsg, sendmmsg
from subduct.core.base.span cimport Span, equal, load64, span, span_of
from subduct.core.protocol.frame cimport (
    FRAME_LENGTH_BYTES, FRAME_MAX_BYTES, FRAME_MSG, frame_header, frame_payloads, frame_reply,
    frame_size, frame_subject, header_of, next_payload
)
from subduct_experiments.generator.recording.deliveries cimport MessageCounter
from subduct_experiments.generator.transports.endpoint cimport (
    MAX_FRAMES_PER_CALL, READ_BYTES, Receiver, Sender, check_errno, monotonic_ns, point, store_word,
    wrong_frame
)

from subduct.frame import Frame


cdef class FrameSender(Sender):
    """Keeps copies of one frame ready, and writes only the numbers before each send."""

    cdef bytearray frames
    cdef int64_t number_at, stride, suffix_at
    cdef char suffixes[2]
    cdef double fallback_share
    cdef mmsghdr messages[MAX_FRAMES_PER_CALL]
    cdef iovec vectors[MAX_FRAMES_PER_CALL]

    def __init__(self, int fd, bytes frame, int frames_per_call):
        cdef int index
        cdef const frame_header *header = header_of(span_of(frame))
        cdef const char *start = frame
        cdef const char *cursor = frame_payloads(header)
        cdef Span payload = next_payload(&cursor), reply = frame_reply(header)
        self.fd, self.batch = fd, header.count
        self.capacity = self.batch * min(frames_per_call, MAX_FRAMES_PER_CALL)
        self.number_at, self.stride = payload.at - start, FRAME_LENGTH_BYTES + payload.size
        self.suffix_at = reply.at + reply.size - 1 - start
        self.suffixes[False] = frame[self.suffix_at]
        self.frames = bytearray(frame * MAX_FRAMES_PER_CALL)
        cdef char *data = self.frames
        for index in range(MAX_FRAMES_PER_CALL):
            point(self.messages + index, self.vectors + index, data, len(frame))
            data += len(frame)

    def set_fallback(self, bytes reply, share):
        self.suffixes[True], self.fallback_share = reply[len(reply) - 1], share

    cdef inline bint falls_back(self, int64_t frame) noexcept nogil:
        return <int64_t>(frame * self.fallback_share) < <int64_t>((frame + 1) * self.fallback_share)

    cdef int64_t publish(self, int64_t first, int64_t count) except -1 nogil:
        cdef int64_t batch = self.batch, stride = self.stride, frames = count // batch
        cdef int64_t frame, index
        cdef char *data
        for frame in range(frames):
            data = <char *>self.vectors[frame].iov_base
            (<frame_header *>data).sequence = first
            data[self.suffix_at] = self.suffixes[self.falls_back(first // batch)]
            data += self.number_at
            for index in range(batch):
                store_word(data + index * stride, first + index)
            first += batch
        cdef int sent = sendmmsg(self.fd, self.messages, frames, MSG_DONTWAIT)
        self.blocked = sent < frames
        return sent * batch if sent >= 0 else check_errno()


cdef class FrameReceiver(Receiver):
    cdef bytes owned
    cdef Span subject
    cdef bint is_member
    cdef int64_t payload_bytes, batch, slots
    cdef uint64_t sid
    cdef size_t reply_bytes
    cdef mmsghdr messages[MAX_FRAMES_PER_CALL]
    cdef iovec vectors[MAX_FRAMES_PER_CALL]

    def __init__(
        self,
        int fd,
        char[::1] buffer not None,
        MessageCounter counter not None,
        bytes frame not None,
        bint is_member=False,
    ):
        cdef int index
        cdef char *data
        model = Frame.decode(frame)
        self.fd, self.buffer, self.counter, self.is_member = fd, buffer, counter, is_member
        self.batch, self.payload_bytes = len(model.payloads), len(model.payloads[0])
        self.owned, self.sid, self.reply_bytes = model.subject, model.sid, len(model.reply)
        self.subject = span_of(self.owned)
        self.slots = min(READ_BYTES // FRAME_MAX_BYTES, MAX_FRAMES_PER_CALL)
        for index in range(self.slots):
            data = &buffer[index * FRAME_MAX_BYTES]
            point(self.messages + index, self.vectors + index, data, FRAME_MAX_BYTES)

    cdef int read(self) except -1 nogil:
        # Asking for more frames than are under way would put a fruitless read into every sample.
        cdef int64_t pending = self.counter.schedule.end - self.counter.awaited()
        if self.is_member and not self.counter.schedule.rate:  # Another member may be ahead.
            pending = self.slots * self.batch
        cdef int wanted = max(1, min(pending // self.batch, self.slots))
        cdef int index, count = recvmmsg(self.fd, self.messages, wanted, MSG_DONTWAIT, NULL)
        if count < 0:
            return check_errno()
        cdef int64_t now_ns = monotonic_ns()
        for index in range(count):
            self.parse(<char *>self.vectors[index].iov_base, self.messages[index].msg_len, now_ns)
        return True

    cdef int parse(self, const char *data, int64_t size, int64_t now_ns) except -1 nogil:
        cdef const frame_header *header = header_of(span(data, size))
        cdef int64_t stride = FRAME_LENGTH_BYTES + self.payload_bytes
        cdef int64_t first = 0, count = 0, number, index
        cdef const char *cursor
        cdef Span payload
        if not header:
            return wrong_frame(data, size)
        if header.kind != FRAME_MSG and header.count == 0:
            return 0  # A second answer to a handshake frame that was repeated.
        cdef size_t names_size = self.subject.size + self.reply_bytes
        cdef size_t payloads_size = header.count * self.payload_bytes
        if (
            header.kind != FRAME_MSG
            or header.sid != self.sid
            or (header.share_step and not self.is_member)
            or header.reply_len != self.reply_bytes
            or <size_t>size != frame_size(names_size, header.count, payloads_size)
            or not equal(frame_subject(header), self.subject)
        ):
            return wrong_frame(data, size)
        cdef const char *payloads = frame_payloads(header)
        index = header.share_start
        while index < header.count:  # All have one size, so a share's can be found by index.
            cursor, index = payloads + index * stride, index + max(1, header.share_step)
            payload = next_payload(&cursor)
            if <int64_t>payload.size != self.payload_bytes:
                return wrong_frame(data, size)
            number = load64(payload.at)
            if number != first + count:
                self.counter.add(first, count, now_ns)
                first, count = number, 0
            count += 1
        return self.counter.add(first, count, now_ns)
