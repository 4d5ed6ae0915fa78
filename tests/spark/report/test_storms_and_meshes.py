"""Loads of many connections, whose CPU time says more than their rate."""

import pytest

from spark.reports import Terminal, render_html, text_of
from spark.stores import FLAT_OUT, StoreWriter, benches_in
from subduct_spark.model import titles
from subduct_spark.read import read_store
from subduct_spark.report.comparisons.peers import peer_summary, peer_tables
from subduct_spark.report.findings import verdict_tables

STORM = {"workload": "storm", "kind": "storm", "rate": None, "connections": 50}
STORM |= {"buckets": {50_000: 1000}}
MESH = FLAT_OUT | {"workload": "mesh", "mesh": 16}
OUR_CPU_NS = ((STORM, 2_000_000), (MESH, 1_000_000), (FLAT_OUT, 3_000_000))


@pytest.fixture(scope="module")
def bench(spark, tmp_path_factory):
    store = StoreWriter(tmp_path_factory.mktemp("many"))
    for repeat in range(2):
        for load, cpu_ns in OUR_CPU_NS:
            store.add("tcp", **load, repeat=repeat, broker_host_cpu_ns=cpu_ns)
            store.add("nats-server", **load, repeat=repeat, broker_host_cpu_ns=4_000_000)
    store.add_failed("tcp", workload="storm", kind="storm", rate=None, connections=50, repeat=2)
    return benches_in(read_store(spark, store.folder))["bench"]


def column(table, heading):
    return [dict(zip(table.headings, row.cells, strict=True)).get(heading) for row in table.rows]


def test_only_storms_and_meshes_have_a_ratio_of_cpu_beside_their_rate(bench):
    found = {load.workload: column(peer_tables(load)[0], "CPU") for load in bench.loads}
    assert found == {"storm": ["0.500x"], "mesh": ["0.250x"], "throughput": [None]}


def test_the_summary_has_those_ratios(bench):
    tables = [table for table in peer_summary(bench.loads) if "CPUs" in table.title]
    assert [column(table, "ratio") for table in tables] == [["0.250x"], ["0.500x"]]


def test_each_has_a_verdict_on_its_cpu(bench):
    (table,) = verdict_tables(bench)["peers"]
    cells = zip(table.rows, column(table, "CPU per delivery"), strict=True)
    found = {row.cells[0].split()[0]: cell.split("\n")[0] for row, cell in cells}
    assert found == {"storm": "2.00x better", "mesh": "4.00x better", "throughput": "-"}


def test_a_storm_counts_connections_and_has_no_fan_out(bench):
    text = text_of(bench, Terminal)
    assert "per connection" in text
    assert max(map(len, text.splitlines())) <= 80
    assert "storm: new connections, 50 at a time" in render_html([bench])
    assert titles.run_name(bench.failures[0], bench) == "storm, tcp, repeat 2"
