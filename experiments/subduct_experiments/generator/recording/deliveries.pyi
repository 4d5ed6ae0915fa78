import numpy as np
from numpy.typing import NDArray

from subduct_experiments.generator.recording.latency import Recorder

class Schedule:
    first: int
    end: int
    start_ns: int
    last_delivery_ns: int
    recorder: Recorder
    def __init__(self, publishers: int = 1, turn: int = 1, timestamps: int = 0) -> None:
        """The publishers take turns, of ``turn`` messages each.

        With ``timestamps``, the size of a ring of sending times, a delivery is timed from when its
        message left. Half that many messages may then be in flight.
        """

    def begin(
        self,
        rate: int,
        together: int,
        offsets_ns: NDArray[np.int64] | None = None,
        period_ns: int = 0,
    ) -> None:
        """Starts a phase. With a rate and no timestamps, a message is timed from its due time.

        ``together`` messages are due at each moment: evenly at the rate, or at the offsets, which
        repeat after the period.
        """

    def advance(self, count: int) -> None:
        """Notes that ``count`` more messages were published."""

HORIZON_MESSAGES: int

class MessageCounter:
    received: int
    duplicated: int
    reordered: int
    def __init__(self, schedule: Schedule, subscriber: int = 0) -> None: ...
    def reset(self) -> None: ...
    def counts(self) -> tuple[int, int, int]:
        """Returns the deliveries that were due, those that came, and the unwanted messages."""

    def record(self, first: int, count: int = 1) -> None: ...
