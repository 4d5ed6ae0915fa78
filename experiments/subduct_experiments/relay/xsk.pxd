from libc.stdint cimport uint32_t, uint64_t


cdef extern from "<linux/if_xdp.h>" nogil:
    struct xdp_desc:
        uint64_t addr
        uint32_t len
        uint32_t options


cdef enum:
    CHUNK_BYTES = 2048  # Each holds one packet.


cdef struct Ring:
    uint32_t *producer
    uint32_t *consumer
    uint32_t *flags
    void *entries


cdef class XdpSocket:
    cdef readonly int fd
    cdef list mappings
    cdef char *umem
    cdef Ring fill, rx, tx, completion
    cdef uint32_t queued

    cdef int set_option(self, int name, const void *value, size_t size) except -1
    cdef char *map(self, int fd, size_t size, size_t offset) except NULL
    cdef uint32_t waiting(self) noexcept nogil
    cdef char *packet(self, uint32_t index, size_t *size) noexcept nogil
    cdef void release(self, uint32_t count) noexcept nogil
    cdef char *reserve(self, size_t size) except NULL nogil
    cdef int flush(self) except -1 nogil
    cdef int kick(self) except -1 nogil
