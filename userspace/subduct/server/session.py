"""A client's datagram session: its secret and its proven address (docs/reference/frame.md)."""

import contextlib
import ipaddress
import secrets
import socket
import struct
from typing import NamedTuple

from subduct import frame
from subduct_kernel.table.interest import HEADER_BYTES, Address

IP_PKTINFO, IP_MTU, IPV6_MTU = 8, 14, 24


class Ends(NamedTuple):
    """The two ends of a TCP connection. On a dual-stack socket, IPv4 addresses are mapped."""

    peer: Address
    local: Address
    max_frame: int
    scope: int
    """The interface of a link-local IPv6 address; otherwise 0."""

    @property
    def are_one_host(self) -> bool:
        return self.peer == self.local or unmapped(self.peer).is_loopback

    @classmethod
    def of(cls, connection: socket.socket) -> "Ends":
        host, _, *six = connection.getpeername()
        peer = ipaddress.ip_address(host.partition("%")[0])
        if peer.version == 4:
            mtu = connection.getsockopt(socket.IPPROTO_IP, IP_MTU)
        else:
            mtu = connection.getsockopt(socket.IPPROTO_IPV6, IPV6_MTU)
        room = mtu - HEADER_BYTES[unmapped(peer).version]
        local = ipaddress.ip_address(connection.getsockname()[0].partition("%")[0])
        return cls(peer, local, min(room, frame.MAX_BYTES), six[1] if six else 0)


def unmapped(address: Address) -> Address:
    return getattr(address, "ipv4_mapped", None) or address


class Session:
    def __init__(self, client: int, ends: Ends, udp: socket.socket) -> None:
        self.client, self.ends, self._udp = client, ends, udp
        self.secret = frame.new_secret()
        self.port: int | None = None
        """The client's UDP port, once it is proven."""
        self.counter_slot = 0
        self._cookies: dict[int, int] = {}  # By port. The core bounds the number of handshakes.

    @property
    def terms(self) -> dict[str, int | str]:
        return {
            "publisher": self.client,
            "secret": self.secret.hex(),
            "max_frame": self.ends.max_frame,
        }

    @property
    def source_message(self) -> bytes:
        """A ``struct cmsghdr`` that makes frames come from the address that the client dialled."""
        level, kind, data = self._source()
        message = struct.pack("Nii", socket.CMSG_LEN(len(data)), level, kind) + data
        return message.ljust(socket.CMSG_SPACE(len(data)), b"\0")

    def _source(self) -> tuple[int, int, bytes]:
        local = self.ends.local
        if local.version == 4:
            return socket.IPPROTO_IP, IP_PKTINFO, bytes(4) + local.packed + bytes(4)
        return socket.IPPROTO_IPV6, socket.IPV6_PKTINFO, local.packed + bytes(4)

    def _port_of(self, source: bytes) -> int | None:
        """None unless the ``struct sockaddr`` is on the host that holds the TCP connection."""
        host = source[4:8] if self.ends.peer.version == 4 else source[8:24]
        port = int.from_bytes(source[2:4])
        return port if host == self.ends.peer.packed and self.port in (None, port) else None

    def challenge(self, source: bytes) -> bool:
        """Answers a HELLO. Returns False if it came from the wrong address."""
        port = self._port_of(source)
        if port is None:
            return False
        cookie = self._cookies.setdefault(port, secrets.randbits(64))
        answer = frame.Frame(frame.Kind.CHALLENGE, cookie).encode()
        target: tuple[str | int, ...] = (str(self.ends.peer), port)
        if self.ends.peer.version == 6:
            target += (0, self.ends.scope)
        with contextlib.suppress(OSError):  # As if it were lost: the client tries again.
            self._udp.sendmsg([answer], [self._source()], 0, target)
        return True

    def prove(self, source: bytes, cookie: int) -> bool:
        port = self._port_of(source)
        if port is None or self._cookies.get(port) != cookie:
            return False
        self.port = port
        return True
