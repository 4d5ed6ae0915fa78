# The codec of the datagram frame (docs/reference/frame.md), for the core, the client and the
# laboratory alike. The header is bpf/frame.h, which the BPF programs share. Behind it come the
# subject, the reply subject, each payload after its length, and a reliable frame's trailer.

from libc.stdint cimport uint16_t, uint32_t, uint64_t, uint8_t
from libc.string cimport memcpy, memset

from subduct.core.base.span cimport Span, load16, load32, load64, put, span


cdef extern from "frame.h" nogil:
    enum:
        FRAME_MAGIC
        FRAME_VERSION
        FRAME_MAX_BYTES
        FRAME_MAX_PAYLOADS
        FRAME_MAX_SUBJECT
        FRAME_LENGTH_BYTES
        FRAME_SECRET_BYTES
        FRAME_MAX_ACK_BYTES
        FRAME_PUB
        FRAME_MSG
        FRAME_HELLO
        FRAME_CHALLENGE
        FRAME_PROOF
        FRAME_READY
        FRAME_PING
        FRAME_PONG
        FRAME_ACK
        FRAME_ACKED
        FRAME_LAST_REPAIR
        FRAME_RECEIPT
        FRAME_HEADERS
        FRAME_RELIABLE
        FRAME_REPAIR
        FRAME_URGENT
        FRAME_WANTS_RECEIPT
        FRAME_AFTER_STREAM
        FRAME_AFTER_GAP
        FRAME_FIRST
        ACK_TAKEN
        ACK_GAP
        ACK_MEMBER
        ACK_OF_REPAIR
        ACK_ROUTED
        ACK_STALLED
        ACK_UNSURE

    struct frame_header:
        uint16_t magic
        uint8_t version
        uint8_t kind
        uint8_t count
        uint8_t subject_len
        uint8_t reply_len
        uint8_t flags
        uint64_t sequence
        uint32_t publisher
        uint32_t secret_low
        uint64_t secret_high
        uint16_t checksum_adjustment
        uint8_t share_step
        uint8_t share_start
        uint64_t sid

    struct frame_trailer:
        uint64_t number
        uint32_t distance
        uint32_t previous_age_us
        uint32_t age_us
        uint32_t only
        uint32_t token
        uint32_t total
        uint16_t balance

    struct ack_range:
        uint64_t first
        uint16_t count
        uint16_t kind
        uint32_t sid
        uint32_t total

    bint flags_are_valid(uint8_t flags, uint8_t features)
    uint32_t weight_of(uint32_t client, uint32_t sid)


cdef extern from "<string.h>" nogil:
    void* memmem(const void* text, size_t size, const void* word, size_t word_size)


cdef enum:
    # The payload's length and the window come before an ACK's ranges.
    ACK_START = 32 + 2 + 4
    # A publisher stays within half of this many frames of the oldest that the broker may lack.
    BROKER_WINDOW_FRAMES = 4096


cdef inline const frame_header* header_of(Span frame) noexcept nogil:
    """NULL unless the bytes begin with a header of this version."""
    cdef const frame_header* header = <const frame_header*>frame.at
    if frame.size < sizeof(frame_header):
        return NULL
    if header.magic != FRAME_MAGIC or header.version != FRAME_VERSION:
        return NULL
    return header


cdef inline char* frame_key(const frame_header* header) noexcept nogil:
    """The header's last bytes. Toward the broker they are the secret. From it, they give the sid,
    and the share: which of the payloads are this receiver's."""
    return <char*>(header + 1) - FRAME_SECRET_BYTES


cdef inline bint has_secret(const frame_header* header, const char* secret) noexcept nogil:
    """Takes the same time wherever the two differ."""
    return not (header.secret_low ^ load32(secret)) | (header.secret_high ^ load64(secret + 4))


cdef inline Span frame_subject(const frame_header* header) noexcept nogil:
    return span(<const char*>(header + 1), header.subject_len)


cdef inline Span frame_reply(const frame_header* header) noexcept nogil:
    return span(<const char*>(header + 1) + header.subject_len, header.reply_len)


cdef inline const char* frame_payloads(const frame_header* header) noexcept nogil:
    """A cursor for `next_payload`."""
    return frame_reply(header).at + header.reply_len


cdef inline Span next_payload(const char** cursor) noexcept nogil:
    cdef Span payload = span(cursor[0] + FRAME_LENGTH_BYTES, load16(cursor[0]))
    cursor[0] = payload.at + payload.size
    return payload


cdef inline bint lengths_add_up(const frame_header* header, size_t size) noexcept nogil:
    """Whether the frame is exactly `size` bytes long. Ask before reading beyond its header."""
    cdef size_t end = sizeof(frame_header) + header.subject_len + header.reply_len
    for _ in range(header.count):
        if end + FRAME_LENGTH_BYTES > size:
            return False
        end += FRAME_LENGTH_BYTES + load16(<const char*>header + end)
    return end + trailer_size(header) == size


cdef inline size_t trailer_size(const frame_header* header) noexcept nogil:
    return sizeof(frame_trailer) if header.flags & FRAME_RELIABLE else 0


cdef inline frame_trailer* trailer_of(Span frame) noexcept nogil:
    return <frame_trailer*>(frame.at + frame.size) - 1


cdef inline void balance(frame_trailer* trailer) noexcept nogil:
    cdef uint64_t total = 0
    cdef size_t at
    for at in range(0, sizeof(frame_trailer) - sizeof(trailer.balance), 4):
        total += load32(<char*>trailer + at)
    trailer.balance = 0xFFFF - total % 0xFFFF


cdef inline size_t header_block_size(Span payload) noexcept nogil:
    """For a frame with headers. They end at the first empty line, or else with the payload."""
    cdef const char* end = <const char*>memmem(payload.at, payload.size, b"\r\n\r\n", 4)
    return end + 4 - payload.at if end else payload.size


cdef inline size_t begin_ack(
    frame_header* header, uint8_t kind, uint64_t target, uint32_t window
) noexcept nogil:
    """Returns the frame's size."""
    cdef char* end = begin_frame(header, kind, target, span(NULL, 0), span(NULL, 0))
    return add_payload(header, end, span(<char*>&window, sizeof(window))) - <char*>header


cdef inline bint add_range(frame_header* header, size_t* size, ack_range added) noexcept nogil:
    """Extends the ACK's last range if it can. Returns False if there is no room."""
    cdef ack_range* last = <ack_range*>(<char*>header + size[0]) - 1
    if (
        size[0] > ACK_START
        and last.first + last.count == added.first
        and last.kind == added.kind and last.sid == added.sid and last.total == added.total
        and last.count + added.count <= BROKER_WINDOW_FRAMES
    ):
        last.count += added.count
        return True
    if size[0] + sizeof(ack_range) > FRAME_MAX_ACK_BYTES:
        return False
    last[1] = added
    size[0] += sizeof(ack_range)
    cdef uint16_t length = size[0] - sizeof(frame_header) - FRAME_LENGTH_BYTES
    memcpy(header + 1, &length, FRAME_LENGTH_BYTES)
    return True


cdef inline size_t frame_size(
    size_t subjects_size, size_t count, size_t payloads_size
) noexcept nogil:
    return sizeof(frame_header) + subjects_size + count * FRAME_LENGTH_BYTES + payloads_size


cdef inline char* begin_frame(
    frame_header* header, uint8_t kind, uint64_t sequence, Span subject, Span reply
) noexcept nogil:
    """Writes a frame with no payloads, no publisher and no key. Returns its end."""
    memset(header, 0, sizeof(frame_header))
    header.magic, header.version = FRAME_MAGIC, FRAME_VERSION
    header.kind, header.sequence = kind, sequence
    header.subject_len, header.reply_len = subject.size, reply.size
    return put(put(<char*>(header + 1), subject), reply)


cdef inline char* add_payload(frame_header* header, char* end, Span payload) noexcept nogil:
    """Returns the frame's new end."""
    cdef uint16_t length = payload.size
    header.count += 1
    memcpy(end, &length, FRAME_LENGTH_BYTES)
    return put(end + FRAME_LENGTH_BYTES, payload)


cdef inline void address_to(frame_header* header, uint64_t sid) noexcept nogil:
    """Makes the edit that the kernel makes: PUB becomes MSG, and the secret gives way to a sid."""
    header.kind, header.secret_low, header.sid = FRAME_MSG, 0, sid
