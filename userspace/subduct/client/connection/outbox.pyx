"""Picks the leg for each message, and holds those of a burst back to share a frame or a write."""

cimport cython
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memchr, memcpy

from subduct.client.connection.sockets cimport StreamSocket, UdpSocket
from subduct.client.protocol.dispatch cimport DispatchTable
from subduct.core.base.buffer cimport buffer_reserve
from subduct.core.base.linux cimport monotonic_ns
from subduct.core.base.span cimport (
    Span, equal, has_blank, put, put_decimal, put_word, span, span_of
)
from subduct.core.protocol.frame cimport (
    FRAME_HEADERS, FRAME_LENGTH_BYTES, FRAME_MAX_BYTES, FRAME_MAX_PAYLOADS, FRAME_MAX_SUBJECT,
    FRAME_PUB, add_payload, begin_frame, frame_header, frame_payloads, frame_reply, frame_size,
    frame_subject, frame_trailer, header_block_size, memmem, next_payload
)
from subduct.core.protocol.subjects cimport is_valid_subject

from subduct.client.errors import InvalidError
from subduct.client.protocol import operations, subjects
from subduct.client.protocol.headers import encode_headers

# A longer pause ends a burst: the publisher has other work, and may block after this message too.
BURST_GAP_S = 0.0002
# A burst that fills its frame slowly sends what it has when the oldest message is this old.
MAX_HOLD_S = 0.001
# Sending seldom has to wait, so a tight loop of publishes is told this often to let reads run.
MAX_TURN_S = 0.005

cdef size_t MAX_NAMES_BYTES = operations.MAX_NAMES_BYTES

cdef enum:
    MIXED_BURST_MESSAGES = 64  # After so many in a row, a burst need not keep to one subject.
    MAX_HELD_BYTES = 64 << 10
    MAX_PUB_OVERHEAD_BYTES = 40
    FRAMES_PER_ACK_READ = 16


cpdef enum Status:
    SENT = 0
    TURN_IS_OVER = 1
    CLOSED = 2
    STREAM_FULL = 4
    WINDOW_FULL = 8
    INTEREST_UNCONFIRMED = 16
    STREAM_UNCONFIRMED = 32
    FRAMES_UNCONFIRMED = 64


cdef bytes encode_subject(name):
    cdef bytes encoded
    if type(name) is str and name.isascii():
        encoded = (<str>name).encode("ascii")
        if is_valid_subject(span_of(encoded), False) and not (
            has_blank(span_of(encoded)) or memchr(<char*>encoded, 0x7F, len(encoded))
        ):
            return encoded
    return subjects.encode_literal(name)


cdef inline bytes as_bytes(payload):
    return <bytes>payload if type(payload) is bytes else bytes(memoryview(payload))


@cython.final
cdef class Outbox:
    cdef StreamSocket stream
    cdef public UdpSocket leg
    cdef DispatchTable table
    cdef object poller, server, on_send_error
    cdef public bint is_open
    cdef public uint64_t interest_ping
    cdef readonly Py_ssize_t accepted
    cdef size_t max_payload
    cdef bint takes_headers, has_flush_due, is_response
    cdef object name  # the last subject, as it was given
    cdef bytes subject, reply
    cdef int64_t burst_gap_ns, max_hold_ns, max_turn_ns, last_ns, held_ns, turn_began_ns
    cdef uint64_t streak, deliveries
    cdef size_t held_lines  # in the stream's output
    cdef size_t size  # of the open frame, or 0
    cdef char frame[FRAME_MAX_BYTES]

    def __init__(self, stream, leg, table, poller, on_send_error):
        self.stream, self.leg, self.table, self.poller = stream, leg, table, poller
        self.server, self.on_send_error = stream.server, on_send_error
        self.burst_gap_ns, self.max_hold_ns = int(BURST_GAP_S * 1e9), int(MAX_HOLD_S * 1e9)
        self.max_turn_ns, self.turn_began_ns = int(MAX_TURN_S * 1e9), monotonic_ns()
        self.name, self.reply, self.is_open = object(), b"", True
        self.update_limits()

    def update_limits(self):
        self.max_payload = min(self.server.max_payload, 2**31 - 1)
        self.takes_headers = bool(self.server.info.get("headers"))

    def publish(self, subject, payload, reply, headers, bint is_response=False, int waived=0):
        cdef bint is_same = self.set_envelope(subject, reply)
        cdef bytes block = encode_headers(headers) if headers else b""
        cdef bytes data = as_bytes(payload)
        cdef int64_t now_ns = monotonic_ns()
        cdef bint was_holding = self.size or self.held_lines
        cdef int status = self.add(span_of(block), span_of(data), is_response, waived)
        if status:
            return status
        if now_ns - self.last_ns < self.burst_gap_ns and self.deliveries == self.table.deliveries:
            self.streak += 1
        else:
            self.streak, self.deliveries = 0, self.table.deliveries
        self.last_ns = now_ns
        if not was_holding:
            self.held_ns = now_ns
        if (
            not (self.streak and is_same or self.streak >= MIXED_BURST_MESSAGES and self.held_lines)
            or now_ns - self.held_ns >= self.max_hold_ns
            or self.held_lines >= FRAME_MAX_PAYLOADS
        ):
            self.flush()
        else:
            self.flush_soon()
        return self.end_turn_if_due(now_ns)

    def publish_many(self, subject, list payloads not None, Py_ssize_t start, int waived=0):
        cdef bytes data
        cdef int status = SENT
        self.set_envelope(subject, None)
        self.accepted = start
        try:
            while start < len(payloads) and not status:
                data = as_bytes(payloads[start])
                status = self.add(span(NULL, 0), span_of(data), False, waived)
                if not status:
                    start, waived = start + 1, 0
                    if not start % 256:
                        status = self.end_turn_if_due(monotonic_ns())
        finally:
            self.accepted = start
            self.flush_soon()
        return status

    cdef inline int end_turn_if_due(self, int64_t now_ns) noexcept:
        if now_ns - self.turn_began_ns < self.max_turn_ns:
            return SENT
        self.turn_began_ns = now_ns
        return TURN_IS_OVER

    cdef inline bint set_envelope(self, subject, reply) except -1:
        """Returns whether it is the same as the last message's."""
        cdef bytes encoded = b"" if reply is None else encode_subject(reply)
        cdef bint is_same = equal(span_of(encoded), span_of(self.reply))
        self.reply = encoded
        if subject is not self.name:
            encoded = encode_subject(subject)
            is_same &= encoded == self.subject
            self.name, self.subject = subject, encoded
        if <size_t>(len(self.subject) + len(self.reply)) >= MAX_NAMES_BYTES:
            operations.join_names(self.subject, self.reply)
        return is_same

    cdef int add(self, Span block, Span payload, bint is_response, int waived) except -1:
        cdef Span subject = span_of(self.subject), reply = span_of(self.reply)
        cdef size_t size = block.size + payload.size
        if size > self.max_payload or (block.size and not self.takes_headers):
            self.refuse(size)
        if not self.is_open:
            return CLOSED
        if self.leg is None:
            return self.add_to_stream(subject, reply, block, payload)
        cdef size_t room = self.leg.max_frame - self.leg.is_reliable * sizeof(frame_trailer)
        cdef frame_header* header = <frame_header*>self.frame
        cdef bint fits = (
            frame_size(subject.size + reply.size, 1, size) <= room
            and max(subject.size, reply.size) <= FRAME_MAX_SUBJECT
            and not (block.size and memmem(block.at, block.size, b"\r\nSubduct-", 10))
        )
        if fits and self.stream.pongs < self.interest_ping:
            if self.leg.is_reliable and self.stream.cleared_ping < self.interest_ping:
                return INTEREST_UNCONFIRMED
            fits = False
        if self.size and not (
            fits
            and self.size + FRAME_LENGTH_BYTES + size <= room
            and header.flags == (FRAME_HEADERS if block.size else 0)
            and equal(subject, frame_subject(header))
            and equal(reply, frame_reply(header))
        ):
            self.send_frame()
            self.held_ns = self.last_ns
            return self.add(block, payload, is_response, waived)
        if not fits:
            if not (waived & FRAMES_UNCONFIRMED or self.frames_are_confirmed()):
                return FRAMES_UNCONFIRMED
            if self.leg.history.hand_over_subject(self.subject, monotonic_ns()):
                return FRAMES_UNCONFIRMED
            self.leg.history.note_streamed(subject)
            return self.add_to_stream(subject, reply, block, payload)
        if not waived & STREAM_UNCONFIRMED and self.stream.confirming_ping > max(
            self.stream.pongs, self.stream.cleared_ping
        ):
            return STREAM_UNCONFIRMED
        if not self.size:
            if self.leg.is_blocked or not self.leg.history.has_room():
                return WINDOW_FULL
            self.size = begin_frame(header, FRAME_PUB, 0, subject, reply) - <char*>header
            header.flags = FRAME_HEADERS if block.size else 0
            self.is_response = is_response
        cdef char* end = add_payload(header, self.frame + self.size, block)
        memcpy(self.frame + self.size, &size, FRAME_LENGTH_BYTES)
        self.size = put(end, payload) - <char*>header
        if header.count == FRAME_MAX_PAYLOADS or self.size + FRAME_LENGTH_BYTES + size > room:
            self.send_frame()
        return SENT

    cdef refuse(self, size_t size):
        if size <= self.max_payload:
            raise InvalidError(f"{self.server.address} takes no headers; publish without them")
        raise InvalidError(
            f"a message of {size} bytes is over the server's max_payload of "
            f"{self.max_payload}; split it, or raise that limit"
        )

    cdef inline bint frames_are_confirmed(self) noexcept:
        if self.leg.is_reliable:
            return not self.leg.history.in_flight
        return self.leg.confirming_ping <= max(self.leg.echoed, self.leg.cleared_ping)

    cdef int add_to_stream(self, Span subject, Span reply, Span block, Span payload) except -1:
        if self.stream.is_full():
            return STREAM_FULL
        self.write_pub(subject, reply, block, payload)
        if self.stream.output.size - self.stream.sent >= MAX_HELD_BYTES:
            self.flush()
        return SENT

    cdef inline void write_pub(self, Span subject, Span reply, Span block, Span payload) noexcept:
        cdef size_t size = block.size + payload.size
        cdef size_t room = subject.size + reply.size + size + MAX_PUB_OVERHEAD_BYTES
        cdef char* start = buffer_reserve(&self.stream.output, room)
        cdef char* to = put(start, span(b"HPUB ", 5) if block.size else span(b"PUB ", 4))
        to = put_word(to, subject)
        if reply.size:
            to = put_word(to, reply)
        if block.size:
            to = put(put_decimal(to, block.size), span(b" ", 1))
        to = put(put_decimal(to, size), span(b"\r\n", 2))
        to = put(put(put(to, block), payload), span(b"\r\n", 2))
        self.stream.output.size += to - start
        self.stream.confirming_ping = self.stream.pings + 1
        self.held_lines += 1

    cdef send_frame(self):
        cdef frame_header* header = <frame_header*>self.frame
        cdef UdpSocket leg = self.leg
        cdef size_t size = self.size
        self.size = 0
        if not leg.history.publish(header, size, self.is_response, monotonic_ns()):
            return self.send_by_stream_instead()
        leg.frames_sent += 1
        leg.confirming_ping = leg.pings + 1
        if not leg.history.has_room() or (
            not leg.frames_sent % FRAMES_PER_ACK_READ
            and 2 * leg.history.in_flight >= min(leg.history.window, leg.history.receiver_window)
        ):
            leg.receive(64)

    cdef send_by_stream_instead(self):
        cdef const frame_header* header = <frame_header*>self.frame
        cdef const char* cursor = frame_payloads(header)
        cdef Span payload
        cdef size_t block
        # A strict connection ends here, and must report these messages as unconfirmed.
        self.stream.confirming_ping = self.stream.pings + 1
        self.on_send_error()
        for _ in range(header.count):
            payload = next_payload(&cursor)
            block = header_block_size(payload) if header.flags & FRAME_HEADERS else 0
            self.write_pub(
                frame_subject(header),
                frame_reply(header),
                span(payload.at, block),
                span(payload.at + block, payload.size - block),
            )
        self.flush()

    cpdef flush(self):
        if self.size:
            self.send_frame()
        if self.held_lines:
            self.held_lines = 0
            self.stream.flush()

    cdef inline flush_soon(self):
        if not self.has_flush_due and (self.size or self.held_lines):
            self.has_flush_due = True
            self.poller.call_soon(self.end_burst)

    def end_burst(self):
        self.has_flush_due, self.last_ns = False, 0
        self.flush()
