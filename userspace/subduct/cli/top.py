"""`subduct top`: its arguments, and the loop of its full-screen view."""

import argparse
import contextlib
import os
import select
import signal
import sys
import termios
import time
import tty
from collections.abc import Iterator

from rich.console import Console, Group
from rich.live import Live

from subduct.cli.dashboard.sample import SORTS, Sample, take_sample
from subduct.cli.dashboard.screen import UNBOUNDED_WIDTH, line, render
from subduct.cli.dashboard.sources import ControlSource, HttpSource, Source, monitoring_url
from subduct.errors import SubductError

DELAY_RANGE_S = 0.01, 3600
STDIN = 0
SORT_KEY_STEPS = {ord("s"): 1, ord("S"): -1}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "subduct top",
        description=top.__doc__,
        epilog="With none of -s, -m and -ms it asks the local daemon's control socket. "
        "Keys: s and S change the order, q quits.",
    )
    add = parser.add_argument
    add("-s", dest="server", metavar="HOST|URL", help="the broker's host, or its monitoring URL")
    ports = parser.add_mutually_exclusive_group()
    ports.add_argument("-m", dest="port", type=int, help="its monitoring port (default: 8222)")
    ports.add_argument("-ms", dest="https_port", type=int, metavar="PORT", help="or its HTTPS one")
    add("--cacert", "-cacert", metavar="FILE", help="the authority that signed its certificate")
    add("-k", dest="insecure", action="store_true", help="accept any certificate")
    add("--control", metavar="PATH", help="the daemon's control socket (default: the only one)")
    add("-n", dest="limit", type=int, default=1024, metavar="N", help="most connections to list")
    add("-d", dest="delay_s", type=float, default=1, metavar="SECONDS", help="between samples")
    add("--sort", "-sort", choices=SORTS, default="cid", metavar="KEY", help=", ".join(SORTS))
    add("--once", action="store_true", help="print one report (the default without a terminal)")
    return parser


def _source(parser: argparse.ArgumentParser, flags: argparse.Namespace) -> Source:
    if flags.server is None and flags.port is None and flags.https_port is None:
        return ControlSource(flags.control)
    if flags.control:
        parser.error("give --control, or a monitoring address, but not both")
    url = monitoring_url(flags.server, flags.port, flags.https_port)
    return HttpSource(url, flags.cacert, insecure=flags.insecure)


def top(argv: list[str]) -> int:
    """Watch a broker's rates, connections, messages per syscall and the kernel's share."""
    parser = _parser()
    flags = parser.parse_args(argv)
    if not DELAY_RANGE_S[0] <= flags.delay_s <= DELAY_RANGE_S[1]:
        parser.error(f"-d must be from {DELAY_RANGE_S[0]} to {DELAY_RANGE_S[1]} seconds")
    if flags.limit < 1:
        parser.error("-n must be 1 or more")
    source, console = _source(parser, flags), Console()
    first = take_sample(source, flags.sort, flags.limit)
    if sys.stdout.isatty() and not (flags.once or console.is_dumb_terminal):
        _run_full_screen(console, source, first, flags.limit, flags.delay_s)
        return 0
    time.sleep(flags.delay_s)
    plain = Console(width=UNBOUNDED_WIDTH, height=1, color_system=None)
    with plain.capture() as report:
        plain.print(render(first, take_sample(source, flags.sort, flags.limit), plain.width))
    text = "\n".join(line.rstrip() for line in report.get().splitlines())
    print(text.encode(plain.encoding, "backslashreplace").decode(plain.encoding))
    return 0


@contextlib.contextmanager
def _keyboard() -> Iterator[list[int]]:
    """Gives the descriptors on which keys arrive, unechoed and without waiting for a line."""
    if not os.isatty(STDIN):
        yield []
        return
    before = termios.tcgetattr(STDIN)
    tty.setcbreak(STDIN)
    try:
        yield [STDIN]
    finally:
        with contextlib.suppress(termios.error):  # The terminal has gone.
            termios.tcsetattr(STDIN, termios.TCSAFLUSH, before)


def _next_sort(keyboard: list[int], sort: str, delay_s: float) -> str | None:
    """Waits out the delay, or until a key changes the sort order. Returns None to quit."""
    deadline = time.monotonic() + delay_s
    while select.select(keyboard, [], [], max(deadline - time.monotonic(), 0))[0]:
        try:
            keys = os.read(STDIN, 64)
        except OSError:
            return None
        if not keys or b"q" in keys:
            return None
        if step := sum(SORT_KEY_STEPS.get(key, 0) for key in keys):
            return SORTS[(SORTS.index(sort) + step) % len(SORTS)]
    return sort


def _run_full_screen(
    console: Console, source: Source, now: Sample, limit: int, delay_s: float
) -> None:
    # SystemExit unwinds the blocks below, which restore the terminal.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    before: Sample | None = None
    sort, failure = now.sort, ""
    with _keyboard() as keyboard, Live(console=console, screen=True, auto_refresh=False) as live:
        while True:
            if failure:
                banner, before = line(f"retrying: {failure}", "bold red"), None
            else:
                banner = line(f"sorted by {now.sort}  (s, S: change the order; q: quit)", "dim")
            live.update(Group(banner, render(before, now, console.width)), refresh=True)
            if not (chosen := _next_sort(keyboard, sort, delay_s)):
                return
            sort, failure = chosen, ""
            try:
                before, now = now, take_sample(source, sort, min(limit, console.height))
            except SubductError as error:
                failure = str(error)
