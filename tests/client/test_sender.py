"""Bursts share frames, and nothing else waits."""

import asyncio
import signal
import time

import pytest

from harness.wire import Wire
from subduct.client.connection import outbox
from subduct.client.connection.outbox import Status

NUMBERS = [b"%d" % number for number in range(2000)]
BY_TCP = {"Subduct-Leg": "stream"}


@pytest.fixture
def receive(endpoint):
    """Blocks the event loop until the next message has come, and gives its payload."""
    wire = Wire(endpoint.daemon)
    wire.ask(b"SUB > 1\r\n")

    def receive():
        assert wire.reader.readline().startswith(b"MSG ")
        return wire.reader.readline().rstrip()

    yield receive
    wire.close()


def carried(relay):
    return [payload for frame in relay.published for payload in frame.payloads]


async def test_lone_messages_leave_though_the_caller_never_yields(new_client, receive, monkeypatch):
    monkeypatch.setattr(outbox, "MAX_TURN_S", 60)
    client = await new_client()
    for payload in NUMBERS[:3]:
        await client.publish("a", payload)
        assert receive() == payload
        time.sleep(2 * outbox.BURST_GAP_S)  # The pause is what makes the next one lone.


@pytest.mark.usefixtures("long_bursts")
async def test_a_burst_is_held_for_one_turn_of_the_loop_at_most(new_client, receive):
    client = await new_client()
    for payload in NUMBERS[:10]:
        await client.publish("a", payload)
    await asyncio.sleep(0)
    assert [receive() for _ in range(10)] == NUMBERS[:10]
    for subject in "a", "b":
        await client.publish(subject, b"first of its turn, or of its subject")
        assert receive()


@pytest.mark.usefixtures("long_bursts")
async def test_a_burst_holds_no_more_than_a_frame(new_client, receive):
    client = await new_client()
    for payload in NUMBERS[:300]:
        await client.publish("a", payload)
    assert [receive() for _ in range(256)] == NUMBERS[:256]


@pytest.mark.usefixtures("long_bursts")
async def test_a_slow_burst_does_not_wait_for_a_full_frame(new_client, receive, monkeypatch):
    monkeypatch.setattr(outbox, "MAX_HOLD_S", 0.001)
    client = await new_client()
    for payload in NUMBERS[:3]:
        await client.publish("a", payload)
        time.sleep(outbox.MAX_HOLD_S)
    assert [receive() for _ in range(3)] == NUMBERS[:3]


async def test_a_tight_loop_shares_frames_with_a_frozen_broker(broker, relay, connect_to):
    client = await connect_to(relay.url, datagram="required")
    broker.process.send_signal(signal.SIGSTOP)
    for payload in NUMBERS:
        await client.publish("a", payload)
    broker.process.send_signal(signal.SIGCONT)
    await client.flush()
    assert carried(relay) == NUMBERS and len(relay.published) < len(NUMBERS) / 4


@pytest.mark.usefixtures("long_bursts")
@pytest.mark.parametrize("after_stream", [False, True])
async def test_concurrent_publishers_share_frames(relay, connect_to, after_stream):
    client = await connect_to(relay.url, datagram="required")
    if after_stream:
        await client.publish("a", headers=BY_TCP)
    await asyncio.gather(*(client.publish("a", payload) for payload in NUMBERS))
    await client.flush()
    assert carried(relay) == NUMBERS and len(relay.published) <= 10


@pytest.mark.usefixtures("long_bursts")
async def test_held_messages_keep_their_place_and_their_envelope(new_client):
    subscriber, client = await new_client(), await new_client()
    sub = await subscriber.subscribe(">")
    await subscriber.flush()
    runs = [("a", None, 1), ("b", None, 1), ("b", "back", 1), ("b", None, 3000), ("a", None, 1)]
    sent = [(s, b"%*d" % (size, n), reply) for s, reply, size in runs for n in range(5)]
    for message in sent:
        await client.publish(*message)
    await client.close()
    received = [await sub.next(10) for _ in sent]
    assert [(message.subject, message.data, message.reply) for message in received] == sent


@pytest.mark.usefixtures("long_bursts")
async def test_a_subscription_does_not_get_what_was_held_before_it(new_client):
    client = await new_client()
    for payload in NUMBERS[:5]:
        await client.publish("a", payload)
    sub = await client.subscribe("a")
    await client.publish("a", b"after")
    assert (await sub.next(10)).data == b"after"


@pytest.mark.usefixtures("long_bursts")
async def test_a_held_buffer_may_be_filled_again(relay, connect_to):
    client, buffer = await connect_to(relay.url, datagram="required"), bytearray()
    for buffer[:] in NUMBERS[:5]:
        await client.publish("a", buffer)
    await client.flush()
    assert carried(relay) == NUMBERS[:5]


@pytest.mark.usefixtures("long_bursts")
async def test_a_run_of_mixed_subjects_shares_writes_after_64_messages(broker, connect_to):
    client = await connect_to(broker.url)
    sub, stream = await client.subscribe(">"), client._reconnector.latest.stream
    is_held = []
    for payload in NUMBERS[:100]:
        await client.publish(f"a.{payload.decode()}", payload)
        is_held.append(stream.unsent_bytes > 0)
    assert is_held == [False] * 64 + [True] * 36
    assert [(await sub.next(10)).data for _ in is_held] == NUMBERS[:100]


async def test_headers_travel_in_frames_unless_one_is_subducts(relay, connect_to):
    client = await connect_to(relay.url, datagram="required")
    sub = await client.subscribe("a", confirm=True)
    sent = [({"Key": "Subduct-"}, b"\r\n\r\nframed"), (BY_TCP, b"streamed"), ({}, b"plain")]
    for headers, payload in sent:
        await client.publish("a", payload, headers=headers)
    received = [await sub.next(10) for _ in sent]
    assert [(message.headers, message.data) for message in received] == sent
    assert carried(relay) == [b"NATS/1.0\r\nKey: Subduct-\r\n\r\n\r\n\r\nframed", b"plain"]
    assert relay.streamed.count(b"PUB ") == relay.streamed.count(b"streamed") == 1


@pytest.mark.usefixtures("long_bursts")
async def test_another_tasks_frame_is_no_way_to_overtake_the_stream(broker, connect_to):
    box = (await connect_to(broker.url, datagram="required"))._sender.outbox
    assert box.publish("a", b"first", None, BY_TCP) == Status.SENT
    # This task has waited already, for an earlier message on the stream.
    assert box.publish("a", b"other", None, None, False, Status.STREAM_UNCONFIRMED) == Status.SENT
    assert box.publish("a", b"second", None, None) == Status.STREAM_UNCONFIRMED
