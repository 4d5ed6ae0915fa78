"""Services by name, priority routing, and surveys."""

import asyncio
import math

import nats.micro
import pytest

from harness.nats_py import settle
from subduct.client import ClosedError, InvalidError, NoRespondersError, TimedOutError
from subduct.client.patterns import ServiceError, broadcast, call, serve


def answering(answer):
    async def handle(_):
        return answer

    return handle


class BlockedHandler:
    """A handler that echoes once it is opened."""

    def __init__(self):
        self.entered, self.open = asyncio.Queue(), asyncio.Event()

    async def __call__(self, request):
        self.entered.put_nowait(request.data)
        await self.open.wait()
        return request.data


async def test_requests_are_balanced_and_broadcasts_reach_all_in_order(new_client):
    heard, client = [asyncio.Queue(), asyncio.Queue()], await new_client()
    for number, queue in enumerate(heard):
        await serve(await new_client(), "a.b", answering(b"%d" % number), on_broadcast=queue.put)
    assert {(await call(client, "a.b")).data for _ in range(40)} == {b"0", b"1"}
    for payload in b"1", b"2", b"3":
        await broadcast(client, "a.b", payload)
    for queue in heard:
        assert [(await queue.get()).data for _ in range(3)] == [b"1", b"2", b"3"]


async def test_a_failing_handler_fails_only_its_own_request(new_client, client_log):
    client = await new_client()

    async def handle(request):
        errors = {
            b"own": ServiceError("two\r\nlines \udc80", 404),
            b"bug": KeyError("private"),
            b"cancelled": asyncio.CancelledError(),
        }
        if request.data in errors:
            raise errors[request.data]
        return {b"text": "text", b"huge": bytes(client.max_payload + 1)}.get(request.data)

    await serve(await new_client(), "a", handle, on_broadcast=handle, concurrency=1)
    for payload, code, text in [
        (b"own", 404, "^two  lines$"),
        (b"bug", 500, "raised KeyError$"),
        (b"cancelled", 500, "was stopped"),
        (b"text", 500, "raised TypeError"),
        (b"huge", 500, "max_payload"),
    ]:
        with pytest.raises(ServiceError, match=text) as raised:
            await call(client, "a", payload)
        assert raised.value.code == code
    for _ in range(2):
        await broadcast(client, "a", b"bug")
    await client_log.until("A handler of 'a' failed", 4)
    assert (await call(client, "a")).data == b""


async def test_no_more_handlers_run_than_concurrency_allows(new_client):
    client, handler = await new_client(), BlockedHandler()
    await serve(client, "a", handler, concurrency=2)
    calls = asyncio.gather(*(call(client, "a", b"%d" % number, 30) for number in range(5)))
    await handler.entered.get(), await handler.entered.get()
    await client.flush()
    assert handler.entered.empty()
    handler.open.set()
    assert [answer.data for answer in await calls] == [b"0", b"1", b"2", b"3", b"4"]


async def test_a_member_that_leaves_under_load_loses_no_request(new_client):
    client, member, done = await new_client(), await new_client(), asyncio.Event()
    await serve(await new_client(), "a", answering(b"stays"))

    async def ask():
        while not done.is_set():
            await call(client, "a")

    askers = asyncio.gather(*(ask() for _ in range(20)))
    for _ in range(5):
        handler = BlockedHandler()
        handler.open.set()
        async with await serve(member, "a", handler, heartbeat=None):
            await handler.entered.get()
    done.set()
    await askers


async def test_close_waits_for_handlers_and_cancels_them_after_its_timeout(new_client):
    client, handler = await new_client(), BlockedHandler()
    service = await serve(client, "a", handler)
    asking = asyncio.ensure_future(call(client, "a", b"x", 30))
    await handler.entered.get()
    closing = asyncio.ensure_future(service.close(30))
    await client.flush()
    handler.open.set()
    assert (await asking).data == b"x"
    await closing

    handler.open.clear()
    service = await serve(client, "a", handler)
    asking = asyncio.ensure_future(call(client, "a", b"x", 30))
    await handler.entered.get()
    await service.close(0.01)
    with pytest.raises(ServiceError, match="was stopped"):
        await asking
    with pytest.raises(NoRespondersError):
        await call(client, "a")


async def test_a_handler_may_close_its_own_service(new_client):
    async def stop(_):
        await service.close(60)
        return b"stopping"

    client = await new_client()
    service = await serve(client, "a", stop)
    assert (await call(client, "a")).data == b"stopping"
    await service.wait()


async def test_a_service_outlives_a_reconnection_but_not_its_client(
    relay, broker, connect_to, client_log
):
    client, closed = await connect_to(broker.url), await connect_to(broker.url)
    await serve(await connect_to(relay.url, datagram=True), "a", answering(b"back"))
    failing = await serve(await connect_to(relay.url, reconnect=0), "b", BlockedHandler())
    relay.hang_up()
    with pytest.raises(ClosedError, match="lost the connection"):
        await failing.wait()
    await client_log.until("Reconnected")
    assert (await call(client, "a")).data == b"back"
    service = await serve(closed, "c", BlockedHandler())
    await closed.close()
    await service.wait()


async def test_a_cancelled_start_leaves_no_subscription(relay, connect_to):
    client = await connect_to(relay.url)
    relay.stream_open.clear()
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(serve(client, "a", BlockedHandler()), 0.02)
    relay.stream_open.set()
    with pytest.raises(NoRespondersError):
        await call(client, "a")


async def test_strangers_with_bad_reply_subjects_do_no_harm(endpoint, new_client, client_log):
    client = await new_client()
    await serve(client, "a", answering(b"fine"), on_tunnel=BlockedHandler())
    reader, writer = await asyncio.open_connection("127.0.0.1", endpoint.daemon.port)
    writer.write(b'CONNECT {"verbose":false,"pedantic":false}\r\n')
    for subject in b"a", b"_SVC.ping", b"_SVC.tunnel.a":
        for reply in b"", b"x.*", b"..", b"x" * 4020:
            writer.write(b"PUB %b %b 1\r\n\xff\r\n" % (subject, reply))
    writer.write(b"PING\r\n")
    await reader.readuntil(b"PONG")
    writer.close()
    assert ((await call(client, "a")).data, client_log.lines) == (b"fine", [])


async def test_nats_py_calls_our_members_and_joins_them(new_client, stock):
    async def refuse(_):
        raise ServiceError("no", 403)

    async def stock_member(request):
        await request.respond_error("402", "pay first")

    client = await new_client()
    await serve(client, "a", refuse)
    answer = await stock.request("a", timeout=10)
    assert answer.headers == {"Nats-Service-Error": "no", "Nats-Service-Error-Code": "403"}
    micro = await nats.micro.add_service(stock, name="a", version="1.0.0")
    await micro.add_endpoint(name="a", handler=stock_member)
    broadcasts = await stock.subscribe("_SVC.all.a")
    await settle(stock)
    errors = await asyncio.gather(*(call(client, "a") for _ in range(40)), return_exceptions=True)
    assert {(error.code, str(error)) for error in errors} == {(403, "no"), (402, "pay first")}
    await broadcast(client, "a", b"all")
    assert (await broadcasts.next_msg(10)).data == b"all"


async def test_silence_falls_back_only_if_the_caller_allows_it(new_client):
    client, slow = await new_client(), BlockedHandler()
    await serve(client, "slow", slow)
    await serve(client, "spare", answering(b"spare"))
    mute = await client.subscribe("mute")
    with pytest.raises(TimedOutError, match="'mute'"):
        await call(client, ["nobody", "mute", "spare"], timeout=0.02)
    await mute.next(10)
    assert (await call(client, ["mute", "spare"], fall_back_after=0.01)).data == b"spare"
    await mute.next(10)

    asking = asyncio.ensure_future(call(client, ["slow", "mute"], b"x", 30, fall_back_after=0.01))
    await mute.next(10)
    slow.open.set()
    assert (await asking).data == b"x"
    with pytest.raises(NoRespondersError, match="any of 'no', 'none'"):
        await call(client, ["no", "none"])
    with pytest.raises(TimedOutError):
        await call(client, ["mute", "none"], timeout=0.02, fall_back_after=0.01)


async def test_a_survey_ends_at_its_deadline_and_tells_silence_from_nobody(new_client):
    client = await new_client()
    questions = await client.subscribe("a")
    answers = await client.survey("a", timeout=0.02)
    assert [answer async for answer in answers] == []
    await (await questions.next(10)).respond(b"late")
    await client.flush()
    assert [answer async for answer in answers] == []
    with pytest.raises(NoRespondersError):
        await anext(await client.survey("nobody", timeout=60))
    unfinished = await client.survey("a", timeout=60)
    await client.close()
    with pytest.raises(ClosedError):
        await anext(unfinished)


async def test_concurrent_surveys_each_gather_their_own_answers_from_nats_py(new_client, stock):
    async def echo(message):
        await message.respond(message.data)

    for _ in range(3):
        await stock.subscribe("a", cb=echo)
    await settle(stock)
    client = await new_client()
    surveys = {n: await client.survey("a", b"%d" % n, 60, max_messages=n) for n in (1, 2, 3)}
    for number, answers in surveys.items():
        assert [answer.data async for answer in answers] == [b"%d" % number] * number


async def test_bad_arguments_are_rejected(broker, connect_to):
    client = await connect_to(broker.url)
    for attempt in [
        serve(client, "a.*", BlockedHandler()),
        serve(client, "a", heartbeat=None),
        serve(client, "a", BlockedHandler(), concurrency=0),
        serve(client, "a", heartbeat=0),
        serve(client, "a", heartbeat=math.inf),
        serve(client, "a", metadata={"port": 1}),
        serve(client, "a", metadata={"a": "b" * 5000}),
        call(client, []),
        call(client, ["a", "b c"]),
        call(client, ["a", "b"], fall_back_after=-1),
        broadcast(client, ""),
        client.survey("a", timeout=math.nan),
        client.survey("a", max_messages=0),
        client.survey("a.>"),
    ]:
        with pytest.raises(InvalidError):
            await attempt
