"""A client outlives its connections."""

import asyncio
import itertools
import os
import signal

import pytest

from subduct.client import ClosedError, Counts, NoRespondersError, TimedOutError, UnconfirmedError
from subduct.client.connection import reconnector
from subduct.frame import Kind


async def kill(daemon, client_log):
    daemon.process.kill()
    await client_log.until("Reconnecting")


async def test_subscriptions_come_back_as_they_were(endpoint, restart, new_client, client_log):
    client = await new_client()
    plain, counted = await client.subscribe("a"), await client.subscribe("b", max_messages=3)
    members = [await client.subscribe("a", queue="q") for _ in range(2)]
    dropped = await client.subscribe("c")
    await client.flush()
    await client.publish("b", b"before")
    await client.flush()
    await kill(endpoint.daemon, client_log)
    assert client.leg is None
    await dropped.unsubscribe()
    restart(endpoint.daemon)
    await client_log.until("Reconnected")

    assert client.leg == ("datagram" if endpoint.datagram else "stream")
    await client.publish_many("a", [b"x"] * 20)
    await client.publish_many("b", [b"1", b"2"])
    for subject in "b", "c":
        with pytest.raises(NoRespondersError):
            await client.request(subject)
    await client.flush()
    await client.close()
    assert [message.data async for message in counted] == [b"before", b"1", b"2"]
    assert len([message async for message in plain]) == 20
    assert len([message for member in members async for message in member]) == 20
    assert (client.counts, len(client_log.lines)) == (Counts(), 2)


async def test_a_request_in_flight_takes_a_reply_on_the_next_connection(
    endpoint, restart, new_client, client_log
):
    client = await new_client()
    service = await client.subscribe("ask")
    asking = asyncio.ensure_future(client.request("ask", timeout=30))
    question = await service.next(10)
    await kill(endpoint.daemon, client_log)
    restart(endpoint.daemon)
    await question.respond(b"late")
    assert (await asking).data == b"late"
    await client.close()
    assert [message async for message in service] == []


async def test_calls_wait_out_the_gap_in_order_unless_they_time_out(
    endpoint, restart, new_client, client_log
):
    client = await new_client()
    sub = await client.subscribe("a")
    await kill(endpoint.daemon, client_log)
    payloads = [b"%d" % number for number in range(500)]
    waiting = [asyncio.ensure_future(client.publish("a", payload)) for payload in payloads]
    with pytest.raises(TimedOutError):
        await client.request("a", b"given up", 0.05)
    assert not any(call.done() for call in waiting)
    restart(endpoint.daemon)
    await asyncio.gather(*waiting)
    await client.flush()
    await client.close()
    assert [message.data async for message in sub] == payloads


async def test_flush_reports_messages_that_died_with_the_server(
    endpoint, restart, new_client, client_log
):
    client = await new_client()
    endpoint.daemon.process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, endpoint.daemon.process.pid, os.WSTOPPED)
    await client.publish("a")
    await kill(endpoint.daemon, client_log)
    restart(endpoint.daemon)
    with pytest.raises(UnconfirmedError):
        await client.flush(20)
    await client.flush()
    assert client_log.count("may be lost") == 1


@pytest.mark.parametrize(
    "reason",
    [b"Stale Connection", b"maximum subscriptions exceeded", b"Permissions Violation for Publish"],
)
async def test_an_old_connections_error_does_not_surface_on_the_new_one(
    relay, connect_to, client_log, reason
):
    client = await connect_to(relay.url)
    relay.forge_on_stream(b"-ERR '%b'\r\n" % reason)
    relay.hang_up()
    await client_log.until("Reconnected")
    assert client_log.count(f"Reconnecting.*{reason.decode()}") == 1
    await client.subscribe("a", confirm=True)
    await client.flush()


async def test_a_flush_that_spans_the_gap_raises_only_the_doubt(relay, connect_to, client_log):
    client = await connect_to(relay.url)
    relay.stream_open.clear()
    await client.publish("a")
    flushing = asyncio.ensure_future(client.flush(20))
    relay.forge_on_stream(b"-ERR 'Stale Connection'\r\n")
    relay.hang_up()
    await client_log.until("Reconnecting")
    relay.stream_open.set()
    with pytest.raises(UnconfirmedError):
        await flushing
    await client.flush()


async def test_giving_up_reaches_every_waiter(broker, connect_to, client_log):
    client = await connect_to(broker.url, reconnect=0.3)
    sub = await client.subscribe("a")
    await kill(broker, client_log)
    calls = sub.next(10), client.publish("a"), client.request("a"), client.subscribe("b")
    for error in await asyncio.gather(*calls, client.flush(), return_exceptions=True):
        assert isinstance(error, ClosedError)
        assert "gave up reconnecting after 0.3 s: cannot connect" in str(error)


async def test_close_in_the_gap_ends_every_wait_and_task(broker, connect_to, client_log):
    tasks = asyncio.all_tasks()
    client = await connect_to(broker.url, datagram=True)
    sub = await client.subscribe("a")
    await kill(broker, client_log)
    publishing = asyncio.ensure_future(client.publish("a"))
    await client.close()
    with pytest.raises(ClosedError, match="client is closed"):
        await publishing
    assert [message async for message in sub] == []
    assert asyncio.all_tasks() <= tasks


async def test_a_held_batch_is_reported_if_its_connection_ends(
    relay, connect_to, client_log, long_bursts
):
    client = await connect_to(relay.url, reconnect=20)
    await client.flush()
    for payload in b"lone", b"held", b"held":
        await client.publish("a", payload)
    # No peer can end a connection between a burst and the loop's next turn on cue.
    client._reconnector.latest.stream.on_lost(None)
    with pytest.raises(UnconfirmedError):
        await client.flush()
    assert client_log.count("The latest messages may be lost") == 1


async def test_the_backoff_is_random_and_doubles_up_to_a_limit(broker, connect_to, monkeypatch):
    ranges = asyncio.Queue()
    monkeypatch.setattr(reconnector.random, "uniform", lambda *ends: ranges.put_nowait(ends) or 0)
    await connect_to(broker.url)
    broker.process.kill()
    pauses = [await ranges.get() for _ in range(9)]
    assert all(low < high for low, high in pauses)
    assert all(new == min(2 * old, 2) for (_, old), (_, new) in itertools.pairwise(pauses))


async def test_a_publisher_id_that_is_given_out_again_starts_a_new_series(
    broker, restart, connect_to, client_log
):
    client = await connect_to(broker.url, datagram="required")
    sub = await client.subscribe("a")
    await client.flush()
    await client.publish("a", b"same")
    await sub.next(10)
    await kill(broker, client_log)
    restart(broker)
    await client_log.until("Reconnected")
    await client.publish("a", b"same")
    assert ((await sub.next(10)).data, sub.counts) == (b"same", Counts())


@pytest.mark.usefixtures("fast_udp_checks")
async def test_each_connection_tries_udp_again(relay, connect_to, client_log):
    relay.loses = lambda frame: True
    client = await connect_to(relay.url, datagram=True)
    sub = await client.subscribe("a")
    frames = []
    relay.loses = lambda frame: frames.append(frame.kind)
    relay.hang_up()
    await client_log.until("Reconnected")
    await client.publish("a")
    await sub.next(10)
    assert client.leg == "datagram" and {Kind.PUB, Kind.MSG} <= set(frames)
