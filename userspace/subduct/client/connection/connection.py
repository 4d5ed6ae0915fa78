"""One connection to a server: keeps order between its legs, and drops one that fails."""

import time
from collections.abc import Callable, Iterator
from typing import Protocol

from subduct import frame
from subduct.client.connection.outbox import Outbox, Status
from subduct.client.connection.stream import Stream
from subduct.client.connection.udp import DatagramLeg
from subduct.client.connection.waiting import Condition, Poller, try_for
from subduct.client.errors import ClosedError, DatagramError
from subduct.client.logs import log
from subduct.client.protocol.dispatch import DispatchTable

# How long a switch of legs waits for the old leg to be confirmed. After that, messages may be
# reordered rather than held: the kernel can route frames while the broker answers nothing.
SWITCH_LEG_TIMEOUT_S = 0.25
# A reliable session waits until the stream has been silent for this long.
RELIABLE_SWITCH_TIMEOUT_S = 1.0
UDP_OVERFLOW = "the UDP socket overflowed; read faster, raise net.core.rmem_max, or use TCP"
LEG_ENDED = "the datagram leg ended, and its last frames cannot be repaired; check the network"

Leg = Stream | DatagramLeg


class ConnectionHandler(Protocol):
    """Outlives connections. The reconnector makes the last three calls."""

    table: DispatchTable

    def on_server_error(self, reason: str) -> None: ...
    def on_unconfirmed(self, leg_name: str) -> None: ...
    def on_loss(self, cause: str) -> None: ...
    def on_fallback(self) -> None: ...
    def on_connect(self, connection: "Connection") -> None: ...
    def on_leave(self) -> None: ...
    def on_close(self, error: ClosedError) -> None: ...


class Connection:
    def __init__(
        self,
        stream: Stream,
        udp: DatagramLeg | None,
        handler: ConnectionHandler,
        poller: Poller,
        *,
        strict: bool,
    ) -> None:
        """With ``strict``, losing the datagram leg ends the connection too."""
        self.server = stream.server
        self.stream = stream
        self.datagram = udp
        self.failure: ClosedError | None = None
        self._condition = Condition()
        self._silent_at: int | None = None
        """The count of activity when the server was last found silent."""
        self._handler = handler
        self._strict = strict
        self.outbox = Outbox(stream, udp, handler.table, poller, self._on_send_error)
        stream.handler, stream.leg, stream.parser.table = self, udp, handler.table
        if udp:
            udp.on_overflow = lambda: handler.on_loss(UDP_OVERFLOW)
            self._watch_stream_for_frames(udp)

    def _watch_stream_for_frames(self, udp: DatagramLeg) -> None:
        """A frame that is too large for our path comes by TCP: whole, or as its messages."""
        parser, overhead = self.stream.parser, frame.HEADER_BYTES + frame.LENGTH_BYTES

        def on_large_message(sid: int, subject: bytes, size: int) -> None:
            if size + overhead <= frame.MAX_BYTES:
                udp.note_rerouted(sid, subject, time.monotonic_ns())

        parser.large_bytes = max(0, udp.session.max_frame - overhead + 1)
        parser.on_large_message = on_large_message
        parser.on_frame = lambda data: udp.receive_frames([data], time.monotonic_ns())

    def _on_send_error(self) -> None:
        if self.datagram:
            self.drop_datagram_leg(self.datagram.refusal)

    @property
    def lame_duck(self) -> bool:
        return bool(self.server.info.get("ldm"))

    @property
    def offloaded_leg(self) -> DatagramLeg | None:
        """The datagram leg, if it may go on working while the broker is stopped."""
        return self.datagram if self.datagram and self.datagram.session.can_offload else None

    @property
    def silent(self) -> bool:
        """Whether the server seems to have stopped. Any activity ends that at once."""
        return self._silent_at == self._count_activity()

    def set_silent(self, silent: bool) -> None:
        self._silent_at = self._count_activity() if silent else None
        self._condition.notify()

    def _count_activity(self) -> int:
        leg = self.offloaded_leg
        return self.stream.activity + (leg.frames_received + leg.frames_sent if leg else 0)

    async def wait_for(self, predicate: Callable[[], object]) -> None:
        """Waits for a test of ``lame_duck`` or ``silent`` to hold, or the connection to end."""
        await self._condition.wait_for(lambda: self.failure or predicate())

    async def wait_out(self, status: int) -> None:
        """Waits for what kept the outbox from taking a message."""
        stream, leg = self.stream, self.datagram
        if status == Status.STREAM_FULL:
            await stream.writable()
        elif leg is None:
            return
        elif status == Status.WINDOW_FULL:
            await leg.wait_for_room()
        elif status == Status.INTEREST_UNCONFIRMED:
            await self._wait_for_stream(self.outbox.interest_ping, SWITCH_LEG_TIMEOUT_S)
        elif status == Status.STREAM_UNCONFIRMED:
            ping = stream.ping() if stream.pings < stream.confirming_ping else stream.pings
            seconds = RELIABLE_SWITCH_TIMEOUT_S if leg.is_reliable else SWITCH_LEG_TIMEOUT_S
            await self._wait_for_stream(ping, seconds)
        elif leg.is_reliable:
            await leg.wait_for_acks(leg.history.next_number)
        else:
            await self.wait_for_frames()

    async def _wait_for_stream(self, ping: int, seconds: float) -> None:
        stream, activity = self.stream, -1
        while not stream.answered(ping) and activity != stream.activity:
            activity = stream.activity
            async with try_for(seconds):
                await stream.wait_for_pong(ping)
            if not (self.datagram and self.datagram.is_reliable):
                break
        stream.cleared_ping = max(stream.cleared_ping, ping)

    async def wait_for_frames(self) -> None:
        """Waits until the broker has read our frames, so that the stream cannot overtake them."""
        self.outbox.flush()
        leg = self.datagram
        if leg and not leg.confirmed and leg.cleared_ping < leg.confirming_ping:
            ping = leg.new_ping()
            async with try_for(SWITCH_LEG_TIMEOUT_S, ClosedError, DatagramError):
                await leg.echo(ping)
            leg.cleared_ping = max(leg.cleared_ping, ping)

    def change_interest(self, data: bytes) -> None:
        """Sends SUB or UNSUB. No frame is published until the server has read it."""
        self.outbox.flush()
        if self.failure or not data:
            return
        self.stream.write(data)
        if self.datagram:
            self.outbox.interest_ping = self.stream.ping()

    @property
    def confirmed(self) -> bool:
        """Whether the server is known to have handled all messages that either leg sent."""
        self.outbox.flush()
        return self.stream.confirmed and (self.datagram is None or self.datagram.confirmed)

    def legs_to_confirm(self) -> Iterator[Leg]:
        """The round trips of a flush, in order. Confirm each leg before taking the next."""
        self.outbox.flush()
        idle = self.confirmed
        yield self.stream
        if self.datagram:
            self.outbox.flush()
            idle &= self.confirmed  # Another task may have published meanwhile.
            # The echo goes second, to follow any frames that the stream's messages caused.
            yield self.datagram
            if not idle:
                yield self.stream  # If the broker refuses a frame, it says so on the stream.

    async def confirm(self) -> None:
        for leg in self.legs_to_confirm():
            await leg.confirm()

    def drop_datagram_leg(self, cause: str) -> None:
        if (leg := self.datagram) is None or self.failure:
            return
        self.outbox.flush()
        if self.datagram is None or self.failure:
            return
        if self._strict:
            self.stream.end(ClosedError(f"lost the datagram leg: {cause}"))
            return
        leg.close(DatagramError(cause))
        self.datagram = self.outbox.leg = self.stream.leg = None
        warn_of_fallback(cause)
        if not leg.confirmed:
            self._handler.on_unconfirmed("the datagram leg")
        if leg.is_reliable:
            self._handler.on_loss(LEG_ENDED)
        self._handler.on_fallback()

    def on_server_error(self, reason: str) -> None:
        self._handler.on_server_error(reason)

    def on_info(self) -> None:
        self.outbox.update_limits()
        self._condition.notify()

    def on_close(self, error: ClosedError) -> None:
        self.failure, self.outbox.is_open = error, False
        self.outbox.flush()
        if self.datagram:
            self.datagram.close(error)
        if not self.confirmed:
            self._handler.on_unconfirmed("the connection")
        if self.stream.slow_consumer or (self.datagram and self.datagram.behind):
            self._handler.on_loss(
                f"the connection to {self.server.address} ended while this client was behind; "
                "read faster, or see its log"
            )
        self._condition.notify()


def warn_of_fallback(cause: str) -> None:
    log.warning("Using TCP alone: %s", cause)
