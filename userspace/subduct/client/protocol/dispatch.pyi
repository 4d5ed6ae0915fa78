from collections.abc import Callable, Mapping
from typing import Any

from subduct.client.protocol.pending import Target

class DispatchTable:
    responder: Callable[[str, bytes, Mapping[str, str] | None], Any]
    """What ``Message.respond`` calls."""

    def __init__(
        self,
        responder: Callable[[str, bytes, Mapping[str, str] | None], Any] | None,
        on_exhausted: Callable[[int], None] | None,
    ) -> None:
        """``on_exhausted`` gets the sid of a target that has had its last message."""

    def add(self, sid: int, target: Target) -> None: ...
    def remove(self, sid: int) -> None: ...
