"""Gathers a capture's messages and gaps into files, which another thread writes."""

import math
import sys
import time
from concurrent.futures import Future, ThreadPoolExecutor

from subduct.errors import SubductError
from subduct_experiments.trace.batch import Batch
from subduct_experiments.trace.schema import Gap
from subduct_experiments.trace.writer import TraceWriter

MAX_FILE_ROWS = 500_000
MAX_FILE_BYTES = 32 << 20
MAX_FILE_AGE_S = 2.0


class Recorder:
    """Holds two batches at most: one that it fills, and one that is being written."""

    def __init__(self, writer: TraceWriter, count: int | None) -> None:
        self.rows = self.late_rows = self.gaps = 0
        self._writer = writer
        self._count = count or sys.maxsize
        self._batch = Batch(writer.payloads)
        self._new_gaps: list[Gap] = []
        self._after_gap = False
        self._due_s = math.inf
        self._thread = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None

    @property
    def has_count(self) -> bool:
        return self.rows == self._count

    @property
    def has_failed(self) -> bool:
        return bool(self._writing and self._writing.done() and self._writing.exception())

    def add(self, data: bytearray, time_ns: int, late: bool) -> tuple[int, int]:
        """Records the messages at the start of ``data``. Returns what ``Batch.parse`` does."""
        batch, before = self._batch, self._batch.rows
        try:
            return batch.parse(data, self._count - self.rows, time_ns, late, self._after_gap)
        finally:
            if added := batch.rows - before:
                self.rows += added
                self.late_rows += added * late
                self._after_gap = False
                self._set_due_time()

    def expect_gap(self) -> None:
        """Marks the next message, which may come before the end of the gap is known."""
        self._after_gap = True

    def add_gap(self, gap: Gap) -> None:
        self.gaps += 1
        self._new_gaps.append(gap)
        self._set_due_time()

    def roll_if_due(self) -> None:
        if (
            self._batch.rows >= MAX_FILE_ROWS
            or self._batch.binary_bytes >= MAX_FILE_BYTES
            or time.monotonic() >= self._due_s
        ):
            self._roll()

    def finish(self) -> None:
        """Writes the rest. Raises SubductError if any file could not be written."""
        if self._batch.rows or self._new_gaps or not self._writing:
            self._roll()
        self._thread.shutdown()
        try:
            if self._writing:
                self._writing.result()
        except SubductError as error:
            kept = f"it holds the first {self._writer.rows:,} of {self.rows:,} messages"
            raise SubductError(f"{error}; {kept}") from None

    def _set_due_time(self) -> None:
        self._due_s = min(self._due_s, time.monotonic() + MAX_FILE_AGE_S)

    def _roll(self) -> None:
        # This waits for a slow disk, so that messages wait at the server and are not dropped here.
        if self._writing and self._writing.exception():
            return
        batch, gaps = self._batch, self._new_gaps
        self._batch, self._new_gaps, self._due_s = Batch(self._writer.payloads), [], math.inf
        self._writing = self._thread.submit(lambda: self._writer.write(batch.columns(), gaps))
