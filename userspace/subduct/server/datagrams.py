"""Opens clients' datagram sessions, proves their addresses, and tells the kernel of them."""

import asyncio
import socket
from concurrent.futures import Future

from subduct import frame
from subduct.core import events
from subduct.server.client import Client
from subduct.server.offloader import Offloader
from subduct.server.profile import Profile
from subduct.server.session import Session
from subduct.server.team import Team

KERNEL_PATIENCE_S = 0.05


class Datagrams:
    def __init__(
        self, profile: Profile, team: Team, udp: socket.socket, offloader: Offloader
    ) -> None:
        self._profile, self._team, self._udp, self._offloader = profile, team, udp, offloader
        self._bindings: set[asyncio.Task[None]] = set()
        self.failed_handshakes = 0

    def open(self, client: Client) -> Session:
        assert client.ends, "only TCP clients are offered datagrams"
        client.session = Session(client.id, client.ends, self._udp)
        return client.session

    def shake_hands(self, client: Client, event: events.Handshake) -> None:
        session = client.session
        assert session, "the core checked the session's secret"
        session.counter_slot = event.counter_slot
        if event.kind == frame.Kind.HELLO:
            self.failed_handshakes += not session.challenge(event.source)
        elif session.prove(event.source, event.cookie):
            known = asyncio.wrap_future(self._tell_kernel(client))
            binding = asyncio.create_task(self._bind(session, event.source, known))
            self._bindings.add(binding)
            binding.add_done_callback(self._bindings.remove)
        else:
            self.failed_handshakes += 1

    async def _bind(self, session: Session, address: bytes, known: asyncio.Future[None]) -> None:
        """READY waits a moment for the kernel, so that even the first frame is offloaded."""
        await asyncio.wait([known], timeout=KERNEL_PATIENCE_S)
        self._team[session.client].bind_session(
            session.client, address, session.source_message, session.ends.max_frame
        )

    def update(self, client: Client) -> None:
        """Comes before the core is given its new rights, which fences the session until then."""
        if client.session and client.session.port:
            self._tell_kernel(client)

    def _tell_kernel(self, client: Client) -> Future[None]:
        return self._offloader.put_session(client, self._profile.settings.limits.max_payload)

    def close(self, client: Client) -> None:
        if client.session:
            self._offloader.remove_session(client.id)
