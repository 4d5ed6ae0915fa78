"""Background subscriptions and the timing of new ones, against a fake broker."""

import contextlib
import json
import socketserver
import threading
import time
from collections import Counter
from dataclasses import replace

import pytest

from subduct.frame import Frame, Kind
from subduct_experiments.drivers.driver import ServerLocation
from subduct_experiments.drivers.subduct import SubductDriver
from subduct_experiments.errors import RunError
from subduct_experiments.generator.pacing.background import Background, background_interest
from subduct_experiments.generator.pacing.load import Load
from subduct_experiments.generator.pacing.time_to_kernel import PROBE_GAP_NS, SubscriptionTimer
from subduct_experiments.generator.transports.nats import DatagramTransport

MS = 10**6
FROM_KERNEL, FROM_USERSPACE, DROPPED = 0x0100, 0, None


class Stream(socketserver.StreamRequestHandler):
    def handle(self):
        broker = self.server.broker
        broker.streams.append(self)
        publisher = len(broker.streams)
        info = {
            "subduct_datagram": {"port": broker.udp.server_address[1]},
            "subduct_session": {"publisher": publisher, "secret": "00" * 12, "max_frame": 1472},
        }
        self.wfile.write(b"INFO %b\r\n" % json.dumps(info).encode())
        with contextlib.suppress(ConnectionError):
            for line in self.rfile:
                operation, *words = line.split()
                broker.operations[operation] += 1
                if operation == b"PING":
                    self.wfile.write(b"PONG\r\n")
                elif operation == b"SUB":
                    broker.subjects[publisher, int(words[1])] = words[0]
                    broker.routes[words[0]] = publisher, int(words[1]), time.monotonic_ns()
                elif operation == b"UNSUB":
                    del broker.subjects[publisher, int(words[0])]


class Frames(socketserver.BaseRequestHandler):
    def handle(self):
        broker, frame, udp = self.server.broker, Frame.decode(self.request[0]), self.request[1]
        if frame.kind != Kind.PUB:
            broker.addresses[frame.publisher] = self.client_address
            udp.sendto(Frame(Kind(frame.kind + 1)).encode(), self.client_address)
            return
        wildcard = frame.subject.rpartition(b".")[0] + b".*"
        if route := broker.routes.get(frame.subject) or broker.routes.get(wildcard):
            publisher, sid, since_ns = route
            if (
                adjustment := broker.adjustment_for(sid, time.monotonic_ns() - since_ns)
            ) is not DROPPED:
                broker.adjustments[adjustment] += 1
                key = adjustment.to_bytes(4, "little") + sid.to_bytes(8, "little")
                answer = frame._replace(kind=Kind.MSG, key=key)
                udp.sendto(answer.encode(), broker.addresses[publisher])


class Broker:
    """`adjustment_for` gives each delivery's checksum adjustment, from its sid and its age."""

    def __init__(self, stack):
        self.adjustment_for = lambda sid, age_ns: FROM_USERSPACE
        self.streams, self.subjects, self.routes, self.addresses = [], {}, {}, {}
        self.operations, self.adjustments = Counter(), Counter()
        tcp = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Stream)
        self.udp, self.address = (
            socketserver.UDPServer(("127.0.0.1", 0), Frames),
            tcp.server_address,
        )
        for server in tcp, self.udp:
            stack.enter_context(server).broker = self
            threading.Thread(target=server.serve_forever, args=[0.01]).start()
            stack.callback(server.shutdown)


@pytest.fixture
def broker():
    with contextlib.ExitStack() as stack:
        yield Broker(stack)


@contextlib.contextmanager
def loaded(broker, run):
    with (
        background_interest(broker.address, run) as background,
        DatagramTransport(broker.address, run).connected() as clients,
    ):
        yield Load(clients, run.workload, background), background


def probe(broker, run, duration_ms):
    workload = replace(run.workload, kind="time_to_kernel")
    with contextlib.ExitStack() as stack:
        timer = SubscriptionTimer(stack, broker.address, workload, Background())
        timer.phase(duration_ms * MS, lambda: None)
        return timer.outcome()


def test_idle_subscriptions_are_all_in_place_on_distinct_other_subjects(broker, make_run):
    run = make_run("datagram", idle_subscriptions=12_345)
    with background_interest(broker.address, run) as background:
        subjects = set(broker.subjects.values())
    assert len(subjects) == background.subscriptions == 12_345
    assert run.workload.subject not in subjects


@pytest.mark.parametrize("pace", [{"rate": 500}, {"window": 4}], ids=["fixed_rate", "flat_out"])
def test_the_changes_that_are_recorded_are_those_that_the_broker_read(broker, make_run, pace):
    run = make_run("datagram", change_rate=1000, **pace)
    with loaded(broker, run) as (load, background):
        before, held = broker.operations.copy(), set(broker.routes)
        load.phase(200 * MS, lambda: None)
        background.churn.confirm()
    made, outcome = broker.operations - before, load.outcome()
    assert 0 < outcome.changes == made[b"SUB"] + made[b"UNSUB"] <= outcome.duration_ns / MS + 2
    assert made[b"SUB"] - made[b"UNSUB"] in (0, 1)
    fresh, parent = set(broker.routes) - held, run.workload.subject.rpartition(b".")[0]
    assert len(fresh) == made[b"SUB"]
    assert {subject.rpartition(b".")[0] == parent for subject in fresh} == {True, False}


def test_an_error_about_a_change_fails_the_run(broker, make_run):
    with loaded(broker, make_run("datagram", change_rate=1000, rate=500)) as (load, background):
        broker.streams[0].wfile.write(b"-ERR 'Maximum Subscriptions Exceeded'\r\n")
        with pytest.raises(RunError, match="Maximum Subscriptions"):
            load.phase(50 * MS, lambda: None)
            background.churn.confirm()


def test_a_delivery_to_an_idle_subscription_fails_the_run(broker, make_run):
    with (
        pytest.raises(RunError, match="to a background subscription"),
        background_interest(broker.address, make_run("datagram", idle_subscriptions=1)),
    ):
        stray = Frame(Kind.MSG, subject=b"bench.steady", payloads=[b"x"])
        broker.udp.socket.sendto(stray.encode(), broker.addresses[1])


@pytest.mark.parametrize(("shape", "early"), [("literal", FROM_USERSPACE), ("inbox", DROPPED)])
def test_a_subscription_is_timed_until_the_kernel_answers(broker, make_run, shape, early):
    broker.adjustment_for = lambda sid, age_ns: FROM_KERNEL if age_ns >= 30 * MS else early
    outcome = probe(broker, make_run("datagram", rate=100, shape=shape), 100)
    assert sum(count for _, count in outcome.latency) == outcome.sent == len(broker.routes) == 10
    assert min(outcome.latency)[0] >= 30 * MS
    assert 10 <= outcome.seen_from_kernel <= broker.adjustments[FROM_KERNEL]
    assert outcome.probes <= outcome.duration_ns / PROBE_GAP_NS + outcome.sent + 1
    assert {subject.endswith(b".*") for subject in broker.routes} == {shape == "inbox"}


def test_a_slow_subscription_does_not_hold_back_the_later_ones(broker, make_run):
    broker.adjustment_for = lambda sid, age_ns: FROM_KERNEL if len(broker.routes) == 10 else DROPPED
    assert probe(broker, make_run("datagram", rate=200, shape="literal"), 50).sent == 10


def test_a_subscription_that_never_goes_live_fails_the_run(broker, make_run):
    broker.adjustment_for = lambda sid, age_ns: FROM_USERSPACE if sid == 1 else FROM_KERNEL
    with pytest.raises(RunError, match=r"bench\.new1 was not live in the kernel after 0\.3 s"):
        probe(broker, make_run("datagram", rate=100, shape="literal", drain_ms=300), 30)


@pytest.mark.parametrize(
    ("settled", "message_part"), [(True, "has 99 entries for 100 subjects"), (False, "not written")]
)
def test_a_table_that_lacks_subscriptions_fails_the_run(
    monkeypatch, tmp_path, settled, message_part
):
    status = {"mode": "tc", "settled": settled, "table": {"entries": 99}}
    monkeypatch.setattr("subduct.control.Control.status", lambda _: status)
    with pytest.raises(RunError, match=message_part):
        SubductDriver(None, ServerLocation("127.0.0.1", 0, None, tmp_path)).settle(100, 0.01)
