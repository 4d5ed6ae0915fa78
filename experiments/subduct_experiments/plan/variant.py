"""Variants, which are brokers with their settings, and how a [variants.NAME] table is read."""

import dataclasses
import os
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from subduct.core.tuning import SWITCHES, Tuning
from subduct.errors import SubductError
from subduct_experiments.plan.brokers import BROKERS
from subduct_experiments.plan.table import Table

SUBDUCT_KEYS = ("offload", "io", "workers", "busy_poll", "with", "without", "flip")
CONFIG_KEYS = ("tls", "permissions", "nodes")
SWEPT_KEYS = (
    *("broker", "transport", "client", "offload", "io", "workers", "busy_poll", "pinned"),
    *CONFIG_KEYS,
)
OFFLOAD_MODES = ("off", "filter", "xdp", "tc", "full")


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
    table.allow_only(*dict.fromkeys([*SWEPT_KEYS, "url", *SUBDUCT_KEYS]))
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


def _name_part(key: str, value: object) -> str:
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
    client = table.choice("client", ("compiled", "python"), features.clients[0])
    if client not in (features.clients if transport == "tcp" else ("compiled",)):
        raise table.error("client", f"{broker} over {transport} has no {client} client: remove it")
    variant = Variant(
        name, broker, transport, pinned=table.flag("pinned", default=True), client=client
    )
    if not features.has_server:
        table.forbid("pinned", f"{broker} has no server to pin: remove it")
    if broker != "subduct":
        for key in SUBDUCT_KEYS:
            if key != "busy_poll" or not features.has_busy_poll:
                table.forbid(key, f"only Subduct has this setting, and the broker is {broker}")
    if "url" in table:
        for key in ("pinned", *SUBDUCT_KEYS, *CONFIG_KEYS):
            table.forbid(key, "a server that is given by URL keeps its own settings: remove it")
        return dataclasses.replace(variant, url=_url(table, broker))
    variant = dataclasses.replace(_with_config(variant, table), busy_poll=table.flag("busy_poll"))
    return _with_settings(variant, table) if broker == "subduct" else variant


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
            raise table.error(key, 'it needs the compiled client: remove client = "python"')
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


def _with_settings(variant: Variant, table: Table) -> Variant:
    offload = table.choice("offload", OFFLOAD_MODES, "off")
    if offload != "off" and variant.transport == "tcp":
        raise table.error("offload", 'the kernel routes only frames: set transport = "datagram"')
    return dataclasses.replace(
        variant,
        offload=offload,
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
