from collections.abc import Iterable
from mmap import mmap

NO_PERMISSIONS: int
"""The root of rules that allow nothing."""

class Table:
    """Its two pools, "nodes" and "receivers", each need a segment before the first change."""

    def __init__(self, head: mmap, max_slots: int = ...) -> None: ...
    @property
    def eventfd(self) -> int:
        """Turns readable when a pool wants a segment, or when subscriptions begin to be missing."""

    @property
    def missing(self) -> int:
        """The subscriptions that are yet to be inserted. While there are any, all frames go up."""

    @property
    def sizes(self) -> dict[str, int]: ...
    def wants_segment(self, pool: str, room: int = 0) -> bool:
        """Whether the pool may grow, and is nearly used up or has fewer free slots than that."""

    def add_segment(self, pool: str, segment: mmap) -> None: ...
    def account_root(self, account: int) -> int | None:
        """The node from which that account's patterns hang. None if there is no room for it."""

    def add_role(self, allow: Iterable[bytes], deny: Iterable[bytes]) -> int | None:
        """Returns the root of these publish rules, or None if there is no room."""

    def remove_role(self, root: int) -> None: ...
