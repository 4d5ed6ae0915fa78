import subprocess
from pathlib import Path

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
