"""A publisher that the broker stalls waits for as long as that lasts, and loses nothing."""

import asyncio
import contextlib
import select
import signal
import socket
import threading
from types import SimpleNamespace

import pytest

from cli.processes import finish, running
from harness.mesh import Mesh
from subduct.client import TimedOutError, connect
from subduct.client.connection import health

PAYLOAD = bytes(50_000)
SHORT_TIMEOUTS = {"ping_interval": 0.1, "reconnect": 0, "timeout": 0.5}
# Longer than any of those options allows.
STALL_S = 1.5 * health.MIN_PUBLISHER_SILENCE_S


class Route:
    """Carries a route, and can act as a far node that waits for its own readers."""

    def __init__(self, near_address):
        host, port = near_address.split(":")
        self._near_address, self._is_held = (host, int(port)), False
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"nats://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._carry, daemon=True).start()

    @contextlib.contextmanager
    def held(self):
        self._is_held = True
        try:
            yield
        finally:
            self._is_held = False

    def _carry(self):
        with (
            self._listener,
            self._listener.accept()[0] as far,
            socket.create_connection(self._near_address) as near,
            contextlib.suppress(OSError),
        ):
            while True:
                readable, _, _ = select.select([far] if self._is_held else [far, near], [], [], 0.1)
                if self._is_held and not readable:
                    near.sendall(b"PING\r\n")
                for source in readable:
                    if not (data := source.recv(1 << 20)):
                        return
                    (near if source is far else far).sendall(data)


@pytest.fixture
async def nodes(connect_to):
    """While the route is held it fills, and the near node stalls publishers on `a`."""
    with Mesh() as mesh:
        near = mesh.start(config={"max_pending": 4 << 20})
        route = Route(near.address)
        far = mesh.start(route.url)
        reader = await connect_to(far.daemon.url, ping_interval=60)
        subscription = await reader.subscribe("a", confirm=True)
        mesh.await_routes(near, far)
        yield SimpleNamespace(near=near.daemon, route=route, subscription=subscription)


async def publish_until_stalled(client):
    """Returns the number of messages."""
    count, stream = 0, client._reconnector.latest.stream
    async with asyncio.timeout(20):
        while True:
            await client.publish("a", PAYLOAD)
            count, pings = count + 1, stream.stall_pings
            with contextlib.suppress(TimedOutError):
                await client.flush(0.4)
            if not stream.confirmed and stream.stall_pings > pings + 1:
                return count


async def sizes(subscription, count):
    return [len((await subscription.next(20)).data) for _ in range(count)]


@pytest.mark.parametrize("call", ["flush", "close"])
async def test_a_stall_outlasts_every_timeout(nodes, connect_to, client_log, call):
    client = await connect_to(nodes.near.url, **SHORT_TIMEOUTS)
    with nodes.route.held():
        count = await publish_until_stalled(client)
        await client.publish("a", b"last")
        waiting = asyncio.ensure_future(getattr(client, call)())
        await asyncio.wait([waiting], timeout=STALL_S)
        assert not waiting.done()
    await waiting
    assert await sizes(nodes.subscription, count + 1) == [len(PAYLOAD)] * count + [4]
    assert client_log.lines == []


async def test_a_broker_that_freezes_during_a_stall_is_found_out(nodes, connect_to, client_log):
    client = await connect_to(nodes.near.url, **SHORT_TIMEOUTS | {"reconnect": 60})
    with nodes.route.held():
        await publish_until_stalled(client)
        with nodes.near.frozen():
            with pytest.raises(TimedOutError):
                await client.flush()
            await client_log.until("does not answer pings")


async def test_an_error_does_not_wait_for_the_end_of_a_stall(nodes, client_log):
    with nodes.route.held(), pytest.raises(KeyError):
        async with asyncio.timeout(20), await connect(nodes.near.url, **SHORT_TIMEOUTS) as client:
            await publish_until_stalled(client)
            raise KeyError
    assert client_log.count("The latest messages may be lost") == 1


async def test_pub_waits_out_a_stall_unless_it_gets_a_signal(nodes, connect_to):
    flags = "-s", nodes.near.url
    with running("pub", "a", *flags) as waiting_pub, running("pub", "a", *flags) as interrupted:
        for pub in waiting_pub, interrupted:
            pub.stdin.write(b"ready\n")
            await nodes.subscription.next(20)
        with nodes.route.held():
            await publish_until_stalled(await connect_to(nodes.near.url))
            waiting_pub.stdin.write(b"patient\n")
            waiting_pub.stdin.close()
            interrupted.stdin.write(b"x\n")
            await asyncio.sleep(0.5)
            interrupted.send_signal(signal.SIGINT)
            # That one's close uses up the timeout that the other's flush has too.
            status, _, errors = await asyncio.to_thread(finish, interrupted)
            assert status == 128 + signal.SIGINT and b"may be lost" in errors
            assert waiting_pub.poll() is None
        assert await asyncio.to_thread(waiting_pub.wait, 20) == 0
        while (await nodes.subscription.next(20)).data != b"patient":
            pass
