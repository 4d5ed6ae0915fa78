"""The client without asyncio."""

import inspect
import logging
import math
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import subduct.client
from client.brokers import configured
from harness.waiting import eventually
from subduct.client import (
    ClosedError,
    ConnectError,
    InvalidError,
    LostError,
    NoRespondersError,
    TimedOutError,
    blocking,
)
from subduct.client.blocking import background
from subduct.client.connection.stream import Stream
from subduct.client.protocol import pending

NUMBERS = [b"%d" % number for number in range(3000)]


@pytest.fixture
def dial(shared_endpoint):
    clients = []

    def dial(**options):
        datagram = shared_endpoint.datagram and "required"
        clients.append(blocking.connect(shared_endpoint.url, datagram=datagram, **options))
        return clients[-1]

    yield dial
    for client in clients:
        client.close()


def echo(client):
    requests = client.subscribe("ask", confirm=True)
    thread = threading.Thread(target=lambda: [each.respond(each.data) for each in requests])
    thread.start()
    return thread


def run_script(broker, script):
    """Returns the words that it prints. It starts with a `client` and a `subscription`."""
    start = f"""
import os, signal, sys, threading
from subduct.client import ClosedError, blocking
url = {broker.url!r}
client = blocking.connect(url, datagram="required")
subscription = client.subscribe("a", confirm=True)
"""
    command = [sys.executable, "-c", start + script]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=30, check=False)
    assert (ended.returncode, ended.stderr) == (0, "")
    return ended.stdout.split()


@pytest.mark.parametrize("name", ["connect", "Client", "Subscription"])
def test_the_calls_and_their_arguments_are_those_of_the_asyncio_client(name):
    def parameters(call):
        listed = inspect.signature(call).parameters.values()
        return [(each.name, each.kind, each.default) for each in listed if each.name != "spin"]

    theirs, ours = getattr(subduct.client, name), getattr(blocking, name)
    if name == "connect":
        assert parameters(ours) == parameters(theirs)
    for member in {each for each in dir(theirs) if each[0] != "_"} - {"open"}:
        if callable(call := getattr(ours, member)):
            assert parameters(call) == parameters(getattr(theirs, member))


@pytest.mark.parametrize("spin", [False, True])
def test_messages_come_in_order_one_by_one_or_in_batches(dial, spin):
    publisher, reader = dial(), dial(spin=spin)
    subscription = reader.subscribe("a", max_messages=2 * len(NUMBERS), confirm=True)
    for payload in NUMBERS:
        publisher.publish("a", payload)
    publisher.publish_many("a", iter(NUMBERS))
    heard = []
    while len(heard) < len(NUMBERS):
        batch = subscription.next_batch(min(700, len(NUMBERS) - len(heard)), 10)
        assert 1 <= len(batch) <= 700
        heard += batch
    assert [each.data for each in heard] == [each.data for each in subscription] == NUMBERS
    with pytest.raises(ClosedError):
        subscription.next_batch()


def test_threads_share_a_client(dial):
    client, responder = dial(), dial()
    thread = echo(responder)
    with ThreadPoolExecutor(8) as pool:
        replies = pool.map(lambda payload: client.request("ask", payload, 20).data, NUMBERS[:1000])
        assert list(replies) == NUMBERS[:1000]
    assert [each.data for each in client.survey("ask", b"x", 20, max_messages=1)] == [b"x"]
    responder.close()
    thread.join(10)
    assert not thread.is_alive()


def test_a_request_and_its_reply_need_no_other_thread(dial, monkeypatch):
    client, responder = dial(), dial()
    echo(responder)
    client.request("ask")
    client.flush()
    monkeypatch.setattr(background.Background, "call", None)
    monkeypatch.setattr(background.Background, "_tick", lambda self: None)
    assert [client.request("ask", each).data for each in NUMBERS[:50]] == NUMBERS[:50]
    monkeypatch.undo()


def test_errors_are_those_of_the_asyncio_client(dial):
    client = dial()
    subscription = client.subscribe("quiet")
    for call, error in [
        (lambda: client.request("nobody"), NoRespondersError),
        (lambda: client.request("quiet", timeout=0.01), TimedOutError),
        (lambda: client.publish("a.*"), InvalidError),
        (lambda: client.subscribe("a b"), InvalidError),
        (lambda: subscription.next_batch(0), InvalidError),
        (lambda: client.subscribe("other").next(0.01), TimedOutError),
        (lambda: blocking.connect("127.0.0.1:1"), ConnectError),
    ]:
        with pytest.raises(error):
            call()
    client.close()
    for call in client.flush, lambda: client.publish("a"), lambda: client.request("a"):
        with pytest.raises(ClosedError):
            call()
    assert len(list(subscription)) == 1 and client.leg is None
    subscription.drain()


@pytest.mark.usefixtures("long_bursts")
def test_a_burst_leaves_though_the_application_calls_nothing_more(dial):
    publisher, subscription = dial(), dial().subscribe("a", confirm=True)
    for _ in range(2):  # The background thread watches at first, and then only ticks.
        for payload in NUMBERS[:5]:
            publisher.publish("a", payload)
        assert [subscription.next(10).data for _ in range(5)] == NUMBERS[:5]
        with pytest.raises(NoRespondersError):
            publisher.request("nobody")


@pytest.mark.parametrize("is_busy", [False, True])
def test_it_stays_connected_while_the_application_does_other_things(is_busy):
    with (
        configured("subduct", 'ping_interval: "100ms"\nping_max: 3') as daemon,
        blocking.connect(daemon.url, reconnect=0) as client,
    ):
        subscription, end = client.subscribe("a"), time.monotonic() + 1
        while time.monotonic() < end:
            time.sleep(0 if is_busy else 0.1)
        client.publish("a", b"still here")
        assert subscription.next(10).data == b"still here"


def test_it_reconnects_while_a_thread_waits(broker, restart):
    with blocking.connect(broker.url, datagram="required") as client, ThreadPoolExecutor() as pool:
        waiting = pool.submit(client.subscribe("a", confirm=True).next, 30)
        broker.process.kill()
        with blocking.connect(restart(broker).url) as other:
            eventually(lambda: other.publish("a", b"again") or waiting.done())
        assert waiting.result().data == b"again"


def test_a_reader_slows_its_publisher_down_rather_than_drop(dial, monkeypatch):
    monkeypatch.setattr(pending, "MAX_PENDING_BYTES", 8 << 20)
    subscription, publisher = dial().subscribe("a", confirm=True), dial()
    with ThreadPoolExecutor() as pool:
        pool.submit(publisher.publish_many, "a", [bytes(1000)] * 30_000)
        for _ in range(300):
            for _ in range(100):
                subscription.next(20)
            time.sleep(0.002)
    assert subscription.dropped == 0


async def test_it_works_inside_a_running_event_loop(dial):
    client = dial()
    subscription = client.subscribe("a")
    client.publish("a", b"x", headers={"A": "b"})
    assert subscription.next(10).headers == {"A": "b"}


def test_a_script_can_be_interrupted_and_its_last_messages_leave_at_exit(broker):
    script = f"""
from subduct.client import blocking
client = blocking.connect({broker.url!r}, datagram="required")
subscription = client.subscribe("never", confirm=True)
try:
    print(flush=True)
    subscription.next()
except KeyboardInterrupt:
    for number in range(10):
        client.publish("a", b"%d" % number)
"""
    with blocking.connect(broker.url) as client:
        subscription = client.subscribe("a", max_messages=10, confirm=True)
        with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as child:
            child.stdout.readline()
            child.send_signal(signal.SIGINT)
            assert child.wait(20) == 0
        assert [each.data for each in subscription] == NUMBERS[:10]


def test_a_closed_client_leaves_no_thread(broker):
    before = set(threading.enumerate())
    blocking.connect(broker.url, datagram="required").close()
    eventually(lambda: set(threading.enumerate()) <= before)


@pytest.mark.parametrize("timeout", [0, -1, math.nan, 0.01])
def test_a_wait_ends_after_any_timeout(dial, timeout):
    client = dial()
    subscription = client.subscribe("quiet")
    with pytest.raises(TimedOutError):
        subscription.next(timeout)
    with pytest.raises(TimedOutError):
        client.request("quiet", timeout=timeout)


def test_close_ends_the_waits_of_other_threads(dial):
    client = dial()
    quiet, asked = client.subscribe("quiet"), client.subscribe("mute")
    with ThreadPoolExecutor() as pool:
        waits = pool.submit(quiet.next), pool.submit(client.request, "mute", b"", math.inf)
        asked.next(10)
        client.close()
        assert all(isinstance(each.exception(10), ClosedError) for each in waits)


def test_a_thread_that_takes_the_lead_first_makes_the_calls_that_are_due():
    lock = threading.RLock()
    poller = background.Poller(lock, False)
    first, second = poller.new_waiter(), poller.new_waiter()

    def lead():
        with lock:
            poller.wait(first, 20)
            poller.call_soon(second.set_result, None)

    with ThreadPoolExecutor() as pool:
        pool.submit(lead)
        eventually(lambda: poller.has_leader)
        with lock:
            first.set_result(None)
            assert poller.wait(second, math.inf)
    poller.close()


def test_a_signal_handler_can_use_and_close_the_client_that_it_interrupts(broker):
    script = """
def handle(*_):
    other = client.subscribe("b", confirm=True)
    client.publish("b", b"heard")
    print(other.next().data.decode())
    client.publish("b")
    client.close()

signal.signal(signal.SIGALRM, handle)
signal.setitimer(signal.ITIMER_REAL, 0.1)
print(list(subscription))
"""
    assert run_script(broker, script) == ["heard", "[]"]


def test_an_interrupt_in_the_handling_of_input_is_reported_and_survived(broker, monkeypatch):
    def on_operation(stream, event):
        if threading.current_thread() is threading.main_thread():
            raise KeyboardInterrupt
        handle(stream, event)

    handle = Stream.on_operation
    monkeypatch.setattr(Stream, "on_operation", on_operation)
    with blocking.connect(broker.url) as client:
        subscription = client.subscribe("a", confirm=True)
        with pytest.raises(KeyboardInterrupt), client._lock:
            client._inner._reconnector.latest.stream.ping()
            while True:
                client._poller.take_turn()
        client.flush()
        with pytest.raises(LostError, match="KeyboardInterrupt"):
            subscription.check()


def test_waking_a_task_runs_no_python_that_a_signal_could_interrupt():
    thread, calls, woken = background.Background(spins=False), [], threading.Event()
    with thread.lock:
        future = thread._loop.create_future()
        future.add_done_callback(lambda _: woken.set())
        sys.setprofile(lambda frame, event, _: calls.append(event))
        future.set_result(None)
        sys.setprofile(None)
    assert woken.wait(10) and "call" not in calls
    thread.stop()


def test_the_child_of_a_fork_leaves_the_client_to_its_parent(broker):
    script = """
if not (child := os.fork()):
    signal.alarm(20)
    for call in lambda: client.publish("a"), lambda: client.request("a"), subscription.next:
        try:
            call()
        except ClosedError:
            print("closed")
    subscription.unsubscribe()
    blocking.connect(url).publish("a", b"child")
    sys.exit()
print(os.waitpid(child, 0)[1], subscription.next(10).data.decode())
"""
    assert run_script(broker, script) == ["closed"] * 3 + ["0", "child"]


def test_a_thread_can_connect_after_the_main_thread_has_ended(broker):
    script = """
def connect():
    threading.main_thread().join()
    print(blocking.connect(url).leg)

threading.Thread(target=connect).start()
"""
    assert run_script(broker, script) == ["stream"]


def test_a_log_handler_that_publishes_does_not_stop_the_reconnection(broker, restart, monkeypatch):
    class Publisher(logging.Handler):
        def emit(self, record):
            try:
                client.publish("log")
            except ClosedError:
                refused.set()

    refused = threading.Event()
    with blocking.connect(broker.url) as client:
        monkeypatch.setattr(logging.getLogger("subduct.client"), "handlers", [Publisher()])
        broker.process.kill()
        assert refused.wait(20)
        restart(broker)
        client.flush(20)
