"""Reads a trace into arrays, whether `subduct capture`, pandas or Spark wrote it."""

import contextlib
import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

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
OPTIONAL = ("raw_subject", "header_bytes", "has_reply", "late", "after_gap")

_MAGIC = b"PAR1"
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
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
    messages_after_gap: int = 0
    """These outlast a filter in pandas or Spark, which drop the metadata that has ``gaps``."""


def read_trace(path: Path) -> Trace:
    """Reads a folder or a single file. Raises SubductError, with the file and the cause."""
    with _blaming(path):
        files = list(_parquet_files(path)) if path.is_dir() else [path]
        if not files:
            raise ValueError("it holds no .parquet file; record some with `subduct capture`")
    gaps = _check_footers(path, files)
    table = pa.Table.from_batches(batch for file in files for batch in _read_batches(path, file))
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
        pc.sum(table["after_gap"]).as_py(),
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
                raise ValueError(f"{path.name} is a folder: name it alone, or move its files up")
        elif path.suffix == ".parquet":
            yield path
        elif path.is_file() and os.access(path, os.R_OK) and _is_parquet(path):
            raise ValueError(f"{path.name} is Parquet too: end its name in .parquet, or move it")


def _is_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_MAGIC)) == _MAGIC


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[pq.ParquetFile]:
    with _blaming(path):
        if path.exists() and not path.is_file():
            raise ValueError("it is not a regular file")
        if not _is_parquet(path):
            raise ValueError("it is not a Parquet file; convert it, as pandas' to_parquet does")
        with path.open("rb") as file:
            yield pq.ParquetFile(file)


def _standard_name(spelling: str) -> str:
    return "_".join(spelling.lower().split())


def _spellings(file: pq.ParquetFile) -> dict[str, str]:
    """The file's own name for each column of a trace that it has."""
    found: dict[str, str] = {}
    for spelling in file.schema_arrow.names:
        if (name := _standard_name(spelling)) in found:
            raise ValueError(f"it has two columns for {name}; drop one")
        if name in REQUIRED + OPTIONAL:
            found[name] = spelling
    return found


def _partition_values(root: Path, path: Path) -> dict[str, str | None]:
    """The columns of a trace that are in the names of the file's folders, and not in the file."""
    pairs = (part.partition("=") for part in path.relative_to(root).parent.parts)
    return {
        name: None if value == _NULL_PARTITION else unquote(value)
        for key, _, value in pairs
        if (name := _standard_name(unquote(key))) in REQUIRED + OPTIONAL
    }


def _check_footers(path: Path, files: list[Path]) -> list[Gap]:
    """Refuses what it can before any row is read, and returns the gaps."""
    rows, gaps = 0, []
    for each in files:
        with _opened(each) as file:
            gaps += schema.decode_gaps(file.metadata.metadata)
            names = _spellings(file) | _partition_values(path, each)
            if missing := [name for name in REQUIRED if name not in names]:
                found = ", ".join(map(repr, file.schema_arrow.names))
                raise ValueError(f"it has no column {' or '.join(missing)}, only {found:.200}")
            rows += file.metadata.num_rows
    with _blaming(path):
        if not rows:
            raise ValueError("it holds no messages")
        if rows > MAX_ROWS:
            raise ValueError(
                f"it holds {rows:,} messages, and the limit is {MAX_ROWS:,}; take fewer of them"
            )
    return gaps


def _read_batches(root: Path, path: Path) -> Iterator[pa.RecordBatch]:
    with _opened(path) as file:
        spellings, partition = _spellings(file), _partition_values(root, path)
        for rows in file.iter_batches(columns=list(spellings.values()), use_threads=False):
            batch = pa.RecordBatch.from_pydict(
                {name: pa.repeat(value, len(rows)) for name, value in partition.items()}
                | {name: rows[spelling] for name, spelling in spellings.items()}
            )
            yield pa.RecordBatch.from_pydict(
                {
                    "time_ns": _times(batch),
                    "subject": _subjects(batch),
                    "payload_bytes": _sizes(batch, "payload_bytes"),
                    "header_bytes": _sizes(batch, "header_bytes"),
                    **{name: _flags(batch, name) for name in ("has_reply", "late", "after_gap")},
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


def _cast(name: str, column: pa.Array, kind: pa.DataType, wanted: str) -> pa.Array:
    try:
        return column.cast(kind)
    except pa.ArrowException as error:
        raise ValueError(f"its column {name} must hold {wanted}: {error}") from None


def _times(batch: pa.RecordBatch) -> pa.Array:
    column, wanted = _column(batch, "time_ns"), "whole nanoseconds or timestamps"
    if pa.types.is_timestamp(column.type):
        column = _cast("time_ns", column, pa.timestamp("ns", column.type.tz), wanted)
    elif pa.types.is_duration(column.type):
        column = _cast("time_ns", column, pa.duration("ns"), wanted)
    elif pa.types.is_temporal(column.type) or pa.types.is_boolean(column.type):
        raise ValueError(f"its column time_ns is {column.type}; give integers or timestamps")
    return _cast("time_ns", column, pa.int64(), wanted)


def _sizes(batch: pa.RecordBatch, name: str) -> pa.Array:
    column = _column(batch, name)
    if pa.types.is_boolean(column.type) or pa.types.is_temporal(column.type):
        raise ValueError(f"its column {name} is {column.type}; give numbers of bytes")
    column = _cast(name, column, pa.int64(), "whole numbers of bytes")
    for size in pc.min_max(column).as_py().values():
        if not 0 <= size <= MAX_MESSAGE_BYTES:
            raise ValueError(f"its column {name} has {size}; a size is 0 to {MAX_MESSAGE_BYTES}")
    return column.cast(pa.uint32())


def _flags(batch: pa.RecordBatch, name: str) -> pa.Array:
    return _cast(name, _column(batch, name), pa.bool_(), "true or false")


def _subjects(batch: pa.RecordBatch) -> pa.DictionaryArray:
    column = _cast("subject", _column(batch, "subject"), pa.large_binary(), "text")
    # A column of nothing but nulls may have any type: after a CSV file, pandas makes it a double.
    if "raw_subject" in batch.schema.names and batch["raw_subject"].null_count < len(batch):
        raw = _cast("raw_subject", batch["raw_subject"], column.type, "bytes")
        column = pc.coalesce(raw, column)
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
