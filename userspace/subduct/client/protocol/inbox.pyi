from collections.abc import Callable
from typing import Any

from subduct.client.errors import TimedOutError
from subduct.client.protocol.pending import PendingQueue, Target, Waiter
from subduct.errors import SubductError

class Inbox(Target):
    """Routes each response by its subject. An entry lasts only as long as its request."""

    ended: bool

    def __init__(self, root: str, call_later: Callable[..., Any]) -> None:
        """All the requests share one timer."""

    def expect(self, subject: str, waiter: Waiter, seconds: float) -> str:
        """Gives a new reply subject. The waiter's result will be the reply, or an error."""

    def forget(self, reply: str) -> None: ...
    def expect_many(
        self, subject: str, seconds: float, limit: int | None
    ) -> tuple[str, PendingQueue]:
        """Gives a new reply subject for a survey, and its queue, which a timer ends."""

    def note_loss(self, cause: str) -> None:
        """Tells only the surveys, which would seem complete. A request simply times out."""

    def fail(self, error: SubductError, subject: str | None = None) -> bool:
        """Fails the requests and surveys on ``subject``, or all. Returns whether there were any."""

    def end(self, error: SubductError | None) -> None: ...

def no_reply(subject: str, seconds: float) -> TimedOutError: ...
