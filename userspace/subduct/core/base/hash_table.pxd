# A chained hash table of structs that begin with a HashLink. Callers compare their own keys.

from libc.stdint cimport uint64_t


cdef struct HashLink:
    HashLink* next
    uint64_t hash


cdef struct HashTable:  # All zeros is an empty table, which holds no memory.
    HashLink** buckets
    size_t bucket_count
    size_t count


cdef void table_add(HashTable* table, HashLink* link, uint64_t hash) noexcept nogil
cdef void table_remove(HashTable* table, HashLink* link) noexcept nogil
cdef HashLink** table_list(const HashTable* table) noexcept nogil


cdef inline HashLink* table_chain(const HashTable* table, uint64_t hash) noexcept nogil:
    return table.buckets[hash & (table.bucket_count - 1)] if table.count else NULL
