"""All that a plug-in imports to add a broker. See docs/reference/peers.md."""

from subduct_experiments.drivers.driver import Driver, find_program, output_of
from subduct_experiments.drivers.library import LibraryTransport, Receive, Send
from subduct_experiments.errors import Missing
from subduct_experiments.plan.brokers import Broker

__all__ = [
    "Broker",
    "Driver",
    "LibraryTransport",
    "Missing",
    "Receive",
    "Send",
    "find_program",
    "output_of",
]
