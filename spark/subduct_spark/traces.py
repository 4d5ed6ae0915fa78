"""Reads a trace (docs/guides/capture.md), whole or as it grows, and profiles it."""

import json
import re
from collections.abc import Iterator
from functools import reduce
from os import PathLike
from typing import NamedTuple
from urllib.parse import unquote

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as f

from subduct_spark.errors import AnalysisError
from subduct_spark.read import naming_unreadable_files, parquet_reader, stream_folder
from subduct_spark.runtime.execution import checkpoint
from subduct_spark.runtime.filesystem import HadoopPath
from subduct_spark.transforms import traces as t

_VERSION = 1
_METADATA_KEY = "subduct.trace"
_REQUIRED = {"time_ns": "bigint", "subject": "string", "payload_bytes": "bigint"}
_OPTIONAL = {"raw_subject": "binary", "header_bytes": "bigint"}
_OPTIONAL |= dict.fromkeys(("has_reply", "late", "after_gap"), "boolean")
_FAULTS = {f"its column {name} has nulls or a wrong type": f"{name} IS NULL" for name in _REQUIRED}
_FAULTS |= {
    f"its column {name} has a size below 0 or above 64 MiB": f"{name} NOT BETWEEN 0 AND {64 << 20}"
    for name in ("payload_bytes", "header_bytes")
}
_OTHER_PARQUET = re.compile(r"\.(pq|parq|parquet|parquet\.(gz|gzip|snappy|zstd?))$", re.IGNORECASE)
_MAX_SUBJECTS, _MAX_PREFIXES = 1000, 100


class TraceProfile(NamedTuple):
    """The tidy tables of a trace (docs/reference/report.md), all small."""

    trace: DataFrame
    subjects: DataFrame
    prefixes: DataFrame
    popularity: DataFrame
    sizes: DataFrame
    bursts: DataFrame
    rates: DataFrame


def is_trace(path: HadoopPath) -> bool:
    """Whether it is a Parquet file, or a folder that has some and is no result store."""
    return path.exists() and not (path / "store.json").exists() and any(_files(path))


def read_trace(spark: SparkSession, path: str | PathLike[str]) -> DataFrame:
    """A row for each message. Reads every row once, and raises an AnalysisError at a bad one."""
    trace = HadoopPath(spark, str(path))
    if not (files := list(_files(trace)) if trace.exists() else []):
        raise AnalysisError(f"{trace} holds no .parquet file; record some with `subduct capture`")
    # One capture wrote all the files of a folder, and a day's capture has too many to open here.
    for file in files[0], files[-1]:
        _check_version(HadoopPath(spark, file))
    # Otherwise Spark refuses the timestamps that pandas writes.
    spark.conf.set("spark.sql.legacy.parquet.nanosAsLong", "true")
    with naming_unreadable_files("trace"):
        messages = _messages(_rows(trace, files))
        counts = messages.selectExpr("count(*)", *(f"count_if({x})" for x in _FAULTS.values()))
        ((rows, *faulty),) = counts.collect()
    if not rows:
        raise AnalysisError(f"{trace} holds no messages; capture a subject that has traffic")
    for fault, amount in zip(_FAULTS, faulty, strict=True):
        if amount:
            raise AnalysisError(f"cannot read the trace {trace}: {fault}; drop or mend those rows")
    return messages


def stream_trace(spark: SparkSession, path: str | PathLike[str]) -> DataFrame:
    """`read_trace` as a stream, over the folder of a running `subduct capture`."""
    return _messages(stream_folder(HadoopPath(spark, str(path)), _REQUIRED | _OPTIONAL))


def profile_trace(messages: DataFrame) -> TraceProfile:
    subjects = t.subject_totals(messages).localCheckpoint()
    totals = checkpoint(t.trace_totals(subjects))
    popularity = checkpoint(t.popularity(subjects))
    sizes = checkpoint(t.size_counts(messages))
    arrivals = t.arrivals(messages, totals).localCheckpoint()
    prefixes = (
        t.busiest(subjects, totals, tokens, _MAX_PREFIXES).selectExpr(f"{tokens} AS tokens", "*")
        for tokens in (1, 2)
    )
    figures = map(f.broadcast, (t.skew(popularity, totals), t.size_percentiles(sizes)))
    return TraceProfile(
        trace=reduce(DataFrame.crossJoin, figures, totals),
        subjects=t.busiest(subjects, totals, None, _MAX_SUBJECTS),
        prefixes=reduce(DataFrame.union, prefixes),
        popularity=popularity,
        sizes=t.sizes(sizes),
        bursts=t.bursts(arrivals),
        rates=t.rates(arrivals, totals),
    )


def _rows(trace: HadoopPath, files: list[str]) -> DataFrame:
    """Has every column of a trace, under its usual name, with the types of the first file."""
    try:
        stored = parquet_reader(trace.spark).parquet(files[0]).dtypes
    except AnalysisException as error:
        if error.getCondition() != "COLUMN_ALREADY_EXISTS":
            raise
        raise AnalysisError(f"{trace} has two columns of one name; drop one") from None
    folders = files[0].removeprefix(trace.uri).split("/")[1:-1]
    keys = [unquote(each.partition("=")[0]) for each in folders]
    spellings: dict[str, str] = {}
    types: dict[str, str] = {}
    for spelling, type_ in *stored, *((key, "string") for key in keys):
        name = "_".join(spelling.lower().split())
        if spellings.get(name, spelling) != spelling:
            raise AnalysisError(f"{trace} has two columns for {name}; drop one")
        # A column of nothing but nulls may have any type: after a CSV file, it is a double.
        is_void = name == "raw_subject" and type_ not in ("binary", "string")
        if name in _REQUIRED | _OPTIONAL and not is_void:
            # Files that differ in the width of their integers can all be read at the widest.
            spellings[name], types[spelling] = spelling, re.sub(r"^\w*int$", "bigint", type_)
    if missing := [name for name in _REQUIRED if name not in spellings]:
        raise AnalysisError(
            f"{trace} is not a result store, as it has no store.json, and not a trace, as it "
            f"has no column {' or '.join(missing)}"
        )
    time = spellings["time_ns"]
    if not (time in keys or types[time].startswith(("timestamp", "bigint", "double", "decimal"))):
        raise AnalysisError(
            f"{trace} has a column time_ns of {types[time]}; give integers or timestamps"
        )
    reader = parquet_reader(trace.spark, types)
    if types.keys() & keys:
        reader = reader.options(basePath=trace.uri, recursiveFileLookup=False)
    return reader.parquet(*files).selectExpr(
        *(f"`{spelling}` AS {name}" for name, spelling in spellings.items()),
        *(f"cast(NULL AS {_OPTIONAL[name]}) AS {name}" for name in _OPTIONAL.keys() - spellings),
    )


def _messages(rows: DataFrame) -> DataFrame:
    is_timestamp = dict(rows.dtypes)["time_ns"].startswith("timestamp")
    time_ns = "unix_micros(timestamp(time_ns)) * 1000" if is_timestamp else "time_ns"
    return rows.selectExpr(
        f"try_cast({time_ns} AS bigint) AS time_ns",
        "string(subject) AS subject",
        "octet_length(coalesce(raw_subject, binary(string(subject)))) AS subject_bytes",
        "try_cast(payload_bytes AS bigint) AS payload_bytes",
        "coalesce(try_cast(header_bytes AS bigint), 0) AS header_bytes",
        *(f"try_cast({x} AS boolean) <=> true AS {x}" for x in ("has_reply", "late", "after_gap")),
    )


def _files(path: HadoopPath) -> Iterator[str]:
    """Passes over hidden files and markers, and enters only partitions (KEY=VALUE)."""
    if not path.is_folder():
        yield from [path.uri] if path.uri.endswith(".parquet") else []
        return
    for entry in path.entries():
        if entry.name.startswith((".", "_")):
            continue
        if entry.is_folder and "=" in entry.name:
            yield from _files(path / entry.name)
        elif not entry.is_folder and entry.name.endswith(".parquet"):
            yield f"{path.uri}/{entry.name}"
        elif _OTHER_PARQUET.search(entry.name):
            cure = "name it alone" if entry.is_folder else "end its name in .parquet"
            raise AnalysisError(f"{path / entry.name} would be left out; {cure}, or move it away")


def _check_version(file: HadoopPath) -> None:
    if (metadata := file.parquet_metadata(_METADATA_KEY)) is None:
        return
    try:
        version = json.loads(metadata)["version"]
    except (ValueError, TypeError, KeyError):
        raise AnalysisError(f"{file} has damaged metadata; copy it again from its source") from None
    if version != _VERSION:
        raise AnalysisError(
            f"{file} is a trace of format version {version}, and this release reads "
            f"version {_VERSION}; upgrade Subduct"
        )
