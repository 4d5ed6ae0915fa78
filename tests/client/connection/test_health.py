"""A server that has stopped is left. One that is idle, slow or holding back is not."""

import asyncio
import contextlib
import math
import socket
import time

import pytest

from cli.processes import assert_fails, finish, running
from client.brokers import assert_works
from harness.link import BROKER, Link
from subduct.client import ClosedError, InvalidError, UnconfirmedError, connect
from subduct.client.connection import health, reconnector

INTERVAL_S = 0.1
# Three times the silence that the client allows.
LONG_S = 3 * health.SILENT_INTERVALS * INTERVAL_S
# For a real server that must answer in time, on a busy machine too.
EASY_INTERVAL_S = 0.3


@pytest.fixture
def no_publisher_grace(monkeypatch):
    """A publisher allows no more silence than a subscriber."""
    monkeypatch.setattr(health, "MIN_PUBLISHER_SILENCE_S", 0)


@pytest.fixture
def spare(shared_server):
    return shared_server("subduct")


@contextlib.asynccontextmanager
async def server_that(behaves):
    """Admits a client, and then leaves the connection to `behaves`. Gives the URL."""
    tasks = []

    async def admit(reader, writer):
        tasks.append(asyncio.current_task())
        with contextlib.closing(writer):
            writer.write(b"INFO {}\r\n")
            await reader.readuntil(b"PING\r\n")
            writer.write(b"PONG\r\n")
            await behaves(reader, writer)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16384)
        async with await asyncio.start_server(admit, sock=listener, limit=16384):
            try:
                yield f"127.0.0.1:{listener.getsockname()[1]}"
            finally:
                for task in tasks:
                    task.cancel()


async def flood(client):
    while True:
        await client.publish("a", bytes(50_000))


async def test_a_frozen_server_is_left_for_another(endpoint, spare, connect_to, client_log):
    urls = [endpoint.url, spare.url]
    client = await connect_to(urls, datagram=endpoint.datagram, ping_interval=INTERVAL_S)
    subscription = await client.subscribe("a", confirm=True)
    with endpoint.daemon.frozen():
        await client_log.until(f"Reconnected to 127.0.0.1:{spare.port}")
        await (await connect_to(spare.url)).publish("a", b"x")
        assert (await subscription.next(10)).data == b"x"
    assert client_log.count(f"Reconnecting .*:{endpoint.daemon.port} does not answer pings")


async def test_a_publisher_leaves_too_and_reports_what_it_sent(
    endpoint, spare, connect_to, client_log, no_publisher_grace
):
    client = await connect_to(
        [endpoint.url, spare.url], datagram=endpoint.datagram, ping_interval=INTERVAL_S
    )
    with endpoint.daemon.frozen():
        async with asyncio.timeout(20):
            while not client_log.count(f"Reconnected to 127.0.0.1:{spare.port}"):
                await client.publish("a", bytes(1000))
        with pytest.raises(UnconfirmedError, match=str(endpoint.daemon.port)):
            await client.flush()
    await client.flush()


async def test_a_lone_server_that_wakes_up_keeps_its_connection(
    endpoint, new_client, client_log, no_publisher_grace
):
    client = await new_client(ping_interval=INTERVAL_S)
    subscription = await client.subscribe("a", confirm=True)
    with endpoint.daemon.frozen():
        await client.publish("a", b"before")
        await client_log.until("does not answer pings")
        waiting = asyncio.ensure_future(client.publish("a", b"during"))
    await waiting
    await client.flush()
    assert [(await subscription.next(10)).data for _ in range(2)] == [b"before", b"during"]
    assert client_log.count("answers again") and not client_log.count("Reconnected|lost")


@pytest.mark.parametrize(("seconds", "cause"), [(0, "does not answer pings"), (0.2, "gave up")])
async def test_a_server_that_stays_frozen_ends_the_client(spare, connect_to, seconds, cause):
    client = await connect_to(spare.url, ping_interval=INTERVAL_S, reconnect=seconds)
    subscription = await client.subscribe("a", confirm=True)
    with spare.frozen(), pytest.raises(ClosedError, match=cause):
        await subscription.next(20)


async def test_a_connection_that_died_on_the_way_is_replaced(connect_to, client_log, monkeypatch):
    monkeypatch.setattr(reconnector, "RECOVERY_TIMEOUT_S", 0.05)
    visits = []

    async def answers_all_but_the_first(reader, writer):
        visits.append(writer)
        async for line in reader:
            if line == b"PING\r\n" and writer is not visits[0]:
                writer.write(b"PONG\r\n")

    async with server_that(answers_all_but_the_first) as url:
        client = await connect_to(url, ping_interval=INTERVAL_S)
        await client_log.until("Reconnected")
        await client.flush()
        await client.close()
    assert len(visits) == 2


async def test_an_idle_server_and_a_blocked_event_loop_are_no_silence(
    spare, connect_to, client_log
):
    client = await connect_to(spare.url, ping_interval=EASY_INTERVAL_S, reconnect=0)
    await asyncio.sleep(4 * EASY_INTERVAL_S)
    await client.flush()
    # The PING is out, and its answer does not come before the loop is blocked.
    with spare.frozen():
        await asyncio.sleep(1.3 * EASY_INTERVAL_S)
        time.sleep(4 * EASY_INTERVAL_S)
        await asyncio.sleep(0.01)
    await assert_works(client)
    assert client_log.lines == []


@pytest.mark.parametrize("direction", ["up", "down"])
async def test_a_slow_transfer_is_not_silence(
    connect_to, client_log, no_publisher_grace, direction
):
    done = asyncio.Event()

    async def transfers_slowly(reader, writer):
        writer.write(b"MSG a 1 1000\r\n")
        for _ in range(50):
            await asyncio.sleep(LONG_S / 50)
            if direction == "up":
                await reader.read(16384)
            else:
                writer.write(b"x")
        done.set()
        await asyncio.Future()

    async with server_that(transfers_slowly) as url:
        client = await connect_to(url, ping_interval=INTERVAL_S, reconnect=0, timeout=1)
        flooding = asyncio.ensure_future(flood(client))
        await done.wait()
        assert not flooding.done() and client_log.lines == []
        with pytest.raises(ClosedError, match="does not answer pings"):
            await asyncio.wait_for(flooding, 20)


async def test_the_kernel_times_out_only_a_connection_that_is_silent(
    spare, connect_to, monkeypatch
):
    monkeypatch.setattr(health, "USER_TIMEOUT_AFTER_S", 0.5)
    client = await connect_to(spare.url, ping_interval=INTERVAL_S)
    sock = client._reconnector.latest.stream.socket

    async def until_timeout_is(milliseconds):
        async with asyncio.timeout(20):
            while sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT) != milliseconds:
                await asyncio.sleep(0.01)

    with spare.frozen():
        await until_timeout_is(60_000)
    await until_timeout_is(0)


@pytest.mark.kernel
async def test_datagram_clients_stay_while_the_kernel_forwards(
    serve, client_log, no_publisher_grace
):
    with Link() as veth:
        first, second = veth.serve("--offload", "full"), serve(prefix=veth.near.prefix, host=BROKER)
        urls = [f"{BROKER}:{first.port}", f"{BROKER}:{second.port}"]
        options = {"datagram": "required", "ping_interval": EASY_INTERVAL_S}
        with veth.far.entered():
            async with (
                await connect(urls, **options) as publisher,
                await connect(urls, **options) as subscriber,
            ):
                subscription = await subscriber.subscribe("a", confirm=True)
                veth.settle()
                with first.frozen():
                    for _ in range(50):
                        await publisher.publish("a", b"x")
                        assert (await subscription.next(10)).data == b"x"
                        await asyncio.sleep(EASY_INTERVAL_S / 10)
                    assert client_log.count("staying while frames") == len(client_log.lines)
                    # Once no frames pass, there is nothing to stay for.
                    await client_log.until(f"Reconnected to {urls[1]}", 2)
                    assert client_log.count("staying while frames") == 2


@pytest.mark.kernel
@pytest.mark.parametrize("mode", ["off", "full"])
async def test_a_datagram_client_with_no_frames_waits_no_longer_than_others(client_log, mode):
    with Link() as veth:
        broker = veth.serve("--offload", mode)
        url = f"{BROKER}:{broker.port}"
        options = {"datagram": "required", "ping_interval": EASY_INTERVAL_S}
        with veth.far.entered():
            async with (
                await connect(url, **options) as staying,
                await connect(url, reconnect=0.2, **options) as leaving,
            ):
                kept = await staying.subscribe("a", confirm=True)
                ended = await leaving.subscribe("a", confirm=True)
                with broker.frozen():
                    with pytest.raises(ClosedError, match="gave up"):
                        await ended.next(10)
                    await client_log.until("Reconnecting for up to 60 s")
                await client_log.until("answers again")
                await staying.publish("a", b"x")
                assert (await kept.next(10)).data == b"x"
    assert client_log.count("answers again") == 1 and not client_log.count("kernel|Reconnected")


@pytest.mark.parametrize("interval", [0, -1, math.nan, None, True, "5"])
async def test_a_bad_interval_is_refused(spare, interval):
    with pytest.raises(InvalidError, match="ping_interval cannot be"):
        await connect(spare.url, ping_interval=interval)


def test_the_commands_take_the_interval(spare):
    flags = "a", "-s", spare.url, "--reconnect", "0", "--ping-interval"
    with (
        running("sub", *flags, "inf", "--raw", "--count", "1") as staying,
        running("sub", *flags, "0.2") as leaving,
    ):
        with spare.frozen():
            assert_fails(leaving, "does not answer pings")
        with running("pub", "a", "x", "-s", spare.url):
            assert finish(staying) == (0, b"x\n", b"")
