"""Merges HDR histograms, and reads percentiles from them."""

import math
from collections.abc import Sequence

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as f

MIN_TAIL_MESSAGES = 10
# Ten logarithmic steps for each nine up to 99.9999, and the percentiles that people often quote.
PERCENTILES = sorted(
    {round(100 - 10 ** (2 - step / 10), 8) for step in range(1, 61)} | {50, 75, 95, 99.7, 100}
)


def both_histograms(latency: DataFrame, corrected: DataFrame) -> DataFrame:
    """The two tables as one, told apart by the column `corrected`."""
    return latency.selectExpr("*", "false AS corrected").unionByName(
        corrected.selectExpr("*", "true AS corrected")
    )


def merge_histograms(buckets: DataFrame, measured: DataFrame) -> DataFrame:
    """One histogram for each case, over its connections, hosts and repeats.

    Columns: `case_id`, `fanout`, `value_ns`, `count`, and any others of `buckets`, such as
    `second`, which keep histograms apart. Rows of runs that are not in `measured` are dropped.
    """
    other_keys = [
        column for column in buckets.columns if column not in ("run_id", "value_ns", "count")
    ]
    return (
        buckets.join(f.broadcast(measured.select("run_id", "case_id", "fanout")), "run_id")
        # This one shuffle serves the merge, and the windows of `percentiles` as well.
        .repartition("case_id", *other_keys)
        .groupBy("case_id", "fanout", *other_keys, "value_ns")
        .agg(f.sum("count").alias("count"))
    )


def percentiles(histograms: DataFrame, wanted: Sequence[float] = PERCENTILES) -> DataFrame:
    """A row for each histogram and percentile, with the value that Java's HdrHistogram reports.

    Every column but `value_ns` and `count` is a key. Adds `percentile`, `samples` and
    `few_samples`. Spark's own `percentile` interpolates, and `percentile_approx` misses the tail.
    """
    if not wanted or not all(0 < percentile <= 100 for percentile in wanted):
        raise ValueError(f"percentiles must be above 0 and at most 100, not {list(wanted)}")
    keys = [column for column in histograms.columns if column not in ("value_ns", "count")]
    ordered = Window.partitionBy(*keys).orderBy("value_ns")
    so_far = ordered.rowsBetween(Window.unboundedPreceding, Window.currentRow)
    whole = ordered.rowsBetween(Window.unboundedPreceding, Window.unboundedFollowing)
    # The float for 99.9 is a little above 99.9, which rounding up would turn into a whole sample.
    # So the rank is that of the float just below.
    literals = ", ".join(
        f"({float(each)!r}D, {math.nextafter(each, 0)!r}D)" for each in sorted(set(wanted))
    )
    rank = "greatest(1, ceil(just_below * samples / 100))"
    # The copies of one message are late together, so they count as one piece of evidence.
    needed = f"{MIN_TAIL_MESSAGES} * {'fanout' if 'fanout' in keys else 1}"
    return (
        histograms.withColumns(
            {"reached": f.sum("count").over(so_far), "samples": f.sum("count").over(whole)}
        )
        .selectExpr("*", f"inline(array({literals})) AS (percentile, just_below)")
        .where(f"{rank} <= reached AND {rank} > reached - count")
        .selectExpr(
            *keys,
            *("percentile", "value_ns", "samples"),
            f"samples - {rank} < {needed} AS few_samples",
        )
    )


def case_percentiles(histograms: DataFrame, measured: DataFrame) -> DataFrame:
    """`percentiles` of each case, from `both_histograms`. A search has none.

    `samples` and `few_samples` leave out what a correction adds, which is no further evidence.
    """
    found = percentiles(merge_histograms(histograms, _without_searches(measured))).coalesce(1)
    of_both = Window.partitionBy("case_id", "percentile")
    return found.drop("fanout").withColumns(
        {
            "samples": f.min("samples").over(of_both),
            "few_samples": f.max("few_samples").over(of_both),
        }
    )


def latency_over_time(seconds: DataFrame, measured: DataFrame) -> DataFrame:
    """For each case and `second`, over the repeats: `samples`, `p50_ns`, `p99_ns`, `max_ns`."""
    wanted = {"p50_ns": 50, "p99_ns": 99, "max_ns": 100}
    found = percentiles(
        merge_histograms(seconds, _without_searches(measured)), list(wanted.values())
    )
    return found.groupBy("case_id", "second").agg(
        f.expr("max(samples) AS samples"),
        *(f.expr(f"max(if(percentile = {p}, value_ns, NULL)) AS {n}") for n, p in wanted.items()),
    )


def _without_searches(measured: DataFrame) -> DataFrame:
    """The repeats of a search end at different rates, so their histograms must not be merged."""
    return measured.where("kind != 'search'")
