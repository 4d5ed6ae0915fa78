"""The generator against real servers, and against ones that misbehave on purpose."""

import contextlib
import mmap
import os
import re
import signal
import socket
import socketserver
import struct
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from subduct.frame import Frame, Kind
from subduct_experiments.drivers.baselines import DirectTransport
from subduct_experiments.errors import RunError
from subduct_experiments.generator.pacing.load import Load
from subduct_experiments.generator.recording.latency import Histogram
from subduct_experiments.generator.transports.nats import RelayTransport, TcpTransport
from subduct_experiments.store.buckets import percentile

MS = 10**6


def number_of(payload):
    return int.from_bytes(payload[:8], "little")


class FaultyStream(socketserver.StreamRequestHandler):
    """Just enough of a NATS server. It delivers the payloads that `fault` makes of each."""

    disable_nagle_algorithm = True

    def handle(self):
        server = self.server
        self.wfile.write(b"INFO {}\r\n")
        with contextlib.suppress(ConnectionError):
            for line in self.rfile:
                match line.split():
                    case [b"PING"]:
                        self.wfile.write(b"PONG\r\n")
                    case [b"PONG"]:
                        server.pongs.append(self)
                    case [b"SUB", *_, sid]:
                        server.subscribers[sid] = self
                    case [b"PUB", subject, size]:
                        server.publisher = self
                        self.deliver(subject, size, self.rfile.read(int(size) + 2))

    def deliver(self, subject, size, body):
        for each in self.server.fault(body):
            for sid, subscriber in self.server.subscribers.items():
                subscriber.wfile.write(b"MSG %b %b %b\r\n%b" % (subject, sid, size, each))


class FaultyRelay(socketserver.BaseRequestHandler):
    def handle(self):
        frame, udp = Frame.decode(self.request[0]), self.request[1]
        if frame.kind == Kind.HELLO:
            self.server.subscribers[frame.sequence] = self.client_address
            udp.sendto(Frame(Kind.READY).encode(), self.client_address)
            return
        payloads = [each for payload in frame.payloads for each in self.server.fault(payload)]
        for sid, address in self.server.subscribers.items() if payloads else ():
            key = bytes(4) + sid.to_bytes(8, "little")
            udp.sendto(frame._replace(kind=Kind.MSG, key=key, payloads=payloads).encode(), address)


@contextlib.contextmanager
def faulty(run, fault):
    if run.variant.transport == "tcp":
        server, connect = (
            socketserver.ThreadingTCPServer(("127.0.0.1", 0), FaultyStream),
            TcpTransport,
        )
    else:
        server, connect = socketserver.UDPServer(("127.0.0.1", 0), FaultyRelay), RelayTransport
        server.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 20)
    server.fault, server.subscribers, server.pongs = fault, {}, []
    with server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            with connect(server.server_address, run).connected() as clients:
                yield Load(clients, run.workload), server
        finally:
            server.shutdown()


def measure(load, duration_ms, on_reading=lambda: None):
    if load.workload.warmup_ns:
        load.phase(load.workload.warmup_ns, lambda: None)
    load.phase(duration_ms * MS, on_reading)
    return load.outcome()


@pytest.fixture
def relay():
    command = [sys.executable, "-m", "subduct_experiments.relay", "127.0.0.1", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield "127.0.0.1", int(re.search(r":(\d+)", process.stderr.readline())[1])
        finally:
            process.kill()


@pytest.mark.parametrize("transport", ["tcp", "datagram"])
def test_injected_loss_duplicates_and_reordering_are_counted_exactly(make_run, transport):
    held = []

    def fault(payload):
        match number_of(payload):
            case 3 | 20 | 21 | 22 | 110:  # The first is in the warm-up, and the last ends the run.
                return []
            case 5 | 30 | 40:
                return [payload, payload]
            case 50:
                held.append(payload)
                return []
            case 53:
                return [payload, *held]
        return [payload]

    run = make_run(transport, fanout=3, rate=1000, warmup_ms=10, drain_ms=700)
    with faulty(run, fault) as (load, _):
        outcome = measure(load, 100)
    assert (outcome.sent, outcome.received, outcome.lost) == (100, 3 * 96, 3 * 4)
    assert (outcome.duplicated, outcome.reordered) == (3 * 2, 3 * 1)
    assert sum(count for _, count in outcome.latency) == outcome.received


def test_flat_out_goes_on_after_a_whole_window_is_lost(make_run):
    run = make_run("datagram", batch=4, window=32, drain_ms=700)
    with faulty(run, lambda payload: [payload] * (number_of(payload) > 32)) as (load, _):
        outcome = measure(load, 300)
    assert outcome.lost == 32
    assert outcome.received > 0


def test_flat_out_waits_for_a_broker_that_delivers_nothing(make_run):
    run = make_run("datagram", window=16, drain_ms=1)
    with faulty(run, lambda _: []) as (load, _):
        outcome = measure(load, 100)
    assert outcome.lost == outcome.sent <= 16 + 5  # The window, and a probe every 20 ms.


@pytest.mark.parametrize("transport", ["tcp", "datagram"])
def test_time_spent_waiting_for_the_broker_is_counted_as_idle(make_run, transport):
    def slow(payload):
        threading.Event().wait(0.005)
        return [payload]

    with faulty(make_run(transport, window=16, warmup_ms=100), slow) as (load, _):
        outcome = measure(load, 100)
    assert outcome.duration_ns / 2 < outcome.generator_idle_ns < outcome.duration_ns + 10 * MS


def test_a_generator_that_never_waits_is_not_counted_as_idle(make_run):
    run = make_run("datagram", window=1 << 20, drain_ms=300)
    with faulty(run, lambda _: []) as (load, _):
        outcome = measure(load, 100)
    # Its reads find nothing, but the writes and the fruitless drain must stay out of the sum.
    assert outcome.generator_idle_ns < outcome.duration_ns * 0.9


def test_a_slow_broker_is_not_blamed_on_the_generator(make_run):
    def slow(payload):
        threading.Event().wait(0.005)
        return [payload]

    with faulty(make_run(window=8), slow) as (load, _):
        # On a crowded machine the generator may truly lack its CPU for a phase or two.
        assert not all(measure(load, 200).generator_bound for _ in range(20))


def test_a_rate_beyond_the_generator_is_flagged(make_run, relay):
    run = make_run("datagram", rate=10**8, drain_ms=1)
    with RelayTransport(relay, run).connected() as clients:
        load = Load(clients, run.workload)
        load.phase(20_000, lambda: None)
    outcome = load.outcome()
    assert outcome.sent == 2000
    assert outcome.generator_bound
    assert outcome.lag[-1][0] > 0


def test_pings_are_answered_between_messages_on_every_connection(make_run):
    def ping_everyone(payload):
        if number_of(payload) == 1:
            for connection in server.publisher, *server.subscribers.values():
                connection.wfile.write(b"PING\r\n")
        return [payload]

    with faulty(make_run(fanout=2, payload_bytes=1 << 20), ping_everyone) as (load, server):
        for _ in range(50):
            assert measure(load, 50).lost == 0
            if len(server.pongs) == 3:
                break
    assert len(set(server.pongs)) == 3


@pytest.mark.parametrize(("fanout", "batch"), [(1, 1), (40, 64)])
def test_the_relay_gives_every_frame_to_every_subscriber(make_run, relay, fanout, batch):
    for subscribers in fanout + 1, fanout:  # The second run must replace the first one's list.
        run = make_run("datagram", subscribers, batch=batch, window=64 * batch, warmup_ms=10)
        with RelayTransport(relay, run).connected() as clients:
            outcome = measure(Load(clients, run.workload), 50)
        assert outcome.received == outcome.sent * subscribers > 0
        assert (outcome.duplicated, outcome.latency) == (0, [])


@pytest.mark.nats_server
@pytest.mark.parametrize("payload_bytes", [8, 1000, 1 << 20])
def test_nats_server_delivers_all_that_is_sent_flat_out(make_run, nats_server, payload_bytes):
    run = make_run(fanout=2, payload_bytes=payload_bytes, warmup_ms=20)
    with TcpTransport((nats_server.host, nats_server.port), run).connected() as clients:
        outcome = measure(Load(clients, run.workload), 100)
    assert outcome.received == 2 * outcome.sent > 0
    assert (outcome.duplicated, outcome.reordered) == (0, 0)


@pytest.mark.nats_server
@pytest.mark.parametrize(("fanout", "subject_bytes"), [(0, None), (1, None), (11, 64)])
def test_nats_server_follows_many_subjects_and_their_changes(
    make_run, nats_server, fanout, subject_bytes
):
    keys = {"subjects": 1500, "change_every": 100, "window": 2000, "subject_bytes": subject_bytes}
    run = make_run(fanout=fanout, warmup_ms=20, **keys)
    with TcpTransport((nats_server.host, nats_server.port), run).connected() as clients:
        outcome = measure(Load(clients, run.workload), 100)
    assert (outcome.received, outcome.lost) == (fanout * outcome.sent, 0)
    assert outcome.sent > 0
    assert abs(outcome.changes / 2 - outcome.sent / 100) < 1


def test_publishing_to_nobody_counts_only_what_the_server_has_read(make_run):
    read = []

    def slow(payload):
        threading.Event().wait(0.001)
        read.append(number_of(payload))
        return []

    counts = []
    with faulty(make_run(fanout=0, window=16), slow) as (load, _):
        outcome = measure(load, 50, lambda: counts.append(len(read)))
    assert counts[-1] == outcome.sent > 0


@pytest.mark.nats_server
def test_messages_that_are_never_confirmed_fail_the_run(make_run, nats_server):
    run = make_run(fanout=0, window=16, drain_ms=20)
    with TcpTransport((nats_server.host, nats_server.port), run).connected() as clients:
        nats_server.process.send_signal(signal.SIGSTOP)
        os.waitpid(nats_server.process.pid, os.WUNTRACED)
        with pytest.raises(RunError, match="confirmed only 0 of"):
            measure(Load(clients, run.workload), 20)


@pytest.mark.nats_server
def test_a_frozen_server_shows_in_every_message_that_was_due_meanwhile(make_run, nats_server):
    thaw = threading.Timer(0.3, nats_server.process.send_signal, [signal.SIGCONT])
    readings = []

    def freeze_at_the_start():
        if not readings:
            nats_server.process.send_signal(signal.SIGSTOP)
            thaw.start()
        readings.append(None)

    run = make_run(rate=1000)
    with TcpTransport((nats_server.host, nats_server.port), run).connected() as clients:
        outcome = measure(Load(clients, run.workload), 400, freeze_at_the_start)
    assert (outcome.sent, outcome.lost) == (400, 0)
    # A closed loop would have seen one slow message. Here about 200 waited 100 ms or more.
    assert sum(count for value_ns, count in outcome.latency if value_ns >= 100 * MS) >= 100


@pytest.mark.nats_server
def test_a_closed_loop_hides_a_freeze_of_200_ms_until_it_is_corrected(make_run, nats_server):
    signals = [
        threading.Timer(at_s, nats_server.process.send_signal, [number])
        for at_s, number in [(0.3, signal.SIGSTOP), (0.5, signal.SIGCONT)]
    ]
    run = make_run(kind="closed_loop", rate=1000)
    with TcpTransport((nats_server.host, nats_server.port), run).connected() as clients:
        for timer in signals:
            timer.start()
        outcome = measure(Load(clients, run.workload), 1000)
    assert outcome.lost == 0
    assert outcome.sent == sum(count for _, count in outcome.latency) <= 850
    assert percentile(outcome.latency, 95) < 100 * MS < percentile(outcome.corrected, 95)
    assert outcome.latency[-1] == outcome.corrected[-1]


def test_a_closed_loop_adds_a_sample_for_each_interval_missed(make_run):
    def fault(payload):
        time.sleep(0.03 * (number_of(payload) == 5))
        return [payload]

    run = make_run(kind="closed_loop", rate=500, raw_samples=True)
    with faulty(run, fault) as (load, _):
        load.start_recording()
        outcome = measure(load, 300)
    expected = Histogram()
    with contextlib.closing(outcome):
        outcome.samples[0].seek(0)
        for _, value_ns, _ in struct.iter_unpack("3q", outcome.samples[0].read()):
            for each in value_ns, *range(value_ns - 2 * MS, 2 * MS - 1, -2 * MS):
                expected.record(each)
    assert outcome.corrected == expected.buckets()
    assert sum(count for _, count in outcome.corrected) >= outcome.received + 14


def test_a_closed_loop_that_loses_a_message_fails_and_hides_no_stall(make_run):
    run = make_run(kind="closed_loop", rate=500, drain_ms=50)
    with faulty(run, lambda _: []) as (load, _), pytest.raises(RunError, match="did not come back"):
        measure(load, 5000)


def test_the_window_counts_messages_that_others_have_overtaken(make_run):
    run = make_run(window=8, queue_members=1, drain_ms=10)
    with faulty(run, lambda payload: [payload] * (number_of(payload) % 2)) as (load, _):
        outcome = measure(load, 100)
    assert outcome.sent <= 17 * 6  # It writes the missing ones off only every 20 ms.


def test_a_round_trip_awaits_nothing_once_every_reply_has_come(make_run):
    run = make_run(kind="round_trip", rate=1000, drain_ms=2000)
    with DirectTransport(("", 0), run).connected() as clients:
        load = Load(clients, run.workload)
        outcome = measure(load, 50)
        assert clients.requests.received == outcome.received == outcome.sent == 50
        assert load.drain(MS) is None


def test_memory_does_not_grow_with_the_length_of_a_run(make_run):
    def resident_bytes():
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE

    run = make_run("memory", rate=2_000_000, raw_samples=True)
    with DirectTransport(("", 0), run).connected() as clients:
        load = Load(clients, run.workload)
        load.start_recording()
        readings = []
        load.phase(1000 * MS, lambda: readings.append(resident_bytes()))
    with contextlib.closing(load.outcome()) as outcome:
        assert outcome.samples[0].seek(0, os.SEEK_END) == 24 * outcome.sent == 48_000_000
    assert readings[-1] - readings[0] < 16_000_000  # A busy process wobbles by megabytes.


@pytest.mark.nats_server
def test_a_server_that_stops_reading_fails_the_run_and_is_named(make_run, nats_server):
    run = make_run(rate=1000, payload_bytes=1 << 20)
    with TcpTransport((nats_server.host, nats_server.port), run).connected() as clients:
        nats_server.process.send_signal(signal.SIGSTOP)
        with pytest.raises(RunError, match="the broker cannot keep this rate"):
            measure(Load(clients, run.workload), 100)
