"""The legend of the variants and loads. It describes each from its settings, and not its name."""

import re

from subduct_spark.model import formatting as fmt
from subduct_spark.model import titles
from subduct_spark.model.modes import display_order, mode_style
from subduct_spark.model.results import Bench, Case
from subduct_spark.model.titles import CLIENTS
from subduct_spark.report.tables import NO_COLOUR, Row, Table

_REFERENCES = {
    ("relay", "datagram"): "A bare UDP relay with no subjects, as a yardstick",
    ("relay", "tcp"): "A bare TCP relay with no routing, as the limit",
    ("af-xdp-relay", "datagram"): "A bare AF_XDP relay, as the kernel-bypass yardstick",
    ("none", "tcp"): "No broker: the clients joined by TCP, as the floor",
    ("none", "memory"): "No broker and no socket: the generator's own floor",
}
_NAMES = {
    "subduct": "Subduct",
    "redis": "Redis",
    "rabbitmq": "RabbitMQ",
    "activemq": "ActiveMQ",
    "zeromq": "ZeroMQ",
    "nsq": "NSQ",
    "kafka": "Kafka",
    "zenoh": "Zenoh",
}
_BROKERLESS = ("zeromq", "nng")
_TRANSPORTS = {"tcp": "TCP", "datagram": "datagrams"}
_MODES = {
    "off": "routed in userspace",
    "filter": "routed in userspace; XDP only drops",
    "xdp": "XDP routes fan-out 1, userspace the rest",
    "tc": "routed in the kernel by TC",
    "full": "routed in the kernel by XDP, then TC",
}


def key_table(bench: Bench) -> Table:
    cases = sorted((case for load in bench.loads for case in load.cases), key=display_order)
    several_engines = len({case.io for case in cases if case.io}) > 1
    colours = {}
    for case in cases:
        engine = f", on {case.io}" if several_engines and case.io else ""
        colours[case.variant, description(case) + engine] = mode_style(case).colour
    rows = [Row(colour, list(map(fmt.printable, cells))) for cells, colour in colours.items()]
    return Table("The variants", "", ["variant", "what it is"], rows, text_columns=2)


def load_table(bench: Bench) -> Table:
    """A row for each workload, with the values of the keys that it sweeps."""
    rows = []
    for name in dict.fromkeys(load.workload for load in bench.loads):
        loads = [load for load in bench.loads if load.workload == name]
        swept = titles.swept_keys(loads[0], loads)
        title = titles.load_title(loads[0], *swept).removeprefix(fmt.printable(name))
        fanout, _, what = title.partition(": ")
        parts = [what + fanout]
        for key in swept:
            values = sorted({getattr(load, key) for load in loads} - {None})
            ends = dict.fromkeys(titles.setting(key, each) for each in (values[0], values[-1]))
            parts.append(
                fmt.printable(f"a load for each of {len(values)} values, {' to '.join(ends)}")
            )
        rows.append(Row(NO_COLOUR, [fmt.printable(name), "; ".join(parts)]))
    return Table("The loads", "", ["workload", "what is sent"], rows, text_columns=2)


def description(case: Case) -> str:
    parts = [_broker_description(case)]
    for setting in titles.non_default_settings(case):
        words = re.sub(r"(^| )-", r"\1without ", re.sub(r"(^| )\+", r"\1with ", setting))
        parts.append(words if setting == case.tuning else setting)
    if case.by_url:
        parts.append("given by URL")
    if client := CLIENTS.get(case.client):
        parts.append(client + (f" ({case.client_library})" if case.client_library else ""))
    return ", ".join(parts)


def _broker_description(case: Case) -> str:
    if reference := _REFERENCES.get((case.broker, case.transport)):
        return reference
    if case.broker == "imported":
        return "Imported from an HdrHistogram log"
    transport = _TRANSPORTS.get(case.transport, case.transport)
    if case.broker != "subduct" or case.by_url:
        version = "of unknown version" if case.broker_version == "unknown" else case.broker_version
        name = f"{_NAMES.get(case.broker, case.broker)} {version or ''}".rstrip()
        return f"{name}, {transport}" + (", no broker" if case.broker in _BROKERLESS else "")
    if case.transport == "none":
        return "Subduct's core, with no sockets"
    if case.transport == "datagram":
        return f"Subduct, {transport}, {_MODES.get(case.offload or '', f'offload {case.offload}')}"
    if case.cut_through:
        return f"Subduct, {transport}, with offload {case.offload}"
    idle = case.offload not in (None, "off")
    return f"Subduct, {transport}" + (
        f", while offload {case.offload} runs and passes it by" if idle else ""
    )
