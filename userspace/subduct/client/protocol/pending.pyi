from typing import Any, Protocol

from subduct.client.protocol.message import Message
from subduct.errors import SubductError

MAX_PENDING_MESSAGES: int
MAX_PENDING_BYTES: int

class Waiter(Protocol):
    """An asyncio future, or what the blocking client has in its place."""

    def done(self) -> bool: ...
    def set_result(self, result: Any, /) -> None: ...

class Target:
    """Where the messages for one sid go."""

    subject: str
    remaining: int
    """How many more it takes, or -1 for any number."""
    counter: Any
    """The ``LossCounter``, unless sequence numbers can show it no losses."""
    is_member: bool

    def __init__(self, subject: str) -> None: ...
    def put(self, message: Message) -> None: ...

class PendingQueue(Target):
    dropped: int
    bytes: int
    failure: SubductError | None
    finished: bool
    """Whether it ended as the application asked, rather than by a failure."""
    waiters: list[Waiter]
    """Each gets a result, and leaves the list, at the next message or at the end."""

    def __len__(self) -> int: ...
    def take(self) -> Message | None: ...
    def take_many(self, limit: int) -> list[Message]: ...
    def is_turn_over(self) -> bool:
        """True once in 5 ms, when a reader should let the sockets be served."""

    def take_within_turn(self) -> Message | None: ...
    def note_loss(self, cause: str, missed: int = 0) -> None: ...
    def check(self, *, so_far: bool) -> None: ...
    def end(self, error: SubductError | None) -> None: ...
    def check_open(self) -> None: ...
