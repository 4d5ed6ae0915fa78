"""The broker's side of a run."""

import contextlib
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from subduct_experiments.drivers import load_driver
from subduct_experiments.drivers.driver import Driver, ServerLocation
from subduct_experiments.meters.costs import BrokerState, Costs, Meters
from subduct_experiments.meters.syscalls import SyscallCounter
from subduct_experiments.plan.hosts import Machine
from subduct_experiments.plan.runs import Run
from subduct_experiments.plan.variant import Variant
from subduct_experiments.system.process import BrokerProcess


class Node(NamedTuple):
    driver: Driver
    process: BrokerProcess


class Server:
    """The broker, as a run sees it. The methods are listed in the order in which a run calls them.

    With no nodes, it stands for a broker that is given by URL, or for no broker.
    """

    def __init__(self, nodes: Sequence[Node] = (), syscalls: SyscallCounter | None = None) -> None:
        self.nodes, self._syscalls = nodes, syscalls

    def prepare(self, run: Run) -> None:
        """Gets the broker ready for the run's first connection."""
        if self._syscalls:
            self._syscalls.watch(*(node.process.pid for node in self.nodes))
        for node in self.nodes:
            node.process.thaw()
        for driver, process in self.nodes:
            process.wait_until_ready(driver.ready_message, driver.start_timeout_s)
            driver.prepare(run)

    def settle(self, subjects: int, timeout_s: float) -> None:
        """Waits until the broker has put its subscriptions, to that many subjects, in force."""
        for node in self.nodes:
            node.driver.settle(subjects, timeout_s)

    def start_metering(self) -> None:
        processes = [node.process for node in self.nodes]
        self._meters = Meters(processes, self._syscalls, self._states)

    def read_meters(self) -> None:
        self._meters.read()

    def costs(self) -> Costs:
        return self._meters.costs()

    def suspend(self) -> None:
        """Stops the broker's processes until its next run."""
        for node in self.nodes:
            node.process.wait_until_idle()
            node.process.check_alive()
        for node in self.nodes:
            node.process.freeze()

    def check_alive(self) -> None:
        """After a run has failed, raises RunError if the broker's death was the cause."""
        for node in self.nodes:
            node.process.check_alive(suspected=True)

    def _states(self) -> list[BrokerState]:
        return [node.driver.state() for node in self.nodes]


@contextlib.contextmanager
def started_server(
    variant: Variant,
    machine: Machine,
    cpus: Sequence[int],
    temp_root: Path,
    syscalls: SyscallCounter | None,
) -> Iterator[Server]:
    """Runs a process for each of the broker's nodes, in the caller's namespace."""
    with contextlib.ExitStack() as stack:
        nodes = []
        for node in range(variant.nodes):
            temporary = tempfile.TemporaryDirectory(prefix="", dir=temp_root)
            folder, port = Path(stack.enter_context(temporary)), machine.port + node
            location = ServerLocation(
                machine.address, port, machine.interface, folder, node, machine.xdp
            )
            driver = load_driver(variant.broker)(variant, location)
            process = BrokerProcess(driver.command(), cpus, folder, driver.environment())
            stack.callback(process.close)
            nodes.append(Node(driver, process))
        yield Server(nodes, syscalls)
