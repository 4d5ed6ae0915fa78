"""Carries out plans, run by run, into one store."""

import collections
import contextlib
import dataclasses
import functools
import secrets
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from subduct.errors import SubductError
from subduct_experiments.errors import Missing, RunError
from subduct_experiments.generator.recording.outcome import Outcome
from subduct_experiments.meters.syscalls import SyscallCounter
from subduct_experiments.plan.runs import Plan, Run
from subduct_experiments.plan.variant import Variant
from subduct_experiments.runner import records
from subduct_experiments.runner.memory import raise_file_limit
from subduct_experiments.runner.pinning import Pinning
from subduct_experiments.runner.placement import DeploymentPool, LocalPlacement, RemotePlacement
from subduct_experiments.runner.progress import Progress, activity, headline, printing_activity
from subduct_experiments.store.buckets import Buckets, percentile
from subduct_experiments.store.writer import SCHEMAS, Store
from subduct_experiments.system import provenance
from subduct_experiments.system.interrupts import Interrupts
from subduct_experiments.system.temp_folder import temp_folder
from subduct_experiments.testbed.loss import find_nft
from subduct_kernel.errors import KernelError
from subduct_kernel.loader.source import Source


@dataclass(frozen=True)
class Result:
    columns: dict[str, Any]
    """The run's row in the store, with every column. None stands for null."""
    latency: Buckets = field(default_factory=list)

    def latency_ns(self, percent: float) -> int | None:
        """Returns the percentile, or None if nothing was timed."""
        return percentile(self.latency, percent)


def new_bench_id() -> str:
    """Returns an id that sorts by time."""
    return f"{datetime.now(UTC):%Y%m%dT%H%M%S%fZ}-{secrets.token_hex(3)}"


def run_id(bench_id: str, number: int) -> str:
    return f"{bench_id}-{number:04}"


class PlanRunner:
    """Checks a plan's hosts and brokers when it is made, and then executes single runs."""

    def __init__(
        self, plan: Plan, pool: DeploymentPool, store: Store, sources: dict[Path, Source]
    ) -> None:
        """``sources`` has each folder of BPF source as the pool's brokers were given it."""
        self._plan, self._pool, self._store, self._sources = plan, pool, store, sources
        self.pinning = pool.placement.pinning
        raise_file_limit(plan)
        if any(workload.loss for workload in plan.workloads):
            find_nft()
        variants = list(dict.fromkeys(run.variant for run in plan.runs()))
        environment, self._versions = pool.placement.inspect(variants)
        self._code = provenance.code_keys_of(environment)
        self._hosts = {key: value for key, value in environment.items() if key not in self._code}
        if all(isinstance(version, Missing) for version in self._versions.values()):
            raise SubductError(self._versions[variants[0]])

    def differences(self, row: dict[str, Any]) -> list[str]:
        """Returns what may differ between a stored run and one made now, mostly as their keys.

        An unfinished bench is resumed only if nothing does.
        """
        variant = next((each for each in self._versions if each.name == row["variant"]), None)
        with contextlib.suppress(RunError):  # It then has no hash, and so differs.
            variant = variant and self._with_bpf_source(variant)
        ours, theirs = self._environment(variant), dict(row["environment"])
        keys = {*ours, *provenance.GO_SETTINGS, *provenance.KEYS}
        if variant and row["status"] == "ok":
            if variant.url and variant.broker == "subduct":
                return [f"the code behind the URL of {variant.name}"]
            if not variant.url:
                ours["broker_version"] = str(
                    self._versions[dataclasses.replace(variant, bpf_source=None)]
                )
                keys.add("broker_version")
        return [key for key in keys if ours.get(key) != theirs.get(key)]

    def execute(self, run: Run, bench_id: str, number: int, progress: Progress) -> Result:
        """Measures the run and stores it, also if it fails or is skipped."""
        row: dict[str, Any] = dict.fromkeys(SCHEMAS["runs"].names)
        row |= {"run_id": run_id(bench_id, number), "bench_id": bench_id}
        row |= records.settings(self._plan, run)
        version = self._versions[run.variant]
        progress.starting(number, run)
        if isinstance(version, Missing):
            progress.ended(number, run, f"SKIPPED: {version}")
            return self._store_unmeasured(row, "skipped", version, self._environment(run.variant))
        about_broker = {"broker_version": version}
        try:
            self._code = self._pool.current_code()
            run = dataclasses.replace(run, variant=self._with_bpf_source(run.variant))
            pinned = self.pinning.as_generator() if self.pinning else contextlib.nullcontext()
            with pinned, progress.showing_activity():
                measured = self._pool.measure(run)
        except RunError as error:
            environment = self._environment(run.variant) | about_broker
            result = self._store_unmeasured(row, "failed", error, environment)
            progress.ended(number, run, f"FAILED: {error}")
            return result
        columns = row | records.figures(self._plan, run, measured)
        columns["environment"] = (
            self._environment(run.variant) | about_broker | measured.environment
        )
        self._store.add(columns, records.tables(measured), records.exports(measured))
        progress.ended(number, run, headline(self._plan, run, measured))
        if not isinstance(measured.outcome, Outcome):
            return Result(columns)
        measured.outcome.close()
        return Result(columns, measured.outcome.latency)

    def _with_bpf_source(self, variant: Variant) -> Variant:
        """Reads the variant's own BPF source, and ends the brokers if that was edited."""
        try:
            variant = variant.with_bpf_source()
        except KernelError as error:
            raise RunError(error) from None
        if source := variant.bpf_source:
            if self._sources.get(source.folder, source) != source:
                self._pool.close()
            self._sources[source.folder] = source
        return variant

    def _environment(self, variant: Variant | None) -> dict[str, str]:
        environment = self._hosts | self._code
        if variant and variant.bpf_source:
            environment["bpf_hash"] = provenance.bpf_hash(variant.bpf_source)
        elif variant and (variant.url or variant.bpf):  # It does not run the shipped programs.
            del environment["bpf_hash"]
        return environment

    def _store_unmeasured(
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
        self._temp_root = self.enter_context(temp_folder())
        self._syscalls = functools.cache(self._open_syscall_counter)
        self._pool: DeploymentPool | None = None
        self._sources: dict[Path, Source] = {}
        self._is_writing = False

    def prepare(self, plan: Plan) -> PlanRunner:
        """Keeps the previous plan's brokers if this plan has the same hosts and pinning."""
        pinning = None if plan.hosts.clients else Pinning.choose(plan)
        placement = (
            LocalPlacement(plan.hosts, pinning, self._temp_root, self._syscalls)
            if pinning
            else RemotePlacement(plan.hosts.broker, plan.hosts.clients)
        )
        if not self._pool or self._pool.placement != placement:
            self._close_pool()
            self._pool = DeploymentPool(placement, self._temp_root, self._interrupts)
        if plan.hosts.clients:
            activity.info("Checking the hosts")
        runner = PlanRunner(plan, self._pool, self._store, self._sources)
        if not self._is_writing:
            self.enter_context(self._store.writing())
            self._is_writing = True
        return runner

    def run(self, plan: Plan, *, fresh: bool = False) -> collections.Counter[str]:
        """Runs the plan, or resumes its last bench if that was cut short. Counts runs by status."""
        with printing_activity():
            runner, runs = self.prepare(plan), plan.runs()
        earlier = [] if fresh else self._store.latest_bench(plan.name, plan.text)
        is_finished = len(earlier) >= len(runs)
        differences = [] if is_finished else sorted(set().union(*map(runner.differences, earlier)))
        if is_finished or differences:
            earlier = []
        bench_id = earlier[0]["bench_id"] if earlier else new_bench_id()
        statuses = {row["run_id"]: row["status"] for row in earlier}
        left = {n: run for n, run in enumerate(runs, 1) if run_id(bench_id, n) not in statuses}
        counts = collections.Counter(statuses.values())
        with contextlib.closing(Progress(plan, list(left.values()), runner.pinning)) as progress:
            if differences:
                progress.not_resumed(differences)
            for number, run in left.items():
                counts[runner.execute(run, bench_id, number, progress).columns["status"]] += 1
        return counts

    def __exit__(self, *details: Any) -> bool | None:
        self.callback(self._close_pool)
        return super().__exit__(*details)

    def _open_syscall_counter(self) -> SyscallCounter:
        activity.info("Loading the meters")
        return self.enter_context(contextlib.closing(SyscallCounter()))

    def _close_pool(self) -> None:
        if self._pool:
            self._pool.close()
