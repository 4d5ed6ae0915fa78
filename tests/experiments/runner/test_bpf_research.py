"""A variant's own programs, their statistics, a switch in mid-run, and CPUs that are kept awake."""

import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from harness.bench import state_of
from harness.daemon import SUBDUCT
from harness.programs import copy_of_source, edit
from harness.waiting import eventually
from subduct_experiments.lab import Lab
from subduct_experiments.system import provenance

pytestmark = pytest.mark.kernel

GUIDE = Path(__file__).parents[3] / "docs/guides/bpf-research.md"
FRAMES = {"broker": "subduct", "transport": "datagram"}
PACED = {"kind": "fixed_rate", "payload_bytes": 64, "rate": 500, "warmup": "20ms", "drain": "10s"}
COUNT = "stats->xdp_frames++;"
SLOW = "for (int call = 0; call < 3000; call++) bpf_ktime_get_ns();"


def rows_of(bench, table, run):
    return [row for row in bench.rows(table) if row["run_id"] == run["run_id"]]


def test_the_guides_plan_compares_two_programs(bench, tmp_path):
    commands, plan = re.findall(r"```\w+\n(.*?)```", GUIDE.read_text(), re.DOTALL)
    script = commands.replace("subduct ", f"{shlex.join(map(str, SUBDUCT))} ")
    subprocess.run(["sh", "-ec", script], cwd=tmp_path, check=True, capture_output=True)
    assert bench.run(plan, "--quick") == 0, bench.stdout + bench.stderr
    base, mine = runs = bench.rows()
    assert [(run["variant"], run["bpf"]) for run in runs] == [
        ("tc-base", "base"),
        ("tc-mine", "mine"),
    ]
    hashes = [dict(run["environment"])["bpf_hash"] for run in (base, mine)]
    assert hashes[0] == provenance.describe()["bpf_hash"] != hashes[1]
    for run in runs:
        assert run["kernel_deliveries"] == run["sent"] * 48
        (program,) = rows_of(bench, "programs", run)
        assert program["name"] == "subduct_tc"
        assert 0 < program["sent"] <= program["run_count"] < program["sent"] + 20
        assert program["run_time_ns"] > 0 < program["received"]
    steps = ["Loading the meters", "Starting subduct for tc-base"]
    steps += ["Compiling the BPF programs for tc-base", "1/2 .* us of CPU a delivery"]
    assert re.search(".*".join(steps), bench.stdout, re.DOTALL)


def test_an_edit_in_mid_bench_is_compiled_and_its_work_is_on_the_brokers_cpu(bench, tmp_path):
    folder = copy_of_source(tmp_path / "mine")
    variant, load = FRAMES | {"offload": "xdp", "bpf": str(folder)}, PACED | {"duration": "400ms"}
    with Lab(bench.out) as lab:
        before = lab.measure(variant, load).columns
        edit(folder / "xdp.h", COUNT, SLOW)
        slow = lab.measure(variant, load).columns
        line = edit(folder / "xdp.h", SLOW, "stats->typo++;")
        broken = lab.measure(variant, load).columns
    assert len({run["environment"]["bpf_hash"] for run in (before, slow, broken)}) == 3
    assert f"{folder}/xdp.h:{line}:" in broken["error"]
    assert "stats->typo++;" in broken["error"]
    counted = [{row["name"] for row in rows_of(bench, "counters", run)} for run in (before, slow)]
    assert ["kernel.xdp_frames" in names for names in counted] == [True, False]

    (program,) = rows_of(bench, "programs", slow)
    in_bpf_ns = program["run_time_ns"] / program["sent"] * slow["sent"]
    assert slow["kernel_deliveries"] == slow["sent"]
    assert slow["broker_host_cpu_ns"] > in_bpf_ns / 2 > slow["broker_cpu_ns"]


def test_a_switch_in_mid_run_loses_nothing_and_idle_programs_see_tcp(bench):
    load = PACED | {"duration": "2s"}
    with Lab(bench.out) as lab:
        on = lab.measure(FRAMES | {"switch_to": "full", "switch_at": "300ms"}, load).columns
        off = lab.measure(FRAMES | {"offload": "tc", "switch_to": "off"}, load).columns
        tcp = {"broker": "subduct", "transport": "tcp", "offload": "tc"}
        tcp = lab.measure(tcp, PACED | {"duration": "100ms"}).columns
    for run, mode, at_ns in (on, "full", 3 * 10**8), (off, "off", 10**9):
        assert (run["switch_to"], run["error"]) == (mode, None)
        assert (run["received"], run["lost"], run["duplicated"]) == (1000, 0, 0)
        assert at_ns <= run["switch_began_ns"] < run["switch_ended_ns"]
        assert 0 < run["kernel_deliveries"] < 1000
        assert sum(row["count"] for row in rows_of(bench, "seconds", run)) == 1000
        assert rows_of(bench, "programs", run)
    assert (tcp["received"], tcp["kernel_deliveries"], tcp["switch_began_ns"]) == (50, 0, None)
    (program,) = rows_of(bench, "programs", tcp)
    assert (program["name"], program["received"]) == ("subduct_tc", 50)


def test_cut_through_is_counted_timed_and_switched_on_one_daemon(bench):
    tcp = {"broker": "subduct", "transport": "tcp"}
    early, load = tcp | {"offload": "tc", "cut_through": True}, PACED | {"duration": "100ms"}
    with Lab(bench.out) as lab:
        # More clients than the daemon tells the kernel of at once.
        on = lab.measure(early, load | {"fanout": 16, "warmup": "0s"}).columns
        off = lab.measure(tcp | {"offload": "tc"}, load).columns
        large = lab.measure(early, load | {"payload_bytes": 4000}).columns
        switch = {"cut_through": True, "switch_to": "tc", "switch_at": "100ms"}
        switched = lab.measure(tcp | switch, PACED | {"duration": "2s"}).columns
    for run in on, off, large, switched:
        assert (run["error"], run["lost"], run["duplicated"]) == (None, 0, 0)
        assert run["cut_through"] == (run is not off)
    counted, refused = (
        {row["name"]: row["count"] for row in rows_of(bench, "counters", run)}
        for run in (on, large)
    )
    assert on["kernel_deliveries"] == counted["kernel.cut_through.deliveries"] > 0
    # Only the first few may go up, before the stack has been seen to send on each connection.
    unknown = sum(count for name, count in counted.items() if ".fallbacks.other_" in name)
    assert unknown < on["sent"] / 4
    assert {"subduct_ingress", "subduct_egress"} < {
        r["name"] for r in rows_of(bench, "programs", on)
    }
    assert counted["interface.bytes_out"] > on["received"] * 64 > 0 < counted["interface.bytes_in"]
    assert counted["interface.packets_out"] >= on["kernel_deliveries"]
    assert off["kernel_deliveries"] == large["kernel_deliveries"] == 0
    assert refused["kernel.cut_through.fallbacks.not_a_lone_pub"] > 0
    assert 0 < switched["kernel_deliveries"] < switched["received"]


def test_only_the_measured_brokers_cpu_is_kept_awake_and_never_after_the_bench(bench):
    load = 'kind = "fixed_rate", payload_bytes = 64, rate = 100, warmup = "10ms"'
    bench.start(f"""version = 1
        keep_awake = true
        variants.v = {{ broker = "relay", transport = ["tcp", "datagram"] }}
        workloads.short = {{ {load}, duration = "500ms" }}
        workloads.long = {{ {load}, duration = "60s" }}
    """)
    bench.wait_for_run(2)
    measured, broker, waiting, _ = bench.brokers()
    eventually(lambda: (state_of(measured), state_of(waiting)) == ("R", "T"))
    assert os.sched_getscheduler(measured) == os.SCHED_IDLE
    assert os.sched_getaffinity(measured) == os.sched_getaffinity(broker)
    bench.process.kill()
    eventually(lambda: {state_of(measured), state_of(waiting)} <= {"Z", "X"})
    for run in bench.rows():
        assert run["keep_awake"]
        assert run["broker_host_cpu_ns"] >= run["broker_cpu_ns"] / 2 > 0
