from subduct_experiments.generator.recording.deliveries import MessageCounter
from subduct_experiments.generator.transports.endpoint import Receiver, Sender
from subduct_experiments.generator.transports.tls import TlsStream

class PubTemplate:
    capacity: int
    """The most messages in one write."""
    message_bytes: int
    changes: int
    """The number of SUBs and UNSUBs in all the writes so far."""
    confirmed: bool
    """Whether each write ends in a PING."""

    def __init__(
        self,
        subject: bytes,
        payload_bytes: int,
        capacity: int,
        subjects: int = 1,
        change_every: int | None = None,
        confirmed: bool = False,
        as_delivered: bool = False,
    ) -> None:
        """With several subjects, ``subject`` is the first, and message n has the nth, in a ring.

        A payload too short for its number has none. ``as_delivered`` writes MSG, to sid 1.
        """

    def render(self, first: int, count: int) -> bytes:
        """Returns the messages, with a SUB and an UNSUB after each multiple of ``change_every``."""

class StreamSender(Sender):
    def __init__(
        self, fd: int, template: PubTemplate | None = None, tls: TlsStream | None = None
    ) -> None:
        """With only a descriptor, it sends nothing but PONG."""

class StreamReceiver(Receiver):
    def __init__(self, sender: StreamSender, buffer: bytearray) -> None:
        """Reads the sender's connection, and answers PING through it."""

    def expect(
        self,
        counter: MessageCounter,
        subject: bytes,
        sid: int,
        payload_bytes: int,
        subjects: int = 1,
    ) -> None:
        """Expects the messages of a ``PubTemplate`` like this. Any other MSG is an error."""

    def expect_pongs(self, counter: MessageCounter) -> None:
        """Counts, for each PONG, the messages that came before its PING."""

class MemorySender(StreamSender):
    def __init__(self, template: PubTemplate) -> None: ...

class MemoryReceiver(StreamReceiver):
    """Reads what its MemorySender publishes, with no socket between."""

class NullSink(Receiver):
    def __init__(self, fd: int, counter: MessageCounter, message_bytes: int) -> None: ...
