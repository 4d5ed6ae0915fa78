"""Collects the tidy tables on the driver as Arrow tables, and builds the results from them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import fields
from typing import TYPE_CHECKING, Any, TypeVar

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.pandas.types import to_arrow_schema

from subduct_spark.model import profile, results
from subduct_spark.model.modes import display_order
from subduct_spark.model.results import Bench, Case, ExcludedRun, Load, Point, Ratio, Second, Skip
from subduct_spark.pipeline import Analysis
from subduct_spark.runtime.execution import interpreted
from subduct_spark.store.schema import Workload
from subduct_spark.traces import TraceProfile
from subduct_spark.transforms.runs import LABELS, LOAD

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

_Result = TypeVar("_Result", bound="DataclassInstance")
_Row = dict[str, Any]


def collect_tables(analysis: Analysis | TraceProfile) -> dict[str, pa.Table]:
    frames = {name: frame for name, frame in analysis._asdict().items() if name != "labelled"}
    # Only a trace's tables are still to be computed from large ones.
    is_small = isinstance(analysis, Analysis)
    mode = interpreted(analysis[0].sparkSession) if is_small else nullcontext()
    with mode, ThreadPoolExecutor(3) as pool:
        return dict(zip(frames, pool.map(collect_table, frames.values()), strict=True))


def collect_table(frame: DataFrame) -> pa.Table:
    """Sorts the rows, as Spark's order can vary. `toArrow` would spend seconds loading classes."""
    rows = [row.asDict() for row in frame.collect()]
    first = [name for name in (*LABELS[1:], "case_id") if name in frame.columns]
    order = first + [name for name in frame.columns if name not in first]
    return pa.Table.from_pylist(_sorted(rows, order), to_arrow_schema(frame.schema))


def build_benches(tables: Mapping[str, pa.Table]) -> list[Bench]:
    """Everything that the tables and plots show, newest bench first."""
    loads = _loads(tables)
    set_apart = _grouped(tables["set_apart"], "bench_id", "set_apart")
    settings = _grouped(tables["environments"], "bench_id")
    crossovers = _grouped(tables["crossovers"], "bench_id")
    benches = [
        _build(
            Bench,
            row,
            loads=loads[row["bench_id"]],
            failures=list(map(_excluded_run, set_apart[row["bench_id"], "failed"])),
            bound_runs=list(map(_excluded_run, set_apart[row["bench_id"], "generator-bound"])),
            skips=_skips(set_apart[row["bench_id"], "skipped"]),
            environment=[_build(results.Setting, each) for each in settings[row["bench_id"],]],
            crossovers=[_build(results.Crossover, each) for each in crossovers[row["bench_id"],]],
        )
        for row in tables["benches"].to_pylist()
    ]
    return sorted(benches, key=lambda bench: -bench.started_at_ms)


def build_profile(name: str, tables: Mapping[str, pa.Table]) -> profile.Profile:
    def rows(kind: type[_Result], table: str) -> list[_Result]:
        return [_build(kind, row) for row in tables[table].to_pylist()]

    def busiest(groups: list[_Row]) -> list[profile.Group]:
        return sorted((_build(profile.Group, row) for row in groups), key=lambda x: -x.messages)

    prefixes = _grouped(tables["prefixes"], "tokens")
    return _build(
        profile.Profile,
        tables["trace"].to_pylist()[0],
        name=name,
        busiest_subjects=busiest(tables["subjects"].to_pylist()),
        busiest_prefixes={tokens: busiest(groups) for (tokens,), groups in prefixes.items()},
        popularity=rows(profile.Popularity, "popularity"),
        sizes=rows(profile.Size, "sizes"),
        rates=rows(profile.Rate, "rates"),
        bursts=rows(profile.Burst, "bursts"),
    )


def build_changes(table: pa.Table) -> list[results.Change]:
    rows = table.to_pylist()
    return [_build(results.Change, row, settings=_build(Workload, row)) for row in rows]


def _loads(tables: Mapping[str, pa.Table]) -> dict[str, list[Load]]:
    cases = _cases(tables)
    ratios = _grouped(tables["ratios"], "load_id")
    rankings = _grouped(tables["rankings"], "load_id")
    by_load = _grouped(tables["cases"], "load_id")
    loads = defaultdict(list)
    for row in _sorted((rows[0] for rows in by_load.values()), ("kind", *LOAD)):
        pairs = ratios[row["load_id"],]
        own = (cases[each["case_id"]] for each in by_load[row["load_id"],])
        load = _build(
            Load,
            row,
            cases=sorted(own, key=display_order),
            ratios=[_build(Ratio, pair) for pair in pairs if pair["usual"]],
            chosen_ratios=[_build(Ratio, pair) for pair in pairs if pair["chosen"]],
            rankings=[_build(Ratio, x) for x in _sorted(rankings[row["load_id"],], ["place"])],
        )
        loads[row["bench_id"]].append(load)
    return loads


def _cases(tables: Mapping[str, pa.Table]) -> dict[str, Case]:
    points = _grouped(tables["percentiles"], "case_id", "corrected")
    timeline, syscalls, fallbacks, estimates, programs = (
        _grouped(tables[name], "case_id")
        for name in ("timeline", "syscalls", "fallbacks", "estimates", "programs")
    )

    def case(row: _Row, case_id: str) -> Case:
        repeated = [each for each in estimates[case_id,] if each["log_mean"] is not None]
        return _build(
            Case,
            row,
            curve=_curve(points[case_id, False]),
            corrected_curve=_curve(points[case_id, True]),
            syscall_counts={each["name"]: each["count"] for each in syscalls[case_id,]},
            fallback_counts={each["name"]: each["count"] for each in fallbacks[case_id,]},
            timeline=[
                Second(*(each[key] for key in Second._fields)) for each in timeline[case_id,]
            ],
            programs=[_build(results.Program, each) for each in programs[case_id,]],
            ranges={each["metric"]: (each["least"], each["most"]) for each in repeated},
        )

    return {row["case_id"]: case(row, row["case_id"]) for row in tables["cases"].to_pylist()}


def _curve(rows: list[_Row]) -> list[Point]:
    """Ends at the last sample. Beyond it the curve would be flat, as if the tail ended there."""
    return [
        Point(row["percentile"], row["value_ns"], row["few_samples"])
        for row in rows
        if (100 - row["percentile"]) * row["samples"] >= 99.999
    ]


def _excluded_run(row: _Row) -> ExcludedRun:
    return _build(ExcludedRun, row, settings=_build(Workload, row))


def _skips(rows: list[_Row]) -> list[Skip]:
    runs = Counter((row["variant"], row["error"]) for row in rows)
    return [Skip(variant, reason, count) for (variant, reason), count in runs.items()]


def _sorted(rows: Iterable[_Row], columns: Iterable[str]) -> list[_Row]:
    names = list(columns)
    return sorted(rows, key=lambda row: [(row[name] is not None, row[name]) for name in names])


def _grouped(table: pa.Table, *keys: str) -> dict[tuple[Any, ...], list[_Row]]:
    groups = defaultdict(list)
    for row in table.to_pylist():
        groups[tuple(row[key] for key in keys)].append(row)
    return groups


def _build(kind: type[_Result], row: _Row, **parts: Any) -> _Result:
    values = row | parts
    return kind(**{field.name: values[field.name] for field in fields(kind)})
