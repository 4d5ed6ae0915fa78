"""Gives busy subjects under an inner wildcard entries of their own, and takes idle ones away."""

import heapq
import time
from typing import Any

from subduct_kernel.loader.programs import Programs
from subduct_kernel.table.compiler import WILDCARDS, Compiler

COLD_AFTER_NS = 10 * 10**9
MAX_HOT_SUBJECTS = 16384


class HotSubjects:
    """The programs do the counting, and ring ``bell`` when a subject turns hot."""

    def __init__(self, programs: Programs, compiler: Compiler) -> None:
        self._programs, self._compiler = programs, compiler
        self._subjects: set[bytes] = set()
        self._checks: list[tuple[int, bytes]] = []  # A heap: when each could first be cold.
        programs.maps[b"newly_hot"].open_ring_buffer(self._install)
        self.bell: int = programs.maps[b"newly_hot"].map_fd

    def __len__(self) -> int:
        return len(self._subjects)

    @property
    def patience_s(self) -> float | None:
        """How long ``update`` can wait, unless the bell rings."""
        return max(0, self._checks[0][0] - time.monotonic_ns()) / 1e9 if self._checks else None

    def _install(self, _context: Any, address: int, _size: int) -> None:
        key = self._programs.maps[b"entries"].Key.from_address(address)
        subject = bytes(key.text)[: key.bits // 8 - 1]
        if subject in self._subjects or len(self) == MAX_HOT_SUBJECTS:
            return
        if not any(token in WILDCARDS for token in subject.split(b".")):
            self._subjects.add(subject)
            self._compiler.set_hot(subject, True)
            heapq.heappush(self._checks, (time.monotonic_ns() + COLD_AFTER_NS, subject))

    def update(self) -> None:
        self._programs.maps.ring_buffer_consume()
        now_ns = time.monotonic_ns()
        while self._checks and self._checks[0][0] <= now_ns:
            _, subject = heapq.heappop(self._checks)
            heat = self._programs.maps[b"heat"].get(self._programs.key(subject + b" "))
            if heat and heat.used_ns + COLD_AFTER_NS > now_ns:
                heapq.heappush(self._checks, (heat.used_ns + COLD_AFTER_NS, subject))
            else:
                self._subjects.remove(subject)
                self._compiler.set_hot(subject, False)
