"""Times the whole of `subduct analyze`: on real stores, and on made-up ones of a given size."""

import argparse
import itertools
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from subduct_spark.store.local import arrow_schema, locked_for_writing, write_file

# This is nearly every bucket that a three-digit histogram has between 1 µs and 1 s.
_BUCKETS = 20_000
_MODES = ("off", "xdp", "tc", "full")
_LOADS = [(rate, fanout) for rate in (1000, 10_000) for fanout in (1, 8)]
_SUFFIXES = {"k": 10**3, "M": 10**6}


def make_store(store: Path, rows: int) -> None:
    """Writes about `rows` rows of `latency`, as repeats of the same 16 cases."""
    cases = list(itertools.product(_MODES, _LOADS))
    runs = max(len(cases), math.ceil(rows / _BUCKETS))
    indexes = np.arange(rows // runs)
    values_ns = ((1025 + indexes % 1024) << (indexes // 1024)) - 1
    rng = np.random.default_rng(1)
    with locked_for_writing(store):
        for number, (mode, (rate, fanout)) in zip(range(runs), itertools.cycle(cases)):
            run_id = f"made-up-{number:06}"
            counts = 1 + rng.poisson(1000 * np.exp(-indexes / rng.uniform(900, 1100)))
            buckets = [pa.repeat(run_id, len(indexes)), values_ns, counts]
            write_file(store, "latency", run_id, pa.table(buckets, schema=arrow_schema("latency")))
            received = int(counts.sum())
            row = {"run_id": run_id, "bench_id": "made-up", "started_at_ms": 0, "status": "ok"}
            row |= {"workload": "made-up", "kind": "fixed_rate", "rate": rate, "fanout": fanout}
            row |= {"variant": mode, "broker": "subduct", "transport": "datagram", "offload": mode}
            row |= {"repeat": number // len(cases), "busy_poll": False, "batch": 1, "lost": 0}
            row |= {"payload_bytes": 0, "sent": received // fanout, "received": received}
            row |= {"duration_ns": 10**9}
            write_file(store, "runs", run_id, pa.Table.from_pylist([row], arrow_schema("runs")))


def _measure(name: str, store: Path, out: Path, other: Path | None) -> None:
    rows = sum(pq.read_metadata(path).num_rows for path in store.glob("*/[!.]*.parquet"))
    ours_s = _time(store, out, {})
    line = f"{name:<24}{rows:>14,}{ours_s:>10.1f}{ours_s / rows * 1e6:>14.2f}"
    if other:
        theirs_s = _time(store, out, {"PYTHONPATH": str(other)})
        line += f"{theirs_s:>10.1f}{ours_s / theirs_s:>8.2f}"
    print(line, flush=True)


def _time(store: Path, out: Path, variables: dict[str, str]) -> float:
    script = "import sys; from subduct_spark.cli import analyze; sys.exit(analyze(sys.argv[1:]))"
    command = [sys.executable, "-Pc", script, str(store), "--out", str(out)]
    started = time.perf_counter()
    result = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    if result.returncode:
        sys.exit(result.stderr)
    return time.perf_counter() - started


def _checkout(text: str) -> Path:
    if not Path(text, "spark/subduct_spark").is_dir():
        raise argparse.ArgumentTypeError(f"{text} has no spark/subduct_spark")
    return Path(text, "spark").absolute()


def _size(text: str) -> int:
    rows = int(text.rstrip("kM")) * _SUFFIXES.get(text[-1], 1)
    if rows < 1000:
        raise argparse.ArgumentTypeError("a store needs 1k rows or more")
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m subduct_spark.benchmark", description=__doc__)
    parser.add_argument("stores", metavar="DIR", nargs="*", type=Path, help="such as results/demo")
    parser.add_argument(
        "--rows",
        nargs="*",
        type=_size,
        default=[10**7, 10**8],
        help="the sizes of the made-up stores (default: 10M 100M)",
    )
    parser.add_argument(
        "--beside", metavar="CHECKOUT", type=_checkout, help="also time this other commit's code"
    )
    arguments = parser.parse_args()
    headings = f"{'store':<24}{'rows':>14}{'seconds':>10}{'µs for each':>14}"
    print(headings + (f"{'beside':>10}{'ratio':>8}" if arguments.beside else ""), flush=True)
    with tempfile.TemporaryDirectory(prefix="subduct-") as scratch:
        for store in arguments.stores:
            _measure(str(store), store, Path(scratch), arguments.beside)
        for number, rows in enumerate(arguments.rows):
            make_store(store := Path(scratch, str(number)), rows)
            _measure("made up", store, Path(scratch), arguments.beside)


if __name__ == "__main__":
    main()
