"""Histogram logs in the shapes that HdrHistogram's libraries give them, written here."""

import io
import struct

import pyarrow.parquet as pq
import pytest
from hdrh.histogram import HdrHistogram
from hdrh.log import HistogramLogWriter

from spark.logs import as_base64, run_import, stored_runs, v2
from subduct_experiments.store import hdr_files

DATE_S = 1_750_000_000
DATE_MS = DATE_S * 1000
STARTED = f"#[StartTime: {DATE_S}.000 (seconds since epoch)]"
LENGTH = '"StartTimestamp","Interval_Length","Interval_Max","Interval_Compressed_Histogram"'
END = LENGTH.replace("Interval_Length", "EndTimestamp")
UNSET = 9223372036854776, -9223372036854776


# Five empty buckets, and then three samples.
PLAIN, GO = (as_base64(v2(b"\x09\x06", offset=offset)) for offset in (0, 1))


def lengths(first, length=1, count=10):
    return [(first + n * length, length) for n in range(count)]


def ends(first, length=1, count=10):
    return [(start, start + length) for start, _ in lengths(first, length, count)]


def log_of(times, *header, encoded=PLAIN):
    lines = (f"{first:f},{second:f},0.000,{encoded}" for first, second in times)
    return "\n".join([*(header or (STARTED, LENGTH)), *lines, ""])


@pytest.fixture
def import_text(tmp_path, capsys):
    """Imports a text, and returns the store's runs, or else the error."""

    def import_text(text, *arguments, unit="us", encoding="utf-8"):
        (tmp_path / "log").write_text(text, encoding)
        status, output = run_import(
            capsys, tmp_path / "store", tmp_path / "log", *arguments, unit=unit
        )
        return output.replace(str(tmp_path), "") if status else stored_runs(tmp_path / "store")

    return import_text


def test_a_histogram_of_doubles_keeps_its_fractions(import_text, tmp_path):
    doubles = struct.pack(">Iiq", 0x0C72124F, 3, 2) + v2(b"\x09\x06", offset=1024, ratio=1 / 16)
    import_text(log_of(lengths(0), encoded=as_base64(doubles)), unit="ms")
    (row,) = pq.read_table(tmp_path / "store/latency").to_pylist()
    assert (row["value_ns"], row["count"]) == (312_500, 30)


TEN_SECONDS = {
    "Java": log_of(lengths(0)),
    "Java, since 1970": log_of(lengths(DATE_S)),
    "early Java, whose legend is wrong": log_of(lengths(0.125), STARTED, END),
    "C with the wall clock": log_of(ends(DATE_S), STARTED, END),
    "C with the monotonic clock": log_of(ends(86_400.5), STARTED, END),
    "C, one interval": log_of(ends(86_400.5, 10, 1), STARTED, END),
    "C's entries, which have lengths": log_of(lengths(DATE_S), STARTED, END),
    "ends with the wrong legend": log_of(ends(0)),
    "ends with no header": log_of(ends(DATE_S), "#"),
    "Go 1.1": log_of(ends(DATE_MS, 1000), encoded=GO),
    "Go 1.1, from zero": log_of(ends(0, 1000), encoded=GO),
    "Go 1.1 with a base time": log_of(
        ends(DATE_MS - DATE_S, 1000), f"#[Basetime: {DATE_S} (seconds since epoch)]", encoded=GO
    ),
    "Go 1.2": log_of(lengths(0), encoded=GO),
    "milliseconds": log_of(lengths(DATE_MS, 1000)),
    "microseconds": log_of(ends(DATE_S * 10**6, 10**6)),
    "nanoseconds": log_of(lengths(DATE_S * 10**9, 10**9)),
    "a header in milliseconds": log_of(lengths(0), f"#[StartTime: {DATE_MS}]"),
    "semicolons and empty cells": log_of(lengths(0)).replace(",", ";").replace("\n", ";;\n"),
    "spaces": log_of(lengths(0)).replace(",", " "),
    "quotes": '"' + log_of(lengths(0), STARTED).replace(",", '","').replace("\n", '"\n"'),
}


@pytest.mark.parametrize("name", TEN_SECONDS)
def test_ten_seconds_are_ten_seconds_whoever_wrote_them(import_text, tmp_path, name):
    (row,) = import_text(TEN_SECONDS[name])
    assert (row["duration_ns"], row["started_at_ms"]) == (10**10, DATE_MS)
    seconds = pq.read_table(tmp_path / "store/seconds").to_pylist()
    assert [(each["second"], each["value_ns"], each["count"]) for each in seconds] == [
        (n, 5000, 3) for n in range(TEN_SECONDS[name].count("HIST"))
    ]


@pytest.mark.parametrize(
    ("times", "duration_s"),
    [
        ([(0, 10), (10, 60)], 70),
        ([(0, 1), (1, 1)], 2),
        ([(5, 60)], 60),
        (lengths(0, 3600, 3), 10_800),
        ([(n / 2, 2) for n in range(9)], 6),
        (lengths(0) * 2, 10),
        (ends(0) * 2, 10),
        ([(10, 11), (20, 21), (30, 31), (31, 32)], 22),
        ([(0, 0), UNSET, UNSET], 0),
    ],
)
def test_uneven_shared_and_missing_times(import_text, times, duration_s):
    (row,) = import_text(log_of(times))
    assert (row["duration_ns"], row["received"]) == (duration_s * 10**9, 3 * len(times))


@pytest.mark.parametrize(
    ("text", "flag", "durations_s"),
    [
        (log_of([(0, 10), (10, 20)]), "--second-column", {"length": 30, "end": 20}),
        (log_of([(0, 60_000)], encoded=GO), "--time-unit", {"ms": 60, "s": 60_000}),
        (log_of(ends(0, 50), encoded=GO), "--time-unit", {"ms": 0.5, "s": 500}),
        (log_of(ends(0, 1000)), "--time-unit", {"ms": 10, "s": 10_000}),
    ],
)
def test_times_that_can_be_read_in_two_ways_need_a_flag(
    import_text, tmp_path, text, flag, durations_s
):
    assert f"say which with {flag}" in import_text(text)
    for value, duration_s in durations_s.items():
        (row,) = import_text(text, flag, value)
        assert row["duration_ns"] == duration_s * 10**9
        (tmp_path / f"store/runs/{row['run_id']}.parquet").unlink()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (log_of([(0, DATE_S)]), "line 3: the interval ends over a year after"),
        (log_of([(0, 0), *lengths(DATE_S)]), "line 4: the interval ends over a year after"),
        (log_of([(DATE_S, -DATE_S)]), "line 3: the interval ends before it starts"),
        (log_of([*ends(0), (10, 0)]), "line 13: the interval ends before it starts"),
        (log_of([UNSET, (1, 1)]), "line 3: its histogram was given no start time"),
        (f"0,125,1,000,5.0,{PLAIN}", "line 1: its times have decimal commas"),
    ],
)
def test_times_that_cannot_be_true_are_named(import_text, text, cause):
    assert cause in import_text(text)


def test_another_encoding_of_the_text_is_named(import_text):
    assert "not UTF-8" in import_text(log_of(lengths(0)), encoding="utf-16")


def test_a_log_that_was_stored_with_a_wrong_duration_is_not_passed_over(import_text):
    text = log_of(ends(0))
    import_text(text, "--second-column", "length")
    assert "already, with duration_ns 19000000000; to import it anew" in import_text(text)


def test_a_log_keeps_the_run_id_that_stores_already_have_for_it(import_text):
    assert import_text(log_of(lengths(0.125)))[0]["run_id"] == "imported-c07659921ede36adba39"


def test_logs_appended_to_one_file_are_repeats(import_text):
    later = log_of(lengths(0, count=5), f"#[StartTime: {DATE_S + 3600}]", LENGTH)
    rows = import_text(log_of(lengths(0)) + later)
    assert {(row["repeat"], row["started_at_ms"], row["duration_ns"]) for row in rows} == {
        (0, DATE_MS, 10 * 10**9),
        (1, DATE_MS + 3_600_000, 5 * 10**9),
    }


@pytest.mark.parametrize("is_timed", [True, False])
def test_the_python_librarys_own_log(import_text, is_timed):
    text, histogram = io.StringIO(), HdrHistogram(1, 10**6, 2, word_size=2)
    writer = HistogramLogWriter(text)
    writer.output_log_format_version()
    writer.output_base_time(DATE_MS)
    writer.output_legend()
    for second in range(3):
        histogram.record_value(100)
        writer.output_interval_histogram(histogram, *(second, second + 1) * is_timed)
        histogram.reset()
    (row,) = import_text(text.getvalue())
    assert (row["started_at_ms"], row["received"]) == (DATE_MS, 3)
    assert row["duration_ns"] == 3 * 10**9 * is_timed


def test_a_percentile_table_is_named_as_one(import_text):
    histogram, as_csv = HdrHistogram(1, 10**6, 3), io.BytesIO()
    histogram.record_value(100)
    histogram.output_percentile_distribution(as_csv, 1, use_csv=True)
    table = b"".join(hdr_files.hgrm([(1000, 4), (3000, 2)])).decode()
    rows_alone = "\n".join(table.splitlines()[2:-2])
    for text in table, as_csv.getvalue().decode(), f"Running a 10s test\n{table}", rows_alone:
        assert "is a percentile table (.hgrm)" in import_text(text)
