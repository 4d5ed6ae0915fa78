"""`python -m subduct_spark.pack`."""

import shutil

import pytest

from subduct_spark.errors import AnalysisError
from subduct_spark.pack import pack
from subduct_spark.read import read_store

pytestmark = pytest.mark.spark


def test_packed_runs_count_once_beside_their_originals(spark, store, tmp_path):
    for value_ns in (10, 20):
        store.add(buckets={value_ns: 7})
    pack(store.folder, tmp_path / "packed")
    for table in ("runs", "latency", "syscalls"):
        (store.folder / table / "0001.parquet").unlink()
        shutil.copy(tmp_path / "packed" / table / "packed.parquet", store.folder / table)
    tables = read_store(spark, store.folder)
    assert sorted(map(tuple, tables.latency.collect())) == [("0000", 10, 7), ("0001", 20, 7)]
    assert tables.runs.count() == 2


def test_packing_refuses_to_hide_a_conflict(store, tmp_path):
    store.add()
    store.add(run_id="0000", fanout=8)
    with pytest.raises(AnalysisError, match="different runs called 0000"):
        pack(store.folder, tmp_path / "packed")
