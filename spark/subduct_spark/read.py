"""Turns the files of a store into checked DataFrames."""

import re
from concurrent.futures import ThreadPoolExecutor
from os import PathLike
from typing import NamedTuple
from urllib.parse import unquote

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as f

from subduct_spark import checks
from subduct_spark.errors import AnalysisError
from subduct_spark.location import Location, readable
from subduct_spark.schema import TABLES
from subduct_spark.session import SPARK_ERRORS
from subduct_spark.store import REPLACE, Store, open_store

_OF_ROWS = [table for table in TABLES if table != "runs"]


class Tables(NamedTuple):
    runs: DataFrame
    latency: DataFrame
    syscalls: DataFrame
    corrected: DataFrame
    seconds: DataFrame
    samples: DataFrame
    steps: DataFrame
    counters: DataFrame
    notices: list[str]
    """Which files were left out, or counted once, and why."""


def read_store(spark: SparkSession, path: str | PathLike[str]) -> Tables:
    """The tables of docs/reference/results.md. A run that was copied in twice appears once.

    Reads every row once, and raises AnalysisError, which names the file, if the store is not whole.
    """
    store = open_store(Location(spark, str(path)))
    # Runs are listed first and written last, so each one listed has all its files.
    runs = _scan(store, ["runs"])
    try:
        with ThreadPoolExecutor() as pool:
            rows = pool.submit(lambda: checks.tally_rows(_scan(store, _OF_ROWS)).collect())
            scans = pool.submit(lambda: {table: _scan(store, [table]) for table in _OF_ROWS})
            runs = runs.localCheckpoint()
            tallies = checks.tally_runs(runs).collect(), rows.result()
    except SPARK_ERRORS as error:
        _blame_a_file(str(error))
        raise
    inventory = checks.take_inventory(store, *tallies)
    frames = {
        table: _without(frame, [copy for copy in inventory.copies if copy.table == table])
        for table, frame in (scans.result() | {"runs": runs}).items()
    }
    return Tables(**frames, notices=inventory.notices)


def _scan(store: Store, tables: list[str]) -> DataFrame:
    """The tables' files as one frame, with each row's `file`. A column that one lacks is null."""
    columns = {name: type_ for table in tables for name, type_ in TABLES[table].items()}
    return (
        store.location.spark.read.schema(", ".join(f"`{n}` {t}" for n, t in columns.items()))
        # Spark takes paths for patterns, and escaping them fails beside a colon.
        .option("__globPaths__", "false")
        # This turns off the search for partitions, which would make columns of `a=b` folders.
        .option("recursiveFileLookup", "true")
        .parquet(*(f"{store.location.uri}/{table}" for table in tables if store.files[table]))
        .selectExpr("*", "_metadata.file_path AS file")
    )


def _without(frame: DataFrame, copies: list[checks.Part]) -> DataFrame:
    if copies:
        keys = [f"{copy.uri} {copy.tally.run_id}" for copy in copies]
        frame = frame.where(~f.concat_ws(" ", "file", "run_id").isin(keys))
    return frame.drop("file")


def _blame_a_file(message: str) -> None:
    if found := re.search(r"\[FAILED_READ_FILE\S*\].*? file (\S+?)\. ", message):
        path = readable(unquote(found[1]))
        if column := re.search(r"Parquet column \[(\w+)", message):
            raise AnalysisError(
                f"{path} has a column {column[1]} of the wrong type, so it is not part of this "
                "table; move it out of the store"
            )
        if "Permission denied" in message:
            raise AnalysisError(f"cannot read {path}; check its permissions")
        if "FileNotFoundException" in message:
            raise AnalysisError(f"{path} is gone, or a worker does not see it under that path")
        raise AnalysisError(f"{path} is half-written, or not Parquet; {REPLACE}")
