"""Draws each variant across the loads of a workload."""

from collections import defaultdict
from collections.abc import Iterator

from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator

from subduct_spark.model import titles
from subduct_spark.model.metrics import MAIN_METRICS, METRICS
from subduct_spark.model.results import Bench, Case, Load
from subduct_spark.plots import drawing
from subduct_spark.plots.drawing import Plot, Style
from subduct_spark.transforms.runs import WORKLOAD

_AXES = {"rate": "Offered load (messages/s)", "fanout": "Fan-out"}
_MAX_TICKS = 7
_Points = list[tuple[float, Case]]


def latency_against_load(bench: Bench) -> Iterator[Plot]:
    return _sweep_plots(bench, "rate", "by rate")


def fanout_scaling(bench: Bench) -> Iterator[Plot]:
    return _sweep_plots(bench, "fanout", "by fan-out")


def syscalls_against_speed(bench: Bench) -> Iterator[Plot]:
    """Messages per syscall against median latency; or, flat out, against throughput."""
    sweeps = _sweeps(bench, "rate", "fanout")
    for loads in sorted(sweeps, key=lambda loads: (loads[0].kind != "fixed_rate", -len(loads))):
        metric = MAIN_METRICS[loads[0].kind][0]
        counted = {
            case.setup_id
            for load in loads
            for case in load.cases
            if (case.messages_per_syscall or case.syscalls == 0) and getattr(case, metric)
        }
        cases = [case for case in drawing.drawn_cases(loads) if case.setup_id in counted]
        if cases and loads[0].kind not in ("memory", "search"):
            yield _syscall_plot(loads, cases, metric)


def _sweeps(bench: Bench, *axes: str) -> list[list[Load]]:
    """The loads that differ in nothing but these settings."""
    groups = defaultdict(list)
    for load in bench.loads:
        if load.kind in MAIN_METRICS:
            groups[tuple(getattr(load, name) for name in WORKLOAD if name not in axes)].append(load)
    return list(groups.values())


def _sweep_plots(bench: Bench, axis: str, name: str) -> Iterator[Plot]:
    for sweep in _sweeps(bench, axis):
        loads = [load for load in sweep if getattr(load, axis)]
        metrics = MAIN_METRICS[sweep[0].kind]
        if len(loads) < 2 or not any(getattr(c, metrics[0]) for x in loads for c in x.cases):
            continue
        title = titles.load_title(loads[0], axis)
        figure = drawing.new_figure(title, loads[0], 3.4, len(metrics))
        styles = drawing.styles(drawing.drawn_cases(loads))
        for axes, metric in zip(figure.axes, metrics, strict=True):
            for setup_id, style in styles.items():
                own = _cases_of_variant(loads, setup_id, metric)
                _draw_series(axes, [(getattr(x, axis), case) for x, case in own], metric, style)
            _label_sweep(axes, axis, [getattr(load, axis) for load in loads], metric)
        drawing.add_legend(figure, drawing.names(loads), styles)
        yield Plot(f"{name} {title}", title, figure)


def _cases_of_variant(loads: list[Load], setup_id: str, metric: str) -> list[tuple[Load, Case]]:
    return [
        (load, case)
        for load in loads
        for case in load.cases
        if case.setup_id == setup_id and (getattr(case, metric) or 0) > 0
    ]


def _draw_series(axes: Axes, points: _Points, metric: str, style: Style) -> None:
    """The points, and behind each a pale bar that spans its repeats."""
    _draw_points(axes, points, metric, style)
    for at, case in points:
        if ends := case.ranges.get(metric):
            span = [drawing.to_display_units(metric, end) for end in ends]
            axes.plot([at, at], span, color=style["color"], linewidth=3, alpha=0.25, zorder=1)


def _label_sweep(axes: Axes, axis: str, measured: list[int], metric: str) -> None:
    axes.set(xscale="log", xlabel=_AXES[axis], ylabel=METRICS[metric].title)
    drawing.log_axis(axes, "y")
    ticks = measured[:: -(-len(measured) // _MAX_TICKS)]
    axes.set_xticks(ticks, list(map(drawing.si_number, ticks)))
    axes.xaxis.set_minor_locator(NullLocator())


def _syscall_plot(loads: list[Load], cases: list[Case], metric: str) -> Plot:
    swept = [axis for axis in _AXES if len({getattr(load, axis) for load in loads}) > 1]
    title = titles.load_title(loads[0], *swept)
    any_without_syscalls = any(case.syscalls == 0 for load in loads for case in load.cases)
    widths = (7, 1) if any_without_syscalls else (1,)
    figure = drawing.new_figure(title, loads[0], 3.4, len(widths), sharey=True, width_ratios=widths)
    counted, *zero_panels = figure.axes
    # A line through two settings at once would zigzag.
    line: Style = {"linewidth": 1} if len(swept) == 1 else {"linestyle": ""}
    styles = {key: style | line for key, style in drawing.styles(cases).items()}
    for place, (setup_id, style) in enumerate(styles.items(), 1):
        own = [case for _, case in _cases_of_variant(loads, setup_id, metric)]
        _draw_points(counted, [(c.messages_per_syscall or 0, c) for c in own], metric, style)
        for zero_axes in zero_panels:
            _draw_points(zero_axes, [(place, c) for c in own if c.syscalls == 0], metric, style)
    each = "Deliveries" if all(load.fanout for load in loads) else "Messages"
    counted.set(xlabel=f"{each} per syscall of the broker", ylabel=METRICS[metric].title)
    drawing.log_axis(counted, "x")
    drawing.log_axis(counted, "y")
    for zero_axes in zero_panels:
        zero_axes.margins(x=0.5)
        zero_axes.set(xticks=[], xlabel="No syscalls", facecolor="#f5f5f5")
        zero_axes.tick_params(left=False)
        zero_axes.spines["left"].set_visible(False)
    drawing.add_legend(figure, drawing.names(loads), styles)
    return Plot(f"syscalls {title}", title, figure)


def _draw_points(axes: Axes, points: _Points, metric: str, style: Style) -> None:
    placed = [(x, drawing.to_display_units(metric, getattr(c, metric)), c) for x, c in points if x]
    axes.plot([x for x, _, _ in placed], [y for _, y, _ in placed], **style)
    for x, y, case in placed:
        drawing.mark_point(axes, x, y, case, metric, style["color"])
