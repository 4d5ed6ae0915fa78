"""Reads the events that the workers have posted, as Python objects."""

from libc.string cimport memcpy
from posix.unistd cimport close

from subduct.core.base.buffer cimport buffer_free
from subduct.core.base.linux cimport eventfd_read
from subduct.core.base.mailbox cimport mailbox_take
from subduct.core.base.span cimport bytes_of

from subduct.core import events


cdef object decode(Event* event, bytes text):
    if event.kind == EVENT_FENCE_RAISED:
        return events.FenceRaised(event.zone, event.changed)
    if event.kind == EVENT_CONNECT_OR_INFO:
        return events.ConnectOrInfo(event.client, text)
    if event.kind == EVENT_PEER_ERROR:
        return events.PeerError(event.client, text)
    if event.kind == EVENT_VIOLATION:
        return events.Violation(event.client, text)
    if event.kind == EVENT_TRACED:
        return events.Traced(event.client, bool(event.inbound), text)
    if event.kind == EVENT_SNAPSHOT:
        return events.Snapshot(event.serial, text, event.parts)
    if event.kind == EVENT_PONG:
        return events.Pong(event.client)
    if event.kind == EVENT_CLOSED:
        return events.Closed(event.client, events.Reason(event.reason), bool(event.lingering), text)
    return events.Handshake(event.client, event.frame_kind, event.cookie, text, event.counter_slot)


cdef Buffer take_events(Mailbox* queue) noexcept nogil:
    cdef uint64_t signals
    eventfd_read(queue.event_fd, &signals)
    return mailbox_take(queue)


cdef list decode_events(Buffer mail):
    """Frees the buffer."""
    cdef Event event
    cdef size_t at = 0
    cdef list found = []
    try:
        while at < mail.size:
            memcpy(&event, mail.data + at, sizeof(event))
            at += sizeof(event)
            found.append(decode(&event, bytes_of(span(mail.data + at, event.text_size))))
            at += event.text_size
    finally:
        buffer_free(&mail)
    return found


cdef void close_event_queue(Mailbox* queue) noexcept:
    close(queue.event_fd)
    buffer_free(&queue.mail)
