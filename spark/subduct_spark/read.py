"""Validates a result store, and reads its tables as DataFrames."""

import re
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from os import PathLike
from typing import NamedTuple
from urllib.parse import unquote

from pyspark.sql import DataFrame, DataFrameReader, Row, SparkSession
from pyspark.sql import functions as f

from subduct_spark.errors import AnalysisError
from subduct_spark.runtime.filesystem import HadoopPath, display_path
from subduct_spark.runtime.spark_errors import SPARK_ERRORS
from subduct_spark.store import validation
from subduct_spark.store.schema import BIN, HISTOGRAM_TABLES, TABLES

_DETAIL_TABLES = [table for table in TABLES if table != "runs"]
_OTHER_TABLES = [table for table in _DETAIL_TABLES if table not in HISTOGRAM_TABLES]
_PLAIN_PATHS = {
    # Spark treats paths as glob patterns, and escaping them fails beside a colon.
    "__globPaths__": "false",
    # This turns off the search for partitions, which would make columns of `a=b` folders.
    "recursiveFileLookup": "true",
}


class Tables(NamedTuple):
    runs: DataFrame
    latency: DataFrame
    syscalls: DataFrame
    corrected: DataFrame
    seconds: DataFrame
    samples: DataFrame
    steps: DataFrame
    counters: DataFrame
    flows: DataFrame
    flow_latency: DataFrame
    programs: DataFrame
    notices: list[str]
    """Which files were left out, or counted once, and why."""
    bins: DataFrame
    """The histogram tables, summed by `run_id`, `table`, `second`, `flow` and `bin`."""


def read_store(spark: SparkSession, path: str | PathLike[str]) -> Tables:
    """Reads the tables of docs/reference/results.md. A run that was copied in twice appears once.

    Reads every row once, and raises an AnalysisError that names any damaged or missing file.
    """
    store = validation.list_store(HadoopPath(spark, str(path)))
    # A bench writes `runs` last. Scanning it first gives only runs that have all their files.
    runs = _scan(store, ["runs"])
    with naming_unreadable_files("store"), ThreadPoolExecutor() as pool:
        binned = pool.submit(_bin_histograms, store)
        others = pool.submit(lambda: validation.row_stats(_scan(store, _OTHER_TABLES)).collect())
        scans = pool.submit(lambda: {table: _scan(store, [table]) for table in _DETAIL_TABLES})
        runs = runs.localCheckpoint()
        run_stats = validation.run_stats(runs).collect()
        (bins, histogram_stats), other_stats = binned.result(), others.result()
    validated = validation.validate(store, run_stats, histogram_stats + other_stats)
    frames = {
        table: _without(frame, [part for part in validated.duplicates if part.table == table])
        for table, frame in (scans.result() | {"runs": runs}).items()
    }
    bins = bins.selectExpr(
        *("file", "run_id", "split_part(file, '/', -2) AS table"),
        *("second", "flow", "bin", "total AS count"),
    )
    return Tables(**frames, notices=validated.notices, bins=_without(bins, validated.duplicates))


def _bin_histograms(store: validation.StoreListing) -> tuple[DataFrame, list[Row]]:
    """One pass over the largest tables gives their bins, and the statistics that validate them."""
    rows = _scan(store, HISTOGRAM_TABLES)
    bins = validation.row_stats(rows, "second", "flow", f"{BIN} AS bin").localCheckpoint()
    return bins, validation.merge_stats(bins).collect()


def _scan(store: validation.StoreListing, tables: Sequence[str]) -> DataFrame:
    """Reads the tables into one frame, with each row's `file` and nulls for missing columns."""
    columns = {name: type_ for table in tables for name, type_ in TABLES[table].items()}
    folders = (f"{store.folder.uri}/{table}" for table in tables if store.files[table])
    rows = parquet_reader(store.folder.spark, columns).parquet(*folders)
    return rows.selectExpr("*", "_metadata.file_path AS file")


def parquet_reader(
    spark: SparkSession, columns: Mapping[str, str] | None = None
) -> DataFrameReader:
    return (spark.read.schema(_ddl(columns)) if columns else spark.read).options(**_PLAIN_PATHS)


def stream_table(spark: SparkSession, path: str | PathLike[str], table: str = "runs") -> DataFrame:
    """A table of a store as a stream, to which a running bench adds. Its rows are not validated."""
    if table not in TABLES:
        raise AnalysisError(f"a store has no table {table}, but only {', '.join(TABLES)}")
    return stream_folder(HadoopPath(spark, str(path)) / table, TABLES[table])


def stream_folder(folder: HadoopPath, columns: Mapping[str, str]) -> DataFrame:
    """Spark's file source passes over hidden files, and ours are hidden until they are whole."""
    if not folder.is_folder():
        raise AnalysisError(f"{folder} is no folder; start the bench or the capture first")
    stream = folder.spark.readStream.schema(_ddl(columns))
    return stream.option("pathGlobFilter", "*.parquet").parquet(_escape_glob(folder.uri))


def _escape_glob(uri: str) -> str:
    return re.sub(r"([][*?{}\\])", r"\\\1", uri)


def _ddl(columns: Mapping[str, str]) -> str:
    return ", ".join(f"`{name}` {type_}" for name, type_ in columns.items())


def _without(frame: DataFrame, duplicates: list[validation.RunPart]) -> DataFrame:
    if duplicates:
        keys = [f"{duplicate.uri} {duplicate.stats.run_id}" for duplicate in duplicates]
        frame = frame.where(~f.concat_ws(" ", "file", "run_id").isin(keys))
    return frame.drop("file")


@contextmanager
def naming_unreadable_files(folder_kind: str) -> Iterator[None]:
    try:
        yield
    except SPARK_ERRORS as error:
        _raise_for_unreadable_file(str(error), folder_kind)
        raise


def _raise_for_unreadable_file(message: str, folder_kind: str) -> None:
    if found := re.search(r"\[FAILED_READ_FILE\S*\].*? file (\S+?)\. ", message):
        path = display_path(unquote(found[1]))
        if column := re.search(r"Parquet column \[(\w+)", message):
            raise AnalysisError(
                f"{path} has a column {column[1]} of the wrong type, so it is not part of this "
                f"table; move it out of the {folder_kind}"
            )
        if "Permission denied" in message:
            raise AnalysisError(f"cannot read {path}; check its permissions")
        if "FileNotFoundException" in message:
            raise AnalysisError(f"{path} is gone, or a worker does not see it under that path")
        raise AnalysisError(
            f"{path} is half-written, or not Parquet; "
            f"copy it again from its source, or move it out of the {folder_kind}"
        )
