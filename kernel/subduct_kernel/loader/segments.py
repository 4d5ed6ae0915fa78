"""Gives the table its memory, in segments that the programs find through two maps of maps."""

import contextlib
import ctypes
import logging
import os
import time
from collections.abc import Callable

from subduct_kernel.loader.libbpf import Map
from subduct_kernel.loader.programs import Programs
from subduct_kernel.table.trie import Table

log = logging.getLogger("subduct.kernel")

POOLS = {"nodes": "node_segment", "receivers": "receiver_segment"}
RETRY_INTERVAL_S = 0.25


class Segments:
    def __init__(self, programs: Programs, max_slots: int) -> None:
        self._programs, self._maps = programs, programs.maps
        self._counts = dict.fromkeys(POOLS, 0)
        self._has_failed = False
        self.table = Table(self._maps["table_head"].mmap(), max_slots)
        for pool, first in POOLS.items():
            self._add(pool, self._maps[first])

    @property
    def timeout_s(self) -> float | None:
        """How long ``fill`` can wait, unless the table's eventfd turns readable."""
        return RETRY_INTERVAL_S if self.table.missing else None

    def fill(self, insert_missing: Callable[[], bool]) -> None:
        """Makes room ahead of need, and has the missing subscriptions inserted, some at a time."""
        with contextlib.suppress(BlockingIOError):
            os.eventfd_read(self.table.eventfd)
        self.grow()
        while self.table.missing and (insert_missing() or self.grow()):
            time.sleep(0)  # A worker may be waiting for the lock.
        self._programs.configure(table_full=bool(self.table.missing))

    def grow(self, room: int = 0) -> bool:
        """Adds what the table wants, and enough for so many slots. Returns whether it added any."""
        before = dict(self._counts)
        try:
            for pool, like in POOLS.items():
                while self.table.wants_segment(pool, room):
                    self._add(pool, Map(like, self._maps[like].spec))
            self._has_failed = False
        except OSError as error:
            if not self._has_failed:
                log.warning("Cannot enlarge the kernel's table: %s", error.strerror)
            self._has_failed = True
        return self._counts != before

    def _add(self, pool: str, segment: Map) -> None:
        memory = segment.mmap()
        self._maps[pool].write(self._counts[pool], ctypes.c_int(segment.fd))
        self.table.add_segment(pool, memory)
        self._counts[pool] += 1
