"""A chained hash table of structs that begin with a HashLink."""

from libc.stdlib cimport free

from subduct.core.base.intrinsics cimport allocate

cdef enum:
    MIN_BUCKETS = 4


cdef inline void push(HashLink** buckets, size_t bucket_count, HashLink* link) noexcept nogil:
    cdef HashLink** bucket = &buckets[link.hash & (bucket_count - 1)]
    link.next = bucket[0]
    bucket[0] = link


cdef void resize(HashTable* table, size_t count) noexcept nogil:
    cdef HashLink** buckets = <HashLink**>allocate(count * sizeof(HashLink*)) if count else NULL
    cdef HashLink* link
    cdef size_t index
    for index in range(table.bucket_count):
        while table.buckets[index]:
            link = table.buckets[index]
            table.buckets[index] = link.next
            push(buckets, count, link)
    free(table.buckets)
    table.buckets, table.bucket_count = buckets, count


cdef void table_add(HashTable* table, HashLink* link, uint64_t hash) noexcept nogil:
    if table.count == table.bucket_count:
        resize(table, max(2 * table.bucket_count, <size_t>MIN_BUCKETS))
    link.hash = hash
    push(table.buckets, table.bucket_count, link)
    table.count += 1


cdef void table_remove(HashTable* table, HashLink* link) noexcept nogil:
    cdef HashLink** place = &table.buckets[link.hash & (table.bucket_count - 1)]
    while place[0] != link:
        place = &place[0].next
    place[0] = link.next
    table.count -= 1
    if table.count == 0:
        resize(table, 0)
    elif table.count < table.bucket_count // 8:
        resize(table, table.bucket_count // 2)


cdef HashLink** table_list(const HashTable* table) noexcept nogil:
    """Every link, then NULL, in an array that the caller frees. The table may change meanwhile."""
    cdef HashLink** links = <HashLink**>allocate((table.count + 1) * sizeof(HashLink*))
    cdef HashLink* link
    cdef size_t index, listed = 0
    for index in range(table.bucket_count):
        link = table.buckets[index]
        while link:
            links[listed] = link
            listed += 1
            link = link.next
    return links
