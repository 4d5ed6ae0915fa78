"""Checks that a folder is a result store, and that its runs are complete and consistent.

`list_store` checks the files' names and sizes. Spark then reduces the rows to statistics for each
file and run, which `validate` checks on the driver.
"""

import shlex
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import unquote

from pyspark.sql import DataFrame, Row
from pyspark.sql import functions as f

from subduct_spark.errors import AnalysisError
from subduct_spark.runtime.filesystem import HadoopPath
from subduct_spark.store.schema import FLOWS, KINDS, KNOWN_ENTRIES, TABLES, check_marker

# A sum skips nulls, so a null in one of these columns would silently distort a result.
_REQUIRED = ("run_id", "bench_id", "started_at_ms", "workload", "variant", "repeat", "status")
_REQUIRED_IF_OK = ("broker", "transport", "busy_poll", "kind", "batch", "fanout", "duration_ns")
# A step of a search that was aborted has no figures, and a flow that sent nothing has no lag.
_NULLABLE = {"steps": ("latency_ns", "lost"), "flows": ("lag_p99_ns",)}
_TIMED_KINDS = (
    *("fixed_rate", "replay", "round_trip", "closed_loop"),
    *("search", "time_to_kernel", "storm", "imported"),
)
_MAX_LISTED_FILES = 3

_CREATE_HINT = "make a store with `subduct bench PLAN --out DIR` or `make demo`"
_REPLACE_HINT = "copy it again from its source, or move it out of the store"


class StoreListing(NamedTuple):
    folder: HadoopPath
    files: dict[str, list[str]]
    """The names of each table's files."""
    unfinished: list[str]
    """Files that are still being written, or whose writer was killed."""
    unknown: list[str]
    """Entries of the store's folder that belong to neither the store nor a report."""


def list_store(folder: HadoopPath) -> StoreListing:
    _check_folder(folder)
    check_marker((folder / "store.json").read(), f"{folder}/store.json")
    names = {entry.name for entry in folder.entries() if not entry.name.startswith(".")}
    unknown = [f"{folder}/{name}" for name in names - KNOWN_ENTRIES]
    store = StoreListing(folder, {table: [] for table in TABLES}, [], unknown)
    for table in sorted(TABLES.keys() & names):
        _list_table(store, table)
    if not store.files["runs"]:
        raise AnalysisError(f"{folder} holds no finished run; add some with `subduct bench`")
    return store


def _check_folder(folder: HadoopPath) -> None:
    if not folder.exists():
        raise AnalysisError(f"{folder} does not exist; check the path, or {_CREATE_HINT}")
    if not folder.is_folder():
        raise AnalysisError(f"{folder} is not a folder; name the folder that holds store.json")
    entries = folder.entries()
    if not entries:
        raise AnalysisError(f"{folder} is empty; {_CREATE_HINT}")
    if any(entry.name == "store.json" for entry in entries):
        return
    stores = [e for e in entries if e.is_folder and (folder / e.name / "store.json").exists()]
    if not stores:
        raise AnalysisError(
            f"{folder} is not a result store, as it has no store.json; "
            "name the folder that was given to `subduct bench --out`"
        )
    newest = folder / max(stores, key=lambda entry: entry.modified_ms).name
    held = "one; run" if len(stores) == 1 else f"{len(stores)}; for the newest, run"
    raise AnalysisError(
        f"{folder} is not a result store, but holds {held} "
        f"`subduct analyze {shlex.quote(str(newest))}`"
    )


def _list_table(store: StoreListing, table: str) -> None:
    """Adds the table's files to the listing, and refuses any that Spark would silently skip."""
    folder = store.folder / table
    if not folder.is_folder():
        raise AnalysisError(f"{folder} is not a folder; {_REPLACE_HINT}")
    for name, is_folder, size_bytes, _ in folder.entries():
        path = f"{folder}/{name}"
        if name.startswith("."):
            if not name.endswith(".crc"):
                store.unfinished.append(path)
        elif is_folder:
            raise AnalysisError(f"{path} is a folder among a table's files; move it out")
        elif name.startswith("_") or ":" in name or name.endswith("._COPYING_"):
            raise AnalysisError(
                f"{path} has a name that Spark skips or cannot read; "
                "rename it to a plain NAME.parquet, or move it out of the store"
            )
        elif not size_bytes:
            raise AnalysisError(f"{path} is half-written, as it has no bytes; {_REPLACE_HINT}")
        else:
            store.files[table].append(name)


class RunPart(NamedTuple):
    """The rows that one file holds of one run, as a row of `run_stats` or of `row_stats`."""

    uri: str
    path: str
    table: str
    stats: Row


_Parts = dict[tuple[str, str], RunPart]
"""By table and run_id."""


class Validation(NamedTuple):
    duplicates: list[RunPart]
    """Parts that another file holds as well."""
    notices: list[str]


def run_stats(runs: DataFrame) -> DataFrame:
    """Each run's required columns, and a digest of its whole row. `runs` has the column `file`."""
    required = {*_REQUIRED, *_REQUIRED_IF_OK, "payload_bytes", "syscalls"}.union(*KINDS.values())
    required |= {"separate_hosts", *FLOWS.values()}
    digest = f.sha2(f.to_json(f.struct(*TABLES["runs"])), 256)
    return runs.select("file", *required, digest.alias("digest"))


def row_stats(rows: DataFrame, *keys: str) -> DataFrame:
    """For each file, run and value of these SQL `keys`: the number of rows, their digest, and each
    column's count of non-nulls. `rows` has `file`, and the columns of several tables side by side.
    """
    names = [name for name in rows.columns if name not in ("file", "run_id")]
    received = "sum(received)" if "received" in names else "bigint(NULL)"
    return rows.groupBy("file", "run_id", *map(f.expr, keys)).agg(
        f.expr("count(*) AS rows"),
        f.expr("sum(count) AS total"),
        f.expr(f"{received} AS total_received"),
        f.expr("least(min(count), min(value_ns)) AS lowest"),
        f.expr(f"bit_xor(xxhash64({', '.join(f'`{name}`' for name in names)})) AS digest"),
        *(f.expr(f"count(`{name}`) AS with_{name}") for name in names),
    )


def merge_stats(stats: DataFrame) -> DataFrame:
    """Turns the `row_stats` of further keys into those of each file and run."""
    sums = [name for name in stats.columns if name.startswith(("rows", "total", "with_"))]
    return stats.groupBy("file", "run_id").agg(
        f.expr("min(lowest) AS lowest"),
        f.expr("bit_xor(digest) AS digest"),
        *(f.expr(f"sum({name}) AS {name}") for name in sums),
    )


def validate(store: StoreListing, runs: list[Row], others: list[Row]) -> Validation:
    """Raises AnalysisError at the first fault, and names its file."""
    parts: dict[tuple[str, str], list[RunPart]] = defaultdict(list)
    for part in sorted((_part(store, stats) for stats in runs + others), key=_originals_first):
        (_check_run if part.table == "runs" else _check_rows)(part)
        parts[part.table, part.stats.run_id].append(part)
    read = {_part(store, stats).path.rpartition("/")[2] for stats in runs}
    if empty := set(store.files["runs"]) - read:
        raise AnalysisError(f"{store.folder}/runs/{min(empty)} holds no run; {_REPLACE_HINT}")
    for same_run in parts.values():
        _check_identical(*same_run)
    duplicates = [duplicate for _, *rest in parts.values() for duplicate in rest]
    originals = {key: same_run[0] for key, same_run in parts.items()}
    for part in originals.values():
        if part.table == "runs" and part.stats.status == "ok":
            _check_complete(store, part, originals)
    return Validation(duplicates, list(_notices(store, originals, duplicates)))


def _part(store: StoreListing, stats: Row) -> RunPart:
    *_, table, name = stats.file.split("/")
    return RunPart(stats.file, f"{store.folder}/{table}/{unquote(name)}", table, stats)


def _originals_first(part: RunPart) -> tuple[bool, str]:
    return not part.path.endswith(f"/{part.stats.run_id}.parquet"), part.path


def _check_run(part: RunPart) -> None:
    run = part.stats
    required: tuple[str, ...] = _REQUIRED
    if run.status == "ok":
        required += _REQUIRED_IF_OK + KINDS.get(run.kind, ())
        required += () if run.kind == "imported" else ("payload_bytes",)
    for column in required:
        if run[column] is None:
            raise _missing_value(part, column)
    if run.status == "ok" and run.kind not in KINDS:
        raise AnalysisError(
            f"{part.path} has a run of the unknown kind {run.kind}; upgrade Subduct"
        )


def _check_rows(part: RunPart) -> None:
    if part.stats.run_id is None:
        raise _missing_value(part, "run_id")
    unchecked = ("run_id", *_NULLABLE.get(part.table, ()))
    for column in TABLES[part.table]:
        if column not in unchecked and part.stats[f"with_{column}"] < part.stats.rows:
            raise _missing_value(part, column)
    if "value_ns" in TABLES[part.table] and part.stats.lowest < 0:
        raise AnalysisError(f"{part.path} has a negative latency or count; {_REPLACE_HINT}")


def _missing_value(part: RunPart, column: str) -> AnalysisError:
    return AnalysisError(
        f"{part.path} has no value for {column}, so it is damaged or not part of a "
        f"{part.table} table; {_REPLACE_HINT}"
    )


def _check_identical(first: RunPart, *duplicates: RunPart) -> None:
    for duplicate in duplicates:
        if duplicate.stats[1:] != first.stats[1:]:
            raise AnalysisError(
                f"{first.path} and {duplicate.path} hold different runs with one run_id, "
                f"{first.stats.run_id}; remove one of them"
            )


def _check_complete(store: StoreListing, part: RunPart, parts: _Parts) -> None:
    run = part.stats
    flows = parts.get(("flows", run.run_id))
    has_rows = {
        # Hosts that share no clock cannot time a message from one to the other.
        "latency": run.kind in _TIMED_KINDS and run.received and not run.separate_hosts,
        "flows": run.received and any(run[key] for key in FLOWS.values()),
        "flow_latency": flows and flows.stats.total_received and not run.separate_hosts,
        "corrected": run.kind == "closed_loop" and run.received,
        "syscalls": run.syscalls,
    }
    for table, expected in has_rows.items():
        if expected and (table, run.run_id) not in parts:
            raise AnalysisError(
                f"{store.folder}/{table}/{run.run_id}.parquet is missing or has no rows, so the "
                f"store is half-written; copy it from its source, or move {part.path} out"
            )


def _notices(store: StoreListing, parts: _Parts, duplicates: list[RunPart]) -> Iterator[str]:
    orphans = [part.path for (_, run_id), part in parts.items() if ("runs", run_id) not in parts]
    miscounted = [
        part.path
        for (table, run_id), part in parts.items()
        if table == "latency"
        and (run := parts.get(("runs", run_id)))
        and run.stats.received not in (None, part.stats.total)
    ]
    for what, paths in {
        "Left out, as a name that starts with a dot marks an unfinished file": store.unfinished,
        "Not read, as they are in none of the store's tables": store.unknown,
        "Left out, as they hold rows of a run that never finished": orphans,
        "Counted once, as they repeat what another file holds": [part.path for part in duplicates],
        "Used, though the histogram does not add up to the run's `received`": miscounted,
    }.items():
        if names := sorted({path.removeprefix(f"{store.folder}/") for path in paths}):
            rest = len(names) - _MAX_LISTED_FILES
            more = f" and {rest:,} more file{'s' if rest > 1 else ''}" if rest > 0 else ""
            yield f"{what}: {', '.join(names[:_MAX_LISTED_FILES])}{more}."
