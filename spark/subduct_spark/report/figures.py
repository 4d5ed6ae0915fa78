"""Turns a report's plots into files: SVG and PDF for a paper, with the data as CSV."""

import itertools
import json
import multiprocessing
import os
import re
import signal
import threading
import unicodedata
import warnings
from collections.abc import Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor

from subduct_spark.plots import Plot
from subduct_spark.report.output import csv_file

INDEX = "index.json"
_FORMAT = {"format": "subduct-figures", "version": 1}
_MAX_STEM_LENGTH = 80
_PLOTS_PER_PROCESS = 4


def new_stem(plot: Plot, taken: Mapping[str, Plot]) -> str:
    plain = unicodedata.normalize("NFKD", plot.name).encode("ascii", "ignore").decode()
    base = "-".join(re.findall(r"[a-z0-9]+", plain.lower().replace(",0", "0")))[:_MAX_STEM_LENGTH]
    stems = itertools.chain([base], (f"{base}.{number}" for number in itertools.count(2)))
    return next(stem for stem in stems if stem not in taken)


def figure_files(plots: Mapping[str, Plot]) -> dict[str, bytes]:
    """By file name, from the plots by stem. The index has the titles, which the figures lack."""
    encoded = zip(plots, _encode_all(list(plots.values())), strict=True)
    files = {f"{stem}.{ending}": data for stem, own in encoded for ending, data in own.items()}
    titles = {stem: {"title": plot.title, "link": plot.link} for stem, plot in plots.items()}
    return files | {INDEX: json.dumps(_FORMAT | {"figures": titles}, indent=2).encode()}


def _encode_all(plots: Sequence[Plot]) -> list[dict[str, bytes]]:
    """Drawing holds the GIL, so it takes processes. A forked one has Matplotlib loaded already."""
    processes = min(len(os.sched_getaffinity(0)), len(plots) // _PLOTS_PER_PROCESS)
    if processes < 2:
        return list(map(_encode, plots))
    context = multiprocessing.get_context("fork")
    with ProcessPoolExecutor(processes, context, _start_worker) as pool, warnings.catch_warnings():
        # The other threads are Py4J's and idle, and a worker uses nothing of theirs.
        warnings.filterwarnings("ignore", "This process .* is multi-threaded")
        return list(pool.map(_encode, plots))


def _start_worker() -> None:
    """A worker leaves the clean-up after a signal to its parent, and ends when that does."""

    def follow_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)
    threading.Thread(target=follow_parent, daemon=True).start()


def _encode(plot: Plot) -> dict[str, bytes]:
    data = plot.data
    table = csv_file(data[0] if data else (), (row.values() for row in data))
    return {"svg": plot.encode("svg"), "pdf": plot.encode("pdf"), "csv": table}
