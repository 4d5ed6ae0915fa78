"""Makes each change to a sublist, and passes it on to the other nodes and to the kernel."""

from libc.stdint cimport UINT64_MAX, uint8_t
from libc.stdlib cimport free
from libc.string cimport memcpy

from subduct.core.base.intrinsics cimport allocate, atomic_set64, atomic_set_pointer
from subduct.core.base.linux cimport pthread_mutex_init, pthread_mutex_lock, pthread_mutex_unlock
from subduct.core.base.lock cimport begin_writing, end_writing
from subduct.core.base.mailbox cimport mailbox_init, new_eventfd
from subduct.core.protocol.frame cimport FRAME_SECRET_BYTES
from subduct.core.router.accounts cimport Account, accounts_free, accounts_init
from subduct.core.router.event_queue cimport close_event_queue, decode_events, take_events
from subduct.core.router.offload cimport (
    MAX_SESSIONS, fence, fence_session, insert_missing, offload_claim, offload_offer_early,
    offload_share_limit, offload_update_checks, offload_withdraw, return_counter_slot,
    session_counter, take_counter_slot
)
from subduct.core.router.requests cimport expire_requests
from subduct.core.router.routing cimport clear_routing, named_account, set_routing
from subduct.core.router.state cimport insert_everywhere, remove_everywhere
from subduct.core.router.streams cimport (
    MAX_STREAM_WORKERS, MAX_STREAMS, EarlyRing, Stream, Streams, StreamWorker
)
from subduct.core.sublist.sublist cimport sublist_free, sublist_init
from subduct_kernel.table.trie cimport Table, table_add_missing

import secrets

from subduct.core.protocol.frame import new_secret
from subduct.core.tuning import Tuning


cdef void router_insert(RouterState* router, Subscription* added) noexcept nogil:
    begin_writing(&router.lock)
    insert_everywhere(router, added)
    end_writing(&router.lock)


cdef void router_remove(RouterState* router, Subscription* ended) noexcept nogil:
    begin_writing(&router.lock)
    remove_everywhere(router, ended)
    end_writing(&router.lock)


cdef void router_set_limit(RouterState* router, Subscription* each, uint64_t limit) noexcept nogil:
    pthread_mutex_lock(&router.lock.mutex)
    atomic_set64(&each.limit, limit)
    if each.offloadable:
        offload_share_limit(&router.offload, each)
    elif each.is_early:
        offload_update_checks(&router.offload, each)
    pthread_mutex_unlock(&router.lock.mutex)


cdef bint router_claim(
    RouterState* router, Subscription* limited, uint32_t messages
) noexcept nogil:
    """Comes before userspace delivers to a subscription that has CLAIMS_SHARED."""
    pthread_mutex_lock(&router.lock.mutex)
    cdef bint is_granted = offload_claim(&router.offload, limited, messages)
    pthread_mutex_unlock(&router.lock.mutex)
    return is_granted


cdef void router_set_checks(
    RouterState* router, Subscription* each, bint needs_checks
) noexcept nogil:
    pthread_mutex_lock(&router.lock.mutex)
    each.needs_checks = needs_checks
    offload_update_checks(&router.offload, each)
    pthread_mutex_unlock(&router.lock.mutex)


cdef void router_withdraw(RouterState* router, Subscription* each) noexcept nogil:
    """From its return on, the kernel delivers nothing to the subscription, and falls back."""
    pthread_mutex_lock(&router.lock.mutex)
    each.needs_checks = True
    offload_withdraw(&router.offload, each)
    pthread_mutex_unlock(&router.lock.mutex)


cdef void router_offer_early(RouterState* router, Subscription* each) noexcept nogil:
    pthread_mutex_lock(&router.lock.mutex)
    offload_offer_early(&router.offload, each)
    pthread_mutex_unlock(&router.lock.mutex)


cdef uint32_t router_open_session(RouterState* router) noexcept nogil:
    """Returns the slot in which the kernel counts what it takes from the session."""
    pthread_mutex_lock(&router.lock.mutex)
    cdef uint32_t slot = take_counter_slot(&router.offload)
    pthread_mutex_unlock(&router.lock.mutex)
    return slot


cdef void router_fence_session(RouterState* router, uint32_t client) noexcept nogil:
    """The session's frames come up to userspace until the kernel's table has its latest state."""
    pthread_mutex_lock(&router.lock.mutex)
    fence_session(&router.offload, client, &router.client_events)
    pthread_mutex_unlock(&router.lock.mutex)


cdef void router_end_session(RouterState* router, uint32_t client, uint32_t slot) noexcept nogil:
    router_fence_session(router, client)
    pthread_mutex_lock(&router.lock.mutex)
    return_counter_slot(&router.offload, slot)
    pthread_mutex_unlock(&router.lock.mutex)


cdef class Router:
    """Owns the shared state, and is the control plane's end of the event queue."""

    def __cinit__(self, tuning=Tuning(), bint clustered=False):
        self.state = <RouterState*>allocate(sizeof(RouterState))
        pthread_mutex_init(&self.state.lock.mutex, NULL)
        pthread_mutex_init(&self.state.requests.mutex, NULL)
        mailbox_init(&self.state.client_events, new_eventfd())
        sublist_init(&self.state.sublist, &self.state.lock, vars(tuning))
        accounts_init(&self.state.accounts, secrets.randbits(64))
        self.state.route_interest.seed = secrets.randbits(64)
        self.state.route_interest.is_wanted = clustered
        mark = new_secret()
        memcpy(self.state.offload.served_mark, <char*>mark, FRAME_SECRET_BYTES)

    def __dealloc__(self):
        cdef Account* account
        if self.state:
            self.state.offload.table = NULL  # The collector may have freed it first.
            self.state.route_interest.reader_count = 0
            for account in self.state.accounts.by_number[:self.state.accounts.by_name.count]:
                clear_routing(self.state, account)
            expire_requests(&self.state.requests, UINT64_MAX)
            sublist_free(&self.state.sublist)
            accounts_free(&self.state.accounts)
            close_event_queue(&self.state.client_events)
            free(self.state)

    @property
    def client_eventfd(self):
        return self.state.client_events.event_fd

    @property
    def served_mark(self):
        return self.state.offload.served_mark[:FRAME_SECRET_BYTES]

    @property
    def subscriptions(self):
        return self.state.sublist.count

    @property
    def subscriptions_made(self):
        return self.state.sublist.last_serial

    def account_number(self, str name):
        return named_account(self.state, name).space.number

    def set_routing(self, str name, routing):
        set_routing(self.state, named_account(self.state, name), routing)

    def take_client_events(self):
        return decode_events(take_events(&self.state.client_events))

    def attach(self, Table table not None, uint8_t[::1] zones, uint8_t[::1] counters):
        if self.kernel_memory:
            raise ValueError("the router has a table already")
        if zones.nbytes < sizeof(fence) or counters.nbytes < MAX_SESSIONS * sizeof(session_counter):
            raise ValueError("the fence or the sessions' counters are smaller than fence.h says")
        self.kernel_memory = table, zones, counters
        with nogil:
            pthread_mutex_lock(&self.state.lock.mutex)
            self.state.offload.fence = <fence*>&zones[0]
            self.state.offload.counters = <session_counter*>&counters[0]
            self.state.offload.table = &table.state
            table_add_missing(&table.state, self.state.sublist.count)
            pthread_mutex_unlock(&self.state.lock.mutex)

    def attach_streams(self, uint8_t[::1] slots, uint8_t[::1] rings, uint8_t[::1] workers):
        cdef Streams* streams = &self.state.offload.streams
        if (
            slots.nbytes != MAX_STREAMS * sizeof(Stream)
            or rings.nbytes != MAX_STREAMS * sizeof(EarlyRing)
            or workers.nbytes != MAX_STREAM_WORKERS * sizeof(StreamWorker)
        ):
            raise ValueError("the maps of cut-through differ from what stream.h says")
        self.stream_memory = slots, rings, workers
        streams.slots, streams.rings = <Stream*>&slots[0], <EarlyRing*>&rings[0]
        atomic_set_pointer(<void**>&streams.workers, &workers[0])

    def insert_missing(self):
        cdef bint has_room
        with nogil:
            pthread_mutex_lock(&self.state.lock.mutex)
            has_room = insert_missing(&self.state.offload, &self.state.sublist)
            pthread_mutex_unlock(&self.state.lock.mutex)
        return has_room
