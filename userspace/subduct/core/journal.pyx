"""Writes events without the GIL, and reads them back as Python objects."""

from libc.string cimport memcpy, memset
from posix.unistd cimport close

from subduct.core.buffer cimport Buffer, buffer_free
from subduct.core.mailbox cimport mailbox_post, mailbox_take
from subduct.core.native cimport eventfd_read
from subduct.core.span cimport bytes_of, span
from subduct.core.subscription cimport subject_of

from subduct.core import events

cdef enum Kind:
    GREETING
    COMPLAINT
    VIOLATION
    TRACED
    SURVEYED
    PONG
    CLOSED
    HANDSHAKE
    SUBSCRIBED
    UNSUBSCRIBED
    RAISED
    RESTARTED
    OVERFLOWED

cdef struct Record:  # Each kind sets the fields of its event. Its text follows it.
    Kind kind
    size_t text_size
    uint32_t client
    uint32_t subject_size  # the rest of the text is the queue
    uint64_t serial
    uint64_t sid
    uint64_t cookie
    uint32_t counter_slot
    uint32_t zone
    uint32_t changed
    uint8_t reason
    uint8_t frame_kind
    uint8_t lingering
    uint8_t limited
    uint8_t guarded
    uint8_t inbound

cdef Span NO_TEXT = span(NULL, 0)


cdef inline Record record(Kind kind, uint32_t client) noexcept nogil:
    cdef Record made
    memset(&made, 0, sizeof(made))
    made.kind, made.client = kind, client
    return made


cdef inline void post(Mailbox* journal, Record entry, Span text) noexcept nogil:
    entry.text_size = text.size
    mailbox_post(journal, span(<char*>&entry, sizeof(entry)), text)


cdef void report_greeting(Mailbox* journal, uint32_t client, Span text) noexcept nogil:
    post(journal, record(GREETING, client), text)


cdef void report_complaint(Mailbox* journal, uint32_t client, Span text) noexcept nogil:
    post(journal, record(COMPLAINT, client), text)


cdef void report_violation(Mailbox* journal, uint32_t client, Span text) noexcept nogil:
    post(journal, record(VIOLATION, client), text)


cdef void report_traced(Mailbox* journal, uint32_t client, bint inbound, Span text) noexcept nogil:
    cdef Record entry = record(TRACED, client)
    entry.inbound = inbound
    post(journal, entry, text)


cdef void report_surveyed(Mailbox* journal, uint64_t serial, Span figures) noexcept nogil:
    cdef Record entry = record(SURVEYED, 0)
    entry.serial = serial
    post(journal, entry, figures)


cdef void report_pong(Mailbox* journal, uint32_t client) noexcept nogil:
    post(journal, record(PONG, client), NO_TEXT)


cdef void report_closed(
    Mailbox* journal, uint32_t client, Reason reason, bint lingering, Span figures
) noexcept nogil:
    cdef Record entry = record(CLOSED, client)
    entry.reason, entry.lingering = reason, lingering
    post(journal, entry, figures)


cdef void report_handshake(
    Mailbox* journal, uint32_t client, uint8_t kind, uint64_t cookie, Span source, uint32_t counter_slot
) noexcept nogil:
    cdef Record entry = record(HANDSHAKE, client)
    entry.frame_kind, entry.cookie, entry.counter_slot = kind, cookie, counter_slot
    post(journal, entry, source)


cdef void report_subscribed(Mailbox* journal, const Subscription* subscription) noexcept nogil:
    cdef Span subject = subject_of(subscription)
    cdef Record entry = record(SUBSCRIBED, subscription.client)
    entry.serial, entry.sid = subscription.serial, subscription.frame_sid
    entry.counter_slot, entry.limited = subscription.counter_slot, subscription.limit != 0
    entry.guarded, entry.subject_size = subscription.is_guarded, subject.size
    post(journal, entry, span(subject.at, subject.size + subscription.queue_size))


cdef void report_unsubscribed(Mailbox* journal, const Subscription* subscription) noexcept nogil:
    cdef Record entry = record(UNSUBSCRIBED, subscription.client)
    entry.serial = subscription.serial
    post(journal, entry, NO_TEXT)


cdef void report_raised(Mailbox* journal, uint32_t zone, uint32_t changed) noexcept nogil:
    cdef Record entry = record(RAISED, 0)
    entry.zone, entry.changed = zone, changed
    post(journal, entry, NO_TEXT)


cdef void report_restarted(Mailbox* journal) noexcept nogil:
    post(journal, record(RESTARTED, 0), NO_TEXT)


cdef void report_overflowed(Mailbox* journal) noexcept nogil:
    post(journal, record(OVERFLOWED, 0), NO_TEXT)


cdef object decode(Record* entry, bytes text):
    if entry.kind == RAISED:
        return events.Raised(entry.zone, entry.changed)
    if entry.kind == SUBSCRIBED:
        subject, queue = text[:entry.subject_size], text[entry.subject_size:]
        return events.Subscribed(
            entry.serial,
            entry.client,
            subject,
            queue,
            entry.sid,
            entry.counter_slot,
            bool(entry.limited),
            bool(entry.guarded),
        )
    if entry.kind == UNSUBSCRIBED:
        return events.Unsubscribed(entry.serial)
    if entry.kind == GREETING:
        return events.Greeting(entry.client, text)
    if entry.kind == COMPLAINT:
        return events.Complaint(entry.client, text)
    if entry.kind == VIOLATION:
        return events.Violation(entry.client, text)
    if entry.kind == TRACED:
        return events.Traced(entry.client, bool(entry.inbound), text)
    if entry.kind == SURVEYED:
        return events.Surveyed(entry.serial, text)
    if entry.kind == PONG:
        return events.Pong(entry.client)
    if entry.kind == CLOSED:
        return events.Closed(entry.client, events.Reason(entry.reason), bool(entry.lingering), text)
    if entry.kind == HANDSHAKE:
        return events.Handshake(entry.client, entry.frame_kind, entry.cookie, text, entry.counter_slot)
    return events.Restarted() if entry.kind == RESTARTED else events.Overflowed()


cdef Buffer take_records(Mailbox* journal) noexcept nogil:
    cdef uint64_t rings
    eventfd_read(journal.bell, &rings)
    return mailbox_take(journal)


cdef list as_events(Buffer mail):
    """Frees the records."""
    cdef Record entry
    cdef size_t at = 0
    cdef list found = []
    try:
        while at < mail.size:
            memcpy(&entry, mail.data + at, sizeof(entry))
            at += sizeof(entry)
            found.append(decode(&entry, bytes_of(span(mail.data + at, entry.text_size))))
            at += entry.text_size
    finally:
        buffer_free(&mail)
    return found


cdef void close_journal(Mailbox* journal) noexcept:
    close(journal.bell)
    buffer_free(&journal.mail)
