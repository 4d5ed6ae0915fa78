import re
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from subduct.errors import SubductError
from subduct_experiments.store.writer import Store

DOCUMENT = (Path(__file__).parents[3] / "docs/reference/results.md").read_text()
TYPES = {
    "string": pa.string(),
    "int64": pa.int64(),
    "double": pa.float64(),
    "boolean": pa.bool_(),
    "map of string to string": pa.map_(pa.string(), pa.string()),
}
ROWS = {
    "latency": [(1000, 2)],
    "corrected": [(1000, 2)],
    "seconds": [(0, 1000, 2)],
    "samples": [(0, 5, 1000, 0)],
    "steps": [(0, 100, 1000, 0, "passed")],
    "syscalls": [("read", 3)],
    "counters": [("reads", 3)],
    "flows": [("bystander", 3, 2, 1, 100, False)],
    "flow_latency": [("bystander", 1000, 2)],
    "programs": [("subduct_tc", 3, 900, 3, 6)],
}


def documented_columns(table):
    section = DOCUMENT.split(f"## {table}\n")[1].split("\n## ")[0]
    return [
        (name, TYPES[kind])
        for names, kind in re.findall(r"^\| (`.*?) \| (.*?) \|", section, re.MULTILINE)
        for name in re.findall(r"`(\w+)`", names)
    ]


def add(folder, run_id):
    store = Store(folder)
    with store.writing():
        store.add({"run_id": run_id, "environment": {"cpus": "2"}}, ROWS)


@pytest.mark.parametrize("table", ["runs", *ROWS])
def test_the_files_have_the_documented_columns(tmp_path, table):
    add(tmp_path, "a")
    schema = pq.read_schema(tmp_path / table / "a.parquet")
    assert [(field.name, field.type) for field in schema] == documented_columns(table)


def test_runs_are_added_beside_the_documented_marker(tmp_path):
    folder = tmp_path / "new" / "store"
    add(folder, "a")
    add(folder, "b")
    assert (folder / "store.json").read_text().strip() in DOCUMENT
    assert sorted(path.name for path in (folder / "runs").iterdir()) == ["a.parquet", "b.parquet"]


@pytest.mark.parametrize(
    ("name", "text", "message_part"),
    [
        ("thesis.tex", "", "holds other files"),
        ("store.json", '{"shop": true}', "not Subduct's"),
        ("store.json", "[", "not Subduct's"),
        ("store.json", '{"format": "subduct-results", "version": 2}', "version 2"),
    ],
)
def test_a_foreign_or_newer_folder_is_refused(tmp_path, name, text, message_part):
    (tmp_path / name).write_text(text)
    with pytest.raises(SubductError, match=message_part):
        Store(tmp_path)


def test_a_file_in_place_of_the_folder_is_refused(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(SubductError, match="Not a directory"):
        Store(tmp_path / "file")
