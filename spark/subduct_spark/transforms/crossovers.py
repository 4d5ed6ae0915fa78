"""Finds where, along any numeric key that a plan sweeps, one path overtakes another."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as f

from subduct_spark.store.schema import VARIANT_AXES, WORKLOAD_AXES
from subduct_spark.transforms.ratios import ROLES_WITH_A_BEST
from subduct_spark.transforms.runs import LOAD, digest

_PAIR = ("bench_id", "workload", "variant", "baseline", "role", "baseline_role", "metric")
_CASES = ("case_id", "baseline_case_id")
_FIRST = ("load_id", *_CASES, "variant", "baseline")
_WORKLOAD = "PARTITION BY bench_id, workload"
_SWEEP = "PARTITION BY sweep_id"
_EARLIER = f"{_SWEEP} ORDER BY at ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING"
_GROUP = "PARTITION BY line_id, baseline_group"
_GROUP_VARIES = f"""baseline_group IS NOT NULL
    AND min(baseline_setup_id) OVER ({_GROUP}) != max(baseline_setup_id) OVER ({_GROUP})"""
# A sweep is against a group of baselines, or else against one. A chosen baseline can be in both.
_AGAINST = """
    if(group_varies, baseline_group, NULL), if(chosen OR NOT group_varies, baseline_setup_id, NULL)
"""
# The laboratory derives these keys from others, which they then follow through a sweep.
# `model.sweeps` has the same rules.
_DERIVED = {
    "rate": "kind = 'replay'",
    "publishers": "mesh IS NOT NULL",
    "subjects": f"every(subjects <=> coalesce(mesh, prefixes)) OVER ({_WORKLOAD})",
}


def crossovers(ratios: DataFrame) -> DataFrame:
    """A row for each change of the lead along a sweep of `axis`; or one row if it shows none.

    The lead changes only between two measured points with opposite verdicts: somewhere above
    `after` and up to `by`, `leader` overtook the other. `estimate` is where a straight line between
    the logarithms of those two ratios crosses 0, on an axis that is logarithmic unless `after` is
    0. All four are null where none is shown. `points` counts the sweep's points, from `lowest` to
    `highest`, and `better` and `worse` count the variant's verdicts there. `first_load_id`, the
    two case ids and the two names are of the point at `lowest`. Where the baseline is the best
    variant of a role, and not the same one throughout, `best_of` names that role.
    """
    decided = "if(verdict IS NULL, NULL, struct(at, ratio, verdict))"
    swept = _points(ratios).selectExpr(
        "*",
        f"count(*) OVER ({_SWEEP}) AS points",
        f"min(at) OVER ({_SWEEP}) AS lowest",
        f"max(at) OVER ({_SWEEP}) AS highest",
        f"min(struct(at, {', '.join(_FIRST)})) OVER ({_SWEEP}) AS first",
        *(f"count_if(verdict = '{v}') OVER ({_SWEEP}) AS {v}" for v in ("better", "worse")),
        f"last({decided}, true) OVER ({_EARLIER}) AS earlier",
    )
    crossed = "earlier.verdict != verdict"
    share = "try_divide(ln(earlier.ratio), ln(earlier.ratio) - ln(ratio))"
    logarithmic = f"earlier.at * pow(try_divide(at, earlier.at), {share})"
    leading_baseline = "if(best_of IS NULL, first.baseline, baseline)"
    where = {
        "leader": f"if(verdict = 'better', first.variant, {leading_baseline})",
        "after": "earlier.at",
        "by": "at",
        "estimate": f"if(earlier.at = 0, at * {share}, {logarithmic})",
    }
    is_first = "case_id = first.case_id AND baseline_case_id = first.baseline_case_id"
    return swept.where(
        f"lowest < highest AND if(better > 0 AND worse > 0, {crossed}, {is_first})"
    ).selectExpr(
        *(f"first.{name}" if name in _FIRST else name for name in _PAIR),
        *("first.load_id AS first_load_id", *(f"first.{name}" for name in _CASES)),
        *("usual", "chosen", "axis", "points", "lowest", "highest", "better", "worse"),
        "best_of",
        *(f"if({crossed}, {sql}, NULL) AS `{name}`" for name, sql in where.items()),
    )


def _points(ratios: DataFrame) -> DataFrame:
    """A row for each ratio and each `axis` on which it lies, `at` a place, with that sweep's id."""
    own = {name: f"if({_DERIVED.get(name, 'false')}, NULL, {name})" for name in WORKLOAD_AXES}
    own |= {name: name for name in VARIANT_AXES}
    fixed = digest(*(name for name in LOAD if name not in own), "path_id", "metric")
    axes = ", ".join(f"'{name}', double({sql})" for name, sql in own.items())
    theirs = ", ".join(f"'{name}', double(baseline_{name})" for name in VARIANT_AXES)
    return (
        ratios.where("ratio IS NOT NULL")
        .selectExpr(
            *(*_PAIR, "load_id", *_CASES, "usual", "chosen", "ratio", "verdict"),
            *("baseline_setup_id", "baseline_path_id", f"map({theirs}) AS baseline_axes"),
            f"{fixed} AS fixed",
            f"map_filter(map({axes}), (axis, at) -> at IS NOT NULL) AS axes",
        )
        .select("*", f.explode("axes").alias("axis", "at"))
        .selectExpr(
            "*",
            f"xxhash64(fixed, axis, {_but_for_the_axis('axes')}) AS line_id",
            f"{_baseline_group()} AS baseline_group",
        )
        .selectExpr("*", f"{_GROUP_VARIES} AS group_varies")
        .selectExpr("*", f"explode(array_compact(array({_AGAINST}))) AS against")
        .selectExpr(
            "*",
            "xxhash64(line_id, against) AS sweep_id",
            "if(against = baseline_role, baseline_role, NULL) AS best_of",
        )
    )


def _baseline_group() -> str:
    """SQL for what the baselines of a sweep have in common, if each point can have its own.

    That is the best of a role, or the one with the variant's own batch, workers or nodes.
    """
    return f"""CASE
        WHEN usual AND baseline_role IN {ROLES_WITH_A_BEST} AND role != baseline_role
            THEN baseline_role
        WHEN try_element_at(baseline_axes, axis) = at
            THEN baseline_path_id || {_but_for_the_axis("baseline_axes")}
    END"""


def _but_for_the_axis(axes: str) -> str:
    return f"to_json(map_filter({axes}, (key, _) -> key != axis))"
