"""``subduct doctor``: prints the findings of ``subduct.diagnostics``."""

import argparse

from subduct.config.syntax import values
from subduct.config.syntax.node import Node
from subduct.errors import SubductError
from subduct_kernel.layout import MAX_FANOUT, Capacity


def _fanout(text: str) -> int:
    try:
        return values.whole(1, MAX_FANOUT)(Node(text, ""))
    except SubductError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def doctor(argv: list[str]) -> int:
    """Show what this host supports, and how to get the rest."""
    parser = argparse.ArgumentParser(
        "subduct doctor",
        description=doctor.__doc__,
        epilog="It attaches nothing. It fails only if offload cannot run on a given --iface.",
    )
    parser.add_argument(
        "--iface", action="append", default=[], metavar="IF", help="an interface to offload on"
    )
    parser.add_argument(
        "--max-fanout",
        type=_fanout,
        default=Capacity().fanout,
        metavar="N",
        help="datagram subscriptions to one subject that the kernel serves (%(default)s)",
    )
    flags = parser.parse_args(argv)
    from subduct import diagnostics

    offload = list(diagnostics.offload(flags.iface))
    sections = {
        "broker": list(diagnostics.broker()),
        "offload": [*offload, diagnostics.backlog(flags.max_fanout)],
        "laboratory": list(diagnostics.laboratory()),
    }
    for title, findings in sections.items():
        print(title)
        for topic, state, text in findings:
            print(f"  {state:<8}{topic:<20}{text}")
    return int(bool(flags.iface) and any(finding.state == "missing" for finding in offload))
