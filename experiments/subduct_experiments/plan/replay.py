"""A trace as a replay plays it, and the settings that follow from it."""

import functools
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from subduct.errors import SubductError
from subduct_experiments.errors import RunError
from subduct_experiments.plan.workload import (
    MAX_PAYLOAD_BYTES,
    MIN_HEADER_BYTES,
    NUMBER_BYTES,
    Workload,
)
from subduct_experiments.trace.reader import Trace, read_trace

MAX_SUBJECT_BYTES = 2000


@dataclass(frozen=True, eq=False)
class Recording:
    trace: Trace
    payload_bytes: NDArray[np.uint32]
    header_bytes: NDArray[np.uint32]
    """Both are the trace's, but no less than the generator needs for a number or a header."""

    @property
    def span_ns(self) -> float:
        """The time until the last message, and one mean gap after it."""
        times_ns = self.trace.times_ns
        return float(times_ns[-1]) * len(times_ns) / max(1, len(times_ns) - 1)

    @property
    def flaws(self) -> str:
        """What the capture reported against itself. It is empty for a whole trace."""
        gaps = max(len(self.trace.gaps), self.trace.messages_after_gap)
        counts = {"gaps": gaps, "late times": self.trace.late_messages}
        return " and ".join(f"{name} ({count:,})" for name, count in counts.items() if count)

    def interests(self, literal: bool) -> tuple[list[bytes], NDArray[np.uint32]]:
        """Returns each subject, or a wildcard for each first token, and each subject's index."""
        numbers: dict[bytes, int] = {}
        indexes = []
        for subject in self.trace.subjects:
            token, dot, _ = subject.partition(b".")
            interest = token + b".>" if dot and not literal else subject
            indexes.append(numbers.setdefault(interest, len(numbers)))
        return list(numbers), np.array(indexes, np.uint32)


def read_recording(path: Path) -> Recording:
    """Raises SubductError. A trace is read once for all its runs, unless its files change."""
    try:
        files = ((each, each.stat()) for each in sorted([path, *path.rglob("*.parquet")]))
        stamps = tuple((each, stat.st_size, stat.st_mtime_ns) for each, stat in files)
    except OSError as error:
        raise SubductError(f"cannot read the trace {path}: {error.strerror}") from None
    return _read(path, stamps)


def recording_of(workload: Workload) -> Recording:
    """Returns the trace that the plan named, which this host must have at the same path."""
    assert workload.trace
    recording = read_recording(workload.trace)
    if recording.trace.digest != workload.trace_digest:
        raise RunError(f"the trace {workload.trace} is not the one that the plan was read with")
    return recording


@functools.lru_cache(maxsize=1)
def _read(path: Path, _stamps: object) -> Recording:
    trace = read_trace(path)
    payload_bytes = np.maximum(trace.payload_bytes, NUMBER_BYTES)
    header_bytes = np.maximum(trace.header_bytes, MIN_HEADER_BYTES) * (trace.header_bytes > 0)
    if (largest := int((payload_bytes.astype(np.int64) + header_bytes).max())) > MAX_PAYLOAD_BYTES:
        raise SubductError(
            f"{path} has a message of {largest:,} bytes, and the brokers take "
            f"{MAX_PAYLOAD_BYTES:,}: filter those out"
        )
    if (longest := max(map(len, trace.subjects))) > MAX_SUBJECT_BYTES:
        raise SubductError(
            f"{path} has a subject of {longest:,} bytes, and a replay takes "
            f"{MAX_SUBJECT_BYTES:,}: filter those out"
        )
    return Recording(trace, payload_bytes, header_bytes)
