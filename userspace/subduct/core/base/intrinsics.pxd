# The declarations of intrinsics.h.

from libc.stdint cimport uint32_t, uint64_t


cdef extern from "subduct/core/base/intrinsics.h" nogil:
    uint32_t atomic_get(const uint32_t* at)
    uint64_t atomic_get64 "atomic_get"(const uint64_t* at)
    void atomic_set(uint32_t* at, uint32_t value)
    void atomic_set64 "atomic_set"(uint64_t* at, uint64_t value)
    void* atomic_get_pointer "atomic_get"(void** at)
    void atomic_set_pointer "atomic_set"(void** at, void* value)
    uint32_t atomic_swap(uint32_t* at, uint32_t value)
    bint atomic_cas(void** at, void* old, void* new)
    bint atomic_cas64 "atomic_cas"(uint64_t* at, uint64_t old, uint64_t new)
    uint64_t atomic_or64 "atomic_or"(uint64_t* at, uint64_t bits)
    uint32_t atomic_add(uint32_t* at, int amount)
    uint64_t atomic_add64 "atomic_add"(uint64_t* at, ssize_t amount)
    uint64_t multiply_and_fold(uint64_t a, uint64_t b)
    int trailing_zeros "__builtin_ctzll"(uint64_t word)
    bint unlikely(bint condition)
    void die(const char* doing, int error)
    void* or_die(void* memory)
    void* allocate(size_t size)  # zeroed
    void* reallocate(void* memory, size_t size)
