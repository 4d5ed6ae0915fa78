"""What all figures share: their layout, axes and legend, and the line style of each variant."""

import io
import textwrap
import warnings
from collections import Counter
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from subduct_spark.model import titles
from subduct_spark.model.modes import display_order, mode_style
from subduct_spark.model.results import Case, Load
from subduct_spark.transforms.estimates import MAX_LOSS

Style = dict[str, Any]

DARK_GREY, GREY = "#1a1a1a", "#555555"
# The text width of a paper in two columns.
_WIDTH_INCHES = 7.2
_MAX_NAME_LENGTH = 32
_MAX_TITLE_LENGTH = 74
_LEGEND_CHARACTERS = 100
_MIN_AXIS_RATIO = 3
_SLEEPING_LINES = ("-", "-.", (0, (5, 1, 1, 1, 1, 1)))
_BUSY_LINES = ("--", (0, (8, 3)))
# These markers tell further variants of one mode apart, as there are few styles of line.
_SPARE_MARKERS = "osD^v<>ph"


class Plot(NamedTuple):
    name: str
    """A short name, from which the file name is made."""
    title: str
    figure: Figure

    def encode(self, format: str) -> bytes:
        """As "svg", "pdf" or "png". The same plot always gives the same bytes."""
        file = io.BytesIO()
        undated = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}
        # Text stays text, and publishers refuse the Type 3 fonts that are the default.
        settings: Any = {"svg.fonttype": "none", "svg.hashsalt": "subduct", "pdf.fonttype": 42}
        with matplotlib.rc_context(settings), warnings.catch_warnings():
            # A browser draws an SVG's text with fonts that Matplotlib need not have.
            warnings.filterwarnings("ignore", "Glyph .* missing")
            self.figure.savefig(file, format=format, metadata=undated.get(format), dpi=130)
        # Layout takes half of the time, and need not be done again for the next format.
        self.figure.set_layout_engine(None)
        return file.getvalue()


def new_figure(
    title: str, load: Load, height_inches: float, panels: int = 1, **grid: Any
) -> Figure:
    """A figure may be shown without the report, so its title names the link of the load."""
    figure = Figure(figsize=(_WIDTH_INCHES, height_inches), layout="constrained")
    figure.subplots(ncols=panels, **grid)
    wrapped = textwrap.fill(title, _MAX_TITLE_LENGTH, max_lines=4, placeholder="…")
    wrapped += f"\nLink: {link}" if (link := titles.link_name([load])) else ""
    figure.suptitle(_escape_mathtext(wrapped), x=0.01, ha="left", fontsize=10, fontweight="bold")
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
        axes.set_axisbelow(True)
        axes.grid(color="#e4e4e4")
        axes.tick_params(labelsize=9)
    return figure


def log_axis(axes: Axes, which: Literal["x", "y"]) -> None:
    """Sets a log scale, never so narrow that noise fills it. Call this after drawing."""
    axes.set(**{f"{which}scale": "log"})
    axis = axes.xaxis if which == "x" else axes.yaxis
    low, high = axis.get_view_interval()
    if (stretch := (_MIN_AXIS_RATIO * low / high) ** 0.5) > 1:
        axes.set(**{f"{which}lim": (low / stretch, high * stretch)})
    crowded = high / low > (3000 if which == "y" else 100)
    steps = (1,) if crowded else (1, 2, 5) if high / low > 6 else (1, 1.5, 2, 3, 5, 7)
    formatter = si_number if high > 1e5 else "{:,g}".format
    axis.set_major_locator(LogLocator(subs=steps, numticks=12))
    axis.set_major_formatter(FuncFormatter(lambda value, _position: formatter(value)))
    axis.set_minor_locator(NullLocator())


def si_number(value: float) -> str:
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if value >= size:
            return f"{value / size:g}{suffix}"
    return f"{value:g}"


def to_display_units(metric: str, value: float) -> float:
    """Converts to microseconds or megabytes, as the metrics' titles say."""
    return value / (1000 if metric.endswith("_ns") else 1e6 if metric.endswith("_bytes") else 1)


def drawn_cases(loads: Iterable[Load]) -> list[Case]:
    """One case for each variant. Omits tuned TCP variants if there are too few line styles."""
    unique = {case.setup_id: case for load in loads for case in load.cases}
    cases = sorted(unique.values(), key=display_order)
    if sum(case.role == "tcp" for case in cases) > len(_SLEEPING_LINES):
        return [case for case in cases if not (case.role == "tcp" and case.tuning)] or cases
    return cases


def styles(cases: Iterable[Case]) -> dict[str, Style]:
    """By setup_id. The colour is the mode's, and variants of one mode differ in line and marker."""
    drawn: Counter[tuple[str, bool]] = Counter()
    found = {}
    for case in cases:
        colour, marker = mode_style(case)
        lines = _BUSY_LINES if case.busy_poll else _SLEEPING_LINES
        earlier = drawn[colour, case.busy_poll]
        drawn[colour, case.busy_poll] += 1
        markers = [marker, *_SPARE_MARKERS.replace(marker, "")]
        found[case.setup_id] = {
            "color": colour,
            "marker": markers[earlier % len(markers)],
            "markersize": 5.5,
            "markerfacecolor": "white" if case.busy_poll else colour,
            "linestyle": lines[earlier % len(lines)],
        }
    return found


def names(loads: Iterable[Load], *, marked: bool = False) -> dict[str, str]:
    """By setup_id. Long names are wrapped, or they would squeeze the plot out of its figure."""
    return {
        load.case(case_id).setup_id: _escape_mathtext(
            "\n".join(
                name[at : at + _MAX_NAME_LENGTH] for at in range(0, len(name), _MAX_NAME_LENGTH)
            )
        )
        for load in loads
        for case_id, name in titles.case_names(load, marked=marked).items()
    }


def add_legend(figure: Figure, names: dict[str, str], styles: dict[str, Style]) -> None:
    """Puts the legend below the plot, and makes the figure taller to fit it."""
    labels = [names[key] for key in styles]
    widest = max(len(line) for label in labels for line in label.split("\n"))
    max_columns = max(1, min(5, _LEGEND_CHARACTERS // (widest + 8)))
    entry_rows = -(-len(labels) // max_columns)
    # No more columns than these rows need, or the last row would hold a lone entry.
    columns = -(-len(labels) // entry_rows)
    rows = entry_rows * max(label.count("\n") + 1 for label in labels)
    figure.set_figheight(figure.get_figheight() + 0.2 * rows)
    handles = [Line2D([], [], **style) for style in styles.values()]
    figure.legend(
        handles,
        labels,
        loc="outside lower center",
        ncols=columns,
        frameon=False,
        handlelength=3,
        columnspacing=1.4,
        fontsize=9,
    )


def mark_point(axes: Axes, x: float, y: float, case: Case, metric: str, colour: str) -> None:
    """Writes beside a point the marks that its value has in the tables."""
    lossy = "!" if (case.loss or 0) > MAX_LOSS else ""
    if text := lossy + ("~" if case.few_samples(metric) else "") + titles.marks([case]):
        note = axes.annotate(
            text, (x, y), (4, 3), textcoords="offset points", color=colour, fontsize=9
        )
        note.set_in_layout(False)


def _escape_mathtext(text: str) -> str:
    """Matplotlib reads what stands between two dollar signs as a formula."""
    return text.replace("$", r"\$")
