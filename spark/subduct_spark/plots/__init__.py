"""The figures of a bench. They use no pyplot, and so need no display and leave no global state.

Each function takes a Bench and yields Plots. Start with `drawing`, which they all use.
"""

from subduct_spark.plots.drawing import Plot
from subduct_spark.plots.latency import latency_by_percentile, latency_over_time, omission
from subduct_spark.plots.sweeps import fanout_scaling, latency_against_load, syscalls_against_speed
from subduct_spark.plots.variants import ablation, peers

__all__ = [
    "Plot",
    "ablation",
    "fanout_scaling",
    "latency_against_load",
    "latency_by_percentile",
    "latency_over_time",
    "omission",
    "peers",
    "syscalls_against_speed",
]
