"""The parts of a running broker, and what can be asked of it as a whole."""

import asyncio
import time
from typing import TYPE_CHECKING, Any

from subduct.config.checks import check_reload
from subduct.config.settings import Settings
from subduct.errors import SubductError
from subduct.server.clients import Clients
from subduct.server.datagrams import Datagrams
from subduct.server.footing import Footing
from subduct.server.logs import open_log, use_log
from subduct.server.passwords import Passwords
from subduct.server.ports import port_of
from subduct.server.profile import Profile
from subduct.server.switchboard import Switchboard
from subduct.server.team import Team
from subduct.server.threads import OnFailure
from subduct.server.wrapping import Contexts, Wrapping

if TYPE_CHECKING:
    from subduct.server.cluster.mesh import Mesh


class Broker:
    def __init__(self, settings: Settings, footing: Footing, on_failure: OnFailure) -> None:
        ports, contexts, self.router, self.offloader = footing
        sockets, self.ports = ports.clients, ports
        self.profile = Profile(settings, sockets.port, port_of(ports.websocket))
        self.wrapping = Wrapping(contexts, on_failure)
        self.team = Team(settings, self.router, sockets)
        self.team.configure(settings)
        self.switchboard = Switchboard(self.router, self.team, self.offloader.lower)
        self.passwords = Passwords(on_failure)
        self._datagrams = Datagrams(self.profile, self.team, sockets.udp[0], self.offloader)
        self.clients = Clients(
            self.profile, self.team, self.switchboard, self._datagrams, self.passwords
        )
        self.mesh = self._make_mesh() if ports.cluster else None

    def _make_mesh(self) -> "Mesh":
        from subduct.server.cluster.mesh import Mesh

        return Mesh(
            self.profile,
            port_of(self.ports.cluster),
            self.team,
            self.switchboard,
            self.wrapping,
            self.passwords,
            self.clients.inform,
        )

    async def reconfigure(self, settings: Settings) -> None:
        """All that can fail comes first, and leaves the old settings in force."""
        old = self.profile.settings
        check_reload(old, settings)
        contexts, handler = Contexts.of(settings), open_log(settings.logging)
        if settings.offload != old.offload:
            try:
                await asyncio.wrap_future(self.offloader.switch(settings.offload))
            except SubductError:
                handler.close()
                raise
        use_log(handler, settings.logging)
        self.profile.settings, self.profile.configured = settings, time.time()
        self.wrapping.contexts = contexts
        self.team.configure(settings)
        await self.clients.reconsider()
        if self.mesh:
            await self.mesh.reconsider()
        if settings.limits.max_payload != old.limits.max_payload:
            self.clients.inform()
            for client in self.clients.by_id.values():
                self._datagrams.update(client)
        await asyncio.wrap_future(self.offloader.sync())

    def count_frames_read(self) -> int:
        """From any thread."""
        return sum(worker.counters["frames_in"] for worker in self.team.workers)

    async def status(self) -> dict[str, Any]:
        self.switchboard.read_journal()
        kernel = await asyncio.wrap_future(self.offloader.status())
        settings = self.profile.settings
        drops = self.team.total(lambda worker: worker.drops) | {
            "failed_handshake": self._datagrams.failed_handshakes,
            "socket_full": self.ports.clients.overflows,
        }
        return kernel | {
            "io": self.team.engine,
            "workers": settings.workers,
            "tuning": settings.tuning.switches,
            "connections": len(self.clients),
            "subscriptions": self.router.subscriptions,
            "userspace": self.team.total(lambda worker: worker.counters) | {"drops": drops},
        }
