"""Waits for state that callbacks change, until a failure or a deadline ends the wait."""

import asyncio
import contextlib
import copy
from collections.abc import AsyncIterator, Callable, Iterable
from typing import Any, Protocol

from subduct.errors import SubductError


class Poller(Protocol):
    """Serves the sockets. An event loop is one, and the blocking client has another."""

    def add_reader(self, fd: int, callback: Callable[[], object], /) -> None: ...
    def add_writer(self, fd: int, callback: Callable[[], object], /) -> None: ...
    def remove_reader(self, fd: int, /) -> object: ...
    def remove_writer(self, fd: int, /) -> object: ...
    def call_soon(self, callback: Callable[..., object], /, *arguments: Any) -> object: ...


class Condition:
    """Like ``asyncio.Condition``, but with no lock, and a failure ends every wait.

    A waiter that gives up leaves nothing behind.
    """

    def __init__(self) -> None:
        self.failure: SubductError | None = None
        self._event = asyncio.Event()

    def notify(self) -> None:
        self._event.set()
        self._event.clear()

    def fail(self, error: SubductError) -> None:
        """Ends every wait, now and later. Only the first error is kept."""
        self.failure = self.failure or error
        self.notify()

    def check(self) -> None:
        if self.failure:
            # A copy, because an exception's traceback grows each time that it is raised.
            raise copy.copy(self.failure)

    async def wait_for(self, predicate: Callable[[], object]) -> None:
        while not predicate():
            self.check()
            await self._event.wait()


@contextlib.asynccontextmanager
async def deadline(seconds: float | None, error: Callable[[], SubductError]) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(seconds) as scope:
            yield
    except TimeoutError:
        if scope.expired():
            raise error() from None
        raise


@contextlib.asynccontextmanager
async def try_for(seconds: float, *ignored: type[Exception]) -> AsyncIterator[None]:
    """Leaves the block, and raises nothing, after ``seconds`` or one of the ``ignored`` errors."""
    with contextlib.suppress(TimeoutError, *ignored):
        async with asyncio.timeout(seconds):
            yield


async def cancel(tasks: Iterable[asyncio.Task[object]]) -> None:
    """Returns when the tasks have ended, however they do."""
    cancelled = list(tasks)
    for task in cancelled:
        task.cancel()
    await asyncio.gather(*cancelled, return_exceptions=True)
