"""Intervals, crossovers and changes, on seeded random runs whose truth is known."""

import random
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from scipy import stats

from spark.reports import text_of
from spark.stores import DEFAULTS, FLAT_OUT, SETUPS, StoreWriter
from subduct_spark import transforms
from subduct_spark.model.collect import build_benches, collect_tables
from subduct_spark.pipeline import Analysis, analyse
from subduct_spark.read import read_store
from subduct_spark.report.comparisons.crossovers import crossover_tables
from subduct_spark.store.local import arrow_schema, write_file

pytestmark = pytest.mark.spark

TRIALS = 400
TRUTH = 1.5
# Repeats and relative noise, of the variant and of its baseline.
DESIGNS = {
    "three": ((3, 0.1), (3, 0.1)),
    "five": ((5, 0.2), (5, 0.2)),
    "uneven": ((3, 0.3), (6, 0.1)),
}
FIGURES = 10
# The variant's true ratio at each fan-out.
SWEEPS = {
    "crosses": {1: 4, 4: 2, 16: 0.5, 64: 0.25},
    "crosses past a tie": {1: 2, 4: 1, 16: 0.5},
    "crosses twice": {1: 0.5, 4: 2, 16: 0.5},
    "only closes in": {1: 8, 4: 2, 16: 1},
    "held back": {1: 2, 4: 0.5},
    "unrepeated": {1: 2, 4: 0.5},
}
KEYS = {"fallback_share": (0, 0.5), "payload_bytes": (16, 64), "mesh": (4, 8), "batch": (1, 64)}
KEYS |= {"workers": (1, 2)}
BOUND = {"generator_bound": True}
# The variant's true ratio, the repeats, the noise, and what else holds of it and of its baseline.
REASONS = {
    "noise": (1.02, 3, 0.2, {}, {}),
    "alike": (1, 9, 0.01, {}, {}),
    "one run": (2, 1, 0.01, {}, {}),
    "zero": (0, 3, 0.01, {}, {}),
    "held back": (0.5, 3, 0.01, BOUND, {}),
    "both held back": (1, 9, 0.01, BOUND, BOUND),
    "ahead though held back": (2, 3, 0.01, BOUND, {}),
}
# The key that is swept, and each variant's setup, settings and true rate at each value.
BASELINES = {
    "best": (
        "fanout",
        ("tcp", {}, {1: 2, 4: 2, 16: 2}),
        ("nats-server", {}, {1: 1, 4: 1, 16: 1}),
        ("nats-server", {"variant": "unpinned", "pinned": False}, {1: 0.5, 4: 0.5, 16: 4}),
    ),
    "relay": ("batch", ("off", {}, {1: 2, 64: 2}), ("relay", {}, {1: 1, 64: 4})),
    "cluster": ("nodes", ("tcp", {}, {1: 2, 2: 2}), ("nats-server", {}, {1: 1, 2: 4})),
    "one control": ("workers", ("tc", {}, {1: 2, 2: 0.5, 4: 0.5}), ("off", {}, {1: 1})),
}


def flat_out(rng, setup, rate, repeats, noise, **columns):
    run = DEFAULTS | FLAT_OUT | SETUPS[setup] | {"variant": setup, "syscalls": None, "lost": 0}
    counts = (round(rate * 1e6 * rng.lognormvariate(0, noise)) for _ in range(repeats))
    return [run | {"sent": count, "received": count} | columns for count in counts]


def random_runs(rng):
    for name, (ours, theirs) in DESIGNS.items():
        for trial in range(TRIALS):
            load = {"bench_id": name, "workload": f"{name} {trial}"}
            yield from flat_out(rng, "tc", TRUTH, *ours, **load)
            yield from flat_out(rng, "off", 1, *theirs, **load)
    for name, ratios in SWEEPS.items():
        for fanout, ratio in ratios.items():
            load = {"bench_id": "sweeps", "workload": name, "fanout": fanout}
            repeats, bound = 1 if name == "unrepeated" else 4, name == "held back" and ratio < 1
            noise = 0 if ratio == 1 else 0.01
            yield from flat_out(rng, "tc", ratio, repeats, noise, **load, generator_bound=bound)
            yield from flat_out(rng, "off", 1, repeats, noise, **load)
    for rate, median_ns in ((1000, 10), (8000, 1000)):
        for setup, value_ns in (("tc", median_ns), ("off", 100)):
            run = DEFAULTS | SETUPS[setup] | {"variant": setup, "bench_id": "sweeps", "rate": rate}
            yield from [
                run | {"syscalls": None, "sent": 9, "received": 9, "lost": 0, "ns": value_ns}
            ] * 3
    for key, values in KEYS.items():
        for value, ratio in zip(values, (2, 0.5), strict=True):
            load = {"bench_id": "keys", "workload": key, key: value}
            load |= {"publishers": value, "subjects": value} if key == "mesh" else {}
            yield from flat_out(rng, "tc", ratio, 3, 0.01, **load)
            yield from flat_out(rng, "off", 1, 3, 0.01, **load)
    for name, (ratio, repeats, noise, ours, theirs) in REASONS.items():
        load = {"bench_id": "reasons", "workload": name}
        yield from flat_out(rng, "tc", ratio, repeats, noise, **load, **ours)
        yield from flat_out(rng, "off", 1, repeats, noise, **load, **theirs)
    for name, (key, *variants) in BASELINES.items():
        for setup, settings, rates in variants:
            for value, rate in rates.items():
                load = {"bench_id": "baselines", "workload": name, key: value}
                yield from flat_out(rng, setup, rate, 3, 0.01, **load, **settings)


def write_store(folder, runs):
    store = StoreWriter(folder).folder
    runs = [run | {"run_id": str(n)} for n, run in enumerate(runs)]
    latency = [run | {"value_ns": run["ns"], "count": 9} for run in runs if "ns" in run]
    for table, rows in (("runs", runs), ("latency", latency)):
        write_file(store, table, "all", pa.Table.from_pylist(rows, arrow_schema(table)))
    return store


@pytest.fixture(scope="module")
def analysis(spark, tmp_path_factory):
    store = write_store(tmp_path_factory.mktemp("statistics"), random_runs(random.Random(1)))
    return analyse(read_store(spark, store))


@pytest.mark.parametrize(("confidence", "low", "high"), [(0.95, 0.92, 0.985), (0.8, 0.75, 0.87)])
def test_intervals_cover_the_truth_at_about_their_stated_rate(analysis, confidence, low, high):
    ratios = transforms.ratios(analysis.estimates, confidence=confidence)
    rows = ratios.where(f"bench_id IN {tuple(DESIGNS)} AND metric = 'deliveries_per_s'").collect()
    assert len(rows) == TRIALS * len(DESIGNS)
    covered = Counter(row.bench_id for row in rows if row.low <= TRUTH <= row.high)
    for design in DESIGNS:
        assert low <= covered[design] / TRIALS <= high, design


@pytest.fixture(scope="module")
def crossovers(analysis):
    rows = analysis.crossovers.where("bench_id = 'sweeps' AND metric != 'p99_ns'").orderBy("by")
    return rows.collect()


@pytest.mark.parametrize(
    ("workload", "expected"),
    [
        ("crosses", [("fanout", "off", 4, 16)]),
        ("crosses past a tie", [("fanout", "off", 1, 16)]),
        ("crosses twice", [("fanout", "tc", 1, 4), ("fanout", "off", 4, 16)]),
        ("latency", [("rate", "off", 1000, 8000)]),
        ("only closes in", [("fanout", None, None, None)]),
        ("held back", [("fanout", None, None, None)]),
        ("unrepeated", [("fanout", None, None, None)]),
    ],
)
def test_crossover_lies_between_points_with_opposite_verdicts(crossovers, workload, expected):
    found = [(r.axis, r.leader, r.after, r.by) for r in crossovers if r.workload == workload]
    assert found == expected


def test_crossover_is_estimated_on_logarithmic_axes(crossovers):
    (row,) = (row for row in crossovers if row.workload == "crosses")
    assert row.estimate == pytest.approx(8, rel=0.02)


def test_any_numeric_key_has_its_crossover(analysis):
    rows = analysis.crossovers.where("bench_id = 'keys' AND leader = 'off'").collect()
    assert {row.axis: (row.after, row.by) for row in rows} == KEYS
    (from_zero,) = (row for row in rows if row.axis == "fallback_share")
    assert from_zero.estimate == pytest.approx(0.25, rel=0.02)


def test_crossover_is_found_whether_the_baseline_changes_along_the_sweep_or_not(analysis):
    rows = analysis.crossovers.where("bench_id = 'baselines'").collect()
    assert sorted((r.workload, r.points, r.leader, r.after, r.by) for r in rows) == [
        ("best", 3, "unpinned", 4, 16),
        ("cluster", 2, "nats-server", 1, 2),
        ("one control", 3, "off", 1, 2),
        ("relay", 2, "relay", 1, 64),
    ]


def test_chosen_baseline_has_a_sweep_of_its_own_beside_that_of_the_best(analysis):
    ratios = transforms.ratios(analysis.estimates.where("workload = 'best'"), "nats-server")
    rows = transforms.crossovers(ratios).where("variant = 'tcp'").collect()
    assert Counter((r.best_of, r.points, r.leader) for r in rows) == {
        ("nats-server", 3, "unpinned"): 1,
        (None, 3, None): 1,
    }


def test_ratio_with_no_verdict_says_why(analysis):
    rows = analysis.ratios.where("bench_id = 'reasons' AND metric = 'deliveries_per_s'").collect()
    assert {row.workload: (row.verdict, row.unsettled) for row in rows} == {
        "noise": (None, "noise"),
        "alike": (None, None),
        "one run": (None, "one run"),
        "zero": (None, "zero"),
        "held back": (None, "generator"),
        "both held back": (None, "generator"),
        "ahead though held back": ("better", None),
    }
    assert [row.workload for row in rows if row.more_repeats] == ["noise"]


def test_repeats_that_are_said_to_settle_a_ratio_mostly_do(analysis):
    """Takes what was seen for the truth, and simulates the longer bench."""
    rng, settled = np.random.default_rng(1), []
    estimates = analysis.estimates.where("bench_id = 'uneven' AND metric = 'deliveries_per_s'")
    sides = {row.case_id: row for row in estimates.collect()}
    for row in analysis.ratios.where("bench_id = 'uneven' AND more_repeats > 3").collect():
        pair = sides[row.case_id], sides[row.baseline_case_id]
        size = 50, min(side.runs for side in pair) + row.more_repeats
        logs = (rng.normal(side.log_mean, side.log_variance**0.5, size) for side in pair)
        low, high = stats.ttest_ind(*logs, axis=1, equal_var=False).confidence_interval()
        settled += list((low > 0) | (high < 0) | (np.maximum(-low, high) < np.log(1.05)))
    assert len(settled) > 2000
    assert 0.7 < np.mean(settled) < 0.9


def test_each_crossover_that_is_found_is_reported(analysis):
    swept = "bench_id IN ('sweeps', 'keys', 'baselines')"
    own = Analysis(*(frame.where(swept) for frame in analysis))
    text = "".join(
        str(crossover_tables(bench)) + text_of(bench)
        for bench in build_benches(collect_tables(own))
    )
    for outcome in [
        "off overtakes tc between fan-out 4 and fan-out 16",
        "off overtakes tc between fan-out 1 and fan-out 16",
        "tc overtakes off between fan-out 1 and fan-out 4",
        "off overtakes tc between 1,000/s and 8,000/s",
        "off overtakes tc between 0% fall back and 50% fall back",
        "off overtakes tc between batches of 1 and batches of 64",
        "the best nats-server overtakes tcp between fan-out 4 and fan-out 16",
    ]:
        assert outcome in text
    assert "Crossover by fallback share" in text


def test_many_comparisons_of_unchanged_code_rarely_show_any_change(analysis):
    """Each baseline of one design plays the old store for the next, which has the same truth."""

    def side(offset):
        trial = "int(split_part(workload, ' ', 2))"
        estimates = analysis.estimates.where("bench_id IN ('three', 'five')").where(
            f"metric = 'deliveries_per_s' AND {trial} % 2 = {offset}"
        )
        return estimates.selectExpr(
            "* EXCEPT (workload_id, workload)",
            f"concat(bench_id, {trial} div 2) AS workload_id",
            f"concat(bench_id, {trial} div {FIGURES}) AS workload",
        )

    # A family is five pairs of loads, each with two variants.
    pairs = transforms.pair_up(side(0), side(1)).localCheckpoint()
    families = 2 * TRIALS // FIGURES
    alarms = [
        transforms.changes(pairs, tests)
        .where("verdict != 'no change shown'")
        .select("workload")
        .distinct()
        .count()
        for tests in (FIGURES, 1)
    ]
    assert pairs.count() == families * FIGURES
    assert alarms[0] / families <= 0.1
    assert alarms[1] / families >= 0.25
