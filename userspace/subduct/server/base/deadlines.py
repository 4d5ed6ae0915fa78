"""Timers for many connections, at less cost than one of the event loop's for each."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class Deadlines(Generic[T]):
    """Items with the same delay fall due in the order of their start, so they share one timer."""

    def __init__(self, on_due: Callable[[T], object]) -> None:
        self._on_due, self._loop = on_due, asyncio.get_running_loop()
        self._by_delay: dict[float, OrderedDict[T, float]] = {}

    def start(self, item: T, delay_s: float) -> None:
        """The item must have no deadline."""
        if delay_s not in self._by_delay:
            self._by_delay[delay_s] = OrderedDict()
            self._loop.call_later(delay_s, self._expire, delay_s)
        self._by_delay[delay_s][item] = time.monotonic() + delay_s

    def cancel(self, item: T) -> bool:
        """Returns whether the item had a deadline."""
        return any(queue.pop(item, None) for queue in self._by_delay.values())

    def _expire(self, delay_s: float) -> None:
        queue, now = self._by_delay[delay_s], time.monotonic()
        while queue:
            item, due = next(iter(queue.items()))
            if due > now:
                self._loop.call_at(due, self._expire, delay_s)
                return
            del queue[item]
            self._on_due(item)
        del self._by_delay[delay_s]
