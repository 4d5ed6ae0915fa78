"""Subduct over TCP against its peers and against itself. One store goes through Spark once."""

import io

import pytest
from rich.console import Console

from spark.reports import Terminal, plot_texts, render_html, text_of
from spark.stores import FLAT_OUT, StoreWriter, benches_in
from subduct_spark import plots
from subduct_spark.model import titles
from subduct_spark.model.results import Results
from subduct_spark.read import read_store
from subduct_spark.report.answer import answer
from subduct_spark.report.comparisons.ablation import (
    ablation_notes,
    ablation_summary,
    ablation_tables,
)
from subduct_spark.report.comparisons.peers import peer_summary, peer_tables
from subduct_spark.report.findings import verdict_tables
from subduct_spark.report.key import key_table
from subduct_spark.report.tables import headline_table
from subduct_spark.report.terminal import render_text

pytestmark = pytest.mark.spark

MB = 10**6
DEFAULT = {"tuning": "", "workers": 1}
TCP_RELAY = {"transport": "tcp", "variant": "limit"}
MEMORY = {"kind": "memory", "fanout": 0, "payload_bytes": 0, "rate": None, "syscalls": None}
MEMORY |= {"workload": "idle", "connections": 10_000, "sent": None, "received": None, "lost": None}
SWITCHES = [f"-switch{number:02}" for number in range(16)]
UNLIKE = [{"subjects": 1000}, {"change_every": 256}, {"connections": 5}, {"subject_bytes": 64}]
STORM = {"workload": "storm", "kind": "storm", "rate": None, "connections": 50}
STORM |= {"buckets": {50_000: 1000}}
MESH = FLAT_OUT | {"workload": "mesh", "mesh": 16}
OUR_CPU_NS = ((STORM, 2_000_000), (MESH, 1_000_000), (FLAT_OUT, 3_000_000))


def add_speed(store):
    def flat_out(setup, received, syscalls, **columns):
        store.add(setup, **FLAT_OUT | columns, received=received, syscalls=syscalls)

    for pinned, unpinned, ours in [(900, 1900, 7600), (1100, 2100, 8400)]:
        flat_out("nats-server", pinned, 10, variant="pinned")
        flat_out("nats-server", unpinned, 100, variant="unpinned")
        flat_out("tcp", ours, 8, **DEFAULT)
        flat_out("relay", 10_000, 1, **TCP_RELAY, generator_bound=True)
    cpu = {"machine_cpu_ns": 3 * 10**9, "generator_idle_ns": 10**9}
    publish = {"workload": "publish", "fanout": 0}
    flat_out("nats-server", 0, 10, **publish, variant="pinned", sent=2000)
    flat_out("tcp", 0, 3, **publish, **DEFAULT, **cpu, sent=6000, reads=2, writes=1)

    store.add("nats-server", {50_000: 9800, 400_000: 200}, variant="pinned")
    store.add("nats-server", {60_000: 9800, 200_000: 200}, variant="unpinned")
    store.add("tcp", {40_000: 9800, 100_000: 200}, **DEFAULT)
    store.add("tcp", {20_000: 9800, 50_000: 200}, **DEFAULT, variant="spin", busy_poll=True)


def add_memory(store):
    def hold(setup, before, held, after, **columns):
        sizes = {"before": before, "held": held, "after": after}
        columns |= {f"memory_{when}_bytes": size * MB for when, size in sizes.items()}
        store.add(setup, **MEMORY, **columns)

    hold("nats-server", 10, 210, 110, variant="pinned")
    hold("nats-server", 10, 190, 110, variant="unpinned")
    hold("tcp", 30, 46, 31, **DEFAULT, broker_cpu_ns=0, startup_ns=200 * 10**6)
    hold("tcp", 30, 50, 33, **DEFAULT, broker_cpu_ns=20 * 10**6, startup_ns=300 * 10**6)


def add_core(store):
    core = FLAT_OUT | {"workload": "core", "kind": "core_only", "transport": "none"}
    core |= {"tuning": "", "io": None, "syscalls": None, "lost": None}
    store.add("tcp", **core, variant="one", workers=1, received=1000)
    store.add("tcp", **core, variant="both", workers=2, received=1900)


def add_ablation(store):
    def add(variant, counts, **columns):
        for received in counts:
            settings = FLAT_OUT | DEFAULT | {"fanout": 2} | columns
            store.add("tcp", **settings, bench_id="ablation", variant=variant, received=received)

    counters = {"reads": 5, "writes": 4, "l1_hits": 70, "l2_hits": 20, "trie_walks": 10}
    # The default sorts last, so that no name can be what picks it.
    add("usual", (950, 1050), **counters)
    add("epoll", (475, 525), io="epoll")
    add("no-l1", (969, 1071), tuning="-l1")
    add("pair", (1500,), workers=2)

    for tuning in ("", *SWITCHES):
        store.add("tcp", bench_id="many", variant=f"v{tuning}", tuning=tuning, workers=1)
    for change in ({}, {"tuning": "-l1"}, {"workers": 2}, *UNLIKE):
        store.add("tcp", bench_id="unlike", **FLAT_OUT | DEFAULT | change)
    for change in ({"io": "epoll"}, {"tuning": "-l1"}):
        store.add("tcp", bench_id="no default", **DEFAULT | change)


def add_connections(store):
    for repeat in range(2):
        for load, cpu_ns in OUR_CPU_NS:
            run = load | {"bench_id": "connections", "repeat": repeat}
            store.add("tcp", **run, broker_host_cpu_ns=cpu_ns)
            store.add("nats-server", **run, broker_host_cpu_ns=4_000_000)
    storm = {"workload": "storm", "kind": "storm", "rate": None, "connections": 50}
    store.add_failed("tcp", **storm, bench_id="connections", repeat=2)


def add_relays(store):
    store.add("tcp", bench_id="free", **DEFAULT, variant="a-free", pinned=False)
    store.add("tcp", bench_id="free", **DEFAULT, pinned=True)
    store.add("nats-server", bench_id="free", pinned=False, environment={"broker_version": "2.9"})
    store.add("relay", bench_id="relays")
    store.add("relay", bench_id="relays", **TCP_RELAY)
    store.add("off", bench_id="relays")
    store.add("tcp", bench_id="relays")


@pytest.fixture(scope="module")
def benches(spark, tmp_path_factory):
    store = StoreWriter(tmp_path_factory.mktemp("speed"))
    for add in (add_speed, add_memory, add_core, add_ablation, add_connections, add_relays):
        add(store)
    return benches_in(read_store(spark, store.folder))


@pytest.fixture(scope="module")
def loads(benches):
    return {load.workload: load for load in benches["bench"].loads}


def rows(table):
    return {line.cells[0]: line.cells[1:] for line in table.rows}


def test_each_figure_stands_against_the_nats_server_that_is_best_in_it(loads):
    (table,) = peer_tables(loads["throughput"])
    assert rows(table) == {"tcp": ["4.00x", "2.95 to 5.42", "10.0x", "0.800x"]}
    assert table.notes == [
        "Best nats-server: unpinned (rate); pinned (per syscall).",
        "Best relay: limit* (rate).",
    ]


def test_best_latency_is_the_lowest(loads):
    (table,) = peer_tables(loads["latency"])
    assert table.headings[1:3] == ["p50", "p99"]
    assert [cells[:2] for cells in rows(table).values()] == [
        ["0.800x", "0.500x"],
        ["0.400x", "0.250x"],
    ]
    assert "; unpinned (p99)" in table.notes[0]


def test_with_no_subscriber_the_published_messages_count(loads):
    table = headline_table(loads["publish"])
    assert table.title == "publish, publish only: 16 B flat out"
    assert table.headings[1] == "published\nper second"
    assert rows(table)["tcp"] == ["6,000", "3,000", "2,000", "2,000"]
    assert rows(peer_tables(loads["publish"])[0]) == {"tcp": ["3.00x", "10.0x"]}
    assert rows(ablation_tables(loads["publish"])[0]) == {"tcp": ["3,000"]}


def test_tcp_relay_and_datagram_relay_are_not_mistaken_for_each_other(benches):
    (load,) = benches["relays"].loads
    name = {case.case_id: case.variant for case in load.cases}
    assert {(name[r.case_id], name[r.baseline_case_id]) for r in load.ratios} == {
        ("off", "relay"),
        ("tcp", "limit"),
    }
    key = rows(key_table(benches["relays"]))
    assert ("UDP" in key["relay"][0], "TCP" in key["limit"][0]) == (True, True)


def test_memory_is_counted_from_what_the_broker_held_before(loads):
    table = headline_table(loads["idle"])
    assert table.title == "idle: memory for 10,000 idle connections"
    assert rows(table)["tcp"] == ["18.0", "48.0", "2.00", "1.0%", "300"]
    assert rows(peer_tables(loads["idle"])[0]) == {"tcp": ["0.100x"]}


def test_core_alone_stands_against_one_worker(loads):
    assert rows(headline_table(loads["core"])) == {"one": ["1", "1,000"], "both": ["2", "1,900"]}
    (table,) = ablation_tables(loads["core"])
    assert rows(table) == {"both": ["1.90x?"]}


def test_ablation_tells_an_effect_from_noise(benches):
    ratios, _ = ablation_tables(benches["ablation"].loads[0])
    assert ratios.title.endswith("usual")
    assert rows(ratios) == {
        "epoll": ["0.500x", "0.369 to 0.678"],
        "no-l1": ["(1.02x)", "0.752 to 1.38"],
        "pair": ["1.50x?", "-"],
    }
    (summary,) = ablation_summary(benches["ablation"].loads)
    assert rows(summary) == {name: cells[:1] for name, cells in rows(ratios).items()}
    *marks, rng = ablation_notes(benches["ablation"].loads)
    assert [note.split()[0] for note in marks] == ["(1.02x)", "?"]
    assert "one ratio in twenty" in rng


def test_counters_give_messages_per_call_and_shares_of_lookups(benches):
    _, counters = ablation_tables(benches["ablation"].loads[0])
    assert rows(counters)["usual"] == ["100", "250", "70.0%", "20.0%", "10.0%"]


def test_epoll_is_not_the_default_where_io_uring_ran(benches):
    assert benches["no default"].loads[0].ratios == []


def test_an_unpinned_broker_is_called_so_and_is_not_the_default(benches):
    assert [case.variant for case in benches["free"].loads[0].cases if case.is_default] == ["tcp"]
    key = rows(key_table(benches["free"]))
    assert key["a-free"] == ["Subduct, TCP, unpinned"]
    assert key["nats-server"] == ["nats-server 2.9, TCP, unpinned"]


def test_unlike_settings_are_not_pooled_and_unlike_workloads_not_compared(benches):
    loads = benches["unlike"].loads
    assert sorted(len(load.cases) for load in loads) == [1] * len(UNLIKE) + [3]
    (load,) = (load for load in loads if load.ratios)
    assert len(rows(headline_table(load))) == 3


def test_summary_has_each_figure_of_the_default_and_names_its_baseline(benches):
    rates, syscalls, p50, p99, memory, *_ = peer_summary(benches["bench"].loads)
    assert rows(rates) == {
        "publish": ["6,000", "2,000 [1]", "3.00x", "-", "-"],
        "throughput": ["8,000", "2,000 [2]", "4.00x", "2.95 to 5.42", "0.800x*"],
    }
    assert rates.notes == ["Best nats-server: pinned [1], unpinned [2]."]
    assert rows(syscalls)["throughput"][:3] == ["1,000", "100", "10.0x"]
    assert rows(p50)["latency (spin)"] == ["20.0", "50.0", "0.400x"]
    assert rows(p99)["latency"] == ["100", "200", "0.500x"]
    assert rows(memory) == {"idle": ["18.0", "180", "0.100x"]}


def test_bench_with_no_datagrams_answers_for_tcp_and_ranks_no_relay(benches):
    told = answer(benches["bench"])
    assert told.question == "How does Subduct compare with nats-server?"
    assert [finding.topic for finding in told.findings][1:] == [
        *("Throughput: 4.00x better", "CPU: no verdict", "Messages per syscall: 10.0x better"),
        *(
            "Lowest latency of all: too close to call among spin, tcp, pinned and unpinned",
            "Highest throughput of all: tcp",
        ),
        "Datagrams in the kernel: no verdict",
    ]


def test_terminal_fits_80_columns_and_the_page_has_the_same_figures(benches):
    shown = [benches["bench"], benches["ablation"]]
    text, html = render_text(Results(shown), Console(file=io.StringIO())), render_html(shown)
    assert max(map(len, text.splitlines())) <= 80
    assert "kernel share" not in " ".join(text.split())
    for figure in ("2.95 to 5.42", "0.100x", "1.90x?", "0.752 to 1.38", "70.0%"):
        assert figure in text
        assert figure in html
    assert sum("Times better than the default" in plot for plot in plot_texts(html)) == 3


def test_many_variants_get_a_row_each_and_not_a_curve_each(benches):
    (curves,), (ratios,) = (
        draw(benches["many"]) for draw in (plots.latency_by_percentile, plots.ablation)
    )
    assert [text.get_text() for text in curves.figure.legends[0].texts] == ["v", "too few samples"]
    labels = ratios.figure.axes[0].get_yticklabels()
    assert [label.get_text() for label in labels] == [f"v{switch}" for switch in SWITCHES]


def column(table, heading):
    return [dict(zip(table.headings, row.cells, strict=True)).get(heading) for row in table.rows]


def test_only_storms_and_meshes_have_a_ratio_of_cpu_beside_their_rate(benches):
    bench = benches["connections"]
    found = {load.workload: column(peer_tables(load)[0], "CPU") for load in bench.loads}
    assert found == {"storm": ["0.500x"], "mesh": ["0.250x"], "throughput": [None]}


def test_summary_has_the_cpu_of_storms_and_meshes(benches):
    bench = benches["connections"]
    tables = [table for table in peer_summary(bench.loads) if "CPUs" in table.title]
    assert [column(table, "ratio") for table in tables] == [["0.250x"], ["0.500x"]]


def test_storms_and_meshes_have_a_verdict_on_its_cpu(benches):
    bench = benches["connections"]
    (table,) = verdict_tables(bench)["peers"]
    cells = zip(table.rows, column(table, "CPU per delivery"), strict=True)
    found = {row.cells[0].split()[0]: cell.split("\n")[0] for row, cell in cells}
    assert found == {"storm": "2.00x better", "mesh": "4.00x better", "throughput": "-"}


def test_a_storm_counts_connections_and_has_no_fan_out(benches):
    bench = benches["connections"]
    text = text_of(bench, Terminal)
    assert "per connection" in text
    assert max(map(len, text.splitlines())) <= 80
    assert "storm: new connections, 50 at a time" in render_html([bench])
    assert titles.run_name(bench.failures[0], bench) == "storm, tcp, repeat 2"
