"""What travels on which leg, and how the datagram leg bears loss and forgery."""

import array
import asyncio
import os
import signal
import socket

import pytest

from harness.network import Host
from subduct.client import ClosedError, TimedOutError, connect
from subduct.frame import MAX_BYTES, TRAILER_BYTES, Frame, Kind

NUMBERS = [b"%d" % number for number in range(2000)]
BY_TCP = {"Subduct-Leg": "stream"}


def msg(*payloads, sid=1, subject=b"a", step=0, start=0):
    key = bytes([0, 0, step, start]) + sid.to_bytes(8, "little")
    return Frame(Kind.MSG, key=key, subject=subject, payloads=payloads).encode()


def first_of_each(*kinds):
    waiting = set(kinds)

    def loses(frame):
        lost = frame.kind in waiting
        waiting.discard(frame.kind)
        return lost

    return loses


async def test_frames_are_numbered_for_each_subject_but_not_for_inboxes(relay, connect_to):
    client = await connect_to(relay.url, datagram="required")
    await client.publish_many("a", [b"1", b"2", b"3"])
    for subject in "b", "a", "_INBOX.x.1":
        await client.publish(subject)
    await client.flush()
    numbered = [(frame.subject, frame.sequence) for frame in relay.published]
    assert numbered == [(b"a", 1), (b"b", 1), (b"a", 4), (b"_INBOX.x.1", 0)]
    assert b"PUB" not in relay.streamed


async def test_publish_many_fills_frames(relay, connect_to):
    client = await connect_to(relay.url, datagram="required")
    await client.publish_many("a", NUMBERS[:600])
    await client.flush()
    assert [len(frame.payloads) for frame in relay.published] == [255, 255, 90]


async def test_what_a_frame_cannot_hold_takes_the_stream(relay, connect_to):
    client = await connect_to(relay.url, datagram="required")
    largest = MAX_BYTES - 32 - len("a") - 2 - TRAILER_BYTES
    await client.publish("a", bytes(largest))
    await client.publish("a", bytes(largest + 1))
    await client.publish("a", headers=BY_TCP)
    await client.publish("a" * 256)
    await client.publish("a", reply="b" * 256)
    await client.flush()
    assert [len(frame.encode()) for frame in relay.published] == [MAX_BYTES]
    assert relay.streamed.count(b"PUB a") == 4


async def test_publishing_stays_on_the_stream_until_a_change_of_interest_is_confirmed(
    relay, connect_to
):
    client = await connect_to(relay.url, datagram="required")
    relay.stream_open.clear()
    sub = await client.subscribe("a")
    await client.publish("b", b"after SUB")
    relay.stream_open.set()
    await client.flush()
    await client.publish("b", b"confirmed")
    relay.stream_open.clear()
    await sub.unsubscribe()
    await client.publish("c", b"after UNSUB")
    relay.stream_open.set()
    await client.flush()
    assert [frame.payloads for frame in relay.published] == [[b"confirmed"]]
    assert b"after SUB" in relay.streamed and b"after UNSUB" in relay.streamed


async def test_a_busy_publisher_returns_to_datagrams_with_no_flush(relay, connect_to):
    client = await connect_to(relay.url, datagram="required")
    await client.subscribe("a")
    async with asyncio.timeout(10):
        while not relay.published:
            await client.publish("b")


@pytest.mark.usefixtures("large_udp_buffers")
async def test_a_publishers_order_holds_across_changes_of_leg(broker, connect_to):
    subscriber, publisher = (
        await connect_to(broker.url),
        await connect_to(broker.url, datagram="required"),
    )
    sub = await subscriber.subscribe("a")
    await subscriber.flush()
    for number, payload in enumerate(NUMBERS):
        if number % 300 == 0:
            await publisher.subscribe("b")
        await publisher.publish("a", payload, headers=BY_TCP if number % 70 == 0 else None)
    assert [(await sub.next(10)).data for _ in NUMBERS] == NUMBERS


async def test_the_handshake_and_the_echo_survive_the_loss_of_each_frame(relay, connect_to):
    relay.loses = first_of_each(*(set(Kind) - {Kind.PUB, Kind.MSG}))
    await (await connect_to(relay.url, datagram="required")).flush()
    kinds = [frame.kind for frame in relay.sent]
    assert min(kinds.count(kind) for kind in (Kind.HELLO, Kind.PROOF, Kind.PING)) >= 3


async def test_flush_and_close_wait_for_the_echo(relay, connect_to):
    client = await connect_to(relay.url, datagram="required", reliable=False)
    await client.publish("a")
    relay.loses = lambda frame: frame.kind == Kind.PONG
    with pytest.raises(TimedOutError, match="no datagram echo"):
        await client.flush(0.5)
    relay.loses = first_of_each(Kind.PONG)
    relay.sent.clear()
    await client.close()
    assert [frame.kind for frame in relay.sent].count(Kind.PING) >= 2


async def test_a_flush_pings_again_after_a_frame_that_was_sent_during_it(relay, connect_to):
    client = await connect_to(relay.url, datagram="required", reliable=False)
    relay.streamed = b""
    await client.flush()
    assert relay.streamed == b"PING\r\n"
    relay.streamed = b""
    await asyncio.gather(client.flush(), client.publish("a"))
    assert len(relay.published) == 1
    assert relay.streamed == b"PING\r\n" * 2


async def test_close_confirms_a_message_that_was_sent_during_it(relay, connect_to, client_log):
    client = await connect_to(relay.url, datagram="required")
    await client.publish("a", headers=BY_TCP)
    awaits_echo = asyncio.Event()
    relay.loses = lambda frame: frame.kind == Kind.PING and (awaits_echo.set() or True)
    closing = asyncio.create_task(client.close())
    await asyncio.wait_for(awaits_echo.wait(), 10)
    await client.publish("b", headers=BY_TCP)
    relay.loses = lambda frame: False
    await closing
    assert b"HPUB b" in relay.streamed
    assert not client_log.lines


async def test_a_frame_takes_any_bytes_like_payload(relay, connect_to):
    client = await connect_to(relay.url, datagram="required")
    payloads = [bytearray(b"ab"), memoryview(b"a-b")[::2], array.array("I", [1, 2])]
    await client.publish_many("a", payloads)
    await client.publish("a", array.array("I", range(MAX_BYTES // 4)))  # Too large, in bytes.
    await client.flush()
    assert [frame.payloads for frame in relay.published] == [list(map(bytes, payloads))]
    assert b"PUB a %d\r\n" % MAX_BYTES in relay.streamed


async def test_frames_leave_while_the_broker_is_frozen(broker, relay, connect_to):
    client = await connect_to(relay.url, datagram="required", reliable=False)
    await client.subscribe("b")
    await client.flush()
    seen = asyncio.Queue()
    relay.loses = lambda frame: frame.kind == Kind.PUB and seen.put_nowait(frame.payloads)
    broker.process.send_signal(signal.SIGSTOP)
    async with asyncio.timeout(10):
        await client.publish("a", b"1")
        await client.publish("a", headers=BY_TCP)
        await client.publish("a", b"2")
        assert [await seen.get(), await seen.get()] == [[b"1"], [b"2"]]
    broker.process.send_signal(signal.SIGCONT)


async def test_only_sound_frames_from_the_broker_are_delivered(relay, connect_to):
    client = await connect_to(relay.url, datagram="required")
    sub = await client.subscribe("a")
    with socket.socket(type=socket.SOCK_DGRAM) as stranger:
        stranger.sendto(msg(b"from a stranger"), relay.client_address)
    for datagram in [
        b"",
        msg(b"cut short")[:-1],
        msg(b"too long") + b"x",
        b"XX" + msg(b"wrong magic")[2:],
        msg(b"unknown sid", sid=99),
        msg(b"no subject", subject=b""),
        msg(b"blank in the subject", subject=b"a b"),
        msg(bytes(MAX_BYTES - 34)),
        msg(b"sound"),
    ]:
        relay.forge(datagram)
    assert (await sub.next(10)).data == b"sound"


async def test_a_shared_frame_gives_only_the_receivers_share(relay, connect_to):
    client = await connect_to(relay.url, datagram="required")
    sub = await client.subscribe("a", queue="q", max_messages=4)
    relay.forge(msg(*NUMBERS[:8], step=3, start=1))
    relay.forge(msg(b"another member's", step=2, start=1))
    relay.forge(msg(b"whole"))
    assert [message.data async for message in sub] == [b"1", b"4", b"7", b"whole"]


@pytest.mark.usefixtures("large_udp_buffers")
async def test_frames_that_came_before_the_stream_ended_are_delivered(relay, connect_to):
    client = await connect_to(relay.url, datagram="required", reconnect=0)
    sub = await client.subscribe("a")
    await client.flush()
    relay.hang_up()
    for payload in NUMBERS:  # More than one wake-up reads.
        relay.forge(msg(payload))
    assert [(await sub.next(10)).data for _ in NUMBERS] == NUMBERS
    with pytest.raises(ClosedError):
        await sub.next(10)


@pytest.mark.usefixtures("large_udp_buffers")
async def test_a_message_on_the_stream_does_not_overtake_waiting_frames(relay, connect_to):
    client = await connect_to(relay.url, datagram="required")
    sub = await client.subscribe("a")
    await client.flush()
    for payload in NUMBERS:
        relay.forge(msg(payload))
    relay.forge_on_stream(b"MSG a 1 4\r\nlast\r\n")
    assert [(await sub.next(10)).data for _ in range(len(NUMBERS) + 1)] == [*NUMBERS, b"last"]


async def test_the_leg_works_over_ipv6(serve, connect_to):
    client = await connect_to(serve(host="::1").url, datagram="required")
    sub = await client.subscribe("a")
    await client.flush()
    await client.publish("a", b"x")
    assert (await sub.next(10)).data == b"x"


async def test_a_closed_client_leaves_no_socket_open(broker):
    before = set(os.listdir("/proc/self/fd"))  # noqa: PTH208
    client = await connect(broker.url, datagram="required")
    await client.close()
    assert set(os.listdir("/proc/self/fd")) <= before  # noqa: PTH208


@pytest.mark.root
async def test_a_burst_into_a_slow_narrow_link_is_neither_lost_nor_fragmented(serve):
    payloads = [b"%100d" % number for number in range(10_000)]
    with Host() as far, Host() as host:
        far.wire_to(host, ("far0", "10.9.0.1"), ("near0", "10.9.0.2"))
        # Only this direction is narrow, so the broker's max_frame is too much for it.
        host.run("ip route add 10.9.0.1 dev near0 mtu 1000")
        host.run("tc qdisc add dev near0 root tbf rate 20mbit burst 16k limit 16m")
        url = serve(prefix=far.prefix, host="10.9.0.1").url
        with host.entered():
            client = await connect(url, datagram="required")
        async with client:
            sub = await client.subscribe("a")
            await client.flush()
            await client.publish_many("a", payloads)
            assert [(await sub.next(10)).data for _ in payloads] == payloads
        names, values = host.run("cat /proc/net/snmp").splitlines()[:2]
    assert dict(zip(names.split(), values.split(), strict=True))["FragCreates"] == "0"
