"""Keeps a client connected: replaces a connection that is lost, silent or in lame-duck mode."""

import asyncio
import contextlib
import random
from collections import Counter
from collections.abc import AsyncIterator, Sequence

from subduct.client.connection import health
from subduct.client.connection.connection import Connection, ConnectionHandler
from subduct.client.connection.connector import open_connection
from subduct.client.connection.stream import client_closed
from subduct.client.connection.waiting import Condition, Poller, cancel, deadline, try_for
from subduct.client.errors import ClosedError, ConnectError, DatagramError, LoginError
from subduct.client.logs import log
from subduct.client.protocol.servers import Address, ServerPool
from subduct.client.protocol.settings import Settings

MIN_BACKOFF_S = 0.05
MAX_BACKOFF_S = 2.0
# A single refusal may come from a server that is halfway through a change of passwords.
MAX_LOGIN_FAILURES = 2
# How long a silent connection has to recover, once the same server has accepted a new one.
RECOVERY_TIMEOUT_S = 3.0

ConnectFailure = ConnectError | DatagramError


class Reconnector:
    latest: Connection
    """The connection in use or, between connections, the one that ended."""

    def __init__(self, settings: Settings, poller: Poller) -> None:
        self._settings, self._poller = settings, poller
        self._servers = ServerPool(settings.addresses)
        self._errors: dict[str, ConnectFailure] = {}
        """Why each server has failed since the last connection was made."""
        self._login_failures: Counter[str] = Counter()
        self._switching = False
        self._condition = Condition()

    async def start(self, handler: ConnectionHandler) -> None:
        """Makes the first connection, with one try for each server."""
        self._handler = handler
        if not (connection := await self._try_each(self._settings.addresses)):
            raise self._combined_error()
        self._install(connection)
        self._task = asyncio.create_task(self._run())

    async def wait_connected(self) -> Connection:
        """Waits out a gap between connections. Raises ClosedError if no more will come."""
        if self.latest.failure or self._switching:
            await self._condition.wait_for(lambda: not (self.latest.failure or self._switching))
        return self.latest

    async def close(self) -> None:
        error = client_closed()
        self._task.cancel()
        self.latest.stream.end(error)
        self._end(error)
        await asyncio.wait([self._task])
        self.latest.stream.close()

    def _end(self, error: ClosedError) -> None:
        self._condition.fail(error)
        self._handler.on_close(error)

    def _switch_to(self, new: Connection, cause: str) -> None:
        self.latest.stream.end(ClosedError(cause))
        self._install(new)

    def _install(self, connection: Connection) -> None:
        self._resume_on(connection)
        self._handler.on_connect(connection)

    def _resume_on(self, connection: Connection) -> None:
        self.latest = connection
        self._hold_publishers(False)
        self._errors.clear()
        self._login_failures.clear()
        self._condition.notify()

    def _hold_publishers(self, held: bool) -> None:
        self._switching = held
        self.latest.outbox.is_open = not (held or self.latest.failure)

    async def _run(self) -> None:
        first, interval_s = self.latest, self._settings.ping_interval_s
        try:
            while True:
                current = self.latest
                checks = [
                    asyncio.create_task(health.check_liveness(current, interval_s)),
                    asyncio.create_task(
                        health.check_legs(current, reconnected=current is not first)
                    ),
                ]
                try:
                    await self._replace(current)
                finally:
                    await cancel(checks)
        except ClosedError as error:
            self._end(error)

    async def _replace(self, old: Connection) -> None:
        """Returns once another connection is in use. Raises ClosedError if there will be none."""
        while self.latest is old:
            await old.wait_for(lambda: old.silent or old.lame_duck)
            if old.failure:
                await self._reconnect(str(old.failure))
            elif old.silent:
                await self._replace_silent_connection(old)
            else:
                await self._leave_lame_duck(old)

    async def _reconnect(self, cause: str) -> None:
        async with self._reconnecting(cause):
            if not (new := await self._retry()):
                raise self._gave_up_error("")
            self._install(new)

    @contextlib.asynccontextmanager
    async def _reconnecting(self, cause: str) -> AsyncIterator[None]:
        """Raises ClosedError when the time for reconnecting is up."""
        if not (seconds := self._settings.reconnect_s):
            raise ClosedError(cause)
        log.warning("Reconnecting for up to %g s: %s", seconds, cause)
        async with deadline(seconds, lambda: self._gave_up_error(f" after {seconds:g} s")):
            yield

    def _gave_up_error(self, when: str) -> ClosedError:
        return ClosedError(
            f"lost the connection to {self.latest.server.address}, "
            f"and gave up reconnecting{when}: {self._combined_error()}"
        )

    async def _replace_silent_connection(self, old: Connection) -> None:
        """Keeps the connection until another is ready, so that a pause alone loses nothing."""
        address = old.server.address
        cause = f"{address} does not answer pings; check that it runs"
        # With offload, the kernel may forward the next frame, so publishers are not held back. A
        # frame does not prove that the server answers again: check_liveness reports that.
        may_forward = old.offloaded_leg is not None
        self._hold_publishers(not may_forward)
        try:
            async with self._reconnecting(cause):
                if new := await self._retry_while_silent(old):
                    self._switch_to(new, cause)
        except ClosedError as error:
            old.stream.end(error)
            raise
        if not old.failure:
            if not may_forward:
                log.warning("%s answers again", address)
            self._resume_on(old)

    async def _retry_while_silent(self, old: Connection) -> Connection | None:
        """Returns None as soon as the old connection shows activity, or ends."""
        search = asyncio.create_task(self._retry())
        recovery = asyncio.create_task(old.wait_for(lambda: not old.silent))
        new = None
        try:
            await asyncio.wait([search, recovery], return_when=asyncio.FIRST_COMPLETED)
            if search.done() and (found := search.result()):
                # A server that has just woken up may get to a new client before an old one.
                if str(found.server.address) == str(old.server.address):
                    await asyncio.wait([recovery], timeout=RECOVERY_TIMEOUT_S)
                new = found if old.silent or old.failure else None
            else:
                await recovery
            return new
        finally:
            if not search.done():
                await cancel([search])
            if not (new or search.cancelled()) and (unused := search.result()):
                unused.stream.close()
            recovery.cancel()

    async def _leave_lame_duck(self, old: Connection) -> None:
        """Uses the server until another is ready, or it ends or falls silent."""
        log.warning("%s is shutting down (lame duck)", old.server.address)
        if self._settings.reconnect_s and (new := await self._retry_while_alive(old)):
            try:
                await self._confirm_before_switch(old)
            except BaseException:
                new.stream.close()
                raise
            self._switch_to(new, f"left {old.server.address}, which is shutting down")
        await old.wait_for(lambda: old.silent)

    async def _retry_while_alive(self, old: Connection) -> Connection | None:
        while not (old.failure or old.silent) and (others := self._eligible(self._alternatives())):
            await asyncio.sleep(random.uniform(0, MIN_BACKOFF_S))
            if connection := await self._try_each(others):
                return connection
            async with try_for(MAX_BACKOFF_S):
                await old.wait_for(lambda: old.silent)
        return None

    async def _confirm_before_switch(self, old: Connection) -> None:
        """Holds the publishers back until the server has confirmed all that they sent it."""
        self._hold_publishers(True)
        self._handler.on_leave()
        async with try_for(self._settings.timeout_s, ClosedError, DatagramError):
            await old.confirm()
            while not old.confirmed:
                await old.confirm()
            if old.datagram:
                await old.datagram.hand_over()

    def _alternatives(self) -> list[Address]:
        self._servers.discover(self.latest.server)
        return self._servers.other_than(self.latest.server.address)

    def _eligible(self, addresses: Sequence[Address]) -> list[Address]:
        """Leaves out the servers that keep refusing the login."""
        return [each for each in addresses if self._login_failures[str(each)] < MAX_LOGIN_FAILURES]

    async def _retry(self) -> Connection | None:
        """Tries the servers in rounds, until one accepts or all have refused the login."""
        # The same address is tried too, last: the network may have broken only this connection.
        candidates = [*self._alternatives(), self.latest.server.address]
        backoff_s = MIN_BACKOFF_S
        while addresses := self._eligible(candidates):
            # The jitter keeps all of a broker's clients from coming back at the same moment.
            await asyncio.sleep(random.uniform(backoff_s / 2, backoff_s))
            if connection := await self._try_each(addresses):
                return connection
            backoff_s = min(2 * backoff_s, MAX_BACKOFF_S)
        return None

    async def _try_each(self, addresses: Sequence[Address]) -> Connection | None:
        for address in addresses:
            try:
                return await open_connection(address, self._settings, self._handler, self._poller)
            except (ConnectError, DatagramError) as error:
                self._errors[str(address)] = error
                self._login_failures[str(address)] += isinstance(error, LoginError)
        return None

    def _combined_error(self) -> ConnectFailure:
        """Joins every server's error. The type is that of a server that answered, if any did."""
        errors = self._errors.values()
        text = " | ".join(map(str, errors)) or "no answer"
        for kind in LoginError, DatagramError:
            if any(isinstance(error, kind) for error in errors):
                return kind(text)
        return ConnectError(text)
