"""The flags of ``subduct serve``, the keys of the file that they set, and their parser.

They are in Go's manner, which argparse cannot read: one dash or two, and -switch=false.
"""

import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import unquote

from subduct.config.keys.subduct_block import IO_ENGINES, TC_MODES, XDP_MODES
from subduct.config.syntax import addresses, values
from subduct.config.syntax.node import Node, if_safe, suggestion
from subduct.core.tuning import Tuning
from subduct.errors import SubductError
from subduct_kernel.layout import MODES, Capacity

MIN_PENDING_BYTES = 1024

_SWITCH_STATES = {"1": "true", "t": "true", "0": "false", "f": "false"}


class Flag(NamedTuple):
    names: str
    keys: str
    """The dotted paths of the keys that it sets. ``_store`` handles those with a !."""
    argument: str
    """The value's name in the help, or empty for a switch. A comma in it means a list."""
    help: str = ""
    repeats: bool = False
    """Whether each use of the flag adds to a list."""


def _switches(*, on: bool) -> str:
    return ", ".join(name for name, state in Tuning().switches.items() if state == on)


GROUPS = {
    "server": (
        Flag("a addr net", "host", "HOST", "address to listen on (0.0.0.0: all, with IPv6)"),
        Flag("p port", "port", "PORT", "TCP and UDP port; -1 picks a free one (4222)"),
        Flag("n name server_name", "server_name", "NAME", "server name in INFO"),
        Flag("c config", "!config", "FILE", "configuration file; flags override it"),
        Flag("t", "!check", "", "check the configuration and exit"),
        Flag("m http_port", "http_port", "PORT", "monitoring over HTTP"),
        Flag("ms https_port", "https_port", "PORT", "monitoring over HTTPS"),
        Flag("P pid", "pid_file", "FILE", "file for the process id"),
        Flag("ports_file_dir", "ports_file_dir", "DIR", "folder for a file that lists the ports"),
        Flag("client_advertise", "client_advertise", "HOST:PORT", "address that clients are told"),
        Flag("unix", "subduct.unix_socket", "PATH", "also listen on a Unix socket"),
        Flag("datagrams", "subduct.datagrams", "", "offer the datagram leg even with TLS"),
        Flag("no-datagrams", "!no_datagrams", "", "do not offer the datagram leg"),
        Flag("control", "subduct.control", "PATH", "control socket, for `subduct offload`"),
        Flag("run-as", "subduct.run_as", "USER", "give up root, once the ports are open"),
        Flag(
            "sl signal",
            "!signal",
            "SIGNAL[=PID]",
            "send reload, reopen, ldm, term, quit or stop to a daemon; PID may be a pid file",
        ),
        Flag("h help", "!help", "", "show this"),
        Flag("help_tls", "!help_tls", "", "list the cipher suites and curves"),
        Flag("v version", "!version", "", "show the version"),
    ),
    "logging": (
        Flag("D debug", "debug", "", "log each connection"),
        Flag("V VV trace", "trace", "", "log the protocol"),
        Flag("DV DVV", "debug trace", "", "both"),
        Flag("l log", "log_file", "FILE", "log to a file"),
        Flag("log_size_limit", "log_size_limit", "BYTES", "size at which the file is rotated"),
        Flag("T logtime", "logtime", "", "put the time on each line (true)"),
        Flag("logtime_utc", "logtime_utc", "", "give that time in UTC"),
        Flag("s syslog", "syslog", "", "log to syslog"),
        Flag("r remote_syslog", "remote_syslog", "URL", "log to syslog at udp://HOST:514"),
        Flag("max_traced_msg_len", "max_traced_msg_len", "BYTES", "how much of a payload -V logs"),
    ),
    "logins and TLS": (
        Flag("user", "authorization.user", "NAME", "user that clients must give"),
        Flag("pass", "authorization.password", "PASSWORD", "its password, or a bcrypt hash"),
        Flag("auth", "authorization.token", "TOKEN", "token that clients must give"),
        Flag("tls", "tls.enabled", "", "require TLS; --tls=false overrides the file"),
        Flag("tlscert", "tls.cert_file", "FILE", "the server's certificate"),
        Flag("tlskey", "tls.key_file", "FILE", "its private key"),
        Flag("tlsverify", "tls.verify", "", "require a certificate of each client"),
        Flag("tlscacert", "tls.ca_file", "FILE", "authority that signs those"),
    ),
    "monitoring from a browser": (
        Flag(
            "monitor-origin",
            "subduct.monitor_origins",
            "ORIGIN",
            "let the pages of this origin read monitoring, by CORS",
            repeats=True,
        ),
        Flag(
            "monitor-host",
            "subduct.monitor_hosts",
            "NAME",
            "a name by which monitoring is asked for",
            repeats=True,
        ),
        Flag("monitor-jsonp", "subduct.monitor_jsonp", "", "let every web page read it, by JSONP"),
    ),
    "cluster": (
        Flag("cluster cluster_listen", "!cluster", "URL", "where to listen for routes"),
        Flag("cluster_name", "cluster.name", "NAME", "the same on every node"),
        Flag("routes", "cluster.routes", "URL,URL", "nodes to connect to"),
        Flag("cluster_advertise", "cluster.advertise", "HOST:PORT", "address that nodes are told"),
        Flag("no_advertise", "cluster.no_advertise", "", "do not tell clients of other nodes"),
        Flag("connect_retries", "cluster.connect_retries", "N", "for a node that was discovered"),
    ),
    "I/O": (
        Flag("io", "subduct.io", "|".join(IO_ENGINES), "auto takes io_uring where it is allowed"),
        Flag("workers", "subduct.workers", "N", "threads that move messages (1)"),
        Flag("busy-poll", "subduct.busy_poll", "", "spin, not sleep; takes a core a worker"),
    ),
    "slow subscribers": (
        Flag("max-pending", "max_pending", "BYTES", "output that may wait for a client (64 MiB)"),
        Flag(
            "max-pending-total",
            "subduct.max_pending_total",
            "BYTES",
            "output that may wait for all clients together (a sixteenth of the memory)",
        ),
        Flag("write-deadline", "write_deadline", "SECONDS", "how long it may take nothing (10)"),
        Flag(
            "max-stall",
            "subduct.max_stall",
            "SECONDS",
            "publishers wait for a subscriber that reads 16 MiB within this time (10), "
            "and never for one that reads less than 4 MB/s",
        ),
    ),
    "tuning, for experiments": (
        Flag("with", "subduct.with", "NAME,...", f"switch on: {_switches(on=False)}", repeats=True),
        Flag(
            "without",
            "subduct.without",
            "NAME,...",
            f"switch off: {_switches(on=True)}",
            repeats=True,
        ),
    ),
    "kernel offload (needs root)": (
        Flag("offload", "subduct.offload", "|".join(MODES), "mode at start (off)"),
        Flag("iface", "subduct.interfaces", "IF", "where the clients are", repeats=True),
        Flag("cut-through", "subduct.cut_through", "", "deliver between TCP clients in the kernel"),
        Flag("xdp", "subduct.xdp", "|".join(XDP_MODES), "auto takes native where it works"),
        Flag("tc", "subduct.tc", "|".join(TC_MODES), "auto takes TCX where the kernel has it"),
        Flag(
            "bpf-source", "subduct.bpf_source", "DIR", "your own programs; see `subduct copy-bpf`"
        ),
        Flag(
            "max-fanout",
            "subduct.max_fanout",
            "N",
            f"datagram subscriptions to one subject that the kernel serves ({Capacity().fanout})",
        ),
    ),
}
UNLISTED = (  # The flags of features that Subduct lacks.
    Flag("js jetstream", "jetstream", ""),
    Flag("sd store_dir", "store_dir", "DIR"),
    Flag("profile", "prof_port", "PORT"),
)
ALL = (*(flag for group in GROUPS.values() for flag in group), *UNLISTED)
_BY_NAME = {name.replace("-", "_"): flag for flag in ALL for name in flag.names.split()}


def dashed(name: str) -> str:
    is_short = len(name) == 1 or name.isupper() or name in ("ms", "sl", "js", "sd")
    return f"-{name}" if is_short else f"--{name}"


def usage(epilog: str) -> str:
    lines = [
        "usage: subduct serve [FLAG ...]",
        "",
        "Run the broker. A flag takes one dash or two, and a switch is turned off by =false.",
        "BYTES is a number, or a size such as 64MB.",
    ]
    for title, group in GROUPS.items():
        lines += ["", f"{title}:"]
        for flag in group:
            head = f"  {', '.join(map(dashed, flag.names.split()))} {flag.argument}".rstrip()
            text = f"{flag.help}; may be repeated" if flag.repeats else flag.help
            body = textwrap.wrap(text, 62, break_on_hyphens=False)
            lines.append(f"{head:<38}{body.pop(0)}" if len(head) < 37 else head)
            lines += [" " * 38 + line for line in body]
    return "\n".join([*lines, "", textwrap.fill(epilog, 100)])


class UsageError(SubductError):
    """The flags are malformed. The command then exits with status 2, and not 1."""


@dataclass
class CommandLine:
    settings: dict[str, Node] = field(default_factory=dict)
    """The keys that the flags set, by their dotted main names."""
    commands: dict[str, str] = field(default_factory=dict)
    """Of config, check, signal, help, help_tls and version. A switch that is off is empty."""


def parse_command_line(arguments: list[str]) -> CommandLine:
    line = CommandLine()
    try:
        for flag, node in _split_flags(arguments):
            _check(flag, node)
            for key in flag.keys.split():
                _store(line, flag, key, node)
    except SubductError as error:
        raise UsageError(str(error)) from None
    return line


def _split_flags(arguments: list[str]) -> Iterator[tuple[Flag, Node]]:
    remaining, previous = iter(arguments), ""
    for argument in remaining:
        if argument == "--":
            continue
        if argument in ("help", "version"):
            argument = f"--{argument}"
        found = re.fullmatch(r"(--?([^=]+))(?:=(.*))?", argument, re.DOTALL)
        flag = _find_flag(found[1]) if found else None
        if found is None or flag is None:
            raise _not_a_flag(argument, previous)
        previous, value = found[1], found[3]
        if value is None:
            value = next(remaining, None) if flag.argument else "true"
        if value is None:
            raise SubductError(f"{previous} needs a value: {flag.argument}")
        if not flag.argument:
            value = _SWITCH_STATES.get(value.lower(), value)
        yield flag, Node(value, previous, is_flag=True)


def _find_flag(dashed: str) -> Flag | None:
    return _BY_NAME.get(dashed.removeprefix("-").removeprefix("-").replace("-", "_"))


def _not_a_flag(argument: str, previous: str) -> SubductError:
    name = argument.partition("=")[0]
    if name.startswith("-"):
        cure = suggestion(name.lstrip("-"), _BY_NAME, "--")
        if not cure and previous.lstrip("-") in ("pass", "auth"):
            return SubductError(f"an unknown flag follows {previous}: quote a value with spaces")
        return SubductError(f"unknown flag {if_safe(name, '')}{cure or ': --help lists them'}")
    if argument.lower() in ("true", "false") and previous:
        return SubductError(f"a switch takes its value after =, as in {previous}={argument}")
    if previous.lstrip("-") == "t":
        return SubductError("what follows -t is not a flag: a file needs -c")
    if (flag := _find_flag(previous)) and flag.repeats:
        return SubductError(f"what follows {previous} is not a flag: repeat it for each value")
    if previous:  # It may be the rest of a password.
        return SubductError(f"what follows {previous} is not a flag: quote a value with spaces")
    return SubductError(f"{if_safe(argument, 'the first argument')} is not a flag: a file needs -c")


def _check(flag: Flag, node: Node) -> None:
    """A malformed number or switch is a fault of usage, as it is to nats-server."""
    written = values.text(node)
    if not flag.argument:
        values.boolean(node)
    elif flag.argument == "SECONDS":
        if not values.seconds(node):
            raise node.is_not("a time from a millisecond to 100 years")
    elif flag.argument in ("PORT", "N"):
        if not re.fullmatch("-?[0-9]+", written):
            raise node.is_not("a whole number")
    elif flag.argument == "BYTES":
        if values.whole_number(node) is None:
            raise node.is_not("a number of bytes, or a size such as 64MB")
        if flag.keys == "max_pending":
            values.whole(MIN_PENDING_BYTES, values.MAX_PENDING_BYTES)(node)
    elif flag.argument not in ("FILE", "DIR", "PATH") and re.search("[\ud800-\udfff]", written):
        raise node.error("the value is not UTF-8")


def _store(line: CommandLine, flag: Flag, key: str, node: Node) -> None:
    written = values.text(node)
    if key == "!cluster":
        line.settings |= {
            f"cluster.{name}": Node(value, node.where, is_flag=True)
            for name, value in _cluster(node).items()
        }
    elif key == "!no_datagrams":
        state = str(not values.boolean(node))
        line.settings["subduct.datagrams"] = Node(state, node.where, is_flag=True)
    elif key.startswith("!"):
        line.commands[key[1:]] = written if flag.argument or values.boolean(node) else ""
    elif "," in flag.argument or flag.repeats:
        words = written.split(",") if "," in flag.argument else [written]
        items = [Node(word.strip(), node.where, is_flag=True) for word in words if word.strip()]
        if flag.repeats and key in line.settings:
            items = values.items(line.settings[key]) + items
        line.settings[key] = Node(items, node.where, is_flag=True)
    else:
        line.settings[key] = node


def _cluster(node: Node) -> dict[str, str]:
    written, example = values.text(node), f"nats://HOST:{addresses.ROUTE_PORT}"
    if not written:
        return {"port": "0"}
    wants_free_port = written.endswith(":-1")
    written = re.sub(r"(//|@)(?=:-?[0-9]+$)", rf"\g<1>{addresses.ANY_HOST}", written)
    parts = addresses.url(node, example, written.removesuffix(":-1"))
    if parts.port is None and not wants_free_port:
        raise node.error(f"the URL needs a port, as in {example}")
    if parts.username is not None and parts.password is None:
        raise node.error("the URL has a user, and needs a password too")
    return {
        "host": parts.hostname or "",
        "port": "-1" if wants_free_port else str(parts.port),
        "authorization.user": unquote(parts.username or ""),
        "authorization.password": unquote(parts.password or ""),
    }
