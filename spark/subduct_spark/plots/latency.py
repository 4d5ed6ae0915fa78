"""Draws each load's latency by percentile and over time."""

import itertools
import math
from collections.abc import Iterator

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from subduct_spark.model import titles
from subduct_spark.model.results import Bench, Case, Load, Point, Second
from subduct_spark.plots import drawing
from subduct_spark.plots.drawing import Plot, Style

_LATENCY_LABELS = {"time_to_kernel": "From SUB until live in the kernel"}
_THIN_DOTTED: Style = {"linestyle": ":", "linewidth": 1}
_MIN_SECONDS = 3


def latency_by_percentile(bench: Bench) -> Iterator[Plot]:
    for load in bench.loads:
        cases = [case for case in drawing.drawn_cases([load]) if case.curve]
        if cases and load.kind != "closed_loop":
            figure = drawing.new_figure(titles.load_title(load), load, 3.7)
            _draw_curves(figure.axes[0], cases, [case.curve for case in cases])
            yield _finish_plot(figure, "percentiles", load, bench, cases)


def omission(bench: Bench) -> Iterator[Plot]:
    """A closed loop's curves as measured and corrected, on one scale."""
    for load in bench.loads:
        if cases := [case for case in drawing.drawn_cases([load]) if case.corrected_curve]:
            figure = drawing.new_figure(titles.load_title(load), load, 3.7, 2, sharey=True)
            plain, corrected = figure.axes
            _draw_curves(plain, cases, [case.curve for case in cases])
            _draw_curves(corrected, cases, [case.corrected_curve for case in cases])
            plain.set_title("Uncorrected", fontsize=10)
            corrected.set_title("Corrected", fontsize=10)
            yield _finish_plot(figure, "omission", load, bench, cases)


def latency_over_time(bench: Bench) -> Iterator[Plot]:
    for load in bench.loads:
        cases = [c for c in drawing.drawn_cases([load]) if len(_full_seconds(c)) >= _MIN_SECONDS]
        if not cases:
            continue
        title = titles.load_title(load)
        figure = drawing.new_figure(title, load, 3.1, 2, sharey=True)
        styles, names = drawing.styles(cases), drawing.names([load], marked=True)
        for axes, name in zip(figure.axes, ("p50", "p99"), strict=True):
            for case in cases:
                seconds = _full_seconds(case)
                axes.plot(
                    [each.second for each in seconds],
                    [getattr(each, f"{name}_ns") / 1000 for each in seconds],
                    markevery=max(1, len(seconds) // 10),
                    **styles[case.setup_id],
                )
            axes.set_xlabel("Second of the run")
            axes.set_title(name, fontsize=10)
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        _label_latency(figure.axes[0], load)
        drawing.add_legend(figure, names, styles)
        yield Plot(f"timeline {titles.load_name(load, bench.loads)}", title, figure)


def _full_seconds(case: Case) -> list[Second]:
    """Drops a last second that holds only the run's final few deliveries."""
    seconds = case.timeline
    if len(seconds) > 1 and seconds[-1].samples * 10 < seconds[-2].samples:
        return seconds[:-1]
    return seconds


def _finish_plot(figure: Figure, name: str, load: Load, bench: Bench, cases: list[Case]) -> Plot:
    points = [point for case in cases for point in case.curve + case.corrected_curve]
    for axes in figure.axes:
        _percentile_axis(axes, max(map(_nines, points)), crowded=len(figure.axes) > 1)
    _label_latency(figure.axes[0], load)
    styles, names = drawing.styles(cases), drawing.names([load], marked=True)
    if any(point.few_samples for point in points):
        names["few"], styles["few"] = "too few samples", _THIN_DOTTED | {"color": drawing.GREY}
    drawing.add_legend(figure, names, styles)
    return Plot(f"{name} {titles.load_name(load, bench.loads)}", titles.load_title(load), figure)


def _label_latency(axes: Axes, load: Load) -> None:
    label = "Round trip" if load.answered else _LATENCY_LABELS.get(load.kind, "Latency")
    axes.set_ylabel(f"{label} (µs)")
    drawing.log_axis(axes, "y")


def _percentile_axis(axes: Axes, last: float, *, crowded: bool) -> None:
    """Spaces the percentiles 90, 99, 99.9 and so on evenly."""
    ticks = {math.log10(2): "50"}
    ticks |= {n: f"{100 - 10 ** (2 - n):g}" for n in range(1, math.floor(last + 1e-6) + 1)}
    axes.set_xticks(list(ticks), list(ticks.values()), rotation=45 if crowded and last >= 5 else 0)
    axes.set(xlim=(0, last + 0.05), xlabel="Percentile")


def _draw_curves(axes: Axes, cases: list[Case], curves: list[list[Point]]) -> None:
    styles = drawing.styles(cases)
    for index, (case, curve) in enumerate(zip(cases, curves, strict=True)):
        style = styles[case.setup_id]
        well_sampled = list(itertools.takewhile(lambda point: not point.few_samples, curve))
        axes.plot(
            *_coordinates(curve[max(0, len(well_sampled) - 1) :]),
            color=style["color"],
            **_THIN_DOTTED,
        )
        # Staggered, so that curves which coincide can still be told apart.
        axes.plot(*_coordinates(well_sampled), **style, markevery=(index % 5, 5))


def _coordinates(points: list[Point]) -> tuple[list[float], list[float]]:
    return [_nines(point) for point in points], [point.value_ns / 1000 for point in points]


def _nines(point: Point) -> float:
    return -math.log10(1 - point.percentile / 100)
