"""An AF_XDP socket on one queue of an interface, with its packet memory (UMEM) and its four rings.

The first chunks of the memory are for receiving. After them, each slot of the TX ring has its own.
"""

from libc.errno cimport EAGAIN, EBUSY, EINTR, ENOBUFS, errno
from libc.stdint cimport uint16_t, uint32_t, uint64_t
from libc.string cimport memset
from posix.unistd cimport close

from subduct.core.base.intrinsics cimport atomic_get, atomic_set
from subduct.core.base.linux cimport MSG_DONTWAIT, recv, send

import mmap
import os


cdef extern from "<sys/socket.h>" nogil:
    enum:
        AF_XDP
        SOCK_CLOEXEC
        SOCK_RAW
        SOL_XDP

    struct sockaddr:
        pass

    int socket(int family, int kind, int protocol)
    int bind(int fd, const sockaddr *address, uint32_t size)
    int getsockopt(int fd, int level, int name, void *value, uint32_t *size)
    int setsockopt(int fd, int level, int name, const void *value, uint32_t size)


cdef extern from "<linux/if_xdp.h>" nogil:
    enum:
        XDP_COPY
        XDP_MMAP_OFFSETS
        XDP_OPTIONS
        XDP_OPTIONS_ZEROCOPY
        XDP_RING_NEED_WAKEUP
        XDP_RX_RING
        XDP_TX_RING
        XDP_UMEM_COMPLETION_RING
        XDP_UMEM_FILL_RING
        XDP_UMEM_REG
        XDP_USE_NEED_WAKEUP

    const uint64_t XDP_PGOFF_RX_RING
    const uint64_t XDP_PGOFF_TX_RING
    const uint64_t XDP_UMEM_PGOFF_COMPLETION_RING
    const uint64_t XDP_UMEM_PGOFF_FILL_RING

    struct sockaddr_xdp:
        uint16_t sxdp_family
        uint16_t sxdp_flags
        uint32_t sxdp_ifindex
        uint32_t sxdp_queue_id

    struct xdp_umem_reg:
        uint64_t addr
        uint64_t len
        uint32_t chunk_size

    struct xdp_ring_offset:
        uint64_t producer
        uint64_t consumer
        uint64_t desc
        uint64_t flags

    struct xdp_mmap_offsets:
        xdp_ring_offset rx
        xdp_ring_offset tx
        xdp_ring_offset fr
        xdp_ring_offset cr


cdef enum:
    RX_SLOTS = 4096
    TX_SLOTS = 1024
    UMEM_BYTES = (RX_SLOTS + TX_SLOTS) * CHUNK_BYTES


cdef int check(long result) except -1 nogil:
    cdef int error = errno
    if result < 0:
        with gil:
            raise OSError(error, os.strerror(error))
    return 0


cdef Ring map_ring(XdpSocket owner, size_t page, xdp_ring_offset at, size_t size) except *:
    cdef char *start = owner.map(owner.fd, at.desc + size, page)
    return Ring(
        <uint32_t *>(start + at.producer),
        <uint32_t *>(start + at.consumer),
        <uint32_t *>(start + at.flags),
        start + at.desc,
    )


cdef class XdpSocket:
    def __cinit__(self):
        cdef xdp_umem_reg umem
        cdef xdp_mmap_offsets at
        cdef uint32_t slot, rx_slots = RX_SLOTS, tx_slots = TX_SLOTS, size = sizeof(at)
        self.mappings = []
        self.fd = socket(AF_XDP, SOCK_RAW | SOCK_CLOEXEC, 0)
        check(self.fd)
        self.umem = self.map(-1, UMEM_BYTES, 0)
        memset(&umem, 0, sizeof(umem))
        umem.addr, umem.len, umem.chunk_size = <uint64_t>self.umem, UMEM_BYTES, CHUNK_BYTES
        self.set_option(XDP_UMEM_REG, &umem, sizeof(umem))
        self.set_option(XDP_UMEM_FILL_RING, &rx_slots, sizeof(rx_slots))
        self.set_option(XDP_RX_RING, &rx_slots, sizeof(rx_slots))
        self.set_option(XDP_TX_RING, &tx_slots, sizeof(tx_slots))
        self.set_option(XDP_UMEM_COMPLETION_RING, &tx_slots, sizeof(tx_slots))
        check(getsockopt(self.fd, SOL_XDP, XDP_MMAP_OFFSETS, &at, &size))
        self.fill = map_ring(self, XDP_UMEM_PGOFF_FILL_RING, at.fr, RX_SLOTS * sizeof(uint64_t))
        self.rx = map_ring(self, XDP_PGOFF_RX_RING, at.rx, RX_SLOTS * sizeof(xdp_desc))
        self.tx = map_ring(self, XDP_PGOFF_TX_RING, at.tx, TX_SLOTS * sizeof(xdp_desc))
        self.completion = map_ring(self, XDP_UMEM_PGOFF_COMPLETION_RING, at.cr, 0)
        for slot in range(RX_SLOTS):
            (<uint64_t *>self.fill.entries)[slot] = slot * CHUNK_BYTES
        atomic_set(self.fill.producer, RX_SLOTS)

    def __dealloc__(self):
        close(self.fd)

    def bind(self, uint32_t ifindex, uint32_t queue, *, bint copy):
        cdef sockaddr_xdp address
        memset(&address, 0, sizeof(address))
        address.sxdp_family, address.sxdp_ifindex, address.sxdp_queue_id = AF_XDP, ifindex, queue
        address.sxdp_flags = XDP_USE_NEED_WAKEUP | (XDP_COPY if copy else 0)
        check(bind(self.fd, <sockaddr *>&address, sizeof(address)))

    @property
    def is_zero_copy(self):
        cdef uint32_t options, size = sizeof(options)
        check(getsockopt(self.fd, SOL_XDP, XDP_OPTIONS, &options, &size))
        return bool(options & XDP_OPTIONS_ZEROCOPY)

    cdef int set_option(self, int name, const void *value, size_t size) except -1:
        return check(setsockopt(self.fd, SOL_XDP, name, value, size))

    cdef char *map(self, int fd, size_t size, size_t offset) except NULL:
        self.mappings.append(mmap.mmap(fd, size, offset=offset))
        cdef unsigned char[::1] view = self.mappings[len(self.mappings) - 1]
        return <char *>&view[0]

    cdef uint32_t waiting(self) noexcept nogil:
        """Returns how many packets have come. If none has, it wakes a driver that asks for that."""
        cdef uint32_t count = atomic_get(self.rx.producer) - self.rx.consumer[0]
        if not count and atomic_get(self.fill.flags) & XDP_RING_NEED_WAKEUP:
            recv(self.fd, NULL, 0, MSG_DONTWAIT)
        return count

    cdef char *packet(self, uint32_t index, size_t *size) noexcept nogil:
        cdef xdp_desc *entry = <xdp_desc *>self.rx.entries
        entry += (self.rx.consumer[0] + index) % RX_SLOTS
        size[0] = entry.len
        return self.umem + entry.addr

    cdef void release(self, uint32_t count) noexcept nogil:
        """Gives the chunks of the first packets that wait back to the kernel."""
        cdef uint32_t index, read = self.rx.consumer[0], filled = self.fill.producer[0]
        for index in range(count):
            (<uint64_t *>self.fill.entries)[(filled + index) % RX_SLOTS] = (
                (<xdp_desc *>self.rx.entries)[(read + index) % RX_SLOTS].addr
            )
        atomic_set(self.rx.consumer, read + count)
        atomic_set(self.fill.producer, filled + count)

    cdef char *reserve(self, size_t size) except NULL nogil:
        """Returns where to write a packet, which leaves by the next ``flush`` at the latest.

        A queue completes its packets in order, so a slot is free once enough have been completed.
        """
        cdef uint32_t slot = self.queued % TX_SLOTS
        cdef uint64_t chunk = (RX_SLOTS + slot) * CHUNK_BYTES
        while self.queued - self.completion.consumer[0] == TX_SLOTS:
            self.kick()
        (<xdp_desc *>self.tx.entries)[slot] = xdp_desc(chunk, size, 0)
        self.queued += 1
        return self.umem + chunk

    cdef int flush(self) except -1 nogil:
        while atomic_get(self.tx.consumer) != self.queued:
            self.kick()
        return 0

    cdef int kick(self) except -1 nogil:
        """In copy mode, the kernel sends only inside this call, and 32 packets at most."""
        atomic_set(self.tx.producer, self.queued)
        if atomic_get(self.tx.flags) & XDP_RING_NEED_WAKEUP:
            if send(self.fd, NULL, 0, MSG_DONTWAIT) < 0:
                if errno not in (EAGAIN, EBUSY, EINTR, ENOBUFS):
                    check(-1)
        atomic_set(self.completion.consumer, atomic_get(self.completion.producer))
        return 0
