"""A trace's profile, and streams over the folders of a capture and of a bench."""

import json
from collections import Counter

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from subduct_experiments.trace import schema as capture
from subduct_spark import transforms
from subduct_spark.cli import analyze
from subduct_spark.errors import AnalysisError
from subduct_spark.read import stream_table
from subduct_spark.traces import read_trace, stream_trace
from subduct_spark.transforms import traces

pytestmark = pytest.mark.spark

COUNT = 40_000
START_NS = 1_700_000_000_000_000_123
LABEL = "=<b>$x$"


def write(folder, name, **columns):
    """As a capture does: with its schema, under a hidden name, and then renamed."""
    rows = len(columns["subject"])
    flags = dict.fromkeys(("has_reply", "late", "after_gap"), [False] * rows)
    others = {"raw_subject": [None] * rows, "time_ns": range(rows)}
    others |= dict.fromkeys(("header_bytes", "payload_bytes"), [0] * rows)
    table = pa.table(flags | others | columns).select(capture.COLUMNS.names).cast(capture.COLUMNS)
    folder.mkdir(exist_ok=True)
    with (folder / f".{name}").open("wb") as file:
        pq.write_table(table.replace_schema_metadata(capture.encode_metadata([])), file)
    (folder / f".{name}").rename(folder / f"{name}.parquet")


@pytest.fixture(scope="module")
def messages():
    """Zipf's law with a skew of 1, at random times, and one burst."""
    rng = np.random.default_rng(1)
    weights = 1 / np.arange(1, 501)
    ranks = rng.choice(500, COUNT, p=weights / weights.sum())
    times = np.append(rng.integers(0, 4 * 10**9, COUNT - 302), [0, 4 * 10**9, *[10**9] * 300])
    return pd.DataFrame(
        {
            "time_ns": START_NS + times,
            "subject": [f"md.{rank % 4}.{rank}" if rank else LABEL for rank in ranks],
            "payload_bytes": rng.choice([0, 64, 65, 4000], COUNT, p=[0.1, 0.6, 0.25, 0.05]),
            "late": np.arange(COUNT) < 7,
            "after_gap": np.arange(COUNT) == 9,
        }
    )


@pytest.fixture(scope="module")
def report(spark, messages, tmp_path_factory):
    """It is written into the trace's own folder, as a user may well do."""
    folder = tmp_path_factory.mktemp("trace") / "é [1]*"
    for number, part in enumerate((messages[:100], messages[100:])):
        write(folder, str(number), **part.to_dict("list"))
    (folder / ".unfinished.parquet").write_text("PAR1")
    assert analyze([str(folder), "--out", str(folder), "--csv"]) == 0
    return folder


def table(report, name):
    with (report / "report-tables" / f"{name}.parquet").open("rb") as file:
        return pq.read_table(file).to_pylist()


def test_profile_has_the_busiest_subjects_and_prefixes_and_the_skew(report, messages):
    counts = Counter(messages.subject)
    assert {row["name"]: row["messages"] for row in table(report, "subjects")} == counts
    prefixes = {row["name"]: row["messages"] for row in table(report, "prefixes")}
    assert prefixes.pop("md.>") == COUNT - counts[LABEL]
    assert prefixes == Counter(f"{x[:4]}.>" for x in messages.subject if x != LABEL)
    (trace,) = table(report, "trace")
    reached = np.cumsum(sorted(counts.values(), reverse=True))
    assert trace["subjects_for_90_percent"] == 1 + np.searchsorted(reached, 0.9 * COUNT)
    assert trace["skew"] == pytest.approx(1, abs=0.03)
    assert (trace["messages"], trace["mean_per_s"]) == (COUNT, COUNT / 4)


def test_profile_has_the_sizes_and_the_share_that_fits_a_frame(report, messages):
    (trace,) = table(report, "trace")
    assert (trace["p50_bytes"], trace["p99_bytes"], trace["max_bytes"]) == (64, 4000, 4000)
    assert trace["frame_share"] == (messages.payload_bytes < 4000).mean()
    sizes = Counter(messages.payload_bytes.replace({65: 128, 4000: 4096}))
    assert {row["up_to_bytes"]: row["messages"] for row in table(report, "sizes")} == sizes


def test_bursts_and_rates_are_those_of_whole_windows(report, messages):
    def counts(window_ns):
        return np.bincount((messages.time_ns - START_NS) // window_ns)[:-1]

    bursts = table(report, "bursts")
    assert [row["window_ns"] for row in bursts] == [10**6, 10**7, 10**8, 10**9]
    for row in bursts:
        own = counts(row["window_ns"])
        assert (row["peak"], row["dispersion"]) == pytest.approx(
            (own.max(), own.var() / own.mean())
        )
    assert [row["per_s"] for row in table(report, "rates")] == list(10 * counts(10**8))


def test_page_warns_of_the_captures_flaws_and_subjects_stay_text(report):
    page = (report / "report.html").read_text()
    assert "missing in 1 place" in page
    assert "The times of 7 messages may be late" in page
    assert (LABEL in page, "=&lt;b&gt;$x$" in page) == (False, True)
    for file in "report-tables/subjects.csv", "report-figures/busiest-subjects.csv":
        assert f'"\'{LABEL}"' in (report / file).read_text()


def test_frame_is_full_at_the_size_that_the_format_gives(spark, tmp_path):
    room = 1472 - 32 - 2 - 34 - 1
    cases = [("a", room, 0, False), ("b", room + 1, 0, False), ("c", room - 20, 21, False)]
    cases += [("d", room - 38, 0, True), ("e", room - 37, 0, True)]
    cases += [("f" * 127, 0, 0, False), ("é" * 64, 0, 0, False)]
    names = "subject", "payload_bytes", "header_bytes", "has_reply"
    write(tmp_path, "edges", **dict(zip(names, zip(*cases, strict=True), strict=True)))
    totals = transforms.subject_totals(read_trace(spark, tmp_path))
    assert {row.subject[0] for row in totals.collect() if row.fitting} == {"a", "d", "f"}


@pytest.mark.parametrize(("counts", "skew"), [((9, 9, 9), 0), ((9,), None), ((1, 2, 1), None)])
def test_even_subjects_have_no_skew_and_too_few_have_no_figure(spark, counts, skew):
    subjects = spark.sql(f"SELECT explode(array({', '.join(map(str, counts))})) AS messages")
    totals = subjects.selectExpr("sum(messages) AS messages")
    assert traces.skew(traces.popularity(subjects), totals).first() == (skew, len(counts))


@pytest.mark.parametrize("unit", ["ns", "us"])
@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
def test_trace_that_pandas_wrote_as_one_file_is_read(spark, tmp_path, unit, zone):
    times = pd.DatetimeIndex([0, 1_500_000_000], tz=zone).as_unit(unit)
    rows = {"time_ns": times, "subject": pd.Categorical(["a", "b"]), "payload_bytes": [1.0, 2.0]}
    pd.DataFrame(rows).to_parquet(tmp_path / "mine.parquet")
    first, second = sorted(read_trace(spark, tmp_path / "mine.parquet").collect())
    assert (second.time_ns - first.time_ns, second.payload_bytes) == (1_500_000_000, 2)


def test_partitions_and_names_as_people_write_them_are_read(spark, tmp_path):
    rows = pd.DataFrame(
        {
            "Time_NS": [1, 2],
            "subject": ["1.10", "a/b"],
            "payload bytes": [3, 4],
            "has_reply": [True, False],
            "header_bytes ": [12, 0],
            "raw_subject": [np.nan] * 2,
            "day": [7, 8],
        }
    )
    rows.to_parquet(tmp_path / "é [1]*", partition_cols=["day", "subject", "has_reply"])
    assert sorted(map(tuple, read_trace(spark, tmp_path / "é [1]*").collect())) == [
        (1, "1.10", 4, 3, 12, True, False, False),
        (2, "a/b", 3, 4, 0, False, False, False),
    ]


@pytest.mark.parametrize("name", ["b.parq", "b.parquet.gzip"])
def test_parquet_file_under_another_suffix_is_not_passed_over(spark, tmp_path, name):
    for each in "ab":
        write(tmp_path, each, subject=["a"])
    (tmp_path / "b.parquet").rename(tmp_path / name)
    with pytest.raises(AnalysisError, match=f"{name} would be left out"):
        read_trace(spark, tmp_path)


@pytest.mark.parametrize(
    ("columns", "version", "cause"),
    [
        ({"subject": None}, 1, "not a trace, as it has no column subject"),
        ({"payload_bytes": [-1]}, 1, "payload_bytes has a size below 0"),
        ({"subject": pa.array([None], pa.string())}, 1, "subject has nulls"),
        ({"time_ns": ["noon"]}, 1, "give integers or timestamps"),
        ({"subject ": ["b"]}, 1, "two columns for subject"),
        ({"Subject": ["b"]}, 1, "two columns"),
        ({}, 2, "format version 2, and this release reads version 1"),
    ],
)
def test_bad_trace_is_refused_with_its_cause(spark, tmp_path, columns, version, cause):
    columns = {"time_ns": [1], "subject": ["a"], "payload_bytes": [1]} | columns
    rows = pa.table({name: values for name, values in columns.items() if values is not None})
    metadata = {capture.METADATA_KEY: json.dumps({"version": version})}
    pq.write_table(rows.replace_schema_metadata(metadata), tmp_path / "a.parquet")
    with pytest.raises(AnalysisError, match=cause):
        read_trace(spark, tmp_path)


def test_damaged_file_of_a_trace_is_named(spark, tmp_path):
    for name in "ac":
        write(tmp_path, name, subject=["a"])
    (tmp_path / "b.parquet").write_text("PAR1")
    with pytest.raises(AnalysisError, match=r"b\.parquet is half-written"):
        read_trace(spark, tmp_path)


def test_streams_count_each_file_once_as_it_appears(spark, store, tmp_path):
    trace = tmp_path / "trace [1]*"
    write(trace, "first", subject=["a", "b", "a"])
    (trace / ".unfinished.parquet").write_text("PAR1")
    totals = transforms.subject_totals(stream_trace(spark, trace))
    writers = [
        totals.writeStream.outputMode("complete").queryName("subjects"),
        stream_table(spark, store.folder).writeStream.queryName("runs"),
    ]
    queries = [writer.format("memory").start() for writer in writers]

    def seen():
        for query in queries:
            query.processAllAvailable()
        subjects, runs = (spark.table(name).collect() for name in ("subjects", "runs"))
        return {row.subject: row.messages for row in subjects}, [row.variant for row in runs]

    try:
        assert seen() == ({"a": 2, "b": 1}, [])
        write(trace, "second", subject=["b", "c"])
        # A bench renames a whole file into place, which this writer does not.
        other = type(store)(tmp_path / "other")
        name = f"runs/{other.add('tc')}.parquet"
        (other.folder / name).rename(store.folder / name)
        assert seen() == ({"a": 2, "b": 2, "c": 1}, ["tc"])
    finally:
        for query in queries:
            query.stop()


def test_stream_needs_its_folder(spark, tmp_path):
    with pytest.raises(AnalysisError, match="absent is no folder; start the bench or the capture"):
        stream_trace(spark, tmp_path / "absent")
