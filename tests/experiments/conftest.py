import contextlib
import shutil
import subprocess
from pathlib import Path

import pytest

from harness.bench import Bench
from subduct_experiments.plan.runs import Run
from subduct_experiments.plan.variant import Variant
from subduct_experiments.plan.workload import Workload

MS = 10**6
ROOT = Path(__file__).parents[2]


@pytest.fixture
def bench(tmp_path):
    with contextlib.ExitStack() as stack:
        yield Bench(tmp_path, stack)


@pytest.fixture
def make_run():
    """A run for the generator alone: at a fixed rate if one is given, and otherwise flat out."""

    def make(transport="tcp", fanout=1, payload_bytes=16, drain_ms=10_000, warmup_ms=0, **settings):
        kind = settings.pop("kind", "fixed_rate" if "rate" in settings else "flat_out")
        workload = Workload("w", kind, payload_bytes, warmup_ms * MS, 0, drain_ms * MS, **settings)
        return Run(workload, Variant("v", "any", transport), fanout, 0)

    return make


class Checkout:
    """A copy of the laboratory and the BPF programs, for a test to edit."""

    def __init__(self, folder):
        self.folder = folder
        for source, target in (
            ("experiments/subduct_experiments",) * 2,
            ("kernel/subduct_kernel",) * 2,
            ("bpf", "kernel/subduct_kernel/bpf"),
        ):
            shutil.copytree(ROOT / source, folder / target)
        (folder / ".gitignore").write_text("__pycache__\n*.so\n")
        self.header = folder / "kernel/subduct_kernel/bpf/tc.h"
        self.module = folder / "kernel/subduct_kernel/table/match.py"
        self.import_path = f"{folder}/experiments:{folder}/kernel"

    def commit(self):
        settings = "-c user.name=test -c user.email=test@localhost -c commit.gpgsign=false"
        for command in "init", "add .", "commit --allow-empty -m test", "rev-parse HEAD":
            arguments = ["git", *settings.split(), *command.split()]
            output = subprocess.check_output(arguments, cwd=self.folder, text=True)
        return output.strip()


@pytest.fixture
def checkout(tmp_path):
    return Checkout(tmp_path / "a checkout")
