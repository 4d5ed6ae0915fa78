from pathlib import Path

from subduct_kernel.layout import MAX_SUBJECT_BYTES, Capacity, Fallback, c_macros
from subduct_kernel.loader.source import Source


def test_the_c_source_takes_the_shared_constants_from_python():
    source, macros = Source.shipped().text(), c_macros(Capacity().fanout)
    assert [name for name in macros if name not in source or f"#define {name} " in source] == []
    assert f"#define MAX_SUBJECT_BYTES {MAX_SUBJECT_BYTES}\n" in source
    in_c = list(enumerate(["FALLBACK_NONE", *macros["FALLBACK_REASONS"].split(",")]))
    assert in_c[1:] == [(why.value, f"FALLBACK_{why.name}") for why in Fallback]


def test_the_manual_explains_every_reason():
    manual = (Path(__file__).parents[2] / "docs/guides/offload.md").read_text()
    assert [why for why in Fallback if f"`{why.name.lower()}`" not in manual] == []
