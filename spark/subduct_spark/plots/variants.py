"""Draws a row for each variant. It uses points, since a bar on a log axis has no natural start."""

from collections.abc import Iterator

from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter

from subduct_spark.model import titles
from subduct_spark.model.metrics import MAIN_METRICS, METRICS
from subduct_spark.model.modes import mode_style
from subduct_spark.model.results import Bench, Case, Load
from subduct_spark.plots import drawing
from subduct_spark.plots.drawing import Plot


def ablation(bench: Bench) -> Iterator[Plot]:
    """Each variant's ratio to the default, in order of size, with its confidence interval."""
    for load in bench.loads:
        for metric in MAIN_METRICS.get(load.kind, ())[:1]:
            if any(ratio.ratio and ratio.ratio > 0 for _, ratio in load.ablation(metric)):
                yield _ablation_plot(load, metric, bench)


def peers(bench: Bench) -> Iterator[Plot]:
    """The brokers of each load that has more than Subduct and nats-server, by class of client."""
    for load in bench.loads:
        metrics = MAIN_METRICS.get(load.kind, ())
        for client in dict.fromkeys(case.client for case in load.cases if case.role == "peer"):
            cases = [
                case
                for case in drawing.drawn_cases([load])
                if case.client == client and metrics and getattr(case, metrics[0])
            ]
            if cases:
                yield _peer_plot(load, cases, metrics, bench)


def _ablation_plot(load: Load, metric: str, bench: Bench) -> Plot:
    rows = [(ratio.ratio, case, ratio) for case, ratio in load.ablation(metric) if ratio.ratio]
    rows = sorted((row for row in rows if row[0] > 0), key=lambda row: row[0])
    title = titles.load_title(load)
    figure = drawing.new_figure(title, load, 1.2 + 0.25 * len(rows))
    (axes,) = figure.axes
    axes.axvline(1, color=drawing.DARK_GREY, linewidth=1)
    for row, (value, case, ratio) in enumerate(rows):
        colour = mode_style(case).colour
        if ratio.low is not None and ratio.high is not None:
            axes.plot([ratio.low, ratio.high], [row, row], color=colour, linewidth=2)
        shown = ratio.low is not None and not ratio.within_noise
        axes.plot(value, row, "o", color=colour, markerfacecolor=colour if shown else "white")
    label = f"Ratio of {METRICS[metric].noun} to the default's. Hollow: no difference shown"
    axes.set_xlabel(label)
    drawing.log_axis(axes, "x")
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _position: f"{value:g}x"))
    _label_rows(axes, load, [case for _, case, _ in rows])
    return Plot(f"ablation {titles.load_name(load, bench.loads)}", title, figure)


def _peer_plot(load: Load, cases: list[Case], metrics: tuple[str, ...], bench: Bench) -> Plot:
    rates = metrics[0].endswith("_per_s")
    cases = sorted(cases, key=lambda case: getattr(case, metrics[0]), reverse=rates)
    title = titles.load_title(load)
    figure = drawing.new_figure(title, load, 1.2 + 0.25 * len(cases), len(metrics), sharey=True)
    for axes, metric in zip(figure.axes, metrics, strict=True):
        for row, case in enumerate(cases):
            colour, marker = mode_style(case)
            value = drawing.to_display_units(metric, getattr(case, metric))
            span = [drawing.to_display_units(metric, end) for end in case.ranges.get(metric, ())]
            axes.plot(span, [row] * len(span), color=colour, linewidth=4, alpha=0.3)
            axes.plot(value, row, color=colour, marker=marker, markersize=7)
        axes.set_xlabel(METRICS[metric].title)
        drawing.log_axis(axes, "x")
    _label_rows(figure.axes[0], load, cases)
    return Plot(f"peers {titles.load_name(load, bench.loads)}", title, figure)


def _label_rows(axes: Axes, load: Load, cases: list[Case]) -> None:
    names = drawing.names([load], marked=True)
    axes.set_yticks(range(len(cases)), [names[case.setup_id] for case in cases])
    axes.set_ylim(len(cases) - 0.4, -0.6)
