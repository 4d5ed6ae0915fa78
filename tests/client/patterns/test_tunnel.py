"""Tunnels and pairs."""

import asyncio
import itertools
import random

import pytest

from harness.nats_py import settle
from subduct.client import ClosedError, InvalidError, NoRespondersError, TimedOutError
from subduct.client.patterns import ServiceError, TunnelError, open_tunnel, pair, serve
from subduct.client.patterns import tunnel as tunnel_module

WINDOW = 1 << 20


async def echo(tunnel):
    async for payload in tunnel:
        await tunnel.send(payload)


async def read_all(tunnel):
    return [payload async for payload in tunnel]


async def both_ends(first, second):
    return await asyncio.gather(pair(first, "a", 30), pair(second, "a", 30))


async def assert_echoes(tunnel, payloads):
    reading = asyncio.ensure_future(read_all(tunnel))
    for payload in payloads:
        await tunnel.send(payload)
    await tunnel.finish()
    assert await reading == payloads


class StockEnd:
    """A tunnel's opener in nats-py, written from the manual."""

    def __init__(self, stock):
        self.stock, self.subject = stock, stock.new_inbox()

    async def open(self, address):
        self.messages = await self.stock.subscribe(self.subject)
        headers = {"Subduct-Tunnel": f"open 0 0 {WINDOW}"}
        answer = await self.stock.request(address, timeout=10, headers=headers)
        assert answer.headers == {"Subduct-Tunnel": f"accept 0 0 {WINDOW}"}
        self.peer = answer.data.decode()
        await self.send("ack", 0)
        return self

    async def send(self, kind, sent, payload=b"", received=0):
        headers = {"Subduct-Tunnel": f"{kind} {sent} {received} {WINDOW}"}
        await self.stock.publish(self.peer, payload, self.subject, headers)

    async def receive(self):
        while True:
            message = await self.messages.next_msg(10)
            kind, sent, received, _ = message.headers["Subduct-Tunnel"].split()
            if kind != "ack":
                return kind, int(sent), int(received), message.data


@pytest.fixture
async def tunnel_ends(new_client, stock):
    """Our end of a tunnel, and nats-py's."""
    hellos = await stock.subscribe("a")
    pairing = asyncio.ensure_future(pair(await new_client(), "a", 30))
    theirs = await StockEnd(stock).open((await hellos.next_msg(10)).data.decode())
    return await pairing, theirs


async def test_messages_of_every_size_come_back_in_order_through_many_windows(new_client):
    client, sizes = await new_client(), random.Random(1).choices([0, 1, 1400, 9000, 70_000], k=200)
    payloads = [random.randbytes(size) for size in [*sizes, client.max_payload - 256]]
    await serve(await new_client(), "a", on_tunnel=echo)
    async with await open_tunnel(client, "a") as tunnel:
        with pytest.raises(InvalidError, match="over the tunnel's limit"):
            await tunnel.send(bytes(client.max_payload - 255))
        await assert_echoes(tunnel, payloads)
        with pytest.raises(ClosedError):
            await tunnel.send(b"after the end")


async def test_a_tunnel_stays_with_one_member(new_client):
    client = await new_client()
    for number in range(2):

        async def sign(tunnel, name=b"%d" % number):
            async for _ in tunnel:
                await tunnel.send(name)

        await serve(await new_client(), "a", on_tunnel=sign)
    async with await open_tunnel(client, "a") as tunnel:
        for _ in range(40):
            await tunnel.send(b"")
        await tunnel.finish()
        assert await read_all(tunnel) in ([b"0"] * 40, [b"1"] * 40)


async def test_a_network_that_loses_every_frame_does_not_touch_a_tunnel(relay, broker, connect_to):
    await serve(await connect_to(broker.url, datagram="required"), "a", on_tunnel=echo)
    client = await connect_to(relay.url, datagram="required")
    relay.loses = lambda frame: frame.payloads
    async with await open_tunnel(client, "a") as tunnel:
        await assert_echoes(tunnel, [b"%d" % number for number in range(100)])


async def test_a_sender_waits_for_its_reader_and_a_cancelled_send_sends_nothing(new_client):
    near, far = await both_ends(await new_client(), await new_client())
    quarter = bytes(WINDOW // 4)
    async with near, far:
        for _ in range(4):
            await near.send(quarter)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(near.send(b"cancelled"), 0.05)
        reading = asyncio.ensure_future(read_all(far))
        await near.send(b"last")
        await near.close()
        assert await reading == [quarter] * 4 + [b"last"]
        with pytest.raises(ClosedError, match="the peer has closed it"):
            await far.send(b"")


async def test_nats_py_holds_a_tunnel_and_strangers_are_ignored(tunnel_ends, stock):
    ours, theirs = tunnel_ends
    reset = {"Subduct-Tunnel": "reset 0 0 0"}
    await stock.publish(theirs.peer, b"junk", "stranger", reset)
    await stock.publish(theirs.peer, b"junk", theirs.subject, {"Subduct-Tunnel": "data -1 x"})
    await stock.publish(theirs.peer, b"junk")
    await theirs.send("data", 258, b"hi")
    assert await anext(ours) == b"hi"
    await ours.send(b"bye")
    assert await theirs.receive() == ("data", 259, 258, b"bye")
    await theirs.send("close", 258, received=259)
    assert await theirs.receive() == ("close", 259, 258, b"")
    assert await read_all(ours) == []
    await ours.close()


@pytest.mark.parametrize("shared_endpoint", ["stream"], indirect=True)
@pytest.mark.parametrize(
    ("kind", "sent", "complaint"),
    [
        ("data", 768, "gap"),
        ("ack", 512, "gap"),
        ("close", 512, "gap"),
        ("data", 256, "out of turn"),
    ],
)
async def test_a_gap_is_an_error_after_what_came_before_it(tunnel_ends, kind, sent, complaint):
    ours, theirs = tunnel_ends
    await theirs.send("data", 256)
    await theirs.send(kind, sent)
    kind, _, _, reason = await theirs.receive()
    assert kind == "reset" and complaint in reason.decode()
    assert await anext(ours) == b""
    for attempt in anext(ours), ours.send(b""), ours.finish(), ours.close():
        with pytest.raises(TunnelError, match=complaint):
            await attempt


async def test_a_peer_cannot_fill_memory_by_ignoring_the_window(tunnel_ends):
    _, theirs = tunnel_ends
    for number in 1, 2, 3:
        await theirs.send("data", number * WINDOW // 2, bytes(WINDOW // 2 - 256))
    assert b"more than its window" in (await theirs.receive())[3]


async def test_close_raises_if_the_peer_did_not_get_everything(tunnel_ends):
    ours, theirs = tunnel_ends
    await ours.send(b"lost")
    await theirs.send("close", 0, received=0)
    with pytest.raises(TunnelError, match="before all that was sent had arrived"):
        await ours.close()


@pytest.mark.parametrize("shared_endpoint", ["stream"], indirect=True)
async def test_a_silent_peer_is_an_error_but_gets_heartbeats_first(tunnel_ends, monkeypatch):
    ours, theirs = tunnel_ends
    monkeypatch.setattr(tunnel_module, "HEARTBEAT_S", 0.01)
    await ours.send(b"")
    await theirs.receive()
    for _ in range(3):
        assert (await theirs.messages.next_msg(10)).headers["Subduct-Tunnel"].startswith("ack 256")
    monkeypatch.setattr(tunnel_module, "IDLE_TIMEOUT_S", 0.05)
    await theirs.send("ack", 0)
    with pytest.raises(TunnelError, match="has not answered"):
        await anext(ours)


async def test_a_dead_peer_wakes_a_reader_and_a_blocked_sender(new_client, monkeypatch):
    monkeypatch.setattr(tunnel_module, "HEARTBEAT_S", 0.01)
    closing = await new_client()
    near, far = await both_ends(await new_client(), closing)
    for _ in range(2):
        await near.send(bytes(WINDOW // 2))
    waits = asyncio.gather(anext(near), near.send(b""), return_exceptions=True)
    await closing.close()
    for error in await waits:
        assert isinstance(error, TunnelError) and "has gone" in str(error)
    with pytest.raises(ClosedError):
        await read_all(far)


async def test_a_reconnection_never_hides_a_loss(relay, broker, connect_to, client_log):
    direct = await connect_to(broker.url)
    near, far = await both_ends(await connect_to(relay.url), direct)
    relay.stream_open.clear()
    await far.send(b"dies with the connection")
    await direct.flush()
    relay.hang_up()
    relay.stream_open.set()
    await client_log.until("Reconnected")
    with pytest.raises(TunnelError):
        await far.send(b"next")
        await anext(near)
    with pytest.raises(TunnelError):
        await far.close()


async def test_a_handler_that_raises_breaks_the_tunnel_off(new_client, client_log):
    async def fail(tunnel):
        await tunnel.send(await anext(tunnel))
        await anext(tunnel)
        raise KeyError

    await serve(await new_client(), "a", on_tunnel=fail)
    tunnel = await open_tunnel(await new_client(), "a")
    await tunnel.send(b"part")
    assert await anext(tunnel) == b"part"
    await tunnel.send(b"")
    with pytest.raises(TunnelError, match="broke the tunnel off"):
        await anext(tunnel)
    await client_log.until("A handler of 'a' failed")


async def test_opening_fails_clearly(new_client, stock):
    async def answer_nonsense(message):
        await message.respond(b"what?")

    client = await new_client()
    with pytest.raises(NoRespondersError):
        await open_tunnel(client, "a")
    await serve(client, "a", on_tunnel=echo, concurrency=1)
    async with await open_tunnel(client, "a"):
        with pytest.raises(ServiceError, match="too many tunnels"):
            await open_tunnel(client, "a")
    await stock.subscribe("_SVC.tunnel.b", cb=answer_nonsense)
    await settle(stock)
    with pytest.raises(TunnelError, match="no tunnel's end"):
        await open_tunnel(client, "b")


async def test_many_callers_pair_up_two_by_two_and_the_odd_one_waits(new_client, monkeypatch):
    monkeypatch.setattr("subduct.client.patterns.pairing.MAX_HELLO_S", 0.05)
    clients = itertools.cycle([await new_client(), await new_client()])

    async def meet(number):
        async with await pair(next(clients), "a", 60) as tunnel:
            await tunnel.send(b"%d" % number)
            await tunnel.finish()
            [other] = await read_all(tunnel)
            return int(other)

    others = await asyncio.gather(*map(meet, range(6)))
    assert all(others[other] == number != other for number, other in enumerate(others))
    with pytest.raises(TimedOutError, match="nobody came to pair on 'a'"):
        await pair(client := next(clients), "a", 0.05)
    await next(clients).flush()
    with pytest.raises(NoRespondersError):
        await client.request("a")
