"""The laboratory for scripts: what `subduct bench` does, a plan or a run at a time."""

import collections
import dataclasses
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from subduct.errors import SubductError
from subduct_experiments.plan.hosts import read_hosts
from subduct_experiments.plan.reader import VERSION, parse_plan, read_plan
from subduct_experiments.plan.table import PlanError, Table
from subduct_experiments.runner.bench import Bench, Result, new_bench_id
from subduct_experiments.runner.progress import Progress
from subduct_experiments.runner.records import unstored_settings
from subduct_experiments.store.writer import Store
from subduct_experiments.system.interrupts import Interrupts

__all__ = ["Lab", "Result"]


class Lab:
    """Adds runs to the result store ``out``. Its brokers live until it is closed.

    Use it from one thread, which outlives it. Bad settings raise ``subduct.errors.SubductError``.
    ``link``, ``xdp`` and ``keep_awake`` are those keys of a plan. A plan file's own come first.
    """

    def __init__(
        self,
        out: str | os.PathLike[str],
        name: str = "script",
        *,
        link: str | None = None,
        xdp: str | None = None,
        keep_awake: bool | None = None,
    ) -> None:
        given = {"link": link, "xdp": xdp, "keep_awake": keep_awake}
        self._link_keys = {key: value for key, value in given.items() if value is not None}
        read_hosts(Table(self._link_keys))  # Refuses a bad value before anything is opened.
        self._bench = Bench(Store(Path(out)), Interrupts(catch=False))
        self._name, self._bench_id = name, new_bench_id()
        self._repeats = collections.Counter[object]()
        self._settings_by_name: dict[str, list[object]] = {}
        self._is_open = True

    def run(
        self, plan: str | os.PathLike[str], *, quick: bool = False, fresh: bool = False
    ) -> Mapping[str, int]:
        """Carries out a plan file, and counts its runs by their status."""
        self._check_open()
        whole = read_plan(Path(plan), self._link_keys)
        return self._bench.run(whole.shortened() if quick else whole, fresh=fresh)

    def measure(self, variant: Mapping[str, Any], workload: Mapping[str, Any]) -> Result:
        """One run. Each mapping has the keys of that table in a plan, and may have a `name`.

        Subduct's offload mode is switched on the daemon that served the run before. All of a
        laboratory's runs form one bench, so the analysis compares them.
        """
        self._check_open()
        if not (isinstance(variant, Mapping) and isinstance(workload, Mapping)):
            raise PlanError('measure takes two mappings, such as {"broker": "nats-server"}')
        values = {
            "version": VERSION,
            **self._link_keys,
            "variants": _named(variant, variant.get("offload") or variant.get("broker")),
            "workloads": _named(workload, workload.get("kind")),
        }
        plan = parse_plan(values, json.dumps(values, default=str), self._name)
        run, *more = plan.runs()
        if more:
            raise PlanError("measure takes one value for each key: loop over the list")
        name = self._unique(run.workload.name, unstored_settings(run.workload))
        run = run.with_workload(name=name)
        unstored = run.variant.url, run.variant.switch_at_ns
        named = dataclasses.replace(run.variant, name=self._unique(run.variant.name, unstored))
        plan = dataclasses.replace(
            plan, workloads=(dataclasses.replace(run.workload, variants=(named,)),)
        )
        (run,) = plan.runs()
        runner, repeat = self._bench.prepare(plan), self._repeats[run]
        self._repeats[run] += 1
        quiet = Progress(plan, [run], None, quiet=True)
        run = dataclasses.replace(run, repeat=repeat)
        return runner.execute(run, self._bench_id, self._repeats.total(), quiet)

    def close(self) -> None:
        self._is_open = False
        self._bench.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _check_open(self) -> None:
        if not self._is_open:
            raise SubductError("this Lab is closed: open another")

    def _unique(self, name: str, settings: object) -> str:
        """Numbers a name that comes again with other settings for which the store has no column.

        Otherwise the analysis would take the two runs for repeats of one another.
        """
        known = self._settings_by_name.setdefault(name, [])
        if settings not in known:
            known.append(settings)
        return f"{name}-{known.index(settings) + 1}" if known.index(settings) else name


def _named(table: Mapping[str, Any], default: object) -> dict[str, Any]:
    settings = {key: value for key, value in table.items() if key != "name"}
    return {str(table.get("name", default)): settings}
