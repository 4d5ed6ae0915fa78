"""Keeps the kernel's table in step with the sublist, and shares UNSUB counts with the programs."""

from libc.stdint cimport int64_t
from libc.string cimport memset

from subduct.core.base.intrinsics cimport atomic_add, atomic_cas64, atomic_or64, atomic_set
from subduct.core.base.span cimport Span, put, span
from subduct.core.router.event_queue cimport EVENT_FENCE_RAISED, Event, event_for, post_event
from subduct.core.sublist.sublist cimport sublist_visit
from subduct.core.sublist.subscription cimport (
    CLAIMS_CLOSED, CLAIMS_SHARED, SERVICE, SHADOW, framing_of, queue_of, renaming_of, sid_of,
    subject_of
)
from subduct_kernel.table.trie cimport (
    KIND_IMPORT, KIND_MEMBER, KIND_PLAIN, KIND_STREAM, KIND_STREAM_MEMBER, UNLIMITED, Entry,
    Pattern, table_account_root, table_add_missing, table_insert, table_remove,
    table_set_allowance, table_set_checks
)


cdef inline int64_t allowance_of(Subscription* each) noexcept nogil:
    cdef uint64_t claimed = atomic_get64(&each.claimed)
    return <int64_t>(each.limit - count_claims(claimed)) if claimed & CLAIMS_SHARED else UNLIMITED


cdef inline bint needs_userspace(const Subscription* each) noexcept nogil:
    """Cut-through shares no UNSUB count."""
    return each.needs_checks or (each.is_early and each.limit)


cdef bint try_insert(Offload* offload, Subscription* each) noexcept nogil:
    cdef Span subject = subject_of(each), queue = queue_of(each)
    cdef Receiver receiver
    memset(&receiver, 0, sizeof(receiver))
    receiver.client, receiver.since_ns = each.client, each.since_ns
    receiver.needs_checks, receiver.allowance = needs_userspace(each), allowance_of(each)
    if each.offloadable:
        each.entry.kind = KIND_MEMBER if queue.size else KIND_PLAIN
        receiver.sid, receiver.features = framing_of(each).sid, each.features
    elif each.kind >= SERVICE or (each.kind == SHADOW and renaming_of(each).size):
        each.entry.kind = KIND_IMPORT
    else:
        each.entry.kind = KIND_STREAM_MEMBER if queue.size else KIND_STREAM
    if each.is_early:
        put(<char*>&receiver.sid, sid_of(each))
        receiver.sid_size = each.sid_size
    cdef Pattern pattern = Pattern(subject.at, subject.size, queue.at, queue.size)
    cdef Receiver* given = &receiver if each.offloadable or each.is_early else NULL
    cdef uint32_t root = table_account_root(offload.table, each.account)
    each.is_in_table = root and table_insert(offload.table, root, pattern, given, &each.entry)
    return each.is_in_table


cdef void offload_insert(Offload* offload, Subscription* added) noexcept nogil:
    if offload.table and not try_insert(offload, added):
        table_add_missing(offload.table, 1)


cdef void offload_remove(Offload* offload, Subscription* ended) noexcept nogil:
    if not offload.table:
        return
    if ended.is_in_table:
        table_remove(offload.table, ended.entry)
        atomic_set(&ended.entry.receiver, 0)
    else:
        table_add_missing(offload.table, -1)


cdef void offload_offer_early(Offload* offload, Subscription* each) noexcept nogil:
    """Gives a stream subscription a receiver. Its old entry stays until then, so none misses it."""
    cdef Entry before = each.entry
    each.is_early = True
    if each.is_in_table:
        offload_insert(offload, each)
        table_remove(offload.table, before)


cdef bint insert_if_missing(void* offload, Subscription* each) noexcept nogil:
    if not each.is_in_table and try_insert(<Offload*>offload, each):
        table_add_missing((<Offload*>offload).table, -1)
    return each.is_in_table


cdef bint insert_missing(Offload* offload, Sublist* sublist) noexcept nogil:
    """Does a small part of the work. Returns False if the table is out of room."""
    return sublist_visit(sublist, &offload.cursor, insert_if_missing, offload)


cdef void offload_update_checks(Offload* offload, const Subscription* changed) noexcept nogil:
    if changed.entry.receiver:
        table_set_checks(
            offload.table, changed.entry.receiver, needs_userspace(changed), changed.since_ns
        )


cdef void offload_withdraw(Offload* offload, Subscription* checked) noexcept nogil:
    """Waits for the programs that are about to send to a subscription which now needs checks."""
    offload_update_checks(offload, checked)
    if checked.entry.receiver:
        table_set_allowance(offload.table, checked.entry.receiver, 0)


cdef void offload_share_limit(Offload* offload, Subscription* limited) noexcept nogil:
    """For the owning worker. From here on, userspace delivers only what `offload_claim` grants."""
    atomic_or64(&limited.claimed, CLAIMS_SHARED | (0 if limited.queue_size else limited.delivered))
    if limited.entry.receiver:
        table_set_allowance(offload.table, limited.entry.receiver, allowance_of(limited))


cdef bint offload_claim(Offload* offload, Subscription* limited, uint32_t messages) noexcept nogil:
    """Takes messages out of the kernel's allowance. Returns False if none at all were left."""
    cdef uint64_t claimed = atomic_get64(&limited.claimed)
    if limited.entry.receiver:
        table_set_allowance(offload.table, limited.entry.receiver, allowance_of(limited) - messages)
    if claimed & CLAIMS_CLOSED or is_spent(offload, limited, claimed):
        return False
    return atomic_cas64(&limited.claimed, claimed, claimed + messages)


cdef void fence_session(Offload* offload, uint32_t client, Mailbox* queue) noexcept nogil:
    """The control plane lowers the fence once it has applied the earlier events of that queue."""
    cdef Event event = event_for(EVENT_FENCE_RAISED, 0)
    if offload.fence:
        event.zone = session_zone(client)
        event.changed = atomic_add(&offload.fence.changed[event.zone], 1)
        post_event(queue, event, span(NULL, 0))


cdef uint32_t take_counter_slot(Offload* offload) noexcept nogil:
    """Gives each slot from 1 up, and then the returned ones, oldest first. 0 if none is free."""
    cdef uint64_t nth = offload.slots_taken + 1
    if nth >= MAX_SESSIONS + offload.slots_returned:
        return 0
    offload.slots_taken = nth
    cdef uint32_t slot = nth if nth < MAX_SESSIONS else offload.returned[nth % MAX_SESSIONS]
    if offload.counters:
        offload.counters[slot] = session_counter(0, 0, 0)
    return slot


cdef void return_counter_slot(Offload* offload, uint32_t slot) noexcept nogil:
    if slot:
        offload.returned[offload.slots_returned % MAX_SESSIONS] = slot
        offload.slots_returned += 1
