"""Messages that are dropped for a slow reader are never dropped in silence."""

import asyncio
import gc
import weakref

import pytest

from cli.processes import running
from client.brokers import configured
from subduct.client import LostError, blocking, connect, logs
from subduct.client.connection import sockets, stream, udp
from subduct.client.protocol import pending

TEN = [b"%d" % number for number in range(10)]


@pytest.fixture
def broker(shared_server):
    return shared_server("subduct")


async def test_an_overflow_warns_at_once_and_then_seldom(
    broker, connect_to, client_log, monkeypatch
):
    monkeypatch.setattr(pending, "MAX_PENDING_MESSAGES", 4)
    client = await connect_to(broker.url)
    full, other = await client.subscribe("a"), await client.subscribe("b")
    await client.publish_many("a", TEN)
    await client.flush()
    assert client_log.lines == ["Dropping messages on 'a' (1 so far): too many are unread"]
    monkeypatch.setattr(logs, "REPEAT_AFTER_S", 0)
    await client.publish("a")
    await client.flush()
    assert client_log.count("7 so far") == 1
    other.check()
    with pytest.raises(LostError, match="dropped 7 messages on 'a'"):
        full.check()


async def test_check_can_leave_out_drops_that_the_reader_has_not_reached(
    broker, connect_to, monkeypatch
):
    monkeypatch.setattr(pending, "MAX_PENDING_MESSAGES", 4)
    client = await connect_to(broker.url)
    full = await client.subscribe("a")
    await client.publish_many("a", TEN)
    await client.flush()
    for _ in range(4):
        await full.next(10)
        full.check(so_far=True)
    await client.publish("a")
    await full.next(10)
    with pytest.raises(LostError):
        full.check(so_far=True)


@pytest.mark.parametrize("queue", [None, "q"])
async def test_an_overflow_of_the_udp_socket_warns(
    broker, connect_to, client_log, monkeypatch, queue
):
    monkeypatch.setattr(udp, "RECEIVE_BUFFER_BYTES", 212_992)  # Linux's default limit.
    client = await connect_to(broker.url, datagram="required", reliable=False)
    sub = await client.subscribe("a", queue, confirm=True)
    with running("pub", "a", "x" * 1000, "--count", "2000", "-s", broker.url) as pub:
        assert pub.wait(30) == 0  # Meanwhile the event loop reads nothing.
    await client_log.until("Incoming messages may be lost: the UDP socket overflowed")
    with pytest.raises(LostError, match="UDP socket overflowed"):
        sub.check()


async def test_a_client_that_is_cut_off_is_told_why_and_reconnects(
    connect_to, client_log, monkeypatch
):
    monkeypatch.setattr(sockets, "BEHIND_BYTES", 1 << 30)  # Only the broker's word counts.
    with configured("subduct", "max_pending: 2MB") as daemon:
        client = await connect_to(daemon.url)
        sub = await client.subscribe("a", confirm=True)
        with running("pub", "a", "x" * 100_000, "--count", "300", "-s", daemon.url) as pub:
            assert pub.wait(30) == 0  # Meanwhile the event loop reads nothing.
        await client_log.until("Reconnected")
        assert client_log.count("Reconnecting .* the server said 'Slow Consumer'") == 1
        assert client_log.count("Incoming messages may be lost") == 1
        with pytest.raises(LostError):
            sub.check()
        await client.publish("a", b"after")
        await client.flush()
        while (data := (await sub.next(10)).data) != b"after":
            assert data == b"x" * 100_000


@pytest.mark.usefixtures("fast_udp_checks")
@pytest.mark.parametrize("catches_up", [True, False])
async def test_a_lost_connection_is_a_loss_only_for_a_client_that_is_behind(
    relay, connect_to, client_log, catches_up
):
    client = await connect_to(relay.url)
    sub = await client.subscribe("a", confirm=True)
    relay.stream_open.clear()
    relay.forge_on_stream(b"MSG a 01 1\r\nx\r\n" * 3000)
    await sub.next(10)
    if catches_up:
        relay.stream_open.set()
        async with asyncio.timeout(20):
            while client._reconnector.latest.stream.behind:
                await asyncio.sleep(0.01)
    relay.hang_up()
    await client_log.until("Reconnecting")
    assert client_log.count("Incoming messages may be lost") == (not catches_up)


async def test_the_stream_waits_for_a_nearly_full_subscription_that_keeps_up(
    broker, connect_to, monkeypatch
):
    monkeypatch.setattr(pending, "MAX_PENDING_BYTES", 4 << 20)
    client, publisher = await connect_to(broker.url), await connect_to(broker.url)
    sub, pauses = await client.subscribe("a", confirm=True), asyncio.Queue()
    pause = stream.Stream.on_pause
    monkeypatch.setattr(stream, "PAUSE_S", 0)

    def read_a_little(self):
        pauses.put_nowait(sub._pending.take_many(8))
        pause(self)

    monkeypatch.setattr(stream.Stream, "on_pause", read_a_little)
    await publisher.publish_many("a", [bytes(50_000)] * 200)
    await publisher.flush()
    await client.flush(20)
    taken = sum(len(pauses.get_nowait()) for _ in range(pauses.qsize()))
    assert (taken + len(sub._pending), sub.dropped) == (200, 0)


async def test_the_stream_resumes_for_a_subscription_that_is_not_read(
    broker, connect_to, monkeypatch
):
    monkeypatch.setattr(pending, "MAX_PENDING_BYTES", 1 << 20)
    client, publisher = await connect_to(broker.url), await connect_to(broker.url)
    unread, other = await client.subscribe("a"), await client.subscribe("b", confirm=True)
    await publisher.publish_many("a", [bytes(50_000)] * 50)
    await publisher.publish("b")
    await other.next(10)
    assert unread.dropped == 30


@pytest.mark.parametrize("datagram", [False, "required"])
async def test_a_client_that_closes_far_behind_is_freed(broker, connect_to, monkeypatch, datagram):
    if not datagram:
        monkeypatch.setattr(pending, "MAX_PENDING_BYTES", 9 << 20)
    client = await connect(broker.url, datagram=datagram)
    publisher = await connect_to(broker.url, datagram=datagram)
    queue = (await client.subscribe("a", confirm=True))._pending
    publishing = asyncio.create_task(publisher.publish_many("a", [bytes(1000)] * 10_000))
    async with asyncio.timeout(20):
        while queue.bytes < 8 << 20:
            await asyncio.sleep(0)
    await client.close()
    await publishing
    sender = weakref.ref(client._sender)
    del client, queue
    async with asyncio.timeout(10):
        while sender():  # The loop's last timers may still refer to it.
            await asyncio.sleep(0.05)
            gc.collect()


@pytest.mark.parametrize("overflows", [True, False])
async def test_a_connection_that_ends_before_an_overflow_is_repaired_is_a_loss(
    serve, connect_to, client_log, monkeypatch, overflows
):
    monkeypatch.setattr(udp, "RECEIVE_BUFFER_BYTES", 212_992)
    broker = serve()
    sub = await (await connect_to(broker.url, datagram="required")).subscribe("a", confirm=True)
    publisher = blocking.connect(broker.url, datagram="required", reconnect=0)
    with publisher:  # Meanwhile the event loop reads nothing.
        publisher.publish_many("a", [bytes(1000)] * (2000 if overflows else 20))
        publisher.flush()
        broker.process.kill()
        broker.process.wait()
    await client_log.until("Reconnecting")
    if overflows:
        # If the publisher's newest frame came by TCP in time, the client can count the gap too.
        with pytest.raises(LostError, match=r"missed \d+ messages|while this client was behind"):
            sub.check()
    else:
        sub.check()
