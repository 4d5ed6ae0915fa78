import os
import subprocess
from pathlib import Path

import pytest

from harness.daemon import SUBDUCT
from harness.restrictions import WITHOUT_CAPABILITIES, WITHOUT_IO_URING
from subduct import diagnostics


def test_each_lack_comes_with_its_cure():
    command = [*WITHOUT_CAPABILITIES, *WITHOUT_IO_URING, *SUBDUCT, "doctor"]
    lines = [
        " ".join(line.split()) for line in subprocess.check_output(command, text=True).splitlines()
    ]
    assert any(line.startswith("missing privilege") and "as root" in line for line in lines)
    assert any(line.startswith("warning io_uring") and "epoll" in line for line in lines)
    assert any("netdev_max_backlog" in line for line in lines)


def test_the_backlog_is_held_against_the_fan_out():
    backlog = int(Path("/proc/sys/net/core/netdev_max_backlog").read_text())
    assert diagnostics.backlog(1).state == "ok"
    _, state, text = diagnostics.backlog(backlog)
    assert state == "warning"
    assert f"net.core.netdev_max_backlog={4 * backlog}" in text


@pytest.mark.parametrize(
    ("name", "state"), [(".", "ok"), ("new", "ok"), ("new/deeper", "warning"), ("file", "warning")]
)
def test_the_cache_is_checked_and_not_made(name, state, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("SUBDUCT_CACHE", str(tmp_path / name))
    assert diagnostics.cache().state == state
    assert not (tmp_path / "new").exists()


@pytest.mark.kernel
def test_folders_that_the_broker_would_not_trust_are_named(tmp_path):
    tmp_path.chmod(0o777)
    environment = os.environ | {"TMPDIR": str(tmp_path), "SUBDUCT_CACHE": str(tmp_path)}
    output = subprocess.check_output([*SUBDUCT, "doctor"], text=True, env=environment)
    distrusted = [line.split()[:2] for line in output.splitlines() if "chmod go-w" in line]
    assert distrusted == [["missing", "TMPDIR"], ["warning", "cache"]]
