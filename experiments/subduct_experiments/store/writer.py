"""The result store's schemas, and the writing of its files."""

import contextlib
import fcntl
import itertools
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from subduct.errors import SubductError

FORMAT = "subduct-results"
VERSION = 1
MARKER = json.dumps({"format": FORMAT, "version": VERSION}) + "\n"
EXPORTS = "hdr"
ALWAYS_WRITTEN = ("latency", "syscalls")
ROWS_PER_GROUP = 1 << 16


def _columns(kind: pa.DataType, *names: str) -> list[pa.Field]:
    return [pa.field(name, kind) for name in names]


def _per_run(*numbers: str) -> list[pa.Field]:
    return _columns(pa.string(), "run_id") + _columns(pa.int64(), *numbers)


_COUNTS = pa.schema(_columns(pa.string(), "run_id", "name") + _columns(pa.int64(), "count"))
_FLOW = _columns(pa.string(), "run_id", "flow")
SCHEMAS = {
    "runs": pa.schema(
        _columns(pa.string(), "run_id", "bench_id")
        + _columns(pa.int64(), "started_at_ms")
        + _columns(pa.string(), "plan_name", "plan_text", "workload", "variant")
        + _columns(pa.int64(), "repeat")
        + _columns(pa.string(), "broker", "transport", "offload", "io")
        + _columns(pa.bool_(), "busy_poll")
        + _columns(pa.string(), "kind")
        + _columns(pa.int64(), "payload_bytes", "batch", "rate", "fanout")
        + _columns(pa.int64(), "warmup_ns", "duration_ns")
        + _columns(pa.string(), "status", "error")
        + _columns(pa.bool_(), "generator_bound")
        + _columns(pa.int64(), "sent", "received", "lost", "duplicated", "reordered")
        + _columns(pa.int64(), "lag_p99_ns", "lag_max_ns", "syscalls", "kernel_deliveries")
        + _columns(pa.int64(), "broker_cpu_ns", "machine_cpu_ns", "generator_idle_ns", "steal_ns")
        + _columns(pa.int64(), "idle_subscriptions", "change_rate", "changes")
        + _columns(pa.string(), "shape")
        + _columns(pa.int64(), "probes")
        + _columns(pa.string(), "tuning")
        + _columns(pa.int64(), "workers", "subjects", "change_every", "connections")
        + _columns(pa.int64(), "memory_before_bytes", "memory_held_bytes", "memory_after_bytes")
        + _columns(pa.int64(), "startup_ns", "reads", "writes", "l1_hits", "l2_hits", "trie_walks")
        + _columns(pa.int64(), "subject_bytes")
        + _columns(pa.bool_(), "pinned")
        + _columns(pa.string(), "client")
        + _columns(pa.int64(), "publishers", "queue_members", "messages", "groups")
        + _columns(pa.float64(), "fallback_share", "packet_loss", "percentile")
        + _columns(pa.int64(), "max_latency_ns", "found_rate", "publish_ns", "receive_ns")
        + _columns(pa.int64(), "context_switches", "broker_memory_bytes")
        + _columns(pa.bool_(), "tls", "permissions")
        + _columns(pa.int64(), "nodes")
        + _columns(pa.string(), "link", "xdp")
        + _columns(pa.bool_(), "keep_awake")
        + _columns(pa.string(), "arrivals", "popularity", "interest", "payload_mix", "replies")
        + _columns(pa.int64(), "burst", "prefixes", "header_bytes", "mesh")
        + _columns(pa.float64(), "skew", "unwanted")
        + _columns(pa.int64(), "unwanted_sent")
        + _columns(pa.bool_(), "separate_hosts")
        + _columns(pa.int64(), "bystander_rate", "connect_rate", "connect_burst")
        + _columns(pa.string(), "trace")
        + _columns(pa.float64(), "speed")
        + _columns(pa.string(), "bpf", "executable", "switch_to")
        + _columns(pa.int64(), "switch_began_ns", "switch_ended_ns", "broker_host_cpu_ns")
        + _columns(pa.bool_(), "cut_through")
        + _columns(pa.map_(pa.string(), pa.string()), "environment")
    ),
    "latency": pa.schema(_per_run("value_ns", "count")),
    "corrected": pa.schema(_per_run("value_ns", "count")),
    "seconds": pa.schema(_per_run("second", "value_ns", "count")),
    "samples": pa.schema(_per_run("group", "at_ns", "value_ns", "subscriber")),
    "steps": pa.schema(
        _per_run("step", "rate", "latency_ns", "lost") + _columns(pa.string(), "verdict")
    ),
    "syscalls": _COUNTS,
    "counters": _COUNTS,
    "flows": pa.schema(
        _FLOW
        + _columns(pa.int64(), "sent", "received", "lost", "lag_p99_ns")
        + _columns(pa.bool_(), "generator_bound")
    ),
    "flow_latency": pa.schema(_FLOW + _columns(pa.int64(), "value_ns", "count")),
    "programs": pa.schema(
        _columns(pa.string(), "run_id", "name")
        + _columns(pa.int64(), "run_count", "run_time_ns", "sent", "received")
    ),
}


class Store:
    def __init__(self, folder: Path) -> None:
        """Refuses a folder to which runs must not be added. It writes nothing yet."""
        self._folder, self._marker = folder, folder / "store.json"
        with self._reporting_os_errors():
            if self._marker.exists():
                self._check_marker()
            elif folder.exists() and any(each.name[0] != "." for each in folder.iterdir()):
                raise SubductError(f"{folder} holds other files: give --out a new or empty folder")

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """Creates and locks the store, and removes the partial files of a killed bench."""
        with contextlib.ExitStack() as stack:
            with self._reporting_os_errors():
                self._folder.mkdir(parents=True, exist_ok=True)
                if not self._marker.exists():
                    with _written_atomically(self._marker) as file:
                        file.write(MARKER.encode())
                lock = stack.enter_context(self._marker.open("r+b"))
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    raise SubductError(
                        f"another bench is adding to {self._folder}: wait until it has ended"
                    ) from None
                for name in *SCHEMAS, EXPORTS:
                    (self._folder / name).mkdir(exist_ok=True)
                    for suffix in "parquet", "hgrm", "hlog":
                        for partial in (self._folder / name).glob(f".*.{suffix}"):
                            partial.unlink()
            yield

    def add(
        self,
        row: Mapping[str, Any],
        tables: Mapping[str, Iterable[Sequence[Any]]] | None = None,
        exports: Mapping[str, Iterable[bytes]] | None = None,
    ) -> None:
        """Stores a run. A column that ``row`` lacks is null. Rows in ``tables`` omit the run_id."""
        run_id = row["run_id"]
        if unknown := row.keys() - SCHEMAS["runs"].names:
            raise KeyError(f"not in the schema: {sorted(unknown)}")
        with self._reporting_os_errors():
            for stale in (self._folder / EXPORTS).glob(f"{run_id}.*"):
                stale.unlink()  # An attempt at this run was killed while it was being stored.
            for name in SCHEMAS.keys() - {"runs"}:
                self._write_table(name, run_id, iter((tables or {}).get(name, ())))
            for suffix, chunks in (exports or {}).items():
                with _written_atomically(self._folder / EXPORTS / f"{run_id}.{suffix}") as file:
                    file.writelines(chunks)
            # The row is written last, since a run exists as soon as its row does.
            with _written_atomically(self._path("runs", run_id)) as file:
                pq.write_table(pa.Table.from_pylist([dict(row)], SCHEMAS["runs"]), file)

    def latest_bench(self, plan_name: str, plan_text: str) -> list[dict[str, Any]]:
        """Returns the rows of this plan's newest bench."""
        paths = sorted((self._folder / "runs").glob("[!.]*.parquet"), reverse=True)
        for _, group in itertools.groupby(paths, lambda path: path.stem.rpartition("-")[0]):
            rows = map(self._read_row, group)
            first = next(rows)
            if (first.get("plan_name"), first.get("plan_text")) == (plan_name, plan_text):
                return [first, *filter(None, rows)]
        return []

    def _read_row(self, path: Path) -> dict[str, Any]:
        """Returns an empty row for a damaged file, which the analysis will report."""
        with contextlib.suppress(OSError, pa.ArrowException, IndexError), path.open("rb") as file:
            return dict(pq.ParquetFile(file).read(use_threads=False).to_pylist()[0])
        return {}

    def _path(self, table: str, run_id: str) -> Path:
        return self._folder / table / f"{run_id}.parquet"

    def _write_table(self, name: str, run_id: str, rows: Iterator[Sequence[Any]]) -> None:
        rows_in_group = list(itertools.islice(rows, ROWS_PER_GROUP))
        if not rows_in_group and name not in ALWAYS_WRITTEN:
            self._path(name, run_id).unlink(missing_ok=True)
            return
        with (
            _written_atomically(self._path(name, run_id)) as file,
            pq.ParquetWriter(file, SCHEMAS[name]) as writer,
        ):
            while rows_in_group:
                columns = [[run_id] * len(rows_in_group), *zip(*rows_in_group, strict=True)]
                writer.write_table(pa.table(columns, schema=SCHEMAS[name]))
                rows_in_group = list(itertools.islice(rows, ROWS_PER_GROUP))

    def _check_marker(self) -> None:
        try:
            marker = json.loads(self._marker.read_bytes())
        except ValueError:
            marker = None
        if not isinstance(marker, dict) or marker.get("format") != FORMAT:
            raise SubductError(f"{self._marker} is not Subduct's: give --out a new or empty folder")
        if marker.get("version") != VERSION:
            raise SubductError(
                f"{self._folder} has format version {marker.get('version')}, and this release "
                f"writes {VERSION}: upgrade Subduct, or give --out a new folder"
            )

    @contextlib.contextmanager
    def _reporting_os_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise SubductError(f"cannot keep results in {self._folder}: {error.strerror}") from None


@contextlib.contextmanager
def _written_atomically(path: Path) -> Iterator[IO[bytes]]:
    """Yields a hidden file to write to, which is renamed to ``path`` when the block ends."""
    partial = path.with_name(f".{path.name}")
    try:
        with partial.open("wb") as file:
            yield file
        partial.rename(path)
    finally:
        partial.unlink(missing_ok=True)
