from subduct.core.protocol.parser import Verb
from subduct.core.router.router import Router

def parse_first_fast(
    data: bytes, beyond: bytes = ..., *, vectors: bool = ..., route: bool = ...
) -> tuple[int, bytes, bytes, bytes] | None: ...
def parse_first(
    data: bytes,
    *,
    max_line: int = ...,
    max_payload: int = ...,
    headers: bool = ...,
    route: bool = ...,
) -> tuple[Verb, int, tuple[bytes | int, ...]]: ...

class SublistProbe:
    """Has an L1 of its own, as a worker does."""

    def __init__(self, router: Router) -> None: ...
    @property
    def lookups(self) -> dict[str, int]: ...
    def subscribe(self, subject: bytes, queue: bytes = ...) -> int:
        """Returns the subscription's serial."""

    def unsubscribe(self, serial: int) -> None: ...
    def sweep(self) -> None: ...
    def match(self, subject: bytes) -> tuple[list[int], list[list[int]]]:
        """The serials of the plain subscriptions, and of each queue group's members."""
