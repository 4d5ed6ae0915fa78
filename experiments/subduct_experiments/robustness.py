"""Prints what subscribers that stop reading cost the others, and how cost grows with size."""

import argparse
import contextlib
import os
import re
import select
import socket
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from rich import box
from rich.console import Console
from rich.table import Column, Table

from subduct.errors import SubductError
from subduct_experiments.errors import RunError
from subduct_experiments.generator.transports.connection import Connection
from subduct_experiments.hosts.group import ClientGroup
from subduct_experiments.hosts.server import Node, started_server
from subduct_experiments.plan.hosts import Address, Machine
from subduct_experiments.plan.runs import Run
from subduct_experiments.plan.variant import Variant
from subduct_experiments.plan.workload import Workload
from subduct_experiments.system.process import BrokerProcess

HOST = "127.0.0.1"
STUCK = 3
MAX_PENDING = 64 << 20  # Both brokers' default.
PAYLOAD_BYTES = 128
WARM_UP_NS, DRAIN_NS = 200 * 10**6, 2 * 10**9
PUB = b"PUB a 0\r\n\r\n"
JOB_TIMEOUT_S = 120.0
REPEATS = 3  # A job's figure is the shortest of this many times.


@contextlib.contextmanager
def started(variant: Variant) -> Iterator[tuple[Node, Address]]:
    """Starts a new broker, so that no figure inherits another's memory.

    Within the block, this process has the first CPU, and the broker has the others.
    """
    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]
    cpus = sorted(os.sched_getaffinity(0))
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="subduct-")))
        host = Machine(address=HOST, port=port)
        server = started_server(variant, host, cpus[1:] or cpus, folder, None)
        ((driver, process),) = stack.enter_context(server).nodes
        process.wait_until_ready(driver.ready_message, driver.start_timeout_s)
        os.sched_setaffinity(0, cpus[:1])
        stack.callback(os.sched_setaffinity, 0, cpus)
        yield Node(driver, process), (HOST, port)


class Throughput(NamedTuple):
    per_second: float
    lost: int
    """Includes messages that came out of order, or had not come by the end of the drain."""
    cut_off: int
    peak_bytes: int
    """The broker's peak memory, beyond what it had before."""


def _peak_bytes(pid: int) -> int:
    (kib,) = re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(kib) << 10


def _is_cut_off(sock: socket.socket) -> bool:
    """Reads to the end of the stream. The socket buffers hold far less than ``MAX_PENDING``."""
    with contextlib.suppress(ConnectionError):
        for _ in range(MAX_PENDING >> 16):
            if not select.select([sock], [], [], 0.3)[0]:
                return False
            if not sock.recv(1 << 20):
                return True
        return False
    return True


def measure_throughput(
    variant: Variant, stuck: int, seconds: float, max_bytes: int | None
) -> Throughput:
    """Measures a healthy subscriber, flat out, beside ``stuck`` ones that never read."""
    messages = max_bytes // PAYLOAD_BYTES if max_bytes else None
    times_ns = WARM_UP_NS, int(seconds * 1e9), DRAIN_NS
    workload = Workload("stuck", "flat_out", PAYLOAD_BYTES, *times_ns, messages=messages)
    with started(variant) as ((_, process), address), contextlib.ExitStack() as stack:
        group = stack.enter_context(contextlib.closing(ClientGroup()))
        group.connect(Run(workload, variant, 1, 0), address)
        group.warm_up()
        before_bytes = process.resident_bytes()
        readers = [Connection(stack, address) for _ in range(stuck)]
        for reader in readers:
            reader.subscribe(workload.subscribed, 1)
        group.phase(workload.duration_ns, lambda: None)
        outcome, peak_bytes = group.outcome(), _peak_bytes(process.pid)
        return Throughput(
            outcome.received * 1e9 / outcome.duration_ns,
            outcome.lost + (outcome.reordered or 0),
            sum(_is_cut_off(reader.socket) for reader in readers),
            max(0, peak_bytes - before_bytes),
        )


class Job(NamedTuple):
    """Commands whose CPU time is measured at their usual size, and at ten times that."""

    name: str
    unit: str
    usual: int
    commands: Callable[[int], bytes]
    piece_bytes: int = 1 << 20


def _numbered(template: bytes, numbers: Iterable[int]) -> bytes:
    return b"".join(template % number for number in numbers)


def _sub_unsub(size: int, queue: bytes = b"", between: bytes = b"") -> bytes:
    subscribing = _numbered(b"SUB a %b %%d\r\n%b" % (queue, between), range(size))
    return subscribing + _numbered(b"UNSUB %d\r\n" + between, range(size))


def _in_twenty_steps(size: int) -> bytes:
    """A message to plain subscriptions costs a delivery for each, so their number is fixed."""
    lines = _sub_unsub(size).splitlines(keepends=True)
    step = len(lines) // 20
    return b"".join(b"".join(lines[at : at + step]) + PUB for at in range(0, len(lines), step))


def _replaced(size: int) -> bytes:
    turns = (b"SUB a q %d\r\nUNSUB %d\r\n%b" % (size + n, n, PUB) for n in range(size))
    others = b"SUB > all\r\nSUB * q star\r\nSUB a other one\r\n"
    return others + _numbered(b"SUB a q %d\r\n", range(size)) + b"".join(turns)


def _deep(tokens: int) -> bytes:
    pattern, subject = (b".".join([token] * tokens) for token in (b"*", b"a"))
    return b"SUB %b 1\r\nPUB %b 0\r\n\r\nUNSUB 1\r\n" % (pattern, subject) * 200


def _overlapping(count: int) -> bytes:
    shapes = (".".join(f"{n:016b}").replace("0", "a").replace("1", "*") for n in range(count))
    lines = (b"SUB %b %d\r\n" % (shape.encode(), sid) for sid, shape in enumerate(shapes))
    return b"".join(lines) + b"PUB %b 0\r\n\r\n" % b".".join([b"a"] * 16) * 20


def _large(size: int) -> bytes:
    return b"SUB a 1\r\nPUB a %d\r\n%b\r\n" % (size, bytes(size))


JOBS = [
    Job("Subscribe to one subject, and unsubscribe", "subscriptions", 10_000, _sub_unsub),
    Job("... with 20 messages in between", "subscriptions", 10_000, _in_twenty_steps),
    Job(
        "... with a message to another subject after each",
        *("subscriptions", 10_000, lambda size: _sub_unsub(size, b"", b"PUB a.b 0\r\n\r\n")),
    ),
    Job(
        "Subscribe to one subject, and hang up",
        *("subscriptions", 10_000, lambda size: _numbered(b"SUB a %d\r\n", range(size)) + PUB),
    ),
    Job("Join one queue group, and leave", "members", 10_000, lambda n: _sub_unsub(n, b"q")),
    Job("... with a message after each", "members", 10_000, lambda n: _sub_unsub(n, b"q", PUB)),
    Job("Replace each member, beside wildcards, likewise", "members", 10_000, _replaced),
    Job("A deep wildcard and a message, 200 times", "tokens", 200, _deep),
    Job("Wildcards that all match 20 messages", "wildcards", 5_000, _overlapping),
    Job("A message that arrives a byte at a time", "bytes", (1 << 20) // 10, _large, piece_bytes=1),
]


def _read_to_the_end(sock: socket.socket) -> None:
    tail = b""
    while chunk := sock.recv(1 << 20):
        if b"-ERR" in (received := tail + chunk):
            raise RunError(f"the broker sent {received[received.index(b'-ERR') :][:100]!r}")
        tail = received[-100:]
    if not tail.endswith(b"PONG\r\n"):
        raise RunError(f"the broker closed the connection after {tail!r}")


def measure_cpu_ns(job: Job, size: int, process: BrokerProcess, address: Address) -> int:
    """Measures until the connection ends, by when the broker has removed its subscriptions."""
    commands = job.commands(size) + b"PING\r\n"
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(1) as reader:
        sock = Connection(stack, address).socket
        sock.settimeout(JOB_TIMEOUT_S)
        before_ns, reading = process.settled_cpu_ns(), reader.submit(_read_to_the_end, sock)
        for at in range(0, len(commands), job.piece_bytes):
            sock.sendall(commands[at : at + job.piece_bytes])
        sock.shutdown(socket.SHUT_WR)
        reading.result()
        return process.settled_cpu_ns() - before_ns


def _table(title: str, texts: list[str], figures: list[str]) -> Table:
    columns = (Column(name, justify="right") for name in figures)
    return Table(*texts, *columns, title=title, title_justify="left", box=box.SIMPLE_HEAD)


def stuck_table(variants: list[Variant], seconds: float) -> Table:
    table = _table(
        f"Messages a second beside {STUCK} subscribers that stop reading, "
        f"whose max_pending comes to {STUCK * MAX_PENDING >> 20} MiB",
        ["Broker", "Over"],
        ["Alone", "Beside them", "Share", "Lost", "Cut off", "Peak MiB"],
    )
    spans = {f"{seconds:g} s": None, f"the first {2 * MAX_PENDING >> 20} MiB": 2 * MAX_PENDING}
    for variant in variants:
        for span, max_bytes in spans.items():
            alone, beside = (measure_throughput(variant, n, seconds, max_bytes) for n in (0, STUCK))
            table.add_row(
                *(variant.name, span, f"{alone.per_second:,.0f}", f"{beside.per_second:,.0f}"),
                f"{beside.per_second / alone.per_second:.1%}",
                *(f"{beside.lost:,}", str(beside.cut_off), f"{beside.peak_bytes / 2**20:.0f}"),
            )
    return table


def scaling_table(variant: Variant) -> Table:
    table = _table(
        "Subduct's CPU time. Linear cost gives a ratio of 10, and quadratic cost 100",
        ["Job", "Usual size"],
        ["ms", "ms at ten times", "Ratio"],
    )
    with started(variant) as ((_, process), address):
        for job in JOBS:
            repeats = range(REPEATS if job.piece_bytes > 1 else 1)
            usual, large = (
                min(measure_cpu_ns(job, size, process, address) for _ in repeats) / 1e6
                for size in (job.usual, 10 * job.usual)
            )
            figures = f"{usual:,.1f}", f"{large:,.1f}", f"{large / usual:.1f}"
            table.add_row(job.name, f"{job.usual:,} {job.unit}", *figures)
    return table


def main() -> None:
    parser = argparse.ArgumentParser(f"python -m {__spec__.name}", description=__doc__)
    parser.add_argument("--io", choices=["auto", "uring", "epoll"], default="auto")
    parser.add_argument("--seconds", type=float, default=4, help="of each run flat out")
    parser.add_argument("--only", choices=["stuck", "scaling"])
    options = parser.parse_args()
    subduct, console = Variant("Subduct", "subduct", "tcp", io=options.io), Console(width=110)
    try:
        if options.only != "scaling":
            reference = Variant("nats-server", "nats-server", "tcp")
            console.print(stuck_table([subduct, reference], options.seconds))
        if options.only != "stuck":
            console.print(scaling_table(subduct))
    except SubductError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
