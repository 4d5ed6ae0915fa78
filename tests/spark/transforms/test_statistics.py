"""Intervals, crossovers and changes, on seeded random runs whose truth is known."""

import random
from collections import Counter

import pyarrow as pa
import pytest
from rich.console import Console

from spark.stores import DEFAULTS, FLAT_OUT, SETUPS, StoreWriter
from subduct_spark import transforms
from subduct_spark.cli.job import Job
from subduct_spark.pipeline import analyse
from subduct_spark.read import read_store
from subduct_spark.report.terminal import render_text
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


def flat_out(rng, setup, rate, repeats, noise, **columns):
    run = DEFAULTS | FLAT_OUT | SETUPS[setup] | {"variant": setup, "syscalls": 0, "lost": 0}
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
                run | {"syscalls": 0, "sent": 9, "received": 9, "lost": 0, "ns": value_ns}
            ] * 3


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
    rows = ratios.where("bench_id != 'sweeps'").select("bench_id", "low", "high").collect()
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


def test_each_crossover_that_is_found_is_reported(spark, tmp_path):
    runs = [run for run in random_runs(random.Random(1)) if run["bench_id"] == "sweeps"]
    store = write_store(tmp_path / "store", runs)
    results = Job(str(store), str(tmp_path / "out")).run(spark, lambda _: None)
    page = (tmp_path / "out" / "report.html").read_text()
    for outcome in [
        "off overtakes tc between fan-out 4 and fan-out 16",
        "off overtakes tc between fan-out 1 and fan-out 16",
        "tc overtakes off between fan-out 1 and fan-out 4",
        "off overtakes tc between 1,000/s and 8,000/s",
    ]:
        assert outcome in page
    assert "overtakes" in render_text(results, Console(width=200))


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
