"""Writes times, durations and numbers as nats-server does."""

import time
from datetime import UTC, datetime
from typing import Any

from subduct.server.base.server_info import ServerInfo

Page = dict[str, Any]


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
