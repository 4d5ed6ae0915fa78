# The core's side of offload. The kernel's table is one more cache in front of the sublist, which
# the control plane writes. So the core reports each change of interest, and raises the fence in the
# change's zone until the table shows it (see bpf/fence.h). It also hands out the slots in which the
# BPF programs count traffic.
#
# All these functions need the router's mutex, except the three inline ones, which only read.

from libc.stdint cimport uint32_t, uint64_t

from subduct.core.base.intrinsics cimport atomic_get64
from subduct.core.base.mailbox cimport Mailbox
from subduct.core.protocol.frame cimport FRAME_SECRET_BYTES
from subduct.core.sublist.sublist cimport Sublist
from subduct.core.sublist.subscription cimport Subscription


cdef extern from "fence.h" nogil:
    enum:
        TRAFFIC_COUNTERS

    struct fence:
        uint32_t changed[1]
        uint32_t installed[1]

    struct traffic_counter:
        uint64_t messages
        uint64_t bytes

    uint32_t session_zone(uint32_t publisher)


cdef struct Offload:
    # TC writes this over the secret of a frame that it has served and still passes up.
    char served_mark[FRAME_SECRET_BYTES]
    fence* fence  # NULL with no programs loaded
    traffic_counter* counters  # likewise
    # Slots are handed out in rotation, so that a program which is still running cannot count
    # toward a slot's next owner.
    uint32_t returned[TRAFFIC_COUNTERS]
    uint64_t slots_taken
    uint64_t slots_returned
    bint is_watched  # Changes of interest raise the fence and are reported.
    bint has_overflowed  # They raise the fence, but too many wait to be read.
    Mailbox interest_events


cdef void watch_interest(Offload* offload, Sublist* sublist) noexcept nogil
cdef void unwatch_interest(Offload* offload) noexcept nogil
cdef void report_change(
    Offload* offload,
    const Sublist* sublist,
    uint32_t zone,
    const Subscription* changed,
    bint exists,
) noexcept nogil
cdef void raise_fence(Offload* offload, uint32_t zone, Mailbox* queue) noexcept nogil
cdef uint32_t take_counter_slot(Offload* offload) noexcept nogil
cdef void return_counter_slot(Offload* offload, uint32_t slot) noexcept nogil


cdef inline traffic_counter read_counter(Offload* offload, uint32_t slot) noexcept nogil:
    if not (offload.counters and slot):
        return traffic_counter(0, 0)
    cdef traffic_counter* counted = &offload.counters[slot]
    return traffic_counter(atomic_get64(&counted.messages), atomic_get64(&counted.bytes))


cdef inline uint64_t kernel_delivered(Offload* offload, Subscription* subscription) noexcept nogil:
    return read_counter(offload, subscription.counter_slot).messages


cdef inline uint64_t total_delivered(Offload* offload, Subscription* subscription) noexcept nogil:
    return subscription.delivered + kernel_delivered(offload, subscription)
