"""What clients and the log see during the seconds in which the programs are compiled."""

import contextlib
import re
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness.daemon import SUBDUCT, Daemon
from harness.waiting import eventually
from harness.wire import Wire

pytestmark = pytest.mark.kernel


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SUBDUCT_CACHE", str(tmp_path / "cache"))


def is_compiling(daemon):
    threads = Path(f"/proc/{daemon.process.pid}/task").iterdir()
    return any((each / "children").read_text() for each in threads)


def test_every_port_is_held_but_refuses_clients_until_offload_has_started(link, tmp_path):
    def connects(address):
        family = socket.AF_UNIX if isinstance(address, str) else socket.AF_INET
        with link.near.entered(), socket.socket(family) as client:
            return client.connect_ex(address) == 0

    def second_daemons_error(*flags):
        command = [*link.near.prefix, *SUBDUCT, "serve", "-a", "127.0.0.1", *flags]
        return subprocess.run(command, capture_output=True, text=True, timeout=60).stderr

    unix = str(tmp_path / "clients.sock")
    flags = "--offload tc --iface near0 -p 4222 -m 8222 --cluster nats://127.0.0.1:6222"
    flags += f" --unix {unix} --ports_file_dir {tmp_path}"
    daemon = Daemon.subduct(*flags.split(), prefix=link.near.prefix)
    link.push(daemon)
    addresses = [unix, *(("127.0.0.1", port) for port in (4222, 8222, 6222))]
    eventually(lambda: is_compiling(daemon), 90)
    with daemon.frozen():
        assert not any(map(connects, addresses))
        assert "Address already in use" in second_daemons_error("-p", "8222")
        assert f"another daemon answers on {unix}" in second_daemons_error(
            "-p", "-1", "--unix", unix
        )
    eventually(lambda: any(tmp_path.glob("*.ports")), 90)
    with daemon.frozen():  # As soon as a launcher can read of the ports.
        assert all(map(connects, addresses))
    daemon.wait_for_log("Server is ready")


@pytest.mark.parametrize("flags", [[], ["--run-as", "nobody"]], ids=["root", "run-as"])
def test_a_stop_during_the_compile_ends_the_daemon_before_it_serves(link, flags):
    daemon = Daemon.subduct("--offload", "tc", "--iface", "near0", *flags, prefix=link.near.prefix)
    link.push(daemon)
    eventually(lambda: is_compiling(daemon), 90)
    daemon.process.send_signal(signal.SIGHUP)
    daemon.process.terminate()
    assert daemon.process.wait(90) == 0
    assert "Server is ready" not in daemon.log
    assert not daemon.control.exists()


def test_a_second_start_needs_no_compiler_and_neither_keeps_one(link, tmp_path):
    stored = set()
    for _ in range(2):
        daemon = link.serve("--offload", "full")
        assert "LLVM" not in Path(f"/proc/{daemon.process.pid}/maps").read_text()
        publisher, subscriber = link.dial(), link.dial()
        subscriber.ask(b"SUB a 1\r\n")
        assert link.kernel_deliveries(publisher, b"a", b"x") == 1
        stored |= {each.stat().st_ino for each in (tmp_path / "cache").iterdir()}
        daemon.process.terminate()
        daemon.process.wait()
    assert len(stored) == 1


def test_no_line_is_lost_if_the_log_is_reopened_during_the_compile(link):
    daemon = link.serve()
    with ThreadPoolExecutor() as pool:
        switch = pool.submit(link.control.set_offload, "tc")
        eventually(lambda: is_compiling(daemon), 90)
        daemon.process.send_signal(signal.SIGUSR1)
        daemon.wait_for_log("no log file to reopen", 20)
        switch.result()
    with contextlib.closing(link.dial(Wire)) as client:
        client.send(b"?")
        daemon.wait_for_log("Protocol violation", 20)
    assert len(re.findall("Offload mode is tc", daemon.log)) == 1
