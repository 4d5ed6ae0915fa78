"""Links, composed loads, flows, BPF programs and switches, from one store to its report."""

import html
import io
import re
from dataclasses import replace

import pytest
from rich.console import Console

from spark.reports import render_html
from spark.stores import FLAT_OUT, StoreWriter
from subduct_spark import plots
from subduct_spark.errors import AnalysisError
from subduct_spark.model import titles
from subduct_spark.model.collect import build_benches, build_changes, collect_table, collect_tables
from subduct_spark.model.metrics import HOST_CPU
from subduct_spark.model.results import Comparison, Results
from subduct_spark.pack import pack
from subduct_spark.pipeline import analyse, compare
from subduct_spark.read import read_store
from subduct_spark.report.answer import answer
from subduct_spark.report.comparisons import changes
from subduct_spark.report.details import detail_tables
from subduct_spark.report.findings import findings, link_findings, verdict_tables
from subduct_spark.report.key import key_table
from subduct_spark.report.published import published_tables
from subduct_spark.report.tables import headline_table
from subduct_spark.report.terminal import render_text

pytestmark = pytest.mark.spark

CODE = {"commit": "c", "bpf_hash": "built-in", "build_hash": "b"}
CORE = FLAT_OUT | {"workload": "core", "kind": "core_only", "transport": "none"}


def repeats(store, setup, median_ns=50_000, **columns):
    """Three runs that nearly agree. Returns their ids."""
    columns = {"link": "nic", "environment": CODE} | columns
    if setup == "tc":
        columns.setdefault("kernel_deliveries", 1000)
    return [store.add(setup, {median_ns + 100 * n: 1000}, repeat=n, **columns) for n in range(3)]


def add_links(store):
    store.add(bench_id="old")
    store.add(bench_id="old machines", environment={"client_host_1": "Z80"})
    for link in {}, {"link": "nic"}, {"link": "nic", "xdp": "native"}, {"keep_awake": True}:
        store.add(bench_id="mixed", workload="mixed", **link)
    store.add(bench_id="mixed", workload="mixed", link="veth", xdp="generic", keep_awake=False)


def add_unwanted(store):
    load = {"bench_id": "unwanted", "workload": "noise", "unwanted": 0.75}
    load |= {"sent": 4000, "unwanted_sent": 3000, "arrivals": "poisson"}
    for setup, cpu_ns in ("off", 8e6), ("off-busy-poll", 1e9), ("filter", 2e6):
        repeats(store, setup, broker_host_cpu_ns=int(cpu_ns), **load)
    store.add("tc", {10: 900}, link="nic", environment=CODE, **load)


def add_programs(store):
    for name, bpf, median_ns in ("tc", None, 20_000), ("mine", "/mine", 10_000):
        own = {"bpf": bpf, "environment": CODE | {"bpf_hash": bpf or "built-in"}}
        for run_id in repeats(store, "tc", median_ns, bench_id="bpf", variant=name, **own):
            row = {"name": "subduct_tc", "run_count": 100, "run_time_ns": median_ns * 4}
            store.write("programs", run_id, [row | {"sent": 100, "received": 200}])
    for edit in "12":
        store.add("tc", bench_id="edited", bpf="/mine", environment=CODE | {"bpf_hash": edit})


def add_flows(store):
    for setup, median_ns, lost in ("off", 1000, 0), ("tc", 3000, 0), ("full", 9000, 10):
        for run_id in repeats(store, setup, bench_id="flows", workload="by", bystander_rate=200):
            flow = {"flow": "bystander", "sent": 200, "received": 200 - lost, "lost": lost}
            store.write("flows", run_id, [flow | {"generator_bound": setup == "full"}])
            bucket = {"flow": "bystander", "value_ns": median_ns, "count": 200 - lost}
            store.write("flow_latency", run_id, [bucket])


def add_variants(store):
    load = {"bench_id": "variants", "workload": "kinds", "duration_ns": 4 * 10**9}
    switch = {"switch_to": "tc", "switch_began_ns": 2 * 10**9, "switch_ended_ns": 2_005_000_000}
    for run_id in repeats(store, "off", variant="switch", sent=1002, **switch, **load):
        rows = [{"second": s, "value_ns": v, "count": 500} for s, v in ((0, 40_000), (3, 9000))]
        store.write("seconds", run_id, rows)
    for setup in "off", "off-busy-poll", "tc", "tcp":
        repeats(store, setup, **load)
    repeats(store, "tcp", variant="idle", offload="tc", **load)
    repeats(store, "relay", 25_000, variant="bypass", broker="af-xdp-relay", **load)
    plug_in = {"broker": "mine", "client": "python", "environment": CODE | {"topology": "loopback"}}
    repeats(store, "nats-server", variant="plug-in", **plug_in, **load)
    repeats(store, "nats-server", **load)
    repeats(store, "nats-server", 25_000, variant="newer", executable="/newer", **load)


def add_cut_through(store):
    load = {"bench_id": "cut", "offload": "tc"}
    early = {"variant": "early", "cut_through": True, "kernel_deliveries": 900}
    for run_id in repeats(store, "tcp", 20_000, **load, **early):
        counts = {"burst": 70, "ring_full": 30}
        rows = [
            {"name": f"kernel.cut_through.fallbacks.{k}", "count": n} for k, n in counts.items()
        ]
        store.write("counters", run_id, rows)
    repeats(store, "tcp", 40_000, **load, variant="control", cut_through=False)
    repeats(store, "tcp", 30_000, bench_id="cut")
    repeats(store, "tcp", 20_000, bench_id="cut-or-off", offload="tc", **early)
    repeats(store, "tcp", 30_000, bench_id="cut-or-off")
    repeats(store, "tcp", 10_000, bench_id="cut-or-off", variant="spinning", busy_poll=True)
    repeats(store, "nats-server", 80_000, bench_id="cut")
    for link, median_ns in ("nic", 25_000), ("veth", 5000):
        repeats(store, "tc", median_ns, bench_id=link, workload="both", link=link)
        repeats(store, "off", bench_id=link, workload="both", link=link)


def add_loads(store):
    for setup, median_ns in ("off", 40_000), ("tc", 20_000):
        played = {"kind": "replay", "trace": "feed 1a2b", "speed": 2.0}
        repeats(store, setup, median_ns, bench_id="replay", workload="feed", **played)
        store.add(setup, {}, bench_id="apart", workload="far", separate_hosts=True, received=1000)
    store.add(bench_id="answered", workload="rpc", replies="answered", syscalls=100)


@pytest.fixture(scope="module")
def analysis(spark, tmp_path_factory):
    folder = tmp_path_factory.mktemp("traffic")
    store = StoreWriter(folder / "store")
    for add in (
        add_links,
        add_unwanted,
        add_programs,
        add_flows,
        add_variants,
        add_loads,
        add_cut_through,
    ):
        add(store)
    for count in 990, 1000, 1010:
        store.add(**CORE, bench_id="core", link="nic", received=count)
    pack(store.folder, folder / "packed")
    tables = read_store(spark, folder / "packed")
    assert tables.notices == []
    return analyse(tables)


@pytest.fixture(scope="module")
def benches(analysis):
    return {bench.bench_id: bench for bench in build_benches(collect_tables(analysis))}


def cases_of(bench):
    (load,) = bench.loads
    return load, {case.variant: case for case in load.cases}


def ratios_of(bench, metric):
    (load,) = bench.loads
    return {
        (load.case(ratio.case_id).variant, load.case(ratio.baseline_case_id).variant): ratio
        for ratio in load.ratios
        if ratio.metric == metric
    }


def rows_of(load, title):
    (table,) = (table for table in detail_tables(load) if title in table.title)
    return [" ".join(row.cells) for row in table.rows], " ".join(table.notes)


def verdicts(bench, section):
    """The first line of each cell, by the variants of its row."""
    rows = (row.cells for table in verdict_tables(bench)[section] for row in table.rows)
    return {name.split("\n")[1]: [x.split("\n")[0] for x in cells] for name, *cells in rows}


def text_of(*benches):
    return " ".join(render_text(Results(list(benches)), Console(file=io.StringIO())).split())


def test_old_stores_have_a_link_and_links_are_never_pooled(benches):
    links = {name: titles.link_name(bench.loads) for name, bench in benches.items()}
    assert (links["old"], links["old machines"], links["core"]) == ("veth", "network", "none")
    mixed = {links[name]: bench.runs for name, bench in benches.items() if "mixed" in name}
    assert mixed == {"veth": 2, "nic": 1, "nic, native XDP": 1, "veth, CPUs kept awake": 1}


def test_ids_of_a_load_without_the_new_keys_are_those_of_the_first_release(benches):
    assert cases_of(benches["old"])[1]["off"].case_id == "5e38d38d90ab8f4b"


def test_every_finding_and_figure_names_its_link_and_only_its_caveat_is_given(benches):
    bench = benches["replay"]
    stated = [each for each in answer(bench).findings if each.outcome != "missing"]
    assert {"link nic" in finding.scope for finding in stated} == {True}
    assert {"(link: nic)" in finding.topic for finding in findings(bench)} == {True}
    assert {"(link: nic)" in each.title for each in published_tables(benches["variants"])} == {True}
    page = html.unescape(render_html([bench]))
    assert {x.endswith("(link: nic)") for x in re.findall("<figcaption>(.*)<", page)} == {True}
    for output in page, text_of(bench):
        assert "UTC (link: nic)" in output
        assert "each host receives on its own CPU" in output
        assert "inside the publisher's" not in output
    assert "inside the publisher's system call" in text_of(benches["old"])


def test_stores_are_compared_only_on_one_link(spark, analysis, store):
    for setup in "off", "tc":
        played = {"kind": "replay", "trace": "feed 1a2b", "speed": 2.0, "workload": "feed"}
        repeats(store, setup, 5000, bench_id=setup, link="nic" if setup == "tc" else None, **played)
    for count in 990, 1000, 1010:
        store.add(**CORE, received=count)
    old = analyse(read_store(spark, store.folder))
    found = build_changes(collect_table(compare(analysis, old, across_machines=True)))
    verdicts = {(c.variant, c.verdict) for c in found if c.settings.workload == "feed"}
    assert verdicts == {("off", "unlike links"), ("tc", "worse")}
    assert {c.ratio for c in found if c.verdict == "unlike links"} == {None}
    assert {c.verdict for c in found if c.settings.workload == "core"} == {"no change shown"}
    notes = " ".join(changes.notes(Comparison("old", 0, found)))
    assert "Not compared, as the links differ (new on nic; old on veth)" in notes


def test_unwanted_messages_are_not_lost_and_filter_gets_a_verdict(benches):
    bench = benches["unwanted"]
    load, cases = cases_of(bench)
    assert titles.load_title(load).endswith("at 3,000/s, Poisson arrivals, 75% unwanted")
    assert (cases["off"].loss, cases["tc"].loss, cases["off"].sent_per_s) == (0, 0.1, 4000)
    assert "filter 2,000 500" in rows_of(load, "CPU time")[0]
    ratio = ratios_of(bench, HOST_CPU)["filter", "off"]
    assert (ratio.ratio, ratio.verdict) == (0.25, "better")
    found = verdicts(bench, "where")
    assert found["filter against off"] == ["alike", "alike", "4.00x better"]
    assert "filter against off-busy-poll" in found


def test_two_bpf_sources_are_one_bench_and_are_compared(benches):
    bench = benches["bpf"]
    halved = {"p50_ns": 10_100 / 20_100, "bpf_ns_per_run": 0.5, "bpf_ns_per_delivery": 0.5}
    for metric, expected in halved.items():
        ((pair, ratio),) = ratios_of(bench, metric).items()
        assert (pair, ratio.verdict) == (("mine", "tc"), "better")
        assert ratio.low < ratio.ratio == expected < ratio.high
    assert "mine subduct_tc 300 400 400 400 200" in rows_of(bench.loads[0], "programs")[0]
    assert verdicts(bench, "code")["mine against tc"][0] == "1.99x better"
    (plot,) = plots.bpf_time(bench)
    assert [row["value"] for row in plot.data] == [400, 800, 200, 400]


def test_edit_of_a_variants_own_source_is_not_pooled(benches):
    assert [bench.runs for name, bench in benches.items() if "edited" in name] == [1, 1]


def test_bystander_stands_against_the_control_with_its_own_caveats(benches):
    bench = benches["flows"]
    rows, note = rows_of(bench.loads[0], "bystander")
    assert rows == ["off 1.00 ~1.00 600 0%", "tc 3.00 ~3.00 600 0%", "full* 9.00 ~9.00 600 5.0%"]
    assert "sent this flow late" in note
    ratios = ratios_of(bench, "bystander_p50_ns")
    assert (ratios["tc", "off"].ratio, ratios["tc", "off"].verdict) == (3, "worse")
    assert (ratios["full", "off"].lossy, ratios["full", "off"].verdict) == (True, None)
    assert not ratios_of(bench, "p50_ns")["full", "off"].generator_bound
    (plot,) = plots.side_effects(bench)
    assert sorted(row["note"] for row in plot.data) == ["3.00x worse", "unsettled"]


def test_switch_is_in_no_comparison_and_shows_the_seconds_around_it(benches):
    bench = benches["variants"]
    assert not any("switch" in pair for pair in ratios_of(bench, "p50_ns"))
    rows, note = rows_of(bench.loads[0], "the switch from off to tc")
    assert rows == [
        "0 off 40.0 40.0 1,500",
        "1 off - - 0",
        "2 switching - - 0",
        "3 tc 9.00 9.00 1,500",
    ]
    assert "took 5.00 ms on average" in note
    assert "6 deliveries were lost" in note
    (plot,) = plots.mode_switch(bench)
    *seconds, band = (row for row in plot.data if row["panel"] == "p50")
    assert [(row["x"], row["value"]) for row in seconds] == [(0.5, 40), (1.5, None), (3.5, 9)]
    assert (band["series"], band["low"], band["high"]) == (
        "from offload off to offload tc",
        2,
        2.005,
    )


def test_new_variants_have_their_roles(benches):
    bench = benches["variants"]
    ratios = ratios_of(bench, "p50_ns")
    assert {other for one, other in ratios if one == "tc"} == {"off", "off-busy-poll", "bypass"}
    assert {other for one, other in ratios if one == "idle"} == {"tcp", "newer"}
    assert ratios["newer", "nats-server"].verdict == "better"
    key = dict(row.cells for row in key_table(bench).rows)
    assert key["idle"] == "Subduct, TCP, while offload tc runs and passes it by"
    assert verdicts(bench, "costs") == {"idle against tcp": ["alike"]}
    assert key["plug-in"] == "mine, TCP, Python client"
    published = [row.cells[0] for row in published_tables(bench)[-1].rows]
    assert published == ["latency, times lower", "the same, against busy-polling"]


def test_replay_is_timed_and_an_answered_request_is_two_deliveries(benches):
    text = text_of(benches["replay"])
    assert "256 B on average replayed at 3,000/s, trace feed 1a2b, 2x speed" in text
    assert "Latency: 2.00x better." in text
    assert cases_of(benches["answered"])[1]["off"].messages_per_syscall == 20
    assert "until its reply was read" in text_of(benches["answered"])


def test_hosts_without_a_shared_clock_have_counts_and_no_latency(benches):
    assert ratios_of(benches["apart"], "p50_ns") == {}
    assert "share no clock, latency is not measured" in text_of(benches["apart"])


def test_page_has_the_new_tables(benches):
    chosen = [benches[name] for name in ("unwanted", "bpf", "flows", "variants", "apart")]
    # Curves are drawn in other tests, and take most of a page's time.
    for load in (load for bench in chosen for load in bench.loads):
        load.cases[:] = [replace(case, curve=[]) for case in load.cases]
    page = render_html(chosen)
    for title in "CPU time in ns", "The BPF programs", "The bystander,", "the switch from off":
        assert title in page


def test_cut_through_stands_against_the_same_variant_without_it(benches):
    bench = benches["cut"]
    load, cases = cases_of(bench)
    against = {other for one, other in ratios_of(bench, "p50_ns") if one == "early"}
    assert against == {"control", "tcp", "nats-server"}
    assert cases["early"].fallback_counts == {"cut_through.burst": 210, "cut_through.ring_full": 90}
    table = headline_table(load)
    assert table.headings[-1] == "cut\nthrough"
    assert {row.cells[0]: row.cells[-1] for row in table.rows if row.cells[-1] != "-"} == {
        "early": "90.00%"
    }
    told = answer(bench)
    assert told.headline.startswith("Cut-through beats ordinary TCP in latency.")
    assert told.findings[0].topic == "Latency: 2.00x better"
    assert told.findings[-1].topic.startswith("Lowest latency of all: early")
    assert "The others fell back most often for burst." in text_of(bench)
    (plot,) = plots.cut_through(bench)
    assert plot.data[0]["value"] == pytest.approx(2, rel=0.01)
    assert len({row["series"] for row in plot.data}) == len(plot.data)


def test_cut_through_with_no_control_in_its_mode_stands_against_offload_off(benches):
    told = answer(benches["cut-or-off"])
    assert told.findings[0].topic == "Latency: 1.50x better"
    assert "But busy-polling Subduct over plain TCP has a 1.99x better latency" in told.headline


def test_cut_through_beside_datagrams_has_a_finding_of_its_own(benches):
    both = replace(benches["nic"], loads=benches["nic"].loads + benches["cut"].loads)
    assert "For unchanged TCP clients, latency: 2.00x better" in [
        x.topic for x in answer(both).findings
    ]


def test_load_that_ran_on_two_links_has_them_side_by_side(benches):
    both = [benches["nic"], benches["veth"], benches["cut"]]
    (plot,) = plots.links(both)
    assert {row["series"]: row["value"] for row in plot.data} == {
        "off on nic": 50.1,
        "off on veth": 50.1,
        "tc on nic": 25.1,
        "tc on veth": 5.1,
    }
    (finding,) = link_findings(both)
    assert re.fullmatch(r"On nic, 2\.00x better .*; on veth, 9\.82x better .*", finding.text)


def test_run_that_lacks_its_flow_is_refused(spark, store):
    store.add(connect_rate=10)
    with pytest.raises(AnalysisError, match=r"flows/0000\.parquet is missing"):
        read_store(spark, store.folder)
