"""Takes each client from its INFO to its close. ``Clients._on_connect`` handles the CONNECT."""

import asyncio
import collections
import math
import secrets
import time
from typing import Any

from subduct.config.settings import User
from subduct.core import events
from subduct.core.events import ConnectionStats, Reason
from subduct.core.policy import Binding, Handover
from subduct.server.auth.accounts import UNBOUND, Accounts
from subduct.server.auth.authenticator import Authenticator, PasswordChecker
from subduct.server.base import protocol
from subduct.server.base.deadlines import Deadlines
from subduct.server.base.logs import log, quoted
from subduct.server.base.protocol import Refusal, Transport, protocol_error, violation
from subduct.server.base.server_info import ServerInfo
from subduct.server.clients.client import NO_STATS, Client, ClientStats
from subduct.server.clients.connect import NO_CONNECT, Connect, read_connect
from subduct.server.clients.offload import ClientOffload
from subduct.server.clients.permissions import PermissionCache
from subduct.server.clients.usage import Usage, account_full
from subduct.server.datagram.sessions import Session, Sessions
from subduct.server.datagram.streams import Streams
from subduct.server.workers.connection import CLOSE_REASONS, Connections
from subduct.server.workers.dispatcher import EventDispatcher

NONCE_BYTES = 11
TOO_MANY = protocol.overload("maximum connections exceeded")
SLOW_REASONS = Reason.SLOW_CONSUMER, Reason.TOTAL_PENDING, Reason.WRITE_DEADLINE
AUTH_TIMEOUT = protocol_error("Authentication Timeout", "Authentication Timeout")
USER_EXPIRED = protocol_error("User Authentication Expired", "Authentication Expired")
ACCOUNT_EXPIRED = protocol_error("Account Authentication Expired", "Authentication Expired")
TOO_MANY_SUBSCRIPTIONS = protocol_error(
    "maximum subscriptions exceeded", "Maximum Subscriptions Exceeded"
)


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
        self._accounts, self._passwords = accounts, passwords
        self._permissions = PermissionCache(dispatcher, self.by_id)
        self.offload = ClientOffload(sessions, streams, self.by_id)
        self.usage = Usage(accounts)
        self.authenticators = self._make_authenticators()
        self._login_deadlines = Deadlines[Client](lambda client: self.close(client, AUTH_TIMEOUT))
        self.closed = collections.deque[ClientStats](maxlen=server.settings.max_closed_clients)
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
        permissions = self._permissions.compile(guest.permissions) if guest else None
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
                self.offload.sessions.on_handshake(client.session, event)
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
            self.usage.check_room(user.account)
            self.usage.on_logout(client, NO_STATS, "Client Closed")
        client.connect, client.user = connect, user
        before, client.binding = client.binding, self._accounts.binding_of(user)
        self._watch_expiry(client, user)
        self.offload.on_login(client, user)
        if client.session:
            self._announce_session(client, client.session)
        worker = self._pool.worker_of(client.id)
        if client.binding != before:
            worker.bind(client.id, client.binding)
        answer = b"+OK\r\n" if connect.options.verbose else b""
        permissions = self._permissions.compile(user.permissions)
        worker.admit(client.id, connect.options, answer, permissions, connect.extensions)
        if client.binding.max_payload is not None or before.max_payload is not None:
            self._send_info(client)
        if is_new:
            client.account = user.account
            self.usage.on_login(client)

    def _watch_expiry(self, client: Client, user: User | None) -> None:
        if client.expiry:
            client.expiry.cancel()
            client.expiry = None
        if user and user.jwt and user.jwt.ends_at < math.inf:
            why = ACCOUNT_EXPIRED if user.jwt.ends_with_account else USER_EXPIRED
            left_s = user.jwt.ends_at - time.time()
            client.expiry = self._loop.call_later(left_s, self.close, client, why)

    def _announce_session(self, client: Client, session: Session) -> None:
        fields = session.info_fields | {"can_offload": bool(self._server.settings.interfaces)}
        info = self.info_for(client, subduct_session=fields)
        is_local = session.endpoints.are_one_host
        self._pool.worker_of(client.id).open_session(
            client.id, session.secret, is_local, info, session.features, session.token
        )

    # Changes to the server.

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
        for client in self.usage.beyond_limits(self.by_id.values()):
            self.close(client, account_full())
        await self._close_beyond_subscription_limits()
        await self._permissions.release_unused()

    async def _close_beyond_subscription_limits(self) -> None:
        """Of operator mode, where an account's new JWT may have lowered them."""
        if not self._server.settings.authorization.operator:
            return
        for stats in await self._dispatcher.snapshot():
            client = self.by_id.get(stats.client)
            limit = client.binding.max_subscriptions if client else None
            if client and limit is not None and stats.subscriptions > limit:
                self.close(client, TOO_MANY_SUBSCRIPTIONS)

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
                self._set_permissions(client, user, binding)

    def _set_permissions(self, client: Client, user: User, binding: Binding) -> None:
        worker, before, client.binding = self._pool.worker_of(client.id), client.binding, binding
        if binding.max_payload != before.max_payload:
            self._send_info(client)
        self.offload.update(client, user)
        worker.bind(client.id, binding)
        worker.set_permissions(client.id, self._permissions.compile(user.permissions))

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
        self.usage.on_closed(client, stats, was_slow=reason in SLOW_REASONS)

    def _forget(self, client: Client, stats: ConnectionStats, reason: str) -> None:
        del self.by_id[client.id]
        self.offload.close(client)
        self._login_deadlines.cancel(client)
        self._watch_expiry(client, None)
        if client.task:
            client.task.cancel()
        client.task = None
        client.close_reason = reason
        log.debug("%s - Client connection closed: %s", client, reason)
        self.closed.append(ClientStats(client, stats, time.time()))
