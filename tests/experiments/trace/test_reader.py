import os

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from subduct.errors import SubductError
from subduct_experiments.plan.replay import read_recording
from subduct_experiments.trace import reader
from subduct_experiments.trace.reader import read_trace
from subduct_experiments.trace.schema import METADATA_KEY, Gap
from subduct_experiments.trace.writer import Row, write_trace

PLAIN = {"time_ns": [3000, 1000, 2000], "subject": ["a", "b.c", "a"], "payload_bytes": [3, 1, 2]}


def write(path, metadata=None, **columns):
    path.parent.mkdir(exist_ok=True)
    pq.write_table(pa.table(PLAIN | columns, metadata=metadata), path)
    return path


def test_what_is_written_is_read_in_order_of_time(tmp_path):
    gap = Gap(5, 6, "why")
    rows = [Row(9, b"a", 1), Row(7, b"\xff.b", 2, 30, True, late=True), Row(9, b"\\xff.b", 3)]
    write_trace(tmp_path, rows, [gap])
    trace = read_trace(tmp_path)
    assert trace.subjects == [b"\xff.b", b"a", b"\\xff.b"]
    assert (trace.gaps, trace.late_messages) == ((gap,), 1)
    for array, kind, values in [
        (trace.times_ns, np.int64, [0, 2, 2]),
        (trace.subject_indexes, np.uint32, [0, 1, 2]),
        (trace.payload_bytes, np.uint32, [2, 1, 3]),
        (trace.header_bytes, np.uint32, [30, 0, 0]),
        (trace.has_reply, np.bool_, [True, False, False]),
    ]:
        assert (array.dtype, array.tolist()) == (kind, values)
    assert pd.read_parquet(tmp_path)["subject"].tolist() == ["a", "\\xff.b", "\\xff.b"]


@pytest.mark.parametrize(
    "columns",
    [
        {"time_ns": pa.array([3, 1, 2], pa.timestamp("us", "UTC"))},
        {"time_ns": pa.array([3, 1, 2], pa.duration("us"))},
        {"time_ns": pa.array([3001, 1001, 2001], pa.uint16())},
        {"subject": pa.array(PLAIN["subject"], pa.large_string())},
        {"subject": pa.DictionaryArray.from_arrays([2, 1, 2], ["un used", "b.c", "a"])},
        {"subject": [b"a", b"b.c", b"a"]},
        {"payload_bytes": pa.array([3, 1, 2], pa.int8())},
        {"payload_bytes": [3.0, 1.0, 2.0]},
        {"other": [None, [1], []]},
        {"raw_subject": pa.nulls(3, pa.float64())},
    ],
)
def test_other_types_give_the_same_trace(tmp_path, columns):
    trace = read_trace(write(tmp_path / "other.parquet", **columns))
    assert (trace.times_ns.tolist(), trace.subjects) == ([0, 1000, 2000], [b"b.c", b"a"])
    assert trace.digest == read_trace(write(tmp_path / "plain.parquet")).digest


def test_the_digest_follows_the_contents_and_not_the_files(tmp_path):
    folder = tmp_path / "parts"
    pd.DataFrame(PLAIN | {"day": [1, 2, 3]}).to_parquet(folder, partition_cols=["day"])
    for name in "_SUCCESS", ".part-3.parquet", "README":
        (folder / name).write_text("no Parquet")
    changes = [
        {},
        {"time_ns": [3001, 1000, 2000]},
        {"subject": ["a", "b.d", "a"]},
        {"subject": ["b.c", "b.c", "a"]},
        {"payload_bytes": [3, 1, 1]},
        {"header_bytes": [0, 0, 12]},
        {"has_reply": [False, False, True]},
    ]
    digests = [read_trace(write(tmp_path / "one.parquet", **each)).digest for each in changes]
    assert read_trace(folder).digest == digests[0]
    assert len(set(digests)) == len(changes)


FULL = PLAIN | {
    "subject": ["a/é=%41", "b.c", "a"],
    "header_bytes": [30, 0, 42],
    "has_reply": [False, True, True],
}


@pytest.mark.parametrize("spell", [str.upper, " {} ".format, lambda x: x.replace("_", " ").title()])
def test_case_and_blanks_in_the_names_of_columns_do_not_matter(tmp_path, spell):
    pd.DataFrame(FULL).rename(columns=spell).to_parquet(tmp_path / "other.parquet")
    plain = read_trace(write(tmp_path / "plain.parquet", **FULL))
    assert read_trace(tmp_path / "other.parquet").digest == plain.digest


@pytest.mark.parametrize("keys", [["subject"], ["has_reply", "header_bytes"], ["time_ns"]])
def test_a_trace_may_be_partitioned_by_its_own_columns(tmp_path, keys):
    pd.DataFrame(FULL).to_parquet(tmp_path / "late=true", partition_cols=keys)
    trace = read_trace(tmp_path / "late=true")
    assert trace.digest == read_trace(write(tmp_path / "plain.parquet", **FULL)).digest
    assert trace.late_messages == 0


def test_a_partition_of_nulls_is_refused(tmp_path):
    rows = pd.DataFrame(PLAIN | {"subject": ["a", None, "b"]})
    rows.to_parquet(tmp_path, partition_cols=["subject"])
    with pytest.raises(SubductError, match="subject has nulls"):
        read_trace(tmp_path)


def test_a_trace_that_pandas_has_filtered_still_reports_its_gap(tmp_path):
    rows = [Row(1, b"a", 1), Row(2, b"b", 1), Row(9, b"a", 1, after_gap=True)]
    write_trace(tmp_path / "whole", rows, [Gap(5, 6, "why")])
    pd.read_parquet(tmp_path / "whole").query("subject == 'a'").to_parquet(tmp_path / "a.parquet")
    for name in "whole", "a.parquet":
        assert read_recording(tmp_path / name).flaws == "gaps (1)"


def test_payloads_are_never_read(tmp_path):
    path = write(tmp_path / "a.parquet", payload=[b"x"] * 3)
    with path.open("r+b") as file:
        file.seek(pq.read_metadata(path).row_group(0).column(3).dictionary_page_offset)
        file.write(b"\xff" * 20)
    with pytest.raises(OSError):
        pq.read_table(path)
    assert len(read_trace(path).times_ns) == 3


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"time_ns": [1, None, 2]}, "time_ns has nulls"),
        ({"time_ns": ["x", "y", "z"]}, "time_ns must hold whole nanoseconds or timestamps"),
        ({"time_ns": [0.5, 1.0, 1.5]}, "time_ns must hold whole nanoseconds"),
        ({"Subject": ["a", "b", "c"]}, "two columns for subject"),
        ({"subject": [1, 2, 3]}, "subject must hold text"),
        ({"has_reply": ["yes", "no", "no"]}, "has_reply must hold true or false"),
        ({"header_bytes": [True, False, True]}, "header_bytes is bool"),
        ({"time_ns": pa.array([1, 2, 3], pa.date32())}, "give integers or timestamps"),
        ({"time_ns": [-(2**63), 0, 2**63 - 1]}, "span centuries"),
        ({"subject": ["a", None, "b"]}, "subject has nulls"),
        ({"subject": ["a", "b c", "d"]}, "'b c' has a blank"),
        ({"subject": [b"a", b"\xff\r\n", b"d"]}, "has a blank"),
        ({"subject": ["a*", "b.*.c", "d"]}, "'b.*.c' has a wildcard"),
        ({"subject": [">a", ">", "d"]}, "'>' has a wildcard"),
        ({"subject": ["a", "b.", "d"]}, "'b.' has an empty token"),
        ({"subject": ["a", "", "d"]}, "'' has an empty token"),
        ({"subject": ["a", "b" * 4001, "d"]}, "has over 4000 bytes"),
        ({"payload_bytes": [1, -1, 2]}, "payload_bytes has -1"),
        ({"payload_bytes": [1, 1.5, 2]}, "payload_bytes must hold whole numbers of bytes"),
        ({"header_bytes": [1, 2**32, 2]}, "header_bytes has 4294967296"),
        ({"metadata": {METADATA_KEY: '{"version": 2}'}}, "version 2"),
        ({"metadata": {METADATA_KEY: "[]"}}, "is damaged"),
    ],
)
def test_bad_contents_are_refused_with_the_file_and_the_cause(tmp_path, columns, cause):
    path = write(tmp_path / "bad.parquet", **columns)
    with pytest.raises(SubductError) as raised:
        read_trace(path)
    assert str(path) in str(raised.value)
    assert cause in str(raised.value)


def test_what_is_no_trace_is_refused(tmp_path, monkeypatch):
    def refused(path, cause):
        with pytest.raises(SubductError, match=cause):
            read_trace(path)

    refused(tmp_path / "absent", "absent: No such file")
    refused(tmp_path, "no .parquet file")
    write_trace(tmp_path, [])
    refused(tmp_path, "no messages")
    whole = write(tmp_path / "b.parquet").read_bytes()
    monkeypatch.setattr(reader, "MAX_ROWS", 2)
    refused(tmp_path, "3 messages, and the limit is 2")
    (tmp_path / "b.parquet").write_bytes(whole[:-9])
    refused(tmp_path, "b.parquet: .*corrupted")
    pq.write_table(pa.table({"subject": ["a"]}), tmp_path / "b.parquet")
    refused(tmp_path, "b.parquet: it has no column time_ns or payload_bytes, only 'subject'")
    (tmp_path / "b.parquet").write_text("time_ns,subject,payload_bytes\n1,a,2\n")
    refused(tmp_path, "b.parquet: it is not a Parquet file; convert it")
    other = write(tmp_path / "c.parq")
    refused(tmp_path, "c.parq is Parquet too: end its name in .parquet")
    other.unlink()
    (tmp_path / "c.parquet").mkdir()
    refused(tmp_path, "c.parquet is a folder")
    (tmp_path / "c.parquet").rmdir()
    os.mkfifo(tmp_path / "a.parquet")
    refused(tmp_path, "a.parquet: it is not a regular file")
