"""Opens a store in a notebook, and shows what Spark has computed from it."""

import io
import os
from collections.abc import Iterable
from html import escape
from os import PathLike
from typing import NamedTuple

from IPython.display import HTML, Image, display
from matplotlib.figure import Figure
from pyspark.sql import DataFrame
from pyspark.sql import functions as f

from subduct_spark.errors import AnalysisError
from subduct_spark.model import formatting as fmt
from subduct_spark.model import titles
from subduct_spark.model.collect import build_benches, build_profile, collect_tables
from subduct_spark.model.links import link_caveats
from subduct_spark.model.profile import Profile
from subduct_spark.model.results import Bench
from subduct_spark.pipeline import Analysis, analyse
from subduct_spark.plots import Plot
from subduct_spark.read import Tables, read_store
from subduct_spark.report.answer import answer
from subduct_spark.report.findings import findings
from subduct_spark.report.profile import profile_findings
from subduct_spark.report.tables import Table
from subduct_spark.report.verdicts import Finding
from subduct_spark.session import start_spark
from subduct_spark.traces import TraceProfile, profile_trace, read_trace

_MAX_ROWS = 200
_MAX_PLOTS = 4
_PIXELS_PER_INCH = 110


class Opened(NamedTuple):
    tables: Tables
    """The store's tables, with all its benches."""
    analysis: Analysis
    """The tidy tables of the chosen bench."""
    bench: Bench
    """The chosen bench as plain objects, for the plots."""


def open_bench(default: str, bench_id: str | None = None, baseline: str | None = None) -> Opened:
    """Analyses the store that SUBDUCT_RESULTS names, or else `default`, and takes one bench of it.

    The bench is `bench_id`, or else the newest that has results.
    """
    return open_store(os.environ.get("SUBDUCT_RESULTS") or default, bench_id, baseline)


def open_store(
    path: str | PathLike[str], bench_id: str | None = None, baseline: str | None = None
) -> Opened:
    """`open_bench`, for this very store."""
    tables = read_store(start_spark(), path)
    analysis = analyse(tables, baseline)
    benches = sorted(build_benches(collect_tables(analysis)), key=lambda bench: not bench.loads)
    bench = next((each for each in benches if bench_id in (None, each.bench_id)), None)
    ids = [each.bench_id for each in benches]
    if bench is None:
        raise AnalysisError(f"the store has no bench {bench_id}, but only {', '.join(ids)}")
    _display_text(f"{titles.bench_title(bench)}. {titles.bench_size(bench)}.", *tables.notices)
    _display_text(*link_caveats(bench))
    if others := [each for each in ids if each != bench.bench_id]:
        _display_text(f"To see another bench, give its bench_id: {', '.join(others)}.")
    own = (frame.where(f.col("bench_id") == bench.bench_id) for frame in analysis)
    return Opened(tables, Analysis(*own), bench)


def open_trace(path: str | PathLike[str]) -> tuple[TraceProfile, Profile]:
    """Shows a trace's profile in words. Returns it as DataFrames, and as objects for the plots."""
    frames = profile_trace(read_trace(start_spark(), path))
    profile = build_profile(str(path), collect_tables(frames))
    _display_findings(profile_findings(profile))
    return frames, profile


def show(frame: DataFrame, *columns: str, needs: str) -> None:
    """Shows these SQL expressions of a small frame, sorted, or else what a plan `needs`."""
    selected = frame.selectExpr(*columns)
    rows = selected.orderBy(*selected.columns).limit(_MAX_ROWS + 1).collect()
    if not rows:
        _display_missing(needs)
        return
    _display_table(selected.columns, ([_cell(value) for value in row] for row in rows[:_MAX_ROWS]))
    if len(rows) > _MAX_ROWS:
        _display_text(f"Only the first {_MAX_ROWS} rows are shown.")


def show_tables(tables: list[Table], *, needs: str) -> None:
    """Shows tables of the report, or else what a plan `needs`."""
    for table in tables:
        _display_text(". ".join(filter(None, (table.title, table.subtitle))))
        _display_table(table.headings, (row.cells for row in table.rows))
        _display_text(*table.notes)
    if not tables:
        _display_missing(needs)


def draw(plots: Iterable[Plot], *, needs: str, most: int = _MAX_PLOTS) -> None:
    found = list(plots)
    for plot in found[:most]:
        _display_text(plot.caption)
        _display_png(plot.encode("png"), plot.width, plot.title)
    if len(found) > most:
        _display_text(
            f"These are the first {most} of {len(found)}. For all, add most={len(found)}."
        )
    if not found:
        _display_missing(needs)


def show_figure(figure: Figure) -> None:
    """Jupyter by itself shows only the figures of pyplot."""
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=130)
    _display_png(file.getvalue(), figure.get_figwidth(), "A figure of your own")


def _display_png(png: bytes, width_inches: float, description: str) -> None:
    width = round(width_inches * _PIXELS_PER_INCH)
    display(Image(png, alt=description, width=width))  # type: ignore[no-untyped-call]


def show_answer(bench: Bench) -> None:
    """Shows the sentences with which the report begins."""
    told = answer(bench)
    _display_findings(
        [Finding(told.headline.rstrip(".") or told.question, told.setting), *told.findings]
    )


def conclude(bench: Bench, *topics: str, needs: str) -> None:
    """Shows the report's findings whose topic contains one of these words, in any case."""
    found = [
        each
        for each in dict.fromkeys(answer(bench).findings + findings(bench))
        if each.outcome != "missing" and any(word.lower() in each.topic.lower() for word in topics)
    ]
    _display_findings(found)
    if not found:
        _display_missing(needs)


def _display_findings(found: list[Finding]) -> None:
    for topic, text, scope, detail, _ in found:
        _display_html(f"<p><b>{escape(topic)}.</b> {escape(f'{text} {scope} {detail}')}</p>")


def _display_missing(needs: str) -> None:
    _display_text(f"This bench has nothing to show here. That takes {needs}.")


def _cell(value: object) -> str:
    if isinstance(value, float):
        return fmt.scaled(value)
    if value is None or type(value) is int:
        return fmt.count(value)
    return fmt.printable(", ".join(map(str, value)) if isinstance(value, list) else str(value))


def _display_table(headings: list[str], rows: Iterable[list[str]]) -> None:
    def line(tag: str, cells: list[str]) -> str:
        return (
            "<tr>"
            + "".join(
                f"<{tag} style='white-space: pre-line'>{escape(cell)}</{tag}>" for cell in cells
            )
            + "</tr>"
        )

    body = "".join(line("td", row) for row in rows)
    _display_html(f"<table><thead>{line('th', headings)}</thead><tbody>{body}</tbody></table>")


def _display_text(*paragraphs: str) -> None:
    if paragraphs:
        _display_html("".join(f"<p>{escape(fmt.printable(text))}</p>" for text in paragraphs))


def _display_html(html: str) -> None:
    # Jupyter would read what stands between two dollar signs as a formula.
    display(HTML(f'<div class="tex2jax_ignore mathjax_ignore">{html}</div>'))  # type: ignore[no-untyped-call]
