"""The broker's side of a run."""

import contextlib
import dataclasses
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from subduct_experiments.drivers import load_driver
from subduct_experiments.drivers.driver import Driver, ServerLocation
from subduct_experiments.drivers.subduct import SubductDriver
from subduct_experiments.errors import RunError
from subduct_experiments.hosts.switch import TimedSwitch
from subduct_experiments.meters.costs import BrokerState, Costs, Meters, interface_counters
from subduct_experiments.meters.cpus import CpuClocks, online_cpus
from subduct_experiments.meters.programs import ProgramStatistics
from subduct_experiments.meters.syscalls import SyscallCounter
from subduct_experiments.plan.hosts import Machine
from subduct_experiments.plan.runs import Run
from subduct_experiments.plan.variant import Variant
from subduct_experiments.system.process import BrokerProcess
from subduct_experiments.system.spinner import Spinner


class Node(NamedTuple):
    driver: Driver
    process: BrokerProcess


class Server:
    """The broker, as a run sees it. The methods are listed in the order in which a run calls them.

    With no nodes, it stands for a broker that is given by URL, or for no broker.
    """

    def __init__(
        self,
        nodes: Sequence[Node] = (),
        syscalls: SyscallCounter | None = None,
        cpus: Sequence[int] = (),
        spinners: Mapping[int, Spinner] | None = None,
        generator_cpu: int | None = None,
    ) -> None:
        """``generator_cpu`` is given in the laboratory, and not on a real machine."""
        self.nodes, self._syscalls, self._cpus = nodes, syscalls, cpus
        self._spinners, self._generator_cpu = spinners or {}, generator_cpu
        self._switch: TimedSwitch | None = None
        self._statistics: ProgramStatistics | None = None

    def resume(self) -> None:
        """Waits until the broker runs, after its start or after ``suspend``."""
        for node in self.nodes:
            node.process.thaw()
        for driver, process in self.nodes:
            process.wait_until_ready(driver.ready_message, driver.start_timeout_s)

    def prepare(self, run: Run) -> None:
        """Gets the broker ready for the run's first connection."""
        if self._syscalls:
            self._syscalls.watch(*(node.process.pid for node in self.nodes))
            self._watch_cpus(self._syscalls.cpu_clocks, run)
        for node in self.nodes:
            node.driver.prepare(run)
        if mode := run.variant.switch_to:
            at_ns = run.variant.switch_time_ns(run.workload.duration_ns)
            self._switch = TimedSwitch(self._subduct.control_path, mode, at_ns, self._cpus)
            self._switch.wait_until_ready()
        for spinner in self._spinners.values():
            spinner.thaw()

    def settle(self, subjects: int, timeout_s: float) -> None:
        """Waits until the broker has put its subscriptions, to that many subjects, in force."""
        for node in self.nodes:
            node.driver.settle(subjects, timeout_s)

    def start_metering(self) -> None:
        processes = [node.process for node in self.nodes]
        self._meters = Meters(processes, self._syscalls, self._states)

    def read_meters(self) -> None:
        """The first reading marks the start of the run, from which a switch of mode is timed."""
        self._meters.read()
        if self._switch:
            self._switch.start()

    def costs(self) -> Costs:
        if not self._switch:
            return self._meters.costs()
        began_ns, ended_ns = self._switch.times()
        costs = self._meters.costs()
        return dataclasses.replace(costs, switch_began_ns=began_ns, switch_ended_ns=ended_ns)

    def set_offload(self, mode: str) -> None:
        self._subduct.set_offload(mode)

    def start_program_statistics(self) -> None:
        self._statistics = ProgramStatistics(self.nodes[0].process.pid)

    def program_statistics(self) -> list[tuple[str, int, int]]:
        """Returns the name, run count and run time of each BPF program that has run."""
        assert self._statistics
        return list(self._statistics.read())

    def suspend(self) -> None:
        """Stops the broker's processes until its next run."""
        if not all(spinner.is_running for spinner in self._spinners.values()):
            raise RunError("the process that kept the broker's CPU awake has died")
        self.end_run()
        for node in self.nodes:
            node.process.wait_until_idle()
            node.process.check_alive()
        for node in self.nodes:
            node.process.freeze()

    def end_run(self) -> None:
        """Stops all that served only the run."""
        for each in self._switch, self._statistics:
            if each:
                each.close()
        self._switch = self._statistics = None
        for spinner in self._spinners.values():
            spinner.freeze()

    def check_alive(self) -> None:
        """After a run has failed, raises RunError if the broker's death was the cause."""
        for node in self.nodes:
            node.process.check_alive(suspected=True)

    @property
    def _subduct(self) -> SubductDriver:
        """Only a single node of Subduct can have offload."""
        ((driver, _),) = self.nodes
        assert isinstance(driver, SubductDriver)
        return driver

    def _watch_cpus(self, clocks: CpuClocks, run: Run) -> None:
        """A real NIC may interrupt any CPU of its machine, and the BPF programs then run there."""
        if self._generator_cpu is None:
            cpus: Sequence[int] = online_cpus()
        else:
            cpus = self._cpus if run.variant.pinned else ()
        pids = {cpu: spinner.pid for cpu, spinner in self._spinners.items()}
        # A paced run has no use for the generator's interrupts, and timing them adds latency.
        generator_cpu = None if run.workload.rate else self._generator_cpu
        clocks.watch(dict.fromkeys(cpus, 0) | pids, generator_cpu)

    def _states(self) -> list[BrokerState]:
        """The nodes share one interface."""
        states = [node.driver.state() for node in self.nodes]
        if self.nodes and (interface := self.nodes[0].driver.location.interface):
            states[0].counters.update(interface_counters(self.nodes[0].process.pid, interface))
        return states


@contextlib.contextmanager
def started_server(
    variant: Variant,
    machine: Machine,
    cpus: Sequence[int],
    temp_root: Path,
    syscalls: SyscallCounter | None,
    generator_cpu: int | None = None,
) -> Iterator[Server]:
    """Runs a process for each of the broker's nodes, in the caller's namespace."""
    with contextlib.ExitStack() as stack:

        def new_folder() -> Path:
            return Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="", dir=temp_root)))

        nodes, spinners = [], {}
        for cpu in cpus if machine.keep_awake else ():
            spinners[cpu] = stack.enter_context(contextlib.closing(Spinner(cpu, new_folder())))
            spinners[cpu].wait_until_spinning()
            spinners[cpu].freeze()
        for node in range(variant.nodes):
            folder, port = new_folder(), machine.port + node
            location = ServerLocation(
                machine.address, port, machine.interface, folder, node, machine.xdp
            )
            driver = load_driver(variant.broker)(variant, location)
            process = BrokerProcess(driver.command(), cpus, folder, driver.environment())
            stack.callback(process.close)
            nodes.append(Node(driver, process))
        server = Server(nodes, syscalls, cpus, spinners, generator_cpu)
        stack.callback(server.end_run)
        yield server
