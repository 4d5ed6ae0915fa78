"""`subduct import`, on logs that hdrhistogram encoded."""

import fcntl
import random
import shutil

import pyarrow.parquet as pq
import pytest
from hdrh.histogram import HdrHistogram

from spark.logs import run_import, stored_runs
from spark.reports import render_html, text_of
from spark.stores import benches_in, histogram_of, percentiles_of
from subduct_spark.read import read_store

HEADER = [
    "#[Histogram log format version 1.3]",
    "#[StartTime: 1700000000.500 (seconds since epoch), Tue Nov 14 22:13:20 UTC 2023]",
    "# A remark, with commas",
    "",
    '"StartTimestamp","Interval_Length","Interval_Max","Interval_Compressed_Histogram"',
]


def line(start_s, values, tag=None):
    start = f"Tag={tag}," if tag else ""
    return f"{start}{start_s:.3f},1.000,0.001,{histogram_of(values).encode().decode()}"


def write_log(path, *lines):
    path.write_text("\r\n".join([*HEADER, *lines]) + "\r\n")
    return path


@pytest.mark.spark
def test_logs_join_a_store_and_keep_their_percentiles(spark, store, tmp_path, capsys):
    store.add()
    rng, recorded = random.Random(1), {}
    for variant, mu in (("quick", 5), ("slow", 7)):
        seconds = [[int(rng.lognormvariate(mu, 1)) for _ in range(999)] for _ in range(6)]
        recorded[variant] = percentiles_of(value for values in seconds for value in values)
        logs = [
            write_log(
                tmp_path / f"{variant} é{n}.hlog", *map(line, (0.1, 1.099, 2.1), seconds[n::2])
            )
            for n in range(2)
        ]
        assert run_import(capsys, store.folder, *logs, "--variant", variant)[0] == 0

    benches = benches_in(read_store(spark, store.folder), baseline="slow")
    assert set(benches) == {"bench", "imported"}
    (load,) = benches["imported"].loads
    for case in load.cases:
        value_at = recorded[case.variant]
        assert [p.value_ns for p in case.curve] == [
            value_at(p.percentile) * 1000 for p in case.curve
        ]
        assert [(each.second, each.samples) for each in case.timeline] == [
            (n, 1998) for n in range(3)
        ]
        assert (case.runs, case.max_ns) == (2, value_at(100) * 1000)
    assert load.chosen_ratios[0].verdict == "better"
    assert "Imported from an HdrHistogram log" in text_of(benches["imported"])
    assert "Against slow.</b> Median latency: " in render_html([benches["imported"]])


def test_each_tag_is_a_workload(tmp_path, capsys):
    log = write_log(
        tmp_path / "a.hlog", line(0, [1], "READ"), line(0, [2, 2]), line(1, [3], "READ")
    )
    run_import(capsys, tmp_path / "new", log, "--workload", "w", "--machine", "Z80")
    rows = stored_runs(tmp_path / "new")
    assert {(r["workload"], r["variant"], r["received"], r["duration_ns"]) for r in rows} == {
        ("w", "a", 2, 10**9),
        ("w READ", "a", 2, 2 * 10**9),
    }
    assert {(r["started_at_ms"], dict(r["environment"])["cpu"]) for r in rows} == {
        (1_700_000_000_500, "Z80")
    }


def test_importing_twice_counts_once_and_other_labels_are_refused(tmp_path, capsys):
    log, store = write_log(tmp_path / "a.hlog", line(0, [5])), tmp_path / "new"
    copy = shutil.copy(log, tmp_path / "renamed.hlog")
    assert run_import(capsys, store, log, log)[1].count("already in the store") == 1
    assert run_import(capsys, store, copy)[0] == 0
    status, text = run_import(capsys, store, log, unit="ms")
    assert (status, "already, with unit_ns 1000" in text, len(stored_runs(store))) == (1, True, 1)


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ("0.0,1.0,HISTFAAA", "expected a comment"),
        ("0,0,1,0,0,1,HISTFAAA", "decimal commas"),
        (line(1, [5])[:-8], "cut short"),
        (line(1, [5])[:-9], "cut short"),
        (line(1, [5])[:40] + "AAAA" + line(1, [5])[44:], "damaged"),
        (line(1, [5]).replace("HISTF", "OTHER"), "none of HdrHistogram's encodings"),
        ("#[Histogram log format version 2.0]", "newer"),
    ],
)
def test_malformed_line_is_named_and_nothing_is_added(tmp_path, capsys, bad, cause):
    good = write_log(tmp_path / "good.hlog", line(0, [1]))
    log = write_log(tmp_path / "bad.hlog", line(0, [2]), bad)
    status, text = run_import(capsys, tmp_path / "new", good, log)
    assert (status, (tmp_path / "new").exists()) == (1, False)
    assert text.startswith(f"subduct import: {log}, line {len(HEADER) + 2}: ")
    assert cause in text


def test_useless_logs_and_folders_are_refused(store, tmp_path, capsys):
    log, new = write_log(tmp_path / "a.hlog", line(0, [5 * 10**10])), tmp_path / "new"
    assert "holds no histogram" in run_import(capsys, new, write_log(tmp_path / "empty.hlog"))[1]
    assert "No such file" in run_import(capsys, new, tmp_path / "absent.hlog")[1]
    assert "check --unit" in run_import(capsys, new, log, unit="s")[1]
    assert "not a result store" in run_import(capsys, tmp_path, log)[1]
    with (store.folder / "store.json").open() as bench:
        fcntl.flock(bench, fcntl.LOCK_EX)
        assert "something else is adding" in run_import(capsys, store.folder, log)[1]


def test_coarser_histograms_keep_their_own_buckets(tmp_path, capsys):
    coarse = HdrHistogram(1000, 10**9, 1)
    coarse.record_value(123_456)
    log = write_log(tmp_path / "a.hlog", f"0,1,0,{coarse.encode().decode()}")
    run_import(capsys, tmp_path / "new", log, unit="ns")
    (row,) = pq.read_table(tmp_path / "new/latency").to_pylist()
    assert row["value_ns"] == coarse.get_value_at_percentile(50)
