"""Runs the transforms in order, from the tables of a store to the tidy tables of the analysis."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as f

from subduct_spark import transforms as t
from subduct_spark.errors import AnalysisError
from subduct_spark.read import Tables
from subduct_spark.runtime.execution import checkpoint, interpreted
from subduct_spark.store.schema import HISTOGRAM_TABLES
from subduct_spark.transforms import selection
from subduct_spark.transforms.latency import by_second, with_real_samples
from subduct_spark.transforms.ratios import to_baselines
from subduct_spark.transforms.summary import with_run_percentiles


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
    rankings: DataFrame


def analyse(tables: Tables, baseline: str | None = None) -> Analysis:
    """`baseline` names a variant to which every other gets a ratio, besides the usual ones."""
    spark = tables.runs.sparkSession
    with interpreted(spark):
        labelled = checkpoint(t.label_runs(tables.runs.coalesce(1)))
        measured = t.measured_runs(labelled)
        if baseline is not None:
            _check_baseline(measured, baseline)
    found = _all_percentiles(tables, labelled)

    def percentiles_of(key: str, where: str) -> DataFrame:
        return found.where(where).selectExpr(
            "*", f"id AS {key}", "table = 'corrected' AS corrected"
        )

    whole = "table IN ('latency', 'corrected')"
    # One query keeps only one core busy, so independent ones run side by side.
    with interpreted(spark), ThreadPoolExecutor(1) as pool:
        apart = tables.flows, found.where("table = 'flow_latency'"), tables.programs
        separate = pool.submit(lambda: checkpoint(t.separate_figures(*apart, measured)))

        def completed(figures: DataFrame, key: str) -> DataFrame:
            own = f.broadcast(separate.result().withColumnRenamed("id", key))
            return checkpoint(figures.join(own, key, "left"))

        of_runs = percentiles_of("run_id", f"{whole} AND NOT is_case")
        runs = pool.submit(lambda: completed(with_run_percentiles(labelled, of_runs), "run_id"))
        percentiles = with_real_samples(percentiles_of("case_id", f"{whole} AND is_case"))
        cases = completed(t.summary(measured, percentiles), "case_id")
        estimates = checkpoint(t.estimates(cases, runs.result()))
        compared = checkpoint(t.comparisons(estimates, baseline))
    ratios = to_baselines(compared)
    return Analysis(
        labelled=labelled,
        benches=t.benches(labelled),
        environments=t.environments(labelled),
        runs=runs.result(),
        set_apart=t.set_apart_runs(labelled),
        cases=cases,
        percentiles=t.with_labels(percentiles, cases),
        timeline=t.with_labels(by_second(percentiles_of("case_id", "table = 'seconds'")), cases),
        syscalls=t.with_labels(t.syscalls_by_name(tables.syscalls, measured), cases),
        fallbacks=t.with_labels(t.fallbacks_by_reason(tables.counters, measured), cases),
        estimates=estimates,
        ratios=ratios,
        crossovers=t.crossovers(ratios),
        programs=t.with_labels(t.program_times(tables.programs, measured), cases),
        rankings=t.rankings(compared),
    )


def _all_percentiles(tables: Tables, labelled: DataFrame) -> DataFrame:
    """These are the only queries of the analysis that grow with the histograms."""
    histograms = {name: getattr(tables, name) for name in HISTOGRAM_TABLES}
    pooled = selection.pooled_bins(tables.bins, labelled)
    located = checkpoint(selection.locate_percentiles(pooled))
    return checkpoint(selection.select_percentiles(histograms, pooled, located))


def compare(
    new: Analysis, old: Analysis, tolerance: float = 0, across_machines: bool = False
) -> DataFrame:
    """Compares the analyses of two stores, and returns the table `changes`."""
    new_side, old_side = (t.latest(side.estimates, side.labelled) for side in (new, old))
    with interpreted(new.cases.sparkSession):
        pairs = checkpoint(t.pair_up(new_side, old_side, across_machines))
        return t.changes(pairs, pairs.where("verdict IS NULL").count(), tolerance)


def _check_baseline(measured: DataFrame, baseline: str) -> None:
    variants = sorted(row.variant for row in measured.select("variant").distinct().collect())
    if baseline not in variants:
        raise AnalysisError(
            f"no variant called {baseline} has figures; "
            f"the baseline can be: {', '.join(variants) or 'none, as no run succeeded'}"
        )
