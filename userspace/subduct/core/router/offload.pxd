# The core's side of offload. The kernel's table is one more cache in front of the sublist, and each
# change of interest is written to both at once. This also hands out the slots in which the BPF
# programs count a session's traffic.
#
# All these functions need the router's mutex, except the inline ones, which only read.

from libc.stdint cimport uint32_t, uint64_t

from subduct.core.base.intrinsics cimport atomic_get, atomic_get64
from subduct.core.base.mailbox cimport Mailbox
from subduct.core.protocol.frame cimport FRAME_SECRET_BYTES
from subduct.core.router.streams cimport Streams
from subduct.core.sublist.sublist cimport Sublist
from subduct.core.sublist.subscription cimport CLAIMS_CLOSED, Subscription, count_claims
from subduct_kernel.table.trie cimport RESERVED_BITS, Receiver, TableState, receiver_at


cdef extern from "fence.h" nogil:
    enum:
        MAX_SESSIONS

    struct fence:
        uint32_t changed[1]

    struct session_counter:
        uint64_t messages
        uint64_t bytes
        uint64_t spent

    uint32_t session_zone(uint32_t publisher)


cdef struct Offload:
    # TC writes this over the secret of a frame that it has served and still passes up.
    char served_mark[FRAME_SECRET_BYTES]
    TableState* table  # NULL with no programs loaded
    fence* fence  # likewise
    session_counter* counters  # likewise
    Streams streams
    size_t cursor  # of the search for subscriptions that the table is missing
    # Slots are handed out in rotation, so that a program which is still running cannot count
    # toward a slot's next owner.
    uint32_t returned[MAX_SESSIONS]
    uint64_t slots_taken
    uint64_t slots_returned


cdef void offload_insert(Offload* offload, Subscription* added) noexcept nogil
cdef void offload_remove(Offload* offload, Subscription* ended) noexcept nogil
cdef void offload_offer_early(Offload* offload, Subscription* each) noexcept nogil
cdef void offload_update_checks(Offload* offload, const Subscription* changed) noexcept nogil
cdef void offload_withdraw(Offload* offload, Subscription* checked) noexcept nogil
cdef void offload_share_limit(Offload* offload, Subscription* limited) noexcept nogil
cdef bint offload_claim(Offload* offload, Subscription* limited, uint32_t messages) noexcept nogil
cdef bint insert_missing(Offload* offload, Sublist* sublist) noexcept nogil
cdef void fence_session(Offload* offload, uint32_t client, Mailbox* queue) noexcept nogil
cdef uint32_t take_counter_slot(Offload* offload) noexcept nogil
cdef void return_counter_slot(Offload* offload, uint32_t slot) noexcept nogil


cdef inline session_counter read_counter(Offload* offload, uint32_t slot) noexcept nogil:
    if not (offload.counters and slot):
        return session_counter(0, 0, 0)
    cdef session_counter* counted = &offload.counters[slot]
    return session_counter(
        atomic_get64(&counted.messages), atomic_get64(&counted.bytes), atomic_get64(&counted.spent)
    )


cdef inline Receiver* receiver_of(Offload* offload, Subscription* subscription) noexcept nogil:
    cdef uint32_t index = atomic_get(&subscription.entry.receiver)
    return receiver_at(offload.table, index) if index else NULL


cdef inline uint64_t kernel_delivered(Offload* offload, Subscription* subscription) noexcept nogil:
    cdef Receiver* receiver = receiver_of(offload, subscription)
    return atomic_get64(&receiver.taken) >> RESERVED_BITS if receiver else 0


cdef inline uint64_t kernel_bytes(Offload* offload, Subscription* subscription) noexcept nogil:
    cdef Receiver* receiver = receiver_of(offload, subscription)
    return atomic_get64(&receiver.bytes) if receiver else 0


cdef inline uint64_t total_delivered(Offload* offload, Subscription* subscription) noexcept nogil:
    return subscription.delivered + kernel_delivered(offload, subscription)


cdef inline bint is_spent(Offload* offload, Subscription* each, uint64_t claimed) noexcept nogil:
    """Whether these claims and the kernel's deliveries use up its limit. Any worker may ask.

    The kernel's count is gone once the subscription has ended, but its claims are closed first.
    """
    cdef uint64_t limit = atomic_get64(&each.limit)
    return limit and (
        count_claims(claimed) + kernel_delivered(offload, each) >= limit
        or atomic_get64(&each.claimed) & CLAIMS_CLOSED != 0
    )
