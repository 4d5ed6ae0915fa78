"""Prints what offload costs to start, and how much stays in the kernel in a real subject space."""

import argparse
import collections
import contextlib
import itertools
import math
import multiprocessing
import os
import random
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

from rich import box
from rich.console import Console
from rich.table import Table

from subduct.control import Control
from subduct.errors import SubductError
from subduct.frame import MAX_BYTES, Frame, Kind
from subduct_experiments.errors import RunError
from subduct_experiments.generator.pacing.background import IDLE_SUBJECTS, subscribe_many
from subduct_experiments.generator.transports.connection import Connection, Session, open_session
from subduct_experiments.plan.hosts import Address
from subduct_experiments.system.process import BrokerProcess, module_command
from subduct_experiments.testbed.link import Link
from subduct_experiments.testbed.topology import INTERFACE, Testbed, back_to_back

PORT, START_TIMEOUT_S = 4222, 60
INBOXES_PER_WRITE, LIVE_INBOXES = 100, 5000
PROBE_GAP_S, MIN_SECONDS = 0.0002, 0.1

Figures = dict[str, float]


class Broker(NamedTuple):
    process: BrokerProcess
    control: Control
    address: Address
    start_s: float
    clients: contextlib.ExitStack

    def connect(self, leg: str) -> Connection:
        if leg == "TCP":
            return Connection(self.clients, self.address)
        return open_session(self.clients, self.address)[0]

    def kernels_share(self, send: Callable[[], int]) -> float:
        """The percentage of the frames, counted by ``send``, that the kernel did not pass up."""
        before = self.control.status()["kernel"]["hits"]
        sent = send()
        return 100 * int(self.control.status()["kernel"]["hits"] - before) / sent


@contextlib.contextmanager
def started(
    testbed: Testbed,
    mode: str,
    environment: Mapping[str, str] | None = None,
    *,
    is_free: bool = False,
) -> Iterator[Broker]:
    """The broker has the second CPU, or all. Within the block, this is a client on the first."""
    cpus, host = sorted(os.sched_getaffinity(0)), testbed.broker
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="subduct-")))
        flags = f"serve -a {host.address} -p {PORT} --iface {INTERFACE} --offload {mode}".split()
        command = [*module_command("subduct"), *flags, "--control", str(folder / "control")]
        with host.namespace.entered():
            process = BrokerProcess(command, cpus if is_free else cpus[1:2], folder, environment)
        stack.callback(process.close)
        os.sched_setaffinity(0, cpus[:1])
        stack.callback(os.sched_setaffinity, 0, cpus)
        process.wait_until_ready(b"Server is ready", START_TIMEOUT_S)
        start_s = (time.monotonic_ns() - process.started_ns) / 1e9
        stack.enter_context(testbed.clients[0].namespace.entered())
        yield Broker(process, Control(folder / "control"), (host.address, PORT), start_s, stack)


def measure_start(testbed: Testbed, mode: str, *, is_first: bool = False) -> Figures:
    with (
        tempfile.TemporaryDirectory(prefix="subduct-") as empty,
        started(
            testbed, mode, {"SUBDUCT_CACHE": empty} if is_first else None, is_free=True
        ) as broker,
    ):
        return {"s": broker.start_s, "MB": broker.process.resident_bytes() / 1e6}


def measure_switch(testbed: Testbed, leg: str, subscriptions: int) -> Figures:
    """The time includes loading the programs, and the memory includes the table's."""
    with started(testbed, "off") as broker:
        subscribe_many(broker.connect(leg), IDLE_SUBJECTS, subscriptions)
        before, began = broker.process.resident_bytes(), time.monotonic()
        status = broker.control.set_offload("full")
        took_s = time.monotonic() - began
        if not status["settled"] or status["table"]["entries"] != subscriptions:
            raise RunError(f"the table is incomplete: {status['table']}")
        return {"s": took_s, "MB more": (broker.process.resident_bytes() - before) / 1e6}


def _publish(session: Session, subject: bytes, reply: bytes = b"") -> None:
    frame = Frame(Kind.PUB, 0, session.publisher, session.secret, subject, reply, [b"x"])
    session.socket.send(frame.encode())


def _publish_paced(session: Session, subjects: Iterable[bytes], seconds: float) -> int:
    sent, end = 0, time.monotonic() + seconds
    for subject in itertools.takewhile(lambda _: time.monotonic() < end, subjects):
        _publish(session, subject)
        sent += 1
        time.sleep(PROBE_GAP_S)
    session.exchange(Kind.PING, 0, Kind.PONG)
    return sent


def measure_inner_wildcard(testbed: Testbed, seconds: float) -> Figures:
    symbols = [b"md.%d.S%04d" % (venue, n) for n in range(1, 10_000) for venue in range(10)]
    weights = [1 / rank for rank in range(1, len(symbols) + 1)]
    subjects = random.Random(0).choices(symbols, weights, k=int(seconds / PROBE_GAP_S))
    with started(testbed, "full") as broker:
        broker.connect("datagram").subscribe(b"md.*.S0001", 1)
        _, publisher = open_session(broker.clients, broker.address)
        return {"%": broker.kernels_share(lambda: _publish_paced(publisher, subjects, seconds))}


def _churn(connection: Connection, rate: float) -> None:
    """Makes an inbox for each request, and ends it a little later, until the process is ended."""
    began, first_sid = time.monotonic(), 1 << 24
    for made in itertools.count(0, INBOXES_PER_WRITE):
        time.sleep(max(0, began + made / rate - time.monotonic()))
        sids = range(first_sid + made, first_sid + made + INBOXES_PER_WRITE)
        line = b"SUB _INBOX.%022d %d\r\nUNSUB %d\r\n"
        connection.socket.sendall(b"".join(line % (sid, sid, sid - LIVE_INBOXES) for sid in sids))


@contextlib.contextmanager
def _churning(connection: Connection, rate: float) -> Iterator[None]:
    child = multiprocessing.get_context("fork").Process(target=_churn, args=(connection, rate))
    child.start()
    try:
        yield
        if not child.is_alive():
            raise RunError("the client that makes the inboxes has failed: see its error above")
    finally:
        child.kill()
        child.join()


def _subscriptions_made(broker: Broker) -> int:
    return int(broker.control.page("subsz")["num_inserts"])


def measure_churn(testbed: Testbed, leg: str, rate: float, seconds: float) -> Figures:
    with started(testbed, "full") as broker:
        broker.connect("datagram").subscribe(b"md.eq.acme", 1)
        _, publisher = open_session(broker.clients, broker.address)
        subjects = itertools.repeat(b"md.eq.acme")
        with _churning(broker.connect(leg), rate):
            before, began = _subscriptions_made(broker), time.monotonic()
            share = broker.kernels_share(lambda: _publish_paced(publisher, subjects, seconds))
            made = _subscriptions_made(broker) - before
        return {"%": share, "inboxes/s": made / (time.monotonic() - began)}


def measure_counted_requests(testbed: Testbed, seconds: float) -> Figures:
    """Each request has a SUB and an UNSUB with a count, and goes by TCP so as to follow them."""
    with started(testbed, "full") as broker:
        (service, replier), (caller, requester) = (
            open_session(broker.clients, broker.address) for _ in range(2)
        )
        service.subscribe(b"time", 1)

        def request_again_and_again() -> int:
            sid, end = 0, time.monotonic() + seconds
            while time.monotonic() < end:
                sid += 1
                line = b"SUB _INBOX.%022d %d\r\nUNSUB %d 1\r\nPUB time _INBOX.%022d 0\r\n\r\n"
                caller.socket.sendall(line % ((sid,) * 4))
                _publish(replier, Frame.decode(replier.socket.recv(MAX_BYTES)).reply)
                requester.socket.recv(MAX_BYTES)
            return sid

        return {"%": broker.kernels_share(request_again_and_again)}


def measure_logins(testbed: Testbed, mode: str, subscriptions: int, seconds: float) -> Figures:
    """A login needs Python, so it waits for any pause of the garbage collector."""
    with started(testbed, mode) as broker:
        subscribe_many(broker.connect("datagram"), IDLE_SUBJECTS, subscriptions)
        times_ms, end = [], time.monotonic() + seconds
        with _churning(broker.connect("datagram"), 50_000):
            while (began := time.monotonic()) < end:
                with contextlib.ExitStack() as client:
                    Connection(client, broker.address)
                    times_ms.append((time.monotonic() - began) * 1000)
        return {"ms at most": max(times_ms), "logins": len(times_ms)}


def cases(size: int, seconds: float) -> dict[str, Callable[[Testbed], Figures]]:
    found: dict[str, Callable[[Testbed], Figures]] = {
        "Start, offload off": partial(measure_start, mode="off"),
        "Start, full, the host's first": partial(measure_start, mode="full", is_first=True),
        "Start, full": partial(measure_start, mode="full"),
        "md.*.S0001 under Zipf traffic": partial(measure_inner_wildcard, seconds=seconds),
        "Replies to UNSUB counts": partial(measure_counted_requests, seconds=seconds),
    }
    for leg in "TCP", "datagram":
        for count in size, 10 * size:
            name = f"Off to full among {count:,} {leg} subscriptions"
            found[name] = partial(measure_switch, leg=leg, subscriptions=count)
        for pace, rate in ("50,000/s", 50_000), ("flat out", math.inf):
            name = f"A subject beside {leg} inboxes, {pace}"
            found[name] = partial(measure_churn, leg=leg, rate=rate, seconds=seconds)
    for mode in "off", "full":
        name = f"A login among {size // 2:,} subscriptions and churn, {mode}"
        found[name] = partial(measure_logins, mode=mode, subscriptions=size // 2, seconds=seconds)
    return found


def _summary(runs: list[Figures]) -> Iterator[str]:
    for unit in runs[0]:
        values = [run[unit] for run in runs]
        form = "{:,.0f}" if max(values) > 100 else "{:.2f}"
        median, least, most = (form.format(of(values)) for of in (statistics.median, min, max))
        yield f"{median} {unit} ({least} to {most})"


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        f"python -m {__spec__.name}", description=__doc__, epilog="It needs root and two CPUs."
    )
    add = parser.add_argument
    add("--repeats", type=int, default=3, metavar="N", help="runs of each row (%(default)s)")
    add("--seconds", type=float, default=3, metavar="S", help="of traffic in a run (%(default)s)")
    add(
        "--subscriptions",
        type=int,
        default=200_000,
        metavar="N",
        help="a switch of mode is among N and 10 N, and a login among N / 2 (%(default)s)",
    )
    add("--only", default="", metavar="REGEX", help="measure only the rows whose names match")
    options = parser.parse_args()
    for name, least in ("repeats", 1), ("seconds", MIN_SECONDS), ("subscriptions", 1):
        if not least <= getattr(options, name) < math.inf:
            parser.error(f"--{name} needs a finite number of at least {least}")
    try:
        pattern = re.compile(options.only)
    except re.error as error:
        parser.error(f"--only needs a regular expression: {error}")
    names = cases(options.subscriptions, options.seconds)
    options.rows = {name: measure for name, measure in names.items() if pattern.search(name)}
    if not options.rows:
        parser.error("--only matches none of these rows:\n  " + "\n  ".join(names))
    return options


def main() -> None:
    options, cpus = _parse_arguments(), sorted(os.sched_getaffinity(0))
    results = collections.defaultdict(list)
    try:
        if len(cpus) < 2:
            raise RunError("this needs two CPUs")
        with back_to_back(Link((cpus[1],), (cpus[0],))) as testbed:
            measure_start(testbed, "full")  # Fills the cache.
            runs_to_do = [*options.rows] * options.repeats
            for number, name in enumerate(runs_to_do, 1):
                print(f"{number}/{len(runs_to_do)}  {name}", file=sys.stderr)
                results[name].append(options.rows[name](testbed))
    except SubductError as error:
        sys.exit(str(error))
    table = Table("Each % is the kernel's share", "Median (range)", "", box=box.SIMPLE)
    for name, runs in results.items():
        table.add_row(name, *_summary(runs))
    Console(width=140).print(table)


if __name__ == "__main__":
    main()
