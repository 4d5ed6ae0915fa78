"""The frame codec, for Python. ``subduct.frame`` is built on it."""

from libc.stdint cimport UINT16_MAX

from subduct.core.base.span cimport bytes_of, span_of

import secrets

VERSION = FRAME_VERSION
HEADER_BYTES = sizeof(frame_header)
LENGTH_BYTES = FRAME_LENGTH_BYTES
SECRET_BYTES = FRAME_SECRET_BYTES
MAX_BYTES = FRAME_MAX_BYTES
MAX_PAYLOADS = FRAME_MAX_PAYLOADS
MAX_SUBJECT = FRAME_MAX_SUBJECT
PUB, MSG, PING, PONG = FRAME_PUB, FRAME_MSG, FRAME_PING, FRAME_PONG
HELLO, CHALLENGE, PROOF, READY = FRAME_HELLO, FRAME_CHALLENGE, FRAME_PROOF, FRAME_READY
ACK, ACKED, LAST_REPAIR, RECEIPT = FRAME_ACK, FRAME_ACKED, FRAME_LAST_REPAIR, FRAME_RECEIPT
TRAILER_BYTES = sizeof(frame_trailer)
FEATURES = {"headers": FRAME_HEADERS, "reliable": FRAME_RELIABLE}


def new_secret():
    random = secrets.token_bytes(FRAME_SECRET_BYTES - 2)
    return random + (-int.from_bytes(random, "little") % 0xFFFF).to_bytes(2, "little")


cdef inline bytes as_bytes(data):
    return data if type(data) is bytes else bytes(memoryview(data))


cdef void set_key(frame_header* header, bytes key) except *:
    if len(key) != FRAME_SECRET_BYTES:
        raise ValueError(f"a frame's key has {FRAME_SECRET_BYTES} bytes, not {len(key)}")
    put(frame_key(header), span_of(key))


def read_key(bytes key not None):
    cdef frame_header header
    set_key(&header, key)
    return header.sid, header.share_start, header.share_step, header.checksum_adjustment


def key_for_sid(uint64_t sid):
    cdef frame_header header
    address_to(&header, sid)
    return frame_key(&header)[:FRAME_SECRET_BYTES]


def encode(
    uint8_t kind, uint64_t sequence, uint32_t publisher, key, subject, reply, payloads,
    uint8_t flags, bytes trailer not None
):
    cdef list bodies = [as_bytes(each) for each in payloads]
    subject, reply = as_bytes(subject), as_bytes(reply)
    cdef size_t payloads_size = 0
    cdef bytes payload
    if max(len(subject), len(reply)) > FRAME_MAX_SUBJECT or len(bodies) > FRAME_MAX_PAYLOADS:
        raise ValueError("a subject is too long for a frame, or the payloads are too many")
    for payload in bodies:
        if len(payload) > UINT16_MAX:
            raise ValueError(f"a payload of {len(payload)} bytes is too long for a frame")
        payloads_size += len(payload)
    cdef bytes data = bytes(frame_size(len(subject) + len(reply), len(bodies), payloads_size))
    cdef frame_header* header = <frame_header*><char*>data
    cdef char* end = begin_frame(header, kind, sequence, span_of(subject), span_of(reply))
    header.publisher, header.flags = publisher, flags
    set_key(header, key)
    for payload in bodies:
        end = add_payload(header, end, span_of(payload))
    return data + trailer


def decode(given):
    cdef bytes data = as_bytes(given)
    cdef const frame_header* header = header_of(span_of(data))
    if not header:
        raise ValueError(f"these {len(data)} bytes are not a frame of version {FRAME_VERSION}")
    if not lengths_add_up(header, len(data)):
        raise ValueError(f"the frame's lengths do not add up to its {len(data)} bytes")
    cdef const char* cursor = frame_payloads(header)
    return (
        header.kind,
        header.sequence,
        header.publisher,
        frame_key(header)[:FRAME_SECRET_BYTES],
        bytes_of(frame_subject(header)),
        bytes_of(frame_reply(header)),
        [bytes_of(next_payload(&cursor)) for _ in range(header.count)],
        header.flags,
        data[len(data) - trailer_size(header):],
    )
