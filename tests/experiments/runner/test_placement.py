"""What the links mean for real brokers: where their BPF programs run, and that nothing is lost."""

import ctypes
import os
import re
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from harness.devices import needs_native_veth
from subduct.errors import SubductError
from subduct_experiments.lab import Lab
from subduct_experiments.meters.costs import Costs, CpuTimes
from subduct_experiments.plan.reader import parse_plan
from subduct_experiments.runner import placement, records
from subduct_experiments.runner.pinning import Pinning
from subduct_experiments.testbed.link import Link
from subduct_kernel.loader.libbpf import libbpf

OFF = {"broker": "subduct", "transport": "datagram"}
RELAY = {"broker": "relay"}
SHORT = {"payload_bytes": 16, "warmup": "10ms", "duration": "50ms", "drain": "5s"}
PACED = SHORT | {"kind": "fixed_rate", "rate": "2k"}
FLAT = SHORT | {"kind": "flat_out"}
MAP_NAME_OFFSET, MAP_INFO_BYTES = 24, 40
MIN_RECEIVE_NS = 50  # No CPU takes a packet through IP and UDP faster.
LINKS = [
    pytest.param((link, xdp), id=f"{link}-{xdp}", marks=[needs_native_veth] * (xdp == "native"))
    for link in ("nic", "veth")
    for xdp in ("generic", "native")
]


def children():
    return set(Path(f"/proc/self/task/{os.getpid()}/children").read_text().split())


def counters_by_cpu(pids):
    """The sum of the counters that the BPF programs of these processes keep for each CPU."""
    cpus = int(re.split("[-,]", Path("/sys/devices/system/cpu/possible").read_text())[-1]) + 1
    texts = (file.read_text() for pid in pids for file in Path(f"/proc/{pid}/fdinfo").iterdir())
    for text in texts:
        if found := re.search(r"value_size:\t(\d+).*map_id:\t(\d+)", text, re.S):
            with os.fdopen(libbpf().bpf_map_get_fd_by_id(int(found[2])), "rb", 0) as table:
                info, size = (
                    ctypes.create_string_buffer(MAP_INFO_BYTES),
                    ctypes.c_uint32(MAP_INFO_BYTES),
                )
                assert not libbpf().bpf_obj_get_info_by_fd(table.fileno(), info, ctypes.byref(size))
                if info.raw[MAP_NAME_OFFSET:].rstrip(b"\0") == b"counters":
                    values = (ctypes.c_uint64 * (int(found[1]) // 8) * cpus)()
                    assert not libbpf().bpf_map_lookup_elem(table.fileno(), bytes(4), values)
                    return [sum(each) for each in values]
    raise AssertionError("no process has Subduct's programs")


def measure(lab, variant, workload):
    run = lab.measure(variant, workload).columns
    assert run["status"] == "ok", run["error"]
    assert (run["lost"], run["duplicated"], run["reordered"] or 0) == (0, 0, 0)
    assert run["received"] == run["sent"] * run["fanout"] > 0
    return run


@pytest.fixture(scope="module")
def link(request):
    return request.param


@pytest.fixture(scope="module")
def out(link, tmp_path_factory):
    return tmp_path_factory.mktemp("lab")


@pytest.fixture(scope="module")
def lab(link, out):
    with Lab(out, link=link[0], xdp=link[1]) as lab:
        yield lab


@pytest.mark.kernel
@pytest.mark.parametrize("link", LINKS, indirect=True)
def test_the_programs_run_on_the_brokers_cpu_or_on_a_veth_on_the_senders(lab, link):
    for mode, kind_of_xdp in ("xdp", link[1]), ("tc", None):
        run = measure(lab, OFF | {"offload": mode}, PACED)
        assert (run["link"], run["xdp"], run["kernel_deliveries"]) == (*link, run["received"])
        assert run["environment"].get("xdp") == kind_of_xdp
        assert (run["broker_host_cpu_ns"] is None) == (link[0] == "veth")
        generator, broker = map(int, re.findall(r"\d+", run["environment"]["pinning"]))
        counts = list(counters_by_cpu(children()))
        # A native veth has one queue. Once a packet from another CPU has begun to drain it, all
        # that come while that CPU is busy are served there. So only most run on the sender's.
        strays = sum(counts) // 2 if link == ("veth", "native") else 0
        used = [cpu for cpu, count in enumerate(counts) if count > strays]
        assert used == [broker if link[0] == "nic" else generator]


@pytest.mark.kernel
@pytest.mark.parametrize("link", LINKS[:2], indirect=True)
def test_the_programs_are_charged_to_the_brokers_host_and_not_to_its_process(lab, out):
    counted = {"fanout": 32, "messages": 4000, "duration": "30s"}
    run = measure(lab, OFF | {"offload": "tc"}, FLAT | counted)
    (program,) = pq.read_table(out / "programs" / f"{run['run_id']}.parquet").to_pylist()
    in_programs_ns = program["run_time_ns"] / program["received"] * run["received"]
    # The programs were timed in another pass, whose speed may differ.
    assert run["broker_cpu_ns"] < in_programs_ns / 4 < run["broker_host_cpu_ns"]


@pytest.mark.kernel
@pytest.mark.parametrize("link", LINKS[:2], indirect=True)
def test_nothing_is_lost_flat_out_at_the_widest_fanout(lab):
    for variant in OFF | {"offload": "full"}, OFF, RELAY:
        measure(lab, variant, FLAT | {"fanout": 256})


@pytest.mark.kernel
@pytest.mark.parametrize("link", LINKS[:1], indirect=True)
def test_receive_work_that_interrupts_the_generators_waits_is_not_idle_time(lab, monkeypatch):
    seen, figures = [], records.figures
    monkeypatch.setattr(records, "figures", lambda *args: seen.append(args[-1]) or figures(*args))
    run = measure(lab, OFF, FLAT | {"fanout": 8})
    (measured,) = seen
    assert 0 < run["generator_idle_ns"] < measured.outcome.generator_idle_ns
    assert measured.costs.generator_interrupt_ns > MIN_RECEIVE_NS * run["received"]


@pytest.mark.parametrize(("client", "stored"), [({"ssh": "b"}, 7), ({"ssh": "a"}, None)])
def test_a_real_hosts_cpu_time_is_stored_unless_clients_share_the_host(client, stored):
    hosts = {"broker": {"ssh": "a", "address": "10.77.0.1"}, "clients": [client]}
    values = {"version": 1, "hosts": hosts, "variants": {"v": RELAY}, "workloads": {"w": PACED}}
    plan, costs = parse_plan(values, "", "p"), Costs(CpuTimes(0, 0), broker_host_cpu_ns=7)
    assert records.broker_host_cpu_ns(plan, plan.runs()[0], costs) == stored


@pytest.mark.kernel
def test_a_default_window_is_narrowed_to_what_the_receive_queue_holds(tmp_path, monkeypatch):
    def window(lab, variant=RELAY, **settings):
        return int(measure(lab, variant, FLAT | settings)["environment"]["window"].split()[0])

    monkeypatch.setattr(placement, "backlog_packets", lambda: 1000)
    with Lab(tmp_path) as lab:
        assert [window(lab, fanout=fanout) for fanout in (1, 32, 256)] == [256, 30, 3]
        assert window(lab, fanout=32, batch=4, publishers=64) == 30 * 4
        assert window(lab, OFF, fanout=4, batch=4, queue_members=8) == 58 * 4
        assert window(lab, fanout=8, window=120) == 120
    with Lab(tmp_path, link="veth") as lab:
        assert window(lab, fanout=32) == 256


@pytest.mark.kernel
def test_a_labs_link_serves_for_a_plan_that_names_none(tmp_path):
    plan = """version = 1
    variants.v = { broker = "relay" }
    workloads.w = { kind = "flat_out", payload_bytes = 16, warmup = "1ms", duration = "10ms" }
    """
    with Lab(tmp_path / "out", link="veth", keep_awake=True) as lab:
        for text in plan, f'link = "nic"\n{plan}':
            (tmp_path / "plan.toml").write_text(text)
            assert lab.run(tmp_path / "plan.toml") == {"ok": 1}
    runs = pq.read_table(tmp_path / "out/runs").sort_by("run_id").to_pylist()
    assert [(run["link"], run["keep_awake"]) for run in runs] == [("veth", True), ("nic", True)]
    assert runs[0]["plan_text"] == f'link = "veth"\nkeep_awake = true\n{plan}'


def test_a_lab_refuses_an_unknown_link_at_once(tmp_path):
    with pytest.raises(SubductError, match="link: unknown value \"vet\"; did you mean 'veth'"):
        Lab(tmp_path / "out", link="vet")
    assert not (tmp_path / "out").exists()


def test_no_flow_to_the_broker_is_received_on_a_groups_cpu():
    pinning = Pinning(generator=2, broker=(4, 5), allowed=tuple(range(6)))
    assert pinning.nic_link(1) == Link((4, 5), (2,))
    assert pinning.nic_link(5) == Link((4, 5), (2, 0, 1, 3, 2))
    assert pinning.nic_link(2, pinned=False) == Link((1, 3, 4, 5), (2, 0))
