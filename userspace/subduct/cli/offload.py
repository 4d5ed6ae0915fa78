"""`subduct offload`: sets or shows the offload mode through the daemon's control socket."""

import argparse
import json
from collections.abc import Iterator
from typing import Any

from subduct.control import Control
from subduct_kernel.layout import MODES

MODES_HELP = (
    "Modes: off routes everything in userspace; filter has XDP drop frames that nobody wants; xdp "
    "also forwards to a single receiver; tc drops, forwards and fans out; full is XDP, then TC."
)


def _format_counts(counters: dict[str, Any]) -> str:
    shown = [
        f"{name.replace('_', ' ')} {count:,}"
        for name, count in counters.items()
        if isinstance(count, int) and count
    ]
    return ", ".join(shown) or "none"


def _format_batching(counters: dict[str, Any]) -> str:
    shown = [
        f"{counters[messages] / counters[calls]:,.1f} a {calls.removesuffix('s')}"
        for messages, calls in (("messages_in", "reads"), ("messages_out", "writes"))
        if counters[messages] and counters[calls]
    ]
    return ", ".join(shown) or "none"


def _format_interface(interface: dict[str, Any]) -> str:
    hooks = {hook: f"{hook.upper()} {how}" for hook in ("xdp", "tc") if (how := interface[hook])}
    if interface.get("xdp_idle"):
        hooks["xdp"] += " (idle: it passes everything)"
    if "cut_through" in interface:
        hooks["cut_through"] = "cut-through"
    master = f", through its master {interface['master']}" if "master" in interface else ""
    return f"{interface['name']}{master}: {', '.join(hooks.values()) or 'nothing attached'}"


def _status_rows(status: dict[str, Any]) -> Iterator[tuple[str, str]]:
    yield "mode", status["mode"] + ", with cut-through" * status["cut_through"]
    for interface in status["interfaces"]:
        yield "interface", _format_interface(interface)
        if why := interface.get("why_generic"):
            yield "", f"XDP is not native, since {why}"
    yield "clients", _format_counts({key: status[key] for key in ("connections", "subscriptions")})
    yield "kernel deliveries", f"{status['kernel_deliveries']:,}"
    if kernel := status.get("kernel"):
        changing = "" if status["settled"] else " (changing)"
        yield "table", _format_counts(status["table"]) + changing
        yield "kernel hits", f"{kernel.pop('hits'):,}"
        if unseen := kernel.pop("unseen_frames", 0):
            yield "unseen frames", f"{unseen:,} reached userspace that the programs never saw"
        yield "kernel served", _format_counts(kernel)
        yield "kernel drops", _format_counts(kernel["drops"])
        yield "kernel fallbacks", _format_counts(kernel["fallbacks"])
        if early := kernel.get("cut_through"):
            yield "cut through", _format_counts(early)
            yield "not cut through", _format_counts(early["fallbacks"])
    yield f"userspace ({status['io']})", _format_counts(status["userspace"])
    yield "messages per call", _format_batching(status["userspace"])
    yield "userspace drops", _format_counts(status["userspace"]["drops"])


def offload(argv: list[str]) -> int:
    """Switch the offload mode of a running broker, show its status, or explain a subject."""
    parser = argparse.ArgumentParser(
        "subduct offload", description=offload.__doc__, epilog=MODES_HELP
    )
    parser.add_argument("action", choices=[*MODES, "status", "explain"])
    parser.add_argument("subject", nargs="?", help="the subject to explain")
    parser.add_argument(
        "--account", default="$G", metavar="NAME", help="the subject's account (%(default)s)"
    )
    parser.add_argument(
        "--detach",
        action="store_true",
        help="detach a native XDP program that the mode does not need, which may reset the NIC",
    )
    parser.add_argument(
        "--cut-through",
        action=argparse.BooleanOptionalAction,
        help="deliver between TCP clients in the kernel, in modes tc and full (default: as before)",
    )
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument(
        "--control", metavar="PATH", help="the daemon's control socket (default: the only one)"
    )
    flags = parser.parse_intermixed_args(argv)
    if (flags.action == "explain") != (flags.subject is not None):
        parser.error("explain takes a subject, and no other action does")
    if flags.detach and flags.action not in MODES:
        parser.error("--detach goes with a mode, as in `subduct offload off --detach`")
    if flags.cut_through is not None and flags.action not in MODES:
        parser.error("--cut-through goes with a mode, as in `subduct offload tc --cut-through`")
    control = Control(flags.control)
    if flags.action == "explain":
        result = control.explain(flags.subject, flags.account)
    elif flags.action == "status":
        result = control.status()
    else:
        result = control.set_offload(
            flags.action, detach=flags.detach, cut_through=flags.cut_through
        )
    if flags.json:
        print(json.dumps(result, indent=2))
        return 0
    explanation = (row for row in result.items() if row[1])
    for label, value in explanation if flags.subject else _status_rows(result):
        print(f"{label:<19}{value}")
    return 0
