"""Keeps the kernel's table from giving stale answers, and hands out its counters."""

from subduct.core.base.intrinsics cimport atomic_add
from subduct.core.base.mailbox cimport mailbox_waiting
from subduct.core.base.span cimport Span, span
from subduct.core.router.event_queue cimport (
    EVENT_FENCE_RAISED, EVENT_INTEREST_OVERFLOWED, EVENT_INTEREST_RESET, EVENT_SUBSCRIBED,
    EVENT_UNSUBSCRIBED, Event, event_for, post_event
)
from subduct.core.sublist.sublist cimport ZONES, ZONE_START, sublist_visit, zone_of
from subduct.core.sublist.subscription cimport subject_of

cdef enum:
    # So many bytes of events may wait, beyond a full list of the subscriptions.
    MAX_EVENT_BYTES = 16 << 20
    EVENT_BYTES_PER_SUBSCRIPTION = 128

cdef Span NO_TEXT = span(NULL, 0)


cdef void report_raised(Mailbox* queue, uint32_t zone, uint32_t changed) noexcept nogil:
    cdef Event event = event_for(EVENT_FENCE_RAISED, 0)
    event.zone, event.changed = zone, changed
    post_event(queue, event, NO_TEXT)


cdef void raise_fence(Offload* offload, uint32_t zone, Mailbox* queue) noexcept nogil:
    """The control plane lowers it again once it has applied the earlier events of that queue."""
    report_raised(queue, zone, atomic_add(&offload.fence.changed[zone], 1))


cdef void raise_until_next_watch(Offload* offload, uint32_t zone) noexcept nogil:
    atomic_add(&offload.fence.changed[zone], 1)


cdef void report_subscribed(void* queue, const Subscription* subscription) noexcept nogil:
    cdef Span subject = subject_of(subscription)
    cdef Event event = event_for(EVENT_SUBSCRIBED, subscription.client)
    event.serial, event.sid = subscription.serial, subscription.frame_sid
    event.counter_slot, event.limited = subscription.counter_slot, subscription.limit != 0
    event.needs_checks, event.subject_size = subscription.needs_checks, subject.size
    event.since_ns = subscription.since_ns
    post_event(<Mailbox*>queue, event, span(subject.at, subject.size + subscription.queue_size))


cdef void report_change(
    Offload* offload,
    const Sublist* sublist,
    uint32_t zone,
    const Subscription* changed,
    bint exists,
) noexcept nogil:
    if not offload.is_watched:
        return
    cdef Mailbox* queue = &offload.interest_events
    cdef Event removal
    cdef size_t room = MAX_EVENT_BYTES + EVENT_BYTES_PER_SUBSCRIPTION * sublist.count
    if not offload.has_overflowed and mailbox_waiting(queue) > room:
        offload.has_overflowed = True
        post_event(queue, event_for(EVENT_INTEREST_OVERFLOWED, 0), NO_TEXT)
    if offload.has_overflowed:
        raise_until_next_watch(offload, zone)
        return
    if exists:
        report_subscribed(queue, changed)
    else:
        removal = event_for(EVENT_UNSUBSCRIBED, changed.client)
        removal.serial = changed.serial
        post_event(queue, removal, NO_TEXT)
    raise_fence(offload, zone, queue)


cdef void watch_interest(Offload* offload, Sublist* sublist) noexcept nogil:
    """Reports every subscription, and every zone whose fence is up."""
    cdef int zone
    if not offload.is_watched:
        raise_until_next_watch(offload, zone_of(ZONE_START))
    offload.is_watched, offload.has_overflowed = True, False
    post_event(&offload.interest_events, event_for(EVENT_INTEREST_RESET, 0), NO_TEXT)
    sublist_visit(sublist, report_subscribed, &offload.interest_events)
    for zone in range(ZONES):
        if offload.fence.changed[zone] != offload.fence.installed[zone]:
            report_raised(&offload.interest_events, zone, offload.fence.changed[zone])


cdef void unwatch_interest(Offload* offload) noexcept nogil:
    if offload.is_watched:
        raise_until_next_watch(offload, zone_of(ZONE_START))  # Every subject lies in this zone.
    offload.is_watched = False


cdef uint32_t take_counter_slot(Offload* offload) noexcept nogil:
    """Gives each slot from 1 up, and then the returned ones, oldest first. 0 if none is free."""
    cdef uint64_t nth = offload.slots_taken + 1
    if nth >= TRAFFIC_COUNTERS + offload.slots_returned:
        return 0
    offload.slots_taken = nth
    cdef uint32_t slot = nth if nth < TRAFFIC_COUNTERS else offload.returned[nth % TRAFFIC_COUNTERS]
    if offload.counters:
        offload.counters[slot] = traffic_counter(0, 0)
    return slot


cdef void return_counter_slot(Offload* offload, uint32_t slot) noexcept nogil:
    if slot:
        offload.returned[offload.slots_returned % TRAFFIC_COUNTERS] = slot
        offload.slots_returned += 1
