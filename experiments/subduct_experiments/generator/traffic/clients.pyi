import select
from collections.abc import Sequence

from subduct_experiments.generator.traffic.ledger import Ledger
from subduct_experiments.generator.transports.connection import Session
from subduct_experiments.generator.transports.endpoint import Receiver, Sender, Stream

class Client:
    def __init__(
        self, number: int, stream: Stream, ledger: Ledger, session: Session | None = None
    ) -> None: ...

class PoolSender(Sender):
    def __init__(
        self, clients: Sequence[Client | None], ledger: Ledger, batch: int, capacity: int
    ) -> None:
        """The clients are listed by their numbers, with None for those on other hosts."""

class PoolReceiver(Receiver):
    def __init__(self, sender: PoolSender, poller: select.epoll) -> None: ...
