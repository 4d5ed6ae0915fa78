"""`subduct capture`.

`subduct --help` loads this module, so the slow imports wait until the command runs.
"""

import argparse
import dataclasses
import math
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from subduct.cli.messaging.arguments import add_connect_flags, connect_arguments
from subduct.errors import SubductError
from subduct_experiments.plan import units

if TYPE_CHECKING:
    from subduct.client.protocol.settings import Settings

CONNECT_TIMEOUT_S = 5.0


def capture(argv: list[str]) -> int:
    """Record the traffic on a subject as a trace of Parquet files."""
    parser = argparse.ArgumentParser(prog="subduct capture", description=capture.__doc__)
    parser.add_argument("subject", metavar="SUBJECT", help="may have wildcards; '>' is everything")
    parser.add_argument(
        "--out", type=Path, required=True, metavar="DIR", help="a new or empty folder"
    )
    parser.add_argument("--count", type=_count, metavar="N", help="end after N messages")
    parser.add_argument(
        "--duration",
        type=_seconds,
        default=math.inf,
        metavar="T",
        help="end after a time, such as 30s or 5m (default: at Ctrl-C)",
    )
    parser.add_argument(
        "--payloads",
        action="store_true",
        help="also keep payloads and headers, in files that only you can read",
    )
    add_connect_flags(parser)
    options = parser.parse_intermixed_args(argv)
    if find_spec("pyarrow") is None:
        raise SubductError("pyarrow is missing: install Subduct with its extra `lab`")
    return _run(options)


def _run(options: argparse.Namespace) -> int:
    import asyncio
    import logging

    from subduct.client.protocol import operations, subjects
    from subduct_experiments.trace.recorder import Recorder
    from subduct_experiments.trace.session import Session
    from subduct_experiments.trace.writer import TraceWriter

    logging.basicConfig(format="%(message)s")
    pattern = operations.join_names(subjects.encode_pattern(options.subject), b"")
    settings = _settings(options)
    writer = TraceWriter(options.out, options.payloads)
    recorder = Recorder(writer, options.count)
    try:
        asyncio.run(Session(settings, pattern, recorder).run(options.duration))
    finally:
        if writer.files:
            late = f", {recorder.late_rows:,} with late times" if recorder.late_rows else ""
            print(f"Captured {writer.rows:,} message(s) in {options.out}{late}", file=sys.stderr)
    if recorder.gaps:
        raise SubductError(f"messages may be missing: the trace has {recorder.gaps} gap(s)")
    return 0


def _settings(options: argparse.Namespace) -> "Settings":
    from subduct.client.protocol.login import Login
    from subduct.client.protocol.servers import parse_urls
    from subduct.client.protocol.settings import Settings

    given = connect_arguments(options)
    return Settings(
        addresses=parse_urls(given["url"]),
        login=Login(**{each.name: given[each.name] for each in dataclasses.fields(Login)}),
        tls=given["tls"],
        datagram=False,
        name="subduct capture",
        echo=True,
        timeout_s=CONNECT_TIMEOUT_S,
        reconnect_s=given["reconnect"],
        ping_interval_s=given["ping_interval"],
        inbox_prefix="_INBOX",
        handshake_first=given["handshake_first"],
    )


def _count(text: str) -> int:
    count = units.COUNT.read(text)
    if not count or count.denominator != 1 or count > sys.maxsize:
        raise argparse.ArgumentTypeError(f"{text!r} is not {units.COUNT.noun} above 0")
    return int(count)


def _seconds(text: str) -> float:
    """A bare number counts seconds."""
    if not (time_ns := units.TIME_NS.read(text) or units.TIME_NS.read(f"{text}s")):
        raise argparse.ArgumentTypeError(f"{text!r} is not {units.TIME_NS.noun}, above 0")
    return float(time_ns / 10**9)
