"""Hears from the programs of the subscriptions whose UNSUB counts they have used up."""

import collections
import struct
import time

from subduct_kernel.loader.libbpf import RingBuffer
from subduct_kernel.loader.programs import Programs

RECORD = struct.Struct("QQ")  # struct spent
RECORD_HEADER_BYTES = 8
PAUSE_S = 0.02  # after a read, so that a stream of requests wakes the broker only now and then


class SpentSubscriptions:
    def __init__(self, programs: Programs) -> None:
        ring = programs.maps["spent_subscriptions"]
        self._reader, self._fd = RingBuffer(ring), ring.fd
        self._capacity = ring.spec.max_entries // (RECORD_HEADER_BYTES + RECORD.size)
        self._due_at: float | None = None

    @property
    def fds(self) -> list[int]:
        return [] if self._due_at else [self._fd]

    @property
    def timeout_s(self) -> float | None:
        return self._due_at and max(0, self._due_at - time.monotonic())

    def take(self) -> dict[int, list[int]] | None:
        """Their sids, by client. None if the ring may have been full, so that any may be spent."""
        records, sids = self._reader.take(), collections.defaultdict(list)
        self._due_at = time.monotonic() + PAUSE_S if records else None
        for client, sid in map(RECORD.unpack, records):
            sids[client].append(sid)
        return sids if len(records) < self._capacity - 1 else None
