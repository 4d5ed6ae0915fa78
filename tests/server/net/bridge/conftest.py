"""A bridge behind a loopback listener. The test plays both the peer and the core."""

import asyncio
import concurrent.futures
import contextlib
import dataclasses
import logging
import socket
import ssl

import pytest

from harness.certificates import Authority
from harness.wire import TIMEOUT_S
from subduct.config.settings import Tls, WebSocket
from subduct.config.tls_context import server_context
from subduct.server.net.bridge import Bridge


class BridgeFixture:
    def __init__(self, stack, authority, tls):
        self.keep = stack.enter_context
        self.authority = authority
        self.settings = tls
        self.failures = []
        self.bridge = Bridge(self.failures.append)
        self._pool = self.keep(concurrent.futures.ThreadPoolExecutor(4))
        stack.callback(self.bridge.stop)
        self.background = self._pool.submit

    def pair(self):
        """A peer's socket, and the one that the listener accepted."""
        with socket.create_server(("127.0.0.1", 0)) as listener:
            peer = self.keep(socket.create_connection(listener.getsockname(), TIMEOUT_S))
            accepted, _ = listener.accept()
        accepted.setblocking(False)
        return peer, accepted

    def run(self, coroutine):
        """Returns a future of the core's socket, made blocking, and the security."""

        def wait():
            plain, security = asyncio.run(coroutine)
            plain.settimeout(TIMEOUT_S)
            return self.keep(plain), security

        return self.background(wait)

    def accept_tls(self, **changes):
        tls = dataclasses.replace(self.settings, **changes)
        peer, accepted = self.pair()
        return peer, self.run(self.bridge.tls(accepted, server_context(tls), tls))

    def accept_websocket(self, *, secure=False, **changes):
        tls = self.settings if secure else None
        settings = WebSocket(0, **{"tls": tls, "handshake_timeout_s": TIMEOUT_S} | changes)
        peer, accepted = self.pair()
        context = server_context(settings.tls) if settings.tls else None
        return peer, self.run(self.bridge.websocket(accepted, settings, context))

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

    def tls(self):
        """The peer's socket and the core's, after a handshake."""
        peer, outcome = self.accept_tls()
        return self.secure(peer), outcome.result()[0]


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(scope="session")
def tls(authority):
    files = authority.issue("broker", dns=["localhost"], ips=["127.0.0.1"])
    return Tls(*files, authority.ca_file, timeout_s=TIMEOUT_S)


@pytest.fixture
def rig(authority, tls, caplog):
    with contextlib.ExitStack() as stack:
        rig = BridgeFixture(stack, authority, tls)
        yield rig
    assert not rig.failures
    assert not [line for line in caplog.get_records("call") if line.levelno >= logging.ERROR]
