"""One connection to a server: picks the leg for each message, and keeps order between legs."""

from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

from subduct.client.connection.stream import Stream
from subduct.client.connection.udp import DatagramLeg
from subduct.client.connection.waiting import Condition, try_for
from subduct.client.errors import ClosedError, DatagramError
from subduct.client.logs import log
from subduct.client.protocol import operations
from subduct.client.protocol.batching import Envelope, framed_bytes
from subduct.client.protocol.operations import Delivery

STREAM_BATCH_BYTES = 64 << 10
# How long a switch of legs waits for the old leg to be confirmed. After that, messages may be
# reordered rather than held: the kernel can route frames while the broker answers nothing.
SWITCH_LEG_TIMEOUT_S = 0.25
UDP_OVERFLOW = "the UDP socket overflowed; read faster, raise net.core.rmem_max, or use TCP"

Leg = Stream | DatagramLeg


class ConnectionHandler(Protocol):
    """Outlives connections. The reconnector makes the last three calls."""

    def on_datagram_delivery(self, delivery: Delivery) -> None: ...
    def on_stream_delivery(self, delivery: Delivery) -> None: ...
    def on_server_error(self, reason: str) -> None: ...
    def on_unconfirmed(self, leg_name: str) -> None: ...
    def on_loss(self, cause: str) -> None: ...
    def on_fallback(self) -> None: ...
    def on_connect(self, connection: "Connection") -> None: ...
    def on_leave(self) -> None: ...
    def on_close(self, error: ClosedError) -> None: ...


class Connection:
    def __init__(
        self, stream: Stream, udp: DatagramLeg | None, handler: ConnectionHandler, *, strict: bool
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
        self._leg: Leg = stream
        self._interest_ping = 0
        stream.handler = self
        if udp:
            udp.on_delivery = handler.on_datagram_delivery
            udp.on_overflow = lambda: handler.on_loss(UDP_OVERFLOW)

    @property
    def lame_duck(self) -> bool:
        return bool(self.server.info.get("ldm"))

    @property
    def offloaded_leg(self) -> DatagramLeg | None:
        """The datagram leg, if it may go on working while the broker is stopped."""
        return self.datagram if self.datagram and self.datagram.can_offload else None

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

    def room(self, envelope: Envelope) -> int:
        """The bytes of payloads, with their lengths, that are worth sending together."""
        return self._frame_room(envelope) or STREAM_BATCH_BYTES

    def leg_for(self, envelope: Envelope, payloads: Sequence[bytes]) -> Leg:
        if (
            self.datagram
            and self.stream.answered(self._interest_ping)
            and framed_bytes(payloads) <= self._frame_room(envelope)
        ):
            return self.datagram
        return self.stream

    def _frame_room(self, envelope: Envelope) -> int:
        if self.datagram is None or envelope.header_block:
            return 0
        return self.datagram.framer.room(envelope.subject, envelope.reply)

    async def send(self, envelope: Envelope, payloads: Sequence[bytes]) -> None:
        """Sends all or, if it raises, nothing. After DatagramError, the stream may take them."""
        while (leg := self.leg_for(envelope, payloads)) is not self._leg:
            await self.switch_leg(leg)
        subject, reply, header_block, is_response = envelope
        if isinstance(leg, Stream):
            leg.publish(operations.encode_pub(subject, reply, payloads, header_block))
            return
        try:
            await leg.publish(subject, reply, payloads, is_response)
        except DatagramError as error:
            self.drop_datagram_leg(str(error))
            raise

    async def switch_leg(self, leg: Leg) -> None:
        """Makes ``leg`` the one in use, once it cannot overtake the other."""
        if leg is not self._leg and not self._leg.confirmed:
            async with try_for(SWITCH_LEG_TIMEOUT_S, ClosedError, DatagramError):
                await self._leg.confirm()
        self._leg = leg

    def change_interest(self, data: bytes) -> None:
        """Sends SUB or UNSUB. Messages then take the stream until the server has read it."""
        if self.failure or not data:
            return
        self.stream.write(data)
        if self.datagram:
            self._interest_ping = self.stream.ping()

    @property
    def confirmed(self) -> bool:
        """Whether the server is known to have handled all messages that either leg sent."""
        return self.stream.confirmed and (self.datagram is None or self.datagram.confirmed)

    def legs_to_confirm(self) -> Iterator[Leg]:
        """The round trips of a flush, in order. Confirm each leg before taking the next."""
        idle = self.confirmed
        yield self.stream
        if self.datagram:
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
        if self._strict:
            self.stream.end(ClosedError(f"lost the datagram leg: {cause}"))
            return
        leg.close(DatagramError(cause))
        self.datagram = None
        warn_of_fallback(cause)
        if not leg.confirmed:
            self._handler.on_unconfirmed("the datagram leg")
        self._handler.on_fallback()

    def on_delivery(self, delivery: Delivery) -> None:
        # Frames that wait in the other socket were most likely sent before this message.
        if self.datagram:
            self.datagram.receive()
        self._handler.on_stream_delivery(delivery)

    def on_server_error(self, reason: str) -> None:
        self._handler.on_server_error(reason)

    def on_info(self) -> None:
        self._condition.notify()

    def on_close(self, error: ClosedError) -> None:
        self.failure = error
        if self.datagram:
            self.datagram.close(error)
        if not self.confirmed:
            self._handler.on_unconfirmed("the connection")
        if self.stream.slow_consumer:
            self._handler.on_loss(
                f"the connection to {self.server.address} ended while this client was behind; "
                "read faster, or see its log"
            )
        self._condition.notify()


def warn_of_fallback(cause: str) -> None:
    log.warning("Using TCP alone: %s", cause)
