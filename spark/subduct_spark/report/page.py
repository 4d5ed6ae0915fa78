"""Renders report.html from its templates, with the files of its figures."""

import base64
import re
import uuid
from collections.abc import Iterable
from typing import NamedTuple

import jinja2

from subduct_spark import plots
from subduct_spark.model import links, titles
from subduct_spark.model.formatting import printable
from subduct_spark.model.results import Results
from subduct_spark.report import answer, details, findings, key, notes, profile, published, tables
from subduct_spark.report.comparisons import ablation, changes, crossovers, peers
from subduct_spark.report.figures import figure_files, new_stem


class Page(NamedTuple):
    html: str
    """The page needs no other file, no network and no script."""
    figures: dict[str, bytes]
    """Each as SVG, PDF and CSV, by file name."""


class _Image(NamedTuple):
    caption: str
    stem: str
    url: str


def render_page(results: Results) -> Page:
    """The templates choose the plots, which are then drawn all at once and put in their places."""
    shown: dict[str, plots.Plot] = {}
    placeholder = uuid.uuid4().hex

    def images_of(found: Iterable[plots.Plot]) -> list[_Image]:
        images = []
        for plot in found:
            stem = new_stem(plot, shown)
            shown[stem] = plot
            images.append(_Image(plot.caption, stem, placeholder + stem))
        return images

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("subduct_spark.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    # The templates call these modules by their own names.
    modules = (
        *(ablation, answer, changes, crossovers, details, findings, key, links, notes),
        *(peers, plots, profile, published, tables, titles),
    )
    templates.globals |= {module.__name__.rpartition(".")[2]: module for module in modules}
    templates.globals["images_of"] = images_of
    templates.filters["printable"] = printable
    template = templates.get_template("trace.html" if results.profile else "store.html")
    html = template.render(results=results)
    files = figure_files(shown)

    def url(found: re.Match[str]) -> str:
        # As an image, an SVG keeps its ids and styles to itself, and can run nothing.
        return f"data:image/svg+xml;base64,{base64.b64encode(files[f'{found[1]}.svg']).decode()}"

    return Page(re.sub(rf'{placeholder}([^"]*)', url, html), files)
