"""Gives busy subjects under an inner wildcard entries of their own, and takes idle ones away."""

import heapq
import time
from typing import Any

from subduct_kernel.loader.programs import Programs
from subduct_kernel.table.compiler import WILDCARDS, Compiler

IDLE_TIMEOUT_NS = 10 * 10**9
MAX_HOT_SUBJECTS = 16384


class HotSubjects:
    """The programs do the counting, and make ``fd`` readable when a subject turns hot."""

    def __init__(self, programs: Programs, compiler: Compiler) -> None:
        self._programs, self._compiler = programs, compiler
        self._subjects: set[bytes] = set()
        self._expiries: list[tuple[int, bytes]] = []  # A heap of the earliest times to expire.
        programs.bpf[b"hot_subjects"].open_ring_buffer(self._add)
        self.fd: int = programs.bpf[b"hot_subjects"].map_fd

    def __len__(self) -> int:
        return len(self._subjects)

    @property
    def timeout_s(self) -> float | None:
        """How long ``update`` can wait, unless ``fd`` turns readable."""
        return max(0, self._expiries[0][0] - time.monotonic_ns()) / 1e9 if self._expiries else None

    def _add(self, _context: Any, address: int, _size: int) -> None:
        key = self._programs.bpf[b"entries"].Key.from_address(address)
        subject = bytes(key.text)[: key.bits // 8 - 1]
        if subject in self._subjects or len(self) == MAX_HOT_SUBJECTS:
            return
        if not any(token in WILDCARDS for token in subject.split(b".")):
            self._subjects.add(subject)
            self._compiler.set_hot(subject, True)
            heapq.heappush(self._expiries, (time.monotonic_ns() + IDLE_TIMEOUT_NS, subject))

    def update(self) -> None:
        self._programs.bpf.ring_buffer_consume()
        now_ns = time.monotonic_ns()
        while self._expiries and self._expiries[0][0] <= now_ns:
            _, subject = heapq.heappop(self._expiries)
            usage = self._programs.bpf[b"subject_usage"].get(self._programs.key(subject + b" "))
            if usage and usage.used_ns + IDLE_TIMEOUT_NS > now_ns:
                heapq.heappush(self._expiries, (usage.used_ns + IDLE_TIMEOUT_NS, subject))
            else:
                self._subjects.remove(subject)
                self._compiler.set_hot(subject, False)
