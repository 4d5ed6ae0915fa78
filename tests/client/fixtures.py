"""Fixtures for the tests of the client and of the commands that are built on it."""

import asyncio
import contextlib
import functools
import logging
import os
import re
from pathlib import Path
from types import SimpleNamespace

import pytest

from client.proxy import Relay
from harness.daemon import Daemon
from harness.ports import quiet_port
from subduct.client import connect
from subduct.client.connection import health, outbox

ENDPOINTS = [pytest.param("nats", marks=pytest.mark.nats_server), "stream", "datagram"]


@pytest.fixture(params=ENDPOINTS)
def endpoint(request):
    """Each way to reach a server: nats-server by TCP, and ours by TCP and by datagram."""
    start = Daemon.nats_server if request.param == "nats" else Daemon.subduct
    with start("-p", str(quiet_port())) as daemon:
        yield SimpleNamespace(daemon=daemon, url=daemon.url, datagram=request.param == "datagram")


@pytest.fixture(scope="module")
def shared_server():
    """Gives the module's one server of a kind, for tests that do it no harm."""
    with contextlib.ExitStack() as stack:
        yield functools.cache(lambda kind: stack.enter_context(getattr(Daemon, kind)()))


@pytest.fixture(params=ENDPOINTS)
def shared_endpoint(request, shared_server):
    daemon = shared_server("nats_server" if request.param == "nats" else "subduct")
    return SimpleNamespace(daemon=daemon, url=daemon.url, datagram=request.param == "datagram")


@pytest.fixture
async def connect_to():
    """`connect`, for clients that are closed after the test."""
    async with contextlib.AsyncExitStack() as stack:

        async def connect_to(url, **options):
            return await stack.enter_async_context(await connect(url, **options))

        yield connect_to


@pytest.fixture
def new_client(endpoint, connect_to):
    """Connects one more client over `endpoint`."""
    return lambda **options: connect_to(
        endpoint.url, datagram=endpoint.datagram and "required", **options
    )


@pytest.fixture
def large_udp_buffers():
    if os.geteuid() != 0 and int(Path("/proc/sys/net/core/rmem_max").read_text()) < 4 << 20:
        pytest.skip("needs root, or a net.core.rmem_max of 4 MiB, for large UDP buffers")


@pytest.fixture
def broker(serve):
    return serve("-p", str(quiet_port()))


@pytest.fixture
def restart():
    """Starts a server of the same kind on the port of one that was killed."""
    with contextlib.ExitStack() as stack:

        def restart(daemon):
            daemon.process.wait()
            start = Daemon.subduct if daemon.folder else Daemon.nats_server
            return stack.enter_context(start("-p", str(daemon.port)))

        yield restart


class WarningLog(logging.Handler):
    """The client's warnings."""

    def __init__(self):
        super().__init__(logging.WARNING)
        self.lines, self._changed = [], asyncio.Event()

    def emit(self, record):
        self.lines.append(record.getMessage())
        self._changed.set()

    def count(self, pattern):
        return sum(bool(re.search(pattern, line)) for line in self.lines)

    async def until(self, pattern, times=1):
        async with asyncio.timeout(20):
            while self.count(pattern) < times:
                self._changed.clear()
                await self._changed.wait()


@pytest.fixture
def client_log():
    logger, handler = logging.getLogger("subduct.client"), WarningLog()
    logger.addHandler(handler)
    yield handler
    logger.removeHandler(handler)


@pytest.fixture
def long_bursts(monkeypatch):
    """No pause of a busy machine ends a burst."""
    monkeypatch.setattr(outbox, "BURST_GAP_S", 60)
    monkeypatch.setattr(outbox, "MAX_HOLD_S", 60)
    monkeypatch.setattr(outbox, "MAX_TURN_S", 60)


@pytest.fixture
def fast_udp_checks(monkeypatch):
    """Makes the client check its datagram leg often, and judge it soon."""
    monkeypatch.setattr(health, "LEG_CHECK_INTERVAL_S", 0.02)
    monkeypatch.setattr(health, "UDP_ATTEMPT_S", 0.05)


@pytest.fixture
async def relay(broker):
    async with Relay(broker) as relay:
        yield relay
