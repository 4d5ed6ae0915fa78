"""Which CPUs the generator and the broker get."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from subduct.errors import SubductError
from subduct_experiments.plan.runs import Plan, Run
from subduct_experiments.testbed.link import Link


@dataclass(frozen=True)
class Pinning:
    generator: int
    broker: tuple[int, ...]
    allowed: tuple[int, ...]

    @classmethod
    def choose(cls, plan: Plan) -> "Pinning":
        """Follows the plan. Where it is silent, each side gets one CPU, on a core of its own."""
        allowed = sorted(os.sched_getaffinity(0))
        if len(allowed) < 2:
            raise SubductError("the generator and the broker need a CPU each: use two or more")
        generator, broker = plan.generator_cpu, plan.broker_cpus
        for key, cpus in (("generator", [generator]), ("broker", broker or ())):
            if wrong := set(cpus) - {None, *allowed}:
                raise SubductError(f"pinning.{key}: CPU {wrong.pop()} is not among {allowed}")
        if broker is None:
            broker = (_best_free_cpu(allowed, [] if generator is None else [generator]),)
        if len(broker) == len(allowed):
            raise SubductError("pinning.broker: leave one CPU for the generator")
        for run in plan.runs():
            if run.workload.kind == "core_only" and run.variant.workers > len(allowed):
                raise SubductError(
                    f"variants.{run.variant.name}.workers: in a core_only run each needs a CPU: "
                    f"use at most {len(allowed)}"
                )
        if generator is None:
            generator = _best_free_cpu(allowed, list(broker))
        return cls(generator, broker, tuple(allowed))

    @classmethod
    def for_named_testbed(cls) -> "Pinning":
        """Chooses as for a plan that is silent."""
        allowed = sorted(os.sched_getaffinity(0))
        if len(allowed) < 2:
            raise SubductError("a nic link needs two CPUs: use more, or --link veth")
        broker = _best_free_cpu(allowed, [])
        return cls(_best_free_cpu(allowed, [broker]), (broker,), tuple(allowed))

    def broker_cpus(self, run: Run) -> tuple[int, ...]:
        if run.workload.kind != "core_only":
            return self.broker if run.variant.pinned else self.allowed
        # No generator runs, so the workers may spread beyond the broker's CPUs.
        cpus = list(self.broker[: run.variant.workers])
        while len(cpus) < run.variant.workers:
            cpus.append(_best_free_cpu(list(self.allowed), cpus))
        return tuple(cpus)

    @property
    def generator_cpus(self) -> tuple[int, ...]:
        """The CPUs over which several groups of clients are spread."""
        return self.generator, *(c for c in self.allowed if c not in (self.generator, *self.broker))

    def nic_link(self, groups: int, *, pinned: bool = True, native_xdp: bool = False) -> Link:
        """Each group receives on the CPU that it runs on, and the broker on its own.

        An unpinned broker receives on every CPU that no group has. On a group's CPU, some flows
        would be received inside the sender's call, as on a plain veth.
        """
        free = self.generator_cpus
        clients = tuple(free[number % len(free)] for number in range(groups))
        broker = self.broker if pinned else tuple(c for c in self.allowed if c not in clients)
        return Link(broker, clients, native_xdp)

    def oversubscribed(self, plan: Plan) -> list[str]:
        """Names the variants with more workers than CPUs, which would seem to scale poorly."""
        runs = (run for run in plan.runs() if run.variant.workers > len(self.broker_cpus(run)))
        return sorted({run.variant.name for run in runs})

    def describe(self, run: Run) -> str:
        cpus = ",".join(map(str, self.broker_cpus(run)))
        if run.workload.kind == "core_only":
            return f"no generator, a worker on each of {cpus}"
        if not run.variant.is_started:
            return f"generator on CPU {self.generator}"
        if run.variant.pinned:
            return str(self)
        return f"generator on CPU {self.generator}, broker unpinned on {cpus}"

    def __str__(self) -> str:
        return f"generator on CPU {self.generator}, broker on {','.join(map(str, self.broker))}"

    @contextlib.contextmanager
    def as_generator(self) -> Iterator[None]:
        before = os.sched_getaffinity(0)
        os.sched_setaffinity(0, [self.generator])
        try:
            yield
        finally:
            os.sched_setaffinity(0, before)


def _core(cpu: int) -> str:
    path = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
    return path.read_text() if path.exists() else str(cpu)


def _best_free_cpu(allowed: list[int], taken: list[int]) -> int:
    """Prefers a CPU on a core of its own, and then the last, since interrupts favour the first."""
    cores = {_core(cpu) for cpu in taken}
    return max(set(allowed) - set(taken), key=lambda cpu: (_core(cpu) not in cores, cpu))
