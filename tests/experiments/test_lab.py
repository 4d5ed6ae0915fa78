"""Each kind of run against real brokers, through the API for scripts."""

import collections
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from hdrh.histogram import HdrHistogram
from hdrh.log import HistogramLogReader

from harness.configured import Configured
from harness.daemon import Daemon
from harness.jwts import Deployment, JwtUser
from subduct.errors import SubductError
from subduct_experiments.lab import Lab

pytestmark = [pytest.mark.kernel, pytest.mark.nats_server]

TCP = {"broker": "subduct", "transport": "tcp"}
OFF = {"broker": "subduct", "transport": "datagram"}
FULL = OFF | {"offload": "full"}
PATHS = {"nats-server": {"broker": "nats-server"}, "tcp": TCP, "off": OFF, "full": FULL}
SHORT = {"payload_bytes": 16, "warmup": "10ms", "duration": "100ms", "drain": "5s"}
PACED = SHORT | {"kind": "fixed_rate", "rate": "2k"}
FLAT = SHORT | {"kind": "flat_out"}
each_path = pytest.mark.parametrize("variant", PATHS.values(), ids=PATHS)


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return tmp_path_factory.mktemp("lab")


@pytest.fixture(scope="module")
def lab(out):
    with Lab(out) as lab:
        yield lab


@pytest.fixture
def measure(lab):
    def measure(variant, workload, **changes):
        run = lab.measure(variant, workload | changes).columns
        assert run["status"] == "ok", run["error"]
        return run

    return measure


@pytest.fixture
def rows(out):
    return lambda run, table: pq.read_table(out / table / f"{run['run_id']}.parquet").to_pylist()


def is_complete(run):
    faults = run["lost"], run["duplicated"], run["reordered"] or 0
    return faults == (0, 0, 0) and run["received"] == run["sent"] * run["fanout"] > 0


def children():
    return Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()


def test_modes_are_switched_on_one_daemon_and_the_counters_show_the_path(measure, rows):
    before, affinity = set(children()), os.sched_getaffinity(0)
    paths = {"off": "frames_in", "xdp": "kernel.xdp_frames", "tc": "kernel.tc_frames"}
    daemons, switches = set(), {}
    for mode, counter in paths.items():
        run = measure(OFF | {"offload": mode}, PACED)
        counts = {row["name"]: row["count"] for row in rows(run, "counters")}
        assert {name: counts[name] for name in paths.values() if name in counts} == {counter: 200}
        switches[mode] = run["context_switches"]
        assert run["broker_memory_bytes"] > 10**7
        daemons |= set(children()) - before
    in_kernel = max(switches["xdp"], switches["tc"])
    assert in_kernel <= 20
    assert switches["off"] > in_kernel
    assert len(daemons) == 1
    assert os.sched_getaffinity(0) == affinity


@each_path
def test_a_round_trip_crosses_the_broker_twice(measure, variant):
    run = measure(variant, PACED, kind="round_trip", publishers=2)
    assert is_complete(run)
    assert run["sent"] == 200
    assert (run["kernel_deliveries"] or 0) == (400 if variant is FULL else 0)


@each_path
@pytest.mark.parametrize("workload", [PACED, FLAT, PACED | {"kind": "closed_loop"}])
def test_several_publishers_are_each_in_order(measure, variant, workload):
    assert is_complete(measure(variant, workload, publishers=5, fanout=2))


@each_path
def test_each_queue_group_gets_each_message_once(measure, variant):
    batch = {"batch": 7} if variant.get("transport") == "datagram" else {}
    run = measure(variant, FLAT | batch, fanout=2, queue_members=3)
    assert is_complete(run)
    assert run["reordered"] is None
    assert (run["kernel_deliveries"] == run["received"]) == (variant is FULL)


@pytest.mark.parametrize("variant", [TCP, PATHS["nats-server"]], ids=["subduct", "nats-server"])
def test_the_published_shapes_of_tcp_load(measure, variant):
    assert is_complete(measure(variant, FLAT, same_connection=True))
    for size in 0, 1:
        assert measure(variant, FLAT, payload_bytes=size, fanout=0, publishers=20)["sent"] > 1000


@pytest.mark.parametrize(("share", "in_kernel"), [(0, 400), ("25%", 300), ("100%", 0)])
def test_exactly_the_asked_share_falls_back(measure, rows, share, in_kernel):
    run = measure(FULL, PACED, fanout=2, fallback_share=share)
    assert (run["received"], run["kernel_deliveries"]) == (400, in_kernel)
    counts = {row["name"]: row["count"] for row in rows(run, "counters")}
    assert counts.get("kernel.fallbacks.publish_rights", 0) == (400 - in_kernel) / 2


def test_with_no_window_a_count_of_messages_is_sent_and_timed(measure, rows):
    run = measure(TCP, FLAT, messages="100k", window="none", timed=True, duration="20s")
    assert is_complete(run)
    assert run["sent"] == sum(row["count"] for row in rows(run, "latency")) == 100_000
    assert max(run["publish_ns"], run["receive_ns"]) == run["duration_ns"]


def test_seconds_samples_and_exports_all_tell_the_same(lab, rows, out):
    result = lab.measure(TCP, PACED | {"duration": "1.5s", "fanout": 2, "raw_samples": True})
    run, total = result.columns, HdrHistogram(1, 10**12, 3)
    by_second = collections.defaultdict(collections.Counter)
    for sample in rows(run, "samples"):
        total.record_value(sample["value_ns"])
        second = (sample["at_ns"] + sample["value_ns"]) // 10**9
        by_second[second][total.get_highest_equivalent_value(sample["value_ns"])] += 1
    assert {(s["subscriber"], s["at_ns"]) for s in rows(run, "samples")} == {
        (subscriber, n * 500_000) for subscriber in (0, 1) for n in range(3000)
    }
    assert {(r["second"], r["value_ns"]): r["count"] for r in rows(run, "seconds")} == {
        (second, value): n for second, counts in by_second.items() for value, n in counts.items()
    }
    merged = sum(by_second.values(), collections.Counter())
    assert {row["value_ns"]: row["count"] for row in rows(run, "latency")} == merged
    assert result.latency_ns(99.9999) == total.get_max_value()

    log = HistogramLogReader(out / "hdr" / f"{run['run_id']}.hlog", total)
    for counts in by_second.values():
        second = log.get_next_interval_histogram()
        assert (second.total_count, second.get_max_value()) == (counts.total(), max(counts))
    assert log.get_next_interval_histogram() is None
    log.close()
    text = (out / "hdr" / f"{run['run_id']}.hgrm").read_text()
    median_us = float(re.search(r"^ *([\d.]+) 0\.50+ ", text, re.MULTILINE)[1])
    assert median_us == pytest.approx(result.latency_ns(50) / 1000, rel=1e-4)
    deviation_us = float(re.search(r"StdDeviation *= *([\d.]+)", text)[1])
    assert deviation_us == pytest.approx(total.get_stddev() / 1000, rel=0.01)


def test_a_result_has_every_column_as_it_was_stored(lab, rows):
    idle = {"kind": "memory", "connections": 1} | dict.fromkeys(
        ("warmup", "duration", "drain"), "10ms"
    )
    runs = [lab.measure(TCP, workload).columns for workload in (PACED, idle)]
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        url = f"nats://127.0.0.1:{refusing.getsockname()[1]}"
        runs.append(lab.measure({"broker": "nats-server", "url": url}, PACED).columns)
    assert [run["error"] is None for run in runs] == [True, True, False]
    for run in runs:
        (stored,) = rows(run, "runs")
        assert run == stored | {"environment": dict(stored["environment"])}


def test_a_closed_loop_is_stored_both_ways(measure, rows, out):
    run = measure(TCP, PACED, kind="closed_loop", rate="1M")
    plain, corrected = (sum(r["count"] for r in rows(run, t)) for t in ("latency", "corrected"))
    assert run["sent"] == plain < corrected / 2
    assert (out / "hdr" / f"{run['run_id']}.corrected.hgrm").stat().st_size


def test_a_search_stores_its_steps_and_the_figures_of_the_best(measure, rows):
    keys = {"kind": "search", "rate": "20k", "max_latency": "20ms", "percentile": 50}
    run = measure({"broker": "none", "client": "python"}, PACED | keys, payload_bytes="8 KiB")
    steps = rows(run, "steps")
    assert run["found_rate"] == max(step["rate"] for step in steps if step["verdict"] == "passed")
    assert run["sent"] == run["found_rate"] // 10
    assert min(step["rate"] for step in steps if step["verdict"] != "passed") > run["found_rate"]


@pytest.mark.parametrize("keys", [{}, {"transport": "memory"}, {"client": "python"}], ids=str)
def test_the_floor_has_no_broker_to_meter(measure, keys):
    for workload in PACED, FLAT, PACED | {"kind": "round_trip"}:
        run = measure({"broker": "none", **keys}, workload)
        assert is_complete(run)
        assert run["syscalls"] is run["broker_cpu_ns"] is None


def test_the_floor_fans_out_and_has_a_null_sink(measure):
    assert is_complete(measure({"broker": "none"}, FLAT, fanout=3))
    assert measure({"broker": "none"}, FLAT, fanout=0)["sent"] > 1000


def test_a_server_given_by_url_is_logged_in_to_and_its_secret_is_not_stored(lab, monkeypatch):
    with Daemon.nats_server("--user", "me", "--pass", "p@ss") as daemon:
        variant = {"broker": "nats-server", "url": daemon.url.replace("//", "//me:${WORD}@")}
        monkeypatch.setenv("WORD", "p%40ss")
        run = lab.measure(variant, PACED).columns
        monkeypatch.setenv("WORD", "wrong")
        refused = lab.measure(variant, PACED).columns
    assert is_complete(run)
    assert run["environment"]["broker_version"].startswith("2.")
    assert "40ss" not in str(run)
    assert "Authorization Violation" in refused["error"]


def test_a_server_given_by_url_is_logged_in_to_with_nats_creds(lab, monkeypatch, tmp_path):
    world = Deployment()
    (tmp_path / "user.creds").write_text(JwtUser(world.add()).creds)
    monkeypatch.setenv("NATS_CREDS", str(tmp_path / "user.creds"))
    with Configured(world.config()) as broker:
        for more in {}, {"transport": "datagram"}, {"client": "blocking"}:
            variant = {"broker": "subduct", "transport": "tcp", "url": broker.daemon.url} | more
            assert is_complete(lab.measure(variant, PACED).columns), more


def test_runs_that_differ_outside_the_columns_do_not_pass_for_repeats(measure):
    runs = [measure({"broker": "none"}, FLAT, name="mine", window=size) for size in (4, 400, 4)]
    assert [(run["workload"], run["repeat"]) for run in runs] == [
        ("mine", 0),
        ("mine-2", 0),
        ("mine", 1),
    ]


def test_the_script_in_the_docs_runs(tmp_path):
    page = (Path(__file__).parents[2] / "docs/guides/experiments.md").read_text()
    script = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert re.fullmatch(r"off \d+ 0\ntc \d+ 600\nfull \d+ 600\n", printed)


def test_a_wrong_setting_is_refused_before_anything_runs(lab):
    with pytest.raises(SubductError, match="did you mean 'fanout'"):
        lab.measure(TCP, PACED | {"fan_out": 2})
    with pytest.raises(SubductError, match="one value for each key"):
        lab.measure(TCP, PACED | {"fanout": [1, 2]})


def test_loss_on_the_bridge_hits_every_mode_alike_and_tcp_mends_it(measure):
    lossy = PACED | {"rate": "10k", "duration": "300ms", "drain": "100ms"}
    for variant in OFF, FULL:
        run = measure(variant, lossy, loss="10%")
        assert 0.14 < run["lost"] / run["sent"] < 0.24  # It crosses twice.
    assert is_complete(measure(FULL, lossy, loss=0, drain="5s"))
    assert is_complete(measure(TCP, lossy, loss="1%", drain="10s"))
