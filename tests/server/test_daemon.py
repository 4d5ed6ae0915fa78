"""Starting, stopping and refusing: the daemon as an operator meets it."""

import contextlib
import json
import signal
import stat
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from harness.daemon import SUBDUCT, Daemon
from harness.restrictions import WITHOUT_CAPABILITIES, WITHOUT_IO_URING
from harness.wire import DatagramWire, Wire
from subduct.control import Control
from subduct.errors import SubductError

SEVENTY_SUBS = b"".join(b"SUB a %d\r\n" % sid for sid in range(70))


def run(*arguments, prefix=()):
    return subprocess.run(
        [*prefix, *SUBDUCT, *arguments], capture_output=True, text=True, timeout=60
    )


def refusal(*arguments, prefix=()):
    done = run("serve", "-a", "127.0.0.1", "-p", "-1", *arguments, prefix=prefix)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1
    return line


def serve_with(**settings):
    """For the settings that have no flag."""
    script = f"""
from subduct.server import daemon
from subduct.config import settings
daemon.run(settings.Settings(host="127.0.0.1", port=0, **{settings!r}))
"""
    return Daemon([sys.executable, "-c", script], "127.0.0.1", [])


def round_trip(daemon):
    with contextlib.closing(DatagramWire(daemon)) as client:
        client.ask(b"SUB a 1\r\n")
        client.publish(b"a", b"x")
        return client.messages() == [(1, b"a", b"x")]


def test_auto_uses_epoll_where_io_uring_is_forbidden_and_says_so(serve):
    daemon = serve(prefix=WITHOUT_IO_URING)
    assert "Cannot use io_uring" in daemon.log
    assert Control(daemon.control).status()["io"] == "epoll"
    assert round_trip(daemon)


def test_io_uring_that_was_asked_for_is_not_downgraded():
    assert "--io epoll" in refusal("--io", "uring", prefix=WITHOUT_IO_URING)


def test_it_needs_no_privilege_with_offload_off(serve):
    daemon = serve(prefix=WITHOUT_CAPABILITIES)
    assert Control(daemon.control).status()["io"] == "uring"
    assert round_trip(daemon)


@pytest.mark.root
def test_io_uring_works_from_an_installation_that_is_fresh_and_read_only(serve):
    cache = Path(find_spec("liburing").origin).parent / "__pycache__"
    hide_cache = f'mount -t tmpfs -o ro none "{cache}" && exec "$@"'
    assert round_trip(serve("--io", "uring", prefix=["unshare", "-m", "sh", "-c", hide_cache, "-"]))


@pytest.mark.parametrize("engine", ["uring", "epoll"])
def test_a_busy_polling_worker_serves_and_stops(serve, engine):
    daemon = serve("--busy-poll", "--io", engine)
    assert round_trip(daemon)
    assert daemon.stop() == 0


@pytest.mark.parametrize(
    ("arguments", "cure"),
    [
        (["--offload", "full"], "--iface IF"),
        (["--offload", "full", "--iface", "nosuch0"], "no interface 'nosuch0'"),
        (["--offload", "tc", "--iface", "lo"], "run as root"),
        (["--control", "/nonexistent/control.sock"], "give --control another path"),
        (["-a", "192.0.2.1"], "an address of this host"),
    ],
)
def test_what_cannot_start_says_why_in_one_line(arguments, cure):
    assert cure in refusal(*arguments, prefix=WITHOUT_CAPABILITIES)


def test_a_port_or_control_socket_in_use_is_left_to_its_owner(serve):
    daemon = serve()
    assert "choose another with -p" in refusal("-p", str(daemon.port))
    assert "another daemon" in refusal("--control", str(daemon.control))
    assert Control(daemon.control).status()["mode"] == "off"


def test_a_file_in_the_control_sockets_place_is_kept(tmp_path):
    (notes := tmp_path / "notes").write_text("mine")
    assert "a file is in the way" in refusal("--control", str(notes))
    assert notes.read_text() == "mine"


def test_the_control_socket_is_its_owners_alone_and_is_reused_after_a_kill(serve):
    killed = serve()
    assert stat.S_IMODE(killed.control.stat().st_mode) == 0o600
    killed.process.kill()
    killed.process.wait()
    with pytest.raises(SubductError, match="cannot reach a daemon"):
        Control(killed.control).status()
    serve("--control", str(killed.control))
    assert Control(killed.control).status()["mode"] == "off"


def test_the_offload_command_shows_the_status_and_passes_on_a_refusal(serve):
    control = ["--control", str(serve().control)]
    status = json.loads(run("offload", "status", "--json", *control).stdout)
    assert (status["mode"], status["kernel_deliveries"]) == ("off", 0)
    assert run("offload", "status", *control).stdout.split()[:2] == ["mode", "off"]
    refused = run("offload", "xdp", *control)
    assert refused.returncode == 1
    assert refused.stderr.count("\n") == 1
    assert "--iface" in refused.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_flushes_the_output_and_ends_the_daemon(serve, number):
    daemon, big = serve("--workers", "2"), bytes(1 << 20)
    with contextlib.closing(Wire(daemon)) as reader, contextlib.closing(Wire(daemon)) as writer:
        reader.ask(b"SUB a 1\r\n")
        writer.ask(b"PUB a %d\r\n%b\r\n" % (len(big), big) * 12)
        daemon.process.send_signal(number)
        assert reader.rest() == b"MSG a 1 %d\r\n%b\r\n" % (len(big), big) * 12
    assert daemon.process.wait(10) == 0
    assert not daemon.control.exists()


def test_a_client_that_answers_no_ping_is_dropped_and_one_that_does_is_kept():
    with serve_with(ping_interval_s=0.3) as daemon:
        mute, lively = Wire(daemon, greet=False), Wire(daemon, greet=False)
        for _ in range(4):
            assert lively.reader.readline() == b"PING\r\n"
            lively.send(b"PONG\r\n")
        assert mute.rest() == b"PING\r\nPING\r\n-ERR 'Stale Connection'\r\n"


def test_a_connection_past_the_limit_is_refused():
    with serve_with(max_connections=1) as daemon, contextlib.closing(Wire(daemon)) as first:
        assert Wire(daemon, greet=False).rest() == b"-ERR 'maximum connections exceeded'\r\n"
        assert first.ask() == b""


def test_a_daemon_with_few_descriptors_refuses_clients_and_still_answers_its_owner(serve):
    daemon = serve(prefix=["prlimit", "--nofile=80"])
    with contextlib.ExitStack() as stack:
        clients = [
            stack.enter_context(contextlib.closing(Wire(daemon, greet=False))) for _ in range(99)
        ]
        assert clients[-1].rest() == b"-ERR 'maximum connections exceeded'\r\n"
        assert clients[0].ask() == b""
        assert Control(daemon.control).status()["connections"] == 13


@pytest.mark.parametrize(
    ("text", "logged"),
    [
        (b"?", "Protocol violation"),
        (b"SUB " + b"a" * 5000, "Maximum control line exceeded"),
        (b"PUB a 9999999\r\n", "Maximum payload exceeded"),
        (b"-ERR 'mine'\r\n", "Client Error \"'mine'\""),
        (SEVENTY_SUBS + b"PUB a 999999\r\n%b\r\n" % bytes(999999), "Slow Consumer"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_log_says_why_a_client_was_cut_off(serve, text, logged):
    daemon = serve()
    with contextlib.closing(Wire(daemon)) as client:
        client.send(text)
        daemon.wait_for_log(f"cid:1 - {logged}")
