"""How a variant and its figures look in every plot."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from operator import attrgetter

from subduct_spark.model import titles
from subduct_spark.model.modes import display_order, mode_style
from subduct_spark.model.results import Case, Load
from subduct_spark.plots.panels import Dot, Mark, Style
from subduct_spark.transforms.estimates import MAX_LOSS

_SLEEPING_LINES = ("-", "-.", (0, (5, 1, 1, 1, 1, 1)))
_BUSY_LINES = ("--", (0, (8, 3)))
# These markers tell further variants of one mode apart, as there are few styles of line.
_SPARE_MARKERS = "osD^v<>ph"


def drawn_variants(
    loads: list[Load],
    has_figures: Callable[[Case], object],
    series: Callable[[Case], Hashable] = attrgetter("setup_id"),
    *,
    marked: bool = False,
) -> list[tuple[Case, str, Style]]:
    """A case of each variant, with its name and its style of line.

    Tuned TCP variants are left out if there are too few styles.
    """
    named: dict[Hashable, tuple[Case, str]] = {}
    for load in loads:
        names = titles.case_names(load, marked=marked)
        for case in filter(has_figures, load.cases):
            named.setdefault(series(case), (case, names[case.case_id]))
    found = sorted(named.values(), key=lambda each: display_order(each[0]))
    if sum(case.role == "tcp" for case, _ in found) > len(_SLEEPING_LINES):
        found = [each for each in found if not (each[0].role == "tcp" and each[0].tuning)] or found
    styles = _styles(case for case, _ in found)
    return [(case, name, style) for (case, name), style in zip(found, styles, strict=True)]


def _styles(cases: Iterable[Case]) -> Iterable[Style]:
    """The colour is the mode's, and variants of one mode differ in line and marker."""
    drawn: Counter[tuple[str, bool]] = Counter()
    for case in cases:
        colour, marker = mode_style(case)
        lines = _BUSY_LINES if case.busy_poll else _SLEEPING_LINES
        earlier = drawn[colour, case.busy_poll]
        drawn[colour, case.busy_poll] += 1
        markers = [marker, *_SPARE_MARKERS.replace(marker, "")]
        yield {
            "color": colour,
            "marker": markers[earlier % len(markers)],
            "markersize": 5.5,
            "markerfacecolor": "white" if case.busy_poll else colour,
            "linestyle": lines[earlier % len(lines)],
        }


def case_mark(x: float, case: Case, metric: str) -> Mark:
    """A figure, with the span of its repeats and the marks that it has in the tables."""
    lossy = "!" if (case.loss or 0) > MAX_LOSS else ""
    note = lossy + ("~" if case.few_samples(metric) else "") + titles.marks([case])
    return Mark(x, *_figures(case, metric), note)


def case_dot(label: str, case: Case, metric: str) -> Dot:
    return Dot(label, *_figures(case, metric), *mode_style(case))


def _figures(case: Case, metric: str) -> tuple[float | None, float | None, float | None]:
    """In microseconds or megabytes, as the metrics' titles say."""
    unit = 1000 if metric.endswith("_ns") else 1e6 if metric.endswith("_bytes") else 1
    figures = getattr(case, metric), *case.ranges.get(metric, (None, None))
    value, low, high = (each / unit if each and each > 0 else None for each in figures)
    return value, low, high
