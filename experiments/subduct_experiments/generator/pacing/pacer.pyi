from collections.abc import Sequence

from subduct_experiments.generator.pacing.arrivals import Arrivals
from subduct_experiments.generator.pacing.background import Churn
from subduct_experiments.generator.pacing.storm import Storm
from subduct_experiments.generator.recording.deliveries import Schedule
from subduct_experiments.generator.recording.latency import Histogram
from subduct_experiments.generator.transports.endpoint import Receiver, Sender

class Pacer:
    lag: Histogram
    """The time from when each message was due until it was handed to the socket."""
    late: int
    """Messages that left only once the next was due, with no back-pressure to blame."""
    waited_ns: int
    """Time flat out in which the window, or a full socket, held the publisher up.

    On a host that only listens, it is the time in which nothing came.
    """
    idle_ns: int
    """Time flat out that moved no message: pauses, and calls that found a socket empty or full."""
    stop_ns: int
    """When publishing ended, on the monotonic clock."""
    shares_cpu: bool
    """Whether the loop yields the CPU after each pass."""
    may_overtake: bool
    """Whether one publisher's messages take several paths, so that the window must count them."""
    refills_window: bool
    """Whether any room in the window is used at once, and not only room for a whole write."""
    storm: Storm | None
    bystander: Pacer | None
    """These two run within this pacer's loops."""

    def __init__(
        self,
        schedule: Schedule,
        sender: Sender,
        subscribers: Sequence[Receiver],
        others: Sequence[Receiver],
        churn: Churn | None,
    ) -> None: ...
    def begin(self, rate: int, arrivals: Arrivals) -> None:
        """Forgets the previous phase. The rate is 0 for one whose messages have no due times."""

    def start(self, start_ns: int, duration_ns: int) -> None:
        """Waits for that time on the monotonic clock, unless it is 0. One of the loops follows."""

    def fixed_rate(self) -> None:
        """Publishes whole batches on schedule, then reads until the deliveries end or pause."""

    def listen(self, duration_ns: int) -> None:
        """Only reads and answers, while another host publishes."""

    def closed_loop(self, interval_ns: int, duration_ns: int, timeout_ns: int) -> None:
        """Each publisher keeps one message in flight, and fails if that takes ``timeout_ns``."""

    def flat_out(self, window: int, pause_messages: int, duration_ns: int, total: int) -> None:
        """Keeps ``window`` messages in flight until the duration or the total is reached."""

    def drain(self, timeout_ns: int) -> bool | None:
        """Waits for missing deliveries. Returns whether any came, or None if none is missing."""

    def linger(self) -> None:
        """Reads every socket a little longer, for duplicates and errors."""
