from collections.abc import Sequence
from typing import NoReturn

from subduct_experiments.relay.xsk import XdpSocket

class PacketRelay:
    def __init__(self, sockets: Sequence[XdpSocket]) -> None:
        """It receives on all the sockets, and sends on the first, which keeps copies in order."""

    def run(self, *, busy_poll: bool) -> NoReturn: ...
