"""The base class of a driver, which is all that a run needs of a broker."""

import abc
import subprocess
from dataclasses import dataclass
from pathlib import Path

from subduct_experiments.errors import Missing
from subduct_experiments.generator.transports.transport import Transport
from subduct_experiments.meters.costs import BrokerState
from subduct_experiments.plan.hosts import Address
from subduct_experiments.plan.runs import Run
from subduct_experiments.plan.variant import Variant
from subduct_experiments.system.process import locate


@dataclass(frozen=True)
class ServerLocation:
    """Where a server is to run."""

    host: str
    port: int
    interface: str | None
    folder: Path
    node: int = 0
    """The server's number in its cluster."""
    xdp: str = "auto"
    """How XDP is to attach to the interface, as the flag of `subduct serve`."""


def find_program(name: str, cure: str) -> str:
    if (found := locate(name)) is None:
        raise Missing(f"{name} is not installed: {cure}")
    return found


def output_of(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout


class Driver(abc.ABC):
    """An instance stands for one server that the bench starts. It is made on the server's host.

    A broker with no server, or one that is given by URL, needs only the class's methods.
    """

    transport_class: type[Transport]
    """Makes the broker's clients. Their ``details`` name the library and its settings."""
    ready_message = b"Server is ready"
    """What the server writes once it listens."""
    start_timeout_s = 30.0

    def __init__(self, variant: Variant, location: ServerLocation) -> None:
        self.variant, self.location = variant, location

    @classmethod
    @abc.abstractmethod
    def version(cls) -> str:
        """Returns the server's or the library's version. Raises Missing if it is not installed."""

    @classmethod
    def server_version(cls, variant: Variant) -> str:
        """A driver overrides this if a variant can choose among several servers."""
        return cls.version()

    @classmethod
    def transport(cls, address: Address, run: Run) -> Transport:
        """A driver with several transports overrides this, and sets no ``transport_class``."""
        return cls.transport_class(address, run)

    @classmethod  # noqa: B027
    def check_client(cls, variant: Variant) -> None:
        """Raises Missing for a client library that the driver's module does not import."""

    def command(self) -> list[str]:
        """The command's own process must do all the server's work, since no other is metered."""
        raise NotImplementedError

    def environment(self) -> dict[str, str]:
        """Returns the environment variables to add for the command."""
        return {}

    def prepare(self, run: Run) -> None:  # noqa: B027
        """Gets the server ready for the run's first connection."""

    def settle(self, subjects: int, timeout_s: float) -> None:  # noqa: B027
        """Waits until the server has put its subscriptions, to that many subjects, in force."""

    def state(self) -> BrokerState:
        return BrokerState()
