"""Writes the files of a report: the page, its figures, and the tidy tables as Parquet and CSV."""

import csv
import io
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from subduct_spark.errors import AnalysisError
from subduct_spark.runtime.filesystem import HadoopPath
from subduct_spark.runtime.signals import signals_deferred
from subduct_spark.store.schema import REPORT_PAGE

_TABLE_FORMAT = {"subduct.report": '{"version": 1}'}
# A spreadsheet runs a cell that starts with one of these, whether it is quoted or not.
_FORMULA_STARTS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")


def check_writable(folder: HadoopPath) -> None:
    """Lets a bad --out fail before the analysis, and not after it."""
    with _with_out_hint(), signals_deferred():
        if folder.exists() and not folder.is_folder():
            raise AnalysisError(f"{folder} is not a folder")
        if (folder / REPORT_PAGE).is_folder():
            raise AnalysisError(f"{folder / REPORT_PAGE} is a folder")
        folder.make_folder()
        with _temporary_path(folder) as probe:
            probe.write(b"")


def write_outputs(
    folder: HadoopPath, html: str, folders: Mapping[str, Mapping[str, bytes]]
) -> None:
    """Nothing of an earlier report is replaced until all of this one is written."""
    with _with_out_hint(), signals_deferred(), ExitStack() as stack:
        staged = {
            name: stack.enter_context(_temporary_path(folder)) for name in (*folders, REPORT_PAGE)
        }
        staged[REPORT_PAGE].write(html.encode())
        for name, files in folders.items():
            staged[name].make_folder()
            for file, content in files.items():
                (staged[name] / file).write(content)
        for name, temporary in staged.items():
            temporary.replace(folder / name)


@contextmanager
def _temporary_path(folder: HadoopPath) -> Iterator[HadoopPath]:
    temporary = folder / f".report-{uuid.uuid4().hex}"
    try:
        yield temporary
    finally:
        temporary.remove()


@contextmanager
def _with_out_hint() -> Iterator[None]:
    try:
        yield
    except AnalysisError as error:
        raise AnalysisError(f"{error}; name a writable folder with --out") from error


def table_files(tables: Mapping[str, pa.Table], *, with_csv: bool) -> dict[str, bytes]:
    files = {f"{name}.parquet": _parquet(table) for name, table in tables.items()}
    if with_csv:
        files |= {f"{name}.csv": _csv(table) for name, table in tables.items()}
    return files


def _parquet(table: pa.Table) -> bytes:
    file = io.BytesIO()
    pq.write_table(table.replace_schema_metadata(_TABLE_FORMAT), file)
    return file.getvalue()


def _csv(table: pa.Table) -> bytes:
    return csv_file(table.column_names, (row.values() for row in table.to_pylist()))


def csv_file(headings: Iterable[str], rows: Iterable[Iterable[Any]]) -> bytes:
    """Text is always quoted, as some spreadsheets also split at a semicolon or a tab."""
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(headings)
    writer.writerows(map(_csv_cell, row) for row in rows)
    # Without the byte order mark, Excel garbles accents.
    return text.getvalue().encode("utf-8-sig")


def _csv_cell(value: Any) -> Any:
    if isinstance(value, list):
        value = ", ".join(value)
    if isinstance(value, str) and (
        value.lstrip().startswith(_FORMULA_STARTS) or value.startswith(("\t", "\r", "\n", "'"))
    ):
        return f"'{value}"
    return value
