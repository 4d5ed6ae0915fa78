"""Real clients, a real broker and its BPF programs, on a bridge that drops packets."""

import asyncio
import contextlib

import pytest

from harness.daemon import Daemon
from harness.network import Host
from harness.waiting import eventually
from harness.wire import DatagramWire
from subduct.client import Counts, LostError, blocking
from subduct.client.connection import udp
from subduct.client.datagram import history
from subduct.control import Control
from subduct_kernel.layout import MODES

pytestmark = pytest.mark.kernel

BROKER = "10.78.0.1"
RULE = "add rule bridge lossy forward meta l4proto udp numgen random mod 100 < {} drop"


class Bridge(contextlib.ExitStack):
    def __enter__(self):
        super().__enter__()
        self.switch, self.near, *self.far = (self.enter_context(Host()) for _ in range(4))
        self.switch.run("ip link add br0 up type bridge")
        for number, host in enumerate([self.near, *self.far], 1):
            host.wire_to(self.switch, ("eth0", f"10.78.0.{number}"), (f"port{number}",))
            self.switch.run(f"ip link set port{number} master br0")
        self.switch.run("nft add table bridge lossy")
        self.switch.run(
            "nft add chain bridge lossy forward { type filter hook forward priority 0 ; }"
        )
        flags = "--iface", "eth0", "--workers", "2"
        self.daemon = self.enter_context(
            Daemon.subduct(*flags, prefix=self.near.prefix, host=BROKER)
        )
        self.control = Control(self.daemon.control)
        return self

    def set_loss(self, percent):
        self.switch.run("nft flush chain bridge lossy forward")
        if percent:
            self.switch.run("nft " + RULE.format(percent))

    def settle(self):
        return eventually(lambda: (status := self.control.status())["settled"] and status, 120)


@pytest.fixture(scope="module")
def shared_bridge():
    with Bridge() as made:
        yield made


@pytest.fixture
def bridge(shared_bridge):
    shared_bridge.control.set_offload("full")
    yield shared_bridge
    shared_bridge.set_loss(0)


@pytest.fixture
def dial(bridge, connect_to):
    async def dial(host, datagram="required", **options):
        with [bridge.near, *bridge.far][host].entered():
            return await connect_to(bridge.daemon.url, datagram=datagram, **options)

    yield dial
    bridge.set_loss(0)


def numbered(count, size=1):
    return [b"%*d" % (size, number) for number in range(count)]


async def take(subscription, count):
    return [(await subscription.next(20)).data for _ in range(count)]


each_mode = pytest.mark.parametrize("mode", MODES)


@each_mode
@pytest.mark.parametrize("readers", ["one", "several", "mixed"])
async def test_every_message_comes_once_and_in_order(bridge, dial, mode, readers):
    bridge.control.set_offload(mode)
    clients = [await dial(2)]
    if readers != "one":
        clients += [await dial(1), await dial(2)]
    if readers == "mixed":
        clients += [await dial(2, datagram=False), await dial(0)]
    subscriptions = [await client.subscribe("s.*", confirm=True) for client in clients]
    publisher, payloads = await dial(1), numbered(3000, 300)
    before = bridge.settle()["kernel_deliveries"]
    bridge.set_loss(5)
    for number, payload in enumerate(payloads):
        await publisher.publish(f"s.{number // 10 % 3}", payload)
    for subscription in subscriptions:
        messages = [await subscription.next(20) for _ in payloads]
        for subject in range(3):
            assert [each.data for each in messages if each.subject == f"s.{subject}"] == [
                each for number, each in enumerate(payloads) if number // 10 % 3 == subject
            ]
    await publisher.flush(20)
    assert clients[0].counts.repaired and {each.counts.lost for each in clients} == {0}
    in_kernel = mode in ("tc", "full") or (mode, readers) == ("xdp", "one")
    assert (bridge.control.status()["kernel_deliveries"] - before > 2000) == in_kernel


@each_mode
async def test_requests_with_headers_are_all_answered(bridge, dial, mode):
    bridge.control.set_offload(mode)
    requester, responder = await dial(1), await dial(2)
    requests = await responder.subscribe("ask", confirm=True)

    async def respond():
        async for request in requests:
            await request.respond(request.data, headers=request.headers)

    responding = asyncio.create_task(respond())
    await requester.request("ask")
    before = bridge.settle()["kernel_deliveries"]
    bridge.set_loss(10)
    for payload in numbered(100):
        headers = {"traceparent": payload.decode()}
        reply = await requester.request("ask", payload, 20, headers=headers)
        assert (reply.data, reply.headers) == (payload, headers)
    responding.cancel()
    in_kernel = bridge.control.status()["kernel_deliveries"] - before
    assert (in_kernel > 100) == (mode in ("xdp", "tc", "full"))


@pytest.mark.parametrize("mode", ["off", "full"])
async def test_order_holds_across_sizes_legs_and_switches_of_mode(bridge, dial, mode):
    bridge.control.set_offload(mode)
    reader, publisher, local = await dial(2), await dial(1), await dial(0)
    subscription = await reader.subscribe("a", confirm=True)
    payloads = [
        each.ljust(10_000 if each.endswith(b"00") else 3000 * (b"7" in each))
        for each in numbered(600)
    ]
    bridge.set_loss(5)
    for sender in publisher, local:
        for number, payload in enumerate(payloads):
            await sender.publish("a", payload)
            if number == 300:
                bridge.control.set_offload("tc" if sender is publisher else mode)
        assert await take(subscription, len(payloads)) == payloads


async def test_frames_acks_and_repairs_flow_while_the_daemon_is_stopped(bridge, dial):
    publisher, *readers = await dial(1), await dial(2), await dial(2)
    subscriptions = [await each.subscribe("a", confirm=True) for each in readers]
    payloads = numbered(5000, 1000)
    bridge.settle()
    bridge.set_loss(2)
    with bridge.daemon.frozen():
        async with asyncio.timeout(60):
            await publisher.publish_many("nobody", payloads)
            await publisher.publish_many("a", payloads)
        for subscription in subscriptions:
            assert await take(subscription, len(payloads)) == payloads


@pytest.mark.parametrize("mode", ["off", "xdp", "full"])
async def test_a_client_without_features_gets_plain_frames(bridge, dial, mode):
    bridge.control.set_offload(mode)
    publisher = await dial(1)
    with (
        bridge.far[1].entered(),
        contextlib.closing(DatagramWire(bridge.daemon, host=BROKER)) as wire,
    ):
        wire.ask(b"SUB a 7\r\n")
        before = bridge.settle()["kernel_deliveries"]
        received = []
        for payload in numbered(3):
            await publisher.publish("a", payload)
            await publisher.flush()
            received.append(wire.receive())  # Or a late worker would put two in one frame.
        frames = [(each.sequence, each.flags, each.payloads) for each in received + wire.frames()]
    assert frames == [(number, 0, [each]) for number, each in enumerate(numbered(3), 1)]
    assert bridge.control.status()["kernel_deliveries"] - before == 3 * (mode != "off")


@pytest.mark.parametrize("mode", ["off", "full"])
@pytest.mark.parametrize("queue", [None, "q"])
async def test_small_socket_buffers_lose_nothing_flat_out(bridge, dial, monkeypatch, mode, queue):
    monkeypatch.setattr(udp, "RECEIVE_BUFFER_BYTES", 212_992)  # Linux's default limit.
    bridge.control.set_offload(mode)
    publisher, reader, payloads = await dial(1), await dial(2), numbered(20_000, 1000)
    subscription = await reader.subscribe("a", queue, confirm=True)
    bridge.settle()
    await publisher.publish_many("a", payloads)
    assert await take(subscription, len(payloads)) == payloads
    assert reader.counts == Counts()
    subscription.check()


def test_a_stuck_reader_is_told_how_many_it_missed(bridge, monkeypatch):
    monkeypatch.setattr(udp, "RECEIVE_BUFFER_BYTES", 212_992)
    monkeypatch.setattr(history, "MAX_FRAMES", 500)
    payloads = numbered(5000, 1000)
    with bridge.far[0].entered(), contextlib.ExitStack() as stack:
        publisher, healthy, stuck = (
            stack.enter_context(blocking.connect(bridge.daemon.url, datagram="required"))
            for _ in range(3)
        )
        kept_up, lagged = (each.subscribe("a", confirm=True) for each in (healthy, stuck))
        with stuck._lock:  # Its own thread can then do nothing either.
            publisher.publish_many("a", payloads)
            assert [kept_up.next(20).data for _ in payloads] == payloads
        heard = []
        while heard[-1:] != payloads[-1:]:
            heard.append(lagged.next(20).data)
        assert heard == sorted(set(heard))
        with pytest.raises(LostError, match=f"missed {len(payloads) - len(heard)} messages on 'a'"):
            lagged.check()
        kept_up.check()


async def test_a_path_that_drops_large_frames_is_given_up(
    bridge, dial, client_log, fast_udp_checks
):
    publisher = await dial(1, datagram=True)
    bridge.switch.run("nft add rule bridge lossy forward udp length > 1000 drop")
    await publisher.publish("a", bytes(1200))
    await client_log.until("Using TCP alone: .* check the path's MTU")
    assert client_log.count("The latest messages may be lost") == 1


def test_a_large_message_does_not_overtake_the_frames_that_a_stuck_reader_lacks(
    bridge, monkeypatch
):
    monkeypatch.setattr(udp, "RECEIVE_BUFFER_BYTES", 212_992)
    payloads = [*numbered(1000, 1000), bytes(10_000), b"last"]
    with bridge.far[0].entered(), contextlib.ExitStack() as stack:
        publisher, stuck = (
            stack.enter_context(blocking.connect(bridge.daemon.url, datagram="required"))
            for _ in range(2)
        )
        subscription = stuck.subscribe("a", confirm=True)
        with stuck._lock:
            publisher.publish_many("a", payloads)
            publisher.flush()
        assert [subscription.next(20).data for _ in payloads] == payloads
