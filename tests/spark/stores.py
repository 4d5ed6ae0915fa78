"""Writes made-up result stores for the tests. Their numbers are never measurements."""

import itertools
import math
import random
from fractions import Fraction

import pyarrow as pa
import pyarrow.parquet as pq
from hdrh.histogram import HdrHistogram

from subduct_spark.model.collect import build_benches, collect_tables
from subduct_spark.pipeline import analyse
from subduct_spark.store.local import arrow_schema
from subduct_spark.store.schema import MARKER, TABLES

PEER = {"offload": None, "io": None, "kernel_deliveries": None}
SETUPS = {
    "nats-server": {"broker": "nats-server", "transport": "tcp", **PEER},
    "tcp": {"transport": "tcp"},
    "relay": {"broker": "relay", **PEER},
    "off": {},
    "off-busy-poll": {"busy_poll": True},
    "filter": {"offload": "filter"},
    "xdp": {"offload": "xdp"},
    "tc": {"offload": "tc"},
    "full": {"offload": "full"},
}
FLAT_OUT = {"workload": "throughput", "kind": "flat_out", "payload_bytes": 16, "rate": None}
_COLUMNS = list(TABLES["runs"])
# The first files of the format lacked these.
LATER_COLUMNS = _COLUMNS[_COLUMNS.index("generator_idle_ns") : _COLUMNS.index("environment")]
ALWAYS_TIMED = ("fixed_rate", "replay", "round_trip", "closed_loop", "search", "time_to_kernel")
MEASURED = [
    *("duration_ns", "generator_bound", "sent", "received", "lost", "duplicated", "reordered"),
    *("syscalls", "kernel_deliveries"),
]
DEFAULTS = {
    "bench_id": "bench",
    "started_at_ms": 1_700_000_000_000,
    "plan_name": "made-up",
    "plan_text": "# Not a measurement.",
    "workload": "latency",
    "repeat": 0,
    "broker": "subduct",
    "transport": "datagram",
    "offload": "off",
    "io": "uring",
    "busy_poll": False,
    "kind": "fixed_rate",
    "payload_bytes": 256,
    "batch": 1,
    "rate": 3000,
    "fanout": 1,
    "warmup_ns": 200_000_000,
    "duration_ns": 1_000_000_000,
    "status": "ok",
    "generator_bound": False,
    "duplicated": 0,
    "reordered": 0,
    "syscalls": 100,
    "kernel_deliveries": 0,
    "environment": {"kernel": "0.0-test", "cpu": "Imaginary", "cpus": "2"},
}


def benches_in(tables, baseline=None):
    return {b.bench_id: b for b in build_benches(collect_tables(analyse(tables, baseline)))}


def histogram_of(values_ns):
    histogram = HdrHistogram(1, 60 * 10**9, 3)
    for value in values_ns:
        assert histogram.record_value(value)
    return histogram


def percentiles_of(values):
    """A function from a percentile to its bucket's value, by sorting and exact arithmetic."""
    ordered, highest = sorted(values), histogram_of([]).get_highest_equivalent_value
    return lambda p: highest(ordered[math.ceil(Fraction(str(p)) * len(ordered) / 100) - 1])


def buckets_of(values_ns):
    histogram = HdrHistogram(1, 60 * 10**9, 3)
    highest = sorted(map(histogram.get_highest_equivalent_value, values_ns))
    return {value: len(list(same)) for value, same in itertools.groupby(highest)}


class StoreWriter:
    def __init__(self, folder):
        self.folder = folder
        self.ids = (f"{number:04}" for number in itertools.count())
        for table in TABLES:
            (folder / table).mkdir(parents=True)
        (folder / "store.json").write_text(MARKER)

    def write(self, table, run_id, rows):
        rows = [{"run_id": run_id, **row} for row in rows]
        path = self.folder / table / f"{run_id}.parquet"
        with path.open("wb") as file:
            pq.write_table(pa.Table.from_pylist(rows, arrow_schema(table)), file)

    def add(self, setup="off", buckets=None, **columns):
        """Adds a run, by default with 1,000 deliveries at 50 µs and no loss. Returns its id."""
        run_id = next(self.ids)
        run = DEFAULTS | {"variant": setup} | SETUPS[setup] | columns
        run["environment"] = DEFAULTS["environment"] | run["environment"]
        if run["kind"] in ALWAYS_TIMED or buckets:
            buckets = {50_000: 1000} if buckets is None else buckets
            run.setdefault("received", sum(buckets.values()))
            self.write("latency", run_id, [{"value_ns": v, "count": n} for v, n in buckets.items()])
        run.setdefault("received", 1000)
        if "sent" not in run:
            run["sent"] = run["received"] // run["fanout"]
        if "lost" not in run:
            wanted = run["sent"] - run.get("unwanted_sent", 0)
            run["lost"] = wanted * run["fanout"] - run["received"]
        if run["syscalls"]:
            self.write("syscalls", run_id, [{"name": "io_uring_enter", "count": run["syscalls"]}])
        self.write("runs", run_id, [run])
        return run_id

    def add_failed(self, setup="off", error="the broker exited", status="failed", **columns):
        run = DEFAULTS | {"variant": setup} | SETUPS[setup] | dict.fromkeys(MEASURED) | columns
        run_id = next(self.ids)
        self.write("runs", run_id, [run | {"status": status, "error": error}])
        return run_id


def write_demo_shaped(folder, repeats=2, messages=500, seed=1):
    """Every variant of the demo, under both its workloads and at both its fan-outs."""
    rng, store = random.Random(seed), StoreWriter(folder)
    for repeat, fanout, (place, setup) in itertools.product(
        range(repeats), (1, 8), enumerate(SETUPS)
    ):
        in_kernel = setup in ("tc", "full") or (setup == "xdp" and fanout == 1)
        scale = (9_000 if in_kernel else 70_000 - 5_000 * place) * fanout**0.4
        values = [int(scale * rng.paretovariate(2.5)) for _ in range(messages * fanout)]
        flat_out = int(rng.uniform(0.9, 1.1) * (2e7 / (2 - place) if place < 2 else 3e5)) * fanout
        for received, columns in (
            (len(values), {"buckets": buckets_of(values)}),
            (flat_out, FLAT_OUT | {"generator_bound": in_kernel}),
        ):
            syscalls = received // fanout * 2 if "buckets" in columns else received // 60
            if in_kernel:
                columns |= {"kernel_deliveries": received}
            store.add(
                setup,
                repeat=repeat,
                fanout=fanout,
                received=received,
                syscalls=0 if in_kernel else syscalls,
                **columns,
            )
    return store
