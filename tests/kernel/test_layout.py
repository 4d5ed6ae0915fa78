import re
from pathlib import Path

import pytest

from subduct_kernel.cut_through import streams
from subduct_kernel.cut_through.programs import NEEDS
from subduct_kernel.layout import (
    MAX_SUBJECT_BYTES,
    Capacity,
    CutThroughFallback,
    Fallback,
    c_macros,
    cut_through_macros,
)
from subduct_kernel.loader.source import Source


def test_the_c_source_takes_the_shared_constants_from_python():
    source, macros = Source.shipped().text(), c_macros(Capacity().fanout)
    assert [name for name in macros if name not in source or f"#define {name} " in source] == []
    assert f"#define MAX_SUBJECT_BYTES {MAX_SUBJECT_BYTES}\n" in source
    in_c = list(enumerate(["FALLBACK_NONE", *macros["FALLBACK_REASONS"].split(",")]))
    assert in_c[1:] == [(why.value, f"FALLBACK_{why.name}") for why in Fallback]


def test_the_source_of_cut_through_does_too():
    source = Source.shipped().text(NEEDS.main_file)
    assert [name for name in cut_through_macros() if name not in source] == []
    assert f"#define MAX_AHEAD_BYTES {streams.MAX_AHEAD_BYTES} " in source
    gates = re.findall(r"^\t(GATE_\w+),", source, re.MULTILINE)
    assert gates.index("GATE_HELD") == streams.GATE_HELD


@pytest.mark.parametrize(
    ("page", "reasons"), [("offload", Fallback), ("cut-through", CutThroughFallback)]
)
def test_the_manual_explains_every_reason(page, reasons):
    manual = (Path(__file__).parents[2] / f"docs/guides/{page}.md").read_text()
    assert [why for why in reasons if f"`{why.name.lower()}`" not in manual] == []
