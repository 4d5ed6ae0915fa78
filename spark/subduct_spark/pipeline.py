"""Runs the transforms in order, from the tables of a store to the tidy tables of the analysis."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as f

from subduct_spark import transforms as t
from subduct_spark.errors import AnalysisError
from subduct_spark.read import Tables


class Analysis(NamedTuple):
    """The tidy tables (docs/reference/report.md), all small. Only `labelled` is not written out."""

    labelled: DataFrame
    benches: DataFrame
    environments: DataFrame
    runs: DataFrame
    set_apart: DataFrame
    cases: DataFrame
    percentiles: DataFrame
    timeline: DataFrame
    syscalls: DataFrame
    fallbacks: DataFrame
    estimates: DataFrame
    ratios: DataFrame
    crossovers: DataFrame
    programs: DataFrame


def analyse(tables: Tables, baseline: str | None = None) -> Analysis:
    """`baseline` names a variant to which every other gets a ratio, besides the usual ones."""
    labelled = _checkpoint(t.label_runs(tables.runs.coalesce(1)))
    measured = t.measured_runs(labelled)
    if baseline is not None:
        _check_baseline(measured, baseline)
    histograms = t.both_histograms(tables.latency, tables.corrected)
    # Planning takes most of a small store's time, and one plan keeps only one core busy.
    with ThreadPoolExecutor(1) as pool:
        apart = tables.flows, tables.flow_latency, tables.programs
        separate = pool.submit(lambda: _checkpoint(t.separate_figures(*apart, measured)))

        def completed(figures: DataFrame, key: str) -> DataFrame:
            own = f.broadcast(separate.result().withColumnRenamed("id", key))
            return _checkpoint(figures.join(own, key, "left"))

        runs = pool.submit(lambda: completed(t.run_figures(labelled, histograms), "run_id"))
        percentiles = _checkpoint(t.case_percentiles(histograms, measured))
        cases = completed(t.summary(measured, percentiles), "case_id")
        estimates = _checkpoint(t.estimates(cases, runs.result()))
    ratios = _checkpoint(t.ratios(estimates, baseline))
    return Analysis(
        labelled=labelled,
        benches=t.benches(labelled),
        environments=t.environments(labelled),
        runs=runs.result(),
        set_apart=t.set_apart_runs(labelled),
        cases=cases,
        percentiles=t.with_labels(percentiles, cases),
        timeline=t.with_labels(t.latency_over_time(tables.seconds, measured), cases),
        syscalls=t.with_labels(t.syscalls_by_name(tables.syscalls, measured), cases),
        fallbacks=t.with_labels(t.fallbacks_by_reason(tables.counters, measured), cases),
        estimates=estimates,
        ratios=ratios,
        crossovers=t.crossovers(ratios),
        programs=t.with_labels(t.program_times(tables.programs, measured), cases),
    )


def compare(
    new: Analysis, old: Analysis, tolerance: float = 0, across_machines: bool = False
) -> DataFrame:
    """Compares the analyses of two stores, and returns the table `changes`."""
    new_side, old_side = (t.latest(side.estimates, side.labelled) for side in (new, old))
    pairs = _checkpoint(t.pair_up(new_side, old_side, across_machines))
    return t.changes(pairs, pairs.where("verdict IS NULL").count(), tolerance)


def _checkpoint(frame: DataFrame) -> DataFrame:
    """A checkpoint, unlike a cache, also cuts the plan. In one partition, it needs no shuffle."""
    return frame.localCheckpoint().coalesce(1)


def _check_baseline(measured: DataFrame, baseline: str) -> None:
    variants = sorted(row.variant for row in measured.select("variant").distinct().collect())
    if baseline not in variants:
        raise AnalysisError(
            f"no variant called {baseline} has figures; "
            f"the baseline can be: {', '.join(variants) or 'none, as no run succeeded'}"
        )
