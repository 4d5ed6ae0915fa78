"""What the control plane knows of one client."""

import asyncio
import enum
import time
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from subduct.config.settings import User
from subduct.hosts import host_and_port
from subduct.server.greeting import Hello
from subduct.server.logs import quoted
from subduct.server.session import Ends, Session, unmapped

if TYPE_CHECKING:
    from subduct.server.identities import Security

SILENT = Hello()


class Door(enum.Enum):
    """The listener by which a client came."""

    TCP = enum.auto()
    WEBSOCKET = enum.auto()
    UNIX = enum.auto()


@dataclass(slots=True, eq=False)
class Client:
    id: int
    door: Door
    ends: Ends | None
    """None on the Unix socket."""
    port: int
    files: int = 1
    """The descriptors that it takes up."""
    fd: int = -1
    """Of its own socket, which belongs to the core or to the bridge."""
    started: float = field(default_factory=time.time)
    nonce: str = ""
    security: "Security | None" = None
    hello: Hello = SILENT
    user: User | None = None
    """None until it may publish and subscribe."""
    session: Session | None = None
    is_adopted: bool = False
    """The core has it: any TLS or WebSocket handshake is over."""
    rtt_s: float = 0
    pinged_at: float = 0
    ending: str = ""
    """Why the control plane has closed it."""
    ping_timer: asyncio.TimerHandle | None = None
    login_timer: asyncio.TimerHandle | None = None
    errand: asyncio.Task[None] | None = None
    """Its handshake, or the check of its password."""

    @property
    def ip(self) -> str:
        return str(unmapped(self.ends.peer)) if self.ends else ""

    def __str__(self) -> str:
        place = host_and_port(self.ip, self.port) if self.ends else "unix"
        hello = self.hello
        about = ":".join(
            filter(None, [hello.version and f"v{hello.version}", hello.lang, hello.name])
        )
        kind = "wid" if self.door is Door.WEBSOCKET else "cid"
        return f"{place} - {kind}:{self.id}" + (f" - {quoted(about)}" if about else "")

    @property
    def login(self) -> str:
        """For the log."""
        if self.user and self.user.nkey:
            return f"Nkey {quoted(self.user.nkey)}"
        return f"User {quoted((self.user and self.user.name) or 'N/A')}"
