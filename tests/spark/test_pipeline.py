"""One store, with a bench for each situation, goes through Spark once."""

import math
import random
import shutil
from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import stats

from spark.stores import (
    FLAT_OUT,
    LATER_COLUMNS,
    SETUPS,
    StoreWriter,
    buckets_of,
    percentiles_of,
)
from subduct_spark import transforms
from subduct_spark.model import formatting
from subduct_spark.model.collect import build_benches, collect_tables
from subduct_spark.pipeline import analyse
from subduct_spark.read import read_store
from subduct_spark.report.answer import answer
from subduct_spark.report.notes import missing_ratios
from subduct_spark.report.tables import headline_table, ratio_tables

pytestmark = pytest.mark.spark

PERCENTILES = [0.1, 1, 25, 50, 75, 90, 99, 99.9, 99.99, 99.999, 99.9999, 100]
SIZES = [1, 2, 3, 10, 101, 500, 1500, 5000, 20_000]


def random_repeats(size):
    rng = random.Random(size)
    return [[int(rng.lognormvariate(mu, 1.5)) + 1 for _ in range(size)] for mu in (8, 10, 13)]


def add_percentiles(store):
    for size in SIZES:
        for values in random_repeats(size):
            store.add(bench_id="random", variant=str(size), buckets=buckets_of(values))
    for variant, samples, fanout in [("9", 9000, 1), ("10", 10_000, 1), ("copies", 72_000, 8)]:
        store.add(bench_id="tails", variant=variant, fanout=fanout, buckets={1000: samples})


def add_counts(store):
    def add(variant, setup="off", **columns):
        store.add(setup, **FLAT_OUT, bench_id="counts", variant=variant, fanout=2, **columns)

    add("pooled", sent=500, received=1000, syscalls=10, kernel_deliveries=700)
    add("pooled", sent=1500, received=2600, syscalls=890, duration_ns=3 * 10**9)
    add("silent", "tc", syscalls=0, sent=1000, received=1000, kernel_deliveries=2000)
    add("dead", sent=1000, received=0)
    for variant, bound_runs in (("disturbed", 1), ("bound", 2)):
        for repeat in range(3):
            bound = repeat < bound_runs
            add(variant, repeat=repeat, generator_bound=bound, received=400 if bound else 1000)
    cpu = {"machine_cpu_ns": 9000, "generator_idle_ns": 3000, "broker_cpu_ns": 2000}
    add("costly", sent=500, received=1000, syscalls=10, **cpu)
    add("peer", "relay", environment={"window": "16384 messages, 16 a write"})
    add("odd", environment={"window": "wide"})


def add_duplicates_and_orphans(store):
    run_id = store.add(bench_id="strays", started_at_ms=1_800_000_000_000)
    for table in ("runs", "latency", "syscalls"):
        path = store.folder / table / f"{run_id}.parquet"
        shutil.copy(path, path.with_name("copy [1].parquet"))
    failed = store.add_failed(
        bench_id="strays", started_at_ms=1_800_000_000_001, repeat=1, error="no route"
    )
    for stray in (failed, "orphan"):
        store.write("latency", stray, [{"value_ns": 9, "count": 10**6}])

    path = store.folder / f"runs/{store.add(bench_id='later release', started_at_ms=0)}.parquet"
    with path.open("r+b") as file:
        wider = pq.read_table(file).append_column("novelty", pa.array([1.5]))
        file.seek(0)
        pq.write_table(wider, file)

    path = store.folder / f"runs/{store.add(bench_id='fewer columns')}.parquet"
    with path.open("r+b") as file:
        narrower = pq.read_table(file).drop_columns(LATER_COLUMNS)
        file.seek(0)
        file.truncate()
        pq.write_table(narrower, file)


def add_seconds(store):
    for rows in ([(0, 10, 100), (1, 70, 100)], [(0, 30, 60), (0, 30, 40)]):
        seconds = [dict(zip(("second", "value_ns", "count"), row, strict=True)) for row in rows]
        store.write("seconds", store.add(bench_id="seconds"), seconds)
    for cpus in "24":
        store.add(bench_id="moved", environment={"cpu": "Z80", "cpus": cpus})


def add_edits(store):
    code = {"commit": "c1", "bpf_hash": "p1", "build_hash": "b1"}
    for change in {}, {}, {"commit": "c2"}, {"bpf_hash": "p2", "build_hash": "b2"}:
        store.add(bench_id="edited", environment=code | change)
    store.add(bench_id="edited", environment={"commit": "c1", "build_hash": "b3"})
    store.add(bench_id="edited")
    store.add("tcp", bench_id="one build", environment=code)
    store.add("nats-server", bench_id="one build", environment={"commit": "c1", "build_hash": "b1"})
    store.add_failed(bench_id="one build", environment=code | {"build_hash": "b0"})


def add_comparisons(store):
    # Each variant bears another's name, so that only the columns can tell its role.
    for setup, alias in zip(SETUPS, reversed(SETUPS), strict=True):
        store.add(setup, bench_id="roles", variant=alias)
    for setup, medians in [("off", (40, 50, 80)), ("tc", (10, 20, 20))]:
        for median in medians:
            store.add(setup, bench_id="spread", buckets={median: 1000})
    for setup, counts in [("nats-server", (100, 300)), ("tcp", (500, 700))]:
        for received in counts:
            store.add(setup, **FLAT_OUT, bench_id="spread", received=received)
    store.add("off", bench_id="marks", sent=2000, generator_bound=True)
    store.add("tc", bench_id="marks", buckets={1000: 5})

    store.add("off", bench_id="unlike")
    store.add("tc", bench_id="elsewhere")
    for change in UNLIKE:
        store.add("tc", bench_id="unlike", **change)


UNLIKE = [
    *({"workload": "other"}, {"payload_bytes": 1}, {"rate": 1}, {"fanout": 2}),
    *({"warmup_ns": 1}, {"batch": 2}, {"io": "epoll"}),
    *({"idle_subscriptions": 5}, {"change_rate": 5}, {"shape": "inbox"}),
]


def add_costs(store):
    def add(setup, received, machine_s=None, idle_s=0, **columns):
        if machine_s:
            columns |= {"machine_cpu_ns": machine_s * 10**9, "generator_idle_ns": idle_s * 10**9}
        store.add(setup, **FLAT_OUT, bench_id="costs", received=received, **columns)

    add("off", 1000, machine_s=2, idle_s=1, batch=79, steal_ns=50_000_001)
    add("off", 4000, machine_s=3, idle_s=1, batch=79, steal_ns=50_000_000)
    add("tc", 6000, machine_s=1, batch=79)
    add("tc", 10_000, machine_s=1, batch=79)
    add("nats-server", 2000)


def add_subscriptions(store):
    new = {"kind": "time_to_kernel", "shape": "inbox", "idle_subscriptions": 100_000}
    for setup, value_ns, changes in [("tc", 1000, 900), ("tc", 3000, 1000), ("off", 1, 0)]:
        counts = {"probes": 2500, "kernel_deliveries": 1000, "changes": changes}
        store.add(setup, {value_ns: 1000}, bench_id="new", change_rate=1000, **new, **counts)


@pytest.fixture(scope="module")
def tables(spark, tmp_path_factory):
    store = StoreWriter(tmp_path_factory.mktemp("analysis") / "é [a]*{b,c} 12:00 %20" / "rate=1")
    for add in (
        add_percentiles,
        add_counts,
        add_duplicates_and_orphans,
        add_seconds,
        add_comparisons,
    ):
        add(store)
    add_costs(store)
    add_edits(store)
    add_subscriptions(store)
    return read_store(spark, store.folder)


@pytest.fixture(scope="module")
def analysis(tables):
    return analyse(tables)


@pytest.fixture(scope="module")
def benches(analysis):
    return {bench.bench_id: bench for bench in build_benches(collect_tables(analysis))}


def cases(bench):
    return {case.variant: case for load in bench.loads for case in load.cases}


def test_percentiles_equal_those_of_the_sorted_samples(tables):
    measured = transforms.label_runs(tables.runs).where("bench_id = 'random'")
    rows = (
        transforms.percentiles(transforms.merge_histograms(tables.latency, measured), PERCENTILES)
        .join(measured.select("case_id", "variant").distinct(), "case_id")
        .collect()
    )
    expected = []
    for size in SIZES:
        value_at = percentiles_of(value for values in random_repeats(size) for value in values)
        expected += [(size, p, value_at(p)) for p in PERCENTILES]
    assert sorted((int(row.variant), row.percentile, row.value_ns) for row in rows) == expected


def test_selection_by_bins_equals_the_transforms_that_sort(tables, analysis):
    measured = transforms.measured_runs(analysis.labelled)
    histograms = transforms.both_histograms(tables.latency, tables.corrected)
    for selected, by_sorting in [
        (analysis.percentiles, transforms.case_percentiles(histograms, measured)),
        (analysis.timeline, transforms.latency_over_time(tables.seconds, measured)),
        (analysis.runs, transforms.run_figures(analysis.labelled, histograms)),
    ]:
        expected = Counter(by_sorting.collect())
        assert expected
        assert Counter(selected.select(by_sorting.columns).collect()) == expected


def test_analysis_leaves_the_sessions_queries_compiled(spark, benches):
    assert spark.conf.get("spark.sql.codegen.factoryMode") == "FALLBACK"


def test_rank_is_rounded_up_but_never_past_a_whole_number(spark):
    rows = "(160, 1, 158), (160, 2, 2), (41000, 1, 40959), (41000, 2, 41)"
    histograms = spark.sql(f"SELECT * FROM VALUES {rows} AS t(size, value_ns, count)")
    found = transforms.percentiles(histograms, [98.75, 99, 99.9]).where("value_ns = 2").collect()
    assert {(row.size, row.percentile) for row in found} == {(160, 99), (160, 99.9)}


def test_headline_and_curve_come_from_the_merged_histogram(benches):
    case = cases(benches["random"])["5000"]
    value_at = percentiles_of(value for values in random_repeats(5000) for value in values)
    assert (case.p50_ns, case.p99_ns, case.p999_ns) == (value_at(50), value_at(99), value_at(99.9))
    assert [p.value_ns for p in case.curve] == [value_at(p.percentile) for p in case.curve]


def test_curve_ends_with_the_samples(benches):
    assert cases(benches["tails"])["10"].curve[-1].percentile == 99.99


def test_percentile_needs_ten_messages_beyond_it(benches):
    marks = {
        variant: (case.p99_few_samples, case.p999_few_samples)
        for variant, case in cases(benches["tails"]).items()
    }
    assert marks == {"9": (False, True), "10": (False, False), "copies": (False, True)}


def test_rates_are_ratios_of_sums(benches):
    case = cases(benches["counts"])["pooled"]
    assert case.deliveries_per_s == 3600 / 4
    assert case.messages_per_syscall == 3600 / 900
    assert case.kernel_share == 700 / 3600
    assert case.loss == 400 / 4000
    assert case.syscall_counts == {"io_uring_enter": 900}


def test_zero_syscalls_and_zero_deliveries_are_results(benches):
    found = cases(benches["counts"])
    assert (found["silent"].syscalls, found["silent"].messages_per_syscall) == (0, None)
    assert (found["dead"].deliveries_per_s, found["dead"].loss) == (0, 1)


def test_kernel_share_is_at_most_all_and_absent_for_peers(benches):
    found = cases(benches["counts"])
    assert (found["silent"].kernel_share, found["peer"].kernel_share) == (1, None)


def test_generator_bound_runs_are_set_apart_unless_they_are_the_majority(benches):
    disturbed, bound = (cases(benches["counts"])[name] for name in ("disturbed", "bound"))
    assert (disturbed.runs, disturbed.generator_bound_runs, disturbed.deliveries_per_s) == (
        2,
        0,
        1000,
    )
    assert (bound.runs, bound.generator_bound_runs, bound.deliveries_per_s) == (3, 2, 600)
    assert [(run.variant, run.repeat) for run in benches["counts"].bound_runs] == [("disturbed", 0)]


def test_syscalls_and_cpu_time_are_given_for_each_message(benches):
    case = cases(benches["counts"])["costly"]
    assert (case.messages_in_per_syscall, case.messages_per_syscall) == (50, 100)
    assert (case.machine_cpu_ns_per_delivery, case.broker_cpu_ns_per_delivery) == (6, 2)


def test_latency_over_time_merges_the_repeats_second_by_second(benches):
    assert cases(benches["seconds"])["off"].timeline == [(0, 200, 10, 30), (1, 100, 70, 70)]


def test_one_bench_id_on_two_machines_is_two_benches(benches):
    found = {name: bench for name, bench in benches.items() if name.startswith("moved")}
    assert set(found) == {f"moved on Z80, {cpus} CPUs, Linux 0.0-test" for cpus in "24"}
    assert [[case.runs for case in bench.loads[0].cases] for bench in found.values()] == [[1], [1]]


def test_runs_of_unlike_code_are_never_pooled(benches):
    found = {name: bench.runs for name, bench in benches.items() if name.startswith("edited")}
    assert found == {
        "edited with commit c1, BPF p1, build b1": 2,
        "edited with commit c2, BPF p1, build b1": 1,
        "edited with commit c1, BPF p2, build b2": 1,
        "edited with commit c1, build b3": 1,
        "edited with unknown code": 1,
    }
    assert [cases(benches[name])["off"].runs for name in found] == list(found.values())


def test_failed_run_or_server_without_our_programs_splits_no_bench(benches):
    assert benches["one build"].runs == 3


def test_notices_name_orphans_and_duplicates(tables):
    orphans, copies = tables.notices
    assert orphans.endswith("never finished: latency/orphan.parquet.")
    assert copies.startswith("Counted once")
    assert "runs/copy [1].parquet" in copies


def test_window_is_read_from_the_environment_if_it_is_there(benches):
    found = cases(benches["counts"])
    assert [found[name].window_messages for name in ("peer", "odd", "dead")] == [16384, None, None]


def test_missing_ratio_is_explained(benches):
    assert sorted(missing_ratios(benches["unlike"].loads)) == [
        "No ratio of tc to off in latency: they differ in batch (2 against 1).",
        "No ratio of tc to off in latency: they differ in io (epoll against uring).",
    ]
    assert missing_ratios(benches["roles"].loads) == []


def test_every_bench_has_an_answer_or_says_why_not(benches):
    assert all(answer(bench).findings for bench in benches.values())


def test_run_copied_in_twice_counts_once(benches):
    case = cases(benches["strays"])["off"]
    assert (case.runs, case.received, case.syscall_counts) == (1, 1000, {"io_uring_enter": 100})
    assert case.curve[-1].percentile == 99.9


def test_failed_run_and_orphan_histogram_reach_no_figure(benches):
    assert cases(benches["strays"])["off"].p50_ns == 50_000
    assert [(f.repeat, f.error) for f in benches["strays"].failures] == [(1, "no route")]


def test_added_columns_are_tolerated(benches):
    assert cases(benches["later release"])["off"].received == 1000


def test_optional_columns_may_be_missing(benches):
    assert cases(benches["fewer columns"])["off"].changes_per_s is None


def test_cpu_time_is_given_without_and_with_the_generators_waiting(benches):
    off, peer = (cases(benches["costs"])[name] for name in ("off", "nats-server"))
    assert (off.deliveries_per_cpu_s, off.deliveries_per_cpu_s_with_waiting) == (5000 / 3, 1000)
    assert peer.deliveries_per_cpu_s is None


def test_offload_stands_against_nats_server_in_rate_and_against_the_control_in_cost(benches):
    (load,) = benches["costs"].loads
    rates, costs, _ = ([line.cells for line in table.rows] for table in ratio_tables(load))
    assert [(row[0], row[1], row[3]) for row in rates] == [
        ("tc", "nats-server", "4.00x"),
        ("tc", "off^", "3.20x"),
    ]
    low, high = map(formatting.number, welch((6000, 10_000), (1000, 2000)))
    assert costs == [["tc", "off^", "8,000 / 1,670", "4.80x", f"{low} to {high}"]]


def test_runs_with_notable_steal_are_counted(benches):
    assert [cases(benches["costs"])[name].stolen_runs for name in ("off", "tc")] == [1, 0]


def test_new_subscriptions_have_times_but_no_figures_of_deliveries(benches):
    (load,), case = benches["new"].loads, cases(benches["new"])["tc"]
    assert (case.kernel_share, case.deliveries_per_s, load.ratios) == (None, None, [])
    table = headline_table(load)
    assert "new inbox subscriptions at 3,000/s, 100,000 idle subscriptions, 1,000 ch" in table.title
    assert table.rows[1].cells == ["tc", "1.00", "3.00", "~3.00", "2,000", "2.50", "950"]


def test_benches_come_newest_first(benches):
    order = list(benches)
    assert (order[0], order[-1]) == ("strays", "later release")


def test_unlike_runs_are_neither_pooled_nor_compared(benches):
    loads = benches["unlike"].loads + benches["elsewhere"].loads
    assert [case.runs for load in loads for case in load.cases] == [1] * (len(UNLIKE) + 2)
    assert not any(load.ratios for load in loads)


def test_baselines_follow_from_columns_not_names(benches):
    (load,) = benches["roles"].loads
    true_name = dict(zip(reversed(SETUPS), SETUPS, strict=True))
    name = {case.case_id: true_name[case.variant] for case in load.cases}
    modes, controls = ("filter", "xdp", "tc", "full"), ("off", "off-busy-poll")
    medians = [ratio for ratio in load.ratios if ratio.metric == "p50_ns"]
    assert sorted((name[r.case_id], name[r.baseline_case_id]) for r in medians) == sorted(
        [("tcp", "nats-server"), ("off", "relay"), *((m, c) for m in modes for c in controls)]
    )


def main_ratio(load):
    (ratio,) = (each for each in load.ratios if each.metric in ("p50_ns", "deliveries_per_s"))
    return ratio


def welch(ours, theirs):
    logs = ([math.log(value) for value in side] for side in (ours, theirs))
    return map(math.exp, stats.ttest_ind(*logs, equal_var=False).confidence_interval())


def test_ratio_is_of_the_pooled_figures_and_its_interval_is_welchs(benches):
    timed, flat_out = map(main_ratio, benches["spread"].loads)
    assert [timed.ratio, timed.low, timed.high] == pytest.approx(
        [20 / 50, *welch((10, 20, 20), (40, 50, 80))], rel=1e-3
    )
    assert [flat_out.ratio, flat_out.low, flat_out.high] == pytest.approx(
        [600 / 200, *welch((500, 700), (100, 300))], rel=1e-3
    )


def test_ratio_carries_the_caveats_of_both_sides(benches):
    marked, sound = (main_ratio(benches[name].loads[0]) for name in ("marks", "spread"))
    assert (marked.generator_bound, marked.few_samples, marked.lossy) == (True,) * 3
    assert (sound.generator_bound, sound.few_samples, sound.lossy) == (False,) * 3
    assert (marked.low, marked.high) == (None, None)
