"""Lays out the latest sample, with rates since the one before. No text is read as rich markup."""

from collections.abc import Mapping

from rich.cells import cell_len
from rich.console import Group
from rich.text import Text

from subduct.cli.dashboard.sample import Connection, Counts, Sample, deltas, rates

UNBOUNDED_WIDTH = 1000
UNKNOWN = "-"
MAX_CELL_WIDTH, MAX_NAME_WIDTH_ON_SCREEN = 120, 24
GAP = "  "
COLUMNS = (
    *("CID", "HOST", "NAME", "ACCOUNT", "SUBS", "PENDING", "TO/S", "FROM/S"),
    *("MSGS_TO", "MSGS_FROM", "BYTES_TO", "BYTES_FROM", "IDLE", "UPTIME", "CLIENT"),
)
LEFT_ALIGNED = {"HOST", "NAME", "ACCOUNT", "CLIENT"}


def printable(text: str) -> str:
    """Escapes the control characters that a terminal would obey rather than show."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def line(text: str, style: str = "") -> Text:
    return Text(printable(text), style, no_wrap=True, overflow="ellipsis")


def _scaled(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    if value < 9999.5:
        return f"{value:.0f}" if value >= 10 or value == int(value) else f"{value:.1f}"
    for prefix in "kMGT":
        if (value := value / 1000) < 999.95:
            return f"{value:.1f}{prefix}"
    return f"{value / 1000:.1f}P"


def per_syscall(work: Counts) -> str:
    if "syscalls" not in work or not (work["deliveries"] or work["syscalls"]):
        return UNKNOWN
    return _scaled(work["deliveries"] / work["syscalls"]) if work["syscalls"] else "no syscalls"


def kernel_share(work: Counts) -> str:
    return f"{work['kernel'] / work['deliveries']:.1%}" if work.get("deliveries") else UNKNOWN


def _summary(now: Sample, speeds: Mapping[str, float], recent: Counts) -> list[Text]:
    state = (f"{name.replace('_', ' ')} {count:,}" for name, count in now.state.items())
    lines = [GAP.join(state), f"cpu {now.cpu:.1f}%  memory {_scaled(now.memory_bytes)}B"]
    if now.mode:
        lines[-1] += f"  offload {now.mode}"
    for way in "in", "out":
        messages, size = f"{way}_msgs", f"{way}_bytes"
        lines.append(
            f"{way:<4}{_scaled(speeds.get(messages)):>7} msgs/s {_scaled(speeds.get(size)):>7} B/s"
            f"   total {now.traffic[messages]:,} msgs, {_scaled(now.traffic[size])} B"
        )
    for label, figure in ("messages per syscall", per_syscall), ("kernel's share", kernel_share):
        lines.append(f"{label:<21}{figure(recent):<12}since the start {figure(now.work)}")
    return [line(now.title, "bold"), *map(line, lines)]


def _cells(each: Connection, speeds: Mapping[str, float], max_width: int) -> list[str]:
    def shortened(text: str) -> str:
        shown = printable(text[: max_width + 1]) or UNKNOWN
        return shown if len(shown) <= max_width else shown[: max_width - 3] + "..."

    return [
        str(each.cid),
        printable(each.host),
        shortened(each.name),
        shortened(each.account),
        *map(_scaled, (each.subscriptions, each.pending_bytes)),
        *(_scaled(speeds.get(name)) for name in ("out_msgs", "in_msgs")),
        *(_scaled(each.traffic[name]) for name in ("out_msgs", "in_msgs", "out_bytes", "in_bytes")),
        *map(printable, (each.idle, each.uptime)),
        shortened(each.library),
    ]


def _table(rows: list[list[str]], width: int) -> list[Text]:
    """Drops whole columns from the right until the rest fit: half a number would mislead."""
    padded: list[list[str]] = []
    for name, *cells in zip(COLUMNS, *rows, strict=True):
        if name == "ACCOUNT" and set(cells) <= {UNKNOWN}:
            continue
        size = max(map(cell_len, [name, *cells]))
        if (width := width - size - len(GAP) * bool(padded)) < 0:
            break
        spaces = ((cell, " " * (size - cell_len(cell))) for cell in (name, *cells))
        padded.append([cell + gap if name in LEFT_ALIGNED else gap + cell for cell, gap in spaces])
    lines = [GAP.join(row) for row in zip(*padded, strict=True)]
    return [line(text, "" if index else "reverse") for index, text in enumerate(lines)]


def render(before: Sample | None, now: Sample, width: int) -> Group:
    if before and before.server_id != now.server_id:
        before = None
    elapsed_s = now.taken_s - before.taken_s if before else 0
    earlier = {each.cid: each.traffic for each in before.connections} if before else {}
    max_width = MAX_CELL_WIDTH if width >= UNBOUNDED_WIDTH else MAX_NAME_WIDTH_ON_SCREEN
    rows = [
        _cells(each, rates(earlier.get(each.cid), each.traffic, elapsed_s), max_width)
        for each in now.connections
    ]
    speeds = rates(before.traffic if before else None, now.traffic, elapsed_s)
    recent = deltas(before.work if before else None, now.work)
    return Group(*_summary(now, speeds, recent), line(""), *_table(rows, width))
