"""The three kinds of panel. Each is plain data, which it draws on an Axes or gives as rows."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.patches import Rectangle
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from subduct_spark.model import formatting as fmt

Style = dict[str, Any]

FONT_SIZE = 9
DARK_GREY, GREY = "#1a1a1a", "#555555"
BLUE, ORANGE = "#0072b2", "#d55e00"
_MIN_AXIS_RATIO = 3
# A cell has its full colour at this gain, or at its inverse.
_FULL_COLOUR_GAIN = 4
_GAIN_COLOURS = LinearSegmentedColormap.from_list("gain", [ORANGE, "#ffffff", BLUE])


class DataRow(NamedTuple):
    """A line of the CSV file beside a figure. `low` and `high` bound the `value`."""

    series: str
    x_name: str
    x: float | str
    value_name: str
    value: float | None
    low: float | None = None
    high: float | None = None
    note: str = ""


class Axis(NamedTuple):
    label: str
    scale: Literal["log", "linear", "nines", "steps"] = "log"
    """On "nines", the percentiles 90, 99 and so on are evenly spaced; on "steps", the ticks."""
    ticks: dict[float, str] | None = None
    unit: str = ""

    def place(self, value: float) -> float:
        if self.scale == "steps":
            return list(self.ticks or ()).index(value)
        return -math.log10(1 - value / 100) if self.scale == "nines" else value

    def apply(self, axes: Axes, which: Literal["x", "y"]) -> None:
        """Call this after drawing."""
        axis = axes.xaxis if which == "x" else axes.yaxis
        axis.set_label_text(plain(self.label), fontsize=FONT_SIZE)
        if self.scale == "log":
            axes.set(**{f"{which}scale": "log"})
            axis.set_minor_locator(NullLocator())
        low, high = axis.get_view_interval()
        ticks = self.ticks
        if self.scale == "nines":
            nines = range(1, math.floor(axis.get_data_interval()[1] + 1e-6) + 1)
            ticks = {50.0: "50"} | {100 - 10 ** (2 - n): f"{100 - 10 ** (2 - n):g}" for n in nines}
            axes.tick_params(which, labelsize=FONT_SIZE - (2 if len(ticks) > 5 else 0))
        if ticks is not None:
            axis.set_ticks(list(map(self.place, ticks)), list(ticks.values()))
            return
        if self.scale == "linear":
            axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=high - low > 2))
        else:
            # An axis is never so narrow that noise fills it.
            if (stretch := (_MIN_AXIS_RATIO * low / high) ** 0.5) > 1:
                # Autoscaling stays on, for a panel that shares the axis and is yet to be drawn.
                getattr(axes, f"set_{which}lim")(low / stretch, high * stretch, auto=None)
            crowded = high / low > (3000 if which == "y" else 100)
            steps = (1,) if crowded else (1, 2, 5) if high / low > 6 else (1, 1.5, 2, 3, 5, 7)
            axis.set_major_locator(LogLocator(subs=steps, numticks=8))
        number = si_number if high > (1e5 if which == "y" else 1e4) else "{:,g}".format
        axis.set_major_formatter(FuncFormatter(lambda value, _: number(value) + self.unit))


class Mark(NamedTuple):
    """A point of a line. A `y` of None is a gap."""

    x: float
    y: float | None
    low: float | None = None
    high: float | None = None
    note: str = ""


class Line(NamedTuple):
    name: str
    style: Style
    marks: list[Mark]
    note: str = ""
    """It goes into the data alone."""


class Band(NamedTuple):
    """A span of the x axis, with a word on either side."""

    start: float
    end: float
    before: str
    after: str


@dataclass(frozen=True)
class Lines:
    x: Axis
    y: Axis
    lines: list[Line]
    title: str = ""
    band: Band | None = None
    width: float = 1

    def draw(self, axes: Axes) -> None:
        _frame(axes, self.title, "both")
        for _, style, marks, _ in self.lines:
            xs = [self.x.place(mark.x) for mark in marks]
            axes.plot(xs, [math.nan if mark.y is None else mark.y for mark in marks], **style)
            spans = [(x, m.low, m.high) for x, m in zip(xs, marks, strict=True) if m.low and m.high]
            if spans:
                ends = zip(*spans, strict=True)
                axes.vlines(*ends, color=style["color"], linewidth=3, alpha=0.25, zorder=1)
            for x, mark in zip(xs, marks, strict=True):
                if mark.note and mark.y:
                    _annotate(axes, mark.note, (x, mark.y), (4, 3), color=style["color"])
        if band := self.band:
            axes.axvspan(band.start, band.end, color=GREY, alpha=0.5, linewidth=1)
            # This leaves room for the words above the lines.
            axes.margins(y=0.15)
            top = {"xycoords": ("data", "axes fraction"), "va": "top"}
            _annotate(axes, band.before, (band.start, 1), (-4, -2), ha="right", **top)
            _annotate(axes, band.after, (band.end, 1), (4, -2), **top)
        self.x.apply(axes, "x")
        self.y.apply(axes, "y")

    def rows(self) -> Iterator[DataRow]:
        for name, _, marks, note in self.lines:
            for x, y, low, high, own in marks:
                yield DataRow(name, self.x.label, x, self.y.label, y, low, high, own or note)
        if band := self.band:
            name = f"from {band.before} to {band.after}"
            yield DataRow(name, "", "", self.x.label, None, band.start, band.end)


class Dot(NamedTuple):
    label: str
    value: float | None
    low: float | None = None
    high: float | None = None
    colour: str = GREY
    marker: str = "o"
    hollow: bool = False
    note: str = ""


@dataclass(frozen=True)
class Dots:
    """A row for each value. It uses points, since a bar on a log axis has no natural start."""

    x: Axis
    dots: list[Dot]
    title: str = ""
    reference: float | None = None
    limits: tuple[float, float] = (-math.inf, math.inf)
    """A value beyond them is drawn as an arrow at the edge."""
    width: float = 1

    @property
    def labels(self) -> list[str]:
        """A long name would squeeze the plot out of its figure, so it is wrapped."""
        return [fmt.wrapped(dot.label) for dot in self.dots]

    def draw(self, axes: Axes) -> None:
        def within(value: float) -> float:
            return min(max(value, self.limits[0]), self.limits[1])

        _frame(axes, self.title, "x")
        if self.reference is not None:
            axes.axvline(self.reference, color=DARK_GREY, linewidth=1)
        for row, dot in enumerate(self.dots):
            if dot.value is not None:
                if dot.low and dot.high:
                    span = [within(dot.low), within(dot.high)]
                    axes.plot(span, [row, row], color=dot.colour, linewidth=2)
                at = within(dot.value)
                marker = dot.marker if at == dot.value else ">" if at < dot.value else "<"
                face = "white" if dot.hollow else dot.colour
                axes.plot(at, row, color=dot.colour, marker=marker, markerfacecolor=face)
            if dot.note:
                edge = ("axes fraction", "data")
                _annotate(axes, dot.note, (1, row), (6, 0), xycoords=edge, va="center")
        self.x.apply(axes, "x")
        axes.set_yticks(range(len(self.dots)), list(map(plain, self.labels)))
        axes.set_ylim(len(self.dots) - 0.4, -0.6)
        axes.tick_params("y", length=0)

    def rows(self) -> Iterator[DataRow]:
        for dot in self.dots:
            label = dot.label.replace("\n", " ")
            yield DataRow(label, "", "", self.x.label, dot.value, dot.low, dot.high, dot.note)


class Cell(NamedTuple):
    gain: float | None
    low: float | None
    high: float | None
    outcome: str


@dataclass(frozen=True)
class HeatMap:
    x: Axis
    y: Axis
    """The ticks of both are the values that were measured, which are spaced evenly."""
    cells: dict[tuple[float, float], Cell] = field(default_factory=dict)
    title: str = ""
    width: float = 1

    def draw(self, axes: Axes) -> None:
        _frame(axes, self.title, None)
        xs, ys = self.x.ticks or {}, self.y.ticks or {}
        for (x, y), cell in self.cells.items():
            at = list(xs).index(x), list(ys).index(y)
            style: Style = {"facecolor": "white", "edgecolor": "#bbbbbb", "hatch": "////"}
            text, depth = f"{fmt.times(cell.gain)}?", 0.0
            if cell.gain and cell.outcome != "unsettled":
                text, depth = fmt.times(cell.gain), math.log(cell.gain, _FULL_COLOUR_GAIN)
                style = {"facecolor": _GAIN_COLOURS(0.5 + depth / 2), "edgecolor": "#dddddd"}
            axes.add_patch(Rectangle((at[0] - 0.48, at[1] - 0.46), 0.96, 0.92, lw=0.5, **style))
            backing = {"facecolor": "white", "lw": 0, "pad": 1} if "hatch" in style else None
            colour = "white" if abs(depth) > 0.7 else DARK_GREY
            size = FONT_SIZE - (2 if len(xs) > 6 else 0)
            axes.text(*at, text, ha="center", va="center", color=colour, size=size, bbox=backing)
        for axis, own, ticks in ((axes.xaxis, self.x, xs), (axes.yaxis, self.y, ys)):
            axis.set_ticks(range(len(ticks)), list(ticks.values()))
            axis.set_label_text(plain(own.label), fontsize=FONT_SIZE)
        axes.set(xlim=(-0.5, len(xs) - 0.5), ylim=(-0.5, len(ys) - 0.5))
        axes.spines[:].set_visible(False)
        axes.tick_params(length=0)

    def rows(self) -> Iterator[DataRow]:
        name = self.title.replace("\n", " ")
        for (x, y), cell in self.cells.items():
            yield DataRow(f"{self.y.label} = {y:.15g}", self.x.label, x, name, *cell)


Panel = Lines | Dots | HeatMap


def si_number(value: float) -> str:
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if value >= size:
            return f"{value / size:.4g}{suffix}"
    return f"{value:g}"


def plain(text: str) -> str:
    """Matplotlib reads what stands between two dollar signs as a formula."""
    return text.replace("$", r"\$")


def _frame(axes: Axes, title: str, grid: Literal["both", "x"] | None) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_axisbelow(True)
    axes.tick_params(labelsize=FONT_SIZE)
    if grid:
        axes.grid(color="#e4e4e4", axis=grid)
    if title:
        # With a place of its own, a title need not be measured against all else.
        axes.set_title(plain(title), fontsize=FONT_SIZE, y=1)


def _annotate(
    axes: Axes, text: str, at: tuple[float, float], offset: Sequence[float], **style: Any
) -> None:
    x, y = offset
    axes.annotate(plain(text), at, (x, y), textcoords="offset points", size=FONT_SIZE, **style)
