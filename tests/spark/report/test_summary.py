from dataclasses import replace

import pytest

from spark.reports import case, render_html, text_of
from subduct_spark.model.results import Bench, Load, Ratio
from subduct_spark.report import notes
from subduct_spark.report.key import key_table
from subduct_spark.report.summary import summarise

CONTROL = case("plain", role="sleeping control", p50_ns=40_000)


def offloaded(name, p50_ns, mode="full", share=1, **changes):
    return case(name, role="offload", offload=mode, kernel_share=share, p50_ns=p50_ns, **changes)


def load(*cases, fanout=1, interval=(0.2, 0.3), kind="fixed_rate"):
    """Each case is set against the control."""
    ratios = [
        Ratio(
            *(each.case_id, "plain", each.p50_ns, 40_000, each.p50_ns / 40_000, *interval),
            *(False, False, bool(each.loss), "p50_ns"),
        )
        for each in cases
    ]
    return Load("w", kind, 256, 3000, fanout, 0, [CONTROL, *cases], ratios)


def bench(*loads):
    return Bench("id", 0, "plan", "", 1, list(loads), [], [])


def sentence(*loads):
    (finding,) = summarise(bench(*loads)).findings
    return finding.text


def test_sentence_takes_the_fastest_that_routed_in_the_kernel_without_loss():
    cases = [offloaded("slow", 20_000), offloaded("quick", 10_000), offloaded("leaky", 1, loss=0.5)]
    cases += [offloaded("full", 1, "filter", share=0), offloaded("half", 1, share=0.5)]
    assert sentence(load(*cases), load(offloaded("quick", 8000), fanout=8)) == (
        "quick has 0.250x the median latency of plain at fan-out 1 (0.200 to 0.300), "
        "and 0.200x at fan-out 8 (0.200 to 0.300)."
    )


def test_default_variant_represents_tcp_even_where_another_was_faster():
    cases = [case("lucky", role="tcp", p50_ns=10_000)]
    cases += [case("usual", role="tcp", p50_ns=20_000, is_default=True)]
    against_nats = replace(load(*cases), cases=[replace(CONTROL, role="nats-server"), *cases])
    assert sentence(against_nats).startswith("usual has 0.500x")


@pytest.mark.parametrize(
    ("interval", "shown", "absent"),
    [
        ((0.2, 1.0), "at fan-out 1 (0.250x, but 0.200 to 1.00)", "has 0.250x"),
        ((0.2, 1.0), "no difference shown", "has 0.250x"),
        ((0.2, 0.99), "0.250x", "no difference"),
        ((None, None), "it may be noise", "no difference"),
    ],
)
def test_interval_decides_what_is_claimed(interval, shown, absent):
    text = sentence(load(offloaded("k", 10_000), interval=interval))
    assert shown in text
    assert absent not in text


@pytest.mark.parametrize(
    ("mode", "why"), [("filter", "only drops"), ("xdp", "single subscriber"), ("tc", "max-fanout")]
)
def test_mode_that_passed_its_frames_up_is_explained_and_not_the_kernels_result(mode, why):
    summary = summarise(bench(load(offloaded("k", 10_000, mode, share=0), fanout=8)))
    assert summary.findings == []
    assert any(note.startswith("k at fan-out 8 is not") and why in note for note in summary.notes)


def test_table_has_a_row_for_each_variant_and_gaps_where_one_did_not_run():
    loads = [load(offloaded("k", 9000, syscalls=0)), load(fanout=8), load(fanout=32)]
    first, second = summarise(bench(*loads)).tables
    assert [" ".join(line.cells) for line in first.rows] == [
        "plain 40.0 1,230 2.50 40.0 1,230 2.50",
        "k 9.00 1,230 no syscalls - - -",
    ]
    assert second.headings[1].startswith("fan-out 32")


def test_bench_whose_runs_all_failed_has_no_summary():
    assert "Summary" not in text_of(bench()) + render_html([bench()])


def test_summary_ends_the_terminal_and_begins_the_page():
    result = bench(load(offloaded("k", 10_000)))
    assert text_of(result).strip().split("\n\n")[-1].startswith("Kernel against sleeping")
    html = render_html([result])
    assert html.index("Kernel against") < html.index("<img") < html.rindex("Every workload")


def test_key_follows_the_columns_and_not_the_name():
    table = key_table(bench(load(case("full", busy_poll=True), offloaded("off", 1, "tc"))))
    assert dict(line.cells for line in table.rows) == {
        "plain": "Subduct, datagrams, routed in userspace",
        "full": "Subduct, datagrams, routed in userspace, busy-polling",
        "off": "Subduct, datagrams, routed in the kernel by TC",
    }


@pytest.mark.parametrize(("kind", "late"), [("fixed_rate", True), ("flat_out", False)])
def test_generator_bound_means_late_sends_only_at_a_fixed_rate(kind, late):
    (note,) = notes.mark_notes([load(case("a", generator_bound_runs=1), kind=kind)])
    assert ("the tail includes" in note, "broker's limit" in note) == (late, not late)


def test_variant_that_alone_ran_on_loopback_is_named_under_the_plot_and_the_table():
    near = case("near", topology="loopback")
    assert render_html([bench(load(near))]).count("crossed the test network: near.") == 2
    assert notes.unequal_conditions([replace(load(), cases=[near])]) == []


def test_unequal_windows_are_given_under_the_table_and_the_plot():
    wide, narrow = case("a", window_messages=65_536), case("b", window_messages=16_384)
    flat_out = replace(load(wide, narrow, kind="flat_out"), ratios=[])
    html = render_html([bench(load(), flat_out)])
    assert html.count("65,536 messages for a; 16,384 messages for b") == 2
    assert notes.unequal_windows([load(wide, replace(narrow, window_messages=65_536))]) == []
