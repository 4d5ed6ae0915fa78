"""Prints what two Python programs get through Subduct's clients, other clients and bare sockets."""

import argparse
import contextlib
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

from rich import box
from rich.console import Console
from rich.table import Table

from subduct.errors import SubductError
from subduct_experiments.applications import programs
from subduct_experiments.errors import RunError
from subduct_experiments.hosts.server import started_server
from subduct_experiments.plan.hosts import Machine
from subduct_experiments.plan.variant import Variant
from subduct_experiments.testbed.link import PLAIN_VETH, Link
from subduct_experiments.testbed.topology import INTERFACE, Host, Testbed, back_to_back

TIMEOUT_S = 120
FRAMES: dict[str, Any] = {"datagram": "required"}
FRESH = FRAMES | {"reliable": False}


class Case(NamedTuple):
    name: str
    sender: str
    receiver: str
    payload_bytes: int
    options: dict[str, Any]
    library: str = "subduct"

    @property
    def is_request(self) -> bool:
        return self.sender.startswith("request")


REQUEST, LOOP = ("request", "respond", 128), ("publish", "read", 16)
BLOCKING_REQUEST = "request_blocking", "respond_blocking", 128
BLOCKING_LOOP = "publish_blocking", "read_blocking", 16
BATCHES = "publish_many", "read_batches", 16
CASES = [
    Case("A bare asyncio UDP echo", "request_bare", "respond_bare", 128, {}, "bare"),
    Case("request, datagrams", *REQUEST, FRAMES),
    Case("request, datagrams, not reliable", *REQUEST, FRESH),
    Case("request, TCP", *REQUEST, {}),
    Case("request, nats-py", *REQUEST, {}, "nats-py"),
    Case("request, nats-core", *REQUEST, {}, "nats-core"),
    Case(
        "A bare blocking UDP echo",
        "request_bare_blocking",
        "respond_bare_blocking",
        128,
        {},
        "bare",
    ),
    Case("blocking request, datagrams", *BLOCKING_REQUEST, FRAMES),
    Case("blocking request, datagrams, not reliable", *BLOCKING_REQUEST, FRESH),
    Case("blocking request, datagrams, spin", *BLOCKING_REQUEST, FRAMES | {"spin": True}),
    Case("blocking request, spin, not reliable", *BLOCKING_REQUEST, FRESH | {"spin": True}),
    Case("blocking request, TCP", *BLOCKING_REQUEST, {}),
    Case("publish, datagrams", *LOOP, FRAMES),
    Case("publish, datagrams, not reliable", *LOOP, FRESH),
    Case("publish, TCP", *LOOP, {}),
    Case("publish, nats-py", *LOOP, {}, "nats-py"),
    Case("publish, nats-core", *LOOP, {}, "nats-core"),
    Case("blocking publish, datagrams", *BLOCKING_LOOP, FRAMES),
    Case("blocking publish, TCP", *BLOCKING_LOOP, {}),
    Case("publish_many, datagrams", *BATCHES, FRAMES),
    Case("publish_many, datagrams, not reliable", *BATCHES, FRESH),
    Case("publish_many, TCP", *BATCHES, {}),
    Case("publish 1 KiB, datagrams", "publish", "read", 1024, FRAMES),
    Case("publish 1 KiB, datagrams, not reliable", "publish", "read", 1024, FRESH),
    Case("publish 1 KiB, TCP", "publish", "read", 1024, {}),
]


class Scene:
    """On a veth each program has a CPU. On a nic link they share one, and leave the broker one."""

    def __init__(self, testbed: Testbed, cpus: list[int], options: argparse.Namespace) -> None:
        self._testbed, self._cpus, self._options = testbed, cpus, options

    def measure(self, case: Case) -> tuple[float, int]:
        """Returns the median latency in µs or the messages a second, and how many were lost."""
        broker, (clients,) = self._testbed.broker, self._testbed.clients
        is_bare = case.library == "bare"
        far_cpu = self._cpus[1 if is_bare or self._options.link == "veth" else 0]
        with self._started(case, case.receiver, broker if is_bare else clients, far_cpu) as far:
            _read_line(far, case)
            with self._started(case, case.sender, clients, self._cpus[0]) as near:
                figure, *lost = _read_line(near if case.is_request else far, case).split()
        return float(figure), sum(map(int, lost))

    @contextlib.contextmanager
    def _started(self, case: Case, program: str, host: Host, cpu: int) -> Iterator[IO[str]]:
        python = self._options.nats_core if case.library == "nats-core" else sys.executable
        where = case.library, self._testbed.broker.address, case.options
        job = json.dumps(programs.Job(program, *where, case.payload_bytes, self._options.seconds))
        command = ["timeout", str(TIMEOUT_S), "taskset", "-c", str(cpu), python, "-P"]
        with host.namespace.entered():
            process = subprocess.Popen(
                [*command, programs.__file__, job], stdout=subprocess.PIPE, text=True
            )
        with process:
            try:
                assert process.stdout
                yield process.stdout
            finally:
                process.terminate()


def _read_line(output: IO[str], case: Case) -> str:
    if not (line := output.readline()):
        raise RunError(f"a program of {case.name!r} ended early: see its error above")
    return line


@contextlib.contextmanager
def _scene(options: argparse.Namespace) -> Iterator[Scene]:
    cpus = sorted(os.sched_getaffinity(0))
    if len(cpus) < 2:
        raise RunError("this needs two CPUs")
    link = Link((cpus[1],), (cpus[0],)) if options.link == "nic" else PLAIN_VETH
    with contextlib.ExitStack() as stack:
        testbed = stack.enter_context(back_to_back(link))
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="subduct-")))
        host = Machine(address=testbed.broker.address, interface=INTERFACE, xdp="generic")
        variant = Variant(options.broker, options.broker, "tcp")
        with testbed.broker.namespace.entered():
            server = stack.enter_context(started_server(variant, host, cpus[1:2], folder, None))
        ((driver, process),) = server.nodes
        process.wait_until_ready(driver.ready_message, driver.start_timeout_s)
        if options.broker == "subduct":
            server.set_offload(options.offload)
        yield Scene(testbed, cpus, options)


def _table(results: dict[str, list[tuple[float, int]]], cases: list[Case]) -> Table:
    table = Table("", "Median", "Least", "Most", "Lost", box=box.SIMPLE)
    for case in cases:
        figures, lost = zip(*results[case.name], strict=True)
        form = "{:,.1f} µs" if case.is_request else "{:,.0f}/s"
        summary = statistics.median(figures), min(figures), max(figures)
        table.add_row(case.name, *map(form.format, summary), f"{sum(lost):,}")
    return table


def main() -> None:
    parser = argparse.ArgumentParser(f"python -m {__package__}", description=__doc__)
    parser.add_argument("--link", choices=["nic", "veth"], default="nic")
    parser.add_argument("--broker", choices=["subduct", "nats-server"], default="subduct")
    parser.add_argument("--offload", choices=["off", "xdp", "tc", "full"], default="full")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.5, help="of each run")
    parser.add_argument("--only", type=re.compile, default="", help="a pattern for the rows' names")
    parser.add_argument("--nats-core", metavar="PYTHON", help="one that has nats-core installed")
    options = parser.parse_args()
    cases = [
        case
        for case in CASES
        if options.only.search(case.name)
        and (options.nats_core or case.library != "nats-core")
        and (options.broker == "subduct" or not case.options)
        and (options.link == "veth" or "spin" not in case.options)  # It needs a CPU for each.
    ]
    results: dict[str, list[tuple[float, int]]] = {case.name: [] for case in cases}
    try:
        with _scene(options) as scene:
            for case in cases * max(1, options.repeats):
                results[case.name].append(scene.measure(case))
    except SubductError as error:
        sys.exit(str(error))
    Console(width=110).print(_table(results, cases))


if __name__ == "__main__":
    main()
