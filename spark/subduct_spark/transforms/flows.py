"""Figures that are measured apart: the flows beside the load, and the BPF programs' time."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as f

from subduct_spark.store.schema import FLOWS
from subduct_spark.transforms.summary import DELIVERED_OR_SENT

_FLOW_FIGURES = {
    "sent": "sum({sent})",
    "loss": "try_divide(sum({lost}), sum({sent}))",
    "delivered_share": "try_divide(sum({received}), sum({sent}))",
    "generator_bound": "max({generator_bound})",
}


def separate_figures(
    flows: DataFrame, flow_percentiles: DataFrame, programs: DataFrame, measured: DataFrame
) -> DataFrame:
    """A row for each run and each case with any of these figures. `id` is its run_id or case_id.

    `flow_percentiles` is from `select_percentiles`. A flow's columns start with its name, as in
    `bystander_p99_ns` and `connect_loss`. `bpf_ns_per_run` and `bpf_ns_per_delivery`
    cover all the programs.
    """
    ids = f.broadcast(measured.selectExpr("run_id", "explode(array(run_id, case_id)) AS id"))
    passes = (
        _passes(programs, measured)
        .groupBy("run_id")
        .agg(
            f.expr("sum(run_count) AS run_count"),
            f.expr("sum(run_time_ns) AS run_time_ns"),
            f.expr("max(deliveries) AS deliveries"),
        )
    )
    rows = (
        flows.unionByName(passes, allowMissingColumns=True)
        .join(ids, "run_id")
        .unionByName(flow_percentiles, allowMissingColumns=True)
    )
    figures = {
        "bpf_ns_per_run": "try_divide(sum(run_time_ns), sum(run_count))",
        "bpf_ns_per_delivery": "try_divide(sum(run_time_ns), sum(deliveries))",
    }
    for flow in FLOWS:
        own = {name: f"if(flow = '{flow}', {name}, NULL)" for name in flows.columns}
        figures |= {f"{flow}_{name}": sql.format(**own) for name, sql in _FLOW_FIGURES.items()}
        for percentile in (50, 99):
            wanted = f"flow = '{flow}' AND percentile = {percentile}"
            figures[f"{flow}_p{percentile}_ns"] = f"max(if({wanted}, value_ns, NULL))"
            figures[f"{flow}_p{percentile}_few_samples"] = f"max(if({wanted}, few_samples, NULL))"
    return rows.groupBy("id").agg(*(f.expr(sql).alias(name) for name, sql in figures.items()))


def program_times(programs: DataFrame, measured: DataFrame) -> DataFrame:
    """A row for each case and program: `run_count`, `ns_per_run` and `ns_per_delivery`.

    `least_ns_per_run` and `most_ns_per_run` are the extremes among the repeats.
    """
    return (
        _passes(programs, measured)
        .groupBy("case_id", "name")
        .agg(
            f.expr("sum(run_count) AS run_count"),
            f.expr("try_divide(sum(run_time_ns), sum(run_count)) AS ns_per_run"),
            f.expr("min(try_divide(run_time_ns, run_count)) AS least_ns_per_run"),
            f.expr("max(try_divide(run_time_ns, run_count)) AS most_ns_per_run"),
            f.expr("try_divide(sum(run_time_ns), sum(deliveries)) AS ns_per_delivery"),
        )
    )


def _passes(programs: DataFrame, measured: DataFrame) -> DataFrame:
    """Adds the `deliveries` of the pass in which the statistics were taken."""
    runs = f.broadcast(measured.select("run_id", "case_id", "kind", "replies", "fanout"))
    return programs.join(runs, "run_id").withColumn("deliveries", f.expr(DELIVERED_OR_SENT))
