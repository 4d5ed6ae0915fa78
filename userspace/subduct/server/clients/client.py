"""A client, from its INFO to its close. ``Clients._on_connect`` handles its CONNECT."""

import asyncio
import collections
import dataclasses
import math
import secrets
import time
from typing import Any, NamedTuple, Protocol

from subduct.config.settings import User
from subduct.core import events
from subduct.core.auth.permissions import CompiledPermissions
from subduct.core.events import ConnectionStats, Reason
from subduct.core.policy import GLOBAL_ACCOUNT, Binding, Handover, Permissions
from subduct.hosts import host_and_port, ip_of, unmapped
from subduct.server.auth.accounts import UNBOUND, Accounts
from subduct.server.auth.authenticator import ANYONE, Authenticator, PasswordChecker
from subduct.server.base import protocol
from subduct.server.base.deadlines import Deadlines
from subduct.server.base.logs import log, quoted
from subduct.server.base.protocol import Refusal, Transport, protocol_error, violation
from subduct.server.base.server_info import ServerInfo
from subduct.server.clients.connect import NO_CONNECT, Connect, read_connect
from subduct.server.clients.usage import AccountUsage
from subduct.server.datagram.sessions import Session, Sessions
from subduct.server.datagram.streams import Stream, Streams
from subduct.server.net.certificates import TlsState
from subduct.server.net.sockets import Endpoints
from subduct.server.workers.connection import CLOSE_REASONS, Connection, Connections
from subduct.server.workers.dispatcher import EventDispatcher

NONCE_BYTES = 11
NO_STATS = ConnectionStats(0, 0, 0, 0, 0, 0, 0, 0, b"")  # For a client that the core never had.
TOO_MANY = protocol.overload("maximum connections exceeded")
SLOW_REASONS = Reason.SLOW_CONSUMER, Reason.TOTAL_PENDING, Reason.WRITE_DEADLINE
AUTH_TIMEOUT = protocol_error("Authentication Timeout", "Authentication Timeout")
USER_EXPIRED = protocol_error("User Authentication Expired", "Authentication Expired")
ACCOUNT_EXPIRED = protocol_error("Account Authentication Expired", "Authentication Expired")
TOO_MANY_SUBSCRIPTIONS = protocol_error(
    "maximum subscriptions exceeded", "Maximum Subscriptions Exceeded"
)
MAX_UNUSED_PERMISSIONS = 1024


def _account_full() -> Refusal:
    why = "maximum account active connections exceeded"
    return protocol_error(why, "Maximum Account Connections Exceeded")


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


class ClientObserver(Protocol):
    """The system account, while it is served."""

    def on_login(self, client: Client) -> None: ...
    def on_logout(self, client: Client, stats: ConnectionStats, reason: str) -> None: ...
    def on_failed_login(self, client: Client, stats: ConnectionStats) -> None: ...
    def connections_elsewhere(self, account: str) -> int: ...


class Clients(Connections[Client]):
    def __init__(
        self,
        server: ServerInfo,
        dispatcher: EventDispatcher,
        sessions: Sessions,
        streams: Streams,
        accounts: Accounts,
        passwords: PasswordChecker,
    ) -> None:
        super().__init__(server, dispatcher)
        self._sessions, self._streams, self._passwords = sessions, streams, passwords
        self._accounts = accounts
        self._compiled: dict[Permissions, CompiledPermissions | None] = {Permissions(): None}
        self._retired: list[list[CompiledPermissions | None]] = []
        """Compiled permissions that no client has now, but that a worker may still be reading."""
        self._releasing: asyncio.Task[None] | None = None
        self.authenticators = self._make_authenticators()
        self._login_deadlines = Deadlines[Client](lambda client: self.close(client, AUTH_TIMEOUT))
        self.closed = collections.deque[ClientStats](maxlen=server.settings.max_closed_clients)
        self.total = 0
        self.usage = collections.defaultdict[str, AccountUsage](AccountUsage)
        self.observer: ClientObserver | None = None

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
        own = more | {"nonce": client.nonce} if client.nonce else more
        return self._server.client_info(
            client.transport,
            client.id,
            client.ip,
            own,
            auth_required=auth_required,
            max_payload=client.binding.max_payload,
        )

    def hand_to_core(self, client: Client, fd: int, handover: Handover, info: bytes) -> None:
        """A worker takes the socket and sends ``info``. Until its CONNECT, a client is a guest."""
        authenticator = self.authenticators[client.transport]
        guest = client.user = self._guest(authenticator)
        client.is_adopted = True
        permissions = self._compile(guest.permissions) if guest else None
        client.binding = self._accounts.binding_of(guest) if guest else UNBOUND
        binding = None if client.binding == UNBOUND else client.binding
        worker = self._pool.worker_of(client.id)
        worker.adopt(client.id, fd, info, permissions, not guest, handover, binding)
        if not guest:
            self._login_deadlines.start(client, authenticator.timeout_s)
        self._schedule_ping(client)

    def _guest(self, authenticator: Authenticator) -> User | None:
        """Only a CONNECT is counted, so an account that limits its connections needs one."""
        guest = authenticator.guest
        return guest if guest and self._accounts.max_connections(guest.account) is None else None

    def _ping_interval_s(self, client: Client) -> float:
        settings = self._server.settings
        websocket = settings.websocket if client.transport is Transport.WEBSOCKET else None
        return (websocket and websocket.ping_interval_s) or settings.ping_interval_s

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
        """The worker reads nothing more from the client until it is admitted or closed."""
        self._login_deadlines.cancel(client)
        if client.connect is NO_CONNECT:
            client.rtt_s = time.time() - client.started
        if client.close_reason:
            return
        try:
            connect = read_connect(client.connect, text)
            if client.cookies:
                connect = connect.with_defaults(client.cookies)
            if client.session:
                # The kernel holds a copy of the options, which must not fall behind.
                raise protocol_error("a datagram session takes no second CONNECT")
            authenticator = self.authenticators[client.transport]
            user = authenticator.authenticate_at_once(connect, client.nonce, client.tls, client.ip)
            if user:
                self._admit(client, connect, user)
            else:
                client.task = asyncio.create_task(self._log_in_slowly(client, connect))
        except Refusal as refusal:
            self.close(client, refusal)

    async def _log_in_slowly(self, client: Client, connect: Connect) -> None:
        """Starts again if a reload has come while the password was being hashed."""
        try:
            authenticator = None
            while authenticator is not self.authenticators[client.transport]:
                authenticator = self.authenticators[client.transport]
                user = await authenticator.authenticate(connect, client.nonce, client.tls)
            self._admit(client, connect, user)
        except Refusal as refusal:
            self.close(client, refusal)
        finally:
            client.task = None

    def _admit(self, client: Client, connect: Connect, user: User) -> None:
        """Raises Refusal."""
        connect.check(has_datagrams=self._server.has_datagrams(client.transport))
        if is_new := user.account != client.account:
            self._check_room(user.account)
            self._leave_account(client, NO_STATS, "Client Closed")
        client.connect, client.user = connect, user
        before, client.binding = client.binding, self._accounts.binding_of(user)
        self._watch_expiry(client, user)
        if connect.frame_version:
            self._close_stream(client)
            self._open_session(client, user)
        elif client.stream:
            self._tell_kernel(client, user)
        elif self._streams.is_wanted:
            self._open_stream(client)
        if client.binding != before:
            self._pool.worker_of(client.id).bind(client.id, client.binding)
        answer = b"+OK\r\n" if connect.options.verbose else b""
        self._pool.worker_of(client.id).admit(
            client.id, connect.options, answer, self._compile(user.permissions), connect.extensions
        )
        if client.binding.max_payload is not None or before.max_payload is not None:
            self._send_info(client)
        if is_new:
            client.account = user.account
            self.usage[client.account].connections += 1
            if self.observer:
                self.observer.on_login(client)

    def _check_room(self, account: str) -> None:
        if (limit := self._accounts.max_connections(account)) is not None:
            elsewhere = self.observer.connections_elsewhere(account) if self.observer else 0
            if self.usage[account].connections + elsewhere >= limit:
                raise _account_full()

    def _leave_account(self, client: Client, stats: ConnectionStats, reason: str) -> None:
        if client.account:
            self.usage[client.account].connections -= 1
            if self.observer:
                self.observer.on_logout(client, stats, reason)

    def _watch_expiry(self, client: Client, user: User | None) -> None:
        if client.expiry:
            client.expiry.cancel()
            client.expiry = None
        if user and user.jwt and user.jwt.ends_at < math.inf:
            why = ACCOUNT_EXPIRED if user.jwt.ends_with_account else USER_EXPIRED
            left_s = user.jwt.ends_at - time.time()
            client.expiry = self._loop.call_later(left_s, self.close, client, why)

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
            client.binding,
            client.connect.granted_features,
        )
        fields = session.info_fields | {"can_offload": bool(self._server.settings.interfaces)}
        info = self.info_for(client, subduct_session=fields)
        is_local = endpoints.are_one_host
        self._pool.worker_of(client.id).open_session(
            client.id, session.secret, is_local, info, session.features, session.token
        )

    def _open_stream(self, client: Client) -> None:
        is_plain = client.transport is Transport.TCP and not (client.tls or client.session)
        if is_plain and client.user and client.connect is not NO_CONNECT and not client.stream:
            rules = client.user.permissions.publish
            address = unmapped(ip_of(client.ip)), client.port
            client.stream = Stream(
                client.id, client.fd, address, client.sent_bytes, rules, client.binding.account
            )
            self._streams.open(client.stream)

    def _close_stream(self, client: Client) -> None:
        if client.stream:
            self._streams.close(client.stream)
            client.stream = None

    def _compile(self, permissions: Permissions) -> CompiledPermissions | None:
        if permissions is ANYONE.permissions:
            return None
        if permissions not in self._compiled:
            self._compiled[permissions] = CompiledPermissions(permissions)
            # Each JWT may bring its own, so they would pile up between reloads.
            if len(self._compiled) > 2 * len(self) + MAX_UNUSED_PERMISSIONS and not self._releasing:
                self._releasing = asyncio.create_task(self._release_permissions())
        return self._compiled[permissions]

    async def _release_permissions(self) -> None:
        """Frees those that no client has. Returns once the workers have obeyed all commands."""
        in_use = {client.user.permissions for client in self.by_id.values() if client.user}
        unused = self._compiled.keys() - in_use - {Permissions()}
        self._retired.append(retired := list(map(self._compiled.pop, unused)))
        await self._dispatcher.sync_workers()
        self._retired.remove(retired)
        self._releasing = None

    # Changes to the server.

    @property
    def cuts_through(self) -> bool:
        return self._streams.is_wanted

    def use_cut_through(self, is_on: bool) -> None:
        """A client that the kernel has been given stays with it, though the programs may go."""
        self._streams.is_wanted = is_on
        for client in self.by_id.values() if is_on else ():
            self._open_stream(client)

    def send_info(self) -> None:
        """Sends INFO again, to the clients whose protocol level allows that."""
        for client in self.by_id.values():
            self._send_info(client)

    def _send_info(self, client: Client) -> None:
        if client.connect.protocol:
            self._pool.worker_of(client.id).send_info(client.id, self.info_for(client))

    async def reload(self) -> None:
        """Holds every client to the server's new settings. Returns once the workers have obeyed."""
        self._dispatcher.dispatch()  # Those that have left must not count.
        for client in list(self.by_id.values())[self._server.settings.max_connections :]:
            self.close(client, TOO_MANY)
        self.authenticators = self._make_authenticators()
        # All at once, so that no client waits for another's password to be hashed.
        adopted = [client for client in self.by_id.values() if client.is_adopted]
        await asyncio.gather(*map(self._recheck, adopted))
        self._close_beyond_account_limits()
        await self._close_beyond_subscription_limits()
        await self._release_permissions()

    async def _close_beyond_subscription_limits(self) -> None:
        """Of operator mode, where an account's new JWT may have lowered them."""
        if not self._server.settings.authorization.operator:
            return
        for stats in await self._dispatcher.snapshot():
            client = self.by_id.get(stats.client)
            limit = client.binding.max_subscriptions if client else None
            if client and limit is not None and stats.subscriptions > limit:
                self.close(client, TOO_MANY_SUBSCRIPTIONS)

    def _close_beyond_account_limits(self) -> None:
        counts = collections.Counter[str]()
        for client in self.by_id.values():
            if client.account and not client.close_reason:
                counts[client.account] += 1
                limit = self._accounts.max_connections(client.account)
                if limit is not None and counts[client.account] > limit:
                    self.close(client, _account_full())

    def _make_authenticators(self) -> dict[Transport, Authenticator]:
        settings = self._server.settings
        return {each: Authenticator(settings, each, self._passwords) for each in Transport}

    async def _recheck(self, client: Client) -> None:
        connect, authenticator = client.connect, self.authenticators[client.transport]
        try:
            user = self._guest(authenticator)
            if authenticator.jwt_users and client.user and client.user.jwt:
                user = authenticator.jwt_users.recheck(client.user.jwt, connect.jwt, client.ip)
            elif connect is not NO_CONNECT:
                user = await authenticator.authenticate(
                    connect, client.nonce, client.tls, is_recheck=True
                )
            if client.user and not user:
                raise violation("a login is now required")
            if client.user and user and client.user.account != user.account:
                raise Refusal("its user has moved to another account", "Client Closed")
        except Refusal as refusal:
            if client.connect is connect:  # Otherwise the client has logged in again meanwhile.
                self.close(client, refusal)
            return
        if user and client.connect is connect and not client.close_reason:
            self._login_deadlines.cancel(client)
            self._watch_expiry(client, user)
            before, client.user = client.user, user
            binding = self._accounts.binding_of(user)
            if not before or (before.permissions, client.binding) != (user.permissions, binding):
                self._set_rights(client, user, binding)

    def _set_rights(self, client: Client, user: User, binding: Binding) -> None:
        worker, before, client.binding = self._pool.worker_of(client.id), client.binding, binding
        if binding.max_payload != before.max_payload:
            self._send_info(client)
        self._tell_kernel(client, user)
        worker.bind(client.id, binding)
        worker.set_permissions(client.id, self._compile(user.permissions))

    def _tell_kernel(self, client: Client, user: User) -> None:
        """Comes before the worker is told. That raises the fence, which then comes down only
        after all that was queued before."""
        if session := client.session:
            session.publish_rules, session.binding = user.permissions.publish, client.binding
            self._sessions.update(session)
        elif stream := client.stream:
            stream.publish_rules, stream.account = user.permissions.publish, client.binding.account
            self._streams.update(stream)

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
        usage = self.usage[client.account_name]
        usage.add_traffic(stats)
        usage.slow_consumers += reason in SLOW_REASONS
        self._leave_account(client, stats, client.close_reason)
        if self.observer and client.close_reason == "Authentication Failure":
            self.observer.on_failed_login(client, stats)

    def _forget(self, client: Client, stats: ConnectionStats, reason: str) -> None:
        del self.by_id[client.id]
        if client.session:
            self._sessions.close(client.session)
        self._close_stream(client)
        self._login_deadlines.cancel(client)
        self._watch_expiry(client, None)
        if client.task:
            client.task.cancel()
        client.task = client.session = None
        client.close_reason = reason
        log.debug("%s - Client connection closed: %s", client, reason)
        self.closed.append(ClientStats(client, stats, time.time()))
