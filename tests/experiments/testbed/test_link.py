"""On which CPU each link has a host receive."""

import contextlib
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from pyroute2 import IPRoute

from subduct.errors import SubductError
from subduct_experiments.testbed import link
from subduct_experiments.testbed.link import Link
from subduct_experiments.testbed.topology import back_to_back, bridged

pytestmark = pytest.mark.root

CPUS = tuple(sorted(os.sched_getaffinity(0))[:2])
FIRST, SECOND = CPUS[0], CPUS[-1]
RPS_SETTINGS = "/sys/class/net/*/queues/rx-*/rps_cpus", "/proc/sys/net/core/rps_*"


@contextlib.contextmanager
def running_on(cpu):
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [cpu])
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


@contextlib.contextmanager
def flow(source, target):
    with contextlib.ExitStack() as stack:
        ends = []
        for host in source, target:
            with host.namespace.entered():
                ends.append(stack.enter_context(socket.socket(type=socket.SOCK_DGRAM)))
            ends[-1].bind((host.address, 0))
            ends[-1].settimeout(10)
        for end, other in ends, ends[::-1]:
            end.connect(other.getsockname())  # Only then does a socket record its incoming CPU.
        yield ends


def receiving_cpus(source, target):
    """For one flow, sent from each CPU in turn."""
    seen = []
    with flow(source, target) as (sender, receiver):
        for cpu in FIRST, *CPUS:
            with running_on(cpu):
                sender.send(b"x")
            receiver.recv(1)
            seen.append(receiver.getsockopt(socket.SOL_SOCKET, socket.SO_INCOMING_CPU))
    return tuple(seen[1:])  # The first packet waited for ARP, and left from wherever that ended.


@pytest.mark.parametrize("native_xdp", [False, True])
@pytest.mark.parametrize("network", [back_to_back, lambda link: bridged(1, link)])
def test_on_a_veth_a_host_receives_on_the_senders_cpu(network, native_xdp):
    with network(Link(native_xdp=native_xdp)) as testbed:
        assert receiving_cpus(testbed.clients[0], testbed.broker) == CPUS
        assert receiving_cpus(testbed.broker, testbed.clients[0]) == CPUS


def test_on_a_nic_link_each_end_of_a_pair_receives_on_its_own_cpu():
    with back_to_back(Link((FIRST,), (SECOND,))) as testbed:
        assert receiving_cpus(testbed.clients[0], testbed.broker) == (FIRST, FIRST)
        assert receiving_cpus(testbed.broker, testbed.clients[0]) == (SECOND, SECOND)


@pytest.mark.parametrize("native_xdp", [False, True])
def test_on_a_nic_link_each_host_of_a_bridge_receives_on_its_own_cpu(native_xdp):
    with bridged(2, Link((SECOND,), CPUS, native_xdp)) as testbed:
        for client, cpu in zip(testbed.clients, CPUS, strict=True):
            assert receiving_cpus(client, testbed.broker) == (SECOND, SECOND)
            assert receiving_cpus(testbed.broker, client) == (cpu, cpu)


@pytest.mark.parametrize("native_xdp", [False, True])
def test_flows_are_spread_over_the_brokers_cpus_and_each_stays_on_one(native_xdp):
    with bridged(1, Link(CPUS, (FIRST,), native_xdp)) as testbed:
        flows = {receiving_cpus(testbed.clients[0], testbed.broker) for _ in range(32)}
    assert flows == {(FIRST, FIRST), (SECOND, SECOND)}


@pytest.mark.parametrize("native_xdp", [False, True])
def test_a_flow_stays_in_order_on_several_cpus(native_xdp):
    numbers = [b"%d" % number for number in range(100)]
    with (
        bridged(1, Link(CPUS, (FIRST,), native_xdp)) as testbed,
        flow(testbed.clients[0], testbed.broker) as (sender, receiver),
    ):
        sender.send(b"ARP")
        receiver.recv(9)
        for number in numbers:
            sender.send(number)
        assert [receiver.recv(9) for _ in numbers] == numbers


def test_the_machines_own_settings_and_mounts_are_left_alone():
    def state():
        files = (file for pattern in RPS_SETTINGS for file in Path("/").glob(pattern[1:]))
        mounts = Path("/proc/self/mounts").read_text().count("sysfs")
        return {file: file.read_text() for file in files}, mounts, os.listdir("/proc/self/fd")  # noqa: PTH208

    IPRoute().close()  # Its first use opens descriptors that it keeps.
    before = state()
    with back_to_back(Link((FIRST,), (SECOND,))):
        assert state()[:2] == before[:2]
    assert state() == before


@pytest.mark.parametrize("cpus", [(8191,), (FIRST, 8191)])
def test_a_cpu_that_rps_will_not_use_is_an_error(cpus):
    refusal = r"RPS refuses CPU \d+.* or choose the link veth"
    with pytest.raises(SubductError, match=refusal), back_to_back(Link(cpus, (FIRST,))):
        pass


def test_a_mask_has_a_word_for_every_32_cpus():
    assert [link.cpu_mask(cpus) for cpus in ([0], [1, 31], [0, 64])] == ["1", "80000002", "1,0,1"]


@pytest.mark.parametrize(
    ("confinement", "said"),
    [("", "made"), ("unshare --map-root-user --net", "cannot mount a writable sysfs")],
)
def test_a_read_only_sys_is_an_obstacle_only_if_it_is_locked(confinement, said):
    code = f"""
from subduct_experiments.testbed.topology import Link, back_to_back
with back_to_back(Link(({FIRST},), ({SECOND},))):
    print("made")
"""
    shell = f'mount -o remount,bind,ro /sys && exec {confinement} "$@"'
    command = ["unshare", "--mount", "sh", "-c", shell, "sh", sys.executable, "-c", code]
    done = subprocess.run(command, capture_output=True, text=True)
    assert said in (done.stdout or done.stderr.splitlines()[-1])
