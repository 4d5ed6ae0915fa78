"""The figures. They use no pyplot, and so need no display and leave no global state.

Each function takes a Bench and yields Plots. With `ax`, it draws one of them on a Matplotlib Axes.
A Plot is only data, in `panels`, until `drawing` lays it out or writes it as CSV.
"""

from subduct_spark.plots.drawing import Plot
from subduct_spark.plots.latency import (
    latency_by_percentile,
    latency_over_time,
    mode_switch,
    omission,
)
from subduct_spark.plots.ratios import ablation, answer, cut_through, offload_map, side_effects
from subduct_spark.plots.sweeps import (
    fanout_scaling,
    latency_against_load,
    sweep,
    syscalls_against_speed,
)
from subduct_spark.plots.traces import busiest_subjects, message_rate, message_sizes, popularity
from subduct_spark.plots.variants import bpf_time, links, peers

__all__ = [
    "Plot",
    "ablation",
    "answer",
    "bpf_time",
    "busiest_subjects",
    "cut_through",
    "fanout_scaling",
    "latency_against_load",
    "latency_by_percentile",
    "latency_over_time",
    "links",
    "message_rate",
    "message_sizes",
    "mode_switch",
    "offload_map",
    "omission",
    "peers",
    "popularity",
    "side_effects",
    "sweep",
    "syscalls_against_speed",
]
