import contextlib
import os
import re
import secrets
import select
import shlex
import subprocess
import sys
import tempfile

import pytest
from pyroute2 import netns

from harness.daemon import SUBDUCT

pytestmark = pytest.mark.root

LISTEN = (
    "import socket; s = socket.create_server(('', 9)); print(flush=True); print(s.accept()[1][0])"
)
CONNECT = "import socket; socket.create_connection(('10.77.0.1', 9), 10)"
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}


def run(*arguments):
    return subprocess.run([*SUBDUCT, "testbed", *arguments], capture_output=True, text=True)


def namespaces(name):
    return sorted(each.removeprefix(name) for each in netns.listnetns() if each.startswith(name))


@pytest.fixture
def name():
    name = f"test{secrets.token_hex(4)}"
    yield name
    for each in namespaces(name):
        netns.remove(name + each)


def test_up_gives_hosts_that_reach_each_other_and_down_removes_them(name):
    printed = run("up", "--name", name, "--clients", "3").stdout
    assert namespaces(name) == ["-broker", "-client1", "-client2", "-client3", "-switch"]
    assert f"{name}-client3  eth0       10.77.0.4/24" in printed

    def on(host, code):
        return ["ip", "netns", "exec", f"{name}-{host}", sys.executable, "-c", code]

    with subprocess.Popen(on("broker", LISTEN), stdout=subprocess.PIPE, text=True) as server:
        try:
            server.stdout.readline()
            subprocess.run(on("client3", CONNECT), check=True)
            assert server.stdout.readline() == "10.77.0.4\n"
        finally:
            server.kill()
    assert "already up" in run("up", "--name", name).stderr
    assert [run("down", "--name", name).returncode for _ in range(2)] == [0, 0]
    assert namespaces(name) == []


@pytest.mark.parametrize("options", [[], ["--link", "veth"]])
def test_each_host_receives_on_the_cpu_that_is_printed_and_its_commands_run_there(name, options):
    printed = run("up", "--name", name, *options).stdout
    cpus = dict(re.findall(r"^(\S+) +eth0 .* CPU (\d+)$", printed, re.M))
    assert dict(re.findall(r"netns exec (\S+) taskset -c (\d+) ", printed)) == cpus
    for host in (f"{name}-{each}" for each in ("broker", "client1", "client2")):
        show = ["ip", "netns", "exec", host, "cat", "/sys/class/net/eth0/queues/rx-0/rps_cpus"]
        mask = int(subprocess.check_output(show).replace(b",", b""), 16)
        assert mask == (0 if options else 1 << int(cpus[host]))
    assert options or list(cpus.values()).count(cpus[f"{name}-broker"]) == 1


def test_a_nic_link_is_refused_on_one_cpu(name):
    one_cpu = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
    command = [*one_cpu, *SUBDUCT, "testbed", "up", "--name", name]
    said = subprocess.run(command, capture_output=True, text=True).stderr
    assert "needs two CPUs: use more, or --link veth" in said
    assert namespaces(name) == []


def test_the_printed_commands_deliver_a_message(name):
    lines = run("up", "--name", name).stdout.splitlines()
    serve, sub, pub, status = (shlex.split(line) for line in lines if "netns exec" in line)
    with contextlib.ExitStack() as stack:

        def start(command):
            process = stack.enter_context(subprocess.Popen(command, text=True, **PIPES))
            stack.callback(process.terminate)
            return process

        # Other brokers may be running on this machine.
        control = ["--control", f"{stack.enter_context(tempfile.TemporaryDirectory())}/control"]
        assert any("4222" in line for line in start(serve + control).stdout)
        subscriber = start(sub).stdout
        for _ in range(30):
            subprocess.run(pub, check=True, timeout=30)
            if select.select([subscriber], [], [], 1)[0] and "hello" in subscriber.readline():
                break
        else:
            pytest.fail("no message arrived")
        assert "full" in subprocess.check_output(status + control, text=True, timeout=30)


def test_a_namespace_that_someone_else_made_is_neither_used_nor_removed(name):
    netns.create(f"{name}-client1")
    assert f"{name}-client1 exists" in run("up", "--name", name).stderr
    assert run("down", "--name", name).returncode == 0
    assert namespaces(name) == ["-client1"]


def test_the_bridge_drops_the_share_of_packets_that_was_asked_for(name):
    assert "--loss takes a share" in run("up", "--name", name, "--loss", "some").stderr
    assert run("up", "--name", name, "--loss", "30%").returncode == 0
    ping = ["ip", "netns", "exec", f"{name}-client1", "ping", "-q", "-W.1", "-i0", "-l100"]
    said = subprocess.run([*ping, "-c300", "10.77.0.1"], capture_output=True, text=True).stdout
    assert 105 < int(said.split(" received")[0].split()[-1]) < 190  # 0.7 there, and 0.7 back.
