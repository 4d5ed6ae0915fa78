"""The flags of ``subduct serve``, and the keys of the file that they set."""

from typing import NamedTuple

from subduct.config.keys.subduct_block import IO_ENGINES, TC_MODES, XDP_MODES
from subduct.core.tuning import Tuning
from subduct_kernel.layout import MODES, Capacity


class Flag(NamedTuple):
    names: str
    keys: str
    """The dotted paths of the keys that it sets. ``command_line`` handles those with a !."""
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
        Flag("iface", "subduct.interfaces", "IF", "where datagram clients are", repeats=True),
        Flag("xdp", "subduct.xdp", "|".join(XDP_MODES), "auto takes native where it works"),
        Flag("tc", "subduct.tc", "|".join(TC_MODES), "auto takes TCX where the kernel has it"),
        Flag(
            "max-fanout",
            "subduct.max_fanout",
            "N",
            f"datagram subscriptions to one subject that the kernel serves ({Capacity().fanout})",
        ),
    ),
}
REFUSED = (
    Flag("js jetstream", "jetstream", ""),
    Flag("sd store_dir", "store_dir", "DIR"),
    Flag("profile", "prof_port", "PORT"),
)
ALL = (*(flag for group in GROUPS.values() for flag in group), *REFUSED)


def dashed(name: str) -> str:
    is_short = len(name) == 1 or name.isupper() or name in ("ms", "sl", "js", "sd")
    return f"-{name}" if is_short else f"--{name}"


def usage(epilog: str) -> str:
    import textwrap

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
