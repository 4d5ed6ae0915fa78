import os
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from spark.stores import StoreWriter
from subduct_spark.errors import AnalysisError
from subduct_spark.read import read_store

pytestmark = pytest.mark.spark


@pytest.fixture
def read_error(spark):
    def read(folder):
        with pytest.raises(AnalysisError) as caught:
            read_store(spark, folder)
        return str(caught.value)

    return read


def test_ignored_files_and_miscounts_are_named_in_notices(spark, store):
    store.add(received=999)
    (store.folder / "runs/.0001.parquet").write_bytes(b"PAR1")
    shutil.rmtree(store.folder / "samples")
    for name in ("hdr", "report-tables", "other store"):
        (store.folder / name).mkdir()
    tables = read_store(spark, f"file://{store.folder}")
    assert (tables.runs.count(), tables.samples.count()) == (1, 0)
    unfinished, unknown, uneven = tables.notices
    assert unknown.endswith("none of the store's tables: other store.")
    assert unfinished.endswith("unfinished file: runs/.0001.parquet.")
    assert uneven.endswith("does not add up to the run's `received`: latency/0000.parquet.")


def test_relative_path_follows_a_change_of_folder(read_error, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert read_error("run:1").startswith(f"{tmp_path}/run:1 does not exist")


def test_each_kind_of_folder_that_is_not_a_store_has_its_own_error(read_error, store, tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "plain/folder").mkdir(parents=True)
    assert "does not exist" in read_error(tmp_path / "absent")
    assert "is empty" in read_error(tmp_path / "empty")
    assert "no store.json" in read_error(tmp_path / "plain")
    assert "not a folder" in read_error(store.folder / "store.json")
    assert "No FileSystem for scheme" in read_error("unheard://of/store")
    assert "no finished run" in read_error(store.folder)


def test_folder_of_stores_points_to_the_newest(read_error, store, tmp_path):
    assert f"`subduct analyze {store.folder}`" in read_error(tmp_path)
    shutil.copytree(store.folder, tmp_path / "a b")
    os.utime(store.folder, (0, 0))
    assert f"holds 2; for the newest, run `subduct analyze '{tmp_path}/a b'`" in read_error(
        tmp_path
    )


@pytest.mark.parametrize(
    ("marker", "cause"),
    [
        (b'{"format": "subduct-res', "not JSON"),
        (b"\xff\xfe\xfd", "not JSON"),
        (b"[]", "does not describe"),
        (b'{"format": "other", "version": 1}', "does not describe"),
        (b'{"format": "subduct-results", "version": "1"}', "does not describe"),
        (b'{"format": "subduct-results", "version": 2}', "upgrade Subduct"),
    ],
)
def test_bad_marker_is_refused(read_error, store, marker, cause):
    store.add()
    (store.folder / "store.json").write_bytes(marker)
    assert cause in read_error(store.folder)


@pytest.mark.parametrize(("table", "end"), [("runs", -20), ("latency", -20), ("syscalls", 0)])
def test_truncated_file_is_named(read_error, tmp_path, table, end):
    store = StoreWriter(tmp_path / "é. 100%20 x")
    path = store.folder / table / f"{store.add()}.parquet"
    path.write_bytes(path.read_bytes()[:end])
    assert read_error(store.folder).startswith(f"{path} is half-written")


def test_missing_part_of_a_run_is_named(read_error, store):
    path = store.folder / f"latency/{store.add()}.parquet"
    path.unlink()
    assert read_error(store.folder).startswith(f"{path} is missing")


def test_closed_loop_needs_its_corrected_histogram(read_error, store):
    path = store.folder / f"corrected/{store.add(kind='closed_loop')}.parquet"
    assert read_error(store.folder).startswith(f"{path} is missing")


@pytest.mark.parametrize(
    ("table", "columns", "cause"),
    [
        (
            "latency",
            {"run_id": ["a"], "value_ns": ["x"]},
            "has a column value_ns of the wrong type",
        ),
        ("latency", {"run_id": ["a"], "value_ns": [1]}, "has no value for count"),
        ("latency", {"run_id": ["a"], "value_ns": [1], "count": [-1]}, "has a negative"),
        ("runs", {"price": [1.5]}, "has no value for run_id"),
    ],
)
def test_foreign_parquet_is_named(read_error, store, table, columns, cause):
    store.add()
    path = store.folder / table / "sales.parquet"
    pq.write_table(pa.table(columns), path)
    assert read_error(store.folder).startswith(f"{path} {cause}")


@pytest.mark.parametrize("name", ["_hidden.parquet", "a:b.parquet", "a.parquet._COPYING_"])
def test_file_that_spark_would_skip_is_named(read_error, store, name):
    path = store.folder / f"runs/{store.add()}.parquet"
    path.rename(path.with_name(name))
    assert name in read_error(store.folder)


def test_successful_run_without_its_counts_is_refused(read_error, store):
    store.add(duration_ns=None)
    assert "no value for duration_ns" in read_error(store.folder)


def test_different_histograms_with_one_id_are_refused(read_error, store):
    store.add()
    store.write("latency", "other", [{"run_id": "0000", "value_ns": 50_001, "count": 1000}])
    assert "other.parquet hold different runs with one run_id" in read_error(store.folder)


def test_different_runs_with_one_id_are_refused(read_error, store):
    store.add(syscalls=0)
    store.add(run_id="0000", kind="flat_out", syscalls=0)
    assert "0001.parquet hold different runs with one run_id" in read_error(store.folder)
