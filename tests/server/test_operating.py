"""Logs, files, signals and the other listeners: what an operator's scripts rely on."""

import contextlib
import json
import logging
import re
import signal
import socket
import subprocess
from datetime import UTC, datetime, timedelta

import pytest

from harness.configured import Configured, users
from harness.daemon import SUBDUCT, Daemon
from harness.waiting import eventually
from subduct.config.settings import Logging
from subduct.control import Control
from subduct.errors import SubductError
from subduct.server.base.logs import open_log


@contextlib.contextmanager
def logging_to(file, *flags):
    command = [*SUBDUCT, "serve", "-a", "127.0.0.1", "-p", "-1", "-l", file, *flags]
    with subprocess.Popen([*command, "--control", file.with_name("control")]) as process:
        try:
            eventually(lambda: "Server is ready" in "".join(all_logs(file)))
            yield process
        finally:
            process.terminate()


def all_logs(file):
    texts = []
    for each in sorted(file.parent.glob(f"{file.name}*")):
        with contextlib.suppress(FileNotFoundError):  # It is being rotated.
            texts.append(each.read_text())
    return texts


def test_the_log_file_is_reopened_and_the_run_files_go_with_the_daemon(tmp_path):
    log, pid = tmp_path / "log", tmp_path / "pid"
    with logging_to(log, "-P", pid, "--ports_file_dir", tmp_path) as process:
        assert pid.read_text() == str(process.pid)
        (url,) = json.loads((tmp_path / f"subduct_{process.pid}.ports").read_text())["nats"]
        line = rf"\[{process.pid}\] \d+/\d\d/\d\d [\d:.]+ \[INF\] Listening .* {url[7:]}\n"
        assert re.search(line, log.read_text())
        log.rename(tmp_path / "old")
        process.send_signal(signal.SIGUSR1)
        eventually(lambda: log.exists() and "re-opened" in log.read_text())
    assert process.returncode == 0
    assert sorted(each.name for each in tmp_path.iterdir()) == ["log", "old"]


def test_a_log_is_rotated_at_its_size_limit_and_loses_no_line(tmp_path):
    (tmp_path / "conf").write_text("logfile_size_limit: 200\nlogtime: false")
    with logging_to(tmp_path / "log", "-c", tmp_path / "conf"):
        pass
    texts = all_logs(tmp_path / "log")
    assert len(texts) > 1 and max(map(len, texts)) < 400
    assert re.search(r"^\[\d+\] \[INF\] Subduct", "".join(texts), re.MULTILINE)
    assert "Server Exiting" in "".join(texts)


def test_the_log_can_go_to_syslog_and_readiness_to_systemd(tmp_path):
    with (
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as syslog,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd,
    ):
        for ear, name in (syslog, "syslog"), (systemd, "systemd"):
            ear.bind(str(tmp_path / name))
            ear.settimeout(20)
        prefix = ["env", f"NOTIFY_SOCKET={tmp_path}/systemd"]
        daemon = Daemon.subduct("-r", f"unix://{tmp_path}/syslog", prefix=prefix)
        try:
            while b"[INF] Server is ready" not in syslog.recv(1000):
                pass
            assert systemd.recv(100) == b"READY=1"
        finally:
            daemon.__exit__()


def test_a_lame_duck_warns_its_clients_serves_on_and_then_closes_them():
    with Configured("lame_duck_grace_period: 2s\nlame_duck_duration: 30s") as broker:
        modern, old = broker.dial(protocol=1), broker.dial()
        broker.daemon.process.send_signal(signal.SIGUSR2)
        assert json.loads(modern.reader.readline().removeprefix(b"INFO"))["ldm"]
        with pytest.raises(ConnectionRefusedError):
            broker.dial()
        assert old.ask(b"SUB a 1\r\nPUB a 0\r\n\r\n") == b"MSG a 1 0\r\n\r\n"
        assert modern.rest() == old.rest() == b""
        assert broker.daemon.process.wait(20) == 0


def test_the_unix_socket_serves_the_same_subjects_under_the_same_logins(tmp_path):
    path = tmp_path / "nats.sock"
    with Configured(users(u=None), "--unix", str(path)) as broker:
        subscriber = broker.log_in("u")
        subscriber.ask(b"SUB a 1\r\n")
        for login, answer in (b'{"user":"u","pass":"p"}', b"+OK"), (b"{}", b"-ERR 'Auth"):
            with socket.socket(socket.AF_UNIX) as client, client.makefile("rb") as lines:
                client.connect(str(path))
                client.sendall(b"CONNECT %b\r\nPUB a 0\r\n\r\n" % login)
                assert b"subduct_datagram" not in lines.readline()
                assert lines.readline().startswith(answer)
        assert subscriber.ask() == b"MSG a 1 0\r\n\r\n"
    assert not path.exists()


def test_a_kick_ends_one_client():
    with Configured("") as broker:
        kicked, other, control = broker.dial(), broker.dial(), Control(broker.daemon.control)
        control.kick(kicked.info["client_id"])
        assert (kicked.rest(), other.ask()) == (b"", b"")
        with pytest.raises(SubductError, match="no client has the cid 1"):
            control.kick(kicked.info["client_id"])


def test_the_slow_consumer_line_says_who_what_and_how_far_behind():
    with Configured(users(u=None) | {"max_pending": 2 << 20}) as broker:
        slow, publisher = broker.log_in("u", name="billing"), broker.log_in("u")
        slow.ask(
            b"SUB calm 1\r\nSUB flood.* 2\r\n"
            + b"".join(b"SUB x %d\r\n" % n for n in range(3, 103))
        )
        publisher.ask(b"PUB calm 0\r\n\r\n" + b"PUB flood.a 60000\r\n%b\r\n" % bytes(60000) * 300)
        line = broker.daemon.wait_for_log(".*Slow Consumer.*")[0]
    assert re.search(
        r'127.0.0.1:\d+ - cid:1 - "billing" - User "u" - Slow Consumer Detected: .* 2,\d{3},\d+ '
        r'bytes behind, subscribed to "flood.\*" \(\d+ messages\), "calm" \(1 messages\), 100 more',
        line,
    )


def test_a_client_that_is_refused_has_published_nothing():
    with Configured("max_connections: 1") as broker:
        subscriber = broker.dial()
        subscriber.ask(b"SUB a 1\r\n")
        with socket.create_connection(("127.0.0.1", broker.daemon.port)) as eager:
            eager.sendall(b"PUB a 0\r\n\r\n")
            broker.daemon.wait_for_log("maximum connections exceeded")
        assert subscriber.ask() == b""


def test_a_subscription_has_a_bound_on_its_tokens_whatever_the_line_limit():
    with Configured("max_control_line: 1MB") as broker:
        client, deepest = broker.dial(), b".".join([b"*"] * 2048)
        assert client.ask(b"SUB %b.* 1\r\n" % deepest).endswith(b", too many tokens'\r\n")
        subject = deepest.replace(b"*", b"a")
        heard = client.ask(b"SUB %b 1\r\nPUB %b 0\r\n\r\n" % (deepest, subject))
        assert heard == b"MSG %b 1 0\r\n\r\n" % subject


@pytest.mark.root
@pytest.mark.parametrize(("flags", "warns"), [([], True), (["--auth", "t"], False)])
def test_listening_beyond_loopback_with_no_login_draws_a_warning(serve, flags, warns):
    daemon = serve(*flags, prefix=["unshare", "--net"], host="0.0.0.0")
    address = f"0.0.0.0:{daemon.port}"
    assert f"Listening for client connections on {address}" in daemon.log
    warned = re.findall(r"\[WRN\] No login is required: all who reach (\S+)", daemon.log)
    assert warned == [address] * warns


def test_old_copies_of_a_log_are_removed_and_other_files_are_not(tmp_path):
    log, other = tmp_path / "a.log", tmp_path / "a.log.keep"
    other.touch()
    handler = open_log(Logging(file=log, size_limit=1, max_files=3))
    for number in range(6):
        handler.handle(logging.makeLogRecord({"msg": f"line {number}"}))
    handler.close()
    kept = sorted(each.read_text()[-7:] for each in tmp_path.iterdir())
    assert kept == ["", "", "line 4\n", "line 5\n"] and other.exists()


def test_the_log_may_be_in_utc_and_trace_only_headers(start):
    broker = start("logtime_utc: true, trace_headers: true", prefix=["env", "TZ=XXX-9"])
    headers = b"NATS/1.0\r\nA: b\r\n\r\n"
    broker.dial(headers=True).ask(b"PUB a 6\r\nsecret\r\nHPUB a 18 24\r\n%bsecret\r\n" % headers)
    found = broker.daemon.wait_for_log(r'\] (\S+ \S+) \[TRC\].*MSG_PAYLOAD: \["NATS/1.0.*A: b"\]')
    logged = datetime.strptime(f"{found[1]}Z", "%Y/%m/%d %H:%M:%S.%f%z")
    assert abs(datetime.now(UTC) - logged) < timedelta(hours=1)
    assert "secret" not in broker.daemon.log


def test_warnings_about_the_file_reach_the_log_at_the_start_and_on_a_reload(tmp_path):
    log, config = tmp_path / "a.log", tmp_path / "a.conf"
    config.write_text(f"listen: 127.0.0.1:-1, log_file: '{log}', store_dir: d")
    command = [*SUBDUCT, "serve", "-c", config, "--control", tmp_path / "control"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            eventually(lambda: log.exists() and "Server is ready" in log.read_text(), 60)
            process.send_signal(signal.SIGHUP)
            eventually(lambda: "Reloaded server configuration" in log.read_text())
        finally:
            process.terminate()
    assert log.read_text().count(f"[WRN] {config}:1: store_dir: this has no effect") == 2
