# Events on their way to the control plane. events.py says what each one means.

from libc.stdint cimport uint8_t, uint32_t, uint64_t

from subduct.core.buffer cimport Buffer
from subduct.core.mailbox cimport Mailbox, mailbox_waiting
from subduct.core.span cimport Span
from subduct.core.subscription cimport Subscription

cdef enum:
    MOST_TO_LOG = 4 << 20


cdef enum Reason:  # In the order of events.Reason.
    CLIENT_CLOSED
    PROTOCOL_VIOLATION
    LINE_TOO_LONG
    PAYLOAD_TOO_LARGE
    SLOW_CONSUMER
    PEER_ERROR
    CONTROL_PLANE
    WRITE_DEADLINE
    NOT_LOGGED_IN
    STALE
    TOTAL_PENDING


cdef void report_greeting(Mailbox* journal, uint32_t client, Span text) noexcept nogil
cdef void report_complaint(Mailbox* journal, uint32_t client, Span text) noexcept nogil
cdef void report_violation(Mailbox* journal, uint32_t client, Span text) noexcept nogil
cdef void report_traced(Mailbox* journal, uint32_t client, bint inbound, Span text) noexcept nogil
cdef void report_surveyed(Mailbox* journal, uint64_t serial, Span figures) noexcept nogil
cdef void report_pong(Mailbox* journal, uint32_t client) noexcept nogil
cdef void report_closed(
    Mailbox* journal, uint32_t client, Reason reason, bint lingering, Span figures
) noexcept nogil
cdef void report_handshake(
    Mailbox* journal, uint32_t client, uint8_t kind, uint64_t cookie, Span source, uint32_t counter_slot
) noexcept nogil
cdef void report_subscribed(Mailbox* journal, const Subscription* subscription) noexcept nogil
cdef void report_unsubscribed(Mailbox* journal, const Subscription* subscription) noexcept nogil
cdef void report_raised(Mailbox* journal, uint32_t zone, uint32_t changed) noexcept nogil
cdef void report_restarted(Mailbox* journal) noexcept nogil
cdef void report_overflowed(Mailbox* journal) noexcept nogil
cdef Buffer take_records(Mailbox* journal) noexcept nogil
cdef list as_events(Buffer mail)
cdef void close_journal(Mailbox* journal) noexcept


cdef inline bint has_room(Mailbox* journal) noexcept nogil:
    """For an event that only goes to the log, and of which a client can cause any number."""
    return mailbox_waiting(journal) < MOST_TO_LOG
