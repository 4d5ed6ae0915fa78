"""What the control plane knows of one client."""

import asyncio
import dataclasses
from typing import NamedTuple

from subduct.config.settings import User
from subduct.core.events import ConnectionStats
from subduct.core.policy import GLOBAL_ACCOUNT, Binding
from subduct.hosts import host_and_port
from subduct.server.auth.accounts import UNBOUND
from subduct.server.base.logs import quoted
from subduct.server.base.protocol import Transport
from subduct.server.clients.connect import NO_CONNECT, Connect
from subduct.server.datagram.sessions import Session
from subduct.server.datagram.streams import Stream
from subduct.server.net.certificates import TlsState
from subduct.server.workers.connection import Connection

NO_STATS = ConnectionStats(0, 0, 0, 0, 0, 0, 0, 0, b"")  # For a client that the core never had.


@dataclasses.dataclass(slots=True, eq=False)
class Client(Connection):
    transport: Transport
    ip: str
    """Empty on the Unix socket."""
    port: int
    fd: int
    """Its socket's, for as long as it is connected."""
    nonce: str = ""
    tls: TlsState | None = None
    cookies: dict[str, str] | None = dataclasses.field(default=None, repr=False)
    """The fields of a login that came with its WebSocket request."""
    connect: Connect = NO_CONNECT
    user: User | None = None
    """None until the client may publish and subscribe."""
    binding: Binding = UNBOUND
    account: str = ""
    """The one that it has logged in to with a CONNECT, and among whose connections it counts."""
    session: Session | None = None
    stream: Stream | None = None
    sent_bytes: int = 0
    """In the clear, before the core had its socket."""
    task: asyncio.Task[None] | None = None
    """Runs the client's TLS or WebSocket handshake, or later waits for bcrypt."""
    expiry: asyncio.TimerHandle | None = None
    """Closes the client when its JWT ends."""

    def __str__(self) -> str:
        place = host_and_port(self.ip, self.port) if self.ip else "unix"
        connect = self.connect
        version = connect.version and f"v{connect.version}"
        about = ":".join(filter(None, [version, connect.lang, connect.name]))
        kind = "wid" if self.transport is Transport.WEBSOCKET else "cid"
        return f"{place} - {kind}:{self.id}" + (f" - {quoted(about)}" if about else "")

    @property
    def account_name(self) -> str:
        """As monitoring shows it. Until a client has a user, that is the global account."""
        return self.user.account if self.user else GLOBAL_ACCOUNT

    @property
    def user_label(self) -> str:
        if self.user and self.user.nkey:
            return f"{'JWT User' if self.user.jwt else 'Nkey'} {quoted(self.user.nkey)}"
        return f"User {quoted((self.user and self.user.name) or 'N/A')}"

    @property
    def full_name(self) -> str:
        is_named = self.user and (self.user.name or self.user.nkey)
        return f"{self} - {self.user_label}" if is_named else str(self)


class ClientStats(NamedTuple):
    client: Client
    stats: ConnectionStats
    stopped: float = 0
    """When the connection closed, or 0 if it is open."""
