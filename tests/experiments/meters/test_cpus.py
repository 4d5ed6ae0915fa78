"""Each figure is held against the scheduler's own clock, so other load on the CPU does no harm."""

import contextlib
import os
import sys
import time

import pytest

from harness.waiting import eventually
from subduct_experiments.hosts.server import started_server
from subduct_experiments.meters.costs import BrokerState, CpuTimes, Meters
from subduct_experiments.meters.syscalls import SyscallCounter
from subduct_experiments.plan.hosts import Machine
from subduct_experiments.plan.reader import parse_plan
from subduct_experiments.system.process import BrokerProcess

pytestmark = pytest.mark.kernel

CPU = max(os.sched_getaffinity(0))
WORK_NS = 300_000_000
SPINS = "print('ready', flush=True)\nwhile True: pass"
# On loopback, the receiving half of a send is a softirq in the sender's own time.
RAISES_SOFTIRQS = """
import socket
own = socket.socket(type=socket.SOCK_DGRAM)
own.bind(("127.0.0.1", 0))
own.connect(own.getsockname())
print("ready", flush=True)
while True: own.send(b"x")
"""
STEP_NS = 10**9 // os.sysconf("SC_CLK_TCK")


@pytest.fixture(scope="module")
def counter():
    with contextlib.closing(SyscallCounter()) as made:
        yield made


def metered(counter, folder, program, *, is_spinner=False, is_broker=False):
    """Returns the costs, the time in which the program's CPU was not busy, and all the time."""
    with contextlib.closing(BrokerProcess([sys.executable, "-c", program], [CPU], folder)) as child:
        child.wait_until_ready(b"ready", 60)
        counter.cpu_clocks.watch({CPU: child.pid if is_spinner else 0})
        counter.watch(child.pid if is_broker else 0)
        meters = Meters([child], counter, lambda: [BrokerState()])
        meters.read()
        start_ns, until_ns = time.monotonic_ns(), child.cpu_ns() + WORK_NS
        eventually(lambda: child.cpu_ns() > until_ns, 60)
        wall_ns = time.monotonic_ns() - start_ns
        meters.read()
        costs = meters.costs()
    return costs, wall_ns - costs.broker_host_cpu_ns, wall_ns


@pytest.mark.parametrize("is_broker", [True, False])
def test_a_task_that_never_sleeps_is_charged_only_if_it_is_the_broker(counter, tmp_path, is_broker):
    costs, _, _ = metered(counter, tmp_path, SPINS, is_broker=is_broker)
    # Another test's interrupts count too, but they take far less than half of a CPU.
    assert (costs.broker_host_cpu_ns > 0.95 * costs.broker_cpu_ns) == is_broker


def test_a_spinners_time_is_busy_time_neither_of_its_cpu_nor_of_the_machine(counter, tmp_path):
    costs, free_ns, wall_ns = metered(counter, tmp_path, SPINS, is_spinner=True)
    own_ns = costs.broker_cpu_ns
    assert own_ns / 2 < free_ns
    assert costs.machine.busy_ns < os.cpu_count() * wall_ns - own_ns / 2


def test_softirqs_that_interrupt_a_spinner_are_busy_time(counter, tmp_path):
    costs, free_ns, _ = metered(counter, tmp_path, RAISES_SOFTIRQS, is_spinner=True)
    assert free_ns > 0 and costs.broker_host_cpu_ns > 0.1 * costs.broker_cpu_ns


def test_busy_time_agrees_with_the_kernels_own_coarse_count(counter):
    counter.cpu_clocks.watch(dict.fromkeys(range(os.cpu_count()), 0))
    kernels, own = CpuTimes.read(), counter.cpu_clocks.read()
    time.sleep(0.3)
    now = counter.cpu_clocks.read()
    busy_ns = now.busy_ns + now.other_ns - own.busy_ns - own.other_ns
    coarse = CpuTimes.read().since(kernels)  # It counts time that is stolen from an idle CPU too.
    assert 0 < busy_ns == pytest.approx(coarse.busy_ns, rel=0.25, abs=5 * STEP_NS + coarse.steal_ns)


def test_a_real_host_is_charged_for_work_on_a_cpu_that_is_not_the_brokers(counter, tmp_path):
    load = {"kind": "flat_out", "payload_bytes": 8, "duration": "1s"}
    values = {"version": 1, "variants": {"v": {"broker": "relay"}}, "workloads": {"w": load}}
    (run,) = parse_plan(values | {"repeats": 1}, "", "p").runs()
    machine, cpus = Machine(address="127.0.0.1", port=0), [min(os.sched_getaffinity(0))]
    with (
        started_server(run.variant, machine, cpus, tmp_path, counter) as server,
        contextlib.closing(BrokerProcess([sys.executable, "-c", SPINS], [CPU], tmp_path)) as child,
    ):
        server.resume()
        server.prepare(run)
        counter.watch(child.pid)
        before = counter.cpu_clocks.read()
        until_ns = child.cpu_ns() + WORK_NS
        eventually(lambda: child.cpu_ns() > until_ns, 60)
        assert counter.cpu_clocks.read().busy_ns - before.busy_ns > 0.95 * WORK_NS
