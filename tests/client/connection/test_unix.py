"""Unix sockets."""

import tempfile

import pytest

from cli.processes import finish, running
from client.brokers import assert_works
from harness.daemon import Daemon
from subduct.client import ConnectError, DatagramError, connect


@pytest.fixture(scope="module")
def url():
    with tempfile.TemporaryDirectory() as folder:  # tmp_path can be too long for a socket.
        path = f"{folder}/a broker.sock"
        with Daemon.subduct("--unix", path, "--auth", "t"):
            yield f"unix://t@{path}".replace(" ", "%20")


async def test_the_library_and_the_commands_meet_on_a_unix_socket(url, connect_to):
    client = await connect_to(url)
    await assert_works(client)
    subscription = await client.subscribe("a", confirm=True)
    with running("pub", "a", "x", NATS_URL=url) as pub:
        assert finish(pub) == (0, b"", b"")
    assert (await subscription.next(10)).data == b"x"


async def test_datagrams_beside_a_unix_socket_fail_rather_than_fall_back(url):
    with pytest.raises(DatagramError, match="Unix socket, which has no datagram leg"):
        await connect(url, datagram=True)


async def test_a_path_that_leads_nowhere_is_named(url):
    with pytest.raises(ConnectError, match=r"a broker\.sock2: No such file"):
        await connect(f"{url}2")
    with pytest.raises(ConnectError, match="path too long"):
        await connect(url + "x" * 200)
