"""Builds made-up results without Spark, and renders them as text and as HTML."""

import base64
import io
import re
from dataclasses import fields, replace
from xml.etree import ElementTree

from rich.console import Console

from subduct_spark.model.metrics import METRICS
from subduct_spark.model.results import (
    Bench,
    Case,
    ExcludedRun,
    Load,
    Point,
    Ratio,
    Results,
    Setting,
)
from subduct_spark.report.page import render_page
from subduct_spark.report.terminal import render_text


class Terminal(io.StringIO):
    def isatty(self):
        return True


def case(variant, **changes):
    values = dict.fromkeys(field.name for field in fields(Case))
    values |= {"case_id": variant, "variant": variant, "broker": "subduct", "offload": "off"}
    values |= {"transport": "datagram", "busy_poll": False, "batch": 1, "runs": 2}
    values |= {"syscalls": 10, "messages_per_syscall": 2.5, "syscall_counts": {}, "loss": 0}
    values |= {
        "setup_id": changes.get("case_id", variant),
        "nodes": 1,
        "timeline": [],
        "ranges": {},
        "programs": [],
    }
    values |= {
        "role": "control",
        "client": "compiled",
        "fallback_counts": {},
        "corrected_curve": [],
    }
    values |= {"link_setup": "nic"}
    values |= {"p50_ns": 51_230, "p99_ns": 1_234_000, "p999_ns": 12_340_000}
    values |= {"curve": [Point(50, 51_230, False), Point(99, 1_234_000, True)]}
    return Case(**values | changes)


def kernel(variant, **changes):
    return case(variant, **{"role": "offload", "offload": "full", "kernel_share": 1} | changes)


def ratio(ours, theirs, value, low, high, metric="p50_ns", **changes):
    """It has the verdict that Spark would give it, unless that is among the changes."""
    found = Ratio(
        *(ours.case_id, theirs.case_id, value * 4e4, 4e4, value, low, high),
        *(False, False, False, metric),
    )
    if low is not None and not found.within_noise:
        verdict = "better" if (value < 1) == METRICS[metric].lower_is_better else "worse"
        found = replace(found, verdict=verdict)
    elif low is None or high / low > 1.1:
        found = replace(found, unsettled="noise", more_repeats=3)
    return replace(found, **changes)


def load_of(cases, ratios, **settings):
    return replace(Load("w", "fixed_rate", 256, 3000, 1, 0, list(cases), ratios), **settings)


def bench_of(*loads):
    return Bench("id", 0, "plan", "", 1, list(loads), [], [])


def bench(*cases, label="plain", lossy=False):
    quarter = Ratio(
        cases[0].case_id, cases[-1].case_id, 1e4, 4e4, 0.25, 0.2, 0.3, False, False, lossy, "p50_ns"
    )
    load = Load(label, "fixed_rate", 256, 3000, 1, 0, list(cases), [quarter])
    failure, setting = ExcludedRun(load, label, 0, label), Setting(label, label, [label])
    return Bench(label, 0, label, label, 3, [load], [failure], [setting])


def text_of(result, file_type=io.StringIO):
    return render_text(Results([result]), Console(file=file_type(), width=80, color_system=None))


def render_html(benches):
    return render_page(Results(benches)).html


def plot_texts(html):
    return [
        "".join(ElementTree.fromstring(base64.b64decode(svg)).itertext())
        for svg in re.findall(r'src="data:image/svg\+xml;base64,(.*?)"', html)
    ]
