"""`subduct top`."""

import contextlib
import io
import os
import pty
import re
import select
import subprocess
import termios

import pytest
from rich.console import Console

from harness.daemon import SUBDUCT, Daemon
from harness.waiting import eventually
from harness.wire import Wire
from subduct.cli.dashboard.sample import TRAFFIC, take_sample
from subduct.cli.dashboard.screen import render
from subduct.cli.dashboard.sources import ControlSource, monitoring_url
from subduct.cli.top import top
from subduct.errors import SubductError


@pytest.fixture(scope="module")
def broker():
    with Daemon.subduct("-m", "-1", "--workers", "2") as daemon:
        yield daemon


def monitoring_port(daemon):
    return daemon.wait_for_log(r"monitor on \S+:(\d+)")[1]


def client_of(daemon, name):
    return contextlib.closing(Wire(daemon, name=name))


class Terminal(contextlib.ExitStack):
    def __init__(self, *args):
        super().__init__()
        self._ours, self.theirs = pty.openpty()
        self.callback(os.close, self._ours)
        self.callback(os.close, self.theirs)
        termios.tcsetwinsize(self.theirs, (24, 100))
        self.process = subprocess.Popen(
            [*SUBDUCT, "top", *args],
            **dict.fromkeys(["stdin", "stdout", "stderr"], self.theirs),
            env=os.environ | {"TERM": "xterm", "COLUMNS": "", "LINES": ""},
        )
        self.callback(self.process.wait)
        self.callback(self.process.kill)
        self.shown = b""

    def press(self, key):
        os.write(self._ours, key)

    def wait_for(self, pattern):
        start = len(self.shown)

        def has_come():
            if select.select([self._ours], [], [], 0.1)[0]:
                self.shown += os.read(self._ours, 1 << 16)
            return re.search(pattern, self.shown[start:], re.DOTALL)

        eventually(has_come)


def test_top_in_a_terminal_sorts_outlives_a_restart_and_quits(tmp_path):
    control = "--control", str(tmp_path / "control.sock")
    with contextlib.ExitStack() as stack:
        with Daemon.subduct(*control) as daemon:
            for name, subscriptions in ("quiet", b""), ("[/x]\x1b]0;t\x07", b"SUB a 1\r\n"):
                stack.enter_context(client_of(daemon, name)).ask(subscriptions)
            terminal = stack.enter_context(Terminal(*control, "-d", "0.05"))
            terminal.wait_for(rb"sorted by cid.*quiet.*\[/x\]\\x1b\]0;t\\x07")
            terminal.press(b"s")
            terminal.wait_for(rb"sorted by subs.*\[/x\][^\n]*\n[^\n]*quiet")
        terminal.wait_for(rb"retrying: cannot reach")
        with Daemon.subduct(*control) as daemon, client_of(daemon, "later"):
            terminal.wait_for(rb"sorted by subs.*later")
        assert not termios.tcgetattr(terminal.theirs)[3] & termios.ECHO
        terminal.press(b"q")
        terminal.wait_for(rb"\x1b\[\?1049l")
        assert terminal.process.wait(10) == 0
        assert termios.tcgetattr(terminal.theirs)[3] & termios.ECHO
        assert b"\x07" not in terminal.shown


def test_top_prints_one_plain_report_without_a_terminal(broker, capsys):
    with client_of(broker, "few"), client_of(broker, "many") as many:
        many.ask(b"SUB a 1\r\nPUB a 2\r\nhi\r\n")
        assert top(["-m", monitoring_port(broker), "-d", "0.01", "-sort", "subs", "-n", "1"]) == 0
    report = capsys.readouterr().out
    assert "connections 2" in report and "\x1b" not in report and "few" not in report
    assert report.splitlines()[-1].split()[2:11] == ["many", "1", "0", "0", "0", "1", "1", "2", "2"]
    assert re.search(r"messages per syscall .* since the start \d", report)


@pytest.mark.nats_server
def test_top_reads_nats_server_too(capsys):
    with Daemon.nats_server("-m", "-1") as daemon, client_of(daemon, "stock"):
        top(["-s", f"127.0.0.1:{monitoring_port(daemon)}", "-d", "0.01"])
    assert re.search(r"nats-server .*syscall - .*stock", capsys.readouterr().out, re.DOTALL)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, r"in +50 msgs/s.*syscall 25 .*share +40.0%"),
        ({"work": {"deliveries": 110, "kernel": 110, "syscalls": 10}}, "no syscalls .* 100.0%"),
        ({"server_id": "another"}, r"in +- msgs/s.*syscall - "),
        ({"traffic": dict.fromkeys(TRAFFIC, 3)}, r"in +- msgs/s"),
    ],
    ids=["growth", "no syscalls", "restart", "reset"],
)
def test_top_shows_what_changed_between_two_samples(broker, changes, expected):
    before = take_sample(ControlSource(broker.control), "cid", 1)._replace(
        taken_s=0,
        traffic=dict.fromkeys(TRAFFIC, 10),
        work={"deliveries": 10, "kernel": 10, "syscalls": 10},
    )
    after = before._replace(
        taken_s=2,
        traffic=dict.fromkeys(TRAFFIC, 110),
        work={"deliveries": 110, "kernel": 50, "syscalls": 14},
    )
    console = Console(file=io.StringIO(), width=100)
    console.print(render(before, after._replace(**changes), 100))
    assert re.search(expected, console.file.getvalue(), re.DOTALL)


def test_top_names_what_is_wrong_with_an_address(broker):
    for address, cause in {
        f"127.0.0.1:{broker.port}": "give the monitoring port|cannot reach",
        f"https://127.0.0.1:{monitoring_port(broker)}": "by that scheme",
        f"http://127.0.0.1:{monitoring_port(broker)}/elsewhere": "no /varz",
        "nats://127.0.0.1:4222": "not a monitoring URL",
        "127.0.0.1:0": "not a port",
        "http://[": "not a host or a URL",
    }.items():
        with pytest.raises(SubductError, match=cause):
            top(["-s", address])
    assert monitoring_url("::1", None, 8443).geturl() == "https://[::1]:8443"
