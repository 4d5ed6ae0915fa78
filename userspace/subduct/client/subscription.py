"""A subscription, as the asyncio client's application reads it."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field

from subduct.client.datagram.counts import Counts, LossCounter
from subduct.client.errors import TimedOutError
from subduct.client.protocol.message import Message
from subduct.client.protocol.pending import PendingQueue

DEFAULT_BATCH = 1024


@dataclass(eq=False, repr=False)
class BaseSubscription:
    """What the subscriptions of both clients have in common."""

    _pending: PendingQueue
    _counter: LossCounter = field(default_factory=LossCounter, kw_only=True)

    @property
    def counts(self) -> Counts:
        """Messages lost, duplicated, reordered and repaired so far. A queue member's stay 0."""
        return self._counter.counts

    @property
    def dropped(self) -> int:
        """How many messages arrived and were discarded because too many were waiting."""
        return self._pending.dropped

    def check(self, *, so_far: bool = False) -> None:
        """Raises LostError if this subscription has missed messages, or may have.

        With ``so_far``, it leaves out losses that came after the last message that was read.
        """
        self._pending.check(so_far=so_far)

    def _timed_out(self, timeout: float | None) -> TimedOutError:
        return TimedOutError(f"no message on {self._pending.subject!r} within {timeout} s")


@dataclass(eq=False, repr=False)
class Subscription(BaseSubscription, AsyncIterator[Message]):
    """An async iterator of messages, made by ``Client.subscribe`` or ``Client.survey``.

    However it ends, the messages that had arrived come first. Iteration then stops after
    ``unsubscribe``, ``drain``, ``max_messages``, a survey's deadline or ``Client.close``, and
    raises after a failure.
    """

    _cancel: Callable[[], None]
    _drain: Callable[[], Awaitable[None]] | None = None

    async def next(self, timeout: float | None = None) -> Message:
        """Raises TimedOutError after ``timeout`` seconds, and ClosedError at the end."""
        message = self._pending.take_within_turn()
        while message is None:
            await self._wait(timeout)
            message = self._pending.take()
        return message

    async def next_batch(
        self, max_messages: int = DEFAULT_BATCH, timeout: float | None = None
    ) -> list[Message]:
        """Waits as ``next`` does for one message, and returns it with those behind it."""
        if self._pending.is_turn_over():
            await asyncio.sleep(0)
        while not (messages := self._pending.take_many(max_messages)):
            await self._wait(timeout)
        return messages

    async def _wait(self, timeout: float | None, *, may_finish: bool = False) -> None:
        """Returns when a message is there, if only after letting other tasks run."""
        pending, loop = self._pending, asyncio.get_running_loop()
        if len(pending):
            await asyncio.sleep(0)
        due = None if timeout is None else loop.time() + max(0, timeout)
        while not len(pending):
            if pending.failure:
                if may_finish and pending.finished:
                    raise StopAsyncIteration
                pending.check_open()
            waiter = loop.create_future()
            pending.waiters.append(waiter)
            timer = None if due is None else loop.call_at(due, _expire, waiter)
            try:
                if await waiter and not len(pending):
                    raise self._timed_out(timeout)
            except BaseException:
                if waiter in pending.waiters:
                    pending.waiters.remove(waiter)
                raise
            finally:
                if timer:
                    timer.cancel()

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
        message = self._pending.take_within_turn()
        while message is None:
            await self._wait(None, may_finish=True)
            message = self._pending.take()
        return message


def _expire(waiter: asyncio.Future[bool | None]) -> None:
    if not waiter.done():
        waiter.set_result(True)
