"""What a run yields, and the meters that are read around its window."""

import collections
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from subduct_experiments.drivers.driver import BrokerState, Driver
from subduct_experiments.generator.outcome import Outcome
from subduct_experiments.machine import CpuTimes
from subduct_experiments.meters.syscalls import SyscallCounter
from subduct_experiments.system.process import BrokerProcess


@dataclass(frozen=True)
class Footprint:
    """The outcome of a memory run."""

    duration_ns: int
    memory_before_bytes: int
    memory_held_bytes: int
    memory_after_bytes: int
    startup_ns: int


@dataclass(frozen=True)
class Costs:
    machine: CpuTimes
    syscalls: dict[str, int] | None = None
    context_switches: int | None = None
    broker_cpu_ns: int | None = None
    broker_memory_bytes: int | None = None
    io: str | None = None
    counters: dict[str, int] = field(default_factory=dict)
    """The rise in the broker's own."""
    details: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Step:
    """One rate that a search tried."""

    rate: int
    latency_ns: int | None
    lost: int | None
    verdict: str


@dataclass(frozen=True)
class Measurement:
    outcome: Outcome | Footprint
    costs: Costs
    environment: dict[str, str]
    found_rate: int | None = None
    steps: list[Step] = field(default_factory=list)


@dataclass(frozen=True)
class Reading:
    syscalls: bytes
    broker_cpu_ns: int
    machine: CpuTimes


class Node(NamedTuple):
    driver: Driver
    process: BrokerProcess


class Meters:
    """Each figure is the sum over the nodes."""

    def __init__(self, nodes: Sequence[Node], counter: SyscallCounter) -> None:
        """Queries the broker, and lets that work end before the window opens."""
        self._nodes, self._counter = nodes, counter
        self._states = [node.driver.state() for node in nodes]
        for node in nodes:
            node.process.wait_until_at_rest()

    def read(self) -> Reading:
        syscalls = self._counter.read()
        cpu_ns = sum(node.process.cpu_ns() for node in self._nodes)
        return Reading(syscalls, cpu_ns, CpuTimes.read())

    def costs(self, before: Reading, after: Reading) -> Costs:
        states = [node.driver.state() for node in self._nodes]
        return Costs(
            syscalls=self._counter.between(before.syscalls, after.syscalls),
            context_switches=self._counter.switches_between(before.syscalls, after.syscalls),
            broker_memory_bytes=sum(node.process.resident_bytes() for node in self._nodes),
            details=states[0].details,
            io=states[0].io,
            counters=_rise(self._states, states),
            broker_cpu_ns=after.broker_cpu_ns - before.broker_cpu_ns,
            machine=after.machine.since(before.machine),
        )


def _rise(before: Sequence[BrokerState], after: Sequence[BrokerState]) -> dict[str, int]:
    rise = collections.Counter[str]()
    for old, new in zip(before, after, strict=True):
        rise.update(
            {name: count - old.counters.get(name, 0) for name, count in new.counters.items()}
        )
    return dict(rise)
