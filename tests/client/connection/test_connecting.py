"""Settings, and peers that are not what the client hoped for."""

import asyncio
import contextlib
import json
import math
import socket

import pytest

from subduct.client import ClosedError, ConnectError, DatagramError, InvalidError, connect


@contextlib.asynccontextmanager
async def scripted(script):
    """The URL of a peer that runs `script`, and then waits for the client to hang up."""
    finished = asyncio.get_running_loop().create_future()

    async def handle(reader, writer):
        with contextlib.closing(writer):
            await script(reader, writer)
            await reader.read()
        finished.set_result(None)

    async with await asyncio.start_server(handle, "127.0.0.1", 0) as server:
        yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        await asyncio.wait_for(finished, 10)


async def greet(reader, writer, info=b"{}"):
    writer.write(b"INFO %b\r\n" % info)
    options = json.loads((await reader.readline()).removeprefix(b"CONNECT"))
    assert await reader.readline() == b"PING\r\n"
    writer.write(b"PONG\r\n")
    return options


async def test_a_closed_port_is_named():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(ConnectError, match=f"{address}: Connection refused; start"):
            await connect(address)


@pytest.mark.parametrize(
    ("greeting", "complaint"),
    [
        (b"", "no NATS server answered"),
        (b"SSH-2.0-OpenSSH\r\n", "is not NATS"),
    ],
)
async def test_a_peer_that_cannot_serve_is_explained_and_left(greeting, complaint):
    async def script(_, writer):
        writer.write(greeting)

    async with scripted(script) as url:
        with pytest.raises(ConnectError, match=complaint):
            await connect(url, timeout=10 if greeting else 0.1)


async def test_the_client_gives_its_name_and_answers_pings():
    heard = asyncio.Queue()

    async def script(reader, writer):
        heard.put_nowait((await greet(reader, writer))["name"])
        writer.write(b"PING\r\n")
        heard.put_nowait(await reader.readline())

    async with scripted(script) as url, await connect(url, name="till 7"):
        assert [await heard.get(), await heard.get()] == ["till 7", b"PONG\r\n"]


async def test_a_fatal_error_reaches_the_iterator_in_the_servers_words():
    async def script(reader, writer):
        await greet(reader, writer)
        await reader.readline()
        writer.write(b"-ERR 'Slow Consumer'\r\n")
        writer.write_eof()

    async with scripted(script) as url, await connect(url, reconnect=0) as client:
        with pytest.raises(ClosedError, match="Slow Consumer"):
            await anext(await client.subscribe("a"))


async def test_an_offer_with_no_session_is_no_datagram_leg():
    async def script(reader, writer):
        await greet(reader, writer, b'{"subduct_datagram":{"version":1,"port":1}}')

    async with scripted(script) as url:
        with pytest.raises(DatagramError, match="granted no datagram session"):
            await connect(url, datagram="required")


@pytest.mark.parametrize(
    "options",
    [{"datagram": "yes"}, {"reconnect": -1}, {"reconnect": True}, {"reconnect": math.nan}],
)
async def test_a_bad_setting_is_rejected(broker, options):
    with pytest.raises(InvalidError, match=next(iter(options))):
        await connect(broker.url, **options)
