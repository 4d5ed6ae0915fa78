"""Finds the rate and the fan-out at which one path overtakes another."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as f

from subduct_spark.transforms.runs import LOAD, digest

AXES = ("rate", "fanout")
_PAIR = ("bench_id", "workload", "variant", "baseline", "role", "baseline_role", "metric")
_CASES = ("case_id", "baseline_case_id")
_SWEEP = "PARTITION BY sweep_id"
_EARLIER = f"{_SWEEP} ORDER BY at ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING"


def crossovers(ratios: DataFrame) -> DataFrame:
    """A row for each change of the lead along a sweep of `axis`; or one row if it shows none.

    The lead changes only between two measured points with opposite verdicts: somewhere above
    `after` and up to `by`, `leader` overtook the other. `estimate` is where a straight line between
    those two ratios crosses 1, on logarithmic axes. All four are null where none is shown.
    `points` counts the sweep's points, from `lowest` to `highest`, and `better` and `worse` count
    the variant's verdicts there. `first_load_id` and the two case ids are of the load at `lowest`.
    """
    axes = ", ".join(
        f"'{axis}', {axis}, "
        + digest(*(c for c in LOAD if c != axis), "setup_id", "baseline_setup_id", "metric")
        for axis in AXES
    )
    points = ratios.selectExpr(
        *(*_PAIR, "load_id", *_CASES, "usual", "chosen", "ratio", "verdict"),
        f"stack({len(AXES)}, {axes}) AS (axis, at, sweep_id)",
    ).where("at IS NOT NULL AND ratio IS NOT NULL")
    decided = "if(verdict IS NULL, NULL, struct(at, ratio, verdict))"
    swept = points.selectExpr(
        "*",
        f"count(*) OVER ({_SWEEP}) AS points",
        f"min(at) OVER ({_SWEEP}) AS lowest",
        f"max(at) OVER ({_SWEEP}) AS highest",
        *(f"min_by({key}, at) OVER ({_SWEEP}) AS first_{key}" for key in ("load_id", *_CASES)),
        *(f"count_if(verdict = '{v}') OVER ({_SWEEP}) AS {v}" for v in ("better", "worse")),
        f"last({decided}, true) OVER ({_EARLIER}) AS earlier",
    )
    crossed = "earlier.verdict != verdict"
    share = "try_divide(ln(earlier.ratio), ln(earlier.ratio) - ln(ratio))"
    where = {
        "leader": "if(verdict = 'better', variant, baseline)",
        "after": "earlier.at",
        "by": "at",
        "estimate": f"earlier.at * pow(try_divide(at, earlier.at), {share})",
    }
    return swept.where(
        f.expr(f"points > 1 AND if(better > 0 AND worse > 0, {crossed}, at = lowest)")
    ).selectExpr(
        *(*_PAIR, "first_load_id", *(f"first_{key} AS {key}" for key in _CASES), "usual", "chosen"),
        *("axis", "points", "lowest", "highest", "better", "worse"),
        *(f"if({crossed}, {sql}, NULL) AS `{name}`" for name, sql in where.items()),
    )
