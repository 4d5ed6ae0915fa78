"""Adds other tools' HdrHistogram logs to a store, as a run for each log and tag."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from subduct_spark.errors import AnalysisError
from subduct_spark.hlog.reader import Interval, Log, intervals_of, read_logs
from subduct_spark.store.local import arrow_schema, locked_for_writing, read_file, write_file

_Row = dict[str, Any]
_LABELS = ("bench_id", "workload", "variant", "rate", "fanout")
_MAX_INT64 = 2**63 - 1
# The end of the year 9999, beyond which a date cannot be printed.
_MAX_DATE_S = 253_402_300_799


@dataclass(frozen=True)
class Labels:
    """What the user says about the logs, because the format does not record it."""

    unit_ns: int
    bench: str = "imported"
    workload: str = "imported"
    variant: str | None = None
    machine: str | None = None
    rate: int | None = None
    fanout: int = 1
    second_column: str | None = None
    time_unit_ns: int | None = None


class _Run(NamedTuple):
    source: str
    row: _Row
    seconds: Counter[tuple[int, int]]


def import_logs(store: Path, logs: Sequence[Path], labels: Labels) -> list[str]:
    """Adds nothing unless every log is valid. Returns a line on what became of each run."""
    runs = [run for path in logs for log in read_logs(path) for run in _runs(log, labels)]
    with locked_for_writing(store):
        paths = sorted((store / "runs").glob("[!.]*"))
        known = {
            r["run_id"]: (r, path) for path in paths for r in read_file(path, "runs").to_pylist()
        }
        for run in runs:
            if earlier := known.get(run.row["run_id"]):
                _check_same_labels(run, *earlier, named=labels.variant is not None)
        rows = {run_id: row for run_id, (row, _) in known.items()}
        return [_add(store, run, rows) for run in runs]


def _runs(log: Log, labels: Labels) -> Iterator[_Run]:
    date_s, all_intervals = intervals_of(log, labels.second_column, labels.time_unit_ns)
    started_at_s = date_s or log.path.stat().st_mtime
    if started_at_s > _MAX_DATE_S:
        raise AnalysisError(f"{log.path} starts after the year 9999; check --time-unit")
    by_tag = defaultdict(list)
    for interval in all_intervals:
        by_tag[interval.line.tag].append(interval)
    for tag, intervals in by_tag.items():
        source = f"{log.path}, tag {tag}" if tag else str(log.path)
        first_s = min(each.start_s for each in intervals)
        seconds: Counter[tuple[int, int]] = Counter()
        for start_s, _, line in intervals:
            # Loggers wake a little early or late, so an interval starts near a whole second.
            second = int(start_s - first_s + 0.05)
            for value, count in line.histogram.counts.items():
                if (value_ns := value * labels.unit_ns) > _MAX_INT64:
                    raise AnalysisError(f"{source} has values too large to be true; check --unit")
                seconds[second, round(value_ns)] += count
        if seconds.total() > _MAX_INT64:
            raise AnalysisError(f"{source} has counts too large to be true")
        row = _label_columns(log.path, tag, labels) | {
            "run_id": _run_id(log, tag, intervals),
            "started_at_ms": round(started_at_s * 1000),
            "duration_ns": round((max(each.end_s for each in intervals) - first_s) * 1e9),
            "received": seconds.total(),
        }
        yield _Run(source, row, seconds)


def _label_columns(path: Path, tag: str, labels: Labels) -> _Row:
    environment = {"unit_ns": str(labels.unit_ns)}
    environment |= {"cpu": labels.machine} if labels.machine else {}
    return {
        "bench_id": labels.bench,
        "plan_name": labels.bench,
        "workload": f"{labels.workload} {tag}".rstrip(),
        "variant": labels.variant or _valid_utf8(path.stem),
        "rate": labels.rate,
        "fanout": labels.fanout,
        "environment": environment | {"log": _valid_utf8(path.name)},
        **dict.fromkeys(("kind", "broker", "transport"), "imported"),
        "status": "ok",
        "busy_poll": False,
        "batch": 1,
    }


def _valid_utf8(name: str) -> str:
    """A file's name need not be UTF-8, and Parquet's strings must be."""
    return name.encode(errors="backslashreplace").decode()


def _run_id(log: Log, tag: str, intervals: list[Interval]) -> str:
    """Hashes the measurements as written, so a copy has the same id under any name or flags."""
    date_s = log.date_s(min(line.start for line in log.lines))
    content = [(line.start, sorted(line.histogram.counts.items())) for _, _, line in intervals]
    return "imported-" + hashlib.sha256(repr((tag, date_s, content)).encode()).hexdigest()[:20]


def _check_same_labels(run: _Run, earlier: _Row, path: Path, *, named: bool) -> None:
    """Unless the user `named` the variant, it is the file's name, which may differ in a copy."""

    def labels(row: _Row) -> _Row:
        environment = dict(row["environment"])
        given = {"unit_ns": environment["unit_ns"], "machine": environment.get("cpu")}
        given["duration_ns"] = row["duration_ns"]
        return given | {name: row[name] for name in _LABELS if named or name != "variant"}

    theirs, ours = labels(earlier), labels(run.row)
    if other := [f"{name} {theirs[name]}" for name in ours if ours[name] != theirs[name]]:
        raise AnalysisError(
            f"{run.source} is in the store already, with {', '.join(other)}; "
            f"to import it anew, first remove {path}"
        )


def _add(store: Path, run: _Run, rows: dict[str, _Row]) -> str:
    run_id = run.row["run_id"]
    if run_id in rows:
        return f"{run.source}: already in the store, as {run_id}"
    repeat = sum(all(row[name] == run.row[name] for name in _LABELS) for row in rows.values())
    rows[run_id] = run.row | {"repeat": repeat}
    latency: Counter[int] = Counter()
    for (_, value_ns), count in run.seconds.items():
        latency[value_ns] += count
    for table, content in {
        "latency": [{"value_ns": v, "count": n} for v, n in sorted(latency.items())],
        "seconds": [
            {"second": s, "value_ns": v, "count": n} for (s, v), n in sorted(run.seconds.items())
        ],
        "runs": [rows[run_id]],
    }.items():
        named = [row | {"run_id": run_id} for row in content]
        write_file(store, table, run_id, pa.Table.from_pylist(named, arrow_schema(table)))
    return (
        f"{run.source}: {run.row['received']:,} samples, as repeat {repeat} of the variant "
        f"{run.row['variant']} in the workload {run.row['workload']}"
    )
