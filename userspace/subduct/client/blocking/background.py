"""The thread that runs a blocking client's policy, and serves its sockets when nobody else does.

One lock guards the whole client. This thread has it except while it sleeps, so the asyncio client's
code runs here unchanged. It must not wake for each message, and so looks at the sockets only once a
tick for as long as the application's own threads do.
"""

from __future__ import annotations

import asyncio
import os
import selectors
import socket
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

from subduct.client.blocking.poller import Poller, Scheduler
from subduct.client.connection.stream import client_closed
from subduct.client.connection.waiting import cancel
from subduct.client.errors import ClosedError

T = TypeVar("T")

TICK_S = 0.005
QUIET_TICKS = 40
MAX_POLLS_PER_TICK = 16


class _Selector(selectors.EpollSelector):
    def __init__(self, lock: threading.RLock) -> None:
        super().__init__()
        self._lock = lock

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        self._lock.release()
        try:
            return super().select(timeout)
        finally:
            self._lock.acquire()


class _Loop(asyncio.SelectorEventLoop):
    """Any thread that has the lock may give it work."""

    thread: threading.Thread

    def __init__(self, lock: threading.RLock, poller: Poller) -> None:
        super().__init__(_Selector(lock))
        self.scheduler = Scheduler(super().call_soon, poller)
        self.call_soon = self.scheduler.call_soon  # type: ignore[assignment]

    def call_at(self, *arguments: Any, **keywords: Any) -> Any:  # type: ignore[override]
        if threading.current_thread() is not self.thread:
            self.call_soon(int)  # It may be asleep for longer.
        return super().call_at(*arguments, **keywords)

    async def getaddrinfo(self, *arguments: Any, **keywords: Any) -> Any:
        """Needs no executor, which would refuse to work once the main thread has ended."""
        found: Future[Any] = Future()

        def resolve() -> None:
            if found.set_running_or_notify_cancel():
                try:
                    found.set_result(socket.getaddrinfo(*arguments, **keywords))
                except Exception as error:
                    found.set_exception(error)

        threading.Thread(target=resolve, name="subduct-resolver", daemon=True).start()
        return await asyncio.wrap_future(found)


class Background:
    def __init__(self, *, spins: bool) -> None:
        self.lock = threading.RLock()
        self.poller = Poller(self.lock, spins)
        self._loop = _Loop(self.lock, self.poller)
        self._loop.set_debug(False)  # It would take the other threads' calls for mistakes.
        self._loop.add_reader(self.poller.turn_fd, self._on_wake)
        self._loop.thread = threading.Thread(target=self._run, name="subduct-client", daemon=True)
        self._tick_timer: asyncio.Handle | None = None
        self._turns = self._quiet_ticks = 0
        self._ended = _closed_gate()
        self.is_stopped = False
        self._loop.thread.start()

    def _run(self) -> None:
        with self.lock:
            self._loop.scheduler.take_over()
            self._loop.run_forever()
            self._loop.run_until_complete(cancel(asyncio.all_tasks(self._loop)))
            self._loop.close()
            while self.poller.has_leader:
                self.poller.follow(TICK_S)
            self.poller.close()
            self._ended.release()

    def call(self, start: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Runs a coroutine, and waits for it. An interrupt cancels it."""
        if threading.current_thread() is self._loop.thread:
            raise ClosedError("the client cannot wait in its own thread; log through a queue")
        tasks: list[asyncio.Task[T]] = []
        done = _closed_gate()

        async def run() -> T:
            self._watch()
            return await start()

        def begin() -> None:  # In the background thread, where no signal can cut it short.
            tasks.append(self._loop.create_task(run()))
            tasks[0].add_done_callback(lambda _: done.release())

        with self.lock:
            if self.is_stopped:
                raise client_closed()
            try:
                self._loop.call_soon(begin)
                self.poller.sleep_on(done)
            except BaseException:
                if not self.is_stopped:
                    self._loop.call_soon(lambda: [task.cancel() for task in tasks])
                raise
        if tasks[0].cancelled():
            raise client_closed()
        return tasks[0].result()

    def stop(self) -> None:
        with self.lock:
            if not self.is_stopped:
                self.is_stopped = True
                self._loop.call_soon(self._loop.stop)
                self.poller.sleep_on(self._ended, 1)

    def leave_to_parent(self) -> None:
        """For the child of a fork, which has neither this thread nor any that held the lock."""
        self.lock._at_fork_reinit()  # type: ignore[attr-defined]
        self.is_stopped = True
        self.poller.leave_to_parent()

    def _watch(self) -> None:
        """Waits on the sockets until the application's next turn."""
        if self._tick_timer:
            self._tick_timer.cancel()
        self.poller.is_watched = True
        self._loop.add_reader(self.poller.fileno(), self._on_readable)
        self._loop.call_soon(self.poller.poll)

    def _on_readable(self) -> None:
        if self.poller.has_leader:
            self._start_ticking()
        else:
            self.poller.poll()

    def _on_wake(self) -> None:
        os.eventfd_read(self.poller.turn_fd)
        self._loop.scheduler.take_over()
        if not self.poller.is_watched:
            self._start_ticking()

    def _start_ticking(self) -> None:
        self.poller.is_watched = False
        if self._loop.remove_reader(self.poller.fileno()):
            self._quiet_ticks = 0
            self._tick_timer = self._loop.call_later(TICK_S, self._tick)

    def _tick(self) -> None:
        if self.is_stopped:
            return
        self._quiet_ticks = self._quiet_ticks + 1 if self.poller.turns == self._turns else 0
        self._turns = self.poller.turns
        for _ in range(MAX_POLLS_PER_TICK if self._quiet_ticks else 1):
            if not self.poller.poll():
                break
        if self._quiet_ticks < QUIET_TICKS:
            self._tick_timer = self._loop.call_later(TICK_S, self._tick)
        else:
            self._watch()


def _closed_gate() -> threading.Lock:
    gate = threading.Lock()
    gate.acquire()
    return gate
