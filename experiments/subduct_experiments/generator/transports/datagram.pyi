from subduct_experiments.generator.recording.deliveries import MessageCounter
from subduct_experiments.generator.transports.endpoint import Receiver, Sender

class FrameSender(Sender):
    def __init__(self, fd: int, frame: bytes, frames_per_call: int) -> None:
        """Every frame that it sends is ``frame`` with new numbers."""

    def set_fallback(self, reply: bytes, share: float) -> None:
        """Evenly spaced frames have this reply subject, which differs only in its last byte."""

class FrameReceiver(Receiver):
    def __init__(
        self,
        fd: int,
        buffer: bytearray,
        counter: MessageCounter,
        frame: bytes,
        is_member: bool = False,
    ) -> None:
        """A frame that differs from ``frame`` in sid, subject or payload size is an error."""
