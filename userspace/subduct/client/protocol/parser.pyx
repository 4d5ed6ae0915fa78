"""Parses what a NATS server sends, which may be split at any byte. The grammar is the core's."""

cimport cython
from libc.stdint cimport SIZE_MAX, uint64_t
from libc.string cimport memmove

from subduct.core.base.buffer cimport buffer_free, buffer_reserve
from subduct.core.base.span cimport Span, bytes_of, find_blank, load16, load32, put, span, span_of
from subduct.core.protocol.parser cimport (
    ERR, IGNORED, INCOMPLETE, INFO, LINE_TOO_LONG, PING, PONG, PUB, Grammar, Verb, digit,
    parse_from_server, read_sizes
)

import json

from subduct.client.protocol.operations import (
    MAX_LINE_BYTES, MAX_MESSAGE_BYTES, Info, PingPong, ProtocolError, ServerError
)

cdef Grammar GRAMMAR = Grammar(MAX_LINE_BYTES, MAX_MESSAGE_BYTES, True, False)

cdef enum:
    MAX_IDLE_BYTES = 1 << 20
    MAX_SID_DIGITS = 19


cdef inline bint parse_msg_fast(const char* at, const char* end, Operation* msg) noexcept:
    """Reads a small MSG as servers really write it. It may look at SLACK bytes beyond the end."""
    if load32(at) != load32(b"MSG ") or end - at < 8:
        return False
    cdef const char* sid = find_blank(at + 4, end) + 1
    if sid >= end or sid == at + 5 or (sid - 1)[0] != c' ':
        return False
    cdef const char* tail = find_blank(sid, end) + 1
    if tail >= end or tail == sid + 1 or (tail - 1)[0] != c' ':
        return False
    cdef size_t size = 0
    cdef const char* reply_end = tail
    cdef const char* payload = read_sizes(tail, False, NULL, &size)
    if not payload:
        reply_end = find_blank(tail, end)
        payload = read_sizes(reply_end + 1, False, NULL, &size)
        if not payload or reply_end == tail or reply_end[0] != c' ':
            return False
    if payload + size + 2 > end or load16(payload + size) != load16(b"\r\n"):
        return False
    msg.message.subject, msg.sid = span(at + 4, sid - at - 5), span(sid, tail - sid - 1)
    msg.message.reply, msg.message.payload = span(tail, reply_end - tail), span(payload, size)
    msg.message.header_size, msg.size = 0, payload + size + 2 - at
    return True


cdef object event_of(Verb verb, bytes arguments):
    if verb == PING or verb == PONG:
        return PingPong.PING if verb == PING else PingPong.PONG
    if verb == ERR:
        return ServerError(arguments.strip(b" '").decode("utf-8", "replace"))
    try:
        fields = json.loads(arguments)
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict):
        raise ProtocolError(repr(b"INFO " + arguments[:55]))
    return Info(fields)


@cython.final
cdef class Parser:
    def __init__(self, on_operation):
        self.on_operation, self.large_bytes = on_operation, SIZE_MAX

    def __dealloc__(self):
        buffer_free(&self.input)

    def feed(self, bytes data not None):
        put(self.room(len(data)), span_of(data))
        self.parse(len(data))

    cdef char* room(self, size_t size) noexcept:
        """Where to write up to `size` more bytes, before a call of `parse`."""
        self.input.size -= self.start
        if self.start and self.input.size:
            memmove(self.input.data, self.input.data + self.start, self.input.size)
        elif not self.input.size and self.input.capacity > MAX_IDLE_BYTES:
            buffer_free(&self.input)
        self.start = 0
        return buffer_reserve(&self.input, size)

    cdef parse(self, size_t added):
        cdef Operation operation
        cdef Span text
        cdef Verb verb
        self.input.size += added
        # A callback may feed more, so no pointer is kept from one operation to the next.
        while self.input.size - self.start >= max(self.needed, <size_t>1):
            text = span(self.input.data + self.start, self.input.size - self.start)
            verb = PUB
            if not parse_msg_fast(text.at, text.at + text.size, &operation):
                verb = parse_from_server(text, &GRAMMAR, &operation)
            if verb == INCOMPLETE:
                self.needed = operation.size
                return
            if verb == LINE_TOO_LONG:
                raise ProtocolError(f"a line of over {MAX_LINE_BYTES} bytes")
            if verb not in (PUB, PING, PONG, INFO, ERR, IGNORED):
                raise ProtocolError(repr(text.at[:min(text.size, <size_t>60)].partition(b"\n")[0]))
            self.start, self.needed = self.start + operation.size, 0
            if verb == PUB:
                self.on_message(&operation)
            elif verb != IGNORED:
                self.on_operation(event_of(verb, bytes_of(operation.message.payload)))

    cdef on_message(self, Operation* operation):
        cdef Span subject = operation.message.subject, reply = operation.message.reply
        cdef Span payload = operation.message.payload
        cdef uint64_t sid = 0
        cdef size_t at
        self.messages += 1
        for at in range(operation.sid.size):
            if digit(operation.sid.at + at) > 9 or at == MAX_SID_DIGITS:
                raise ProtocolError(f"a MSG for the sid {bytes_of(operation.sid)[:20]!r}")
            sid = sid * 10 + digit(operation.sid.at + at)
        if not sid and self.on_frame is not None:
            return self.on_frame(bytes_of(payload))
        cdef Target target = self.table.find(sid) if self.table is not None else None
        if target is None:
            return
        if subject.size + reply.size + payload.size >= self.large_bytes:
            self.on_large_message(sid, bytes_of(subject), subject.size + reply.size + payload.size)
        self.table.deliver(target, sid, subject, reply, payload, operation.message.header_size)
        if target.is_nearly_full:
            self.nearly_full = target
