from mmap import mmap

from subduct.core.events import ClientEvent, InterestEvent
from subduct.core.tuning import Tuning

class Router:
    def __init__(self, tuning: Tuning = ..., clustered: bool = ...) -> None: ...
    @property
    def client_eventfd(self) -> int:
        """A descriptor that is readable while client events wait."""

    @property
    def interest_eventfd(self) -> int: ...
    @property
    def served_mark(self) -> bytes:
        """What TC writes over the secret of a frame that it has served and still passes up."""

    @property
    def subscriptions(self) -> int: ...
    @property
    def subscriptions_made(self) -> int: ...
    def take_client_events(self) -> list[ClientEvent]: ...
    def take_interest_events(self) -> list[InterestEvent]: ...
    def watch(self, fence_memory: mmap, counter_memory: mmap) -> None:
        """Reports every subscription, and from then on every change, raising the fence for it.

        The list must be applied as one, so only the thread that takes the events may call this.
        """

    def unwatch(self) -> None:
        """Stops the reports, and leaves the fence up everywhere until the next ``watch``."""
