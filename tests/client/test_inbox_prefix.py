"""A user who may subscribe only under a prefix of its own."""

import asyncio

import pytest

from cli.processes import finish, running
from client.brokers import KINDS, configured
from subduct.client import InvalidError, RefusedError, connect, patterns
from subduct.client.datagram import history

USERS = """
authorization { users: [
  { user: till, password: p, permissions: { subscribe: ["replies.till.>", "cable"] } }
  { user: shop, password: p }
] }
"""


@pytest.fixture(scope="module", params=KINDS)
def restricted(request):
    with configured(request.param, USERS) as daemon:
        yield daemon


async def echo(request):
    return request.data


async def greet(tunnel):
    await tunnel.send(b"hello")


async def test_every_inbox_is_under_the_prefix(restricted, connect_to, client_log):
    shop = await connect_to(restricted.url, user="shop", password="p")
    till = await connect_to(restricted.url, user="till", password="p", inbox_prefix="replies.till")
    assert till.new_inbox().startswith("replies.till.") and till.new_inbox() != till.new_inbox()
    async with await patterns.serve(shop, "price", echo, on_tunnel=greet) as service:
        assert (await till.request("price", b"1")).data == b"1"
        assert (await patterns.call(till, "price", b"2")).data == b"2"
        assert (await (await till.survey("price", b"3")).next()).data == b"3"
        assert await patterns.discover(till, "price") == [service.member]
        async with await patterns.open_tunnel(till, "price") as tunnel:
            assert await anext(tunnel) == b"hello"
    async with await patterns.pull(shop, "jobs") as worker:
        await patterns.push(till, "jobs", b"4", 10)
        assert (await anext(worker)).data == b"4"
    ours, theirs = await asyncio.gather(*(patterns.pair(end, "cable", 10) for end in (till, shop)))
    async with ours, theirs:
        await theirs.send(b"5")
        assert await anext(ours) == b"5"
    await till.flush()
    assert client_log.lines == []


async def test_the_default_prefix_is_refused_to_that_user(restricted, connect_to):
    till = await connect_to(restricted.url, user="till", password="p")
    with pytest.raises(RefusedError, match=r"_INBOX\."):
        await till.request("price")


def test_the_commands_take_the_prefix(restricted):
    login = "-s", restricted.url, "--password", "p", "--user"
    asking = "request", "price", "--raw", *login, "till", "--inbox-prefix"
    with running("reply", "price", "42", *login, "shop"):
        with running(*asking, "replies.till") as request:
            assert finish(request) == (0, b"42\n", b"")
        with running(*asking, "replies.*") as request:
            status, _, errors = finish(request)
            assert status == 2 and b"argument --inbox-prefix: bad inbox prefix" in errors


@pytest.mark.parametrize("prefix", ["", "a.", ".a", "a.*", "a.>", "a b", "a\r\n", "a" * 201, None])
async def test_a_bad_prefix_is_refused(shared_server, prefix):
    with pytest.raises(InvalidError, match="inbox prefix"):
        await connect(shared_server("subduct").url, inbox_prefix=prefix)


async def test_answers_leave_sequence_numbers_for_other_subjects(
    relay, broker, connect_to, monkeypatch
):
    monkeypatch.setattr(history, "MAX_NUMBERED_SUBJECTS", 4)
    responder = await connect_to(relay.url, datagram="required")
    asker = await connect_to(broker.url, inbox_prefix="r" * 200)
    async with await patterns.serve(responder, "echo", echo, heartbeat=None):
        for _ in range(5):
            await asker.request("echo")
        await responder.publish("news")
        await responder.flush()
    assert [frame.sequence for frame in relay.published] == [1, 1, 0, 0, 0, 1]
