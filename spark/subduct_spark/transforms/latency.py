"""Merges HDR histograms, and reads percentiles from them."""

import math
from collections.abc import Sequence

from pyspark.sql import DataFrame
from pyspark.sql import functions as f

MIN_TAIL_MESSAGES = 10
# Ten logarithmic steps for each nine up to 99.9999, and the percentiles that people often quote.
PERCENTILES = sorted(
    {round(100 - 10 ** (2 - step / 10), 8) for step in range(1, 61)} | {50, 75, 95, 99.7, 100}
)
_TIMELINE = {"p50_ns": 50, "p99_ns": 99, "max_ns": 100}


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
        .groupBy("case_id", "fanout", *other_keys, "value_ns")
        .agg(f.sum("count").alias("count"))
    )


def percentiles(histograms: DataFrame, wanted: Sequence[float] = PERCENTILES) -> DataFrame:
    """A row for each histogram and percentile, with the value that Java's HdrHistogram reports.

    Every column but `value_ns` and `count` is a key. Adds `percentile`, `samples` and
    `few_samples`. Spark's own `percentile` interpolates, and `percentile_approx` misses the tail.
    """
    keys = [f"`{name}`" for name in histograms.columns if name not in ("value_ns", "count")]
    marks = few_samples("fanout" if "fanout" in histograms.columns else "1")
    found = rows_at(histograms, keys, "value_ns", percentile_array(wanted))
    return found.selectExpr(*keys, "percentile", "value_ns", "samples", marks)


def percentile_array(wanted: Sequence[float]) -> str:
    """SQL for the percentiles that `rows_at` is to find."""
    if not wanted or not all(0 < percentile <= 100 for percentile in wanted):
        raise ValueError(f"percentiles must be above 0 and at most 100, not {list(wanted)}")
    # The float for 99.9 is a little above 99.9, which rounding up would turn into a whole sample.
    # So the rank is that of the float just below.
    pairs = (f"({float(each)!r}D, {math.nextafter(each, 0)!r}D)" for each in sorted(set(wanted)))
    return f"array({', '.join(pairs)})"


def rows_at(counts: DataFrame, keys: list[str], order: str, wanted: str) -> DataFrame:
    """The row that holds each `percentile`'s `rank`, with the `samples` and those `reached`."""
    partition = f"PARTITION BY {', '.join(keys)}" if keys else ""
    rows = f"{partition} ORDER BY {order} ROWS BETWEEN UNBOUNDED PRECEDING AND"
    return (
        counts.selectExpr(
            "*",
            f"sum(count) OVER ({rows} CURRENT ROW) AS reached",
            f"sum(count) OVER ({rows} UNBOUNDED FOLLOWING) AS samples",
        )
        .selectExpr("*", f"inline({wanted}) AS (percentile, just_below)")
        .selectExpr("*", "greatest(1, ceil(just_below * samples / 100)) AS rank")
        .where("rank <= reached AND rank > reached - count")
    )


def few_samples(copies: str) -> str:
    """SQL. The copies of one message are late together, so they count as one piece of evidence."""
    return f"samples - rank < {MIN_TAIL_MESSAGES} * {copies} AS few_samples"


def case_percentiles(histograms: DataFrame, measured: DataFrame) -> DataFrame:
    """`percentiles` of each case, from `both_histograms`. A search has none."""
    return with_real_samples(percentiles(merge_histograms(histograms, _without_searches(measured))))


def with_real_samples(found: DataFrame) -> DataFrame:
    """`samples` and `few_samples` leave out what a correction adds, which is no evidence."""
    of_both = "OVER (PARTITION BY case_id, percentile)"
    return found.selectExpr(
        *("case_id", "corrected", "percentile", "value_ns"),
        *(f"min(samples) {of_both} AS samples", f"max(few_samples) {of_both} AS few_samples"),
    )


def latency_over_time(seconds: DataFrame, measured: DataFrame) -> DataFrame:
    """For each case and `second`, over the repeats: `samples`, `p50_ns`, `p99_ns`, `max_ns`."""
    merged = merge_histograms(seconds, _without_searches(measured))
    return by_second(percentiles(merged, list(_TIMELINE.values())))


def by_second(found: DataFrame) -> DataFrame:
    """`latency_over_time`, from the percentiles of each second."""
    return found.groupBy("case_id", "second").agg(
        f.expr("max(samples) AS samples"),
        *(
            f.expr(f"max(if(percentile = {p}, value_ns, NULL)) AS {n}")
            for n, p in _TIMELINE.items()
        ),
    )


def _without_searches(measured: DataFrame) -> DataFrame:
    """The repeats of a search end at different rates, so their histograms must not be merged."""
    return measured.where("kind != 'search'")
