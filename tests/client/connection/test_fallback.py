"""When UDP does not get through, at first or later."""

import asyncio
import signal
import socket

import pytest

from harness.network import Host
from subduct.client import (
    ClosedError,
    DatagramError,
    LostError,
    NoRespondersError,
    UnconfirmedError,
    connect,
)
from subduct.client.connection import health
from subduct.frame import Kind

pytestmark = pytest.mark.usefixtures("fast_udp_checks")

BLOCKS = {
    "both ways": set(Kind),
    "to the broker": {Kind.PUB, Kind.PING},
    "from the broker": {Kind.MSG, Kind.PONG},
}


async def assert_carries_messages(client):
    sub = await client.subscribe("check")
    await client.flush()
    await client.publish("check", b"x")
    assert (await sub.next(10)).data == b"x"


@pytest.mark.parametrize("lost", [Kind.HELLO, Kind.CHALLENGE, Kind.PROOF, Kind.READY])
async def test_a_handshake_that_stops_at_any_step_leaves_a_working_stream(
    relay, connect_to, client_log, lost
):
    relay.loses = lambda frame: frame.kind == lost
    client = await connect_to(relay.url, datagram=True)
    await assert_carries_messages(client)
    assert client.leg == "stream"
    assert (
        client_log.count(r"Using TCP alone: UDP port \d+ .* firewall") == len(client_log.lines) == 1
    )


async def test_the_strict_form_raises(relay, client_log):
    relay.loses = lambda frame: True
    with pytest.raises(DatagramError, match=r"UDP port \d+ .* firewall"):
        await connect(relay.url, datagram="required")
    assert not client_log.lines


@pytest.mark.nats_server
async def test_a_server_with_no_datagram_leg_is_not_used_silently(
    nats_server, connect_to, client_log
):
    client = await connect_to(nats_server.url, datagram=True)
    await assert_carries_messages(client)
    assert (client.leg, client_log.count("has no datagram leg")) == ("stream", 1)
    with pytest.raises(DatagramError, match="has no datagram leg"):
        await connect(nats_server.url, datagram="required")


@pytest.mark.parametrize("block", BLOCKS)
async def test_subscriptions_move_to_the_stream_when_udp_stops(
    broker, relay, connect_to, client_log, block
):
    client, other = await connect_to(relay.url, datagram=True), await connect_to(broker.url)
    counted, service = await client.subscribe("a", "q", 2), await other.subscribe("ask")
    await other.flush()
    await client.publish("a", b"before")
    asking = asyncio.ensure_future(client.request("ask", timeout=20))
    question, _ = await service.next(10), await counted.next(10)
    await client.flush()
    assert client.leg == "datagram"

    relay.loses = lambda frame: frame.kind in BLOCKS[block]
    await client_log.until("Using TCP alone: .* no longer by UDP")
    await client.flush()
    await question.respond(b"answer")
    await other.publish("a", b"after")
    assert [message.data async for message in counted] == [b"after"]
    assert ((await asking).data, client.leg, len(client_log.lines)) == (b"answer", "stream", 2)
    with pytest.raises(NoRespondersError):
        await client.request("a")


async def test_a_reliable_subscriber_is_told_that_it_may_have_missed_frames(
    broker, relay, connect_to, client_log
):
    client = await connect_to(relay.url, datagram=True)
    other = await connect_to(broker.url, datagram="required")
    sub = await client.subscribe("a", confirm=True)
    relay.loses = lambda frame: True
    await other.publish("a")
    await client_log.until("Using TCP alone")
    with pytest.raises(LostError, match="the datagram leg ended"):
        sub.check()


async def test_a_strict_client_reports_a_frame_that_it_could_not_send(broker, connect_to):
    client = await connect_to(broker.url, datagram="required")
    client._reconnector.latest.datagram._socket.shutdown(socket.SHUT_WR)
    await client.publish("a")
    with pytest.raises(UnconfirmedError):
        await client.flush(20)


async def test_flush_reports_once_the_frames_that_may_have_vanished(relay, connect_to, client_log):
    client = await connect_to(relay.url, datagram=True)
    relay.loses = lambda frame: True
    await client.publish("a")
    outcomes = await asyncio.gather(client.flush(20), client.flush(20), return_exceptions=True)
    assert [type(outcome) for outcome in outcomes] == [UnconfirmedError] * 2
    assert client_log.count("may be lost") == 1
    await assert_carries_messages(client)


async def test_frames_that_still_arrive_do_not_hide_a_dead_way_out(broker, relay, connect_to):
    client, other = (
        await connect_to(relay.url, datagram=True, reliable=False),
        await connect_to(broker.url),
    )
    sub = await client.subscribe("a")
    await client.flush()
    relay.loses = lambda frame: frame.kind == Kind.PING
    relay.sent.clear()
    async with asyncio.timeout(20):
        while client.leg == "datagram":
            await other.publish("a")
            await other.flush()
    assert await sub.next(10) and len(relay.sent) >= health.UDP_BUSY_ATTEMPTS


async def test_a_strict_client_ends_with_its_leg(relay, connect_to):
    client = await connect_to(relay.url, datagram="required", reconnect=0)
    sub = await client.subscribe("a")
    relay.loses = lambda frame: True
    with pytest.raises(ClosedError, match="lost the datagram leg"):
        await sub.next(20)


async def test_a_frozen_broker_is_no_reason_to_leave_udp(broker, connect_to, client_log):
    client = await connect_to(broker.url, datagram=True)
    broker.process.send_signal(signal.SIGSTOP)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(
            client_log.until("."), 3 * health.UDP_ATTEMPTS * health.UDP_ATTEMPT_S
        )
    broker.process.send_signal(signal.SIGCONT)
    await assert_carries_messages(client)
    assert (client.leg, client_log.lines) == ("datagram", [])


@pytest.mark.root
async def test_a_frame_that_this_host_refuses_to_send_takes_the_stream(serve, client_log):
    with Host() as host:
        url = serve(prefix=host.prefix).url
        with host.entered():
            client = await connect(url, datagram=True)
        async with client:
            sub = await client.subscribe("a")
            await client.flush()
            host.run("ip rule add pref 9 lookup local")
            host.run("ip rule add pref 5 ipproto 17 prohibit")  # UDP
            host.run("ip rule delete pref 0")
            host.run("ip route flush cache")
            await client.publish("a", b"x")
            assert (await sub.next(10)).data == b"x"
            assert client_log.count("Using TCP alone: cannot send a datagram") == 1
