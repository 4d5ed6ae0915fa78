"""A plan, and the runs that it makes: one for each workload, variant, fan-out and repeat."""

import dataclasses
import itertools
import zlib
from dataclasses import dataclass
from typing import Any

from subduct_experiments.plan.hosts import Hosts
from subduct_experiments.plan.variant import Variant
from subduct_experiments.plan.workload import Workload

TYPICAL_SEARCH_STEPS = 10  # For estimates of a plan's time.


@dataclass(frozen=True)
class Run:
    workload: Workload
    variant: Variant
    fanout: int
    repeat: int

    @property
    def transport(self) -> str:
        return "none" if self.workload.kind == "core_only" else self.variant.transport

    @property
    def batch(self) -> int:
        return self.workload.batch if self.variant.transport == "datagram" else 1

    @property
    def answers(self) -> int:
        """How many answers a request brings to its one inbox, or 1 if there are no requests."""
        return self.fanout if self.workload.is_answered else 1

    @property
    def seed(self) -> int:
        """For all that is random. The variants of one repeat get the same traffic."""
        return zlib.crc32(b"%b %d" % (self.workload.prefix, self.repeat)) << 16

    @property
    def load_ns(self) -> int:
        workload = self.workload
        idle_ns = workload.drain_ns if workload.kind == "memory" else 0
        steps = TYPICAL_SEARCH_STEPS if workload.kind == "search" else 1
        return (workload.warmup_ns + workload.duration_ns) * steps + idle_ns

    def with_workload(self, **changes: Any) -> "Run":
        return dataclasses.replace(self, workload=dataclasses.replace(self.workload, **changes))


@dataclass(frozen=True)
class Plan:
    name: str
    text: str
    repeats: int
    workloads: tuple[Workload, ...]
    generator_cpu: int | None
    broker_cpus: tuple[int, ...] | None
    hosts: Hosts

    def shortened(self) -> "Plan":
        """Returns the plan as --quick runs it, under a name that marks its figures as quick."""
        workloads = tuple(workload.shortened() for workload in self.workloads)
        return dataclasses.replace(
            self, name=f"{self.name} (quick)", repeats=1, workloads=workloads
        )

    def runs(self) -> list[Run]:
        """Returns the runs in order. Those to be compared are neighbours.

        Each repeat starts at a later variant, so that neither a drift of the machine nor the place
        in the order favours a variant.
        """
        runs = []
        for repeat, workload in itertools.product(range(self.repeats), self.workloads):
            start = repeat * max(1, len(workload.variants) // self.repeats) % len(workload.variants)
            order = workload.variants[start:] + workload.variants[:start]
            for fanout, variant in itertools.product(workload.fanouts, order):
                runs.append(Run(workload, variant, fanout, repeat))
        return runs
