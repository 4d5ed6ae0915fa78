"""The thread that runs a blocking client's policy, and serves its sockets when nobody else does.

One lock guards the whole client. This thread has it except while it sleeps, so the asyncio client's
code runs here unchanged. It must not wake for each message, and so looks at the sockets only once a
tick for as long as the application's own threads do.
"""

import asyncio
import selectors
import threading
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from subduct.client.blocking.poller import Poller
from subduct.client.connection.stream import client_closed
from subduct.client.connection.waiting import cancel

T = TypeVar("T")

TICK_S = 0.005
QUIET_TICKS = 40
MAX_POLLS_PER_TICK = 16


class _Selector(selectors.EpollSelector):
    def __init__(self, lock: threading.Condition) -> None:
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

    def call_soon(self, *arguments: Any, **keywords: Any) -> Any:  # type: ignore[override]
        if threading.current_thread() is self.thread:
            return super().call_soon(*arguments, **keywords)
        return self.call_soon_threadsafe(*arguments, **keywords)

    def call_at(self, *arguments: Any, **keywords: Any) -> Any:  # type: ignore[override]
        if threading.current_thread() is not self.thread:
            self.call_soon_threadsafe(int)  # It may be asleep for longer.
        return super().call_at(*arguments, **keywords)


class Background:
    def __init__(self, *, spins: bool) -> None:
        self.lock = threading.RLock()
        self._changed = threading.Condition(self.lock)
        self.poller = Poller(self._changed, spins)
        self._loop = _Loop(_Selector(self._changed))
        self._loop.set_debug(False)  # It would take the other threads' calls for mistakes.
        self._loop.thread = threading.Thread(target=self._run, name="subduct-client", daemon=True)
        self._tick_timer: asyncio.Handle | None = None
        self._turns = self._quiet_ticks = 0
        self.is_stopped = False
        self._loop.thread.start()

    def _run(self) -> None:
        with self.lock:
            self._loop.run_forever()
            self._loop.run_until_complete(cancel(asyncio.all_tasks(self._loop)))
            self._loop.close()
            while self.poller.has_leader:
                self._changed.wait(TICK_S)
            self.poller.close()

    def call(self, start: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Runs a coroutine, and waits for it. An interrupt cancels it."""
        with self.lock:
            if self.is_stopped:
                raise client_closed()
            self._watch()
            task = self._loop.create_task(start())
            task.add_done_callback(lambda _: self._changed.notify_all())
            try:
                self._changed.wait_for(task.done)
            except BaseException:
                if not self.is_stopped:
                    task.cancel()
                raise
            if task.cancelled():
                raise client_closed()
            return task.result()

    def stop(self) -> None:
        with self.lock:
            if not self.is_stopped:
                self.is_stopped, self.poller.on_next_turn = True, None
                self._loop.call_soon(self._loop.stop)
        self._loop.thread.join(1)

    def _watch(self) -> None:
        """Waits on the sockets, or for their leader to leave, until the application's next turn."""
        if self._tick_timer:
            self._tick_timer.cancel()
        self.poller.on_next_turn = self._start_ticking
        if not (self.poller.is_watched or self.poller.has_leader):
            self.poller.is_watched = True
            self._loop.add_reader(self.poller.fileno(), self.poller.poll)
            self._loop.call_soon(self.poller.poll)

    def _start_ticking(self) -> None:
        if self.poller.is_watched:
            self.poller.is_watched = False
            self._loop.remove_reader(self.poller.fileno())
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
