"""Reads the meters before and after a run's load, and works out what the load cost."""

import collections
import operator
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from subduct_experiments.meters.cpus import CpuWork
from subduct_experiments.meters.syscalls import SyscallCounter
from subduct_experiments.system.process import BrokerProcess

NET_DEV = {"bytes_in": 0, "packets_in": 1, "bytes_out": 8, "packets_out": 9}
"""The columns of /proc/net/dev."""


@dataclass(frozen=True)
class CpuTimes:
    """The time of all the machine's CPUs together."""

    busy_ns: int
    """Only differences between two readings mean anything."""
    steal_ns: int

    @classmethod
    def read(cls) -> "CpuTimes":
        """Counts all time that is not idle as busy.

        A tickless kernel times idleness exactly, but only samples the rest, and samples that are
        taken at the tick can fall in step with a fixed rate.
        """
        lines = Path("/proc/stat").read_text().splitlines()
        now_ns = time.monotonic_ns()
        cpus = sum(line.startswith("cpu") for line in lines) - 1
        tick_ns = 10**9 // os.sysconf("SC_CLK_TCK")
        idle, iowait, _, _, steal = (int(field) * tick_ns for field in lines[0].split()[4:9])
        return cls(cpus * now_ns - idle - iowait, steal)

    def since(self, before: "CpuTimes", spin_ns: int = 0) -> "CpuTimes":
        """``spin_ns`` is the time in which CPUs were only kept awake, which stands for idleness."""
        # Idle time comes in steps, which can outweigh a very short run.
        busy_ns = max(0, self.busy_ns - before.busy_ns - spin_ns)
        return CpuTimes(busy_ns, self.steal_ns - before.steal_ns)


@dataclass(frozen=True)
class BrokerState:
    """What a broker reports about itself."""

    io: str | None = None
    counters: dict[str, int] = field(default_factory=dict)
    details: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Costs:
    machine: CpuTimes
    syscalls: dict[str, int] | None = None
    context_switches: int | None = None
    broker_cpu_ns: int | None = None
    broker_memory_bytes: int | None = None
    io: str | None = None
    counters: dict[str, int] = field(default_factory=dict)
    """How much each of the broker's own counters rose."""
    details: dict[str, str] = field(default_factory=dict)
    broker_host_cpu_ns: int | None = None
    """The busy time of the broker's CPUs, whoever's the work was."""
    generator_interrupt_ns: int = 0
    """How long interrupts, with the receive work that they bring, held the generator's CPU."""
    switch_began_ns: int | None = None
    switch_ended_ns: int | None = None
    programs: list[tuple[str, int, int, int, int]] = field(default_factory=list)
    """The rows of the store's table of that name."""


class Reading(NamedTuple):
    syscalls: bytes
    broker_cpu_ns: int
    cpus: CpuWork
    machine: CpuTimes


class Meters:
    """Meters the machine and a broker's processes, one for each node, whose figures are summed.

    ``syscalls`` must be watching them and their CPUs. Without it, only the machine is metered.
    """

    def __init__(
        self,
        processes: Sequence[BrokerProcess],
        syscalls: SyscallCounter | None,
        query: Callable[[], list[BrokerState]],
    ) -> None:
        """Queries the broker now, and lets that work end before the first reading."""
        self._processes, self._syscalls, self._query = processes, syscalls, query
        self._readings: list[Reading] = []
        self._states = query()
        for process in processes:
            process.wait_until_idle()

    def read(self) -> None:
        syscalls = self._syscalls.read() if self._syscalls else b""
        cpu_ns = sum(process.cpu_ns() for process in self._processes)
        cpus = self._syscalls.cpu_clocks.read() if self._syscalls else CpuWork(0, 0, 0, 0)
        self._readings.append(Reading(syscalls, cpu_ns, cpus, CpuTimes.read()))

    def costs(self) -> Costs:
        """Returns the costs between the first reading and the latest."""
        before, after, states = self._readings[0], self._readings[-1], self._query()
        if not self._syscalls:
            return Costs(after.machine.since(before.machine))
        work = CpuWork(*map(operator.sub, after.cpus, before.cpus))
        return Costs(
            machine=after.machine.since(before.machine, work.spin_ns),
            broker_host_cpu_ns=work.busy_ns,
            generator_interrupt_ns=work.generator_interrupt_ns,
            syscalls=self._syscalls.between(before.syscalls, after.syscalls),
            context_switches=self._syscalls.switches_between(before.syscalls, after.syscalls),
            broker_cpu_ns=after.broker_cpu_ns - before.broker_cpu_ns,
            broker_memory_bytes=sum(process.resident_bytes() for process in self._processes),
            io=states[0].io,
            counters=_counter_deltas(self._states, states),
            details=states[0].details,
        )


def interface_counters(pid: int, interface: str) -> dict[str, int]:
    """Returns the traffic so far on an interface in the process's network namespace."""
    for line in Path(f"/proc/{pid}/net/dev").read_text().splitlines():
        name, _, counts = line.partition(":")
        if name.strip() == interface:
            return {f"interface.{key}": int(counts.split()[at]) for key, at in NET_DEV.items()}
    return {}


def _counter_deltas(before: Sequence[BrokerState], after: Sequence[BrokerState]) -> dict[str, int]:
    deltas = collections.Counter[str]()
    for old, new in zip(before, after, strict=True):
        for name, count in new.counters.items():
            deltas[name] += count - old.counters.get(name, 0)
    return dict(deltas)
