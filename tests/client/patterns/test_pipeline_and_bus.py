"""The pipeline and the bus."""

import asyncio

import pytest

from harness.nats_py import settle
from subduct.client import Counts, NoRespondersError, TimedOutError
from subduct.client.patterns import join_bus, pull, push
from subduct.frame import Kind


async def test_each_item_reaches_one_worker_and_a_stuck_one_is_passed_over(new_client):
    client, items = await new_client(), [b"%d" % number for number in range(60)]
    stuck, quick = (
        await pull(await new_client(), "a", prefetch=2),
        await pull(await new_client(), "a"),
    )

    async def work(worker):
        return [item.data async for item in worker]

    working = asyncio.ensure_future(work(quick))
    await asyncio.gather(*(push(client, "a", item) for item in items))
    await asyncio.gather(stuck.close(), quick.close())
    held = await work(stuck)
    assert len(held) == 2 and sorted(held + await working, key=int) == items


async def test_push_waits_for_a_worker_and_for_room(new_client):
    client = await new_client()
    with pytest.raises(NoRespondersError, match="there is none"):
        await push(client, "a", b"refused", 0.01)
    pushing = asyncio.ensure_future(push(client, "a", b"first"))
    async with await pull(await new_client(), "a", prefetch=1) as worker:
        await pushing
        with pytest.raises(NoRespondersError, match="all are busy"):
            await push(client, "a", b"refused", 0.01)
        pushing = asyncio.ensure_future(push(client, "a", b"second"))
        assert (await anext(worker)).data == b"first"
        await pushing
    assert [item.data async for item in worker] == [b"second"]


async def test_workers_that_come_and_go_lose_and_double_nothing(new_client):
    client, other, done = await new_client(), await new_client(), []
    items = [b"%d" % number for number in range(30)]
    pushing = asyncio.gather(*(push(client, "a", item) for item in items))
    while len(done) < len(items):
        async with await pull(other, "a") as worker:
            done.append((await anext(worker)).data)
        done += [item.data async for item in worker]
    await pushing
    assert sorted(done, key=int) == items


async def test_an_item_with_a_lost_receipt_is_reported_and_not_sent_again(
    relay, broker, connect_to
):
    client = await connect_to(relay.url, datagram="required", reliable=False)
    async with await pull(await connect_to(broker.url), "a") as worker:
        relay.loses = lambda frame: frame.kind == Kind.MSG
        client._timeout_s = 0.05
        with pytest.raises(TimedOutError, match="may or may not have the item"):
            await push(client, "a", b"once")
        assert (await anext(worker)).data == b"once"
    assert [item async for item in worker] == []


async def test_nats_py_pushes_and_pulls(new_client, stock):
    client = await new_client()
    async with await pull(client, "a", prefetch=1) as worker:
        assert not (await stock.request("a", b"1", 10)).headers
        await stock.publish("a", b"plain")
        refusal = await stock.request("a", b"2", 10)
        assert refusal.headers["Nats-Service-Error-Code"] == "429"
    assert [item.data async for item in worker] == [b"1", b"plain"]
    items = await stock.subscribe("a", "q")
    pushing = asyncio.ensure_future(push(client, "a", b"3"))
    item = await items.next_msg(10)
    await item.respond(b"")
    assert (await pushing, item.data) == (None, b"3")


async def test_a_bus_reaches_everyone_but_the_sender_and_nats_py_too(new_client, stock):
    client = await new_client()
    members = [await join_bus(each, "a") for each in (client, client, await new_client())]
    heard = await stock.subscribe("a.*")
    await settle(stock)
    for number, member in enumerate(members):
        await member.send(b"%d" % number)
        assert (await heard.next_msg(10)).data == b"%d" % number
    await stock.publish("a.stock", b"s")
    for member, expected in zip(members, [b"12s", b"02s", b"01s"], strict=True):
        assert bytes(sorted([(await anext(member)).data[0] for _ in range(3)])) == expected
        await member.close()
        assert [message async for message in member] == []


async def test_a_bus_drops_copied_datagrams_and_counts_lost_ones(relay, broker, connect_to):
    options = {"datagram": "required", "reliable": False}
    listener = await join_bus(await connect_to(relay.url, **options), "a")
    client = await connect_to(broker.url, **options)
    talker = await join_bus(client, "a")
    relay.mangles = lambda frame: [frame] * {1: 2, 2: 0, 3: 1}[frame.sequence]
    for payload in b"1", b"2", b"3":
        await talker.send(payload)
        await client.flush()
    assert [(await anext(listener)).data for _ in range(2)] == [b"1", b"3"]
    assert listener.counts == Counts(lost=1, duplicated=1)
