"""The further kinds of run, brokers and sweeps, from one made-up store and one pass of Spark."""

import shutil
from dataclasses import replace

import pyarrow.parquet as pq
import pytest

from spark.reports import Terminal, render_html, text_of
from spark.stores import FLAT_OUT, LATER_COLUMNS, PEER, StoreWriter, benches_in
from subduct_spark import plots
from subduct_spark.errors import AnalysisError
from subduct_spark.model import titles
from subduct_spark.pipeline import analyse
from subduct_spark.read import read_store
from subduct_spark.report import notes, tables
from subduct_spark.report.key import key_table

COMPILED = {"client": "compiled", "pinned": True}
PYTHON = {"client": "python", "pinned": True}
UNSTARTED = {**PEER, "pinned": None, "syscalls": None}
FEATURES = {"tls": True, "permissions": True, "nodes": 2}
SETTINGS = {
    "publishers": (25, "25 publishers"),
    "queue_members": (4, "queue groups of 4"),
    "messages": (1000, "1,000 messages"),
    "groups": (3, "3 client groups"),
    "fallback_share": (0.001, "0.1% fall back"),
    "packet_loss": (0.01, "1% packet loss"),
}


def add_brokers(store):
    def add(setup, variant, latency_ns, **columns):
        store.add(setup, {latency_ns: 1000}, workload="brokers", variant=variant, **columns)

    add("tcp", "ours", 10_000, **COMPILED, context_switches=500, broker_memory_bytes=30_000_000)
    add("nats-server", "nats", 20_000, **COMPILED)
    add("tcp", "a-python", 100_000, **PYTHON)
    add("nats-server", "nats-python", 400_000, **PYTHON)
    version = {"environment": {"broker_version": "7.0.1"}}
    add("nats-server", "redis", 200_000, **PYTHON, broker="redis", **version)
    add("tcp", "floor", 1000, **COMPILED | UNSTARTED, broker="none")
    add("nats-server", "afar", 2000, **COMPILED | UNSTARTED, **version)
    add("tcp", "a-url", 1000, **COMPILED | UNSTARTED, **version)
    for repeat in range(2):
        store.add_failed("nats-server", "no nsqd", "skipped", variant="nsq", repeat=repeat)


def add_features(store):
    def add(setup, variant, latency_ns, **columns):
        store.add(setup, {latency_ns: 1000}, workload="features", variant=variant, **columns)

    # With the first of the names, so that no name can be what makes another the default.
    for feature, value in FEATURES.items():
        add("tcp", f"a-{feature}", 20_000, **{feature: value})
    add("tcp", "plain", 10_000)
    add("tcp", "plain", 10_000, tls=False, permissions=False, nodes=1)
    add("nats-server", "nats", 40_000)
    add("nats-server", "nats-tls", 80_000, tls=True)
    add("off", "off", 8000)
    add("tc", "tc", 1000)
    add("tc", "tc-permissions", 2000, permissions=True)
    for tls in (False, True):
        store.add("tcp", workload="one name", tls=tls)


def add_kinds(store):
    run_id = store.add("tcp", kind="closed_loop", workload="loop", rate=1000, groups=2)
    buckets = [{"value_ns": 50_000, "count": 1000}, {"value_ns": 9_000_000, "count": 500}]
    store.write("corrected", run_id, buckets)
    store.write("seconds", run_id, [{"second": 0, "value_ns": 50_000, "count": 500}] * 2)
    store.write("samples", run_id, [{"group": 0, "at_ns": 1, "value_ns": 2, "subscriber": 0}] * 2)
    for table in ("corrected", "seconds", "samples"):
        shutil.copy(
            store.folder / table / f"{run_id}.parquet", store.folder / table / "copy.parquet"
        )

    search = {"kind": "search", "workload": "search", "rate": None, "percentile": 99.9}
    search |= {"max_latency_ns": 500_000}
    for setup, rate in (("tcp", 300), ("tcp", 500), ("nats-server", 100), ("nats-server", 100)):
        run_id = store.add(setup, **search, found_rate=rate, generator_bound=rate > 100)
    store.write("steps", run_id, [{"step": 0, "rate": 100, "verdict": "passed"}])

    store.add("full", kind="round_trip", workload="echo", kernel_deliveries=1000)
    ends = {"publish_ns": 10**8, "receive_ns": 5 * 10**8}
    store.add("tcp", {7000: 1000}, **FLAT_OUT, **ends, environment={"window": "none, 16 a write"})


def add_sweeps(store):
    for setting, (value, _) in SETTINGS.items():
        store.add(workload="sweep", **{setting: value})
    store.add_failed(workload="sweep", publishers=99)
    for share, in_kernel in ((0.5, 500), (1.0, 0), (0.1, 300)):
        run_id = store.add(
            "full", workload="falls", fallback_share=share, kernel_deliveries=in_kernel
        )
        counts = {"kernel.fallbacks.unsubscribe_count": 1000 - in_kernel, "frames_in": 9}
        store.write("counters", run_id, [{"name": name, "count": n} for name, n in counts.items()])


@pytest.fixture(scope="module")
def stored(spark, tmp_path_factory):
    store = StoreWriter(tmp_path_factory.mktemp("laboratory"))
    for add in (add_brokers, add_features, add_kinds, add_sweeps):
        add(store)
    old = store.folder / f"runs/{store.add('tcp', workload='old')}.parquet"
    pq.write_table(pq.read_table(old).drop_columns(LATER_COLUMNS), old)
    (store.folder / "hdr").mkdir()
    (store.folder / "hdr/0000.hgrm").write_text("not Parquet")
    return read_store(spark, store.folder)


@pytest.fixture(scope="module")
def bench(stored):
    return benches_in(stored, baseline="nats")["bench"]


def loads(bench, workload):
    return [load for load in bench.loads if load.workload == workload]


def cells(table):
    headings = [" ".join(heading.split()) for heading in table.headings[1:]]
    return {line.cells[0]: dict(zip(headings, line.cells[1:], strict=True)) for line in table.rows}


def headline(bench, workload):
    (load,) = loads(bench, workload)
    return cells(tables.headline_table(load))


def test_equal_rows_are_kept_but_copied_files_are_not(stored):
    assert (stored.seconds.count(), stored.samples.count(), stored.steps.count()) == (2, 2, 1)


def test_old_run_has_a_compiled_client_and_is_not_by_url(bench):
    (old,) = loads(bench, "old")[0].cases
    assert (old.client, old.by_url, old.is_default) == ("compiled", False, True)


def test_ratios_stay_within_a_class_of_client_and_of_server(bench):
    (load,) = loads(bench, "brokers")
    assert medians(load, load.ratios) == {
        ("ours", "nats"): 0.5,
        ("a-python", "nats-python"): 0.25,
        ("a-python", "redis"): 0.5,
        ("a-url", "afar"): 0.5,
    }
    assert {each.variant for each in load.cases if each.is_default} == {"ours", "a-python"}


def medians(load, ratios):
    return {
        (load.case(r.case_id).variant, load.case(r.baseline_case_id).variant): r.ratio
        for r in ratios
        if r.metric == "p50_ns"
    }


def test_features_stand_against_the_default_and_a_like_nats_server(bench):
    (load,) = loads(bench, "features")
    assert [(each.variant, each.runs) for each in load.cases if each.is_default] == [("plain", 2)]
    assert medians(load, load.ratios) == {
        **{(f"a-{feature}", "plain"): 2 for feature in FEATURES},
        ("plain", "nats"): 0.25,
        ("a-tls", "nats-tls"): 0.25,
        ("tc", "off"): 0.125,
        ("tc-permissions", "tc"): 2,
    }
    assert (
        "No ratio of a-nodes to nats in features: they differ in features (2 nodes against none)."
        in (notes.missing_ratios([load]))
    )


def test_features_are_named_and_never_pooled(bench):
    assert dict(line.cells for line in key_table(bench).rows)["a-tls"] == "Subduct, TCP, TLS"
    assert [each.runs for each in loads(bench, "one name")[0].cases] == [1, 1]


def test_every_like_variant_has_a_ratio_to_the_chosen_baseline(bench):
    (load,) = loads(bench, "features")
    expected = {("plain", "nats"): 0.25, ("off", "nats"): 0.2, ("tc", "nats"): 0.025}
    assert medians(load, load.chosen_ratios) == expected
    median, _ = tables.baseline_tables(load)
    assert "No ratio of a-tls: it differs from the baseline in features" in " ".join(median.notes)
    assert "0.0250x" in text_of(replace(bench, loads=[load]))


def test_unknown_baseline_is_refused_with_the_known_ones(stored):
    with pytest.raises(AnalysisError, match=r"no variant called natz .* nats, nats-python"):
        analyse(stored, "natz")


def test_key_names_peers_the_floor_and_servers_by_url(bench):
    key = dict(line.cells for line in key_table(bench).rows)
    assert key["redis"] == "Redis 7.0.1, TCP, Python client"
    assert key["afar"] == "nats-server 7.0.1, TCP, given by URL"
    assert key["floor"].startswith("No broker")


def test_uncounted_syscalls_are_not_called_none(bench):
    assert headline(bench, "brokers")["floor"]["messages per syscall"] == "-"


def test_skips_stand_apart_from_failures(bench):
    assert [titles.skip_line(skip) for skip in bench.skips] == ["nsq, 2 runs: no nsqd"]
    assert titles.bench_size(bench).endswith("1 failed, 2 skipped")
    (failure,) = bench.failures
    assert "99 publishers" in titles.failure_line(failure, bench)


def test_closed_loop_shows_both_tails_and_the_achieved_rate(bench):
    row = headline(bench, "loop")["tcp"]
    assert (row["p99 µs"], row["corr. p99"], row["of asked"]) == ("50.0", "9,000", "50.0%")
    (plot,) = plots.omission(bench)
    assert [max(panel.lines[-1].get_ydata()) for panel in plot.figure.axes] == [50, 9000]


def test_search_is_judged_by_its_found_rate(bench):
    (load,) = loads(bench, "search")
    assert list(headline(bench, "search")["tcp*"].values())[:3] == ["400", "300", "500"]
    assert [(ratio.metric, ratio.ratio) for ratio in load.ratios] == [("found_per_s", 4)]
    assert titles.load_title(load).endswith("p99.9 within 0.5 ms")
    assert not any(each.curve or each.p50_ns for each in load.cases)


def test_round_trip_is_two_deliveries(bench):
    row = headline(bench, "echo")["full"]
    assert (row["round trips per second"], row["kernel share"]) == ("1,000", "50.00%")
    assert "round trips at 3,000/s" in titles.load_title(*loads(bench, "echo"))


def test_without_a_window_each_end_has_its_rate(bench):
    row = headline(bench, "throughput")["tcp"]
    assert (row["sender per second"], row["receiver per second"]) == ("10,000", "2,000")
    assert row["p50 µs"] == "7.00"


@pytest.mark.parametrize("setting", SETTINGS)
def test_setting_makes_a_load_of_its_own(bench, setting):
    value, words = SETTINGS[setting]
    (load,) = (load for load in loads(bench, "sweep") if getattr(load, setting) == value)
    assert load.cases[0].runs == 1
    assert words in titles.load_title(load)
    assert titles.load_name(load, bench.loads) == f"sweep, {words}"


def test_only_fallbacks_beyond_the_planned_share_get_a_note(bench):
    falls = loads(bench, "falls")
    assert [load.fallback_share for load in falls] == [0.1, 0.5, 1]
    unplanned, planned = notes.fallback_notes(falls)
    assert unplanned.startswith("full under (falls, 10% fall back) is not kernel routing")
    assert "on purpose" in planned


def test_page_gives_the_brokers_costs(bench):
    costs = cells(*tables.cost_tables(*loads(bench, "brokers")))["ours"]
    assert list(costs.values()) == ["10.0", "10.0", "500,000", "30.0"]
    fallbacks = cells(tables.breakdown_table(loads(bench, "falls")[1]))["full"]
    assert fallbacks["passed up, by reason"] == "unsubscribe_count 500"


def test_every_kind_reaches_the_terminal_and_the_page(bench):
    shown = replace(bench, loads=[load for load in bench.loads if load.kind != "fixed_rate"])
    for output in (text_of(shown), render_html([shown])):
        assert "nsq, 2 runs: no nsqd" in output
        assert all(titles.load_title(load) in output for load in shown.loads)


def test_wide_table_goes_on_below_and_keeps_its_names_whole(bench):
    (load,) = loads(bench, "loop")
    named = replace(load, cases=[replace(load.cases[0], variant="python-nats-server")])
    text = text_of(replace(bench, loads=[named]), Terminal)
    assert all("python-nats-server" in line for line in text.splitlines() if "50.0" in line)
