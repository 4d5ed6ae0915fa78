"""Computes the ratio of each case to its baselines."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as f

from subduct_spark.store.schema import FLOWS, VARIANT_AXES
from subduct_spark.transforms.estimates import (
    ALIKE,
    CONFIDENCE,
    interval_inputs,
    more_repeats,
    with_interval,
)
from subduct_spark.transforms.runs import LOAD, SETUP, digest

# Each pair is the role of a case, and the role of its baseline.
_CONTROLS = (("offload", "sleeping control"), ("offload", "busy-polling control"))
LIKE_WITH_LIKE = (("tcp", "nats-server"), *_CONTROLS, ("sleeping control", "relay"))
_NATS_SERVER = ("tcp", "nats-server")
_ABLATION = (("tcp", "tcp"), ("core", "core"))
_TCP_PAIRS = (
    *(_NATS_SERVER, ("tcp", "peer"), ("tcp", "tcp relay"), *_ABLATION),
    ("cut-through", "nats-server"),
)
_BYPASS = (("offload", "bypass relay"), ("sleeping control", "bypass relay"))
_LATENCY_PAIRS = (*LIKE_WITH_LIKE, *_BYPASS, *_TCP_PAIRS)
_RATE_PAIRS = (*_LATENCY_PAIRS, ("offload", "nats-server"))
_PAIRS = {
    "p50_ns": _LATENCY_PAIRS,
    "p99_ns": _LATENCY_PAIRS,
    "corrected_p50_ns": _LATENCY_PAIRS,
    "corrected_p99_ns": _LATENCY_PAIRS,
    "deliveries_per_s": _RATE_PAIRS,
    "found_per_s": _RATE_PAIRS,
    "deliveries_per_cpu_s": (("offload", "sleeping control"), ("sleeping control", "relay")),
    "messages_per_syscall": (_NATS_SERVER,),
    "min_messages_per_syscall": _CONTROLS,
    "memory_added_bytes": (_NATS_SERVER, *_ABLATION),
    "broker_host_cpu_ns_per_delivery": _LATENCY_PAIRS,
    **{f"{flow}_{p}_ns": _LATENCY_PAIRS for flow in FLOWS for p in ("p50", "p99")},
}
# Subduct's baseline is its default variant, and that of these roles is their best variant.
# In every other role, each variant is a baseline.
ROLES_WITH_A_BEST = ("nats-server", "tcp relay")
_IS_BASELINE = f"""CASE
    WHEN role IN ('tcp', 'core') THEN is_default
    WHEN role IN {ROLES_WITH_A_BEST} THEN 1 = row_number() OVER (
        PARTITION BY load_id, metric, role, client, by_url, tls, permissions, nodes
        ORDER BY value IS NULL, lossy, if(lower_is_better, value, -value), variant, case_id
    )
    ELSE true
END"""
_SAME_FEATURES = "(a.tls = b.tls AND a.permissions = b.permissions AND a.nodes = b.nodes)"
_COMPARABLE = f"""
    a.load_id = b.load_id AND a.metric = b.metric AND a.case_id != b.case_id
    AND a.client = b.client AND a.by_url = b.by_url
    AND ({_SAME_FEATURES} OR a.broker = 'subduct' AND b.broker = 'subduct')
"""
_SAME_BATCH = "(a.batch = b.batch OR a.transport != b.transport)"
_PAIRS_SQL = ", ".join(f"('{name}', '{a}', '{b}')" for name in _PAIRS for a, b in _PAIRS[name])
_BY_ROLE = f"""
    b.is_baseline AND (a.metric, a.role, b.role) IN ({_PAIRS_SQL})
    AND (b.is_default OR {_SAME_FEATURES} AND (a.io <=> b.io OR b.broker != 'subduct'))
"""
# Datagrams have no default variant. A feature's cost is measured against the same mode without it.
_SAME_WITHOUT_FEATURES = f"""
    a.transport = 'datagram' AND a.role = b.role AND a.metric NOT LIKE '%per_syscall'
    AND (a.offload, a.io, a.busy_poll, a.tuning, a.workers, a.pinned, a.bpf, a.switch_to)
        <=> (b.offload, b.io, b.busy_poll, b.tuning, b.workers, b.pinned, b.bpf, b.switch_to)
    AND NOT (b.tls OR b.permissions OR b.nodes > 1) AND NOT {_SAME_FEATURES}
"""
# Each pair of variants that differ only in their BPF source, or only in their executable, is
# compared once. One that names none is the baseline.
_SAME_BUT_CODE = " OR ".join(
    " AND ".join(
        [f"a.{code} > coalesce(b.{code}, '')", "a.metric NOT LIKE '%per_syscall'"]
        + [f"a.{name} <=> b.{name}" for name in SETUP if name not in ("variant", code)]
    )
    for code in ("bpf", "executable")
)
_SAME_BUT_CUT_THROUGH = " AND ".join(
    ["a.role = 'cut-through' AND b.role = 'tcp' AND a.metric != 'messages_per_syscall'"]
    + ["(a.offload <=> b.offload OR coalesce(b.offload, 'off') = 'off')"]
    + [f"a.{x} <=> b.{x}" for x in SETUP if x not in ("variant", "cut_through", "offload")]
)
# Brokers are ranked by the figure that a load is there to measure. A yardstick is no broker.
_IS_RANKED = """
    metric IN ('p50_ns', 'corrected_p50_ns', 'deliveries_per_s', 'found_per_s') AND value > 0
    AND kind NOT IN ('time_to_kernel', 'core_only')
    AND (kind = 'imported' OR role NOT IN ('floor', 'switch', 'other') AND role NOT LIKE '%relay')
"""
_PLACE = f"""if({_IS_RANKED}, row_number() OVER (
    PARTITION BY load_id, metric, client, by_url, tls, permissions, nodes, ({_IS_RANKED})
    ORDER BY lossy, if(lower_is_better, value, -value), variant, case_id
), NULL)"""
_TO_FASTEST = f"coalesce(a.place > 1 AND b.place = 1 AND {_SAME_FEATURES}, false)"
_CAVEATS = ("generator_bound", "few_samples", "lossy")
# A slow generator can only make a side look worse, and loss can only make its latency look better.
_VERDICT = """CASE
    WHEN if(lower_is_better, high < 1, low > 1) AND _may_win THEN 'better'
    WHEN if(lower_is_better, low > 1, high < 1) AND _may_lose THEN 'worse'
END"""
# No number of repeats settles a rate at which the generator held the slower side.
_UNSETTLED = f"""CASE
    WHEN verdict IS NOT NULL THEN NULL
    WHEN NOT coalesce(ratio > 0, false) THEN 'zero'
    WHEN low IS NULL THEN if(_repeated, 'zero', 'one run')
    WHEN low > 1 OR high < 1 THEN if(_winner_lossy, 'loss', 'generator')
    WHEN generator_bound AND endswith(metric, 'per_s') THEN 'generator'
    WHEN low < 1 / {ALIKE}D OR high > {ALIKE}D THEN 'noise'
END"""


def ratios(
    estimates: DataFrame, baseline: str | None = None, confidence: float = CONFIDENCE
) -> DataFrame:
    """A row for each case, baseline and metric of one load: `value / baseline_value` as `ratio`.

    `usual` rows follow from the roles (docs/reference/report.md). `chosen` rows compare all
    variants with the `baseline`. `low` and `high` bound the confidence interval, and are null
    unless both sides were repeated. `verdict` is "better" or "worse" where the interval excludes 1
    and neither loss nor the generator can explain that. Otherwise `unsettled` says why not, or is
    null too if the two are alike. Where it is "noise", `more_repeats` would settle it.
    """
    return to_baselines(comparisons(estimates, baseline, confidence))


def to_baselines(compared: DataFrame) -> DataFrame:
    """`ratios`, from `comparisons`."""
    return compared.where("usual OR chosen").drop("place", "to_fastest")


def rankings(compared: DataFrame) -> DataFrame:
    """Each broker's `place` under a load, from 2 on, and its ratio to the fastest, its baseline."""
    return compared.where("to_fastest").drop("usual", "chosen", "to_fastest")


def comparisons(
    estimates: DataFrame, baseline: str | None = None, confidence: float = CONFIDENCE
) -> DataFrame:
    """The rows of `ratios` and of `rankings` together."""
    # Variants that differ only in their name, batch, workers or nodes have one `path_id`.
    path = digest(*(name for name in SETUP if name not in ("variant", *VARIANT_AXES)))
    sides = estimates.where("metric NOT LIKE '%delivered_share'").select(
        "*",
        *map(f.expr, (f"{_IS_BASELINE} AS is_baseline", f"{_PLACE} AS place")),
        f.expr(f"{path} AS path_id"),
        f.col("variant").eqNullSafe(f.lit(baseline)).alias("chosen"),
    )
    by_settings = f"a.kind != 'time_to_kernel' AND ({_BY_ROLE} OR {_SAME_WITHOUT_FEATURES})"
    usual = f"{_SAME_BATCH} AND ({by_settings} OR {_SAME_BUT_CODE} OR {_SAME_BUT_CUT_THROUGH})"
    pairs = (
        sides.alias("a")
        .join(f.broadcast(sides.alias("b")), f.expr(_COMPARABLE))
        .selectExpr(
            *(f"a.{name}" for name in ("load_id", *LOAD, *VARIANT_AXES, "link_setup")),
            *("a.case_id", "a.setup_id"),
            *("a.variant", "a.role", "b.variant AS baseline", "b.role AS baseline_role"),
            *("b.case_id AS baseline_case_id", "b.setup_id AS baseline_setup_id"),
            *(f"b.{name} AS baseline_{name}" for name in VARIANT_AXES),
            *("a.path_id", "b.path_id AS baseline_path_id"),
            *(f"coalesce({usual}, false) AS usual", f"b.chosen AND {_SAME_BATCH} AS chosen"),
            *("a.place", f"{_TO_FASTEST} AS to_fastest"),
            *("a.metric", "a.lower_is_better", "a.value", "b.value AS baseline_value"),
            *(f"a.{name} OR b.{name} AS {name}" for name in _CAVEATS),
            "NOT (a.lossy OR b.generator_bound) AS _may_win",
            "NOT (b.lossy OR a.generator_bound) AS _may_lose",
            "if(a.lower_is_better = (a.value < b.value), a.lossy, b.lossy) AS _winner_lossy",
            "least(a.runs, b.runs) > 1 AS _repeated",
            *interval_inputs("a", "b"),
            f"{more_repeats(confidence)} AS _more",
        )
        .where("usual OR chosen OR to_fastest")
    )
    return with_interval(pairs, confidence).selectExpr(
        "* EXCEPT (_may_win, _may_lose, _winner_lossy, _repeated, _more)",
        *(f"{_VERDICT} AS verdict", f"{_UNSETTLED} AS unsettled"),
        "if(unsettled = 'noise', _more, NULL) AS more_repeats",
    )
