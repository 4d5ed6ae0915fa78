"""`subduct bench` from the outside."""

import contextlib
import ctypes
import itertools
import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from harness.bench import state_of
from harness.daemon import SUBDUCT
from harness.waiting import eventually

SMOKE = Path(__file__).parents[3] / "experiments/plans/smoke.toml"
RELAY = 'v = { broker = "relay" }'
TCP = 'v = { broker = "subduct", transport = "tcp" }'
OFFLOADED = 'v = { broker = "subduct", transport = "datagram", offload = "full" }'
PATH_COUNTERS = ("messages_in", "frames_in", "kernel.xdp_frames", "kernel.tc_frames")


def plan_text(variants, *durations):
    load = 'kind = "fixed_rate"\npayload_bytes = 64\nrate = 1000\nwarmup = "10ms"'
    workloads = (
        f'[workloads.w{number}]\n{load}\nduration = "{duration}"\n'
        for number, duration in enumerate(durations)
    )
    return f"version = 1\n[variants]\n{variants}\n{''.join(workloads)}"


def programs_of(pid):
    ids = set()
    for info in Path(f"/proc/{pid}/fdinfo").iterdir():
        with contextlib.suppress(OSError):
            ids |= set(map(int, re.findall(r"prog_id:\s*(\d+)", info.read_text())))
    return ids


def is_loaded(program_id):
    fd = ctypes.CDLL("libbpf.so.1").bpf_prog_get_fd_by_id(program_id)
    if fd >= 0:
        os.close(fd)
    return fd >= 0


def stolen_ns():
    return int(Path("/proc/stat").read_text().split()[8]) * 10**9 // os.sysconf("SC_CLK_TCK")


def patched(code):
    """The command line, in an interpreter that has first run `code`."""
    main = "from subduct.cli.main import main; sys.exit(main())"
    return [sys.executable, "-c", f"import sys; {code}; {main}"]


def test_a_dry_run_lists_the_runs_and_writes_nothing(bench):
    assert bench.run(SMOKE.read_text(), "--dry-run") == 0
    assert "12 runs" in bench.stdout
    assert "16 B flat out in frames of 64" in bench.stdout
    assert not bench.out.exists()


def test_a_dry_run_warns_of_a_cpu_that_this_machine_lacks(bench):
    assert bench.run(plan_text(RELAY, "1s") + "[pinning]\nbroker = [8191]", "--dry-run") == 0
    assert re.search(r"warning: .*pinning.broker: CPU 8191", bench.stderr)


def test_the_hint_at_the_end_can_be_pasted_into_a_shell(bench):
    bench.out = bench.out.with_name("it's $HOME")
    no_runs = patched(
        "import subduct_experiments.runner.bench as b, collections; "
        "b.Bench.run = lambda *_, **__: collections.Counter()"
    )
    assert bench.run(plan_text(RELAY, "1s"), command=no_runs) == 0
    assert shlex.split(bench.stdout.partition("Next: ")[2]) == [
        "subduct",
        "analyze",
        str(bench.out),
    ]


@pytest.mark.parametrize(
    ("command", "cure"),
    [
        (patched("sys.modules['pyarrow'] = None"), "make setup"),
        (patched("import shutil; shutil.which = lambda *_, **__: None"), "apt install nats-server"),
        pytest.param(
            ["setpriv", "--bounding-set=-all", "--inh-caps=-all", *SUBDUCT],
            "run as root",
            marks=[pytest.mark.root, pytest.mark.nats_server],
        ),
        pytest.param(
            patched(
                "import subduct_kernel.loader.toolchain as t; t.DEBIAN_PACKAGES = '/nonexistent'"
            ),
            "apt install python3-bpfcc",
            marks=[pytest.mark.root, pytest.mark.nats_server],
        ),
    ],
    ids=["extra", "nats-server", "root", "bcc"],
)
def test_a_missing_prerequisite_gives_one_line_before_anything_starts(bench, command, cure):
    assert bench.run(plan_text('v = { broker = "nats-server" }', "1s"), command=command) == 1
    assert cure in bench.stderr
    assert bench.stderr.count("\n") == 1
    assert not bench.out.exists()


@pytest.mark.kernel
def test_the_smoke_plan_takes_each_path_and_accounts_for_every_delivery(bench):
    stolen_before_ns = stolen_ns()
    assert bench.run(SMOKE.read_text()) == 0, bench.stdout + bench.stderr
    runs, latency, syscalls = bench.rows(), bench.rows("latency"), bench.rows("syscalls")
    assert sorted((run["variant"], run["kind"], run["fanout"]) for run in runs) == list(
        itertools.product(["full", "off", "tcp"], ["fixed_rate", "flat_out"], [1, 8])
    )
    assert 0 <= sum(run["steal_ns"] for run in runs) <= stolen_ns() - stolen_before_ns
    counters = bench.rows("counters")
    for run in runs:
        samples, calls = (
            sum(row["count"] for row in rows if row["run_id"] == run["run_id"])
            for rows in (latency, syscalls)
        )
        assert run["received"] == run["sent"] * run["fanout"] > 0
        assert (run["lost"], run["duplicated"]) == (0, 0)
        assert samples == (run["received"] if run["rate"] else 0)
        assert calls == run["syscalls"]
        assert run["machine_cpu_ns"] > 0
        # The broker's own counters show which way each message went.
        counts = {row["name"]: row["count"] for row in counters if row["run_id"] == run["run_id"]}
        frames = run["sent"] // run["batch"]
        path = {
            "tcp": {"messages_in": run["sent"]},
            "off": {"messages_in": run["sent"], "frames_in": frames},
            "full": {"kernel.xdp_frames" if run["fanout"] == 1 else "kernel.tc_frames": frames},
        }[run["variant"]]
        assert {name: counts[name] for name in PATH_COUNTERS if name in counts} == path
        assert (run["generator_idle_ns"] is None) == bool(run["rate"])
        if run["offload"] == "full":
            # Neither the warm-up nor the status queries have leaked into the window.
            assert run["kernel_deliveries"] == run["received"]
            # The host confirms a new neighbour after 5 s, and the offload thread reads that event.
            # A worker may wake once to give back the memory of the run before.
            made = {r["name"]: r["count"] for r in syscalls if r["run_id"] == run["run_id"]}
            calls -= sum(made.pop(name, 0) for name in ("madvise", "brk", "munmap", "mprotect"))
            assert set(made) <= {"poll", "read", "recvfrom", "io_uring_enter"} and calls <= 10
        else:
            assert run["kernel_deliveries"] == 0
            assert run["syscalls"] > 0
            assert run["broker_cpu_ns"] > 0
    assert list(bench.temp.iterdir()) == []


@pytest.mark.kernel
def test_new_subscriptions_and_churn_are_measured_among_idle_subscriptions(bench):
    shared = 'payload_bytes = 64\nrate = 200\nduration = "250ms"\ndrain = "10s"\nwarmup = "20ms"'
    workloads = {
        "literal": 'kind = "time_to_kernel"',
        "inbox": 'kind = "time_to_kernel"\nshape = "inbox"\nchange_rate = 100',
        "steady": 'kind = "fixed_rate"\nchange_rate = 500',
    }
    text = plan_text(OFFLOADED) + "".join(
        f"[workloads.{name}]\n{own}\n{shared}\nidle_subscriptions = 3000\n"
        for name, own in workloads.items()
    )
    assert bench.run(text) == 0, bench.stdout + bench.stderr
    runs, latency = bench.rows(), bench.rows("latency")
    assert [(run["shape"], run["change_rate"], run["changes"] > 0) for run in runs] == [
        ("literal", 0, False),
        ("inbox", 100, True),
        (None, 500, True),
    ]
    for run in runs:
        samples = sum(row["count"] for row in latency if row["run_id"] == run["run_id"])
        assert (samples, run["sent"], run["idle_subscriptions"]) == (50, 50, 3000)
    assert all(run["probes"] >= run["kernel_deliveries"] >= 50 for run in runs[:2])


def test_a_dry_run_describes_every_kind_of_the_speed_plan(bench):
    assert bench.run(SMOKE.with_name("speed.toml").read_text(), "--dry-run") == 0
    for words in (
        "publish only, unpinned",
        "1,000 subjects, a SUB and an UNSUB every 256 messages",
        "memory of a new broker, idle for 0.5 s, 10,000 idle connections",
        "through the core alone, on 2 workers",
    ):
        assert words in bench.stdout


@pytest.mark.parametrize("variant", [TCP, TCP.replace(" }", ", tls = true }")])
def test_more_connections_than_a_process_may_open_are_refused(bench, variant):
    limited = ["prlimit", "--nofile=500", *SUBDUCT]
    if os.geteuid() == 0:
        limited = ["setpriv", "--bounding-set=-all", "--inh-caps=-all", *limited]
    workload = '[workloads.w]\nkind = "memory"\nconnections = 1000\nduration = "1s"'
    assert bench.run(plan_text(variant) + workload, command=limited) == 1
    assert re.search(r"workloads.w.connections: .*ulimit -Hn` to 1256, .* 244", bench.stderr)
    assert not bench.out.exists()


def test_more_core_workers_than_cpus_are_refused(bench):
    two_cpus = patched("import os; os.sched_getaffinity = lambda _: {0, 1}")
    workload = '[workloads.w]\nkind = "core_only"\npayload_bytes = 8\nduration = "1s"'
    text = plan_text(TCP.replace(" }", ", workers = 3 }")) + workload
    assert bench.run(text, command=two_cpus) == 1
    assert "variants.v.workers" in bench.stderr


@pytest.mark.kernel
def test_tuning_relays_and_the_core_alone_are_stored_with_their_settings(bench):
    text = """version = 1
        [variants]
        tuned = { broker = "subduct", transport = "tcp", without = ["l1", "l2"], workers = 2 }
        stream = { broker = "relay", transport = "tcp", pinned = false }
        frames = { broker = "relay" }
        [workloads]
    """
    load = 'payload_bytes = 16, duration = "50ms", warmup = "10ms"'
    for name, keys in {
        "changing": '"flat_out", variants = ["tuned", "stream"], fanout = [0, 2], '
        "subjects = 1e6, change_every = 64",
        "framed": '"flat_out", variants = ["frames"]',
        "core": '"core_only", variants = ["tuned"], fanout = 11, subjects = 5000',
    }.items():
        text += f"{name} = {{ {load}, kind = {keys} }}\n"
    assert bench.run(text) == 0, bench.stdout + bench.stderr
    *changing, framed, core = runs = bench.rows()
    for run in runs:
        assert run["sent"] > 0
        assert (run["received"], run["lost"]) == (run["sent"] * run["fanout"], 0)
        ours = run["broker"] == "subduct"
        assert (run["tuning"], run["workers"]) == (("-l1 -l2", 2) if ours else (None, None))
        assert (run["trie_walks"] is not None) == ours
        assert ("unpinned" in dict(run["environment"])["pinning"]) == (run["variant"] == "stream")
        assert run["pinned"] == (run["generator_idle_ns"] is not None or run is core)
    for run in changing:
        assert (run["subjects"], run["change_every"]) == (10**6, 64)
        assert abs(run["changes"] / 2 - run["sent"] / 64) < 1
    assert (framed["transport"], framed["subjects"], framed["change_every"]) == (
        "datagram",
        1,
        None,
    )
    assert (core["transport"], core["syscalls"], core["reads"]) == ("none", None, None)
    assert core["broker_cpu_ns"] > 0
    assert "messages/s" in bench.stdout
    assert "the workers of 'tuned' share a CPU" in bench.stderr
    assert list(bench.temp.iterdir()) == []


@pytest.mark.kernel
@pytest.mark.nats_server
def test_memory_is_measured_on_a_new_broker_each_time(bench):
    text = plan_text(f'peer = {{ broker = "nats-server" }}\n{TCP}').replace(
        "[", "repeats = 2\n[", 1
    )
    text += """[workloads.w]
        kind = "memory"
        connections = 300
        idle_subscriptions = 50_000
        warmup = "20ms"
        duration = "50ms"
        drain = "20ms"
    """
    few_files = ["prlimit", "--nofile=200:", *SUBDUCT]
    assert bench.run(text, command=few_files) == 0, bench.stdout + bench.stderr
    runs = bench.rows()
    assert len(runs) == 4
    for run in runs:
        # No broker keeps a subscription in less than its subject.
        assert run["memory_held_bytes"] - run["memory_before_bytes"] > 50_000 * 16
        assert min(run["memory_after_bytes"], run["startup_ns"], run["duration_ns"]) > 0
        assert (run["connections"], run["fanout"], run["payload_bytes"]) == (300, 0, 0)
        assert (run["sent"], run["received"], run["lost"]) == (None, None, None)
    assert re.search(r"MB added, .* MB still held afterwards", bench.stdout)


@pytest.mark.kernel
@pytest.mark.nats_server
def test_an_unpinned_broker_may_use_every_cpu(bench):
    bench.start(plan_text('v = { broker = "nats-server", pinned = false }', "10ms", "60s"))
    bench.wait_for_run(1)
    assert os.sched_getaffinity(*bench.brokers()) == os.sched_getaffinity(0)


@pytest.mark.kernel
def test_probes_that_the_kernel_did_not_count_fail_the_run(bench):
    text = plan_text(OFFLOADED, "10ms").replace('"fixed_rate"', '"time_to_kernel"\ndrain = "10s"')
    uncounted = patched(
        "import subduct_experiments.meters.costs as m; "
        "m._counter_deltas = lambda _, after, deltas=m._counter_deltas: deltas(after, after)"
    )
    assert bench.run(text, command=uncounted) == 1
    assert "but the kernel counted 0 deliveries" in bench.rows()[0]["error"]


@pytest.mark.kernel
@pytest.mark.nats_server
def test_brokers_are_pinned_and_only_the_one_being_measured_runs(bench):
    bench.start(plan_text(f'peer = {{ broker = "nats-server" }}\n{RELAY}', "10ms", "60s"))
    bench.wait_for_run(2)
    peer, relay = bench.brokers()
    eventually(lambda: state_of(peer) != "T" and state_of(relay) == "T")
    generator_cpus, broker_cpus = map(os.sched_getaffinity, (bench.process.pid, peer))
    assert len(generator_cpus) == len(broker_cpus) == 1
    assert generator_cpus != broker_cpus == os.sched_getaffinity(relay)


@pytest.mark.kernel
def test_a_crashed_broker_fails_its_run_and_the_plan_goes_on(bench):
    bench.start(plan_text(RELAY, "10ms", "60s", "10ms"))
    bench.wait_for_run(1)
    os.kill(*bench.brokers(), signal.SIGKILL)
    assert bench.finish() == 1
    assert "1 of 3 runs failed" in bench.stderr
    assert [(run["status"], run["sent"], run["error"]) for run in bench.rows()] == [
        ("ok", 10, None),
        ("failed", None, "the broker died: Killed"),
        ("ok", 10, None),
    ]


@pytest.mark.kernel
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=str)
def test_nothing_outlives_a_bench_that_is_interrupted_again_and_again(bench, number):
    bench.start(plan_text(OFFLOADED, "10ms", "60s"))
    bench.wait_for_run(1)
    (broker,) = bench.brokers()
    programs = programs_of(broker) | programs_of(bench.process.pid)
    network = str(Path(f"/proc/{broker}/ns/net").readlink())
    assert len(programs) >= 2 and all(map(is_loaded, programs))
    eventually(lambda: state_of(broker) != "T")

    eventually(lambda: os.killpg(bench.process.pid, number) or bench.process.poll() is not None)
    status = bench.finish()
    eventually(lambda: state_of(broker) in "ZX" and not any(map(is_loaded, programs)))
    assert network not in Path("/proc/self/mountinfo").read_text()
    assert [run["status"] for run in bench.rows()] == ["ok"]
    if number == signal.SIGKILL:
        assert list(bench.temp.iterdir())
        assert bench.run(plan_text(RELAY, "10ms")) == 0
    else:
        assert status == 128 + number
        assert bench.stderr == "subduct bench: interrupted; the same command resumes the plan\n"
    assert list(bench.temp.iterdir()) == []


@pytest.mark.kernel
def test_a_killed_plan_resumes_where_it_was(bench):
    text = plan_text(RELAY, "10ms", "1s", "10ms")
    bench.start(text)
    bench.wait_for_run(1)
    bench.process.kill()
    bench.finish()
    (first,) = bench.rows()
    draft = bench.out / "latency" / ".half-written.parquet"
    draft.touch()

    assert bench.run(text) == 0
    assert "Resuming after 1 finished run" in bench.stdout
    assert bench.rows()[0] == first
    assert [(run["bench_id"], run["workload"]) for run in bench.rows()] == [
        (first["bench_id"], name) for name in ("w0", "w1", "w2")
    ]
    assert not draft.exists()


def test_a_plan_resumes_only_if_it_is_unfinished_unchanged_and_not_told_otherwise(bench):
    text = plan_text('v = { broker = "none" }', "10ms", "10ms")

    def new_runs(text, *options):
        """Then cuts that bench short."""
        before = {run["run_id"] for run in bench.rows()}
        assert bench.run(text, *options) == 0
        added = [run["run_id"] for run in bench.rows() if run["run_id"] not in before]
        (bench.out / "runs" / f"{added[-1]}.parquet").unlink()
        return len(added)

    assert bench.run(text) == 0
    assert new_runs(text) == 2
    assert new_runs(text) == 1
    assert new_runs(text, "--fresh") == 2
    assert new_runs(text, "--quick") == 2
    assert new_runs(text + "# Edited.") == 2


def test_a_second_bench_keeps_out_of_a_store_that_is_in_use(bench):
    bench.start(plan_text('v = { broker = "none" }', "10ms", "60s"))
    bench.wait_for_run(1)
    command = [*SUBDUCT, "bench", bench.plan, "--out", bench.out]
    second = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert "another bench is adding to" in second.stderr
