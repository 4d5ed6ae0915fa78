"""TCP segments made by hand, that could be a real connection's next."""

import socket
import struct
from ipaddress import ip_address

from harness.devices import packet_socket
from harness.packets import ones_complement_sum
from kernel.cut_through.sequence_numbers import WRAP, next_to_receive, next_to_send

FIN, SYN, RST, PSH, ACK, URG = (1 << bit for bit in range(6))
TCP_TIMESTAMP = 24


def checksum(data, error=0):
    return ((0xFFFF - ones_complement_sum(data)) ^ error).to_bytes(2)


class Segments:
    def __init__(self, link):
        with packet_socket(link.near, "near0") as near:
            self._broker_mac = near.getsockname()[4]
        self._wire = packet_socket(link.far, "far0")

    def close(self):
        self._wire.close()

    def send(self, client, data, changes=None):
        self._wire.send(self._packet(client.sock, data, **changes or {}))

    def _packet(self, sock, data, *, seq=0, ack=0, timestamp=0, port=0, flags=ACK | PSH, **odd):
        """The four numbers are added to the right ones."""
        source, target = sock.getsockname(), sock.getpeername()
        timestamp += sock.getsockopt(socket.IPPROTO_TCP, TCP_TIMESTAMP)
        options = struct.pack("!III", 0x0101080A, timestamp % WRAP, 0) + odd.get("options", b"")
        numbers = (next_to_send(sock) + seq) % WRAP, (next_to_receive(sock) + ack) % WRAP
        words = (20 + len(options)) << 2
        head = struct.pack("!HHIIBBH", source[1] ^ port, target[1], *numbers, words, flags, 60)
        tail = bytes(2) + options + data
        addresses = ip_address(source[0]).packed + ip_address(target[0]).packed
        size, hops = len(head) + 2 + len(tail), odd.get("hops", 64)
        pseudo = addresses + struct.pack("!HH", 6, size)
        tcp = head + checksum(pseudo + head + tail, odd.get("tcp_error", 0)) + tail
        if sock.family == socket.AF_INET6:
            ip = struct.pack("!HIHBB", 0x86DD, odd.get("version", 6) << 28, size, 6, hops)
        else:
            first = odd.get("version", 4) << 4 | 5
            ip = struct.pack("!BBHHHBB", first, 0, 20 + size, 1, 0x4000, hops, 6)
            ip = b"\x08\0" + ip + checksum(ip + addresses, odd.get("ip_error", 0))
        macs = odd.get("mac", self._broker_mac) + self._wire.getsockname()[4]
        return macs + ip + addresses + tcp
