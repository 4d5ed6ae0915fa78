# Events on their way to the control plane. subduct.core.events says what each one means.

from libc.stdint cimport uint32_t, uint64_t, uint8_t
from libc.string cimport memset

from subduct.core.base.buffer cimport Buffer
from subduct.core.base.mailbox cimport Mailbox, mailbox_add, mailbox_waiting
from subduct.core.base.span cimport Span, span

cdef enum:
    MAX_LOG_BYTES = 4 << 20


cdef enum Reason:  # In the order of events.Reason.
    REASON_CLIENT_CLOSED
    REASON_PROTOCOL_VIOLATION
    REASON_LINE_TOO_LONG
    REASON_PAYLOAD_TOO_LARGE
    REASON_SLOW_CONSUMER
    REASON_PEER_ERROR
    REASON_CONTROL_PLANE
    REASON_WRITE_DEADLINE
    REASON_NOT_LOGGED_IN
    REASON_STALE
    REASON_TOTAL_PENDING
    REASON_BAD_RECORD


cdef enum EventKind:
    EVENT_CONNECT_OR_INFO
    EVENT_PEER_ERROR
    EVENT_VIOLATION
    EVENT_TRACED
    EVENT_SNAPSHOT
    EVENT_PONG
    EVENT_CLOSED
    EVENT_HANDSHAKE
    EVENT_FENCE_RAISED


cdef struct Event:  # Each kind sets only its own fields. Its text follows it.
    EventKind kind
    size_t text_size
    uint32_t client
    uint64_t serial
    uint64_t cookie
    uint32_t parts
    uint32_t counter_slot
    uint32_t zone
    uint32_t changed
    uint8_t reason
    uint8_t frame_kind
    uint8_t lingering
    uint8_t inbound


cdef Buffer take_events(Mailbox* queue) noexcept nogil
cdef list decode_events(Buffer mail)
cdef void close_event_queue(Mailbox* queue) noexcept


cdef inline Event event_for(EventKind kind, uint32_t client) noexcept nogil:
    cdef Event event
    memset(&event, 0, sizeof(event))
    event.kind, event.client = kind, client
    return event


cdef inline void add_event(Mailbox* queue, Event event, Span text, bint signals) noexcept nogil:
    event.text_size = text.size
    mailbox_add(queue, span(<char*>&event, sizeof(event)), text, signals)


cdef inline void post_event(Mailbox* queue, Event event, Span text) noexcept nogil:
    add_event(queue, event, text, True)


cdef inline bint has_room_for_log(Mailbox* queue) noexcept nogil:
    """Ask before an event that only goes to the log, and that a client can cause without end."""
    return mailbox_waiting(queue) < MAX_LOG_BYTES
