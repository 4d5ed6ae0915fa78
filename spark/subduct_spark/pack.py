"""Copies a store into one small file for each table, to share it or to keep it in git."""

import argparse
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from subduct_spark.errors import AnalysisError
from subduct_spark.store.local import locked_for_writing, read_file, write_file
from subduct_spark.store.schema import TABLES, check_marker


def pack(source: Path, target: Path) -> None:
    """Each table passes through memory. `hdr/` is left out, as it only repeats the histograms."""
    marker = source / "store.json"
    if not marker.is_file() or not any((source / "runs").glob("[!.]*")):
        raise AnalysisError(f"{source} is not a result store with runs")
    if target.exists():
        raise AnalysisError(f"{target} exists; name a new folder")
    check_marker(marker.read_bytes(), str(marker))
    tables = {table: _rows_by_run(source, table) for table in TABLES}
    with locked_for_writing(target):
        # A row in `runs` marks its run as finished, so that table is written last.
        for table in sorted(tables, key=lambda table: table == "runs"):
            # Neighbouring buckets differ by little, and their counts are few distinct numbers.
            encodings = {"value_ns": "DELTA_BINARY_PACKED"} if "value_ns" in TABLES[table] else {}
            if tables[table]:
                write_file(
                    *(target, table, "packed", pa.concat_tables(tables[table])),
                    compression="zstd",
                    compression_level=19,
                    column_encoding=encodings,
                    use_dictionary=[name for name in TABLES[table] if name not in encodings],
                )


def _rows_by_run(store: Path, table: str) -> list[pa.Table]:
    """Drops duplicates of a run, which could not be detected once they were in one file."""
    runs: dict[str, pa.Table] = {}
    for path in sorted((store / table).glob("[!.]*")):
        rows = read_file(path, table)
        for run_id in rows["run_id"].unique().to_pylist():
            if run_id is None:
                raise AnalysisError(f"{path} has no value for run_id; move it out of the store")
            own = rows.filter(pc.field("run_id") == run_id)
            if not runs.setdefault(run_id, own).equals(own):
                raise AnalysisError(f"{path} and another file hold different runs called {run_id}")
    return list(runs.values())


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m subduct_spark.pack", description=__doc__)
    parser.add_argument("source", metavar="DIR", type=Path)
    parser.add_argument("target", metavar="NEW_DIR", type=Path)
    arguments = parser.parse_args()
    try:
        pack(arguments.source, arguments.target)
    except AnalysisError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
