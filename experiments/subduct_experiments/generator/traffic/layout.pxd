from libc.stdint cimport int64_t


cdef class Layout:
    cdef readonly int64_t publishers, prefixes, fanout, members, clients, host, hosts
    cdef readonly bint is_mesh

    cdef int64_t client_of(self, int64_t interest, int64_t group, int64_t member) noexcept nogil
    cdef int64_t host_of(self, int64_t interest, int64_t group) noexcept nogil
    cdef int64_t groups_here(self, int64_t interest) noexcept nogil
    cdef int64_t group_of(self, int64_t sid, int64_t interest, int64_t client) noexcept nogil
    cdef int64_t choose_publisher(self, int64_t interest, unsigned chance) noexcept nogil
