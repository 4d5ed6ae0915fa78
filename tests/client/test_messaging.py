"""The same behaviour from nats-server, and from our broker on either leg."""

import asyncio
import signal

import nats
import pytest

from harness.nats_py import settle
from subduct.client import ClosedError, InvalidError, NoRespondersError, TimedOutError
from subduct.client.protocol import pending


async def listen(client, *args, **options):
    sub = await client.subscribe(*args, **options)
    await client.flush()
    return sub


async def take(sub, count):
    return [(await sub.next(10)).data for _ in range(count)]


async def rest(client, sub):
    """All that has reached a subscription, which ends."""
    await client.flush()
    await sub.unsubscribe()
    return [message.data async for message in sub]


def numbers(count):
    return [b"%d" % number for number in range(count)]


async def test_a_message_arrives_with_its_subject_reply_and_bytes(new_client):
    sub = await listen(await new_client(), "天気.*")
    await (await new_client()).publish("天気.x", b"\0\r\nPING\r\n\xff", reply="back")
    message = await sub.next(10)
    assert (message.subject, message.reply) == ("天気.x", "back")
    assert (message.data, message.headers, message.status) == (b"\0\r\nPING\r\n\xff", {}, None)


async def test_a_batch_has_the_messages_that_have_come_up_to_its_limit(new_client):
    client = await new_client()
    sub = await listen(client, "a", max_messages=10)
    await client.publish_many("a", numbers(10))
    await client.flush()
    assert await take(sub, 1) == [b"0"]
    assert [each.data for each in await sub.next_batch(4)] == numbers(5)[1:]
    assert [each.data for each in await sub.next_batch()] == numbers(10)[5:]
    with pytest.raises(ClosedError):
        await sub.next_batch()


async def test_a_batch_waits_for_its_first_message_and_a_cancelled_one_takes_none(new_client):
    client = await new_client()
    sub = await listen(client, "a")
    with pytest.raises(InvalidError):
        await sub.next_batch(0)
    with pytest.raises(TimedOutError):
        await sub.next_batch(timeout=0.01)
    cancelled, waiting = (asyncio.create_task(sub.next_batch(timeout=10)) for _ in range(2))
    await client.flush()
    cancelled.cancel()
    await client.publish("a", b"x")
    assert [each.data for each in await waiting] == [b"x"]


async def test_headers_arrive(new_client):
    sub = await listen(await new_client(), "a")
    await (await new_client()).publish("a", b"x", headers={"Trace": "größe: 1", "Empty": ""})
    message = await sub.next(10)
    assert (message.data, message.headers) == (b"x", {"Trace": "größe: 1", "Empty": ""})


async def test_payloads_from_empty_to_the_limit_arrive(new_client):
    client = await new_client()
    sub = await listen(client, "a")
    for size in 0, 1, 1400, 8157, 8158, 70_000, client.max_payload:
        await client.publish("a", b"x" * size)
        assert await take(sub, 1) == [b"x" * size]


@pytest.mark.usefixtures("large_udp_buffers")
async def test_a_burst_arrives_whole_and_in_order(new_client):
    sub = await listen(await new_client(), "a")
    publisher = await new_client()
    for payload in numbers(2000):
        await publisher.publish("a", payload)
    await publisher.publish_many("a", numbers(20_000))
    assert await take(sub, 22_000) == numbers(2000) + numbers(20_000)


async def test_a_subscription_takes_its_own_clients_next_message(new_client):
    client = await new_client()
    for number in range(100):
        sub = await client.subscribe(f"a.{number}")
        await client.publish(f"a.{number}", b"x")
        assert await take(sub, 1) == [b"x"]


async def test_flush_returns_only_when_earlier_messages_are_here(new_client):
    client = await new_client()
    for _ in range(20):
        sub = await client.subscribe("a")
        for payload in numbers(100):
            await client.publish("a", payload)
        assert await rest(client, sub) == numbers(100)


async def test_close_sends_what_was_published(new_client):
    sub = await listen(await new_client(), "a")
    async with await new_client() as publisher:
        await publisher.publish_many("a", numbers(5000))
    assert await take(sub, 5000) == numbers(5000)


async def test_without_echo_a_client_gets_only_others_messages(new_client):
    client, other = await new_client(echo=False), await new_client()
    sub = await listen(client, "a")
    await client.publish("a", b"mine")
    await other.publish("a", b"theirs")
    await other.flush()
    assert await rest(client, sub) == [b"theirs"]


async def test_a_queue_group_shares_the_messages(new_client):
    client = await new_client()
    members = [await listen(client, "a", queue="q") for _ in range(2)]
    for payload in numbers(200):
        await client.publish("a", payload)
    first, second = [await rest(client, member) for member in members]
    assert first and second and sorted(first + second, key=int) == numbers(200)


async def test_iteration_stops_after_max_messages(new_client):
    client = await new_client()
    sub = await listen(client, "a", max_messages=3)
    await client.publish_many("a", numbers(10))
    assert [message.data async for message in sub] == numbers(3)
    with pytest.raises(ClosedError, match="has ended"):
        await sub.next(10)
    with pytest.raises(NoRespondersError):
        await client.request("a")


async def test_unsubscribe_wakes_the_iterator_and_reaches_the_server(new_client):
    client = await new_client()
    sub = await listen(client, "a")
    waiting = asyncio.ensure_future(anext(sub, "ended"))
    await client.flush()
    await sub.unsubscribe()
    await sub.unsubscribe()
    assert await waiting == "ended"
    with pytest.raises(NoRespondersError):
        await client.request("a")


async def test_a_timeout_in_next_loses_no_later_message(new_client):
    client = await new_client()
    sub = await listen(client, "a")
    with pytest.raises(TimedOutError, match="no message on 'a'"):
        await sub.next(0.01)
    await client.publish("a", b"x")
    assert await take(sub, 1) == [b"x"]


@pytest.mark.parametrize(
    ("limit", "value"), [("MAX_PENDING_MESSAGES", 4), ("MAX_PENDING_BYTES", 8)]
)
async def test_a_full_subscription_drops_counts_and_recovers(new_client, monkeypatch, limit, value):
    monkeypatch.setattr(pending, limit, value)
    client = await new_client()
    sub = await listen(client, "a")
    for dropped in 6, 12:
        await client.publish_many("a", numbers(10))
        await client.flush()
        assert (await take(sub, 4), sub.dropped) == (numbers(4), dropped)


async def test_concurrent_requests_each_get_their_own_reply(new_client):
    sub = await listen(await new_client(), "double", max_messages=200)
    client, inboxes = await new_client(), set()

    async def serve():
        for message in reversed([message async for message in sub]):
            inboxes.add(message.reply.rpartition(".")[0])
            await message.respond(message.data * 2)
            await message.respond(b"too late")

    *replies, _ = await asyncio.gather(
        *(client.request("double", n) for n in numbers(200)), serve()
    )
    assert [reply.data for reply in replies] == [n * 2 for n in numbers(200)]
    assert len(inboxes) == 1


async def test_no_responders_is_told_apart_from_a_timeout(new_client):
    client = await new_client()
    await listen(client, "mute")
    with pytest.raises(TimedOutError, match="no reply on 'mute'"):
        await client.request("mute", timeout=0.05)
    with pytest.raises(NoRespondersError, match="'nobody'"):
        await client.request("nobody")


async def test_nats_py_is_served_and_serves(endpoint, new_client):
    stock, client = await nats.connect(endpoint.url), await new_client()

    async def shout(message):
        await message.respond(message.data.upper())

    await stock.subscribe("shout", cb=shout)
    await settle(stock)
    assert (await client.request("shout", b"hi")).data == b"HI"

    sub = await listen(client, "ask")
    asking = asyncio.ensure_future(stock.request("ask", b"?", 10, headers={"From": "stock"}))
    question = await sub.next(10)
    await question.respond(b"!", headers={"To": question.headers["From"]})
    answer = await asking
    assert (answer.data, answer.headers) == (b"!", {"To": "stock"})
    await stock.close()


async def test_bad_arguments_are_rejected_and_nothing_is_sent(new_client):
    client = await new_client()
    sub = await listen(client, ">")
    attempts = [
        *(client.publish(s) for s in ["", "a b", "a 0\r\n\r\nPUB b", "a..b", "a.*", ">", "\ud800"]),
        client.publish("a" * 5000),
        client.publish("a", reply="b\tc"),
        client.publish("a", reply=""),
        client.publish("a", bytes(client.max_payload + 1)),
        client.publish("a", bytes(client.max_payload), headers={"A": "b"}),
        client.publish("a", headers={"A": "b\r\nC: d"}),
        client.publish("a", headers={"A:": "b"}),
        client.publish_many("a", [bytes(client.max_payload + 1)]),
        client.publish_many("a.", []),
        client.subscribe("a.>.b"),
        client.subscribe("a 1\r\nSUB b"),
        client.subscribe("a", queue="q r"),
        client.subscribe("a", max_messages=0),
        client.request("a\n"),
    ]
    for attempt in attempts:
        with pytest.raises(InvalidError, match=r"\A.+\Z"):
            await attempt
    await client.publish("a", b"good")
    with pytest.raises(InvalidError, match="no reply subject"):
        await (await sub.next(10)).respond(b"")
    assert await rest(client, sub) == []


async def test_a_lost_connection_reaches_every_waiter_after_the_last_message(endpoint, new_client):
    client = await new_client(reconnect=0)
    sub, mute = await listen(client, "a"), await listen(client, "mute")
    await client.publish("a", b"last")
    request = asyncio.ensure_future(client.request("mute", timeout=60))
    await mute.next(10)
    await client.flush()
    endpoint.daemon.process.kill()
    with pytest.raises(ClosedError, match="lost the connection"):
        await request
    assert await take(sub, 1) == [b"last"]
    for attempt in anext(sub), mute.next(), client.publish("a"), client.flush():
        with pytest.raises(ClosedError, match="lost the connection"):
            await attempt


async def test_close_ends_iteration_and_refuses_further_use(new_client):
    client = await new_client()
    sub = await listen(client, "a")
    await client.close()
    assert [message async for message in sub] == []
    for attempt in client.publish("a"), client.subscribe("a"), client.request("a"):
        with pytest.raises(ClosedError, match="client is closed"):
            await attempt


async def test_publish_waits_for_a_server_that_does_not_read(endpoint, new_client):
    client, payload, sent = await new_client(), bytes(1 << 20), 0
    endpoint.daemon.process.send_signal(signal.SIGSTOP)
    with pytest.raises(TimeoutError):
        while sent < 100:
            await asyncio.wait_for(client.publish("a", payload), 0.5)
            sent += 1
    with pytest.raises(TimedOutError, match="did not answer"):
        await client.flush(0.05)
    endpoint.daemon.process.send_signal(signal.SIGCONT)
    await client.flush()


async def test_a_timeout_that_is_no_positive_number_ends_at_once_and_upsets_no_other(new_client):
    client = await new_client()
    await client.subscribe("unanswered")
    quiet = await client.subscribe("quiet")
    for timeout in float("nan"), -1, 0, 0.01:
        with pytest.raises(TimedOutError):
            await client.request("unanswered", timeout=timeout)
        with pytest.raises(TimedOutError):
            await quiet.next(timeout)
