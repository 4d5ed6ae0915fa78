"""UNSUB counts in the kernel, as clients see them."""

import json
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.configured import reload
from harness.waiting import eventually
from harness.wire import DatagramWire, Wire
from subduct.frame import Kind

pytestmark = pytest.mark.kernel

HEADERS, RELIABLE, REPAIR = 1, 2, 4


def subscriptions(shared):
    return shared.control.status()["subscriptions"]


@pytest.mark.parametrize("mode", ["xdp", "tc"])
def test_the_kernel_serves_a_count_to_its_end_while_the_daemon_is_frozen(shared, dial, mode):
    publisher, subscriber = dial(), dial()
    shared.control.set_offload(mode)
    subscriber.ask(b"SUB a 1\r\n")
    assert shared.kernel_deliveries(publisher, b"a", b"1", b"2") == 2
    subscriber.ask(b"UNSUB 1 5\r\n")
    with shared.frozen():
        for payloads in [b"3", b"4"], [b"5"], [b"6"]:
            publisher.publish(b"a", *payloads)
        assert subscriber.arrivals() == [b"1", b"2", b"3", b"4", b"5"]
    eventually(lambda: subscriptions(shared) == 0)
    assert publisher.frames() == subscriber.frames() == []


def test_userspace_cuts_a_frame_that_has_more_than_the_count_leaves(shared, dial):
    publisher, subscriber = dial(), dial()
    subscriber.ask(b"SUB a 1\r\nUNSUB 1 3\r\n")
    assert shared.kernel_deliveries(publisher, b"a", b"1") == 1
    assert shared.kernel_deliveries(publisher, b"a", b"2", b"3", b"4") == 0
    assert [payload for *_, payload in subscriber.messages()] == [b"1", b"2", b"3"]
    assert subscriptions(shared) == 0


@pytest.mark.parametrize("sids", [[1] * 300, range(300)], ids=["one sid", "new sids"])
def test_an_older_clients_requests_stay_in_the_kernel_and_within_its_limit(shared, dial, sids):
    assert reload(shared.daemon, shared.file, {"max_subscriptions": 1}) is None
    service, caller = dial(), dial()
    service.ask(b"SUB time 1\r\n")
    before = shared.settle()["kernel_deliveries"]
    for number, sid in enumerate(sids):
        assert caller.ask(b"SUB box.%d %d\r\nUNSUB %d 1\r\n" % (number, sid, sid)) == b""
        caller.publish(b"time", b"?", reply=b"box.%d" % number)
        reply = service.receive().reply
        service.publish(reply, b"noon")
        service.publish(reply, b"again")
        assert caller.receive().payloads == [b"noon"]
    assert service.frames() == caller.frames() == []
    assert shared.settle()["kernel_deliveries"] - before >= 2 * len(sids) - 3
    assert reload(shared.daemon, shared.file, {}) is None


def test_a_count_that_is_used_up_cannot_be_raised_and_responds_to_nobody(shared, dial):
    publisher, subscriber = dial(), dial()
    callers = [dial(Wire, headers=True, no_responders=True) for _ in range(2)]  # on each worker
    for caller in callers * 10:
        subscriber.ask(b"SUB a 1\r\nUNSUB 1 1\r\n")
        publisher.publish(b"a", b"first")
        assert subscriber.receive().payloads == [b"first"]
        assert b"NATS/1.0 503" in caller.ask(b"SUB box 1\r\nPUB a box 0\r\n\r\nUNSUB 1\r\n")
        subscriber.ask(b"UNSUB 1 2\r\n")
        publisher.publish(b"a", b"second")
        assert publisher.frames() == subscriber.frames() == []


def test_a_count_stays_used_up_for_other_workers_while_its_own_ends_it(shared, dial):
    publisher, subscriber = dial(), dial()
    callers = [dial(Wire, headers=True, no_responders=True) for _ in range(2)]  # on each worker
    for caller in callers:
        caller.ask(b"SUB box 1\r\n")
    for caller in callers * 300:
        subscriber.ask(b"SUB a 1\r\nUNSUB 1 1\r\n")
        publisher.publish(b"a", b"first")
        assert subscriber.receive().payloads == [b"first"]
        caller.sock.sendall(b"PUB a box 0\r\n\r\n" * 1000)
        subscriber.ask(b"UNSUB 1\r\n")
        assert caller.ask(b"").count(b"NATS/1.0 503") == 1000


def send_reliable(publisher, number, flags):
    token = json.loads(publisher.greeting.removeprefix(b"INFO "))["subduct_session"]["token"]
    fields = struct.pack("<Q6I", number, 0, 0, 0, 0, token, 0)
    trailer = fields + struct.pack("<H", -int.from_bytes(fields, "little") % 0xFFFF)
    frame = publisher.frame(Kind.PUB, number, b"a", b"", [b"%d" % number])
    publisher.udp.send(frame._replace(flags=flags, trailer=trailer).encode())


def test_userspace_sends_no_repair_beyond_a_count_that_the_kernel_used_up(shared, dial):
    """XDP leaves repairs to the worker, which has yet to hear that the count is used up."""
    options = {"headers": True, "subduct_features": HEADERS | RELIABLE}
    publisher, subscriber = dial(DatagramWire, **options), dial(DatagramWire, **options)
    shared.control.set_offload("xdp")
    for number in range(1, 20, 2):
        subscriber.ask(b"SUB a 1\r\nUNSUB 1 1\r\n")
        shared.settle()
        with shared.frozen():
            send_reliable(publisher, number, RELIABLE)
            assert subscriber.receive().payloads == [b"%d" % number]
            send_reliable(publisher, number + 1, RELIABLE | REPAIR)
        publisher.frames()
        assert subscriber.frames() == []


def test_more_counts_than_the_kernel_can_report_all_end(shared, dial):
    publisher, subscriber = dial(), dial()
    subscriber.ask(b"".join(b"SUB s.%d %d\r\nUNSUB %d 1\r\n" % (n, n, n) for n in range(15_000)))
    shared.settle()
    with shared.frozen():
        for sid in range(15_000):
            publisher.publish(b"s.%d" % sid, b"x")
            assert subscriber.receive().sid == sid
    eventually(lambda: subscriptions(shared) == 0)


@pytest.mark.parametrize("queue", [b"", b"q"])
def test_a_count_is_exact_when_both_legs_race_for_it(shared, dial, queue):
    subscriber, sender, streams = dial(), dial(), [dial(Wire), dial(Wire)]
    with ThreadPoolExecutor() as pool:
        for sid in range(1, 100):
            subscriber.ask(b"SUB a %b %d\r\nUNSUB %d 25\r\n" % (queue, sid, sid))
            asking = [pool.submit(each.ask, b"PUB a 1\r\nx\r\n" * 10) for each in streams]
            for _ in range(10):
                sender.publish(b"a", b"x", b"x")
            assert [*(each.result() for each in asking), sender.frames()] == [b"", b"", []]
            assert [to for to, *_ in subscriber.messages()] == [sid] * 25
