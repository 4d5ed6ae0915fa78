"""What a run needs of a broker."""

import abc
from dataclasses import dataclass, field
from pathlib import Path

from subduct_experiments.errors import Missing
from subduct_experiments.generator.wiring import Address, Wiring
from subduct_experiments.plan import Run, Variant
from subduct_experiments.system.process import locate


@dataclass(frozen=True)
class BrokerState:
    io: str | None = None
    counters: dict[str, int] = field(default_factory=dict)
    details: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Berth:
    """Where a server is to run."""

    host: str
    port: int
    interface: str | None
    folder: Path
    node: int = 0
    """Its place in a cluster."""


def find_program(name: str, cure: str) -> str:
    found = locate(name)
    if found is None:
        raise Missing(f"{name} is not installed: {cure}")
    return found


class Driver(abc.ABC):
    """An instance stands for one server that the bench starts. It is made on the server's host.

    A broker with no server, or one that is given by URL, needs only the class's methods.
    """

    ready_words = b"Server is ready"
    """What the server writes once it listens."""
    start_timeout_s = 30.0

    def __init__(self, variant: Variant, berth: Berth) -> None:
        self.variant, self.berth = variant, berth

    @classmethod
    @abc.abstractmethod
    def version(cls) -> str:
        """Of the server, if there is one. Raises Missing, with the cure, if it is not installed."""

    @classmethod
    @abc.abstractmethod
    def wiring(cls, address: Address, run: Run) -> Wiring:
        """The clients. Their ``details`` name the library and its settings."""

    @classmethod  # noqa: B027
    def check_client(cls, variant: Variant) -> None:
        """Raises Missing for a client library that the driver's module does not import."""

    def command(self) -> list[str]:
        """The process must stay the server's, and do all its work, since only it is metered."""
        raise NotImplementedError

    def environment(self) -> dict[str, str]:
        """Variables to add for the command."""
        return {}

    def prepare(self, run: Run) -> None:  # noqa: B027
        """Comes before the run's first connection."""

    def settle(self, subjects: int, timeout_s: float) -> None:  # noqa: B027
        """Waits until the subscriptions that it has read, to so many subjects, are in force."""

    def state(self) -> BrokerState:
        return BrokerState()
