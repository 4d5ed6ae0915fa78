"""Makes each change to a sublist, and passes it on to the other nodes and to the kernel."""

from libc.stdint cimport uint8_t
from libc.stdlib cimport free
from libc.string cimport memcpy

from subduct.core.base.buffer cimport Buffer
from subduct.core.base.intrinsics cimport allocate
from subduct.core.base.linux cimport pthread_mutex_init, pthread_mutex_lock, pthread_mutex_unlock
from subduct.core.base.lock cimport begin_writing, end_writing
from subduct.core.base.mailbox cimport mailbox_init, new_eventfd
from subduct.core.protocol.frame cimport FRAME_SECRET_BYTES
from subduct.core.router.event_queue cimport close_event_queue, decode_events, take_events
from subduct.core.router.offload cimport (
    TRAFFIC_COUNTERS, fence, raise_fence, report_change, return_counter_slot, session_zone,
    take_counter_slot, traffic_counter, unwatch_interest, watch_interest
)
from subduct.core.router.route_interest cimport update_route_interest
from subduct.core.sublist.sublist cimport (
    sublist_free, sublist_init, sublist_insert, sublist_remove, subscription_zone
)

import secrets

from subduct.core.protocol.frame import new_secret
from subduct.core.tuning import Tuning


cdef void router_insert(RouterState* router, Sublist* sublist, Subscription* added) noexcept nogil:
    begin_writing(&router.lock)
    if added.offloadable:
        added.counter_slot = take_counter_slot(&router.offload)
    cdef uint32_t zone = sublist_insert(sublist, added)
    update_route_interest(&router.route_interest, added, 1)
    report_change(&router.offload, sublist, zone, added, True)
    end_writing(&router.lock)


cdef void router_remove(RouterState* router, Sublist* sublist, Subscription* ended) noexcept nogil:
    begin_writing(&router.lock)
    cdef uint32_t zone = sublist_remove(sublist, ended)
    update_route_interest(&router.route_interest, ended, -1)
    report_change(&router.offload, sublist, zone, ended, False)
    return_counter_slot(&router.offload, ended.counter_slot)
    end_writing(&router.lock)


cdef void router_set_limit(
    RouterState* router, Sublist* sublist, Subscription* subscription, uint64_t limit
) noexcept nogil:
    begin_writing(&router.lock)
    subscription.limit = limit
    report_change(&router.offload, sublist, subscription_zone(subscription), subscription, True)
    end_writing(&router.lock)


cdef void router_set_checks(
    RouterState* router, Sublist* sublist, Subscription* subscription, bint needs_checks
) noexcept nogil:
    begin_writing(&router.lock)
    subscription.needs_checks = needs_checks
    report_change(&router.offload, sublist, subscription_zone(subscription), subscription, True)
    end_writing(&router.lock)


cdef uint32_t router_open_session(RouterState* router) noexcept nogil:
    """Returns the slot in which the kernel counts what it takes from the session."""
    pthread_mutex_lock(&router.lock.mutex)
    cdef uint32_t slot = take_counter_slot(&router.offload)
    pthread_mutex_unlock(&router.lock.mutex)
    return slot


cdef void router_fence_session(RouterState* router, uint32_t client) noexcept nogil:
    """The session's frames come up to userspace until the kernel's table has its latest state."""
    pthread_mutex_lock(&router.lock.mutex)
    if router.offload.fence:
        raise_fence(&router.offload, session_zone(client), &router.client_events)
    pthread_mutex_unlock(&router.lock.mutex)


cdef void router_end_session(RouterState* router, uint32_t client, uint32_t slot) noexcept nogil:
    router_fence_session(router, client)
    pthread_mutex_lock(&router.lock.mutex)
    return_counter_slot(&router.offload, slot)
    pthread_mutex_unlock(&router.lock.mutex)


cdef class Router:
    """Owns the shared state, and is the control plane's end of the event queues."""

    def __cinit__(self, tuning=Tuning(), bint clustered=False):
        self.state = <RouterState*>allocate(sizeof(RouterState))
        pthread_mutex_init(&self.state.lock.mutex, NULL)
        mailbox_init(&self.state.client_events, new_eventfd())
        mailbox_init(&self.state.offload.interest_events, new_eventfd())
        sublist_init(&self.state.sublist, &self.state.lock, vars(tuning))
        self.state.route_interest.seed = secrets.randbits(64)
        self.state.route_interest.is_wanted = clustered
        mark = new_secret()
        memcpy(self.state.offload.served_mark, <char*>mark, FRAME_SECRET_BYTES)

    def __dealloc__(self):
        if self.state:
            sublist_free(&self.state.sublist)
            close_event_queue(&self.state.offload.interest_events)
            close_event_queue(&self.state.client_events)
            free(self.state)

    @property
    def client_eventfd(self):
        return self.state.client_events.event_fd

    @property
    def interest_eventfd(self):
        return self.state.offload.interest_events.event_fd

    @property
    def served_mark(self):
        return self.state.offload.served_mark[:FRAME_SECRET_BYTES]

    @property
    def subscriptions(self):
        return self.state.sublist.count

    @property
    def subscriptions_made(self):
        return self.state.sublist.last_serial

    def take_client_events(self):
        return decode_events(take_events(&self.state.client_events))

    def take_interest_events(self):
        # The mutex keeps a change and its FenceRaised together. If they came apart, the fence of a
        # wide change would be lowered before all its entries were written.
        cdef Buffer taken
        with nogil:
            pthread_mutex_lock(&self.state.lock.mutex)
            taken = take_events(&self.state.offload.interest_events)
            pthread_mutex_unlock(&self.state.lock.mutex)
        return decode_events(taken)

    def watch(self, uint8_t[::1] fence_memory, uint8_t[::1] counter_memory):
        counter_bytes = TRAFFIC_COUNTERS * sizeof(traffic_counter)
        if fence_memory.nbytes < sizeof(fence) or counter_memory.nbytes < counter_bytes:
            raise ValueError("the fence or the traffic counters are smaller than fence.h says")
        self.memory = fence_memory, counter_memory
        with nogil:
            pthread_mutex_lock(&self.state.lock.mutex)
            self.state.offload.fence = <fence*>&fence_memory[0]
            self.state.offload.counters = <traffic_counter*>&counter_memory[0]
            watch_interest(&self.state.offload, &self.state.sublist)
            pthread_mutex_unlock(&self.state.lock.mutex)

    def unwatch(self):
        with nogil:
            pthread_mutex_lock(&self.state.lock.mutex)
            unwatch_interest(&self.state.offload)
            pthread_mutex_unlock(&self.state.lock.mutex)
