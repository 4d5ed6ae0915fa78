"""A memory run: what idle connections and subscriptions cost a broker that has just started."""

import contextlib
import resource
import select
import socket
import time
from collections.abc import Iterator

from subduct.errors import SubductError
from subduct_experiments.errors import RunError
from subduct_experiments.generator.pacing.background import IDLE_SUBJECTS, subscribe_many
from subduct_experiments.generator.transports.connection import Connection, client_options
from subduct_experiments.hosts.server import Server
from subduct_experiments.plan.hosts import Address
from subduct_experiments.plan.runs import Plan, Run
from subduct_experiments.runner.measurement import Footprint, Measurement
from subduct_experiments.system.process import BrokerProcess

SPARE_FILES = 256  # For all that is not an idle connection, in the bench or in a broker.
START_TIMEOUT_S = 30.0
RETRY_EVERY_S = 0.001
SETTLE_AFTER_START_S = 0.2


def raise_file_limit(plan: Plan) -> None:
    """Makes room for the plan's idle connections. The brokers inherit the limit."""
    workload = max(plan.workloads, key=lambda each: each.connections or 0)
    if not workload.connections:
        return
    needed = workload.connections + SPARE_FILES
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    try:
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, needed), max(hard, needed)))
    except (ValueError, OSError):
        limit = max(0, hard - SPARE_FILES)
        raise SubductError(
            f"workloads.{workload.name}.connections: a process may open only {hard} files: "
            f"raise `ulimit -Hn` to {needed}, or use at most {limit}"
        ) from None


def measure_memory(run: Run, server: Server) -> Measurement:
    """The server must only just have been started, since its start is timed too."""
    ((driver, process),) = server.nodes
    workload, address = run.workload, (driver.location.host, driver.location.port)
    startup_ns = _first_info_ns(address, process) - process.started_ns
    server.resume()
    server.prepare(run)
    time.sleep(SETTLE_AFTER_START_S)
    before_bytes = process.resident_bytes()
    with _idle_connections(address, run) as connections:
        if run.variant.cut_through:
            server.settle(0, START_TIMEOUT_S)
        _stay_idle(connections, workload.warmup_ns)
        held_bytes = process.resident_bytes()
        server.start_metering()
        server.read_meters()
        start_ns = time.monotonic_ns()
        _stay_idle(connections, workload.duration_ns)
        duration_ns = time.monotonic_ns() - start_ns
        server.read_meters()
        costs = server.costs()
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
            time.sleep(RETRY_EVERY_S)
            continue
        with client, client.makefile("rb") as lines:
            if not (line := lines.readline()).startswith(b"INFO"):
                raise RunError(f"the broker began with {line[:80]!r} instead of INFO")
            return time.monotonic_ns()
    raise RunError(f"the broker accepted no connection in {START_TIMEOUT_S:g} s")


@contextlib.contextmanager
def _idle_connections(address: Address, run: Run) -> Iterator[list[Connection]]:
    """Opens the connections, and one more that holds all the idle subscriptions."""
    workload, options = run.workload, client_options(run.variant)
    with contextlib.ExitStack() as stack:
        connections = [
            Connection(stack, address, **options) for _ in range(workload.connections or 0)
        ]
        if workload.idle_subscriptions:
            connections.append(Connection(stack, address, **options))
            subscribe_many(connections[-1], IDLE_SUBJECTS, workload.idle_subscriptions)
        for connection in connections:
            connection.socket.setblocking(False)
        yield connections


def _stay_idle(connections: list[Connection], duration_ns: int) -> None:
    """Answers PINGs. A connection that the broker ends fails the run."""
    by_fd = {connection.socket.fileno(): connection for connection in connections}
    with select.epoll() as poller:
        for fd in by_fd:
            poller.register(fd, select.EPOLLIN)
        until_ns = time.monotonic_ns() + duration_ns
        while (left_ns := until_ns - time.monotonic_ns()) > 0:
            for fd, _ in poller.poll(left_ns / 1e9):
                by_fd[fd].answer_pings()
