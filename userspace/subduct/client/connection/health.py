"""The two periodic checks of a connection.

``check_liveness`` tells a stopped server from one that is idle or is stalling this client.
``check_legs`` tells a path that drops UDP from a broker that is only slow or stopped.
"""

import asyncio
import contextlib
import functools
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from subduct.client.connection.connection import Connection
from subduct.client.connection.stream import Stream
from subduct.client.connection.udp import DatagramLeg
from subduct.client.connection.waiting import try_for
from subduct.client.errors import ClosedError, DatagramError
from subduct.client.logs import log

# A PING goes out after one interval with no activity, and has two more to be answered.
SILENT_INTERVALS = 3
# A broker that stalls a publisher reads none of its PINGs, but sends one every 100 ms.
MIN_PUBLISHER_SILENCE_S = 1.0
# After this much silence, the kernel may end a connection whose data the peer does not take.
USER_TIMEOUT_AFTER_S = 10.0
STEPS_PER_INTERVAL = 4
MAX_STEP_S = 0.5

LEG_CHECK_INTERVAL_S = 2.0
UDP_ATTEMPT_S = 0.25
UDP_ATTEMPTS = 6
# While frames still arrive, the echoes may only have been dropped by a full receive buffer.
UDP_BUSY_ATTEMPTS = 30
MAX_UNROUTED_ATTEMPTS = 12


@dataclass
class _IdleTime:
    """For how long a counter has not changed."""

    count: int = -1
    seconds: float = 0.0

    def step(self, count: int, seconds: float) -> None:
        self.seconds = self.seconds + seconds if count == self.count else 0.0
        self.count = count


async def check_liveness(connection: Connection, interval_s: float) -> None:
    """Keeps ``connection.silent`` up to date, until the connection ends.

    Time is counted in steps, not read from a clock. So a pause of any length in this process,
    during which it could receive nothing, uses up only one step.
    """
    stream, step_s = connection.stream, min(interval_s / STEPS_PER_INTERVAL, MAX_STEP_S)
    stream_idle, frames_idle = _IdleTime(), _IdleTime()
    ping, unanswered, staying = 0, False, False
    while True:
        await asyncio.sleep(step_s)
        if connection.failure:
            return
        stream.poll_upload()
        stream_idle.step(stream.activity, step_s)
        stream.set_user_timeout(stream_idle.seconds >= USER_TIMEOUT_AFTER_S)
        if stream_idle.seconds >= interval_s and stream.answered(ping):
            ping = stream.ping()
        limit_s = SILENT_INTERVALS * interval_s
        if stream.has_published:
            limit_s = max(limit_s, MIN_PUBLISHER_SILENCE_S)
        silent = stream_idle.seconds >= limit_s
        if unanswered and not stream_idle.seconds:
            log.warning("%s answers again", connection.server.address)
            unanswered = staying = False
        if leg := connection.offloaded_leg:
            unanswered |= silent
            # Frames that are sent count too, since a publisher cannot see what becomes of them.
            frames_idle.step(leg.frames_received + leg.frames_sent, step_s)
            if silent and frames_idle.seconds < interval_s and not staying:
                log.warning(
                    "%s does not answer pings: staying while frames are sent or received, "
                    "since its kernel may forward them",
                    connection.server.address,
                )
                staying = True
            silent &= frames_idle.seconds >= limit_s
            staying &= not silent
        connection.set_silent(silent)


async def udp_answers(
    stream: Stream, exchange: Callable[[], Awaitable[None]], attempts: int
) -> bool:
    """Whether ``exchange``, which waits for an answer by UDP, ends within ``attempts``.

    Each attempt but the first follows a PONG on TCP. So a pause of any length, in the broker or in
    this process, uses up only one attempt.
    """
    for number in range(attempts):
        if number:
            await stream.confirm()
        async with try_for(UDP_ATTEMPT_S):
            await exchange()
            return True
    return False


async def check_legs(connection: Connection, *, reconnected: bool) -> None:
    """Confirms the stream and tests the datagram leg at intervals, until the connection ends."""
    if reconnected:
        # The line is logged only once the server has restored the subscriptions.
        with contextlib.suppress(ClosedError):
            await connection.stream.confirm()
            log.warning("Reconnected to %s", connection.server.address)
    unrouted = None
    while True:
        await asyncio.sleep(LEG_CHECK_INTERVAL_S)
        if connection.failure:
            return
        with contextlib.suppress(ClosedError):
            # This way, losing the connection leaves only the latest messages unconfirmed.
            if not connection.stream.confirmed or connection.stream.behind:
                await connection.stream.confirm()
            if connection.datagram and not connection.lame_duck:
                await _check_datagram_leg(connection, connection.datagram)
            unrouted = _check_large_frames(connection, unrouted)


def _check_large_frames(
    connection: Connection, earlier: tuple[int, int] | None
) -> tuple[int, int] | None:
    """Follows an echo. A frame that the broker still lacks after many more attempts never will
    arrive. Returns what to pass the next time."""
    oldest = connection.datagram.history.oldest_unrouted() if connection.datagram else None
    if not (oldest and earlier and oldest[0] == earlier[0] and oldest[1] >= earlier[1]):
        return oldest
    if oldest[1] >= earlier[1] + MAX_UNROUTED_ATTEMPTS:
        connection.drop_datagram_leg(
            f"{connection.server.address} gets small datagrams, but not all; check the path's MTU"
        )
    return earlier


async def _check_datagram_leg(connection: Connection, leg: DatagramLeg) -> None:
    echo = functools.partial(leg.echo, leg.new_ping())
    stream, address, frames = connection.stream, connection.server.address, leg.frames_received
    try:
        if await udp_answers(stream, echo, UDP_ATTEMPTS):
            return
        if leg.frames_received > frames and await udp_answers(stream, echo, UDP_BUSY_ATTEMPTS):
            return
        cause = f"{address} answers on TCP, but no longer by UDP; check the firewall"
    except DatagramError as error:
        cause = str(error)
    connection.drop_datagram_leg(cause)
