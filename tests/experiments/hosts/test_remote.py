"""Several groups of clients: in namespaces, and on hosts that are reached by a real sshd."""

import contextlib
import os
import secrets
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from harness.daemon import SUBDUCT
from harness.waiting import eventually
from subduct_experiments.system import provenance
from subduct_experiments.testbed import named

pytestmark = pytest.mark.kernel

LOADS = """
[variants]
full = { broker = "subduct", transport = "datagram", offload = "full" }
[workloads.w]
kind = "round_trip"
payload_bytes = 64
rate = 1000
warmup = "10ms"
duration = "100ms"
drain = "5s"
raw_samples = true
"""
ENDLESS = '[workloads.long]\nkind = "fixed_rate"\npayload_bytes = 8\nrate = 10\nduration = "1h"\n'


def check_groups(bench, groups):
    run = bench.rows()[0]
    assert (run["groups"], run["sent"], run["received"]) == (groups, 100 * groups, 100 * groups)
    assert (run["duplicated"], run["kernel_deliveries"]) == (0, 200 * groups)
    for table in "latency", "seconds":
        assert sum(row["count"] for row in bench.rows(table)) == 100 * groups
    assert sorted(row["group"] for row in bench.rows("samples")) == sorted([*range(groups)] * 100)
    return run


def test_each_group_of_clients_gets_a_namespace_on_the_bridge(bench):
    assert bench.run(f"version = 1\nhosts.clients = 3{LOADS}") == 0, bench.stdout + bench.stderr
    assert dict(check_groups(bench, 3)["environment"])["topology"].startswith("4 namespaces")


def test_no_process_of_a_bench_imports_from_the_working_folder(bench, tmp_path, monkeypatch):
    for package in "subduct", "subduct_experiments":
        (tmp_path / f"{package}.py").write_text("raise SystemExit('a stranger was imported')")
    monkeypatch.chdir(tmp_path)
    assert bench.run(f"version = 1\nhosts.clients = 2{LOADS}") == 0, bench.stdout + bench.stderr


class Network:
    """The broker's host and the first client's run sshd. The bench runs on the second client's."""

    def __init__(self, folder, stack):
        self.name = f"test{secrets.token_hex(4)}"
        named.up(self.name, 2)
        stack.callback(named.down, self.name)
        key = folder / "key"
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
        known = folder / "known_hosts"
        known.write_text(f"10.77.0.* {key.with_suffix('.pub').read_text()}")
        self.options = f"-F none -i {key} -o IdentitiesOnly=yes -o UserKnownHostsFile={known}"
        (folder / "sshd_config").write_text(
            f"HostKey {key}\nAuthorizedKeysFile {key}.pub\nStrictModes no\nPidFile none\n"
            f"SetEnv PYTHONPATH={os.environ.get('PYTHONPATH', '')}\n"
        )
        # sshd wants a folder in /run, which it gets in a mount namespace of its own.
        start = 'mount -t tmpfs none /run && mkdir /run/sshd && exec /usr/sbin/sshd -D -e -f "$0"'
        self.servers = []
        for host in "broker", "client1":
            command = [*self.on(host), "unshare", "-m", "sh", "-c", start, folder / "sshd_config"]
            sshd = stack.enter_context(subprocess.Popen(command, stderr=subprocess.PIPE))
            stack.callback(sshd.kill)
            assert b"Server listening" in sshd.stderr.readline()
            self.servers.append(str(sshd.pid))

    def on(self, host):
        return ["ip", "netns", "exec", f"{self.name}-{host}"]

    def start(
        self,
        bench,
        more="",
        client="root@10.77.0.2",
        python=sys.executable,
        broker_python=sys.executable,
        loads=LOADS,
    ):
        text = f"""version = 1
            [hosts]
            broker = {{ ssh = "{self.options} root@10.77.0.1", address = "10.77.0.1", \
                        interface = "eth0", python = "{broker_python}" }}
            clients = [{{ ssh = "{self.options} {client}", python = "{python}" }}, {{}}]
        """
        bench.start(text + loads + more, command=[*self.on("client2"), *SUBDUCT])

    def other_processes(self):
        commands = (["ip", "netns", "pids", f"{self.name}-{h}"] for h in ("broker", "client1"))
        pids = (
            pid for each in commands for pid in subprocess.check_output(each, text=True).split()
        )
        return [pid for pid in pids if pid not in self.servers]


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    if not (Path("/usr/sbin/sshd").exists() and shutil.which("ssh")):
        pytest.skip("needs sshd: run `apt install openssh-server`")
    with contextlib.ExitStack() as stack:
        yield Network(tmp_path_factory.mktemp("ssh"), stack)


def test_a_plan_runs_over_ssh_and_a_killed_bench_leaves_nothing_there(bench, network):
    network.start(bench, ENDLESS)
    bench.wait_for_run(1)
    run = check_groups(bench, 2)
    assert run["syscalls"] is not None
    assert dict(run["environment"])["topology"] == "root@10.77.0.2, this machine to 10.77.0.1"
    assert network.other_processes()
    bench.process.kill()
    eventually(lambda: not network.other_processes())


def test_hosts_with_separate_clocks_time_only_what_one_clock_can(bench, network, tmp_path):
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\nexec unshare --time --monotonic 1000 {sys.executable} "$@"')
    python.chmod(0o755)
    loads = '[variants]\ntcp = { broker = "subduct", transport = "tcp" }\n'
    for name, key in (
        ("counted", ""),
        ("answered", 'replies = "answered"'),
        ("synchronized", "synchronized = true"),
    ):
        loads += f"""[workloads.{name}]\nkind = "fixed_rate"\nseparate_hosts = true\n{key}
            payload_bytes = 64\nrate = 1000\nwarmup = "10ms"\nduration = "100ms"\ndrain = "5s"\n"""
    network.start(bench, python=python, loads=loads)
    assert bench.finish() == 0, bench.stdout + bench.stderr
    found, latency = [], bench.rows("latency")
    for run in bench.rows():
        buckets = [row for row in latency if row["run_id"] == run["run_id"]]
        assert (run["groups"], run["sent"], run["received"], run["lost"]) == (1, 100, 100, 0)
        assert all(row["value_ns"] < 100 * 10**9 for row in buckets)  # The clocks differ by 1000 s.
        found.append((dict(run["environment"])["clock"], sum(row["count"] for row in buckets)))
    assert found == [("separate", 0), ("separate", 100), ("synchronized", 100)]


def test_a_run_names_the_programs_of_the_brokers_host(bench, network, checkout, tmp_path):
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\nPYTHONPATH="{checkout.import_path}" exec {sys.executable} "$@"')
    python.chmod(0o755)
    checkout.header.write_text(checkout.header.read_text() + "\n")
    network.start(bench, broker_python=python)
    assert bench.finish() == 0, bench.stdout + bench.stderr
    stored, ours = dict(bench.rows()[0]["environment"]), provenance.describe()
    assert stored["bpf_hash"] != ours["bpf_hash"]
    assert stored["client_build_hash_1"] == ours["build_hash"] != stored["build_hash"]


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"client": "-p 23 root@10.77.0.2"}, "Connection refused"),
        ({"python": "/no/python"}, "/no/python: No such file"),
    ],
)
def test_a_host_that_is_not_fit_is_named_before_anything_starts(bench, network, keywords, words):
    network.start(bench, **keywords)
    assert bench.finish() == 1
    (line,) = bench.stderr.splitlines()
    assert "cannot start an agent on root@10.77.0.2" in line
    assert words in line
    assert not bench.out.exists()


def test_the_wait_for_what_several_groups_have_lost_is_not_metered(bench):
    lossy = LOADS.replace('drain = "5s"', 'drain = "2s"\nloss = "10%"').replace('"10ms"', '"0s"')
    assert bench.run(f"version = 1\nhosts.clients = 2{lossy}") == 0, bench.stdout + bench.stderr
    (run,) = bench.rows()
    assert run["lost"] > 0
    assert run["machine_cpu_ns"] < 1.8 * 10**9
