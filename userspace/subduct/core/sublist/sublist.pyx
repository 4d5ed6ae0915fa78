"""Changes the sublist, and finds the matches for which L1 has no answer that is surely current.

A change must not empty the caches, so the subject space is hashed into zones. A subscription
belongs to the zone of its literal prefix, and a subject lies in the zones of all its prefixes. A
change raises the generation of its own zone. A subject's stamp is the sum of the generations of its
zones, so a cached answer is good for as long as that stamp stays the same.
"""

from libc.stdint cimport uint8_t
from libc.string cimport memcpy

from subduct.core.base.hash_table cimport table_chain
from subduct.core.base.intrinsics cimport atomic_add, atomic_add64, atomic_get, atomic_set64
from subduct.core.base.lock cimport (
    add_reader, begin_reading, begin_writing, end_reading, end_writing, remove_reader
)
from subduct.core.protocol.subjects cimport literal_prefix
from subduct.core.sublist.cache cimport (
    KEPT_ZONES, MAX_KEY_BYTES, cache_clear, cache_free, cache_new, entry_clear, entry_fill, key_of
)
from subduct.core.sublist.match cimport match_hold, match_release
from subduct.core.sublist.subscription cimport subject_of
from subduct.core.sublist.trie cimport (
    trie_insert, trie_match, trie_remove, walker_free, walker_new
)

import secrets

cdef enum:
    # To fill L2 stops every worker, so subjects that share an entry must not take turns in it.
    WALKS_PER_EVICTION = 251
    BUCKETS_PER_VISIT = 2048
    ZONE_START = 0x011C9DC5


cdef void sublist_init(Sublist* sublist, Lock* lock, Switches switches) except *:
    """The sublist must be all zeros. Its owner may protect more with the same lock."""
    sublist.lock, sublist.switches = lock, switches
    sublist.seed, sublist.trie.seed = secrets.randbits(64), secrets.randbits(64)
    sublist.l2 = cache_new(L2_ENTRIES)


cdef void sublist_free(Sublist* sublist) noexcept nogil:
    cache_free(&sublist.l2)


cdef void space_init(Space* space, uint16_t number) noexcept nogil:
    """The space must be all zeros."""
    space.number, space.salt = number, number * 0x9E3779B97F4A7C15ULL


cdef void space_free(Space* space) noexcept nogil:
    match_release(space.root.match)


cdef inline uint32_t zone_start(uint16_t account) noexcept nogil:
    """The hash of the account's empty prefix."""
    return ZONE_START + account * 0x85EBCA6BU


cdef inline uint32_t zone_step(uint32_t hash, uint8_t byte) noexcept nogil:
    return (hash ^ byte) * 0x01000193U


cdef inline uint32_t zone_of(uint32_t hash) noexcept nogil:
    return <uint32_t>(hash * 0x9E3779B1U) >> (32 - ZONE_BITS)


cdef uint32_t subscription_zone(const Subscription* subscription) noexcept nogil:
    cdef Span prefix = literal_prefix(subject_of(subscription))
    cdef uint32_t hash = zone_start(subscription.account)
    cdef size_t at
    for at in range(prefix.size):
        hash = zone_step(hash, prefix.at[at])
    return zone_of(hash)


cdef inline void invalidate(Sublist* sublist, const Subscription* changed) noexcept nogil:
    atomic_add(&sublist.zone_generations[subscription_zone(changed)], 1)
    atomic_add64(&sublist.generation, 1)


cdef void sublist_insert(Sublist* sublist, Space* space, Subscription* subscription) noexcept nogil:
    """The subject must be valid. The sublist borrows the caller's reference until the removal."""
    sublist.count += 1
    sublist.last_serial += 1
    subscription.serial = sublist.last_serial
    trie_insert(&sublist.trie, &space.root, subscription)
    invalidate(sublist, subscription)


cdef void sublist_remove(Sublist* sublist, Subscription* subscription) noexcept nogil:
    sublist.count -= 1
    trie_remove(&sublist.trie, subscription)
    invalidate(sublist, subscription)


cdef bint sublist_visit(
    Sublist* sublist, size_t* cursor, Visitor visit, void* context
) noexcept nogil:
    """Visits some subscriptions, and stops if `visit` returns False. Hold the lock's mutex.

    Calls with the same cursor go round and round all of them.
    """
    cdef Subscription* subscription
    cdef Node* node
    for _ in range(min(sublist.trie.edges.bucket_count, <size_t>BUCKETS_PER_VISIT)):
        node = <Node*>table_chain(&sublist.trie.edges, cursor[0])
        while node:
            subscription = node.subscriptions
            while subscription:
                if not visit(context, subscription):
                    return False
                subscription = subscription.next
            node = <Node*>node.edge.next
        cursor[0] += 1
    return True


cdef inline size_t list_zones(uint16_t account, Span key, uint16_t* zones) noexcept nogil:
    """Lists a zone for each token, and leaves out that of the empty prefix, where all lie."""
    cdef uint32_t hash = zone_start(account)
    cdef size_t at, count = 0
    for at in range(key.size):
        if key.at[at] == c'.':
            zones[count] = zone_of(hash)
            count += 1
        hash = zone_step(hash, key.at[at])
    zones[count] = zone_of(hash)
    return count + 1


cdef inline uint64_t sum_zones(
    Sublist* sublist, uint16_t account, const uint16_t* zones, size_t count
) noexcept nogil:
    if not sublist.switches.zones:
        return atomic_get64(&sublist.generation)
    cdef uint64_t stamp = atomic_get(&sublist.zone_generations[zone_of(zone_start(account))])
    cdef size_t index
    for index in range(count):
        stamp += atomic_get(&sublist.zone_generations[zones[index]])
    return stamp


cdef inline uint64_t subject_stamp(Sublist* sublist, uint16_t account, Span key) noexcept nogil:
    """The subject must be short enough to be a cache's key."""
    cdef uint16_t[MAX_KEY_BYTES + 1] zones
    return sum_zones(sublist, account, zones, list_zones(account, key, zones))


cdef inline void entry_stamp(CacheEntry* entry, uint64_t generation, uint64_t stamp) noexcept nogil:
    """The entry keeps its zones if they fit, so that a check of it need not hash the key again."""
    cdef uint16_t[MAX_KEY_BYTES + 1] zones
    entry.generation, entry.stamp = generation, stamp
    entry.zone_count = list_zones(entry.account, key_of(entry), zones)
    memcpy(entry.zones, zones, min(entry.zone_count, KEPT_ZONES) * sizeof(uint16_t))


cdef inline bint is_stale(Sublist* sublist, const CacheEntry* entry) noexcept nogil:
    if entry.zone_count > KEPT_ZONES:
        return entry.stamp != subject_stamp(sublist, entry.account, key_of(entry))
    return entry.stamp != sum_zones(sublist, entry.account, entry.zones, entry.zone_count)


cdef inline void retain(Match** reference, Match* match) noexcept nogil:
    """Moves a reference to another match. It costs nothing while the match stays the same."""
    if reference[0] != match:
        match_release(reference[0])
        reference[0] = match_hold(match) if match else NULL


cdef inline bint is_admitted(SublistView* view, uint16_t* missed, uint64_t hash) noexcept nogil:
    """A subject gets an entry by missing it twice in a row, so one-off subjects evict nothing."""
    cdef uint16_t before = missed[0]
    missed[0] = hash >> 48
    return missed[0] == before or not view.shared.switches.admission


cdef bint is_current(Sublist* sublist, CacheEntry* entry, uint64_t generation) noexcept nogil:
    """Whether the entry's answer still holds. If so, the next check of it is a shorter one."""
    if atomic_get64(&entry.generation) != generation:
        if is_stale(sublist, entry):
            return False
        atomic_set64(&entry.generation, generation)
    return True


cdef inline uint16_t* missed_l1(SublistView* view, uint64_t hash) noexcept nogil:
    """The slot moves now and then, or two subjects that share one could keep each other out."""
    cdef uint64_t misses = view.lookups.l2_hits + view.lookups.trie_walks
    return &view.missed_l1[(hash >> (misses // L1_ENTRIES & 3) * 12) % L1_ENTRIES]


cdef inline CacheEntry* claim_in_l1(SublistView* view, uint64_t hash) noexcept nogil:
    cdef size_t index = hash % L1_ENTRIES, second = (hash >> SECOND_ENTRY_SHIFT) % L1_ENTRIES
    if view.l1.entries[index].match:
        if not view.l1.entries[second].match or view.lookups.l1_hits & 1:
            index = second
    view.tags[index] = hash >> 48
    return &view.l1.entries[index]


cdef Match* match_slowly(
    SublistView* view, Space* space, Span subject, uint64_t hash
) noexcept nogil:
    # A change raises the generation last, and this reads it first. So an entry may be marked
    # older than it is, which costs a look at its zones, but never newer.
    cdef Sublist* shared = view.shared
    cdef uint64_t generation = atomic_get64(&shared.generation)
    cdef CacheEntry* own = find_in_l1(view, space, subject, hash)
    view.entry = own
    if own and is_current(shared, own, generation):
        view.lookups.l1_hits += 1
        return own.match

    cdef bint for_l1 = False, for_l2 = False
    if subject.size <= MAX_KEY_BYTES:
        for_l1 = shared.switches.l1 and is_admitted(view, missed_l1(view, hash), hash)
        for_l2 = shared.switches.l2 and is_admitted(view, &view.missed_l2[hash % L2_ENTRIES], hash)
    cdef CacheEntry* entry = cache_entry(&shared.l2, hash)
    retain(&view.kept, view.in_use)

    begin_reading(shared.lock, &view.reader)
    cdef bint in_l2 = for_l2 and entry_holds(entry, space.number, subject)
    if for_l2 and entry.match and not in_l2:
        for_l2 = view.lookups.trie_walks % WALKS_PER_EVICTION == 0
    in_l2 = in_l2 and is_current(shared, entry, generation)
    for_l2 &= not in_l2
    cdef uint64_t stamp = 0
    if in_l2:  # A change may have come since `generation`, and the answer is from before it.
        stamp = entry.stamp
    elif for_l1 or for_l2:
        stamp = subject_stamp(shared, space.number, subject)
    retain(
        &view.latest,
        entry.match if in_l2 else trie_match(&shared.trie, &view.walker, &space.root, subject),
    )
    end_reading(&view.reader)

    view.lookups.l2_hits += in_l2
    view.lookups.trie_walks += not in_l2
    if for_l2:
        begin_writing(shared.lock)
        entry_fill(&shared.l2, entry, space.number, subject, match_hold(view.latest))
        entry_stamp(entry, generation, stamp)
        end_writing(shared.lock)
    if for_l1:
        entry = view.entry = own if own else claim_in_l1(view, hash)
        entry_fill(&view.l1, entry, space.number, subject, match_hold(view.latest))
        entry_stamp(entry, generation, stamp)
    return view.latest


cdef void clear_stale_entries(Sublist* sublist, Cache* cache) noexcept nogil:
    cdef CacheEntry* entry
    cdef size_t index
    for index in range(cache.capacity):
        entry = &cache.entries[index]
        if entry.match and is_stale(sublist, entry):
            entry_clear(cache, entry)


cdef void view_sweep(SublistView* view) noexcept nogil:
    """Drops the caches' references to subscriptions that have ended, so that those are freed."""
    retain(&view.kept, NULL)
    retain(&view.latest, NULL)
    cache_clear(&view.walker.unions)
    clear_stale_entries(view.shared, &view.l1)
    begin_writing(view.shared.lock)
    clear_stale_entries(view.shared, &view.shared.l2)
    end_writing(view.shared.lock)


cdef void view_open(SublistView* view, Sublist* shared) noexcept nogil:
    """The view must be all zeros, and must not move."""
    view.shared = shared
    view.l1 = cache_new(L1_ENTRIES)
    view.walker = walker_new()
    add_reader(shared.lock, &view.reader)


cdef void view_close(SublistView* view) noexcept nogil:
    remove_reader(view.shared.lock, &view.reader)
    walker_free(&view.walker)
    cache_free(&view.l1)
    match_release(view.latest)
    match_release(view.kept)
