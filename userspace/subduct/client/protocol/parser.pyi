from collections.abc import Callable

from subduct.client.protocol.dispatch import DispatchTable
from subduct.client.protocol.operations import Event

class Parser:
    table: DispatchTable | None
    """Takes the messages."""
    on_frame: Callable[[bytes], None] | None
    """Takes the payload of a message for sid 0, which is a frame."""
    messages: int
    large_bytes: int
    on_large_message: Callable[[int, bytes, int], None]
    """Hears the sid, the subject and the size of each message of ``large_bytes`` or more."""

    def __init__(self, on_operation: Callable[[Event], None]) -> None: ...
    def feed(self, data: bytes) -> None:
        """Raises ProtocolError on bad input."""
