"""Prints the headline tables, and last the summary, so that it stays on the screen."""

import textwrap
from collections.abc import Sequence

import rich.table
from rich.console import Console
from rich.text import Text

from subduct_spark.model import titles
from subduct_spark.model.formatting import printable
from subduct_spark.model.links import link_caveats
from subduct_spark.model.profile import Profile
from subduct_spark.model.results import Bench, Comparison, Results
from subduct_spark.report import findings, notes, profile, tables
from subduct_spark.report.answer import answer
from subduct_spark.report.comparisons import changes
from subduct_spark.report.comparisons.ablation import (
    ablation_notes,
    ablation_summary,
    ablation_tables,
)
from subduct_spark.report.comparisons.crossovers import crossover_findings
from subduct_spark.report.comparisons.peers import peer_summary, peer_tables
from subduct_spark.report.details import detail_tables
from subduct_spark.report.key import key_table
from subduct_spark.report.tables import TERMINAL_WIDTH, Table
from subduct_spark.report.verdicts import Finding

_PIPE_WIDTH = 100_000
_NAME_WIDTH = 20


def render_text(results: Results, console: Console) -> str:
    """Uses the width and styles of `console`. A pipe gets each row whole, on one line."""
    console.width = max(console.width, TERMINAL_WIDTH) if console.file.isatty() else _PIPE_WIDTH
    with console.capture() as capture:
        for bench in results.benches:
            _print_bench(console, bench)
        if newest := next((bench for bench in results.benches if bench.loads), None):
            _print_summary(console, newest, results.benches)
        if results.profile:
            _print_profile(console, results.profile)
        _print_paragraphs(console, list(map(printable, results.notices)))
        if results.comparison:
            _print_comparison(console, results.comparison)
    return "\n".join(line.rstrip() for line in capture.get().splitlines())


def _print_bench(console: Console, bench: Bench) -> None:
    _print_heading(console, titles.bench_title(bench))
    console.print(Text(titles.bench_size(bench)), end="\n\n")
    for load in bench.loads:
        _print_table(console, tables.headline_table(load))
        for table in (*peer_tables(load), *ablation_tables(load), *tables.baseline_tables(load)):
            _print_table(console, table, title_style="italic")
        for table in detail_tables(load):
            _print_table(console, table, title_style="italic")
    _print_across_loads(console, bench)
    bound = [titles.run_name(run, bench) for run in bench.bound_runs]
    failed = [titles.failure_line(run, bench) for run in bench.failures]
    failed += [f"\n{title}:\n{log}" for title, log in titles.failure_logs(bench)]
    for heading, lines in (
        ("Generator-bound runs, set apart from their sound repeats", bound),
        ("Failed runs, left out of every figure", failed),
        ("Skipped, and so not measured", list(map(titles.skip_line, bench.skips))),
    ):
        if lines:
            _print_heading(console, heading)
            console.print(Text("\n".join(lines)), end="\n\n")


def _print_across_loads(console: Console, bench: Bench) -> None:
    verdicts = findings.verdict_tables(bench)
    shown = [table for key in ("where", "costs", "cut-through", "code") for table in verdicts[key]]
    if all(case.transport != "datagram" for load in bench.loads for case in load.cases):
        shown += peer_summary(bench.loads) + ablation_summary(bench.loads)
    for table in shown:
        _print_table(console, table)
    explained = notes.footnotes(bench, of_ratios=False) + ablation_notes(bench.loads)
    explained += [*notes.missing_ratios(bench.loads), *notes.cut_through_notes(bench.loads)]
    _print_paragraphs(console, explained + link_caveats(bench))
    _print_findings(console, crossover_findings(bench))


def _print_summary(console: Console, bench: Bench, benches: list[Bench]) -> None:
    told = answer(bench)
    _print_heading(console, f"Summary of {titles.bench_title(bench)}")
    _print_table(console, key_table(bench))
    _print_findings(console, findings.link_findings(benches))
    _print_paragraphs(console, [f"{told.question} {told.headline}"])
    _print_findings(console, told.findings)


def _print_profile(console: Console, trace: Profile) -> None:
    for table in profile.subject_tables(trace) + profile.burst_tables(trace):
        _print_table(console, table)
    _print_heading(console, f"Profile of the trace {printable(trace.name)}")
    _print_findings(console, profile.profile_findings(trace))


def _print_comparison(console: Console, comparison: Comparison) -> None:
    _print_heading(console, changes.title(comparison))
    for table in changes.change_tables(comparison):
        _print_table(console, table)
    _print_paragraphs(console, [*changes.notes(comparison), changes.conclusion(comparison)])


def _print_findings(console: Console, found: list[Finding]) -> None:
    _print_paragraphs(console, [f"{each.topic}. {each.text} {each.scope}" for each in found])


def _print_paragraphs(console: Console, paragraphs: Sequence[str]) -> None:
    wrapper = textwrap.TextWrapper(TERMINAL_WIDTH, subsequent_indent="  ", break_on_hyphens=False)
    if paragraphs:
        console.print(Text("\n".join(map(wrapper.fill, paragraphs))), end="\n\n")


def _print_heading(console: Console, heading: str) -> None:
    console.print(Text(f"== {heading} ==", style="bold"))


def _print_table(console: Console, table: Table, title_style: str = "bold") -> None:
    table = table.compact()
    console.print(Text(table.title, style=title_style))
    if table.subtitle:
        console.print(Text(table.subtitle))
    for columns in _parts(table, console.width):
        rendered = rich.table.Table(box=None, pad_edge=False, header_style="dim")
        for index in columns:
            # A plain string would be read as markup.
            heading = Text(table.headings[index])
            if index < table.text_columns:
                rendered.add_column(heading, overflow="fold")
            else:
                rendered.add_column(heading, justify="right", no_wrap=True)
        for row in table.rows:
            rendered.add_row(*(Text(row.cells[index]) for index in columns))
        console.print(rendered)
        console.print()
    _print_paragraphs(console, table.notes)


def _parts(table: Table, width: int) -> list[list[int]]:
    """Splits a wide table into parts that fit the width. Each part repeats the text columns."""
    widths = [
        max(map(len, "\n".join([heading, *(row.cells[index] for row in table.rows)]).split("\n")))
        for index, heading in enumerate(table.headings)
    ]
    numbers = {index: widths[index] for index in range(table.text_columns, len(widths))}
    room = min(width, TERMINAL_WIDTH) if table.verdicts else width
    name_width = min(widths[0], TERMINAL_WIDTH // 2 if table.verdicts else _NAME_WIDTH)
    parts = tables.split_columns(numbers, room - name_width) or [[]]
    return [[*range(table.text_columns), *part] for part in parts]
