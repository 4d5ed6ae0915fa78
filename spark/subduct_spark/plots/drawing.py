"""Lays a Plot out as a figure of its own, or draws it on the user's Axes."""

import functools
import io
import itertools
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.text import Text
from matplotlib.textpath import text_to_path

from subduct_spark.model.formatting import wrapped
from subduct_spark.plots.fonts import font_settings
from subduct_spark.plots.panels import FONT_SIZE, Dots, HeatMap, Panel, Style, plain

# The text width of a paper in two columns. All lengths are in inches.
FULL_WIDTH = 7.2
_LINE_HEIGHT = 0.16
_LINES_HEIGHT = 2.5
_Y_AXIS_WIDTH = 0.78
_X_AXIS_HEIGHT = 0.55
_X_LABEL_OFFSET, _Y_LABEL_OFFSET = 0.3, 0.56
_GAP = 0.2
_LEGEND_HANDLE_WIDTH = 0.7
_MAX_LEGEND_COLUMNS = 5

_Source = TypeVar("_Source", contravariant=True)


@dataclass(frozen=True)
class Plot:
    name: str
    """A short name, from which the file name is made."""
    title: str
    """It is no part of the figure, so that a paper can have its own caption."""
    panels: Sequence[Panel]
    link: str | None = None
    legend: Sequence[tuple[str, Style]] = field(default_factory=list)
    share_y: bool = False
    width: float = FULL_WIDTH

    @property
    def caption(self) -> str:
        return f"{self.title} (link: {self.link})" if self.link else self.title

    @property
    def data(self) -> list[dict[str, Any]]:
        """A row for each point that is drawn."""
        return [
            {"panel": panel.title.replace("\n", " "), **row._asdict(), "link": self.link}
            for panel in self.panels
            for row in panel.rows()
        ]

    def draw(self, ax: Axes | Iterable[Axes]) -> None:
        """Draws a panel on each Axes, as far as they go, and the legend on the first."""
        all_axes = [ax] if isinstance(ax, Axes) else list(ax)
        for panel, axes in zip(self.panels, all_axes, strict=False):
            panel.draw(axes)
        if self.legend and all_axes:
            all_axes[0].legend(*self._legend_entries(), frameon=False, fontsize=FONT_SIZE - 1)

    @functools.cached_property
    def figure(self) -> Figure:
        """The margins follow from the labels. A layout engine would take longer than all else."""
        columns, legend_height = self._legend_shape()
        lefts = [_left_margin(self.panels[0])]
        lefts += [_GAP if self.share_y else _left_margin(panel) for panel in self.panels[1:]]
        rights = [_GAP + _notes_width(panel) for panel in self.panels]
        top = 0.12 + _LINE_HEIGHT * max(_lines(panel.title) for panel in self.panels)
        bottom = legend_height + _X_AXIS_HEIGHT
        bottom += _LINE_HEIGHT * (max(1, *(_lines(panel.x.label) for panel in self.panels)) - 1)
        height = max(map(_height, self.panels))
        whole = top + height + bottom
        figure = Figure(figsize=(self.width, whole))
        room = (self.width - sum(lefts) - sum(rights)) / sum(each.width for each in self.panels)
        x = 0.0
        for panel, left, right in zip(self.panels, lefts, rights, strict=True):
            width = max(room, 0.3) * panel.width
            box = (x + left) / self.width, bottom / whole, width / self.width, height / whole
            figure.add_axes(box, sharey=figure.axes[0] if self.share_y and figure.axes else None)
            x += left + width + right
        for index, (panel, axes) in enumerate(zip(self.panels, figure.axes, strict=True)):
            panel.draw(axes)
            # A label with a place of its own need not be measured against every tick.
            inches = axes.get_position().width * self.width
            axes.xaxis.set_label_coords(0.5, -_X_LABEL_OFFSET / height)
            axes.yaxis.set_label_coords(-_Y_LABEL_OFFSET / inches, 0.5)
            if index and self.share_y:
                axes.set_ylabel("")
                axes.tick_params(labelleft=False)
        if self.legend:
            style: Style = {"frameon": False, "handlelength": 3, "columnspacing": 1.4}
            entries = self._legend_entries()
            figure.legend(*entries, loc="lower center", ncols=columns, fontsize=FONT_SIZE, **style)
        return figure

    def encode(self, format: str) -> bytes:
        """As "svg", "pdf" or "png". The same plot always gives the same bytes."""
        file = io.BytesIO()
        undated = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}
        # Text stays text, and publishers refuse the Type 3 fonts that are the default.
        settings: Any = {"svg.fonttype": "none", "svg.hashsalt": "subduct", "pdf.fonttype": 42}
        # Laid out first, so that no format's font decides the margins.
        figure = self.figure
        if format == "pdf":
            settings |= font_settings("".join(text.get_text() for text in figure.findobj(Text)))
        with matplotlib.rc_context(settings), _any_glyph():
            figure.savefig(file, format=format, metadata=undated.get(format), dpi=130)
        return file.getvalue()

    def _legend_entries(self) -> tuple[list[Line2D], list[str]]:
        handles = [Line2D([], [], **style) for _, style in self.legend]
        return handles, [plain(wrapped(name)) for name, _ in self.legend]

    def _legend_shape(self) -> tuple[int, float]:
        """Its columns, and its height."""
        labels = [wrapped(name) for name, _ in self.legend]
        if not labels:
            return 0, 0
        fitting = int(self.width / (_text_width(labels) + _LEGEND_HANDLE_WIDTH))
        rows = -(-len(labels) // max(1, min(_MAX_LEGEND_COLUMNS, fitting)))
        # No more columns than these rows need, or the last row would hold a lone entry.
        return -(-len(labels) // rows), 0.12 + 0.2 * rows * max(map(_lines, labels))


class PlotFunction(Protocol[_Source]):
    def __call__(
        self,
        source: _Source,
        /,
        *keys: str,
        ax: Axes | Iterable[Axes] | None = None,
        which: int | str = 0,
    ) -> Iterator[Plot]: ...


def plot_function(find: Callable[..., Iterator[Plot]]) -> PlotFunction[Any]:
    """Adds `ax` and `which`. With `ax`, the function at once draws one of its plots there.

    `which` is that plot's index, or a part of its title.
    """

    @functools.wraps(find)
    def function(
        *arguments: Any, ax: Axes | Iterable[Axes] | None = None, which: int | str = 0
    ) -> Iterator[Plot]:
        if ax is None:
            return find(*arguments)
        found = list(find(*arguments))
        for index, plot in enumerate(found):
            if which == index or (isinstance(which, str) and which in plot.title):
                plot.draw(ax)
                return iter([plot])
        there = "; ".join(plot.title for plot in found) or "none"
        raise ValueError(f"{find.__name__} has no plot {which!r} of these results; it has {there}")

    return function


def _height(panel: Panel) -> float:
    if isinstance(panel, Dots):
        return 0.1 + len(panel.dots) * (0.07 + _LINE_HEIGHT * max(map(_lines, panel.labels)))
    return 0.42 * len(panel.y.ticks or ()) if isinstance(panel, HeatMap) else _LINES_HEIGHT


def _left_margin(panel: Panel) -> float:
    return _GAP + _text_width(panel.labels) if isinstance(panel, Dots) else _Y_AXIS_WIDTH


def _notes_width(panel: Panel) -> float:
    return _text_width(dot.note for dot in panel.dots) if isinstance(panel, Dots) else 0


def _lines(text: str) -> int:
    return len(text.splitlines())


def _text_width(texts: Iterable[str]) -> float:
    font, measure = FontProperties(size=FONT_SIZE), text_to_path.get_text_width_height_descent
    lines = set(itertools.chain.from_iterable(text.splitlines() for text in texts))
    with _any_glyph():
        return max((measure(line, font, ismath=False)[0] for line in lines), default=0) / 72


@contextmanager
def _any_glyph() -> Iterator[None]:
    """A browser draws an SVG's text with fonts that Matplotlib need not have."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield
