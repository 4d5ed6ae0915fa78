# What all workers share: the trie, L2, and the fence that stands before the kernel's table.
# Changes take the lock for writing. A miss in L1 reads under it, and a hit does not touch it.

from libc.stdint cimport uint32_t, uint64_t

from subduct.core.adverts cimport Adverts
from subduct.core.cache cimport Cache
from subduct.core.lock cimport Lock
from subduct.core.mailbox cimport Mailbox
from subduct.core.native cimport TRAFFIC_COUNTERS, ZONES, atomic_get64, fence, traffic_counter
from subduct.core.subscription cimport Subscription
from subduct.core.switches cimport Switches
from subduct.core.trie cimport Trie

cdef enum:
    L2_LINES = 32768


cdef struct Routing:
    uint64_t seed
    Switches switches
    # In place of the secret, in a frame whose datagram receivers the kernel has served.
    char served_mark[12]
    uint64_t generation  # raised by every change
    traffic_counter* traffic_counters  # NULL with no programs loaded
    uint32_t zone_generations[ZONES]  # each raised by the changes in its zone
    uint64_t backlogs_filled  # raised whenever a backlog becomes FULL
    uint32_t full_backlogs
    uint32_t overdrawn_routes  # for which changes of interest must wait
    Lock lock
    Trie trie
    Cache l2
    Adverts adverts
    Mailbox client_journal
    Mailbox interest_journal
    fence* fence  # NULL with no programs loaded
    bint watched  # whether changes of interest raise the fence and go into their journal
    bint overflowed  # they raise the fence, but the journal is full
    uint64_t last_serial
    uint64_t subscriptions
    # Tallies are handed out in rotation, so that a program which is still running cannot count
    # toward a counter_slot's next owner.
    uint64_t counter_slots_taken
    uint64_t counter_slots_returned
    uint32_t returned[TRAFFIC_COUNTERS]


cdef class Router:
    cdef Routing* routing
    cdef object memory


cdef void router_add(Routing* routing, Subscription* subscription) noexcept nogil
cdef void router_remove(Routing* routing, Subscription* subscription) noexcept nogil
cdef void router_limit(Routing* routing, Subscription* subscription, uint64_t limit) noexcept nogil
cdef void router_guard(Routing* routing, Subscription* subscription, bint guarded) noexcept nogil
cdef uint32_t router_open_session(Routing* routing) noexcept nogil
cdef void router_fence_session(Routing* routing, uint32_t client) noexcept nogil
cdef void router_end_session(Routing* routing, uint32_t client, uint32_t slot) noexcept nogil


cdef inline traffic_counter read_counter(Routing* routing, uint32_t slot) noexcept nogil:
    if not (routing.traffic_counters and slot):
        return traffic_counter(0, 0)
    cdef traffic_counter* counted = &routing.traffic_counters[slot]
    return traffic_counter(atomic_get64(&counted.messages), atomic_get64(&counted.bytes))


cdef inline uint64_t kernel_delivered(Routing* routing, Subscription* subscription) noexcept nogil:
    return read_counter(routing, subscription.counter_slot).messages


cdef inline uint64_t total_delivered(Routing* routing, Subscription* subscription) noexcept nogil:
    return subscription.delivered + kernel_delivered(routing, subscription)
