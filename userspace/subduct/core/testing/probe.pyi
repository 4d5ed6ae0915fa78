from subduct.core.protocol.parser import Verb
from subduct.core.router.router import Router

def parse_first_fast(
    data: bytes, beyond: bytes = ..., *, vectors: bool = ..., headers: bool = ..., route: bool = ...
) -> tuple[int, tuple[bytes, bytes, int, bytes]] | None: ...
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
    def subscribe(
        self,
        subject: bytes,
        queue: bytes = ...,
        *,
        client: int = ...,
        sid: int | None = ...,
        features: int = ...,
        since_ns: int = ...,
        needs_checks: bool = ...,
        limit: int = ...,
    ) -> int:
        """Returns the subscription's serial. With a sid, it is one that the kernel can serve."""

    def set_limit(self, serial: int, limit: int) -> None: ...
    def claim(self, serial: int) -> bool:
        """Takes one message of the limit, as userspace does before it delivers one."""

    def unsubscribe(self, serial: int) -> None: ...
    def sweep(self) -> None: ...
    def match(self, subject: bytes) -> tuple[list[int], list[list[int]]]:
        """The serials of the plain subscriptions, and of each queue group's members."""
