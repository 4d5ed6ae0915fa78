import re
from pathlib import Path

from subduct_kernel.layout import KEY_BYTES, Fallback
from subduct_kernel.loader.programs import read_source


def test_python_has_the_reasons_and_limits_of_the_c_source():
    source = read_source("maps.h")
    reasons = re.findall(r"^\tFALLBACK_(\w+),", source, re.M)
    assert list(enumerate(reasons))[1:] == [(why.value, why.name) for why in Fallback]
    assert f"#define KEY_BYTES {KEY_BYTES}\n" in source


def test_the_manual_explains_every_reason():
    manual = (Path(__file__).parents[2] / "docs/guides/offload.md").read_text()
    assert [why for why in Fallback if f"`{why.name.lower()}`" not in manual] == []
