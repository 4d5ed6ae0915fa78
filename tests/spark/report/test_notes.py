"""The key, and the notes under tables and plots."""

import html
from dataclasses import replace

import pytest

from spark.reports import bench, bench_of, case, kernel, load_of, render_html, text_of
from subduct_spark.model import titles
from subduct_spark.report import notes
from subduct_spark.report.key import key_table, load_table

PLAIN = case("plain", role="sleeping control")


def test_key_follows_the_columns_and_not_the_name():
    cases = [PLAIN, case("full", busy_poll=True), kernel("off", offload="tc")]
    assert dict(line.cells for line in key_table(bench_of(load_of(cases, []))).rows) == {
        "plain": "Subduct, datagrams, routed in userspace",
        "full": "Subduct, datagrams, routed in userspace, busy-polling",
        "off": "Subduct, datagrams, routed in the kernel by TC",
    }


def test_key_gives_a_workload_once_with_the_ends_of_its_sweep():
    loads = [load_of([PLAIN], [], fanout=fanout) for fanout in (4, 1, 16)]
    (row,) = load_table(bench_of(*loads)).rows
    assert row.cells == [
        "w",
        "256 B at 3,000/s; a load for each of 3 values, fan-out 1 to fan-out 16",
    ]


@pytest.mark.parametrize(("kind", "late"), [("fixed_rate", True), ("flat_out", False)])
def test_generator_bound_means_late_sends_only_at_a_fixed_rate(kind, late):
    (note,) = notes.mark_notes([load_of([case("a", generator_bound_runs=1)], [], kind=kind)])
    assert ("the tail includes" in note, "broker's limit" in note) == (late, not late)


def test_variant_that_alone_ran_on_loopback_is_named_under_the_plot_and_the_table():
    near = case("near", topology="loopback")
    page = render_html([bench_of(load_of([PLAIN, near], []))])
    assert page.count("crossed the test network: near.") == 2
    assert notes.unequal_conditions([load_of([near], [])]) == []


def test_unequal_windows_are_given_under_the_table_and_the_plot():
    wide, narrow = case("a", window_messages=65_536), case("b", window_messages=16_384)
    page = render_html([bench_of(load_of([wide, narrow], []))])
    assert page.count("65,536 messages for a; 16,384 messages for b") == 2
    assert notes.unequal_windows([load_of([wide, replace(wide, variant="b")], [])]) == []


def test_compilers_log_keeps_its_lines_and_is_shown_once():
    result = bench(PLAIN)
    log = "cannot compile: tc.h:3: error\n\tint <oops>(\x1b\n\t    ^"
    result.failures[:] = [replace(result.failures[0], repeat=n, error=log) for n in range(2)]
    page = render_html([result])
    assert "<oops>" not in page
    for output in text_of(result), html.unescape(page):
        assert "repeat 1: cannot compile: tc.h:3: error" in output
        assert output.count("error\n        int <oops>(\\x1b\n            ^") == 1


def test_mix_of_sizes_is_put_in_words():
    words = titles.setting("payload_mix", "64:0.8 256:0.19995 1024:5e-05")
    assert words == "80% of 64 B, 20% of 256 B and 0.005% of 1,024 B"
