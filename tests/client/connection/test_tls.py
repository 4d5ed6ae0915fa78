"""TLS."""

import asyncio
import ssl

import pytest

from cli.processes import assert_fails, finish, running
from client.brokers import KINDS, assert_works, configured
from harness.certificates import Authority
from harness.ports import quiet_port
from subduct.client import (
    ClosedError,
    ConnectError,
    DatagramError,
    InvalidError,
    LostError,
    blocking,
    connect,
)


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(scope="module", params=KINDS)
def kind(request):
    return request.param


def tls_block(authority, extra=""):
    cert, key = authority.issue("broker", ips=["127.0.0.1"])
    return f'tls {{ cert_file: "{cert}", key_file: "{key}", timeout: 30, {extra} }}\n'


@pytest.fixture(scope="module")
def tls_server(kind, authority):
    with configured(kind, tls_block(authority)) as daemon:
        yield daemon


@pytest.fixture(scope="module")
def mutual_tls_server(kind, authority):
    extra = f'verify: true, ca_file: "{authority.ca_file}"'
    with configured(kind, tls_block(authority, extra)) as daemon:
        yield daemon


@pytest.fixture
def trust(authority):
    return ssl.create_default_context(cafile=authority.ca_file)


async def test_large_messages_pass_through_tls(tls_server, trust, connect_to):
    client = await connect_to(tls_server.url, tls=trust)
    subscription = await client.subscribe("a")
    payloads = [bytes([number]) * client.max_payload for number in range(8)]
    await client.publish_many("a", payloads)
    assert [(await subscription.next(30)).data for _ in payloads] == payloads


async def test_a_server_that_requires_tls_gets_it_on_the_systems_trust(
    tls_server, authority, connect_to, monkeypatch
):
    with pytest.raises(ConnectError, match="is not trusted: unable to get local issuer"):
        await connect(tls_server.url)
    monkeypatch.setenv("SSL_CERT_FILE", str(authority.ca_file))
    await assert_works(await connect_to(tls_server.url))
    with pytest.raises(ConnectError, match="is not trusted: Hostname mismatch"):
        await connect(f"tls://localhost:{tls_server.port}")


async def test_a_client_certificate_is_given_or_missed(
    mutual_tls_server, authority, trust, connect_to
):
    with pytest.raises(ConnectError, match="client certificate"):
        await connect(mutual_tls_server.url, tls=trust)
    trust.load_cert_chain(*authority.issue("ann"))
    await assert_works(await connect_to(mutual_tls_server.url, tls=trust))


async def test_optional_tls_is_used_only_if_asked_for(kind, authority, trust, connect_to):
    with configured(kind, tls_block(authority) + "allow_non_tls: true") as daemon:
        await assert_works(await connect_to(daemon.url))
        await assert_works(await connect_to(daemon.url, tls=trust))
        with pytest.raises(ConnectError, match="is not trusted"):
            await connect(daemon.url.replace("nats:", "tls:"))


async def test_a_login_is_never_sent_in_the_clear_when_tls_was_asked_for(relay, tls_server, trust):
    plain, untrusted = relay.url, tls_server.url.replace("nats:", "tls:")
    for url, tls in (
        (plain.replace("nats:", "tls:"), None),
        (plain, trust),
        ([untrusted, plain], None),
    ):
        with pytest.raises(ConnectError, match="offers no TLS"):
            await connect(url, token="secret", tls=tls)
    assert relay.streamed == b""
    with pytest.raises(InvalidError, match="SSLContext"):
        await connect(plain, tls=True)


@pytest.mark.parametrize("after", [b"", b"PONG\r\nnot TLS at all"])
async def test_a_peer_that_breaks_off_the_handshake_is_explained(trust, after):
    async def handle(reader, writer):
        writer.write(b'INFO {"tls_required":true}\r\n')
        await reader.read(1)
        writer.write(after)
        writer.close()

    async with await asyncio.start_server(handle, "127.0.0.1", 0) as server:
        with pytest.raises(ConnectError, match=r"TLS with \S+ failed: \w"):
            await connect(f"127.0.0.1:{server.sockets[0].getsockname()[1]}", tls=trust)


async def test_tls_is_started_again_on_a_new_connection(
    kind, authority, trust, connect_to, client_log
):
    port = str(quiet_port())
    with configured(kind, tls_block(authority), "-p", port) as first:
        client = await connect_to(first.url, tls=trust)
    with configured(kind, tls_block(authority), "-p", port):
        await client_log.until("Reconnected")
        await assert_works(client)


async def test_datagrams_beside_tls_fail_rather_than_fall_back(tls_server, trust):
    with pytest.raises(DatagramError, match="no datagram leg beside TLS"):
        await connect(tls_server.url, tls=trust, datagram=True)


async def test_a_broker_may_allow_datagrams_beside_tls(authority, trust, connect_to):
    with configured("subduct", tls_block(authority), "--datagrams") as daemon:
        client = await connect_to(daemon.url, tls=trust, datagram=True)
        await assert_works(client)
        assert client.leg == "datagram"


async def test_the_handshake_may_come_first(authority, trust, connect_to):
    with configured("subduct", tls_block(authority, "handshake_first: true")) as daemon:
        await assert_works(await connect_to(daemon.url, tls=trust, handshake_first=True))
        with blocking.connect(daemon.url, tls=trust, handshake_first=True) as client:
            client.flush()
        ca = str(authority.ca_file)
        with running("pub", "a", "x", "-s", daemon.url, "--tlsfirst", NATS_CA=ca) as pub:
            assert finish(pub) == (0, b"", b"")
        with pytest.raises(ConnectError, match="is not trusted"):
            await connect(daemon.url, handshake_first=True)
        with pytest.raises(ConnectError, match="give handshake_first=True or --tlsfirst"):
            await connect(daemon.url, tls=trust, timeout=1)


async def test_a_server_that_sends_info_first_is_named_as_such(tls_server, trust):
    with pytest.raises(ConnectError, match="it may not have handshake_first set"):
        await connect(tls_server.url, tls=trust, handshake_first=True)


def test_the_commands_take_certificates_and_name_a_bad_one(mutual_tls_server, authority):
    (cert, key), (_, other_key) = authority.issue("ann"), authority.issue("bob")
    files = {"NATS_CA": str(authority.ca_file), "NATS_CERT": str(cert), "NATS_KEY": str(key)}
    with running("pub", "a", "x", "-s", mutual_tls_server.url, **files) as pub:
        assert finish(pub) == (0, b"", b"")
    for flag, file, complaint in [
        ("--tlskey", other_key, "do not belong together"),
        ("--tlsca", key, "CA certificates .* PEM"),
        ("--tlscert", f"{cert}.missing", "missing.* No such file"),
    ]:
        with running("pub", "a", "x", "-s", mutual_tls_server.url, flag, file, **files) as pub:
            assert_fails(pub, complaint)


async def test_a_client_that_is_cut_off_behind_small_records_is_told(authority, trust, connect_to):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(*authority.issue("mock", ips=["127.0.0.1"]))

    async def flood_and_hang_up(reader, writer):
        writer.write(b'INFO {"tls_required":true}\r\n')
        await writer.start_tls(context)
        await reader.readuntil(b"PING\r\n")
        writer.write(b"PONG\r\n")
        await reader.readuntil(b"SUB ")
        for _ in range(40):
            writer.write(b"MSG a 01 1000\r\n%b\r\n" % bytes(1000))
        writer.close()

    async with await asyncio.start_server(flood_and_hang_up, "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]
        client = await connect_to(f"127.0.0.1:{port}", tls=trust, reconnect=0)
        subscription = await client.subscribe("a")
        for _ in range(40):
            await subscription.next(10)
        with pytest.raises(ClosedError):
            await subscription.next(10)
    with pytest.raises(LostError):
        subscription.check()
