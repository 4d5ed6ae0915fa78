"""Writes the files of a trace."""

import fcntl
import os
import weakref
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from subduct.errors import SubductError
from subduct_experiments.trace import schema
from subduct_experiments.trace.schema import Gap


class Row(NamedTuple):
    time_ns: int
    subject: bytes
    payload_bytes: int
    header_bytes: int = 0
    has_reply: bool = False
    late: bool = False
    after_gap: bool = False


class TraceWriter:
    """Adds numbered files to a folder. Each appears only when it is whole."""

    def __init__(self, folder: Path, payloads: bool = False) -> None:
        """Refuses a folder that holds anything. With ``payloads``, only the user may read it."""
        self.folder, self.payloads = folder, payloads
        self.files = self.rows = 0
        self._columns = schema.COLUMNS_WITH_PAYLOADS if payloads else schema.COLUMNS
        self._file_mode = 0o600 if payloads else 0o666
        try:
            folder.mkdir(0o700 if payloads else 0o777, parents=True, exist_ok=True)
            lock = os.open(folder, os.O_DIRECTORY)
            weakref.finalize(self, os.close, lock)
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if any(folder.iterdir()):
                raise SubductError(f"{folder} is not empty: give --out a new or empty folder")
        except BlockingIOError:
            raise SubductError(f"another capture is writing to {folder}") from None
        except OSError as error:
            raise self._failure(error) from None

    def write(self, columns: dict[str, pa.Array], gaps: Sequence[Gap] = ()) -> None:
        """Takes all columns but `raw_subject`, with the subjects as binary."""
        table = pa.table(
            columns | _subject_columns(columns["subject"]),
            self._columns.with_metadata(schema.encode_metadata(gaps)),
        )
        path = self.folder / f"part-{self.files:08}.parquet"
        partial = path.with_name(f".{path.name}")  # Readers of Parquet pass over hidden files.
        try:
            descriptor = os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, self._file_mode)
            try:
                with os.fdopen(descriptor, "wb") as file:
                    pq.write_table(table, file, write_statistics=["time_ns", "subject"])
                    file.flush()
                    os.fsync(file)
                partial.rename(path)
            finally:
                partial.unlink(missing_ok=True)
        except OSError as error:
            raise self._failure(error) from None
        self.files += 1
        self.rows += len(table)

    def _failure(self, error: OSError) -> SubductError:
        return SubductError(f"cannot write the trace in {self.folder}: {error.strerror or error}")


def write_trace(folder: Path, rows: Iterable[Row], gaps: Sequence[Gap] = ()) -> None:
    """Writes a whole trace, of one file."""
    listed = [Row(*row) for row in rows]
    kinds = {field.name: field.type for field in schema.COLUMNS} | {"subject": pa.binary()}
    columns = {
        name: pa.array([getattr(row, name) for row in listed], kinds[name]) for name in Row._fields
    }
    TraceWriter(folder).write(columns, gaps)


def _subject_columns(subjects: pa.Array) -> dict[str, pa.Array]:
    try:
        text, raw = subjects.cast(pa.string()), pa.nulls(len(subjects), pa.binary())
    except pa.ArrowInvalid:
        encoded = subjects.dictionary_encode()
        escaped = [
            each.decode(errors="backslashreplace") for each in encoded.dictionary.to_pylist()
        ]
        text = pa.array(escaped, pa.string()).take(encoded.indices)
        raw = pc.if_else(pc.equal(text.cast(pa.binary()), subjects), None, subjects)
    return {"subject": text, "raw_subject": raw}
