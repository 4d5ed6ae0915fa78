"""Finds the percentiles of every run, case, second and flow together, without sorting the buckets.

The store's validation has summed the buckets into coarse `bins`, which are few. They tell in which
bin each percentile lies. One more pass over the buckets then keeps only those of these bins.
The result is exact, and equal to that of `latency.percentiles`.
"""

from collections.abc import Mapping
from functools import reduce

from pyspark.sql import DataFrame
from pyspark.sql import functions as f

from subduct_spark.store.schema import BIN
from subduct_spark.transforms.latency import PERCENTILES, few_samples, percentile_array, rows_at

# With `run_id` or `id`, these name one histogram. The last two are null where a table lacks them.
_SERIES = ("table", "second", "flow")
_OF_OTHER_HISTOGRAMS = (50, 99, 100)
# Rows are matched by a hash, since one integer is the only key that is cheap for every bucket.
_RUN_BIN, _TARGET = (f"xxhash64({key}, {', '.join(_SERIES)}, bin)" for key in ("run_id", "id"))


def pooled_bins(bins: DataFrame, labelled: DataFrame) -> DataFrame:
    """Each bin once for each histogram that it counts in. `id` is that one's run_id or case_id."""
    ids = labelled.selectExpr(
        *("run_id", "fanout", "kind"),
        "explode(if(set_apart IS NULL, array(run_id, case_id), array(run_id))) AS id",
    )
    # The repeats of a search end at different rates, so their histograms must not be merged.
    wanted = "if(id = run_id, table != 'seconds', kind != 'search' OR table = 'flow_latency')"
    return (
        bins.join(f.broadcast(ids), "run_id")
        .where(wanted)
        .selectExpr(
            *("id", *_SERIES, "bin", "count", "fanout", "id != run_id AS is_case"),
            *(f"{_RUN_BIN} AS run_bin", f"{_TARGET} AS target"),
        )
    )


def locate_percentiles(pooled: DataFrame) -> DataFrame:
    """For each histogram and percentile: its bin, as `target`, and its rank in that bin."""
    keys = ["id", *_SERIES, "fanout", "is_case"]
    wanted = (
        f"if(is_case AND table IN ('latency', 'corrected'), {percentile_array(PERCENTILES)}, "
        f"{percentile_array(_OF_OTHER_HISTOGRAMS)})"
    )
    merged = (
        pooled.repartition("id").groupBy(*keys, "bin", "target").agg(f.expr("sum(count) AS count"))
    )
    return rows_at(merged, keys, "bin", wanted).selectExpr(
        *("id", *_SERIES, "is_case", "percentile", "samples", "target"),
        few_samples("if(table = 'flow_latency', 1, fanout)"),
        "rank - (reached - count) AS rank_in_bin",
    )


def select_percentiles(
    histograms: Mapping[str, DataFrame], pooled: DataFrame, located: DataFrame
) -> DataFrame:
    """`located`, with each percentile's `value_ns`. `histograms` has the tables by their names."""
    buckets = reduce(DataFrame.union, (_keyed(name, frame) for name, frame in histograms.items()))
    targets = f.broadcast(located.select("target"))
    kept = pooled.select("run_bin", "target").join(targets, "target", "semi")
    in_bin = "PARTITION BY target ORDER BY value_ns ROWS UNBOUNDED PRECEDING"
    return (
        buckets.join(f.broadcast(kept), "run_bin")
        .groupBy("target", "value_ns")
        .agg(f.expr("sum(count) AS count"))
        .selectExpr("*", f"sum(count) OVER ({in_bin}) AS reached")
        .join(f.broadcast(located), "target")
        .where("rank_in_bin <= reached AND rank_in_bin > reached - count")
        .select("id", *_SERIES, "is_case", "percentile", "value_ns", "samples", "few_samples")
    )


def _keyed(table: str, buckets: DataFrame) -> DataFrame:
    """A hash passes over nulls, so this is `_RUN_BIN` without the columns that the table lacks."""
    series = [f"'{table}'", *(name for name in _SERIES if name in buckets.columns)]
    run_bin = f"xxhash64(run_id, {', '.join(series)}, {BIN}) AS run_bin"
    return buckets.selectExpr(run_bin, "value_ns", "count")
