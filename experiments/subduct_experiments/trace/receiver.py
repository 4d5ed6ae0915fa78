"""Reads one connection's messages into the recorder, and knows how far behind the server it is."""

import collections
import math
import time
from collections.abc import Callable

from subduct.client.connection.stream import Stream
from subduct.client.errors import ClosedError
from subduct.client.protocol.operations import MAX_LINE_BYTES, ProtocolError
from subduct_experiments.trace.recorder import Recorder

PING_INTERVAL_S = 0.05
MAX_UNANSWERED_PINGS = 100
# The delay, beyond the shortest round trip, from which a message counts as late.
LATE_NS = 200_000_000

_BOOT_NS = time.time_ns() - time.clock_gettime_ns(time.CLOCK_BOOTTIME)


def now_ns() -> int:
    """Unix time, but for any steps of the clock since the start, which would distort intervals."""
    return _BOOT_NS + time.clock_gettime_ns(time.CLOCK_BOOTTIME)


class Receiver:
    """Stands between the socket and the client's stream, which gets all but the messages.

    A server queues a PONG behind the messages that it already holds for a client. So whatever
    follows a PONG was queued after its PING was sent, which bounds the time that it has waited
    anywhere: in the server, in the network or in this host.
    """

    def __init__(self, stream: Stream, recorder: Recorder, on_change: Callable[[], None]) -> None:
        self.stream = stream
        self.complete_until_ns = now_ns()
        """When the latest PING that has been answered was sent."""
        self.subscribed_ns: int | None = None
        """When the first PONG came."""
        self.is_behind = False
        """Whether the latest messages were late, and no PONG has since come in time."""
        self._recorder = recorder
        self._on_change = on_change
        self._buffer = bytearray()
        self._pings: collections.deque[tuple[int, int]] = collections.deque()
        """The number and the time of each that is unanswered."""
        self._round_trip_ns = math.inf

    def ping(self) -> None:
        if len(self._pings) < MAX_UNANSWERED_PINGS:
            sent_ns = now_ns()
            self._pings.append((self.stream.ping(), sent_ns))

    def data_received(self, data: bytes) -> None:
        time_ns = now_ns()
        self._buffer += data
        try:
            while self._take_messages_and_line(time_ns):
                self._note_pongs(time_ns)
        except ProtocolError as error:
            self.stream.end(ClosedError(f"{self.stream.server.address} sent {error}, not NATS"))
        self._recorder.roll_if_due()
        if self._recorder.has_count:
            self._on_change()

    def _take_messages_and_line(self, time_ns: int) -> bool:
        """Returns whether there was a line for the stream."""
        late, before = self._is_late(time_ns), self._recorder.rows
        start, end = self._recorder.add(self._buffer, time_ns, late)
        self.is_behind = late and (self.is_behind or self._recorder.rows > before)
        line = bytes(self._buffer[start:end])
        del self._buffer[:end]
        if line:
            self.stream.parser.feed(line)
        elif (
            len(self._buffer) >= MAX_LINE_BYTES and self._buffer.find(b"\n", 0, MAX_LINE_BYTES) < 0
        ):
            raise ProtocolError(f"a line of over {MAX_LINE_BYTES} bytes")
        return bool(line)

    def _is_late(self, time_ns: int) -> bool:
        # The first round trip may itself have met a backlog, so no more than LATE_NS is excused.
        return time_ns - self.complete_until_ns > LATE_NS + min(self._round_trip_ns, LATE_NS)

    def _note_pongs(self, time_ns: int) -> None:
        while self._pings and self.stream.answered(self._pings[0][0]):
            _, self.complete_until_ns = self._pings.popleft()
            self._round_trip_ns = min(self._round_trip_ns, time_ns - self.complete_until_ns)
            if self.subscribed_ns is None:
                self.subscribed_ns = time_ns
                self._on_change()
