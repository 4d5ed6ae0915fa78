"""`subduct capture` as a process, against Subduct and nats-server."""

import contextlib
import os
import signal
import ssl
import stat
import subprocess
import time

import pyarrow.parquet as pq
import pytest

from cli.processes import assert_fails, finish, running
from harness.certificates import Authority
from harness.daemon import Daemon
from harness.jwts import Deployment, JwtUser
from harness.waiting import eventually
from harness.wire import Wire
from subduct_experiments.trace.reader import read_trace
from subduct_experiments.trace.receiver import LATE_NS
from subduct_experiments.trace.recorder import MAX_FILE_BYTES, MAX_FILE_ROWS

HEADERS = b"NATS/1.0\r\nKey: secret\r\n\r\n"
MESSAGES = (
    b"PUB a.one 6\r\nsecret\r\nPUB other 0\r\n\r\nPUB a.\xff box 0\r\n\r\n"
    b"HPUB a.one %d %d\r\n%bxy\r\n" % (len(HEADERS), len(HEADERS) + 2, HEADERS)
)
both_servers = pytest.mark.parametrize(
    "kind", ["subduct", pytest.param("nats_server", marks=pytest.mark.nats_server)]
)


class Scene(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.out, self._config = folder / "trace", folder / "server.conf"

    def serve(self, kind="subduct", *flags, config=""):
        self._config.write_text(config)
        self.daemon = self.enter_context(getattr(Daemon, kind)("-c", str(self._config), *flags))
        return self.daemon

    def start(self, *flags, subject=">"):
        arguments = subject, "--out", self.out, "-s", self.daemon.url, *flags
        return self.enter_context(running("capture", *arguments))

    def capture(self, *flags, subject=">"):
        process = self.start(*flags, subject=subject)
        assert process.stderr.readline() == f"Subscribing on {subject}\n".encode()
        return process

    def publish(self, data, **options):
        with contextlib.closing(Wire(self.daemon, headers=True, **options)) as client:
            assert client.ask(data) == b""

    def column(self, name):
        files = sorted(self.out.glob("part-*"))
        return [value for file in files for value in pq.read_table(file)[name].to_pylist()]


@pytest.fixture
def scene(tmp_path):
    with Scene(tmp_path) as made:
        yield made


@contextlib.contextmanager
def frozen(process):
    process.send_signal(signal.SIGSTOP)
    os.waitpid(process.pid, os.WUNTRACED)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


def wait_for_line(process, start):
    assert any(line.startswith(start) for line in process.stderr)


@both_servers
def test_messages_are_recorded_without_their_contents(scene, kind):
    scene.serve(kind)
    capture, began_ns = scene.capture("--count", "3", subject="a.*"), time.time_ns()
    scene.publish(MESSAGES * 2)
    status, _, said = finish(capture)
    assert (status, b"Captured 3 message(s)" in said) == (0, True)
    table = pq.read_table(scene.out).to_pydict()
    assert table["subject"] == ["a.one", "a.\\xff", "a.one"]
    assert began_ns - 10**7 < min(table["time_ns"]) <= max(table["time_ns"]) < time.time_ns()
    assert not {"payload", "headers"} & table.keys()
    assert not any(b"secret" in file.read_bytes() for file in scene.out.iterdir())
    trace = read_trace(scene.out)
    assert (trace.subjects, trace.gaps) == ([b"a.one", b"a.\xff"], ())
    assert trace.payload_bytes.tolist() == [6, 0, 2]
    assert trace.header_bytes.tolist() == [0, 0, len(HEADERS)]
    assert trace.has_reply.tolist() == [False, True, False]


def test_a_creds_file_logs_in(scene, tmp_path):
    world = Deployment()
    user = JwtUser(world.add())
    scene.serve(config=world.config())
    (tmp_path / "user.creds").write_text(user.creds)
    capture = scene.capture("--count", "1", "--creds", tmp_path / "user.creds")
    scene.publish(MESSAGES, jwt_user=user)
    assert (finish(capture)[0], scene.column("subject")) == (0, ["a.one"])


@both_servers
def test_payloads_are_kept_privately_if_asked_for_through_tls_and_a_login(scene, kind, tmp_path):
    authority = Authority(tmp_path)
    cert, key = authority.issue("server", ips=["127.0.0.1"])
    scene.serve(kind, "--auth", "t", config=f'tls {{cert_file: "{cert}", key_file: "{key}"}}')
    assert_fails(scene.start("--tlsca", authority.ca_file), "refused the login")
    capture = scene.capture("--payloads", "--count", "5", "--tlsca", authority.ca_file, "--token=t")
    large, tls = os.urandom(1 << 20), ssl.create_default_context(cafile=authority.ca_file)
    scene.publish(MESSAGES + b"PUB a %d\r\n%b\r\n" % (len(large), large), tls=tls, auth_token="t")
    assert finish(capture)[0] == 0
    assert scene.column("payload") == [b"secret", b"", b"", b"xy", large]
    assert scene.column("headers") == [b"", b"", b"", HEADERS, b""]
    assert {stat.S_IMODE(file.stat().st_mode) for file in scene.out.iterdir()} == {0o600}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_files_appear_when_traffic_stops_and_a_signal_keeps_all_before_it(scene, number):
    scene.serve()
    capture = scene.capture()
    scene.publish(MESSAGES)
    eventually(lambda: len(scene.column("subject")) == 4)
    assert_fails(scene.start(), "another capture is writing")
    with frozen(capture):
        scene.publish(MESSAGES * 10_000)
        capture.send_signal(number)
    assert finish(capture)[0] == 0
    assert pq.read_table(scene.out).num_rows == 40_004


def test_a_duration_ends_a_capture_and_no_traffic_leaves_an_empty_table(scene):
    scene.serve()
    assert finish(scene.capture("--duration", "100ms"))[0] == 0
    assert pq.read_table(scene.out)["time_ns"].to_pylist() == []


@pytest.mark.parametrize(("count", "size"), [(1_200_000, 0), (1200, 1 << 16)])
def test_files_roll_by_rows_and_by_bytes(scene, count, size):
    scene.serve(config="max_pending: 256MB")
    capture = scene.capture("--payloads", "--count", str(count))
    scene.publish(b"PUB a %d\r\n%b\r\n" % (size, bytes(size)) * count)
    assert finish(capture)[0] == 0
    rows = [pq.read_metadata(file).num_rows for file in scene.out.iterdir()]
    assert sum(rows) == count
    assert max(rows) < 1.1 * min(MAX_FILE_ROWS, MAX_FILE_BYTES / (size + 1))


@both_servers
def test_times_behind_a_backlog_are_marked_late_until_it_is_gone(scene, kind):
    scene.serve(kind)
    capture = scene.capture()
    with frozen(capture):
        scene.publish(b"PUB held 0\r\n\r\n")
        time.sleep(2.1 * LATE_NS / 1e9)  # The delay is what is tested.
    wait_for_line(capture, b"The capture fell behind")
    eventually(lambda: scene.publish(b"PUB fresh 0\r\n\r\n") or False in scene.column("late"))
    capture.terminate()
    status, _, said = finish(capture)
    assert (status, b"with late times" in said) == (0, True)
    assert (scene.column("subject")[0], scene.column("late")[0]) == ("held", True)


@both_servers
def test_being_cut_off_as_a_slow_consumer_leaves_a_gap_and_the_capture_goes_on(scene, kind):
    scene.serve(kind, config="max_pending: 1MB, write_deadline: 100ms")
    capture = scene.capture()
    with frozen(capture):
        began_ns = time.time_ns()
        scene.publish(b"PUB flood 65536\r\n%b\r\n" % bytes(1 << 16) * 512)
        scene.daemon.wait_for_log("Slow Consumer")
        ended_ns = time.time_ns()
    wait_for_line(capture, b"Messages from ")
    scene.publish(b"PUB after 0\r\n\r\n" * 2)
    capture.terminate()
    status, _, said = finish(capture)
    assert (status, b"the trace has 1 gap" in said) == (1, True)
    *before, first, second = scene.column("after_gap")
    assert (any(before), first, second, len(before) < 512) == (False, True, False, True)
    (gap,) = read_trace(scene.out).gaps
    assert gap.from_ns < began_ns < ended_ns < gap.to_ns


@both_servers
@pytest.mark.parametrize("reconnect", ["0", "60"])
def test_a_lost_server_leaves_all_that_came_and_a_last_gap(scene, kind, reconnect):
    scene.serve(kind)
    capture = scene.capture("--reconnect", reconnect)
    scene.publish(MESSAGES)
    scene.daemon.stop()
    if reconnect != "0":
        wait_for_line(capture, b"Reconnecting")
        capture.terminate()
    assert finish(capture)[0] == 1
    trace = read_trace(scene.out)
    assert len(trace.times_ns) == 4
    assert ["lost the connection" in gap.cause for gap in trace.gaps] == [True]


@both_servers
def test_a_refused_subscription_fails_and_writes_nothing(scene, kind):
    user = '{user: u, password: p, permissions: {subscribe: "a"}}'
    scene.serve(kind, config=f"authorization {{users: [{user}]}}")
    assert_fails(scene.start("--user=u", "--password=p"), "Permissions Violation")
    assert not any(scene.out.iterdir())


@pytest.mark.root
def test_a_full_disk_ends_the_capture_and_leaves_whole_files(scene):
    scene.out.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64k", "full", scene.out], check=True)
    scene.callback(subprocess.run, ["umount", scene.out], check=True)
    scene.serve()
    capture = scene.capture("--payloads")
    scene.publish(MESSAGES)
    eventually(lambda: scene.column("subject"))
    scene.publish(b"PUB a 100000\r\n%b\r\n" % os.urandom(100_000))
    status, _, said = finish(capture)
    assert status == 1
    assert said.endswith(b"No space left on device; it holds the first 4 of 5 messages\n")
    assert [file.name for file in scene.out.iterdir()] == ["part-00000000.parquet"]


def test_bad_arguments_are_refused(scene):
    scene.serve()
    assert_fails(scene.start(subject="a..b"), "empty token")
    for flags in ["--count", "0"], ["--count", "1.5"], ["--duration", "soon"], ["--datagram"]:
        assert finish(scene.start(*flags))[0] == 2
    assert not scene.out.exists()
    scene.out.mkdir()
    (scene.out / "notes").touch()
    assert_fails(scene.start(), "is not empty")
