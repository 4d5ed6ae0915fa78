"""Allocates ranges of slots in an array that BPF programs read without a lock."""

from collections.abc import Callable


class SlotAllocator:
    """A buddy allocator. A retired range is reused only after ``wait_for_readers`` has returned."""

    def __init__(self, capacity: int, wait_for_readers: Callable[[], None]) -> None:
        """``capacity`` is a power of two."""
        self._wait_for_readers = wait_for_readers
        self._free: list[set[int]] = [set() for _ in range(_order(capacity))] + [{0}]
        self._retired: list[tuple[int, int]] = []
        self._retired_slots, self._reclaim_threshold = 0, capacity // 64

    def allocate(self, count: int) -> int | None:
        """The first slot of a range, or None if there is no room."""
        wanted = _order(count)
        if self._retired_slots >= self._reclaim_threshold and not any(self._free[wanted:]):
            self.reclaim()
        for order in range(wanted, len(self._free)):
            if self._free[order]:
                first = self._free[order].pop()
                for half in range(wanted, order):
                    self._free[half].add(first + (1 << half))
                return first
        return None

    def retire(self, first: int, count: int) -> None:
        """Frees a range that no map points at, but that a running program may still read."""
        self._retired.append((first, _order(count)))
        self._retired_slots += 1 << _order(count)

    def reclaim(self) -> None:
        """Can take milliseconds, so ``allocate`` calls it only once many slots are retired."""
        if self._retired:
            self._wait_for_readers()
        while self._retired:
            self._release(*self._retired.pop())
        self._retired_slots = 0

    def _release(self, first: int, order: int) -> None:
        while (buddy := first ^ 1 << order) in self._free[order]:
            self._free[order].remove(buddy)
            first, order = min(first, buddy), order + 1
        self._free[order].add(first)


def _order(count: int) -> int:
    return (count - 1).bit_length()
