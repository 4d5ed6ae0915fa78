"""Compares the cases of two stores, and tells a change from noise."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as f

from subduct_spark.transforms.estimates import CONFIDENCE, interval_inputs, with_interval
from subduct_spark.transforms.runs import WORKLOAD

# The batch is no part of `workload_id`, and a variant is measured once with each batch.
_VARIANT = ["workload_id", "variant", "batch", "link_setup"]
_JOIN_KEY = [*_VARIANT, "setup_id", "metric"]
_ORIGIN = ("bench_id", "machine", "topology", "code")
_ON_ANY_LINK = "OVER (PARTITION BY workload_id, variant, setup_id, metric)"


def latest(estimates: DataFrame, labelled: DataFrame) -> DataFrame:
    """Each variant's estimates for each load, batch and link, from the newest bench that tried it.

    Where every run of it failed there, it has one row, with no `metric`.
    """
    # An imported run has no link, and a null would never match a join.
    link = {"link_setup": f.expr("coalesce(link_setup, 'unknown')")}
    code = {"code": f.expr("nullif(concat_ws(', ', code, 'own BPF ' || own_bpf_hash), '')")}
    newest = (
        labelled.where("status != 'skipped'")
        .withColumns(link)
        .groupBy(*_VARIANT)
        .agg(f.expr("max(struct(started_at_ms, bench_id)).bench_id AS bench_id"))
    )
    # A faster broker can spin through more syscalls, so fewer messages for each is no regression.
    compared = estimates.where("metric NOT LIKE '%per_syscall'").withColumns(link | code)
    return newest.join(compared, [*_VARIANT, "bench_id"], "left")


def pair_up(new: DataFrame, old: DataFrame, across_machines: bool = False) -> DataFrame:
    """Joins two frames of `latest`. `verdict` is null for each pair that is to be tested."""
    failed = new.where("metric IS NULL").selectExpr(*_VARIANT, "true AS failed")
    a = new.where("metric IS NOT NULL").alias("a")
    b = old.where("metric IS NOT NULL").join(failed, _VARIANT, "left").alias("b")
    same_machine = "a.machine <=> b.machine AND a.topology <=> b.topology"
    # A side that lacks this link names another on which it has the figure, if there is one.
    new_link, old_link = (
        f"if({side}.case_id IS NOT NULL, link_setup, "
        f"min(if({side}.case_id IS NULL, NULL, link_setup)) {_ON_ANY_LINK})"
        for side in "ab"
    )
    verdict = f"""CASE
        WHEN a.case_id IS NULL AND b.failed THEN 'now fails'
        WHEN {new_link} != {old_link} THEN 'unlike links'
        WHEN b.case_id IS NULL THEN 'only in new'
        WHEN a.case_id IS NULL THEN 'only in old'
        WHEN NOT ({across_machines} OR {same_machine}) THEN 'unlike machines'
        WHEN b.value > 0 AND a.value = 0 AND NOT a.lower_is_better THEN 'worse'
        WHEN a.log_mean IS NULL OR b.log_mean IS NULL THEN 'no interval'
    END"""
    return (
        a.join(b, _JOIN_KEY, "full")
        # Where nothing was lost, there is nothing to test.
        .where("metric NOT LIKE '%delivered_share' OR a.value * b.value < 1 OR b.failed")
        .selectExpr(
            *(f"coalesce(a.{name}, b.{name}) AS {name}" for name in (*WORKLOAD, "broker")),
            *("batch", "variant", "metric", "a.lower_is_better", "a.value", "b.value AS old_value"),
            *(f"a.{name}" for name in _ORIGIN),
            *(f"b.{name} AS old_{name}" for name in _ORIGIN),
            *(f"{new_link} AS link", f"{old_link} AS old_link"),
            "coalesce(a.generator_bound OR b.generator_bound, false) AS generator_bound",
            f"{verdict} AS verdict",
            *interval_inputs("a", "b"),
        )
    )


def changes(pairs: DataFrame, tests: int, tolerance: float = 0) -> DataFrame:
    """Gives each undecided pair of `pair_up` the verdict "better", "worse" or "no change shown".

    The intervals hold for all the `tests` at once (Bonferroni), so two stores of the same code show
    any change in at most one comparison of twenty. Unchanged code has unchanged noise, which lets
    both sides' repeats estimate it. A ratio within `tolerance` of 1 counts as no change.
    """
    confidence = 1 - (1 - CONFIDENCE) / max(1, tests)
    verdict = f"""CASE
        WHEN verdict IS NOT NULL THEN verdict
        WHEN low <= 1 AND high >= 1 OR abs(ratio - 1) <= {tolerance:f} THEN 'no change shown'
        ELSE if(lower_is_better = (ratio < 1), 'better', 'worse')
    END"""
    withheld = {
        name: f.expr(f"if(verdict = 'unlike machines', NULL, {name})")
        for name in ("ratio", "low", "high")
    }
    bounded = with_interval(pairs, confidence, equal_variance=True)
    verdicts = {"tested": f.expr("verdict IS NULL"), "verdict": f.expr(verdict)}
    return bounded.withColumns(withheld | verdicts)
