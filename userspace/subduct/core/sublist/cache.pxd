# A bounded cache from a key, as a rule a subject, to a match.

from libc.stdint cimport uint16_t, uint32_t, uint64_t, uint8_t
from libc.stdlib cimport free

from subduct.core.base.intrinsics cimport allocate
from subduct.core.base.span cimport Span, equal, put, span
from subduct.core.sublist.match cimport Match, match_release

cdef enum:
    MAX_KEY_BYTES = 82  # so that an entry fills 128 bytes
    KEPT_ZONES = 5
    MAX_CACHED_SUBSCRIPTIONS = 1 << 20  # over all of a cache's matches, which bounds its memory


cdef struct CacheEntry:
    Match* match
    uint64_t generation  # of the whole sublist, when the entry was last found good
    uint64_t stamp  # the sum of the generations of the subject's zones
    # The serials of permissions that are known to allow this subject, or 0. For the worker's use.
    uint32_t may_publish
    uint32_t may_read
    uint16_t zones[KEPT_ZONES]
    uint16_t account
    uint8_t zone_count
    uint8_t key_size  # 0 in an entry that answers for no key
    char key[MAX_KEY_BYTES]


cdef struct Cache:
    CacheEntry* entries
    size_t capacity  # a power of two
    size_t subscriptions
    size_t hand  # the entry that was last cleared to make room


cdef inline Cache cache_new(size_t capacity) noexcept nogil:
    return Cache(<CacheEntry*>allocate(capacity * sizeof(CacheEntry)), capacity, 0, 0)


cdef inline CacheEntry* cache_entry(Cache* cache, uint64_t hash) noexcept nogil:
    return &cache.entries[hash & (cache.capacity - 1)]


cdef inline Span key_of(const CacheEntry* entry) noexcept nogil:
    return span(entry.key, entry.key_size)


cdef inline bint entry_holds(const CacheEntry* entry, uint16_t account, Span key) noexcept nogil:
    return entry.account == account and equal(key, key_of(entry))


cdef inline void entry_clear(Cache* cache, CacheEntry* entry) noexcept nogil:
    if entry.match:
        cache.subscriptions -= entry.match.count
        match_release(entry.match)
        entry.match = NULL
        entry.key_size = 0


cdef inline void entry_fill(
    Cache* cache, CacheEntry* entry, uint16_t account, Span key, Match* match
) noexcept nogil:
    """Takes over the reference. If the key is too long, the entry only keeps the match alive."""
    entry_clear(cache, entry)
    while cache.subscriptions and cache.subscriptions + match.count > MAX_CACHED_SUBSCRIPTIONS:
        cache.hand += 1
        entry_clear(cache, cache_entry(cache, cache.hand))
    cache.subscriptions += match.count
    entry.match, entry.may_publish, entry.may_read, entry.account = match, 0, 0, account
    entry.key_size = key.size if key.size <= MAX_KEY_BYTES else 0
    put(entry.key, span(key.at, entry.key_size))


cdef inline void cache_clear(Cache* cache) noexcept nogil:
    cdef size_t index
    for index in range(cache.capacity):
        entry_clear(cache, &cache.entries[index])


cdef inline void cache_free(Cache* cache) noexcept nogil:
    cache_clear(cache)
    free(cache.entries)
