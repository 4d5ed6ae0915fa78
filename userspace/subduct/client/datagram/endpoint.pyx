"""One end of the datagram leg. It checks each frame that comes, and passes it to the right part."""

from libc.stdint cimport INT64_MAX

from subduct.client.protocol.pending cimport Target
from subduct.core.base.span cimport bytes_of, has_blank, span, span_of
from subduct.core.protocol.frame cimport (
    ACK_START, FRAME_ACKED, FRAME_MAX_BYTES, FRAME_MAX_PAYLOADS, FRAME_MAX_SUBJECT, FRAME_MSG,
    FRAME_PUB, FRAME_RECEIPT, FRAME_RELIABLE, FRAME_REPAIR, add_payload, begin_frame, frame_header,
    frame_payloads, frame_reply, frame_size, frame_subject, frame_trailer, header_of,
    lengths_add_up, next_payload, trailer_of
)

from subduct.client.datagram.sequences import SequenceTracker


cdef class Endpoint(Port):
    def __init__(self, session, DispatchTable table not None, ping):
        super().__init__(session)
        self.table, self.is_reliable = table, session.features & FRAME_RELIABLE != 0
        self.history = History(self, self.is_reliable)
        self.reassembler = Reassembler(self, table, ping)
        self.sequences = SequenceTracker()

    @property
    def has_room(self):
        return self.history.has_room() and not self.is_blocked

    @property
    def repairs_all(self):
        return self.is_reliable and not (self.has_plain_frames or self.reassembler.has_members)

    def publish(self, bytes subject not None, list payloads not None, int64_t now_ns):
        cdef char[FRAME_MAX_BYTES] data
        cdef size_t size = frame_size(len(subject), len(payloads), sum(map(len, payloads)))
        if (
            size + sizeof(frame_trailer) > FRAME_MAX_BYTES
            or len(subject) > FRAME_MAX_SUBJECT
            or len(payloads) > FRAME_MAX_PAYLOADS
        ):
            raise ValueError("these do not fit a frame")
        cdef char* end = begin_frame(
            <frame_header*>data, FRAME_PUB, 0, span_of(subject), span(NULL, 0)
        )
        for payload in payloads:
            end = add_payload(<frame_header*>data, end, span_of(<bytes?>payload))
        self.history.publish(<frame_header*>data, size, False, now_ns)

    def receive_frames(self, frames, int64_t now_ns):
        for frame in frames:
            self.take(span_of(<bytes?>frame), now_ns)
        self.after_input(now_ns)

    cdef take(self, Span frame, int64_t now_ns):
        cdef const frame_header* header = header_of(frame)
        if not header or frame.size > FRAME_MAX_BYTES or not lengths_add_up(header, frame.size):
            return
        cdef bint is_reliable = header.flags & FRAME_RELIABLE
        if header.kind == FRAME_MSG:
            if not (header.count and header.subject_len):
                return
            if has_blank(frame_subject(header)) or has_blank(frame_reply(header)):
                return
            self.frames_received += 1
            if not is_reliable:
                self.take_plain(frame, now_ns)
            elif self.is_reliable and 0 < trailer_of(frame).number < 1ULL << 62:
                self.reassembler.take(frame, now_ns)
        elif header.kind == FRAME_ACKED and frame.size >= ACK_START:
            self.history.take_acks(header, frame.size, now_ns)
        elif header.kind == FRAME_RECEIPT and is_reliable:
            self.history.take_total(
                trailer_of(frame).number, header.sid >> 32, header.flags & FRAME_REPAIR, now_ns
            )
        elif frame.size == sizeof(frame_header):
            self.on_control_frame(header.kind, header.sequence)

    cdef take_plain(self, Span frame, int64_t now_ns):
        cdef const frame_header* header = <const frame_header*>frame.at
        cdef Target target = self.table.find(header.sid)
        cdef const char* cursor = frame_payloads(header)
        cdef list chosen = None
        if target is None:
            return
        self.has_plain_frames = True
        if target.counter is not None and header.sequence and not header.share_step:
            chosen = self.sequences.admit(
                header.sid,
                header.publisher,
                bytes_of(frame_subject(header)),
                header.sequence,
                header.count,
                hash(bytes_of(next_payload(&cursor))) if header.sequence == 1 else None,
                target.counter,
                now_ns / 1e9,
            )
        self.table.deliver_frame(target, header.sid, header, chosen)

    def note_rerouted(self, sid, subject, int64_t now_ns):
        cdef Target target = self.table.find(sid)
        if target.counter is not None:
            self.sequences.note_rerouted(sid, subject, target.counter, now_ns / 1e9)

    cdef after_input(self, int64_t now_ns):
        self.reassembler.after_input(now_ns)
        if self.history.after_input(now_ns):
            self.on_progress()

    cpdef tick(self, int64_t now_ns):
        self.due_ns = INT64_MAX
        self.reassembler.tick(now_ns)
        self.history.tick(now_ns)
        self.after_input(now_ns)
