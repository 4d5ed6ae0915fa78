"""Counts this node's subscriptions by account, subject and queue, and tells routes of changes."""

from libc.stdlib cimport free

from subduct.core.base.buffer cimport buffer_append, buffer_free, buffer_reserve, buffer_span
from subduct.core.base.hash_table cimport HashLink, table_add, table_chain, table_list, table_remove
from subduct.core.base.intrinsics cimport allocate
from subduct.core.base.mailbox cimport mailbox_post
from subduct.core.base.span cimport equal, hash_of, put, put_decimal, put_word, span
from subduct.core.sublist.subscription cimport MAPPING, SERVICE, subject_of


cdef struct Interest:  # The subject and the queue follow it.
    HashLink by_subject
    Span account  # its name, which outlasts this
    uint32_t count
    uint32_t subject_size
    uint32_t size


cdef void encode(Buffer* into, const Interest* interest) noexcept nogil:
    """Writes RS+, or RS- if the count is 0. A queue group's weight is its number of members."""
    cdef const char* text = <const char*>(interest + 1)
    cdef Span queue = span(text + interest.subject_size, interest.size - interest.subject_size)
    cdef char* to = buffer_reserve(into, interest.account.size + interest.size + 32)
    to = put(to, span(b"RS+ " if interest.count else b"RS- ", 4))
    to = put(put_word(to, interest.account), span(text, interest.subject_size))
    if queue.size:
        to = put(put(to, span(b" ", 1)), queue)
    if queue.size and interest.count:
        to = put_decimal(put(to, span(b" ", 1)), interest.count)
    into.size = to - into.data
    buffer_append(into, span(b"\r\n", 2))


cdef Interest* find_or_add(
    RouteInterest* routes, Span account, const Subscription* subscription
) noexcept nogil:
    cdef Span text = subject_of(subscription)
    text.size += subscription.queue_size
    cdef uint64_t hash = hash_of(text, routes.seed + subscription.account)
    cdef Interest* interest = <Interest*>table_chain(&routes.by_subject, hash)
    while interest:
        if interest.subject_size == subscription.subject_size and interest.account.at == account.at:
            if equal(text, span(<char*>(interest + 1), interest.size)):
                return interest
        interest = <Interest*>interest.by_subject.next
    interest = <Interest*>allocate(sizeof(Interest) + text.size)
    interest.subject_size, interest.size = subscription.subject_size, text.size
    interest.account = account
    put(<char*>(interest + 1), text)
    table_add(&routes.by_subject, &interest.by_subject, hash)
    return interest


cdef void update_route_interest(
    RouteInterest* routes, Span account, const Subscription* subscription, int change
) noexcept nogil:
    if not routes.is_wanted or subscription.is_remote or subscription.kind in (SERVICE, MAPPING):
        return
    cdef Interest* interest = find_or_add(routes, account, subscription)
    cdef Buffer line = Buffer(NULL, 0, 0)
    cdef uint32_t index
    cdef bint must_announce = subscription.queue_size or not interest.count
    interest.count += change
    if must_announce or not interest.count:
        encode(&line, interest)
        for index in range(routes.reader_count):
            mailbox_post(routes.readers[index], buffer_span(&line), span(NULL, 0))
        buffer_free(&line)
    if not interest.count:
        table_remove(&routes.by_subject, &interest.by_subject)
        free(interest)


cdef Buffer all_route_interest(const RouteInterest* routes) noexcept nogil:
    """The RS+ operations for a new route. The caller frees them."""
    cdef Interest** listed = <Interest**>table_list(&routes.by_subject)
    cdef Buffer lines = Buffer(NULL, 0, 0)
    cdef size_t index
    for index in range(routes.by_subject.count):
        encode(&lines, listed[index])
    free(listed)
    return lines
