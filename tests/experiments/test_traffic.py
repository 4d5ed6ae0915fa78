"""Composed loads against real brokers, over TCP and through the kernel."""

import pyarrow.parquet as pq
import pytest

from subduct_experiments.lab import Lab
from subduct_experiments.trace.writer import Row, write_trace

pytestmark = [pytest.mark.kernel, pytest.mark.nats_server, pytest.mark.xdist_group("traffic")]

TCP = {"broker": "subduct", "transport": "tcp"}
OFF = {"broker": "subduct", "transport": "datagram"}
FULL = OFF | {"offload": "full"}
PATHS = {"nats-server": {"broker": "nats-server"}, "tcp": TCP, "off": OFF, "full": FULL}
TIMES = {"warmup": "10ms", "duration": "100ms", "drain": "10s"}
PACED = TIMES | {"kind": "fixed_rate", "payload_bytes": 64, "rate": "2k"}
FLAT = TIMES | {"kind": "flat_out", "payload_bytes": 64}
# The kernel serves all of each of these.
LOADS = {
    "zipf": {"subjects": 5000, "popularity": "zipf", "prefixes": 10, "fanout": 2},
    "literal": {"subjects": 50, "popularity": "uniform", "interest": "literal", "publishers": 3},
    "in turn": {"subjects": 50, "prefixes": 1},
    "unwanted": {"unwanted": "75%", "subjects": 100},
    "queues": {"prefixes": 3, "fanout": 2, "queue_members": 3, "replies": "unanswered"},
    "mesh": {"mesh": 40, "fanout": 2},
    "services": {"mesh": 20, "queue_members": 3, "replies": "answered"},
    "scatter": {"fanout": 40, "replies": "answered"},
}
each_path = pytest.mark.parametrize("variant", PATHS.values(), ids=PATHS)


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return tmp_path_factory.mktemp("lab")


@pytest.fixture(scope="module")
def lab(out):
    with Lab(out) as lab:
        yield lab


@pytest.fixture(scope="module")
def measure(lab):
    def measure(variant, workload):
        run = lab.measure(variant, workload).columns
        assert run["status"] == "ok", run["error"]
        wanted = run["sent"] - run["unwanted_sent"]
        assert (run["lost"], run["duplicated"]) == (0, 0)
        assert run["received"] == wanted * run["fanout"] > 0
        return run

    return measure


@pytest.fixture
def rows(out):
    return lambda run, table: pq.read_table(out / table / f"{run['run_id']}.parquet").to_pylist()


def counters_of(run, rows):
    return {row["name"]: row["count"] for row in rows(run, "counters")}


@pytest.mark.parametrize("load", LOADS.values(), ids=LOADS)
@each_path
@pytest.mark.parametrize("pace", [PACED, FLAT], ids=["paced", "flat out"])
def test_each_load_is_delivered_whole_and_the_kernel_can_carry_it(measure, variant, load, pace):
    run = measure(variant, pace | load)
    assert not run["reordered"]
    assert bool(run["unwanted_sent"]) == ("unwanted" in load)
    if variant == FULL:
        legs = 2 if load.get("replies") == "answered" else 1
        assert run["kernel_deliveries"] == legs * run["received"]


@each_path
def test_patterns_with_an_inner_wildcard(measure, variant):
    run = measure(variant, PACED | {"subjects": 40, "prefixes": 4, "interest": "pattern"})
    assert run["environment"]["subject"] == "bench.*.000"
    assert run["kernel_deliveries"] in (0, None, run["received"])
    assert bool(run["kernel_deliveries"]) == (variant.get("offload", "off") != "off")


def test_filter_drops_exactly_the_unwanted_messages(measure, rows):
    run = measure(OFF | {"offload": "filter"}, PACED | {"unwanted": "50%", "rate": "5k"})
    assert 200 < run["unwanted_sent"] < 300
    assert counters_of(run, rows)["kernel.drops.no_interest"] == run["unwanted_sent"]


@each_path
@pytest.mark.parametrize("pace", [PACED, FLAT], ids=["paced", "flat out"])
def test_a_mix_of_sizes_takes_frames_where_they_fit(measure, variant, pace):
    load = {key: value for key, value in pace.items() if key != "payload_bytes"}
    run = measure(variant, load | {"payload_mix": {"64": "80%", "4 KB": "15%", "400 KB": "5%"}})
    assert (run["payload_mix"], run["payload_bytes"]) == ("64:0.8 4000:0.15 400000:0.05", 20651)
    if variant == FULL and pace == PACED:
        assert 0.7 < run["kernel_deliveries"] / run["received"] < 0.9


@each_path
def test_headers_arrive_whole(measure, variant):
    run = measure(variant, PACED | {"mesh": 5, "header_bytes": 100, "replies": "answered"})
    if variant == FULL:  # Only the answers, which have no header, fit frames.
        assert run["kernel_deliveries"] == run["received"]


@pytest.mark.parametrize("variant", [OFF, FULL], ids=["off", "full"])
def test_a_queue_group_shares_out_a_frame(measure, variant):
    measure(variant, FLAT | {"batch": 10, "prefixes": 2, "queue_members": 3})


@pytest.mark.parametrize("variant", [TCP, FULL], ids=["tcp", "full"])
def test_a_mesh_of_a_thousand(measure, variant):
    assert measure(variant, PACED | {"mesh": 1000})["publishers"] == 1000


@pytest.mark.parametrize("variant", [TCP, {"broker": "relay", "transport": "tcp"}], ids=str)
def test_a_mesh_keeps_its_whole_window_in_flight(measure, variant):
    run = measure(variant, FLAT | {"mesh": 200, "window": 400})
    assert run["environment"]["window"] == "400 messages, 400 a write"


@pytest.mark.parametrize("variant", [*PATHS.values(), TCP | {"tls": True}], ids=[*PATHS, "tls"])
def test_a_storm_counts_and_times_each_connection(lab, rows, variant):
    run = lab.measure(variant, TIMES | {"kind": "storm", "connections": 20}).columns
    assert (run["status"], run["lost"], run["connections"]) == ("ok", 0, 20), run["error"]
    assert 20 <= run["sent"] == run["received"] == sum(row["count"] for row in rows(run, "latency"))


@pytest.mark.parametrize("feature", [{"tls": True}, {"permissions": True}, {"nodes": 2}], ids=str)
def test_mixed_traffic_with_tls_permissions_or_two_nodes(measure, rows, feature):
    beside = {"bystander_rate": 200, "connect_rate": 50}
    run = measure(TCP | feature, FLAT | LOADS["services"] | beside | {"payload_bytes": "20 KB"})
    assert [flow["lost"] for flow in rows(run, "flows")] == [0, 0]


@pytest.mark.parametrize("variant", [FULL, {"broker": "none"}, {"broker": "relay"}], ids=str)
def test_bursts_arrive_at_random_and_at_the_exact_rate(measure, rows, variant):
    run = measure(variant, PACED | {"arrivals": "poisson", "burst": 4, "raw_samples": True})
    moments = sorted(sample["at_ns"] for sample in rows(run, "samples"))
    assert len(moments) == 200
    assert moments[::4] == moments[3::4]
    assert len({later - at for at, later in zip(moments[::4], moments[4::4], strict=False)}) > 45


@each_path
@pytest.mark.parametrize("pace", [PACED, FLAT], ids=["paced", "flat out"])
def test_a_bystander_and_new_connections_are_measured_apart(measure, rows, variant, pace):
    beside = {"bystander_rate": "1k", "connect_rate": 200, "connect_burst": 10}
    run = measure(variant, pace | beside)
    flows = {flow["flow"]: flow for flow in rows(run, "flows")}
    assert flows["connect"]["sent"] == 20
    assert 0 < flows["bystander"]["sent"] <= 1000 * run["publish_ns"] / 1e9 + 100
    for name, flow in flows.items():
        timed = sum(row["count"] for row in rows(run, "flow_latency") if row["flow"] == name)
        assert (flow["received"], timed, flow["lost"]) == (flow["sent"], flow["sent"], 0)


def test_a_bystander_waits_for_retransmissions_though_frames_do_not(lab, rows):
    lossy = PACED | {"bystander_rate": "1k", "loss": "10%", "drain": "10ms"}
    run = lab.measure(OFF, lossy).columns
    (bystander,) = rows(run, "flows")
    assert run["lost"] > 0 and bystander["lost"] == 0


def test_a_window_of_frames_holds_few_of_those_that_go_by_tcp(measure):
    run = measure(OFF, FLAT | {"header_bytes": "1 MB"})
    assert run["environment"]["window"] == "16 messages, 1 a write"


def test_a_search_varies_the_rate_of_mixed_traffic(measure):
    search = {"kind": "search", "rate": "512k", "max_latency": "1s", "warmup": "0ms"}
    run = measure(TCP, PACED | LOADS["zipf"] | search)
    assert run["found_rate"] > 0


@each_path
@pytest.mark.parametrize("interest", ["prefix", "literal"])
def test_a_replay_keeps_the_times_of_its_trace(measure, rows, variant, interest, tmp_path):
    subjects = b"md.eq.acme", b"md", b"$SYS.x", b"caf\xe9.open", b"long." + b"x" * 300
    trace = [
        Row(10**18 + n * n * 20_000, subjects[n % 5], n * 20, 30 * (n % 7 == 0), n % 3 == 0)
        for n in range(100)
    ]
    write_trace(tmp_path / "day", trace)
    replay = {"kind": "replay", "trace": str(tmp_path / "day"), "speed": "2x", "prefixes": 2}
    run = measure(variant, replay | {"interest": interest, "raw_samples": True, "drain": "10s"})
    assert sorted(row["at_ns"] for row in rows(run, "samples")) == [
        n * n * 10_000 for n in range(100)
    ]
    assert (run["subjects"], run["rate"], run["trace"][:4]) == (5, 1010, "day ")
    assert bool(run["kernel_deliveries"]) == (variant == FULL)


SEPARATE = """
version = 1
hosts.clients = 3
variants.tcp = { broker = "subduct", transport = "tcp" }
variants.full = { broker = "subduct", transport = "datagram", offload = "full" }
[workloads.feed]
kind = "fixed_rate"
separate_hosts = true
replies = ["none", "answered"]
prefixes = 3
fanout = 3
queue_members = 2
unwanted = "20%"
bystander_rate = 100
payload_bytes = 64
rate = 500
duration = "200ms"
drain = "10s"
"""


def test_publishers_and_subscribers_on_separate_hosts(bench):
    assert bench.run(SEPARATE) == 0, bench.stdout + bench.stderr
    latency = bench.rows("latency")
    assert len(bench.rows()) == len(bench.rows("flows")) == 4
    for run in bench.rows():
        assert (run["sent"], run["lost"], run["duplicated"]) == (100, 0, 0)
        assert 200 < run["received"] == 3 * (100 - run["unwanted_sent"]) < 300
        assert (
            sum(row["count"] for row in latency if row["run_id"] == run["run_id"])
            == (run["received"])
        )
        assert dict(run["environment"])["clock"] == "shared"
