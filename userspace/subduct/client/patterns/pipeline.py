"""Pipeline: each item goes to one worker that has room for it, and the pusher waits for one."""

import asyncio
import contextlib
import math
import random
import time
from collections.abc import AsyncIterator, Mapping

from subduct.client import (
    Client,
    InvalidError,
    Message,
    NoRespondersError,
    Subscription,
    TimedOutError,
)
from subduct.client.connection.waiting import cancel
from subduct.client.patterns.calls import BUSY, QUEUE, ServiceError, call, respond_error
from subduct.client.patterns.closable import Closable
from subduct.client.protocol import subjects
from subduct.client.protocol.pending import MAX_PENDING_BYTES, PendingQueue
from subduct.client.protocol.settings import check_seconds
from subduct.errors import SubductError

MIN_BACKOFF_S = 0.001
MAX_BACKOFF_S = 0.1
CLOSE_TIMEOUT_S = 5.0


async def push(
    client: Client,
    name: str,
    payload: bytes,
    timeout: float | None = None,
    *,
    headers: Mapping[str, str] | None = None,
) -> None:
    """Returns once a worker holds the item. Waits for one with room, for ``timeout`` or for ever.

    After NoRespondersError no worker has the item. After TimedOutError one may have it.
    """
    check_seconds("timeout", timeout)
    give_up_at, backoff_s = time.monotonic() + (timeout or math.inf), MIN_BACKOFF_S
    while True:
        try:
            await call(client, name, payload, headers=headers)
            return
        except NoRespondersError:
            reason = "there is none; start one"
        except ServiceError as error:
            if error.code != BUSY:
                raise
            reason = "all are busy; start more, or wait longer"
        except TimedOutError:
            raise TimedOutError(
                f"no receipt came from the workers on {name!r}; one may or may not have the item"
            ) from None
        if time.monotonic() >= give_up_at:
            raise NoRespondersError(
                f"no worker on {name!r} took the item within {timeout:g} s: {reason}"
            )
        await asyncio.sleep(random.uniform(backoff_s / 2, backoff_s))
        backoff_s = min(2 * backoff_s, MAX_BACKOFF_S)


async def pull(client: Client, name: str, *, prefetch: int = 8) -> "Worker":
    """Joins a pipeline's workers. This one turns items away while ``prefetch`` wait unread."""
    if prefetch < 1:
        raise InvalidError(f"prefetch cannot be {prefetch!r}; give 1 or more")
    subjects.encode_literal(name)
    return Worker(name, await client.subscribe(name, QUEUE, confirm=True), prefetch)


class Worker(Closable, AsyncIterator[Message]):
    """An async iterator of items, made by ``pull``. After ``close`` it yields those it holds."""

    def __init__(self, name: str, subscription: Subscription, prefetch: int) -> None:
        self._subscription = subscription
        self._prefetch = prefetch
        self._leaving = False
        self._held = PendingQueue(name)
        self._items = Subscription(self._held, lambda: None)
        self._task = asyncio.create_task(self._run())

    @property
    def dropped(self) -> int:
        """How many items were discarded because too many waited, and none could be turned away."""
        return self._held.dropped + self._subscription.dropped

    async def close(self) -> None:
        """Takes no more items. Those on their way here go back to their pushers."""
        self._leaving = True
        try:
            await self._subscription.drain()
            await asyncio.wait([self._task], timeout=CLOSE_TIMEOUT_S)
        finally:
            await cancel([self._task])

    async def _run(self) -> None:
        failure = None
        try:
            async for item in self._subscription:
                await self._accept_or_refuse(item)
        except SubductError as error:
            failure = error
        finally:
            self._held.end(failure)

    async def _accept_or_refuse(self, item: Message) -> None:
        full = len(self._held) >= self._prefetch or self._held.bytes + item.size > MAX_PENDING_BYTES
        if item.reply and (full or self._leaving):
            await respond_error(item, ServiceError("the worker is busy", BUSY))
            return
        self._held.put(item)
        with contextlib.suppress(InvalidError):  # A plain publisher wants no receipt.
            await item.respond()

    async def __anext__(self) -> Message:
        return await anext(self._items)
