from typing import Any

from subduct_experiments.generator.traffic.ledger import Ledger
from subduct_experiments.generator.transports.endpoint import Receiver, Sender

class LibrarySender(Sender):
    def __init__(
        self, library: Any, clients: list[Any], ledger: Ledger, batch: int, capacity: int
    ) -> None: ...

class LibraryReceiver(Receiver):
    def __init__(self, sender: LibrarySender) -> None: ...
