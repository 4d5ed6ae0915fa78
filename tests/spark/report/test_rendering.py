"""What the terminal and the page show of made-up results, with no Spark."""

import re
from dataclasses import replace

from spark.reports import Terminal, bench, case, plot_texts, render_html, text_of
from subduct_spark.model.results import (
    Setting,
)
from subduct_spark.report import tables

LABEL = r"_<b>[red]$\frac$ :zap: 測"


def test_rows_show_figures_with_their_marks():
    marked = case("a", syscalls=0, generator_bound_runs=1, p999_few_samples=True, kernel_share=1)
    rows = [
        " ".join(row.split()) for row in text_of(bench(marked, case("b"), lossy=True)).split("\n")
    ]
    assert "a* 51.2 1,230 ~12,300 no syscalls 100% 0%" in rows
    assert {row[0] for row in rows if row[1:2] == " "} >= {"*", "~"}


def test_tables_of_ratios_are_on_the_page_only():
    result = bench(case("a"), case("b"), lossy=True)
    for shown in ("10.0 / 40.0", "!0.250x", "0.200 to 0.300", "! One side lost"):
        assert shown in render_html([result])
        assert shown not in text_of(result)


def test_stolen_time_is_marked_and_explained():
    assert re.search(
        r"^a\^ .*^\^ .*hypervisor", text_of(bench(case("a", stolen_runs=1))), re.M | re.S
    )
    assert "^" not in text_of(bench(case("a", stolen_runs=0)))


def test_new_subscriptions_get_a_curve_but_no_plot_of_syscalls():
    result = bench(case("a", sent=9))
    load = replace(result.loads[0], kind="time_to_kernel", shape="inbox", ratios=[])
    (plot,) = plot_texts(render_html([replace(result, loads=[load])]))
    assert "From SUB until live in the kernel" in plot


def test_long_name_is_whole_in_a_pipe_and_folded_in_a_terminal():
    result = bench(case("ж" * 150))
    assert re.search(r"^ж{150} +51\.2 ", text_of(result), re.MULTILINE)
    folded = text_of(result, Terminal)
    assert max(map(len, folded.splitlines())) <= 80
    assert folded.count("ж") == 2 * 150
    assert "12,300" in folded


def test_cases_with_one_name_are_told_apart():
    text = text_of(
        bench(
            case("a", io="uring"),
            case("a", case_id="2", io="epoll"),
            case("a", case_id="3", batch=8),
        )
    )
    assert all(detail in text for detail in ("uring)", "epoll)", "a (batch 8)"))


def test_batch_that_all_datagram_cases_share_is_in_the_title():
    assert "at 3,000/s, datagrams in batches of 8" in text_of(bench(case("a", batch=8)))


def test_environment_names_who_differs_and_gives_the_range_of_a_reading():
    settings = [Setting("cpu", "Z80", ["a", "b"]), Setting("version", "1", ["b"])]
    settings += [Setting("steal_ns", str(value), ["a"]) for value in (0.5, 9, 80, 700, 6000)]
    table = tables.environment_table(replace(bench(case("a")), environment=settings))
    assert [tuple(line.cells) for line in table.rows] == [
        ("cpu", "Z80", "all"),
        ("steal_ns", "from 0.5 to 6000", "a"),
        ("version", "1", "b"),
    ]


def test_labels_stay_text():
    result = bench(case(f"{LABEL}\x1b[2J", syscall_counts={LABEL: 1}), label=LABEL)
    shown = LABEL + r"\x1b[2J"
    assert shown in text_of(result)
    assert "\x1b" not in text_of(result)
    html = render_html([result])
    assert "<b>[red]" not in html
    assert "&lt;b&gt;[red]" in html
    assert [shown in text for text in plot_texts(html)] == [True, True]


def test_page_refers_to_nothing_outside_itself():
    references = re.findall(r'(?:src|href)="(.{1,5})', render_html([bench(case("a"))]))
    assert {reference[0] if reference[0] == "#" else reference for reference in references} == {
        "#",
        "data:",
    }


def test_case_that_delivered_nothing_is_in_the_tables_and_not_in_the_plots():
    dead = case("dead", curve=[], messages_per_syscall=0.0, p50_ns=None, loss=1)
    html = render_html([bench(dead, case("alive"))])
    assert [("dead" in text, "alive" in text) for text in plot_texts(html)] == [(False, True)] * 2
    assert "100%" in html
