# The subscription list: insert, remove and match.
#
# All workers share a Sublist, which has the trie and the L2 cache. Each thread matches through a
# SublistView of its own, which has its L1 cache. A hit in L1 takes no lock, a miss takes the lock
# for reading, and whoever inserts or removes holds it for writing.

from libc.stdint cimport uint16_t, uint32_t, uint64_t

from subduct.core.base.intrinsics cimport atomic_get64
from subduct.core.base.lock cimport Lock, Reader
from subduct.core.base.span cimport Span, hash_of
from subduct.core.base.switches cimport Switches
from subduct.core.sublist.cache cimport Cache, CacheEntry, cache_entry, entry_holds
from subduct.core.sublist.match cimport Match
from subduct.core.sublist.subscription cimport Subscription
from subduct.core.sublist.trie cimport Node, Trie, Walker

cdef enum:
    L1_ENTRIES = 4096
    L2_ENTRIES = 32768
    SECOND_ENTRY_SHIFT = 28  # picks the bits of the hash that give a subject's second entry in L1
    ZONE_BITS = 14
    ZONES = 1 << ZONE_BITS


cdef struct Space:  # The subjects of one account. All share the trie's table and the caches.
    Node root
    uint64_t salt  # of its subjects' hashes
    uint16_t number


cdef struct Sublist:
    uint64_t seed
    Switches switches
    Lock* lock
    uint64_t generation  # raised by every change
    uint32_t zone_generations[ZONES]  # each raised by the changes in its zone
    Trie trie
    Cache l2
    uint64_t count
    uint64_t last_serial


cdef struct Lookups:
    uint64_t l1_hits
    uint64_t l2_hits
    uint64_t trie_walks


cdef struct SublistView:
    Sublist* shared
    Cache l1
    Lookups lookups
    CacheEntry* entry  # in L1, of the last subject that was matched; NULL if it has none
    Match* in_use  # The caller may set it, and then no lookup frees that match.
    Match* kept  # a reference to `in_use`
    Match* latest  # a reference to the last answer that L1 did not give
    Walker walker
    Reader reader
    # Part of the hash of each entry's subject, so that a miss need not fetch the entry from memory.
    uint16_t tags[L1_ENTRIES]
    # For each entry of L1 and of L2, part of the hash of the last subject that missed it.
    uint16_t missed_l1[L1_ENTRIES]
    uint16_t missed_l2[L2_ENTRIES]


ctypedef bint (*Visitor)(void* context, Subscription* subscription) noexcept nogil


cdef void sublist_init(Sublist* sublist, Lock* lock, Switches switches) except *
cdef void sublist_free(Sublist* sublist) noexcept nogil
cdef void space_init(Space* space, uint16_t number) noexcept nogil
cdef void space_free(Space* space) noexcept nogil
cdef void sublist_insert(Sublist* sublist, Space* space, Subscription* subscription) noexcept nogil
cdef void sublist_remove(Sublist* sublist, Subscription* subscription) noexcept nogil
cdef bint sublist_visit(
    Sublist* sublist, size_t* cursor, Visitor visit, void* context
) noexcept nogil
cdef void view_open(SublistView* view, Sublist* shared) noexcept nogil
cdef void view_close(SublistView* view) noexcept nogil
cdef void view_sweep(SublistView* view) noexcept nogil
cdef bint is_current(Sublist* sublist, CacheEntry* entry, uint64_t generation) noexcept nogil
cdef Match* match_slowly(
    SublistView* view, Space* space, Span subject, uint64_t hash
) noexcept nogil


cdef inline uint64_t subject_hash(SublistView* view, Space* space, Span subject) noexcept nogil:
    return hash_of(subject, view.shared.seed ^ space.salt)


cdef inline bint l1_holds(
    SublistView* view, size_t index, Space* space, Span subject, uint64_t hash
) noexcept nogil:
    return view.tags[index] == hash >> 48 and entry_holds(
        &view.l1.entries[index], space.number, subject
    )


cdef inline CacheEntry* find_in_l1(
    SublistView* view, Space* space, Span subject, uint64_t hash
) noexcept nogil:
    """A subject has two entries in L1, so those that collide in one soon settle in the other."""
    cdef size_t first = hash % L1_ENTRIES, second = (hash >> SECOND_ENTRY_SHIFT) % L1_ENTRIES
    if l1_holds(view, first, space, subject, hash):
        return &view.l1.entries[first]
    return &view.l1.entries[second] if l1_holds(view, second, space, subject, hash) else NULL


cdef inline Match* sublist_match(SublistView* view, Space* space, Span subject) noexcept nogil:
    """The result is good until the next match, or while it is `in_use`. No subject is empty."""
    cdef uint64_t hash = subject_hash(view, space, subject)
    cdef CacheEntry* entry = cache_entry(&view.l1, hash)
    cdef uint64_t generation
    if l1_holds(view, hash % L1_ENTRIES, space, subject, hash):
        generation = atomic_get64(&view.shared.generation)
        if entry.generation == generation or is_current(view.shared, entry, generation):
            view.lookups.l1_hits += 1
            view.entry = entry
            return entry.match
    return match_slowly(view, space, subject, hash)
