"""The AF_XDP relay's loop: the datagram relay's job, on whole Ethernet packets."""

from cpython.ref cimport PyObject
from libc.stdint cimport uint16_t, uint32_t, uint64_t, uint8_t
from libc.string cimport memcpy

from subduct.core.base.span cimport load32, span
from subduct.core.protocol.frame cimport (
    FRAME_HELLO,
    FRAME_PUB,
    FRAME_READY,
    address_to,
    begin_frame,
    frame_header,
    header_of,
)
from subduct_experiments.relay.xsk cimport XdpSocket


cdef extern from "<arpa/inet.h>" nogil:
    uint16_t htons(uint16_t value)
    uint16_t ntohs(uint16_t value)


cdef extern from "<netinet/if_ether.h>" nogil:
    enum:
        ETH_ALEN

    struct ethhdr:
        uint8_t h_dest[6]
        uint8_t h_source[6]


cdef extern from "<netinet/ip.h>" nogil:
    enum:
        IPDEFTTL
        IPPROTO_UDP
        IP_DF

    struct iphdr:
        uint16_t tot_len
        uint16_t id
        uint16_t frag_off
        uint8_t ttl
        uint16_t check
        uint32_t saddr
        uint32_t daddr


cdef extern from "<netinet/udp.h>" nogil:
    struct udphdr:
        uint16_t source
        uint16_t dest
        uint16_t len
        uint16_t check


cdef extern from "<poll.h>" nogil:
    enum:
        POLLIN

    struct pollfd:
        int fd
        short events
        short revents

    int poll(pollfd *fds, unsigned long count, int timeout_ms)


cdef enum:
    MAX_QUEUES = 1024
    PACKETS_IN = 64
    MAX_RECEIVERS = 1024


cdef packed struct Headers:  # The XDP program lets no other kind of packet through.
    ethhdr ethernet
    iphdr ip
    udphdr udp


cdef inline uint64_t sum_of(const void *data, size_t size) noexcept nogil:
    """The Internet checksum's sum (RFC 1071), not yet folded to 16 bits."""
    cdef uint64_t total = 0
    cdef uint32_t last = 0
    cdef size_t word
    for word in range(size // 4):
        total += load32(<const char *>data + 4 * word)
    memcpy(&last, <const char *>data + size // 4 * 4, size % 4)
    return total + last


cdef inline uint16_t checksum_of(uint64_t total) noexcept nogil:
    while total >> 16:
        total = (total & 0xFFFF) + (total >> 16)
    return ~total


cdef Headers answer_to(const Headers *packet) noexcept nogil:
    """An answer goes back by the hop that the packet came by, so the relay needs no ARP."""
    cdef Headers answer = packet[0]
    memcpy(answer.ethernet.h_dest, packet.ethernet.h_source, ETH_ALEN)
    memcpy(answer.ethernet.h_source, packet.ethernet.h_dest, ETH_ALEN)
    answer.ip.saddr, answer.ip.daddr = packet.ip.daddr, packet.ip.saddr
    answer.ip.id, answer.ip.frag_off, answer.ip.ttl = 0, htons(IP_DF), IPDEFTTL
    answer.udp.source, answer.udp.dest = packet.udp.dest, packet.udp.source
    answer.ip.check = answer.udp.check = 0
    return answer


cdef class PacketRelay:
    cdef tuple owned
    cdef XdpSocket out
    cdef int queue_count, receiver_count
    cdef PyObject *sockets[MAX_QUEUES]
    cdef pollfd polled[MAX_QUEUES]
    cdef Headers receivers[MAX_RECEIVERS]

    def __init__(self, sockets):
        cdef XdpSocket each
        self.owned, self.out = tuple(sockets), sockets[0]
        if len(self.owned) > MAX_QUEUES:
            raise ValueError(f"the relay takes at most {MAX_QUEUES} queues")
        for each in self.owned:
            self.sockets[self.queue_count] = <PyObject *>each
            self.polled[self.queue_count] = pollfd(each.fd, POLLIN, 0)
            self.queue_count += 1

    def run(self, *, bint busy_poll):
        cdef int queue, served
        with nogil:
            while True:
                served = 0
                for queue in range(self.queue_count):
                    served += self.serve(<XdpSocket>self.sockets[queue])
                if not served and not busy_poll:
                    poll(self.polled, self.queue_count, -1)

    cdef int serve(self, XdpSocket source) except -1 nogil:
        cdef uint32_t index, count = min(source.waiting(), <uint32_t>PACKETS_IN)
        cdef size_t size
        cdef char *packet
        if count:
            for index in range(count):
                packet = source.packet(index, &size)
                self.handle(<Headers *>packet, size)
            source.release(count)
            self.out.flush()
        return count

    cdef int handle(self, const Headers *packet, size_t packet_size) except -1 nogil:
        # The packet may be longer than UDP says, since Ethernet pads short ones.
        cdef size_t size = ntohs(packet.udp.len) - sizeof(udphdr)
        if size > packet_size - sizeof(Headers):
            return 0
        cdef const frame_header *header = header_of(span(<const char *>(packet + 1), size))
        if header == NULL:
            return 0
        if header.kind == FRAME_PUB:
            return self.forward(header, size - sizeof(frame_header))
        return self.greet(packet, header.sequence) if header.kind == FRAME_HELLO else 0

    cdef int greet(self, const Headers *hello, uint64_t sid) except -1 nogil:
        """Sids count from 1, so the first starts a new list."""
        cdef frame_header ready
        if not 1 <= sid <= <uint64_t>min(self.receiver_count + 1, <int>MAX_RECEIVERS):
            return 0
        self.receiver_count = sid
        self.receivers[sid - 1] = answer_to(hello)
        begin_frame(&ready, FRAME_READY, 0, span(b"", 0), span(b"", 0))
        return self.send(&self.receivers[sid - 1], &ready, b"", 0, 0)

    cdef int forward(self, const frame_header *published, size_t body_size) except -1 nogil:
        cdef frame_header header = published[0]
        cdef const char *body = <const char *>(published + 1)
        cdef uint64_t body_sum = sum_of(body, body_size)
        cdef int receiver
        for receiver in range(self.receiver_count):
            address_to(&header, receiver + 1)
            self.send(&self.receivers[receiver], &header, body, body_size, body_sum)
        return 0

    cdef int send(
        self,
        const Headers *to,
        const frame_header *header,
        const char *body,
        size_t body_size,
        uint64_t total,
    ) except -1 nogil:
        """``total`` is the body's sum. No NIC is asked to finish a checksum."""
        cdef size_t frame_size = sizeof(frame_header) + body_size
        cdef char *chunk = self.out.reserve(sizeof(Headers) + frame_size)
        cdef Headers *packet = <Headers *>chunk
        packet[0] = to[0]
        memcpy(chunk + sizeof(Headers), header, sizeof(frame_header))
        memcpy(chunk + sizeof(Headers) + sizeof(frame_header), body, body_size)
        packet.udp.len = htons(sizeof(udphdr) + frame_size)
        packet.ip.tot_len = htons(sizeof(iphdr) + sizeof(udphdr) + frame_size)
        packet.ip.check = checksum_of(sum_of(chunk + sizeof(ethhdr), sizeof(iphdr)))
        total += <uint64_t>packet.ip.saddr + packet.ip.daddr + htons(IPPROTO_UDP) + packet.udp.len
        total += sum_of(
            chunk + sizeof(ethhdr) + sizeof(iphdr), sizeof(udphdr) + sizeof(frame_header)
        )
        packet.udp.check = checksum_of(total) or 0xFFFF  # To UDP, 0 means that there is none.
        return 0
