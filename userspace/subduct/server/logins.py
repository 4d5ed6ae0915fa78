"""Judges each CONNECT, gives the client its rights, and judges it again after a reload."""

import asyncio
import time
from collections.abc import Callable, Iterable

from subduct.config.settings import User
from subduct.core.policy import Permissions
from subduct.core.rights import Grant
from subduct.server.client import SILENT, Client, Door
from subduct.server.datagrams import Datagrams
from subduct.server.gate import Gate, violation
from subduct.server.greeting import Hello, Refusal, check_wishes, read_connect
from subduct.server.passwords import Passwords
from subduct.server.profile import Profile
from subduct.server.team import Team

Dismiss = Callable[[Client, Refusal], None]

TIMEOUT = Refusal("Authentication Timeout", "Authentication Timeout", told="Authentication Timeout")


class Logins:
    def __init__(
        self,
        profile: Profile,
        team: Team,
        datagrams: Datagrams,
        passwords: Passwords,
        dismiss: Dismiss,
    ) -> None:
        self._profile, self._team, self._datagrams = profile, team, datagrams
        self._passwords, self._dismiss = passwords, dismiss
        self._grants: dict[Permissions, Grant | None] = {Permissions(): None}
        self.retired: list[Grant | None] = []
        """No client has these now, but a worker may read them until the switchboard settles."""
        self.gates = self._make_gates()

    def _make_gates(self) -> dict[Door, Gate]:
        return {door: Gate(self._profile.settings, door, self._passwords) for door in Door}

    def _grant_for(self, user: User) -> Grant | None:
        if user.permissions not in self._grants:
            self._grants[user.permissions] = Grant(user.permissions)
        return self._grants[user.permissions]

    def hand_over(self, client: Client, fd: int, greeting: bytes) -> None:
        """The core takes the connection, with the rights of one who has said nothing."""
        gate = self.gates[client.door]
        client.user = gate.guest
        grant = self._grant_for(gate.guest) if gate.guest else None
        self._team[client.id].adopt(
            client.id, fd, greeting, grant, must_log_in=not gate.guest, reader_fd=client.fd
        )
        if not gate.guest:
            loop = asyncio.get_running_loop()
            client.login_timer = loop.call_later(gate.timeout_s, self._dismiss, client, TIMEOUT)

    def begin(self, client: Client, connect: bytes) -> None:
        if client.login_timer:
            client.login_timer.cancel()
        if client.hello is SILENT:
            client.rtt_s = time.time() - client.started
        if not client.ending:
            client.errand = asyncio.create_task(self._log_in(client, connect))

    async def _identify(self, client: Client, hello: Hello) -> User:
        while True:
            gate = self.gates[client.door]
            user = await gate.identify(client, hello)
            if gate is self.gates[client.door]:  # If not, a reload came while it was hashed.
                return user

    async def _log_in(self, client: Client, connect: bytes) -> None:
        try:
            hello = read_connect(connect, client.hello)
            if client.session:
                # The kernel holds a copy of the options, which must not fall behind.
                why = "a datagram session takes no second CONNECT"
                raise Refusal(why, "Protocol Violation", told=why)
            user = await self._identify(client, hello)
            check_wishes(hello, has_datagrams=self._profile.has_datagrams(client.door))
        except Refusal as refusal:
            self._dismiss(client, refusal)
            return
        finally:
            client.errand = None
        client.hello, client.user = hello, user
        worker = self._team[client.id]
        if hello.frame_version:
            session = self._datagrams.open(client)
            terms = session.terms | {"can_offload": bool(self._profile.settings.interfaces)}
            info = self._profile.info_for(client, self.gates[client.door], subduct_session=terms)
            worker.open_session(client.id, session.secret, session.ends.are_one_host, info)
        answer = b"+OK\r\n" if hello.options.verbose else b""
        worker.admit(client.id, hello.options, answer, self._grant_for(user), hello.notices)

    async def review(self, clients: Iterable[Client]) -> None:
        """Under the profile's new settings. The quick verdicts do not wait for the slow ones."""
        self.gates = self._make_gates()
        await asyncio.gather(*(self._review(client) for client in clients if client.is_adopted))

    async def _review(self, client: Client) -> None:
        hello, gate = client.hello, self.gates[client.door]
        try:
            user = gate.guest
            if hello is not SILENT:
                user = await gate.identify(client, hello, is_review=True)
            if client.user and not user:
                raise violation("a login is now required")
        except Refusal as refusal:
            if client.hello is hello:
                self._dismiss(client, refusal)
            return
        if user and client.hello is hello and not client.ending:  # It may have logged in anew.
            if client.login_timer:
                client.login_timer.cancel()
            before, client.user = client.user, user
            if not before or before.permissions != user.permissions:
                self._datagrams.update(client)
                self._team[client.id].grant(client.id, self._grant_for(user))

    def retire_grants(self, clients: Iterable[Client]) -> None:
        used = {Permissions(), *(client.user.permissions for client in clients if client.user)}
        self.retired += [self._grants.pop(each) for each in self._grants.keys() - used]
