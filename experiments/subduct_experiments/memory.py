"""A memory run: what idle connections and subscriptions cost a broker that has just started."""

import contextlib
import select
import socket
import time
from collections.abc import Iterator

from subduct_experiments.errors import RunError
from subduct_experiments.generator.background import subscribe_idly
from subduct_experiments.generator.handshakes import Connection, client_options
from subduct_experiments.generator.wiring import Address
from subduct_experiments.measurement import Footprint, Measurement, Meters, Node
from subduct_experiments.meters.syscalls import SyscallCounter
from subduct_experiments.plan import Run
from subduct_experiments.system.process import BrokerProcess

START_TIMEOUT_S = 30.0
KNOCK_EVERY_S = 0.001
REST_AFTER_START_S = 0.2


def measure_memory(run: Run, node: Node, counter: SyscallCounter) -> Measurement:
    driver, process = node
    workload, address = run.workload, (driver.berth.host, driver.berth.port)
    startup_ns = _first_info_ns(address, process) - process.started_ns
    process.wait_until_ready(driver.ready_words, driver.start_timeout_s)
    driver.prepare(run)
    time.sleep(REST_AFTER_START_S)
    before_bytes = process.resident_bytes()
    with _held(address, run) as connections:
        _lie_idle(connections, workload.warmup_ns)
        held_bytes = process.resident_bytes()
        meters = Meters([node], counter)
        before, start_ns = meters.read(), time.monotonic_ns()
        _lie_idle(connections, workload.duration_ns)
        duration_ns, after = time.monotonic_ns() - start_ns, meters.read()
        costs = meters.costs(before, after)
    time.sleep(workload.drain_ns / 1e9)
    after_bytes = process.resident_bytes()
    footprint = Footprint(duration_ns, before_bytes, held_bytes, after_bytes, startup_ns)
    return Measurement(footprint, costs, costs.details)


def _first_info_ns(address: Address, process: BrokerProcess) -> int:
    deadline = time.monotonic() + START_TIMEOUT_S
    while time.monotonic() < deadline:
        try:
            client = socket.create_connection(address, START_TIMEOUT_S)
        except ConnectionRefusedError:
            process.check_alive()
            time.sleep(KNOCK_EVERY_S)
            continue
        with client, client.makefile("rb") as lines:
            if not (line := lines.readline()).startswith(b"INFO"):
                raise RunError(f"the broker began with {line[:80]!r} instead of INFO")
            return time.monotonic_ns()
    raise RunError(f"the broker accepted no connection in {START_TIMEOUT_S:g} s")


@contextlib.contextmanager
def _held(address: Address, run: Run) -> Iterator[list[Connection]]:
    """The subscriptions have one more connection to themselves."""
    workload, options = run.workload, client_options(run.variant)
    with contextlib.ExitStack() as stack:
        connections = [
            Connection(stack, address, **options) for _ in range(workload.connections or 0)
        ]
        if workload.idle_subscriptions:
            connections.append(Connection(stack, address, **options))
            subscribe_idly(connections[-1], workload.idle_subscriptions)
        for connection in connections:
            connection.socket.setblocking(False)
        yield connections


def _lie_idle(connections: list[Connection], duration_ns: int) -> None:
    """Answers PINGs. A connection that the broker ends fails the run."""
    by_fd = {connection.socket.fileno(): connection for connection in connections}
    with select.epoll() as poller:
        for fd in by_fd:
            poller.register(fd, select.EPOLLIN)
        until_ns = time.monotonic_ns() + duration_ns
        while (left_ns := until_ns - time.monotonic_ns()) > 0:
            for fd, _ in poller.poll(left_ns / 1e9):
                by_fd[fd].answer_pings()
