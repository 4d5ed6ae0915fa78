"""Draws each load's latency by percentile and over time."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from subduct_spark.model import titles
from subduct_spark.model.formatting import printable
from subduct_spark.model.results import Bench, Case, Load, Point, Second
from subduct_spark.plots.drawing import Plot, plot_function
from subduct_spark.plots.panels import GREY, Axis, Band, Line, Lines, Mark, Style
from subduct_spark.plots.styles import drawn_variants

_LATENCY_LABELS = {"time_to_kernel": "From SUB until live in the kernel"}
_TITLES = {
    "percentiles": "Latency by percentile",
    "omission": "Latency as measured and corrected",
    "timeline": "Latency over time",
    "switch": "Latency around a switch of mode",
}
_THIN_DOTTED: Style = {"linestyle": ":", "linewidth": 1}
_FEW_SAMPLES = "too few samples"
_MIN_SECONDS = 3
_Variants = list[tuple[Case, str, Style]]


@plot_function
def latency_by_percentile(bench: Bench) -> Iterator[Plot]:
    for load in sorted(bench.loads, key=lambda load: -len(load.cases)):
        variants = drawn_variants([load], lambda case: case.curve, marked=True)
        if variants and load.kind != "closed_loop":
            panel = _curves(load, variants, lambda case: case.curve)
            yield _plot("percentiles", load, bench, [panel], variants)


@plot_function
def omission(bench: Bench) -> Iterator[Plot]:
    """A closed loop's curves as measured and corrected, on one scale."""
    for load in bench.loads:
        if variants := drawn_variants([load], lambda case: case.corrected_curve, marked=True):
            plain = _curves(load, variants, lambda case: case.curve)
            corrected = _curves(load, variants, lambda case: case.corrected_curve)
            panels = [replace(plain, title="Uncorrected"), replace(corrected, title="Corrected")]
            yield _plot("omission", load, bench, panels, variants)


@plot_function
def latency_over_time(bench: Bench) -> Iterator[Plot]:
    def is_long(case: Case) -> bool:
        return len(_full_seconds(case)) >= _MIN_SECONDS and not case.switch_to

    for load in bench.loads:
        if variants := drawn_variants([load], is_long, marked=True):
            yield _plot("timeline", load, bench, _timelines(load, variants), variants)


@plot_function
def mode_switch(bench: Bench) -> Iterator[Plot]:
    """Each second's latency, around a band that spans the switches of all the repeats."""
    for load in bench.loads:
        for variant in drawn_variants([load], lambda case: case.switch_to and case.timeline):
            case, name, _ = variant
            band = None
            if case.switch_began_ns is not None and case.switch_ended_ns is not None:
                modes = (printable(f"offload {mode}") for mode in (case.offload, case.switch_to))
                band = Band(case.switch_began_ns / 1e9, case.switch_ended_ns / 1e9, *modes)
            panels = [replace(panel, band=band) for panel in _timelines(load, [variant])]
            plot = _plot("switch", load, bench, panels, [])
            yield replace(plot, name=f"{plot.name} {name}", title=f"{plot.title}, {name}")


def _plot(name: str, load: Load, bench: Bench, panels: list[Lines], variants: _Variants) -> Plot:
    legend = [(label, style) for _, label, style in variants]
    if any(line.note == _FEW_SAMPLES for panel in panels for line in panel.lines):
        legend.append((_FEW_SAMPLES, _THIN_DOTTED | {"color": GREY}))
    title = f"{_TITLES[name]}, under {titles.load_title(load)}"
    name = f"{name} {titles.load_name(load, bench.loads)}"
    return Plot(name, title, panels, titles.link_name([load]), legend, True)


def _latency_axis(load: Load) -> Axis:
    label = "Round trip" if load.answered else _LATENCY_LABELS.get(load.kind, "Latency")
    return Axis(f"{label} (µs)")


def _curves(load: Load, variants: _Variants, curve_of: Callable[[Case], list[Point]]) -> Lines:
    lines = []
    for index, (case, name, style) in enumerate(variants):
        curve = curve_of(case)
        marks = [Mark(point.percentile, point.value_ns / 1000) for point in curve]
        firm = next((at for at, point in enumerate(curve) if point.few_samples), len(curve))
        # The markers are staggered, so that curves which coincide can still be told apart.
        lines.append(Line(name, style | {"markevery": (index % 5, 5)}, marks[:firm]))
        if firm < len(curve):
            dotted = _THIN_DOTTED | {"color": style["color"]}
            lines.append(Line(name, dotted, marks[max(0, firm - 1) :], _FEW_SAMPLES))
    return Lines(Axis("Percentile", "nines"), _latency_axis(load), lines)


def _timelines(load: Load, variants: _Variants) -> list[Lines]:
    def line(case: Case, name: str, style: Style, metric: str) -> Line:
        values = {each.second: getattr(each, metric) / 1000 for each in _full_seconds(case)}
        # A point stands in the middle of its second, and one in which nothing arrived is a gap.
        seconds = sorted({*values, *(second + 1 for second in values)})[:-1]
        marks = [Mark(second + 0.5, values.get(second)) for second in seconds]
        return Line(name, style | {"markevery": max(1, len(marks) // 10)}, marks)

    x = Axis("Time in the run (s)", "linear")
    return [
        Lines(x, _latency_axis(load), [line(*each, f"{name}_ns") for each in variants], name)
        for name in ("p50", "p99")
    ]


def _full_seconds(case: Case) -> list[Second]:
    """Drops a last second that holds only the run's final few deliveries."""
    seconds = case.timeline
    if len(seconds) > 1 and seconds[-1].samples * 10 < seconds[-2].samples:
        return seconds[:-1]
    return seconds
