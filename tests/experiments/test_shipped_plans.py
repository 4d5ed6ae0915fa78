"""The shipped plans of realistic traffic, from one command to a report."""

import subprocess

import pyarrow.parquet as pq
import pytest

from harness.daemon import SUBDUCT

pytestmark = [pytest.mark.kernel, pytest.mark.spark]


def test_a_plan_runs_to_a_report(tmp_path):
    command = [*SUBDUCT, "bench", "unwanted", "--quick", "--out", "store", "--report"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert pq.read_table(tmp_path / "store/runs")["status"].to_pylist() == ["ok"] * 12
    page = (tmp_path / "store/report.html").read_text()
    assert "99% unwanted" in page and "bystander" in page
