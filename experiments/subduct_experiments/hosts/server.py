"""The broker's side of a run."""

import contextlib
import tempfile
from collections.abc import Sequence
from pathlib import Path

from subduct_experiments.drivers import load_driver
from subduct_experiments.drivers.driver import Berth
from subduct_experiments.machine import CpuTimes
from subduct_experiments.measurement import Costs, Measurement, Meters, Node, Reading
from subduct_experiments.memory import measure_memory
from subduct_experiments.meters.syscalls import SyscallCounter
from subduct_experiments.plan import Machine, Run, Variant
from subduct_experiments.system.process import BrokerProcess


class Server:
    """As it stands, one that is not ours, or none at all: only this machine's CPU is metered."""

    def __init__(self) -> None:
        self._times: list[CpuTimes] = []

    def prepare(self, run: Run) -> None:
        """Comes before the run's first connection."""

    def settle(self, subjects: int, timeout_s: float) -> None:
        """Waits until the subscriptions that it has read, to so many subjects, are in force."""

    def arm(self) -> None:
        """Comes after the warm-up."""
        self._times.clear()

    def mark(self) -> int:
        """Reads the meters, and returns the number of the reading."""
        self._times.append(CpuTimes.read())
        return len(self._times) - 1

    def costs(self, before: int, after: int) -> Costs:
        return Costs(self._times[after].since(self._times[before]))

    def rest(self) -> None:
        """Ends the run."""

    def check_alive(self, suspect: bool) -> None:
        """Raises RunError if it has died."""

    def close(self) -> None:
        """Ends it."""


class StartedServer(Server):
    """A process for each node, in the caller's network namespace, and stopped between its runs."""

    def __init__(
        self,
        variant: Variant,
        machine: Machine,
        cpus: Sequence[int],
        scratch: Path,
        counter: SyscallCounter,
    ) -> None:
        self._counter = counter
        self._readings: list[Reading] = []
        self._nodes: list[Node] = []
        with contextlib.ExitStack() as stack:
            for node in range(variant.nodes):
                temporary = tempfile.TemporaryDirectory(prefix="", dir=scratch)
                folder = Path(stack.enter_context(temporary))
                berth = Berth(machine.address, machine.port + node, machine.interface, folder, node)
                driver = load_driver(variant.broker)(variant, berth)
                process = BrokerProcess(driver.command(), cpus, folder, driver.environment())
                stack.callback(process.close)
                self._nodes.append(Node(driver, process))
            self._stack = stack.pop_all()

    def prepare(self, run: Run) -> None:
        self._counter.watch(*(node.process.pid for node in self._nodes))
        for node in self._nodes:
            node.process.thaw()
        for driver, process in self._nodes:
            process.wait_until_ready(driver.ready_words, driver.start_timeout_s)
            driver.prepare(run)

    def settle(self, subjects: int, timeout_s: float) -> None:
        for node in self._nodes:
            node.driver.settle(subjects, timeout_s)

    def arm(self) -> None:
        self._readings.clear()
        self._meters = Meters(self._nodes, self._counter)

    def mark(self) -> int:
        self._readings.append(self._meters.read())
        return len(self._readings) - 1

    def costs(self, before: int, after: int) -> Costs:
        return self._meters.costs(self._readings[before], self._readings[after])

    def footprint(self, run: Run) -> Measurement:
        (node,) = self._nodes
        self._counter.watch(node.process.pid)
        return measure_memory(run, node, self._counter)

    def rest(self) -> None:
        for node in self._nodes:
            node.process.wait_until_at_rest()
            node.process.check_alive()
        for node in self._nodes:
            node.process.freeze()

    def check_alive(self, suspect: bool) -> None:
        for node in self._nodes:
            node.process.check_alive(suspect=suspect)

    def close(self) -> None:
        self._stack.close()
