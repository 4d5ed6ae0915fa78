"""Finding a service's members by survey and by heartbeat."""

import asyncio
import json

import pytest

from harness.nats_py import settle
from subduct.client import ClosedError
from subduct.client.patterns import Member, discover, discovery, serve, watch

JUNK = [
    b"",
    b"\xff",
    b"[" * 4000,
    b"[1]",
    b'{"name":"a","id":1,"ttl":60}',
    b'{"name":"a","id":"x","ttl":NaN}',
    b'{"name":"a","id":"x","ttl":-1}',
    b'{"name":"a","id":"x","ttl":60,"metadata":{"port":1}}',
    b'{"name":"a","id":"x","ttl":60,"metadata":{"a":"%b"}}' % (b"b" * 5000),
    b'{"name":"other","id":"x","ttl":60}',
]


def record(identity, ttl):
    return json.dumps({"name": "a", "id": identity, "ttl": ttl}).encode()


async def until(directory, *ids):
    async with asyncio.timeout(20):
        async for members in directory:
            if [member.id for member in members] == sorted(ids):
                return
    raise AssertionError("the directory ended")


async def discover_with_retries(client, name, count):
    """A busy machine may keep an answer past any short deadline."""
    for timeout in 0.05, 0.5, 10:
        if len(members := await discover(client, name, timeout)) >= count:
            break
    return members


async def test_a_survey_finds_the_members_of_one_service_or_of_all(new_client):
    client = await new_client()
    assert await discover(client, timeout=60) == []
    first = await serve(await new_client(), "a", metadata={"zone": "é"})
    second = await serve(await new_client(), "a.b")
    assert first.member.metadata == {"zone": "é"}
    assert await discover_with_retries(client, "a", 1) == [first.member]
    assert await discover_with_retries(client, None, 2) == [first.member, second.member]


async def test_a_directory_need_not_wait_for_a_heartbeat_or_an_expiry(new_client):
    client = await new_client()
    early = await serve(await new_client(), "a", heartbeat=1000)
    async with await watch(client) as directory:
        await until(directory, early.member.id)
        await early.close()
        await until(directory)
    assert [members async for members in directory] == []


async def test_a_member_that_falls_silent_expires_and_returns_with_its_heartbeat(
    relay, broker, connect_to
):
    async with await watch(
        await connect_to(relay.url, datagram="required", reliable=False), "a"
    ) as directory:
        relay.mangles = lambda frame: [frame, frame]
        service = await serve(await connect_to(broker.url), "a", heartbeat=0.02)
        await until(directory, service.member.id)
        relay.mangles = lambda frame: []
        await until(directory)
        relay.mangles = lambda frame: [frame]
        await until(directory, service.member.id)


async def test_nats_py_is_discovered_and_discovers_and_junk_is_ignored(new_client, stock):
    async def answer(ping):
        for payload in *JUNK, record("stock", 10**400), record("stock", 60):
            await stock.publish(ping.reply or "_SVC.alive.a", payload)

    client = await new_client()
    await stock.subscribe("_SVC.ping.a", cb=answer)
    await settle(stock)
    assert await discover_with_retries(client, "a", 1) == [Member("a", "stock", {})]
    async with await watch(client, "a") as directory:
        await until(directory, "stock")
    service = await serve(client, "b", heartbeat=2)
    told = json.loads((await stock.request("_SVC.ping.b", timeout=10)).data)
    assert told == {"name": "b", "id": service.member.id, "ttl": 7, "metadata": {}}


async def test_a_full_directory_says_so_and_keeps_those_it_has(
    broker, connect_to, client_log, monkeypatch
):
    monkeypatch.setattr(discovery, "MAX_MEMBERS", 2)
    client = await connect_to(broker.url)
    async with await watch(client, "a") as directory:
        records = [*(record(identity, 60) for identity in "1234"), record("1", 0), record("5", 60)]
        await client.publish_many("_SVC.alive.a", records)
        await until(directory, "2", "5")
    assert client_log.count("Ignoring members beyond the first 2") == 1


async def test_a_directory_fails_with_its_client_rather_than_go_stale(relay, connect_to):
    directory = await watch(await connect_to(relay.url, reconnect=0))
    relay.hang_up()
    with pytest.raises(ClosedError, match="lost the connection"):
        await until(directory, "nobody")
    with pytest.raises(ClosedError):
        _ = directory.members
