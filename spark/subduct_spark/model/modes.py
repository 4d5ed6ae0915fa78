"""Gives each offload mode and each other broker its order in tables, its colour and its marker."""

from typing import NamedTuple

from subduct_spark.model.results import Case


class ModeStyle(NamedTuple):
    colour: str
    marker: str


# Okabe and Ito's colours for colour-blind readers, with grey in place of their pale yellow.
# Subduct routes in userspace in the warm ones, and in the kernel in the cool ones. Markers tell
# them apart in greyscale.
_STYLES = {
    "nats-server": ModeStyle("#000000", "x"),
    "tcp relay": ModeStyle("#555555", "X"),
    "tcp": ModeStyle("#cc79a7", "P"),
    "cut-through": ModeStyle("#332288", "h"),
    "relay": ModeStyle("#555555", "*"),
    "af-xdp-relay": ModeStyle("#332288", "3"),
    "off": ModeStyle("#d55e00", "o"),
    "filter": ModeStyle("#e69f00", "v"),
    "xdp": ModeStyle("#56b4e9", "^"),
    "tc": ModeStyle("#009e73", "s"),
    "full": ModeStyle("#0072b2", "D"),
    # The further colours are from Paul Tol's palette, which is also safe for colour-blind readers.
    "redis": ModeStyle("#882255", "<"),
    "rabbitmq": ModeStyle("#ee8866", ">"),
    "activemq": ModeStyle("#332288", "p"),
    "zeromq": ModeStyle("#117733", "d"),
    "nng": ModeStyle("#999933", "H"),
    "nsq": ModeStyle("#88ccee", "8"),
    "kafka": ModeStyle("#aa4499", "+"),
    "zenoh": ModeStyle("#44aa99", "4"),
    "none": ModeStyle("#ddcc77", "h"),
    "none in memory": ModeStyle("#bbbbbb", "2"),
    "other": ModeStyle("#663333", "1"),
}
_OUR_MODES = ("tcp", "cut-through", "off", "filter", "xdp", "tc", "full")


def mode_style(case: Case) -> ModeStyle:
    return _STYLES[_mode(case)]


def display_order(case: Case) -> tuple[int | str, ...]:
    """A sort key. Compiled clients come first, and the default variant leads its mode."""
    group = case.client != "compiled", case.client, case.batch, list(_STYLES).index(_mode(case))
    return *group, not case.is_default, case.busy_poll, case.variant, case.case_id


def _mode(case: Case) -> str:
    if (case.broker, case.transport) == ("relay", "tcp"):
        mode: str | None = "tcp relay"
    elif (case.broker, case.transport) == ("none", "memory"):
        mode = "none in memory"
    elif case.broker != "subduct":
        # A plug-in can have any name, even that of an offload mode.
        mode = None if case.broker in _OUR_MODES else case.broker
    elif case.switch_to:
        mode = None
    elif case.cut_through:
        mode = "cut-through"
    else:
        mode = "tcp" if case.transport in ("tcp", "none") else case.offload
    return mode if mode in _STYLES else "other"
