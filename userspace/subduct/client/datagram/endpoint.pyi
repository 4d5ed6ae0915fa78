from collections.abc import Callable

from subduct.client.datagram.history import History
from subduct.client.datagram.port import Port
from subduct.client.datagram.reassembler import Reassembler
from subduct.client.datagram.session import Session
from subduct.client.protocol.dispatch import DispatchTable

class Endpoint(Port):
    """A subclass gives ``on_control_frame(kind, sequence)`` and ``on_progress()``."""

    history: History
    reassembler: Reassembler
    is_reliable: bool
    frames_received: int

    def __init__(self, session: Session, table: DispatchTable, ping: Callable[[], int]) -> None:
        """``ping`` sends a PING on the stream, and returns its number."""

    @property
    def has_room(self) -> bool: ...
    @property
    def repairs_all(self) -> bool:
        """Whether every message so far has been of a kind whose loss is repaired."""

    def publish(self, subject: bytes, payloads: list[bytes], now_ns: int) -> None: ...
    def receive_frames(self, frames: list[bytes], now_ns: int) -> None: ...
    def note_rerouted(self, sid: int, subject: bytes, now_ns: int) -> None: ...
    def tick(self, now_ns: int) -> None: ...
