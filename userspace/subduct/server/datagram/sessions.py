"""Datagram sessions: each has a secret, and a UDP address that the client has proven.

docs/reference/frame.md describes the handshake. The kernel is told of a session once it is proven.
"""

import asyncio
import contextlib
import secrets
import socket
import struct
from concurrent.futures import Future
from dataclasses import dataclass, field

from subduct import frame
from subduct.core import events
from subduct.core.policy import Binding, Rules
from subduct.hosts import unmapped
from subduct.server.base.server_info import ServerInfo
from subduct.server.datagram.offloader import Offloader
from subduct.server.net.sockets import Endpoints
from subduct.server.workers.pool import WorkerPool
from subduct_kernel.table.sessions import Peer, PublishRules

IP_PKTINFO = 8
KERNEL_TIMEOUT_S = 0.05


@dataclass(eq=False, repr=False)
class Session:
    client: int
    endpoints: Endpoints
    echo: bool
    publish_rules: Rules
    binding: Binding
    features: int
    token: int = field(init=False)
    """Its receivers learn this from its frames, and must show it in their acks. 0 if none may."""
    secret: bytes = field(default_factory=frame.new_secret)
    port: int | None = None
    """The client's UDP port, once it is proven."""
    counter_slot: int = 0
    _cookies: dict[int, int] = field(default_factory=dict)
    """By port. The core bounds the number of handshakes."""

    def __post_init__(self) -> None:
        is_reliable = self.features & frame.FEATURES["reliable"]
        self.token = 1 + secrets.randbelow(2**32 - 1) if is_reliable else 0

    @property
    def info_fields(self) -> dict[str, int | str]:
        granted = {"features": self.features, "token": self.token} if self.features else {}
        return {
            "publisher": self.client,
            "secret": self.secret.hex(),
            "max_frame": self.endpoints.max_frame,
            **granted,
        }

    @property
    def source_message(self) -> bytes:
        """A ``struct cmsghdr`` that sends frames from the address that the client connected to."""
        level, kind, data = self._source()
        message = struct.pack("Nii", socket.CMSG_LEN(len(data)), level, kind) + data
        return message.ljust(socket.CMSG_SPACE(len(data)), b"\0")

    def _source(self) -> tuple[int, int, bytes]:
        local = self.endpoints.local
        if local.version == 4:
            return socket.IPPROTO_IP, IP_PKTINFO, bytes(4) + local.packed + bytes(4)
        return socket.IPPROTO_IPV6, socket.IPV6_PKTINFO, local.packed + bytes(4)

    def _port_of(self, source: bytes) -> int | None:
        """The port in a ``struct sockaddr``, or None unless that is on the TCP peer's host."""
        host = source[4:8] if self.endpoints.peer.version == 4 else source[8:24]
        port = int.from_bytes(source[2:4])
        return port if host == self.endpoints.peer.packed and self.port in (None, port) else None

    def challenge(self, udp: socket.socket, source: bytes) -> bool:
        """Answers a HELLO. Returns False if it came from the wrong address."""
        port = self._port_of(source)
        if port is None:
            return False
        cookie = self._cookies.setdefault(port, secrets.randbits(64))
        answer = frame.Frame(frame.Kind.CHALLENGE, cookie).encode()
        target: tuple[str | int, ...] = (str(self.endpoints.peer), port)
        if self.endpoints.peer.version == 6:
            target += (0, self.endpoints.scope)
        with contextlib.suppress(OSError):  # As if it were lost: the client tries again.
            udp.sendmsg([answer], [self._source()], 0, target)
        return True

    def prove(self, source: bytes, cookie: int) -> bool:
        port = self._port_of(source)
        if port is None or self._cookies.get(port) != cookie:
            return False
        self.port = port
        return True


class Sessions:
    def __init__(
        self, server: ServerInfo, pool: WorkerPool, udp: socket.socket, offloader: Offloader
    ) -> None:
        self._server, self._pool, self._udp, self._offloader = server, pool, udp, offloader
        self._bindings: set[asyncio.Task[None]] = set()
        self.failed_handshakes = 0

    def on_handshake(self, session: Session, event: events.Handshake) -> None:
        session.counter_slot = event.counter_slot
        if event.kind == frame.Kind.HELLO:
            self.failed_handshakes += not session.challenge(self._udp, event.source)
        elif session.prove(event.source, event.cookie):
            stored = asyncio.wrap_future(self._tell_kernel(session))
            binding = asyncio.create_task(self._bind(session, event.source, stored))
            self._bindings.add(binding)
            binding.add_done_callback(self._bindings.remove)
        else:
            self.failed_handshakes += 1

    async def _bind(self, session: Session, address: bytes, stored: asyncio.Future[None]) -> None:
        """READY waits a moment for the kernel, so that even the first frame is offloaded."""
        await asyncio.wait([stored], timeout=KERNEL_TIMEOUT_S)
        self._pool.worker_of(session.client).bind_session(
            session.client, address, session.source_message, session.endpoints.max_frame
        )

    def update(self, session: Session) -> None:
        """Gives the kernel the session's current rules and the current payload limit."""
        if session.port:
            self._tell_kernel(session)

    def close(self, session: Session) -> None:
        self._offloader.remove_session(session.client)

    def _tell_kernel(self, session: Session) -> Future[None]:
        assert session.port, "the client has proven its address"
        address, local, max_frame, scope, _ = session.endpoints
        max_payload = self._server.settings.limits.max_payload
        if session.binding.max_payload is not None:
            max_payload = min(max_payload, session.binding.max_payload)
        peer = Peer(
            unmapped(address),
            session.port,
            unmapped(local),
            session.secret,
            max_frame,
            session.echo,
            scope,
            session.counter_slot,
            rules_for_kernel(session.publish_rules),
            session.features,
            session.token,
            session.binding.account,
            max_payload=max_payload,
        )
        return self._offloader.put_session(session.client, peer)


def rules_for_kernel(rules: Rules) -> PublishRules:
    def encoded(subjects: tuple[str, ...]) -> tuple[bytes, ...]:
        return tuple(subject.encode(errors="surrogateescape") for subject in subjects)

    return PublishRules(
        encoded((">",) if rules.allow is None else rules.allow), encoded(rules.deny)
    )
