"""Reads and writes the files of a result store on this machine, without Spark."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from subduct_spark.errors import AnalysisError
from subduct_spark.store.schema import MARKER, TABLES, check_marker

_ARROW_TYPES = {
    "string": pa.string(),
    "bigint": pa.int64(),
    "double": pa.float64(),
    "boolean": pa.bool_(),
    "map<string,string>": pa.map_(pa.string(), pa.string()),
}


def arrow_schema(table: str) -> pa.Schema:
    return pa.schema({name: _ARROW_TYPES[type_] for name, type_ in TABLES[table].items()})


@contextmanager
def locked_for_writing(store: Path) -> Iterator[None]:
    """Makes the store if the folder is new or empty, and takes the lock that a bench takes."""
    marker = store / "store.json"
    try:
        store.mkdir(parents=True, exist_ok=True)
        if not marker.exists():
            if any(store.glob("[!.]*")):
                raise AnalysisError(f"{store} is not a result store, and not empty; name another")
            marker.write_text(MARKER + "\n")
        with marker.open("r+b") as file:
            check_marker(file.read(), str(marker))
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            yield
    except BlockingIOError:
        raise AnalysisError(f"something else is adding to {store}; wait for its end") from None
    except OSError as error:
        raise AnalysisError(f"cannot add to {store}: {error.strerror or error}") from error


def write_file(store: Path, table: str, name: str, rows: pa.Table, **options: Any) -> None:
    """Writes atomically. Write a run's row in `runs` last, since that row marks it as finished."""
    temporary = store / table / f".{name}.parquet"
    temporary.parent.mkdir(exist_ok=True)
    try:
        with temporary.open("wb") as file:
            pq.write_table(rows, file, **options)
        temporary.replace(temporary.with_name(f"{name}.parquet"))
    finally:
        temporary.unlink(missing_ok=True)


def read_file(path: Path, table: str) -> pa.Table:
    """Returns every column of the table, with nulls for the columns that the file lacks."""
    try:
        with path.open("rb") as file:
            return pq.read_table(file, schema=arrow_schema(table))
    except (OSError, pa.ArrowException) as error:
        raise AnalysisError(f"{path} is half-written, or not part of a {table} table") from error
