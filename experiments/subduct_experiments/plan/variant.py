"""Variants, which are brokers with their settings, and how a [variants.NAME] table is read."""

import dataclasses
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from subduct.core.tuning import SWITCHES, Tuning
from subduct.errors import SubductError
from subduct.trusted_paths import trusted
from subduct_experiments.plan.brokers import BROKERS, NATS_CLIENTS
from subduct_experiments.plan.hosts import LINK_KEYS
from subduct_experiments.plan.table import Table
from subduct_kernel.errors import KernelError
from subduct_kernel.loader.source import Source

SUBDUCT_KEYS = (
    *("offload", "io", "workers", "busy_poll", "with", "without", "flip"),
    *("bpf", "cut_through", "switch_to", "switch_at"),
)
CONFIG_KEYS = ("tls", "permissions", "nodes")
SWEPT_KEYS = (
    *("broker", "transport", "client", "offload", "io", "workers", "busy_poll", "pinned"),
    *(*CONFIG_KEYS, "bpf", "executable", "cut_through", "switch_to"),
)
VARIANT_KEYS = tuple(dict.fromkeys([*SWEPT_KEYS, "url", *SUBDUCT_KEYS]))
OFFLOAD_MODES = ("off", "filter", "xdp", "tc", "full")
TC_MODES = ("tc", "full")
KINDS_WITHOUT_SWITCH = ("memory", "core_only", "search", "time_to_kernel", "storm")


class PlannedPath(NamedTuple):
    text: str
    """As the plan has it."""
    path: str


@dataclass(frozen=True)
class Variant:
    name: str
    broker: str
    transport: str
    offload: str | None = None
    io: str = "auto"
    workers: int = 1
    busy_poll: bool = False
    tuning: Tuning = field(default_factory=Tuning)
    pinned: bool = True
    client: str = "compiled"
    url: str | None = None
    tls: bool = False
    permissions: bool = False
    nodes: int = 1
    bpf: PlannedPath | None = None
    bpf_source: Source | None = None
    """What the folder ``bpf`` holds. The bench reads it anew before each run."""
    executable: PlannedPath | None = None
    cut_through: bool = False
    """It runs for as long as the mode has TC."""
    switch_to: str | None = None
    switch_at_ns: int | None = None

    @property
    def offloads(self) -> bool:
        """Whether BPF programs are attached for all or a part of a run."""
        return not {self.offload, self.switch_to} <= {None, "off"}

    def switch_time_ns(self, duration_ns: int) -> int:
        """A run that --quick has cut short of ``switch_at`` also switches half-way."""
        at_ns = self.switch_at_ns
        return at_ns if at_ns and at_ns < duration_ns else duration_ns // 2

    def with_bpf_source(self) -> "Variant":
        """Reads the folder ``bpf`` as it is now, and raises KernelError if it cannot."""
        source = Source.read(Path(self.bpf.path), trusted) if self.bpf else None
        return dataclasses.replace(self, bpf_source=source)

    @property
    def needs_config(self) -> bool:
        return self.tls or self.permissions or self.nodes > 1

    @property
    def is_started(self) -> bool:
        """Whether the bench starts a server for this variant."""
        return BROKERS[self.broker].has_server and not self.url

    @property
    def flipped(self) -> dict[str, bool]:
        """The switches that differ from the default."""
        defaults = Tuning().switches
        return {name: on for name, on in self.tuning.switches.items() if on != defaults[name]}

    @property
    def tuning_text(self) -> str:
        on = [f"+{name}" for name, state in self.flipped.items() if state]
        return " ".join(on + [f"-{name}" for name, state in self.flipped.items() if not state])


def read_variants(name: str, table: Table) -> list[Variant]:
    """Returns one variant for each combination of the table's lists."""
    for key in LINK_KEYS:
        table.forbid(key, "it holds for the whole plan: move it to the top")
    table.allow_only(*VARIANT_KEYS)
    variants = []
    for chosen, each in table.sweep(SWEPT_KEYS):
        variant = _variant("-".join([name, *(_name_part(*pair) for pair in chosen.items())]), each)
        variants += _flipped(variant, each) if "flip" in each else [variant]
    for variant in variants:
        if variant.io == "epoll" and (uring_only := variant.tuning.needing_uring):
            raise table.error(
                "flip" if "flip" in table else "with",
                f'{uring_only[0]} needs io_uring: remove it, or set io = "uring"',
            )
    return variants


def offload_conflict(
    variant: Variant, kind: str, duration_ns: int, messages: int | None
) -> str | None:
    """Returns why the variant's offload does not suit such a workload, or None if it does."""
    if variant.switch_to:
        if kind in KINDS_WITHOUT_SWITCH:
            return f"switches its mode in mid-run, which a {kind} run cannot show"
        if messages:
            return "switches its mode at a set time, and `messages` may end the run before that"
        if (at_ns := variant.switch_at_ns or 0) >= duration_ns:
            return f"switches at {at_ns / 1e9:g} s, and the run ends at {duration_ns / 1e9:g} s"
    if kind == "core_only" and (variant.offloads or variant.bpf):
        return "has BPF programs, and a core_only run has no network for them"
    if kind == "time_to_kernel" and variant.offloads and variant.transport == "tcp":
        return "uses TCP, and a time_to_kernel run probes with frames"
    return None


def _name_part(key: str, value: object) -> str:
    if key in ("bpf", "executable"):
        return "-".join(re.findall(r"\w(?:[\w.]*\w)?", str(value))) or key
    if key == "switch_to":
        return f"to-{value}"
    if isinstance(value, bool):
        return ("" if value else "no-") + key.replace("_", "-")
    return f"{value}-{key}" if key in ("workers", "nodes") else str(value)


def _variant(name: str, table: Table) -> Variant:
    broker = table.choice("broker", BROKERS)
    features = BROKERS[broker]
    default_transport = None if broker == "subduct" else features.transports[0]
    transport = table.choice("transport", ("tcp", "datagram", "memory"), default_transport)
    if transport not in features.transports:
        raise table.error("transport", f"{broker} speaks only {' and '.join(features.transports)}")
    client = table.choice("client", NATS_CLIENTS, features.clients[0])
    if client not in features.clients or (client == "python" and transport != "tcp"):
        raise table.error("client", f"{broker} over {transport} has no {client} client: remove it")
    variant = Variant(
        name, broker, transport, pinned=table.flag("pinned", default=True), client=client
    )
    if not features.has_server:
        table.forbid("pinned", f"{broker} has no server to pin: remove it")
    if broker != "subduct":
        for key in SUBDUCT_KEYS:
            if key != "busy_poll" or not features.has_busy_poll:
                table.forbid(key, f"it is a setting of Subduct, and the broker is {broker}")
    if broker != "nats-server":
        table.forbid("executable", f"only nats-server has this setting, and the broker is {broker}")
    if "url" in table:
        for key in ("pinned", "executable", *SUBDUCT_KEYS, *CONFIG_KEYS):
            table.forbid(key, "a server that is given by URL keeps its own settings: remove it")
        return dataclasses.replace(variant, url=_url(table, broker))
    variant = dataclasses.replace(_with_config(variant, table), busy_poll=table.flag("busy_poll"))
    if "executable" in table:
        text = table.text("executable")  # As in a shell, a bare name is looked up in PATH.
        path = str(table.path("executable")) if "/" in text or "\0" in text else text
        return dataclasses.replace(variant, executable=PlannedPath(text, path))
    return _with_offload(_with_settings(variant, table), table) if broker == "subduct" else variant


def _with_config(variant: Variant, table: Table) -> Variant:
    tls, permissions = table.flag("tls"), table.flag("permissions")
    nodes = table.integer("nodes", 1, 2, default=1)
    for key, is_asked in zip(CONFIG_KEYS, (tls, permissions, nodes > 1), strict=True):
        if not is_asked:
            continue
        if BROKERS[variant.broker].scheme != "nats":
            raise table.error(
                key, f"only Subduct and nats-server can have it, and the broker is {variant.broker}"
            )
        if variant.transport != "tcp":
            raise table.error(key, 'it is measured only over TCP: set transport = "tcp"')
        if variant.client != "compiled":
            raise table.error(key, "it needs the compiled client: remove client")
    return dataclasses.replace(variant, tls=tls, permissions=permissions, nodes=nodes)


def _url(table: Table, broker: str) -> str:
    if (scheme := BROKERS[broker].scheme) is None:
        raise table.error("url", f"{broker} has no server that a URL could name: remove it")
    url = os.path.expandvars(table.text("url"))
    if "${" in url:
        raise table.error("url", "it names an environment variable that is not set: export that")
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme == scheme and parts.hostname and parts.port
    except ValueError:
        is_valid = False
    if not is_valid:
        raise table.error("url", f'expected "{scheme}://HOST:PORT"')
    return url


def _with_offload(variant: Variant, table: Table) -> Variant:
    variant = dataclasses.replace(variant, offload=table.choice("offload", OFFLOAD_MODES, "off"))
    if "switch_to" in table:
        variant = _with_switch(variant, table)
    else:
        table.forbid("switch_at", "no switch is asked for: add switch_to, or remove it")
    if table.flag("cut_through"):
        variant = _with_cut_through(variant, table)
    if variant.offloads and variant.nodes > 1:
        raise table.error("offload", "the two nodes would share one interface: set nodes = 1")
    if "bpf" not in table:
        return variant
    if "offload" not in table and not variant.switch_to:
        raise table.error("bpf", 'with offload off, no program runs: add offload = "full"')
    folder = PlannedPath(table.text("bpf"), str(table.path("bpf")))
    variant = dataclasses.replace(variant, bpf=folder)
    try:
        variant.with_bpf_source()
    except KernelError as error:
        raise table.error("bpf", str(error)) from None
    return variant


def _with_cut_through(variant: Variant, table: Table) -> Variant:
    if variant.transport != "tcp":
        raise table.error("cut_through", 'it serves only TCP clients: set transport = "tcp"')
    if variant.offload not in TC_MODES and variant.switch_to not in TC_MODES:
        raise table.error(
            "cut_through", 'it runs in TC: set offload or switch_to to "tc" or "full"'
        )
    return dataclasses.replace(variant, cut_through=True)


def _with_switch(variant: Variant, table: Table) -> Variant:
    mode = table.choice("switch_to", OFFLOAD_MODES)
    if variant.transport == "tcp" and "cut_through" not in table:
        raise table.error(
            "switch_to",
            'nothing would change: add cut_through = true, or set transport = "datagram"',
        )
    if mode == variant.offload:
        raise table.error("switch_to", f"offload is {mode} from the start: name another mode")
    at_ns = table.duration_ns("switch_at", low_us=1000) if "switch_at" in table else None
    return dataclasses.replace(variant, switch_to=mode, switch_at_ns=at_ns)


def _with_settings(variant: Variant, table: Table) -> Variant:
    return dataclasses.replace(
        variant,
        io=table.choice("io", ("auto", "uring", "epoll"), "auto"),
        workers=table.integer("workers", 1, 64, default=1),
        tuning=_tuning(table),
    )


def _tuning(table: Table) -> Tuning:
    on, off = (table.choices(key, SWITCHES) if key in table else () for key in ("with", "without"))
    try:
        return Tuning.of(on, off)
    except SubductError as error:
        raise table.error("without", str(error)) from None


def _flipped(variant: Variant, table: Table) -> list[Variant]:
    """Returns the variant as it is, and one more for each switch that ``flip`` names."""
    names = table.choices("flip", [*SWITCHES, "each"])
    variants = [dataclasses.replace(variant, name=f"{variant.name}-default")]
    for name in SWITCHES if "each" in names else names:
        on = not variant.tuning.switches[name]
        tuning = dataclasses.replace(variant.tuning, **{SWITCHES[name]: on})
        flipped_name = f"{variant.name}-{_name_part(name, on)}"
        variants.append(dataclasses.replace(variant, name=flipped_name, tuning=tuning))
    return variants
