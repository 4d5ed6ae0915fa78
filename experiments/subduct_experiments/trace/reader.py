"""Reads a trace into arrays, whether `subduct capture`, pandas or Spark wrote it."""

import contextlib
import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from subduct.client.protocol.operations import MAX_MESSAGE_BYTES, MAX_NAMES_BYTES
from subduct.errors import SubductError
from subduct_experiments.trace import schema
from subduct_experiments.trace.schema import Gap

MAX_ROWS = 20_000_000
REQUIRED = ("time_ns", "subject", "payload_bytes")
OPTIONAL = ("raw_subject", "header_bytes", "has_reply", "late")

_SUBJECT_FAULTS = {
    r"[ \t\r\n]": "has a blank",
    r"(^|\.)[*>](\.|$)": "has a wildcard",
    r"(^|\.)(\.|$)": "has an empty token",
}


@dataclass(frozen=True, eq=False)
class Trace:
    """Each array has an entry for each message, in order of time."""

    times_ns: NDArray[np.int64]
    """The first is 0."""
    subjects: list[bytes]
    """Each one once, in order of first use."""
    subject_indexes: NDArray[np.uint32]
    payload_bytes: NDArray[np.uint32]
    header_bytes: NDArray[np.uint32]
    """The size of the whole header block, or 0."""
    has_reply: NDArray[np.bool_]
    digest: str
    """A hash of all the above."""
    gaps: tuple[Gap, ...] = ()
    late_messages: int = 0
    """How many were recorded behind a backlog, and so have late times."""


def read_trace(path: Path) -> Trace:
    """Reads a folder or a single file. Raises SubductError, with the file and the cause."""
    with _blaming(path):
        files = list(_parquet_files(path)) if path.is_dir() else [path]
        if not files:
            raise ValueError("it holds no .parquet file; record some with `subduct capture`")
    gaps = _check_footers(path, files)
    table = pa.Table.from_batches(batch for file in files for batch in _read_batches(file))
    times = table["time_ns"].to_numpy()
    if int(times.max()) - int(times.min()) > np.iinfo(np.int64).max:
        raise SubductError(f"cannot read the trace {path}: its times span centuries")
    order = np.argsort(times, kind="stable")
    subjects, indexes = _in_order_of_first_use(table["subject"], order)
    times_ns = times[order] - times.min()
    payload_bytes, header_bytes, has_reply = (
        table[name].to_numpy()[order] for name in ("payload_bytes", "header_bytes", "has_reply")
    )
    digest = hashlib.sha256(b" ".join(subjects) + b"\n")
    for array in times_ns, indexes, payload_bytes, header_bytes, has_reply:
        digest.update(array.data)
    return Trace(
        times_ns,
        subjects,
        indexes,
        payload_bytes,
        header_bytes,
        has_reply,
        digest.hexdigest()[:12],
        tuple(gaps),
        pc.sum(table["late"]).as_py(),
    )


@contextlib.contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, pa.ArrowException) as error:
        cause = getattr(error, "strerror", None) or " ".join(str(error).split())
        raise SubductError(f"cannot read the trace {path}: {cause}") from None


def _parquet_files(folder: Path) -> Iterator[Path]:
    """Passes over hidden files and markers, and enters partitions (KEY=VALUE), as Spark does."""
    for path in sorted(folder.iterdir()):
        if path.name.startswith((".", "_")):
            continue
        if path.is_dir():
            if "=" in path.name:
                yield from _parquet_files(path)
        elif path.suffix == ".parquet":
            yield path


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[pq.ParquetFile]:
    with _blaming(path):
        if path.exists() and not path.is_file():
            raise ValueError("it is not a regular file")
        with path.open("rb") as file:
            yield pq.ParquetFile(file)


def _check_footers(path: Path, files: list[Path]) -> list[Gap]:
    """Refuses what it can before any row is read, and returns the gaps."""
    rows, gaps = 0, []
    for each in files:
        with _opened(each) as file:
            gaps += schema.decode_gaps(file.metadata.metadata)
            if missing := [name for name in REQUIRED if name not in file.schema_arrow.names]:
                raise ValueError(f"it has no column {' or '.join(missing)}")
            rows += file.metadata.num_rows
    with _blaming(path):
        if not rows:
            raise ValueError("it holds no messages")
        if rows > MAX_ROWS:
            raise ValueError(
                f"it holds {rows:,} messages, and the limit is {MAX_ROWS:,}; take fewer of them"
            )
    return gaps


def _read_batches(path: Path) -> Iterator[pa.RecordBatch]:
    with _opened(path) as file:
        names = [name for name in REQUIRED + OPTIONAL if name in file.schema_arrow.names]
        for batch in file.iter_batches(columns=names, use_threads=False):
            yield pa.RecordBatch.from_pydict(
                {
                    "time_ns": _times(batch),
                    "subject": _subjects(batch),
                    "payload_bytes": _sizes(batch, "payload_bytes"),
                    "header_bytes": _sizes(batch, "header_bytes"),
                    "has_reply": _flags(batch, "has_reply"),
                    "late": _flags(batch, "late"),
                }
            )


def _column(batch: pa.RecordBatch, name: str) -> pa.Array:
    """All zeros for a column that the file lacks."""
    if name not in batch.schema.names:
        return pa.array(np.zeros(len(batch), np.int64))
    column = batch[name]
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if column.null_count:
        raise ValueError(f"its column {name} has nulls; drop those rows or fill them")
    return column


def _cast(name: str, column: pa.Array, kind: pa.DataType) -> pa.Array:
    try:
        return column.cast(kind)
    except pa.ArrowException as error:
        raise ValueError(f"its column {name} cannot be read as {kind}: {error}") from None


def _times(batch: pa.RecordBatch) -> pa.Array:
    column = _column(batch, "time_ns")
    if pa.types.is_timestamp(column.type):
        column = _cast("time_ns", column, pa.timestamp("ns", column.type.tz))
    elif pa.types.is_duration(column.type):
        column = _cast("time_ns", column, pa.duration("ns"))
    elif pa.types.is_temporal(column.type) or pa.types.is_boolean(column.type):
        raise ValueError(f"its column time_ns is {column.type}; give integers or timestamps")
    return _cast("time_ns", column, pa.int64())


def _sizes(batch: pa.RecordBatch, name: str) -> pa.Array:
    column = _cast(name, _column(batch, name), pa.int64())
    for size in pc.min_max(column).as_py().values():
        if not 0 <= size <= MAX_MESSAGE_BYTES:
            raise ValueError(f"its column {name} has {size}; a size is 0 to {MAX_MESSAGE_BYTES}")
    return column.cast(pa.uint32())


def _flags(batch: pa.RecordBatch, name: str) -> pa.Array:
    return _cast(name, _column(batch, name), pa.bool_())


def _subjects(batch: pa.RecordBatch) -> pa.DictionaryArray:
    column = _cast("subject", _column(batch, "subject"), pa.large_binary())
    if "raw_subject" in batch.schema.names:
        column = pc.coalesce(_cast("raw_subject", batch["raw_subject"], column.type), column)
    encoded = column.dictionary_encode()
    distinct = encoded.dictionary
    faults = {
        fault: pc.match_substring_regex(distinct, pattern)
        for pattern, fault in _SUBJECT_FAULTS.items()
    }
    too_long = pc.greater(pc.binary_length(distinct), MAX_NAMES_BYTES)
    for fault, found in (faults | {f"has over {MAX_NAMES_BYTES} bytes": too_long}).items():
        if bad := distinct.filter(found):
            subject = bad[0].as_py()[:80].decode(errors="backslashreplace")
            raise ValueError(f"the subject {subject!r} {fault}, so it cannot be published")
    return encoded


def _in_order_of_first_use(
    column: pa.ChunkedArray, order: NDArray[Any]
) -> tuple[list[bytes], NDArray[np.uint32]]:
    unified = column.unify_dictionaries().combine_chunks()
    renumbered = unified.indices.take(order).dictionary_encode()
    subjects = unified.dictionary.take(renumbered.dictionary).to_pylist()
    return subjects, renumbered.indices.to_numpy().astype(np.uint32)
