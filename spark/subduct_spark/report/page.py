"""Renders report.html from its templates, and encodes each of its figures as files too."""

import base64
import itertools
import re
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

import jinja2

from subduct_spark import plots
from subduct_spark.model import titles
from subduct_spark.model.formatting import printable
from subduct_spark.model.results import Results
from subduct_spark.report import details, links, notes, published, tables
from subduct_spark.report.comparisons import ablation, changes, crossovers, peers
from subduct_spark.report.conclusions import conclusions
from subduct_spark.report.key import key_table
from subduct_spark.report.summary import summarise

_MAX_STEM_LENGTH = 80


class Page(NamedTuple):
    html: str
    """The page needs no other file, no network and no script."""
    figures: dict[str, bytes]
    """Each as SVG and as PDF, by file name."""


class _Image(NamedTuple):
    title: str
    stem: str
    url: str


def render_page(results: Results) -> Page:
    files: dict[str, bytes] = {}

    def images_of(found: Iterable[plots.Plot]) -> list[_Image]:
        return [_add_figure(plot, files) for plot in found]

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("subduct_spark.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    # The templates call these modules and functions by their own names.
    modules = (
        *(ablation, changes, crossovers, details, links, notes),
        *(peers, plots, published, tables, titles),
    )
    templates.globals |= {module.__name__.rpartition(".")[2]: module for module in modules}
    functions = (conclusions, images_of, key_table, summarise)
    templates.globals |= {function.__name__: function for function in functions}
    templates.filters["printable"] = printable
    return Page(templates.get_template("page.html").render(results=results), files)


def _add_figure(plot: plots.Plot, files: dict[str, bytes]) -> _Image:
    plain = unicodedata.normalize("NFKD", plot.name).encode("ascii", "ignore").decode()
    base = "-".join(re.findall(r"[a-z0-9]+", plain.lower().replace(",0", "0")))[:_MAX_STEM_LENGTH]
    stems = itertools.chain([base], (f"{base}.{number}" for number in itertools.count(2)))
    stem = next(stem for stem in stems if f"{stem}.svg" not in files)
    files |= {f"{stem}.{format}": plot.encode(format) for format in ("svg", "pdf")}
    # As an image, an SVG keeps its ids and styles to itself, and can run nothing.
    url = f"data:image/svg+xml;base64,{base64.b64encode(files[f'{stem}.svg']).decode()}"
    return _Image(plot.title, stem, url)
