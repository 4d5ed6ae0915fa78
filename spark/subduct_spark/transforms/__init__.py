"""The analysis, as functions from DataFrame to DataFrame. None of them starts a Spark job.

Start with `runs`, which defines loads and cases. `subduct_spark.pipeline` calls them in order.
"""

from subduct_spark.transforms.changes import changes, latest, pair_up
from subduct_spark.transforms.crossovers import crossovers
from subduct_spark.transforms.estimates import estimates
from subduct_spark.transforms.flows import program_times, separate_figures
from subduct_spark.transforms.latency import (
    both_histograms,
    case_percentiles,
    latency_over_time,
    merge_histograms,
    percentiles,
)
from subduct_spark.transforms.ratios import comparisons, rankings, ratios
from subduct_spark.transforms.runs import (
    benches,
    environments,
    label_runs,
    measured_runs,
    set_apart_runs,
    with_labels,
)
from subduct_spark.transforms.summary import (
    fallbacks_by_reason,
    run_figures,
    summary,
    syscalls_by_name,
    totals,
)
from subduct_spark.transforms.traces import subject_totals

__all__ = [
    "benches",
    "both_histograms",
    "case_percentiles",
    "changes",
    "comparisons",
    "crossovers",
    "environments",
    "estimates",
    "fallbacks_by_reason",
    "label_runs",
    "latency_over_time",
    "latest",
    "measured_runs",
    "merge_histograms",
    "pair_up",
    "percentiles",
    "program_times",
    "rankings",
    "ratios",
    "run_figures",
    "separate_figures",
    "set_apart_runs",
    "subject_totals",
    "summary",
    "syscalls_by_name",
    "totals",
    "with_labels",
]
