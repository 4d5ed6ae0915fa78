from collections.abc import Callable, Sequence

from subduct_experiments.generator.recording.deliveries import MessageCounter, Schedule
from subduct_experiments.generator.transports.tls import TlsStream

def read_buffer() -> bytearray:
    """Returns a buffer for all of a thread's receivers to share, so that it stays in the cache."""

class Stream:
    def __init__(self, fd: int, tls: TlsStream | None = None) -> None: ...

class Sender:
    batch: int
    """Messages that always leave together."""
    capacity: int
    """The most messages in one system call."""

class Receiver:
    counter: MessageCounter
    def poll(self) -> bool:
        """Reads once without blocking. Returns whether anything was there."""

class RoundRobinSender(Sender):
    def __init__(self, senders: Sequence[Sender], schedule: Schedule) -> None:
        """Each message goes through the sender whose turn it is."""

class TeeSender(Sender):
    def __init__(self, senders: Sequence[Sender]) -> None:
        """Each message goes through every sender. One that is not blocked must take them all."""

class LibrarySender(Sender):
    def __init__(
        self, send_all: Callable[[Sequence[bytes]], None], payload_bytes: int, capacity: int
    ) -> None: ...

class LibraryReceiver(Receiver):
    def __init__(
        self, receive: Callable[[], Sequence[bytes]], counter: MessageCounter, payload_bytes: int
    ) -> None: ...

class RequestCounter(MessageCounter): ...

class Responder(Receiver):
    def __init__(self, listener: Receiver, sender: Sender) -> None:
        """The listener's counter must be a ``RequestCounter``."""
