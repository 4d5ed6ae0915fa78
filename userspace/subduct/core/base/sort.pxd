# Sorting, for arrays that are usually in order already.

from libc.stdint cimport uint64_t
from libc.stdlib cimport qsort

ctypedef int (*Comparison)(const void* left, const void* right) noexcept nogil


cdef inline void sort(void* items, size_t count, size_t size, Comparison order) noexcept nogil:
    cdef size_t index
    for index in range(1, count):
        if order(<char*>items + (index - 1) * size, <char*>items + index * size) > 0:
            qsort(items, count, size, order)
            return


cdef inline int compare(uint64_t a, uint64_t b) noexcept nogil:
    return (a > b) - (a < b)
