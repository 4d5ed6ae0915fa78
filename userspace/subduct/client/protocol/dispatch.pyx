"""Makes a ``Message`` of each payload that arrives, and gives it to the target of its sid."""

cimport cython
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.unicode cimport PyUnicode_DecodeUTF8

from subduct.client.protocol.message cimport Message
from subduct.core.base.span cimport bytes_of, equal, span_of
from subduct.core.protocol.frame cimport (
    FRAME_HEADERS, frame_payloads, frame_reply, frame_subject, header_block_size, next_payload
)

from types import MappingProxyType

from subduct.client.protocol.headers import decode_headers

cdef object NO_HEADERS = MappingProxyType({})


cdef inline str decode(Span name):
    """Keeps bytes that are not UTF-8, so that any reply subject can be answered."""
    return PyUnicode_DecodeUTF8(name.at, name.size, "surrogateescape") if name.size else None


@cython.final
cdef class DispatchTable:
    def __init__(self, responder, on_exhausted):
        self.responder, self.on_exhausted = responder, on_exhausted
        self.targets, self.last_name = {}, b""

    def add(self, sid, Target target not None):
        self.targets[sid], self.last_target = target, None

    def remove(self, sid):
        del self.targets[sid]
        self.last_target = None

    cdef Target find(self, uint64_t sid):
        if sid != self.last_sid or self.last_target is None:
            self.last_sid, self.last_target = sid, self.targets.get(sid)
        return self.last_target

    cdef str subject_of(self, Span name):
        if not equal(name, span_of(self.last_name)):
            self.last_name, self.last_subject = bytes_of(name), decode(name)
        return self.last_subject

    cdef deliver(
        self, Target target, uint64_t sid, Span subject, Span reply, Span payload, size_t headers
    ):
        self.deliveries += 1
        self.put(
            target, self.subject_of(subject), decode(reply), payload, headers,
            subject.size + reply.size
        )
        if not target.remaining:
            self.on_exhausted(sid)

    cdef deliver_frame(self, Target target, uint64_t sid, const frame_header* header, list chosen):
        """Takes the payloads with the `chosen` indexes or, if that is None, the frame's share."""
        cdef str subject = self.subject_of(frame_subject(header))
        cdef str reply = decode(frame_reply(header))
        cdef const char* cursor = frame_payloads(header)
        cdef size_t index, headers, wanted = header.share_start if header.share_step else 0
        cdef Span payload
        self.deliveries += 1
        for index in range(header.count):
            payload = next_payload(&cursor)
            if index != wanted:
                continue
            wanted += header.share_step or 1
            if not target.remaining or (chosen is not None and index not in chosen):
                continue
            headers = header_block_size(payload) if header.flags & FRAME_HEADERS else 0
            self.put(
                target, subject, reply, payload, headers, header.subject_len + header.reply_len
            )
            if not target.remaining:
                self.on_exhausted(sid)

    cdef inline put(
        self, Target target, str subject, reply, Span payload, size_t headers, size_t names_size
    ):
        cdef Message message = Message.__new__(Message)
        message.subject, message.reply, message.sender = subject, reply, self.responder
        message.data = PyBytes_FromStringAndSize(payload.at + headers, payload.size - headers)
        message.headers, message.size = NO_HEADERS, names_size + payload.size
        if headers:
            message.status, message.headers = decode_headers(payload.at[:headers])
        target.remaining -= target.remaining > 0
        target.put(message)
