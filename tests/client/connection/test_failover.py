"""Several servers: given, discovered from a cluster, and leaving as lame ducks."""

import asyncio
import contextlib
import signal
import socket
import ssl

import pytest

from client.brokers import KINDS, assert_works, configured
from client.proxy import Relay
from harness.certificates import Authority
from subduct.client import ConnectError, LoginError, connect
from subduct.frame import Kind

LAME_DUCK = 'lame_duck_duration: "60s"\nlame_duck_grace_period: "50s"\n'


@pytest.fixture(params=KINDS)
def start_server(request):
    with contextlib.ExitStack() as stack:
        yield lambda text="": stack.enter_context(configured(request.param, text))


@pytest.fixture
def closed_port():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{unused.getsockname()[1]}"


def node(start_server, text, seed=None):
    routes = ""
    if seed:
        place = seed.wait_for_log(r"route connections on (\S+)")[1]
        routes = f'routes: ["nats://{place}"]'
    return start_server(f'{text}\ncluster {{ name: c, listen: "127.0.0.1:-1", {routes} }}')


async def until_routed(client, other):
    """By then each node has also told its clients of the other."""
    probes = await other.subscribe("probe", confirm=True)
    async with asyncio.timeout(30):
        while True:
            await client.publish("probe")
            with contextlib.suppress(TimeoutError):
                await probes.next(0.02)
                break
    await client.flush()


async def test_the_first_server_that_accepts_is_used_and_the_next_takes_over(
    start_server, closed_port, connect_to, client_log
):
    first, second = start_server(), start_server()
    client = await connect_to(f"{closed_port}, {first.url},{second.url}")
    subscription = await client.subscribe("a", confirm=True)
    first.process.kill()
    await client_log.until(f"Reconnected to 127.0.0.1:{second.port}")
    await (await connect_to(second.url)).publish("a", b"x")
    assert (await subscription.next(10)).data == b"x"


async def test_every_servers_failure_is_told(start_server, closed_port):
    locked = start_server("authorization { token: t }")
    with pytest.raises(LoginError, match=r"Connection refused.* \| .*refused the login"):
        await connect([closed_port, locked.url])
    with pytest.raises(ConnectError, match="Connection refused"):
        await connect([closed_port, closed_port])


async def test_a_discovered_server_gets_the_same_login_and_certificate_name(
    start_server, connect_to, client_log, tmp_path
):
    authority = Authority(tmp_path)
    cert, key = authority.issue("cluster", dns=["localhost"])
    trust = ssl.create_default_context(cafile=authority.ca_file)
    text = f'authorization {{ token: t }}\ntls {{ cert_file: "{cert}", key_file: "{key}" }}'
    first = node(start_server, text)
    client = await connect_to(f"tls://t@localhost:{first.port}", tls=trust)
    second = node(start_server, text, first)
    await until_routed(client, await connect_to(f"t@localhost:{second.port}", tls=trust))
    first.process.kill()
    await client_log.until(f"Reconnected to 127.0.0.1:{second.port}")
    await assert_works(client)


async def test_a_lame_duck_is_left_with_no_message_lost_or_in_doubt(
    start_server, connect_to, client_log
):
    first = node(start_server, LAME_DUCK)
    second = node(start_server, LAME_DUCK, first)
    client, watcher = await connect_to(first.url), await connect_to(second.url)
    subscription = await watcher.subscribe("a")
    await until_routed(client, watcher)
    first.process.send_signal(signal.SIGUSR2)
    sent = 0
    async with asyncio.timeout(30):
        while not client_log.count(f"Reconnected to 127.0.0.1:{second.port}"):
            await client.publish("a", b"%d" % sent)
            sent += 1
            await asyncio.sleep(0)
    await client.flush()
    assert {int((await subscription.next(10)).data) for _ in range(sent)} == set(range(sent))
    assert client_log.count("lame duck") == 1 and len(client_log.lines) == 2
    first.process.kill()


async def test_a_lame_duck_is_handed_what_was_kept_for_a_subscriber(broker, connect_to):
    with configured("subduct", LAME_DUCK) as duck:
        async with Relay(duck) as relay:
            reader = await connect_to(relay.url, datagram="required", reconnect=0)
            client = await connect_to([duck.url, broker.url], datagram="required")
            subscription = await reader.subscribe("a", confirm=True)
            relay.loses = lambda frame: frame.kind == Kind.MSG
            await client.publish("a", b"kept")
            await client.flush()
            duck.process.send_signal(signal.SIGUSR2)
            try:
                assert (await subscription.next(10)).data == b"kept"
            finally:
                duck.process.kill()


async def test_a_lame_duck_is_kept_while_there_is_no_other_server(
    start_server, closed_port, connect_to, client_log
):
    daemon = start_server(LAME_DUCK)
    clients = [await connect_to(daemon.url), await connect_to([daemon.url, closed_port])]
    daemon.process.send_signal(signal.SIGUSR2)
    await client_log.until("lame duck", 2)
    for client in clients:
        await assert_works(client)
    daemon.process.kill()
    await client_log.until("Reconnecting", 2)


async def test_a_server_cannot_send_its_clients_to_a_socket_file_or_nonsense(
    relay, connect_to, client_log, tmp_path
):
    visits = []
    async with await asyncio.start_unix_server(lambda *ends: visits.append(ends), tmp_path / "s"):
        client = await connect_to(relay.url)
        urls = b'["unix://%b", 7, "", "127.0.0.1:x"]' % bytes(tmp_path / "s")
        relay.forge_on_stream(b'INFO {"connect_urls":%b}\r\n' % urls)
        await client.flush()
        relay.hang_up()
        await client_log.until("Reconnected")
    assert not visits
