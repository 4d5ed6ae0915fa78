"""The broker's side of a handshake, behind a loopback listener. The test plays the peer."""

import asyncio
import concurrent.futures
import contextlib
import dataclasses
import socket
import ssl

import pytest

from harness.certificates import Authority
from harness.wire import TIMEOUT_S
from subduct.config.settings import Tls, WebSocket
from subduct.config.tls_context import server_context
from subduct.server.net.channel import Channel
from subduct.server.net.websocket_upgrade import upgrade


class Handshakes:
    def __init__(self, stack, authority, tls):
        self.keep, self.authority, self.settings = stack.enter_context, authority, tls
        self._pool = self.keep(concurrent.futures.ThreadPoolExecutor(4))

    def pair(self):
        """A peer's socket, and the one that the listener accepted."""
        with socket.create_server(("127.0.0.1", 0)) as listener:
            peer = self.keep(socket.create_connection(listener.getsockname(), TIMEOUT_S))
            return peer, self.keep(listener.accept()[0])

    def run(self, connection, handshake):
        """Returns a future of what the handshake, which is given a channel, returns."""

        async def run():
            channel = Channel(connection)
            try:
                return await asyncio.wait_for(handshake(channel), TIMEOUT_S)
            except OSError as error:
                channel.send_last(getattr(error, "response", b""))
                raise

        connection.setblocking(False)
        return self._pool.submit(asyncio.run, run())

    def accept_tls(self, **changes):
        tls, (peer, accepted) = dataclasses.replace(self.settings, **changes), self.pair()
        context = server_context(tls)
        return peer, self.run(accepted, lambda channel: channel.start_tls(context, tls))

    def accept_websocket(self, **changes):
        settings, (peer, accepted) = WebSocket(0, **changes), self.pair()
        return peer, self.run(accepted, lambda channel: upgrade(channel, settings, secure=False))

    def secure(self, peer, certificate=None, *, newest=ssl.TLSVersion.TLSv1_3):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(self.authority.ca_file)
        context.maximum_version = newest
        context.options &= ~ssl.OP_IGNORE_UNEXPECTED_EOF
        if certificate:
            context.load_cert_chain(*certificate)
        return self.keep(
            context.wrap_socket(peer, server_hostname="localhost", suppress_ragged_eofs=False)
        )


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(scope="session")
def tls(authority):
    files = authority.issue("broker", dns=["localhost"], ips=["127.0.0.1"])
    return Tls(*files, authority.ca_file, timeout_s=TIMEOUT_S)


@pytest.fixture
def rig(authority, tls):
    with contextlib.ExitStack() as stack:
        yield Handshakes(stack, authority, tls)
