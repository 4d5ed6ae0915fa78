"""Estimates each metric's noise from the repeats, and from that a ratio's confidence interval.

The interval is Student's t on the logarithms of the repeats' values. Each run is one observation,
since the messages of one run are not independent.
"""

from typing import NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as f
from scipy.special import ndtri, stdtrit

from subduct_spark.store.schema import FLOWS
from subduct_spark.transforms.runs import CASE

MAX_LOSS = 0.01
CONFIDENCE = 0.95
# A histogram rounds to three digits, so even repeats that agree exactly have this much variance.
_MIN_VARIANCE = 0.001**2 / 12
_T_TABLE_STEPS = 120
# Two figures are alike if the whole interval of their ratio lies within this factor of 1.
ALIKE = 1.05
# The repeats that are said to settle a comparison do so with this probability.
_POWER = 0.8


_OPEN_LOOP = "kind IN ('fixed_rate', 'replay', 'round_trip', 'time_to_kernel', 'imported')"
_CLOSED_LOOP = "kind = 'closed_loop'"
# The generator has as much to do for these as the broker, so their rates say less than their CPU.
_MANY_CONNECTIONS = "kind = 'storm' OR (kind = 'flat_out' AND mesh IS NOT NULL)"
# Between hosts that share no clock, nothing is timed.
_TIMED = f"{_OPEN_LOOP} AND (separate_hosts IS NULL OR p50_ns IS NOT NULL)"


class _Metric(NamedTuple):
    applies: str
    """The SQL condition for the cases that have this metric."""
    lower_is_better: bool
    few_samples: str = "false"
    generator_bound: str = "generator_bound_runs > 0"
    # A lost message has no latency, which flatters the median. Throughput accounts for loss.
    loss: str = f"if({_OPEN_LOOP} OR {_CLOSED_LOOP}, loss, 0)"


_METRICS = {
    "p50_ns": _Metric(_TIMED, True, "p50_few_samples"),
    "p99_ns": _Metric(_TIMED, True, "p99_few_samples"),
    "corrected_p50_ns": _Metric(_CLOSED_LOOP, True, "p50_few_samples"),
    "corrected_p99_ns": _Metric(_CLOSED_LOOP, True, "p99_few_samples"),
    "deliveries_per_s": _Metric("kind IN ('flat_out', 'storm', 'core_only')", False),
    "found_per_s": _Metric("kind = 'search'", False),
    "deliveries_per_cpu_s": _Metric("deliveries_per_cpu_s IS NOT NULL", False),
    "messages_per_syscall": _Metric("messages_per_syscall IS NOT NULL AND kind != 'search'", False),
    "min_messages_per_syscall": _Metric("syscalls IS NOT NULL AND kind != 'search'", False),
    "memory_added_bytes": _Metric("kind = 'memory'", True),
    "delivered_share": _Metric("delivered_share IS NOT NULL", False),
    "broker_host_cpu_ns_per_delivery": _Metric(
        f"({_OPEN_LOOP} OR {_MANY_CONNECTIONS}) AND broker_host_cpu_ns_per_delivery IS NOT NULL",
        True,
    ),
    # The repeats of a search, and its variants, end at different rates.
    **{
        name: _Metric(f"{name} IS NOT NULL AND kind != 'search'", True, "false", "false")
        for name in ("bpf_ns_per_run", "bpf_ns_per_delivery")
    },
    **{
        f"{flow}_{percentile}_ns": _Metric(
            f"{flow}_{percentile}_ns IS NOT NULL AND kind != 'search'",
            True,
            *(f"{flow}_{percentile}_few_samples", f"{flow}_generator_bound", f"{flow}_loss"),
        )
        for flow in FLOWS
        for percentile in ("p50", "p99")
    },
    **{
        f"{flow}_delivered_share": _Metric(
            f"{flow}_delivered_share IS NOT NULL AND kind != 'search'",
            False,
            generator_bound=f"{flow}_generator_bound",
            loss=f"{flow}_loss",
        )
        for flow in FLOWS
    },
}


def estimates(cases: DataFrame, run_figures: DataFrame) -> DataFrame:
    """A row for each case of `summary` and `metric` that applies to it, with its pooled `value`.

    `least` and `most` are the extremes among the repeats. `log_mean` and `log_variance` are of the
    repeats' logarithms, and are null unless there are two repeats or more, all above zero.
    The metrics of `separate_figures` are included if the frames have their columns.
    """
    metrics = {name: metric for name, metric in _METRICS.items() if name in run_figures.columns}
    figures = ", ".join(f"'{name}', double({name})" for name in metrics)
    known = "count(ln(figure)) = count(*) AND count(*) > 1"
    noise = (
        run_figures.where("set_apart IS NULL")
        .selectExpr("case_id", f"stack({len(metrics)}, {figures}) AS (metric, figure)")
        .groupBy("case_id", "metric")
        .agg(
            f.expr("min(figure) AS least"),
            f.expr("max(figure) AS most"),
            f.expr(f"if({known}, avg(ln(figure)), NULL) AS log_mean"),
            f.expr(f"if({known}, var_samp(ln(figure)), NULL) AS log_variance"),
        )
    )
    rows = ", ".join(
        f"'{name}', double({name}), {metric.applies}, {metric.lower_is_better}, "
        f"coalesce({metric.few_samples}, false), coalesce({metric.generator_bound}, false), "
        f"coalesce({metric.loss}, 0) > {MAX_LOSS}"
        for name, metric in metrics.items()
    )
    columns = "metric, value, applies, lower_is_better, few_samples, generator_bound, lossy"
    pooled = cases.selectExpr(
        *(*CASE, "topology", "link_setup", "own_bpf_hash", "is_default", "runs"),
        f"stack({len(metrics)}, {rows}) AS ({columns})",
    )
    return pooled.where("applies").drop("applies").join(f.broadcast(noise), ["case_id", "metric"])


def interval_inputs(side: str, other: str) -> list[str]:
    """SQL for the columns that `with_interval` needs, from two aliases of `estimates`.

    `_n` and `_s` are the runs and the variance of `side`, and `_m` and `_t` those of `other`.
    """
    return [
        f"try_divide({side}.value, {other}.value) AS ratio",
        f"{side}.log_mean - {other}.log_mean AS _centre",
        *(f"{side}.runs AS _n", f"{side}.log_variance + {_MIN_VARIANCE}D AS _s"),
        *(f"{other}.runs AS _m", f"{other}.log_variance + {_MIN_VARIANCE}D AS _t"),
    ]


def more_repeats(confidence: float) -> str:
    """SQL, over `interval_inputs`, for how many more repeats of each side would settle a ratio.

    That is, show the difference that was seen, or that the two are alike, whichever is nearer.
    It is the usual sample size of a t-test, with Guenther's correction for few repeats.
    """
    z = ndtri((1 + confidence) / 2)
    distance = f"greatest(abs(_centre), ln({ALIKE}D) - abs(_centre))"
    needed = f"{(z + ndtri(_POWER)) ** 2}D * (_s + _t) / pow({distance}, 2) + {z**2 / 4}D"
    return f"greatest(1, ceil({needed}) - least(_n, _m))"


def with_interval(
    pairs: DataFrame, confidence: float, *, equal_variance: bool = False
) -> DataFrame:
    """Adds `low` and `high` to a frame that has the columns of `interval_inputs`, or nulls.

    It is Welch's interval, or with `equal_variance` Student's. One slow repeat can put a tail's
    pooled `ratio` outside the interval, which is then widened to include it.
    """
    if not 0 < confidence < 1:
        raise ValueError(f"a confidence lies between 0 and 1, and {confidence} does not")
    if equal_variance:
        variance = "try_divide((_n - 1) * _s + (_m - 1) * _t, _n + _m - 2) * (1 / _n + 1 / _m)"
        inverse_freedom = "try_divide(1, _n + _m - 2)"
    else:
        variance = "_s / _n + _t / _m"
        inverse_freedom = f"""(
            try_divide(pow(_s / _n, 2), _n - 1) + try_divide(pow(_t / _m, 2), _m - 1)
        ) / pow({variance}, 2)"""
    margin = f"{_critical_value('_step', confidence)} * sqrt({variance})"
    bounds = {
        "low": "if(_centre IS NULL, NULL, least(ratio, exp(_centre - _margin)))",
        "high": "if(_centre IS NULL, NULL, greatest(ratio, exp(_centre + _margin)))",
    }
    return (
        pairs.selectExpr(
            "*", f"{_T_TABLE_STEPS} * {inverse_freedom} AS _step", f"{margin} AS _margin"
        )
        .withColumns({name: f.expr(sql) for name, sql in bounds.items()})
        .drop("_centre", "_n", "_s", "_m", "_t", "_step", "_margin")
    )


def _critical_value(step: str, confidence: float) -> str:
    """Spark has no t distribution. Its quantile is smooth in 1/df, so a short table will do."""
    freedoms = [float("inf"), *(_T_TABLE_STEPS / each for each in range(1, _T_TABLE_STEPS + 2))]
    table = f"array({', '.join(f'{t:.7g}D' for t in stdtrit(freedoms, (1 + confidence) / 2))})"
    below, above = (f"get({table}, int({step}) + {offset})" for offset in (0, 1))
    return f"pow({below}, 1 - {step} % 1) * pow({above}, {step} % 1)"
