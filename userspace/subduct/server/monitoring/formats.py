"""Writes times, durations and numbers as nats-server does, and long pages in slices."""

import asyncio
import itertools
import json
import time
from collections.abc import AsyncIterator, Iterable
from datetime import UTC, datetime
from typing import Any, TypeVar

from subduct.server.base.server_info import ServerInfo

Page = dict[str, Any]
T = TypeVar("T")

SLICE_ITEMS = 256
TOKENS_AT_ONCE = 4096


async def slices(items: Iterable[T], size: int = SLICE_ITEMS) -> AsyncIterator[list[T]]:
    """Yields to the event loop after each slice, so that logins are not held up."""
    rest = iter(items)
    while part := list(itertools.islice(rest, size)):
        yield part
        await asyncio.sleep(0)


async def encode_json(page: Page, *, indent: int | None) -> list[bytes]:
    """Works in slices on the broker's loop, from which any other thread would keep the GIL."""
    separators = (",", ": " if indent else ":")
    tokens = json.JSONEncoder(indent=indent, separators=separators).iterencode(page)
    return ["".join(part).encode() async for part in slices(tokens, TOKENS_AT_ONCE)]


def rfc3339(epoch_s: float) -> str:
    return datetime.fromtimestamp(epoch_s, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def uptime(seconds: float) -> str:
    """Such as 1d0h3m20s."""
    left = max(int(seconds), 0)
    parts: list[str] = []
    for unit, size in ("y", 365 * 86400), ("d", 86400), ("h", 3600), ("m", 60), ("s", 1):
        count, left = divmod(left, size)
        if count or parts:
            parts.append(f"{count}{unit}")
    return "".join(parts) or "0s"


def rtt_text(seconds: float) -> str:
    """In the form of Go's ``time.ParseDuration``, or empty if it has not been measured."""
    if seconds <= 0:
        return ""
    if seconds < 1e-3:
        return f"{int(seconds * 1e6)}\N{MICRO SIGN}s"
    value, unit = (seconds * 1e3, "ms") if seconds < 1 else (seconds, "s")
    return f"{value:.3f}".rstrip("0").rstrip(".") + unit


def nanoseconds(seconds: float) -> int:
    return round(seconds * 1e9)


def go_number(number: float) -> float:
    """Go writes a whole number with no fraction."""
    return int(number) if number == int(number) else number


def page_header(server: ServerInfo) -> Page:
    return {"server_id": server.id, "now": rfc3339(time.time())}
