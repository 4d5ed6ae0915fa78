"""A client, from its INFO to its close. ``Clients._log_in`` handles its CONNECT."""

import asyncio
import collections
import dataclasses
import secrets
import time
from typing import Any, NamedTuple

from subduct import CLIENT_LANG, frame
from subduct.config.settings import User
from subduct.core import events
from subduct.core.auth.permissions import CompiledPermissions
from subduct.core.events import ConnectionStats, Reason
from subduct.core.policy import Extensions, Handover, Options, Permissions
from subduct.hosts import host_and_port
from subduct.server.auth.authenticator import Authenticator, Credentials, PasswordChecker, violation
from subduct.server.base import protocol
from subduct.server.base.logs import log, quoted
from subduct.server.base.protocol import Refusal, Transport, protocol_error
from subduct.server.base.server_info import ServerInfo
from subduct.server.datagram.sessions import Session, Sessions
from subduct.server.net.certificates import TlsState
from subduct.server.net.sockets import Endpoints
from subduct.server.workers.connection import CLOSE_REASONS, Connection, Connections
from subduct.server.workers.dispatcher import EventDispatcher

NONCE_BYTES = 11
MAX_CLOSED_CLIENTS = 10_000  # How many /connz remembers.
NO_STATS = ConnectionStats(0, 0, 0, 0, 0, 0, 0, 0, b"")  # For a client that the core never had.
TOO_MANY = protocol.overload("maximum connections exceeded")
AUTH_TIMEOUT = protocol_error("Authentication Timeout", "Authentication Timeout")
CONNECT_TYPES = {
    **dict.fromkeys([field.name for field in dataclasses.fields(Options)], bool),
    **dict.fromkeys(["name", "lang", "version", "user", "pass", "auth_token", "nkey", "sig"], str),
    **dict.fromkeys(["jwt", "account"], str),
    **dict.fromkeys(["protocol", "subduct_datagram", "subduct_features"], int),
    **dict.fromkeys(["tls_required", "new_account"], bool),
}
RENAMED = {
    "pass": "password",
    "auth_token": "token",
    "subduct_datagram": "frame_version",
    "subduct_features": "frame_features",
}


@dataclasses.dataclass(frozen=True, slots=True)
class Connect(Credentials):
    """The fields of a client's CONNECT."""

    options: Options = dataclasses.field(default_factory=Options)
    name: str = ""
    lang: str = ""
    version: str = ""
    protocol: int = 0
    frame_version: int | None = None
    """None unless the client asks for the datagram leg."""
    frame_features: int = 0

    @property
    def granted_features(self) -> int:
        """Those that this broker knows. Each needs the one before it."""
        headers, reliable = frame.FEATURES.values()
        if not (self.options.headers and self.frame_features & headers):
            return 0
        return self.frame_features & (headers | reliable)

    def updated(self, text: bytes) -> "Connect":
        """Reads the JSON of a CONNECT. A second CONNECT changes only the fields that it names."""
        given = protocol.read_fields("CONNECT", text, CONNECT_TYPES)
        fields = {RENAMED.get(key, key): given[key] for key in given.keys() & CONNECT_TYPES.keys()}

        def of(kind: Any) -> dict[str, Any]:
            return {key: fields[key] for key in fields.keys() & kind.__dataclass_fields__.keys()}

        options = dataclasses.replace(self.options, **of(Options))
        return dataclasses.replace(self, options=options, **of(Connect))

    def check(self, *, has_datagrams: bool) -> None:
        """Raises Refusal if the client asks for something that it cannot have."""
        if self.protocol not in (0, 1):
            raise protocol_error("invalid client protocol", "Bad Client Protocol Version")
        if self.options.no_responders and not self.options.headers:
            why = "no responders requires headers support"
            raise protocol_error(why, "No Responders Requires Headers")
        if self.frame_version is not None and not has_datagrams:
            raise protocol_error("this listener offers no datagrams")
        if self.frame_version not in (None, frame.VERSION):
            raise protocol_error(f"unsupported frame version: this server has {frame.VERSION}")

    @property
    def extensions(self) -> Extensions:
        """What this client may be sent that nats-server never sends.

        The NATS libraries, which all name a language, never reconnect after an unknown -ERR. And
        if a client closes with a PING unread, the reset loses what it has sent.
        """
        is_ours = self.lang == CLIENT_LANG
        return Extensions(slow_consumer_error=is_ours or not self.lang, heartbeats=is_ours)


NO_CONNECT = Connect()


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
    connect: Connect = NO_CONNECT
    user: User | None = None
    """None until the client may publish and subscribe."""
    session: Session | None = None
    auth_timer: asyncio.TimerHandle | None = None
    task: asyncio.Task[None] | None = None
    """Runs the client's TLS or WebSocket handshake, or later checks its CONNECT."""

    def __str__(self) -> str:
        place = host_and_port(self.ip, self.port) if self.ip else "unix"
        connect = self.connect
        version = connect.version and f"v{connect.version}"
        about = ":".join(filter(None, [version, connect.lang, connect.name]))
        kind = "wid" if self.transport is Transport.WEBSOCKET else "cid"
        return f"{place} - {kind}:{self.id}" + (f" - {quoted(about)}" if about else "")

    @property
    def user_label(self) -> str:
        if self.user and self.user.nkey:
            return f"Nkey {quoted(self.user.nkey)}"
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


class Clients(Connections[Client]):
    def __init__(
        self,
        server: ServerInfo,
        dispatcher: EventDispatcher,
        sessions: Sessions,
        passwords: PasswordChecker,
    ) -> None:
        super().__init__(server, dispatcher)
        self._sessions, self._passwords = sessions, passwords
        self._compiled: dict[Permissions, CompiledPermissions | None] = {Permissions(): None}
        self._retired: list[CompiledPermissions | None] = []
        """Compiled permissions that no client has now, but that a worker may still be reading."""
        self.authenticators = self._make_authenticators()
        self.closed = collections.deque[ClientStats](maxlen=MAX_CLOSED_CLIENTS)
        self.total = 0

    # A new connection.

    def register(self, transport: Transport, ip: str, port: int, fd: int) -> Client:
        """Either ``hand_to_core`` or ``discard`` must follow."""
        client = Client(self._new_id(), transport, ip, port, fd)
        if self.authenticators[transport].needs_nonce:
            client.nonce = secrets.token_urlsafe(NONCE_BYTES)
        self.by_id[client.id] = client
        self.total += 1
        log.debug("%s - Client connection created", client)
        return client

    def info_for(self, client: Client, **more: Any) -> bytes:
        auth_required = not self.authenticators[client.transport].guest
        fields = self._server.client_fields(
            client.transport, client.id, client.ip, client.nonce, auth_required=auth_required
        )
        return protocol.json_line("INFO", fields | more)

    def hand_to_core(self, client: Client, fd: int, handover: Handover, info: bytes) -> None:
        """A worker takes the socket and sends ``info``. Until its CONNECT, a client is a guest."""
        authenticator = self.authenticators[client.transport]
        guest = client.user = authenticator.guest
        client.is_adopted = True
        permissions = self._compile(guest.permissions) if guest else None
        self._pool.worker_of(client.id).adopt(client.id, fd, info, permissions, not guest, handover)
        if not guest:
            timeout_s = authenticator.timeout_s
            client.auth_timer = self._loop.call_later(timeout_s, self.close, client, AUTH_TIMEOUT)
        self._schedule_ping(client)

    # Events from the core, of which the first is usually the CONNECT.

    def _on_event(self, client: Client, event: events.ConnectionEvent) -> None:
        match event:
            case events.ConnectOrInfo(_, text):
                self._on_connect(client, text)
            case events.Handshake():
                assert client.session, "the core checked the session's secret"
                self._sessions.on_handshake(client.session, event)
            case events.Violation(_, text):
                log.error("%s - %s - %s", client, client.user_label, text.decode(errors="replace"))
            case events.PeerError(_, text):
                log.warning("%s - Client Error %s", client, quoted(text))

    def _on_connect(self, client: Client, text: bytes) -> None:
        if client.auth_timer:
            client.auth_timer.cancel()
        if client.connect is NO_CONNECT:
            client.rtt_s = time.time() - client.started
        if not client.close_reason:
            client.task = asyncio.create_task(self._log_in(client, text))

    async def _log_in(self, client: Client, text: bytes) -> None:
        """The worker reads nothing more from the client until this admits or closes it."""
        try:
            connect = client.connect.updated(text)
            if client.session:
                # The kernel holds a copy of the options, which must not fall behind.
                raise protocol_error("a datagram session takes no second CONNECT")
            user = await self._authenticate(client, connect)
            connect.check(has_datagrams=self._server.has_datagrams(client.transport))
        except Refusal as refusal:
            self.close(client, refusal)
            return
        finally:
            client.task = None
        client.connect, client.user = connect, user
        if connect.frame_version:
            self._open_session(client, user)
        answer = b"+OK\r\n" if connect.options.verbose else b""
        self._pool.worker_of(client.id).admit(
            client.id, connect.options, answer, self._compile(user.permissions), connect.extensions
        )

    async def _authenticate(self, client: Client, connect: Connect) -> User:
        """Starts again if a reload has come while the password was being hashed."""
        while True:
            authenticator = self.authenticators[client.transport]
            user = await authenticator.authenticate(connect, client.nonce, client.tls)
            if authenticator is self.authenticators[client.transport]:
                return user

    def _open_session(self, client: Client, user: User) -> None:
        try:
            endpoints = Endpoints.of(client.fd)
        except OSError:  # The worker has closed it, or soon will.
            return
        session = client.session = Session(
            client.id,
            endpoints,
            client.connect.options.echo,
            user.permissions.publish,
            client.connect.granted_features,
        )
        fields = session.info_fields | {"can_offload": bool(self._server.settings.interfaces)}
        info = self.info_for(client, subduct_session=fields)
        is_local = endpoints.are_one_host
        self._pool.worker_of(client.id).open_session(
            client.id, session.secret, is_local, info, session.features, session.token
        )

    def _compile(self, permissions: Permissions) -> CompiledPermissions | None:
        if permissions not in self._compiled:
            self._compiled[permissions] = CompiledPermissions(permissions)
        return self._compiled[permissions]

    # Changes to the server.

    def send_info(self) -> None:
        """Sends INFO again, to the clients whose protocol level allows that."""
        for client in self.by_id.values():
            if client.connect.protocol:
                self._pool.worker_of(client.id).send_info(client.id, self.info_for(client))

    async def reload(self) -> None:
        """Holds every client to the server's new settings. Returns once the workers have obeyed."""
        for client in list(self.by_id.values())[self._server.settings.max_connections :]:
            self.close(client, TOO_MANY)
        self.authenticators = self._make_authenticators()
        # All at once, so that no client waits for another's password to be hashed.
        adopted = [client for client in self.by_id.values() if client.is_adopted]
        await asyncio.gather(*map(self._recheck, adopted))
        in_use = {client.user.permissions for client in self.by_id.values() if client.user}
        unused = self._compiled.keys() - in_use - {Permissions()}
        self._retired += map(self._compiled.pop, unused)
        await self._dispatcher.sync_workers()
        self._retired.clear()

    def _make_authenticators(self) -> dict[Transport, Authenticator]:
        settings = self._server.settings
        return {each: Authenticator(settings, each, self._passwords) for each in Transport}

    async def _recheck(self, client: Client) -> None:
        connect, authenticator = client.connect, self.authenticators[client.transport]
        try:
            user = authenticator.guest
            if connect is not NO_CONNECT:
                user = await authenticator.authenticate(
                    connect, client.nonce, client.tls, is_recheck=True
                )
            if client.user and not user:
                raise violation("a login is now required")
        except Refusal as refusal:
            if client.connect is connect:  # Otherwise the client has logged in again meanwhile.
                self.close(client, refusal)
            return
        if user and client.connect is connect and not client.close_reason:
            if client.auth_timer:
                client.auth_timer.cancel()
            before, client.user = client.user, user
            if not before or before.permissions != user.permissions:
                self._set_permissions(client, user.permissions)

    def _set_permissions(self, client: Client, permissions: Permissions) -> None:
        # The kernel's update is queued first. The worker raises the fence when it gets the new
        # permissions, and the fence comes down only after all that was queued before.
        if client.session:
            client.session.publish_rules = permissions.publish
            self._sessions.update(client.session)
        self._pool.worker_of(client.id).set_permissions(client.id, self._compile(permissions))

    # The end.

    def close(self, client: Client, refusal: Refusal) -> None:
        if client.task and client.task is not asyncio.current_task() and not client.close_reason:
            client.task.cancel()
        super().close(client, refusal)

    def discard(self, client: Client) -> None:
        """Forgets a client that never reached the core."""
        self._dispatcher.release(client.id)
        self._forget(client, NO_STATS, client.close_reason or "Server Shutdown")

    def _on_closed(self, client: Client, reason: Reason, stats: ConnectionStats) -> None:
        our_reason = reason is Reason.CONTROL_PLANE and client.close_reason
        self._forget(client, stats, our_reason or CLOSE_REASONS[reason])

    def _forget(self, client: Client, stats: ConnectionStats, reason: str) -> None:
        del self.by_id[client.id]
        if client.session:
            self._sessions.close(client.session)
        for pending in client.auth_timer, client.task:
            if pending:
                pending.cancel()
        client.auth_timer = client.task = client.session = None
        client.close_reason = reason
        log.debug("%s - Client connection closed: %s", client, reason)
        self.closed.append(ClientStats(client, stats, time.time()))
