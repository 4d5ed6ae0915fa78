"""One capture from start to end: subscribes on each connection, and notes the gaps between them."""

import asyncio
import contextlib
import math
import signal
import sys
import time

from subduct.client.connection.connection import Connection
from subduct.client.connection.reconnector import Reconnector
from subduct.client.connection.stream import client_closed
from subduct.client.errors import ClosedError, RefusedError, TimedOutError
from subduct.client.protocol import operations
from subduct.client.protocol.dispatch import DispatchTable
from subduct.client.protocol.operations import PermissionViolation
from subduct.client.protocol.settings import Settings
from subduct.errors import SubductError
from subduct_experiments.trace.receiver import PING_INTERVAL_S, Receiver, now_ns
from subduct_experiments.trace.recorder import Recorder
from subduct_experiments.trace.schema import Gap

SID = b"1"
# How long a capture that has been stopped waits for the messages that the server holds for it.
DRAIN_TIMEOUT_S = 5.0


class Session:
    """Its ``on_`` methods are the client's ``ConnectionHandler``."""

    _connection: Connection
    _receiver: Receiver

    def __init__(self, settings: Settings, pattern: bytes, recorder: Recorder) -> None:
        self._failure: SubductError | None = None
        self._settings = settings
        self.table = DispatchTable(None, None)
        self._timeout_s = settings.timeout_s
        self._pattern = pattern
        self._recorder = recorder
        self._open_gap: Gap | None = None
        self._changed = asyncio.Event()
        self._has_connected = self._is_stopped = self._is_draining = self._has_said_late = False

    async def run(self, duration_s: float = math.inf) -> None:
        """Raises SubductError for what ends the capture before its time. A signal does not."""
        self._reconnector = Reconnector(self._settings, asyncio.get_running_loop())
        await self._reconnector.start(self)
        for number in signal.SIGINT, signal.SIGTERM:
            asyncio.get_running_loop().add_signal_handler(number, self._stop)
        try:
            await self._wait_until_subscribed()
            try:
                await self._record(time.monotonic() + duration_s)
                await self._drain()
            finally:
                self._connection.stream.end(client_closed())  # No row may follow the last file.
                self._recorder.finish()
            if self._failure and not self._recorder.has_count:
                raise self._failure
        finally:
            await self._reconnector.close()

    def _stop(self) -> None:
        self._is_stopped = True
        self._changed.set()

    async def _wait_for_change(self) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(PING_INTERVAL_S):
                await self._changed.wait()
        self._changed.clear()

    async def _wait_until_subscribed(self) -> None:
        deadline_s = time.monotonic() + self._timeout_s
        while not self._recorder.rows:
            if self._failure:
                raise self._failure
            if self._receiver.subscribed_ns:
                break
            if time.monotonic() > deadline_s:
                address = self._connection.server.address
                raise TimedOutError(f"{address} did not confirm the subscription; see its log")
            await self._wait_for_change()
        _say(f"Subscribing on {self._pattern.decode(errors='backslashreplace')}")

    async def _record(self, deadline_s: float) -> None:
        recorder = self._recorder
        while time.monotonic() < deadline_s and not (
            self._is_stopped or self._failure or recorder.has_count or recorder.has_failed
        ):
            if not self._connection.failure:
                self._receiver.ping()
            await self._wait_for_change()
            self._close_gap_if_subscribed()
            if recorder.late_rows and not self._has_said_late:
                self._has_said_late = True
                _say("The capture fell behind: some times are late")
            recorder.roll_if_due()

    async def _drain(self) -> None:
        """Takes in what was published before the end. What it cannot get is a last gap."""
        connection, end_ns = self._connection, now_ns()
        self._is_draining = True
        self._close_gap_if_subscribed()
        if not (self._recorder.has_count or self._recorder.has_failed):
            try:
                if self._failure:
                    raise self._failure
                connection.stream.write(operations.encode_unsub(SID))
                async with asyncio.timeout(DRAIN_TIMEOUT_S):
                    await connection.stream.confirm()
            except SubductError as error:
                self._begin_gap(str(connection.failure or error))
            except TimeoutError:
                self._begin_gap(f"{connection.server.address} had not sent them all by the end")
        self._close_gap(end_ns)

    def _begin_gap(self, cause: str) -> None:
        if self._open_gap is None:
            cause += " (the capture was behind)" * self._receiver.is_behind
            self._open_gap = Gap(self._receiver.complete_until_ns, 0, cause)
        self._recorder.expect_gap()

    def _close_gap_if_subscribed(self) -> None:
        if self._receiver.subscribed_ns and not self._failure:
            self._close_gap(self._receiver.subscribed_ns)

    def _close_gap(self, to_ns: int) -> None:
        if opened := self._open_gap:
            self._open_gap = None
            self._recorder.add_gap(opened._replace(to_ns=to_ns))
            seconds = (to_ns - opened.from_ns) / 1e9
            _say(f"Messages from {seconds:.3f} s may be missing: {opened.cause}")

    def on_connect(self, connection: Connection) -> None:
        if self._is_draining:
            connection.stream.end(client_closed())
            return
        if self._has_connected:
            self._begin_gap(str(self._connection.failure))
        self._connection, self._has_connected = connection, True
        self._receiver = Receiver(connection.stream, self._recorder, self._changed.set)
        if not connection.failure:
            connection.stream.divert = self._receiver.data_received
            connection.stream.write(operations.encode_sub(self._pattern, SID, None))
            self._receiver.ping()

    def on_server_error(self, reason: str) -> None:
        # After any other error the server closes the connection.
        if PermissionViolation.parse(reason) or "maximum subscriptions" in reason.lower():
            self.on_close(RefusedError(f"the server refused the subscription: {reason!r}"))

    def on_close(self, error: ClosedError | RefusedError) -> None:
        self._failure = self._failure or error
        self._changed.set()

    # A capture publishes nothing, has no datagram leg and is in no queue group. The receiver takes
    # its messages, and each lost connection is a gap.
    def on_unconfirmed(self, leg_name: str) -> None: ...
    def on_loss(self, cause: str) -> None: ...
    def on_fallback(self) -> None: ...
    def on_leave(self) -> None: ...


def _say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
