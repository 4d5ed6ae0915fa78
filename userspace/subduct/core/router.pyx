"""The trie behind its caches. The kernel's table is one more cache, and shares their zones."""

from libc.stdint cimport uint8_t
from libc.stdlib cimport free
from libc.string cimport memcpy

from subduct.core.adverts cimport advertise
from subduct.core.buffer cimport Buffer
from subduct.core.cache cimport cache_free, cache_new
from subduct.core.journal cimport (
    as_events,
    close_journal,
    report_overflowed,
    report_raised,
    report_restarted,
    report_subscribed,
    report_unsubscribed,
    take_records,
)
from subduct.core.lock cimport begin_writing, end_writing
from subduct.core.mailbox cimport mailbox_init, mailbox_waiting, new_bell
from subduct.core.native cimport (
    ZONE_START,
    allocate,
    atomic_add,
    atomic_add64,
    pthread_mutex_init,
    pthread_mutex_lock,
    pthread_mutex_unlock,
    session_zone,
    zone_of,
    zone_step,
)
from subduct.core.span cimport Span
from subduct.core.subjects cimport literal_prefix
from subduct.core.subscription cimport subject_of
from subduct.core.table cimport table_list
from subduct.core.trie cimport Node, trie_free, trie_insert, trie_remove

import secrets

from subduct.core.tuning import Tuning
from subduct.frame import new_secret

cdef enum:
    # The journal may hold this much beyond a full list of the subscriptions.
    JOURNAL_BYTES = 16 << 20
    JOURNAL_BYTES_PER_SUBSCRIPTION = 128


cdef uint32_t subscription_zone(const Subscription* subscription) noexcept nogil:
    cdef Span prefix = literal_prefix(subject_of(subscription))
    cdef uint32_t hash = ZONE_START
    cdef size_t at
    for at in range(prefix.size):
        hash = zone_step(hash, prefix.at[at])
    return zone_of(hash)


cdef void raise_fence(Routing* routing, uint32_t zone, Mailbox* journal) noexcept nogil:
    report_raised(journal, zone, atomic_add(&routing.fence.changed[zone], 1))


cdef void raise_quietly(Routing* routing, uint32_t zone) noexcept nogil:
    """Tells nobody, so the zone stays raised until the next `watch`."""
    atomic_add(&routing.fence.changed[zone], 1)


cdef void announce(Routing* routing, Subscription* subscription, bint exists) noexcept nogil:
    """Invalidates every cache that may hold an answer which this subscription bears on."""
    cdef uint32_t zone = subscription_zone(subscription)
    atomic_add(&routing.zone_generations[zone], 1)
    atomic_add64(&routing.generation, 1)
    if not routing.watched:
        return
    if not routing.overflowed and mailbox_waiting(&routing.interest_journal) > (
        JOURNAL_BYTES + JOURNAL_BYTES_PER_SUBSCRIPTION * routing.subscriptions
    ):
        routing.overflowed = True
        report_overflowed(&routing.interest_journal)
    if routing.overflowed:
        raise_quietly(routing, zone)
        return
    if exists:
        report_subscribed(&routing.interest_journal, subscription)
    else:
        report_unsubscribed(&routing.interest_journal, subscription)
    raise_fence(routing, zone, &routing.interest_journal)


cdef uint32_t take_counter_slot(Routing* routing) noexcept nogil:
    """Each counter_slot from 1 up, and after those the returned ones, oldest first. 0 if none is free."""
    cdef uint64_t turn = routing.counter_slots_taken + 1
    if turn >= TRAFFIC_COUNTERS + routing.counter_slots_returned:
        return 0
    routing.counter_slots_taken = turn
    cdef uint32_t slot = turn if turn < TRAFFIC_COUNTERS else routing.returned[turn % TRAFFIC_COUNTERS]
    if routing.traffic_counters:
        routing.traffic_counters[slot] = traffic_counter(0, 0)
    return slot


cdef void return_counter_slot(Routing* routing, uint32_t slot) noexcept nogil:
    if slot:
        routing.returned[routing.counter_slots_returned % TRAFFIC_COUNTERS] = slot
        routing.counter_slots_returned += 1


cdef void router_add(Routing* routing, Subscription* subscription) noexcept nogil:
    begin_writing(&routing.lock)
    routing.subscriptions += 1
    routing.last_serial += 1
    subscription.serial = routing.last_serial
    if subscription.offloadable:
        subscription.counter_slot = take_counter_slot(routing)
    trie_insert(&routing.trie, subscription)
    advertise(&routing.adverts, subscription, 1)
    announce(routing, subscription, True)
    end_writing(&routing.lock)


cdef void router_remove(Routing* routing, Subscription* subscription) noexcept nogil:
    begin_writing(&routing.lock)
    routing.subscriptions -= 1
    trie_remove(&routing.trie, subscription)
    advertise(&routing.adverts, subscription, -1)
    announce(routing, subscription, False)
    return_counter_slot(routing, subscription.counter_slot)
    end_writing(&routing.lock)


cdef void router_limit(Routing* routing, Subscription* subscription, uint64_t limit) noexcept nogil:
    begin_writing(&routing.lock)
    subscription.limit = limit
    announce(routing, subscription, True)
    end_writing(&routing.lock)


cdef void router_guard(Routing* routing, Subscription* subscription, bint guarded) noexcept nogil:
    begin_writing(&routing.lock)
    subscription.is_guarded = guarded
    announce(routing, subscription, True)
    end_writing(&routing.lock)


cdef uint32_t router_open_session(Routing* routing) noexcept nogil:
    """Returns its counter_slot."""
    pthread_mutex_lock(&routing.lock.mutex)
    cdef uint32_t slot = take_counter_slot(routing)
    pthread_mutex_unlock(&routing.lock.mutex)
    return slot


cdef void router_end_session(Routing* routing, uint32_t client, uint32_t slot) noexcept nogil:
    router_fence_session(routing, client)
    pthread_mutex_lock(&routing.lock.mutex)
    return_counter_slot(routing, slot)
    pthread_mutex_unlock(&routing.lock.mutex)


cdef void router_fence_session(Routing* routing, uint32_t client) noexcept nogil:
    """Its frames come up until the kernel has all that the control plane has said of it."""
    pthread_mutex_lock(&routing.lock.mutex)
    if routing.fence:
        raise_fence(routing, session_zone(client), &routing.client_journal)
    pthread_mutex_unlock(&routing.lock.mutex)


cdef void report_everything(Routing* routing) noexcept nogil:
    cdef Node** nodes = <Node**>table_list(&routing.trie.edges)
    cdef Subscription* subscription
    cdef size_t index
    cdef int zone
    report_restarted(&routing.interest_journal)
    for index in range(routing.trie.edges.count):
        subscription = nodes[index].subscriptions
        while subscription:
            report_subscribed(&routing.interest_journal, subscription)
            subscription = subscription.next
    free(nodes)
    for zone in range(ZONES):
        if routing.fence.changed[zone] != routing.fence.installed[zone]:
            report_raised(&routing.interest_journal, zone, routing.fence.changed[zone])


cdef class Router:
    """The shared routing state, and the control plane's end of the journals."""

    def __cinit__(self, tuning=Tuning(), bint clustered=False):
        self.routing = <Routing*>allocate(sizeof(Routing))
        self.routing.switches = vars(tuning)
        self.routing.seed = secrets.randbits(64)
        self.routing.trie.seed = secrets.randbits(64)
        self.routing.adverts.seed = secrets.randbits(64)
        self.routing.adverts.are_wanted = clustered
        mark = new_secret()
        memcpy(self.routing.served_mark, <char*>mark, sizeof(self.routing.served_mark))
        self.routing.l2 = cache_new(L2_LINES)
        pthread_mutex_init(&self.routing.lock.mutex, NULL)
        mailbox_init(&self.routing.client_journal, new_bell())
        mailbox_init(&self.routing.interest_journal, new_bell())

    def __dealloc__(self):
        close_journal(&self.routing.client_journal)
        close_journal(&self.routing.interest_journal)
        cache_free(&self.routing.l2)
        trie_free(&self.routing.trie)
        free(self.routing)

    @property
    def client_bell(self):
        return self.routing.client_journal.bell

    @property
    def interest_bell(self):
        return self.routing.interest_journal.bell

    @property
    def served_mark(self):
        return self.routing.served_mark[:sizeof(self.routing.served_mark)]

    @property
    def subscriptions(self):
        return self.routing.subscriptions

    @property
    def subscriptions_made(self):
        return self.routing.last_serial

    def take_client_events(self):
        return as_events(take_records(&self.routing.client_journal))

    def take_interest_events(self):
        # Under the writers' lock, so that a change and its Raised come together. Apart, the zone
        # of a wide change would be lowered before all its entries were written.
        cdef Buffer records
        with nogil:
            pthread_mutex_lock(&self.routing.lock.mutex)
            records = take_records(&self.routing.interest_journal)
            pthread_mutex_unlock(&self.routing.lock.mutex)
        return as_events(records)

    def watch(self, uint8_t[::1] fence_memory, uint8_t[::1] counter_memory):
        if fence_memory.nbytes < sizeof(fence) or counter_memory.nbytes < TRAFFIC_COUNTERS * sizeof(traffic_counter):
            raise ValueError("the fence or the traffic_counters are smaller than fence.h says")
        self.memory = fence_memory, counter_memory
        with nogil:
            pthread_mutex_lock(&self.routing.lock.mutex)
            self.routing.fence = <fence*>&fence_memory[0]
            self.routing.traffic_counters = <traffic_counter*>&counter_memory[0]
            if not self.routing.watched:
                raise_quietly(self.routing, zone_of(ZONE_START))
            self.routing.watched, self.routing.overflowed = True, False
            report_everything(self.routing)
            pthread_mutex_unlock(&self.routing.lock.mutex)

    def unwatch(self):
        with nogil:
            pthread_mutex_lock(&self.routing.lock.mutex)
            if self.routing.watched:
                raise_quietly(self.routing, zone_of(ZONE_START))  # Every subject is in it.
            self.routing.watched = False
            pthread_mutex_unlock(&self.routing.lock.mutex)
