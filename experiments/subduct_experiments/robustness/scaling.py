"""The broker's CPU time for one job at its usual size, and at ten times that."""

import contextlib
import socket
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from subduct_experiments.errors import RunError
from subduct_experiments.generator.handshakes import Connection
from subduct_experiments.generator.wiring import Address
from subduct_experiments.system.process import BrokerProcess

PUB = b"PUB a 0\r\n\r\n"
TIMEOUT_S = 120.0


class Job(NamedTuple):
    name: str
    unit: str
    usual: int
    script: Callable[[int], bytes]
    piece_bytes: int = 1 << 20


def _each(template: bytes, numbers: Iterable[int]) -> bytes:
    return b"".join(template % number for number in numbers)


def _come_and_go(size: int, queue: bytes = b"", between: bytes = b"") -> bytes:
    coming = _each(b"SUB a %b %%d\r\n%b" % (queue, between), range(size))
    return coming + _each(b"UNSUB %d\r\n" + between, range(size))


def _in_twenty_steps(size: int) -> bytes:
    """A message to plain subscriptions costs a delivery for each, so their number is fixed."""
    lines = _come_and_go(size).splitlines(keepends=True)
    step = len(lines) // 20
    return b"".join(b"".join(lines[at : at + step]) + PUB for at in range(0, len(lines), step))


def _replaced(size: int) -> bytes:
    turns = (b"SUB a q %d\r\nUNSUB %d\r\n%b" % (size + n, n, PUB) for n in range(size))
    others = b"SUB > all\r\nSUB * q star\r\nSUB a other one\r\n"
    return others + _each(b"SUB a q %d\r\n", range(size)) + b"".join(turns)


def _deep(tokens: int) -> bytes:
    pattern, subject = (b".".join([token] * tokens) for token in (b"*", b"a"))
    return b"SUB %b 1\r\nPUB %b 0\r\n\r\nUNSUB 1\r\n" % (pattern, subject) * 200


def _overlapping(count: int) -> bytes:
    shapes = (".".join(f"{n:016b}").replace("0", "a").replace("1", "*") for n in range(count))
    wishes = (b"SUB %b %d\r\n" % (shape.encode(), sid) for sid, shape in enumerate(shapes))
    return b"".join(wishes) + b"PUB %b 0\r\n\r\n" % b".".join([b"a"] * 16) * 20


def _large(size: int) -> bytes:
    return b"SUB a 1\r\nPUB a %d\r\n%b\r\n" % (size, bytes(size))


JOBS = [
    Job("Subscribe to one subject, and unsubscribe", "subscriptions", 10_000, _come_and_go),
    Job("... with 20 messages in between", "subscriptions", 10_000, _in_twenty_steps),
    Job(
        "... with a message to another subject after each",
        *("subscriptions", 10_000, lambda size: _come_and_go(size, b"", b"PUB a.b 0\r\n\r\n")),
    ),
    Job(
        "Subscribe to one subject, and hang up",
        *("subscriptions", 10_000, lambda size: _each(b"SUB a %d\r\n", range(size)) + PUB),
    ),
    Job("Join one queue group, and leave", "members", 10_000, lambda n: _come_and_go(n, b"q")),
    Job("... with a message after each", "members", 10_000, lambda n: _come_and_go(n, b"q", PUB)),
    Job("Replace each member, beside wildcards, likewise", "members", 10_000, _replaced),
    Job("A deep wildcard and a message, 200 times", "tokens", 200, _deep),
    Job("Wildcards that all match 20 messages", "wildcards", 5_000, _overlapping),
    Job("A message that arrives a byte at a time", "bytes", (1 << 20) // 10, _large, piece_bytes=1),
]


def _read_to_the_end(sock: socket.socket) -> None:
    tail = b""
    while chunk := sock.recv(1 << 20):
        if b"-ERR" in (heard := tail + chunk):
            raise RunError(f"the broker sent {heard[heard.index(b'-ERR') :][:100]!r}")
        tail = heard[-100:]
    if not tail.endswith(b"PONG\r\n"):
        raise RunError(f"the broker closed the connection after {tail!r}")


def measure_cpu_ns(job: Job, size: int, process: BrokerProcess, address: Address) -> int:
    """Up to the end of the connection, by when the broker has removed its subscriptions."""
    script = job.script(size) + b"PING\r\n"
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(1) as reader:
        sock = Connection(stack, address).socket
        sock.settimeout(TIMEOUT_S)
        before_ns, reading = process.cpu_ns(), reader.submit(_read_to_the_end, sock)
        for at in range(0, len(script), job.piece_bytes):
            sock.sendall(script[at : at + job.piece_bytes])
        sock.shutdown(socket.SHUT_WR)
        reading.result()
        return process.cpu_ns() - before_ns
