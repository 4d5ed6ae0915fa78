from mmap import mmap

from subduct.core.events import ClientEvent
from subduct.core.policy import Routing
from subduct.core.tuning import Tuning
from subduct_kernel.table.trie import Table

class Router:
    def __init__(self, tuning: Tuning = ..., clustered: bool = ...) -> None: ...
    @property
    def client_eventfd(self) -> int:
        """A descriptor that is readable while client events wait."""

    @property
    def served_mark(self) -> bytes:
        """What TC writes over the secret of a frame that it has served and still passes up."""

    @property
    def subscriptions(self) -> int: ...
    @property
    def subscriptions_made(self) -> int: ...
    def account_number(self, name: str) -> int:
        """Makes the account if it is new. Raises ValueError for a bad name, or for too many."""

    def set_routing(self, name: str, routing: Routing) -> None:
        """Then have each worker ``review_imports``. If it raises ValueError, nothing changes."""

    def take_client_events(self) -> list[ClientEvent]: ...
    def attach(self, table: Table, fence: mmap, session_counters: mmap) -> None:
        """Writes every later change to the table. The present subscriptions count as missing."""

    def attach_streams(self, streams: mmap, early_rings: mmap, stream_workers: mmap) -> None:
        """For cut-through. Each worker must begin a turn before any connection is given it."""

    def insert_missing(self) -> bool:
        """Inserts some of what the table is missing. Returns False if it is out of room."""
