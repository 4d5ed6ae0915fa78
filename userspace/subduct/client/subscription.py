"""A subscription, its messages, and the bounded queue where they wait for the application."""

from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import dataclass, field

from subduct.client.connection.waiting import Condition, deadline
from subduct.client.datagram.sequences import Counts, LossCounter
from subduct.client.errors import ClosedError, InvalidError, LostError, TimedOutError
from subduct.client.logs import RateLimitedWarning
from subduct.client.sender import Sender
from subduct.errors import SubductError

MAX_PENDING_MESSAGES = 512 << 10
MAX_PENDING_BYTES = 128 << 20


@dataclass(slots=True)
class Message:
    subject: str
    data: bytes
    reply: str | None
    headers: Mapping[str, str]
    """Empty if there are none. The values of a repeated name are joined with commas."""
    status: int | None
    """Set in a notice from the server: 503 says that nobody took a message with this reply."""
    _sender: Sender = field(repr=False, compare=False)

    async def respond(
        self, payload: bytes = b"", *, headers: Mapping[str, str] | None = None
    ) -> None:
        """Publishes on the reply subject."""
        if self.reply is None:
            raise InvalidError(
                f"the message on {self.subject!r} has no reply subject; check `reply` first"
            )
        await self._sender.publish(self.reply, payload, None, headers, is_response=True)


class PendingQueue:
    """The messages that have arrived for a subscription, and are not yet read."""

    def __init__(self, subject: str) -> None:
        self.subject = subject
        self.dropped = 0
        self.condition = Condition()
        self.finished = False
        """Whether it ended as the application asked, rather than by a failure."""
        self.messages: deque[tuple[Message, int]] = deque()
        self.bytes = self._taken = 0
        self._first_gap: int | None = None
        """How many messages came before the first that is missing."""
        self._cause = ""
        self._warning = RateLimitedWarning(
            "Dropping messages on %r (%d so far): too many are unread"
        )

    def __len__(self) -> int:
        return len(self.messages)

    def put(self, message: Message, size: int) -> None:
        if len(self.messages) >= MAX_PENDING_MESSAGES or self.bytes + size > MAX_PENDING_BYTES:
            self.dropped += 1
            self.note_loss("too many were unread; read faster")
            self._warning.log(self.subject, self.dropped)
        else:
            self.messages.append((message, size))
            self.bytes += size
            if len(self.messages) == 1:
                self.condition.notify()

    def take(self) -> Message:
        message, size = self.messages.popleft()
        self.bytes -= size
        self._taken += 1
        return message

    def note_loss(self, cause: str) -> None:
        if self._first_gap is None:
            self._first_gap, self._cause = self._taken + len(self), cause

    def check(self, *, so_far: bool) -> None:
        if self._first_gap is None or (so_far and self._taken <= self._first_gap):
            return
        if self.dropped:
            raise LostError(
                f"dropped {self.dropped} messages on {self.subject!r}, "
                "because too many were unread; read faster"
            )
        raise LostError(f"messages on {self.subject!r} may be lost: {self._cause}")

    def end(self, error: SubductError | None) -> None:
        self.finished = error is None
        self.condition.fail(
            error or ClosedError(f"the subscription to {self.subject!r} has ended; subscribe again")
        )


@dataclass(eq=False, repr=False)
class Subscription(AsyncIterator[Message]):
    """An async iterator of messages, made by ``Client.subscribe`` or ``Client.survey``.

    However it ends, the messages that had arrived come first. Iteration then stops after
    ``unsubscribe``, ``drain``, ``max_messages``, a survey's deadline or ``Client.close``, and
    raises after a failure.
    """

    _pending: PendingQueue
    _cancel: Callable[[], None]
    _drain: Callable[[], Awaitable[None]] | None = None
    _counter: LossCounter = field(default_factory=LossCounter)

    @property
    def counts(self) -> Counts:
        """Messages lost, duplicated and reordered so far. A queue member's are always 0."""
        return self._counter.counts

    @property
    def dropped(self) -> int:
        """How many messages arrived and were discarded because too many were waiting."""
        return self._pending.dropped

    def check(self, *, so_far: bool = False) -> None:
        """Raises LostError if this subscription, the UDP socket or the server dropped messages.

        With ``so_far``, it leaves out drops that came after the last message that was read.
        """
        self._pending.check(so_far=so_far)

    async def next(self, timeout: float | None = None) -> Message:
        """Raises TimedOutError after ``timeout`` seconds, and ClosedError at the end."""
        pending = self._pending
        if not pending.messages:
            timeout_text = f"no message on {pending.subject!r} within {timeout} s"
            async with deadline(timeout, lambda: TimedOutError(timeout_text)):
                await pending.condition.wait_for(lambda: pending.messages)
        return pending.take()

    async def unsubscribe(self) -> None:
        """Does nothing if the subscription has already ended."""
        self._cancel()

    async def drain(self) -> None:
        """Unsubscribes, but first takes in the messages that the server has already sent."""
        try:
            if self._drain:
                await self._drain()
        finally:
            self._cancel()

    async def __anext__(self) -> Message:
        pending = self._pending
        if not pending.messages:
            await pending.condition.wait_for(lambda: pending.messages or pending.finished)
            if not pending.messages:
                raise StopAsyncIteration
        return pending.take()
