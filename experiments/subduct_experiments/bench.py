"""Carries out plans, run by run, into one store."""

import collections
import contextlib
import functools
import secrets
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from subduct.errors import SubductError
from subduct_experiments import machine, records
from subduct_experiments.errors import Missing, RunError
from subduct_experiments.generator.outcome import Buckets, Outcome, percentile
from subduct_experiments.hosts.site import Machines, ThisMachine
from subduct_experiments.interrupts import Interrupts
from subduct_experiments.meters.syscalls import SyscallCounter
from subduct_experiments.pinning import Pinning
from subduct_experiments.plan import Plan, Run, Variant
from subduct_experiments.progress import Progress
from subduct_experiments.scratch import scratch_folder
from subduct_experiments.stations import Stations
from subduct_experiments.store.writer import SCHEMAS, Store
from subduct_experiments.system import provenance
from subduct_experiments.testbed.loss import find_nft


@dataclass(frozen=True)
class Result:
    columns: dict[str, Any]
    """The run's row (docs/reference/results.md), with every column. None stands for null."""
    latency: Buckets = field(default_factory=list)

    def latency_ns(self, percent: float) -> int | None:
        """None if nothing was timed."""
        return percentile(self.latency, percent)


def new_bench_id() -> str:
    """They sort by time."""
    return f"{datetime.now(UTC):%Y%m%dT%H%M%S%fZ}-{secrets.token_hex(3)}"


def run_id(bench_id: str, number: int) -> str:
    return f"{bench_id}-{number:04}"


class Sitting:
    """A plan whose hosts and brokers have been looked at, and found fit."""

    def __init__(self, plan: Plan, stations: Stations, store: Store) -> None:
        self._plan, self._stations, self._store = plan, stations, store
        self.pinning = stations.site.pinning
        machine.raise_file_limit(plan)
        if any(workload.loss for workload in plan.workloads):
            find_nft()
        variants = list(dict.fromkeys(run.variant for run in plan.runs()))
        environment, self._versions = stations.site.survey(variants)
        self._code = provenance.code_in(environment)
        self._hosts = {key: value for key, value in environment.items() if key not in self._code}
        if all(isinstance(version, Missing) for version in self._versions.values()):
            raise SubductError(self._versions[variants[0]])

    def differences(self, row: dict[str, Any]) -> list[str]:
        """In what an earlier run is not known to be like the next, mostly by environment key."""
        variant = next((each for each in self._versions if each.name == row["variant"]), None)
        ours, theirs = self._environment(variant), dict(row["environment"])
        keys = {*ours, *machine.GO_SETTINGS, *provenance.KEYS}
        if variant and row["status"] == "ok":
            if variant.url and variant.broker == "subduct":
                return [f"the code behind the URL of {variant.name}"]
            if not variant.url:
                ours["broker_version"] = str(self._versions[variant])
                keys.add("broker_version")
        return [key for key in keys if ours.get(key) != theirs.get(key)]

    def carry_out(self, run: Run, bench_id: str, number: int, progress: Progress) -> Result:
        row: dict[str, Any] = dict.fromkeys(SCHEMAS["runs"].names)
        row |= {"run_id": run_id(bench_id, number), "bench_id": bench_id}
        row |= records.asked(self._plan, run)
        version = self._versions[run.variant]
        progress.starting(number, run)
        if isinstance(version, Missing):
            progress.skipped(run, version)
            return self._without_figures(row, "skipped", version, self._environment(run.variant))
        about_broker = {"broker_version": version}
        try:
            self._code = self._stations.current_code()
            with self.pinning.as_generator() if self.pinning else contextlib.nullcontext():
                measured = self._stations.measure(run)
        except RunError as error:
            environment = self._environment(run.variant) | about_broker
            result = self._without_figures(row, "failed", error, environment)
            progress.failed(run, error)
            return result
        columns = row | records.measured(run, measured)
        columns["environment"] = (
            self._environment(run.variant) | about_broker | measured.environment
        )
        self._store.add(columns, records.tables(measured), records.exports(measured))
        progress.finished(run, measured)
        if not isinstance(measured.outcome, Outcome):
            return Result(columns)
        measured.outcome.close()
        return Result(columns, measured.outcome.latency)

    def _environment(self, variant: Variant | None) -> dict[str, str]:
        environment = self._hosts | self._code
        if variant and variant.url:  # That server has programs of its own, or none.
            del environment["bpf_hash"]
        return environment

    def _without_figures(
        self, row: dict[str, Any], status: str, why: Exception, environment: dict[str, str]
    ) -> Result:
        columns = row | {"status": status, "error": str(why), "environment": environment}
        self._store.add(columns)
        return Result(columns)


class Bench(contextlib.ExitStack):
    """Holds the store and the brokers until it is closed."""

    def __init__(self, store: Store, interrupts: Interrupts) -> None:
        super().__init__()
        self._store, self._interrupts = store, interrupts
        self._scratch = self.enter_context(scratch_folder())
        self._counter = functools.cache(self._open_counter)
        self._stations: dict[object, Stations] = {}
        self._is_writing = False

    def sit(self, plan: Plan) -> Sitting:
        pinning = None if plan.hosts.clients else Pinning.choose(plan)
        key = plan.hosts, pinning
        if key not in self._stations:
            self._close_stations()
            site = (
                ThisMachine(plan.hosts, pinning, self._scratch, self._counter)
                if pinning
                else Machines(plan.hosts)
            )
            self._stations[key] = Stations(site, self._scratch, self._interrupts)
        sitting = Sitting(plan, self._stations[key], self._store)
        if not self._is_writing:
            self.enter_context(self._store.writing())
            self._is_writing = True
        return sitting

    def run(self, plan: Plan, *, fresh: bool = False) -> collections.Counter[str]:
        """Goes on with the plan's last bench if that was cut short. Counts the runs by status."""
        sitting, runs = self.sit(plan), plan.runs()
        earlier = [] if fresh else self._store.latest_bench(plan.name, plan.text)
        is_finished = len(earlier) >= len(runs)
        unlike = [] if is_finished else sorted(set().union(*map(sitting.differences, earlier)))
        if is_finished or unlike:
            earlier = []
        bench_id = earlier[0]["bench_id"] if earlier else new_bench_id()
        statuses = {row["run_id"]: row["status"] for row in earlier}
        left = {n: run for n, run in enumerate(runs, 1) if run_id(bench_id, n) not in statuses}
        counts = collections.Counter(statuses.values())
        with contextlib.closing(Progress(plan, list(left.values()), sitting.pinning)) as progress:
            if unlike:
                progress.not_resumed(unlike)
            for number, run in left.items():
                counts[sitting.carry_out(run, bench_id, number, progress).columns["status"]] += 1
        return counts

    def __exit__(self, *details: Any) -> bool | None:
        self.callback(self._close_stations)
        return super().__exit__(*details)

    def _open_counter(self) -> SyscallCounter:
        return self.enter_context(contextlib.closing(SyscallCounter()))

    def _close_stations(self) -> None:
        while self._stations:
            self._stations.popitem()[1].close()
