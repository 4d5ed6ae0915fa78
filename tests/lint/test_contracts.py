import os
import subprocess
import sys
from pathlib import Path

import pytest

CONFIG = """
[importlinter]
root_packages =
    shop
contract_types =
    cython_layers: lint.contracts.Layers

[importlinter:contract:shop]
name = shop
type = cython_layers
layers =
    shop.high
    shop.low
"""


def lint(folder, name, text):
    files = {".importlinter": CONFIG, "shop/__init__.py": "", "shop/high.pxd": "", name: text}
    (folder / "shop").mkdir()
    for path, content in files.items():
        (folder / path).write_text(content)
    return subprocess.run(
        [Path(sys.executable).with_name("lint-imports")],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])},
        capture_output=True,
        text=True,
    )


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("shop/low.pxd", "from shop.high cimport thing"),
        ("shop/low.pyx", "from shop cimport (\n    other,  # high\n    high as h,\n)"),
        ("shop/low.pyx", "cimport shop.high"),
        ("shop/low.pyx", "def late():\n    from .high import thing"),
    ],
)
def test_a_cython_file_that_imports_upward_fails_the_lint(tmp_path, name, text):
    done = lint(tmp_path, name, text)
    assert done.returncode == 1
    assert "shop.low -> shop.high" in done.stdout


def test_one_that_imports_nothing_higher_passes(tmp_path):
    assert lint(tmp_path, "shop/low.pyx", "from libc.stdlib cimport free  # high").returncode == 0
