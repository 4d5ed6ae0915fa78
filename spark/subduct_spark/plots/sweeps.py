"""Draws each variant across the loads of a workload."""

import itertools
from collections.abc import Iterable, Iterator

from subduct_spark.model import titles
from subduct_spark.model.metrics import MAIN_METRICS, METRICS
from subduct_spark.model.results import Bench, Case, Load
from subduct_spark.model.sweeps import AXES, Sweep, axis_word, sweeps
from subduct_spark.plots.drawing import Plot, plot_function
from subduct_spark.plots.panels import Axis, Line, Lines, Style, si_number
from subduct_spark.plots.styles import case_mark, drawn_variants

_LABELS = {"rate": "Offered load (messages/s)", "payload_bytes": "Payload size (B)"}
_SHARES = ("fallback_share", "packet_loss", "unwanted")
_MAX_TICKS = 7
_MAX_LINEAR_RATIO = 100


@plot_function
def sweep(bench: Bench, *keys: str) -> Iterator[Plot]:
    """Each workload's main figures against each of these keys, or against every key it sweeps."""
    by_key = (sweeps(bench, key) for key in keys or AXES)
    # Each key has its first plot before any has its second.
    for each in itertools.chain.from_iterable(itertools.zip_longest(*by_key)):
        yield from _sweep_plot(each) if each else ()


@plot_function
def latency_against_load(bench: Bench) -> Iterator[Plot]:
    return sweep(bench, "rate")


@plot_function
def fanout_scaling(bench: Bench) -> Iterator[Plot]:
    return sweep(bench, "fanout")


@plot_function
def syscalls_against_speed(bench: Bench) -> Iterator[Plot]:
    """Messages per syscall against median latency; or, flat out, against throughput."""
    groups = [
        [load for load in bench.loads if (load.workload, load.kind) == workload]
        for workload in dict.fromkeys((load.workload, load.kind) for load in bench.loads)
    ]
    for loads in sorted(groups, key=lambda loads: (loads[0].kind != "fixed_rate", -len(loads))):
        if loads[0].kind in MAIN_METRICS.keys() - {"memory", "search"}:
            yield from _syscall_plot(loads, MAIN_METRICS[loads[0].kind][0])


def key_axis(key: str, values: Iterable[float]) -> Axis:
    """It has a tick at each value, and is logarithmic unless one is 0."""
    label = _LABELS.get(key) or axis_word(key).capitalize() + (" (ns)" if "_ns" in key else "")
    ticks = {x: f"{x * 100:g}%" if key in _SHARES else si_number(x) for x in sorted(set(values))}
    least, *others = ticks
    if least > 0:
        return Axis(label, "log", ticks)
    is_wide = others and others[-1] / others[0] >= _MAX_LINEAR_RATIO
    return Axis(label, "steps" if is_wide else "linear", ticks)


def _sweep_plot(swept: Sweep) -> Iterator[Plot]:
    (key,), loads = swept
    metrics = MAIN_METRICS[loads[0].kind]
    points = [(swept.place(load, case)[0], case) for load in loads for case in load.cases]
    points = sorted((each for each in points if each[0] is not None), key=lambda each: each[0])
    placed = {case.case_id for _, case in points if (getattr(case, metrics[0]) or 0) > 0}
    variants = drawn_variants(loads, lambda case: case.case_id in placed, swept.series)
    if not variants:
        return
    x = key_axis(key, (at for at, _ in points))
    if x.ticks and x.scale != "steps":
        x = x._replace(ticks=dict(list(x.ticks.items())[:: -(-len(x.ticks) // _MAX_TICKS)]))

    def line(first: Case, name: str, style: Style, metric: str) -> Line:
        own = (each for each in points if swept.series(each[1]) == swept.series(first))
        return Line(name, style, [case_mark(at, case, metric) for at, case in own])

    panels = [
        Lines(x, Axis(METRICS[metric].title), [line(*each, metric) for each in variants])
        for metric in metrics
    ]
    title = f"By {axis_word(key)}: {titles.load_title(loads[0], key)}"
    yield Plot(title, title, panels, titles.link_name(loads), [each[1:] for each in variants])


def _syscall_plot(loads: list[Load], metric: str) -> Iterator[Plot]:
    def is_counted(case: Case) -> bool:
        return bool((case.messages_per_syscall or case.syscalls == 0) and getattr(case, metric))

    swept = titles.swept_keys(loads[0], loads)
    # A line through two settings at once would zigzag.
    joined: Style = {"linewidth": 1} if len(swept) == 1 else {"linestyle": ""}
    counted: list[Line] = []
    without: list[Line] = []
    for place, (first, name, style) in enumerate(drawn_variants(loads, is_counted), 1):
        own = [c for x in loads for c in x.cases if c.setup_id == first.setup_id and is_counted(c)]
        for lines, points in (
            (counted, [(c.messages_per_syscall or 0, c) for c in own if c.syscalls]),
            (without, [(place, c) for c in own if not c.syscalls]),
        ):
            marks = [case_mark(x, c, metric)._replace(low=None, high=None) for x, c in points]
            lines.append(Line(name, style | joined, marks))
    each = "Deliveries" if all(load.fanout for load in loads) else "Messages"
    y = Axis(METRICS[metric].title)
    panels = [
        Lines(Axis(f"{each} per syscall of the broker"), y, counted),
        Lines(Axis("No syscalls", "linear", {0: "", len(without) + 1: ""}), y, without, width=0.15),
    ]
    if panels := [panel for panel in panels if any(line.marks for line in panel.lines)]:
        title, legend = titles.load_title(loads[0], *swept), [line[:2] for line in counted]
        name, title = f"syscalls {title}", f"Syscalls against speed, under {title}"
        yield Plot(name, title, panels, titles.link_name(loads), legend, True)
