"""Opens a connection: the socket, any TLS, the login and, if asked for, the datagram leg."""

import asyncio
import contextlib
import os
import socket
import ssl
from typing import Any

from subduct.client.connection import health
from subduct.client.connection.connection import Connection, ConnectionHandler, warn_of_fallback
from subduct.client.connection.stream import Stream, describe_loss
from subduct.client.connection.udp import DatagramLeg
from subduct.client.connection.waiting import Poller, deadline
from subduct.client.datagram.session import Session
from subduct.client.errors import ClosedError, ConnectError, DatagramError
from subduct.client.protocol import handshake, operations
from subduct.client.protocol.dispatch import DispatchTable
from subduct.client.protocol.servers import Address
from subduct.client.protocol.settings import Settings


async def open_connection(
    address: Address, settings: Settings, handler: ConnectionHandler, poller: Poller
) -> Connection:
    """Raises ConnectError, or DatagramError if a fallback to TCP is not allowed."""
    seconds = settings.timeout_s
    stream = leg = None
    try:
        async with deadline(seconds, lambda: _no_answer(address, stream, settings)):
            stream = Stream(address, await _connect(address), poller)
            await _log_in(stream, settings)
        if settings.datagram:
            leg = await _try_datagram_leg(stream, settings, handler.table, poller)
        stream.check()
    except BaseException as error:
        if stream:
            stream.close()
            if isinstance(error, ClosedError):
                raise handshake.explain_close(stream.server, error, settings) from None
        raise
    return Connection(stream, leg, handler, poller, strict=settings.needs_datagram)


def _no_answer(address: Address, stream: Stream | None, settings: Settings) -> ConnectError:
    cause = f"no NATS server answered at {address} within {settings.timeout_s:g} s; check the URL"
    hint = handshake.hint_at_tls_first(stream.server, settings) if stream else ""
    return ConnectError(cause + hint)


async def _connect(address: Address) -> socket.socket:
    try:
        if address.port is None:
            return await _connect_to(socket.AF_UNIX, address.host)
        loop = asyncio.get_running_loop()
        *others, last = await loop.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)
        for family, _, _, _, where in others:
            with contextlib.suppress(OSError):
                return await _connect_to(family, where)
        return await _connect_to(last[0], last[4])
    except (socket.gaierror, ValueError):
        raise ConnectError(f"cannot find the host {address.host!r}; check the URL") from None
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else str(error)  # A path is too long.
        raise ConnectError(
            f"cannot connect to {address}: {cause}; start `subduct serve` there, or check the URL"
        ) from None


async def _connect_to(family: socket.AddressFamily, where: Any) -> socket.socket:
    sock = socket.socket(family)
    try:
        sock.setblocking(False)
        await asyncio.get_running_loop().sock_connect(sock, where)
    except BaseException:
        sock.close()
        raise
    return sock


async def _log_in(stream: Stream, settings: Settings) -> None:
    if settings.handshake_first and not stream.server.address.is_unix:
        await _start_tls(stream, settings)
    await stream.wait_for_info()
    # TLS comes before CONNECT, which holds the login.
    if not stream.server.encrypted and handshake.should_start_tls(stream.server, settings):
        await _start_tls(stream, settings)
    if settings.datagram:
        handshake.check_datagrams_allowed(stream.server)
    stream.write(operations.encode_connect(handshake.connect_options(stream.server, settings)))
    await stream.confirm()


async def _start_tls(stream: Stream, settings: Settings) -> None:
    address = stream.server.address
    name = "localhost" if address.is_unix else address.certificate_name or address.host
    try:
        await stream.start_tls(settings.tls_context, name)
    except ssl.SSLCertVerificationError as error:
        raise ConnectError(
            f"the certificate of {address} is not trusted: {error.verify_message.rstrip('.')}; "
            "give the CA that signed it, and use a host name that it lists"
        ) from None
    except OSError as error:
        cause = describe_loss(error)
        if settings.handshake_first and cause == "wrong version number":
            cause = "it answered in the clear; it may not have handshake_first set"
        raise ConnectError(f"TLS with {address} failed: {cause}") from None


async def _try_datagram_leg(
    stream: Stream, settings: Settings, table: DispatchTable, poller: Poller
) -> DatagramLeg | None:
    try:
        leg = _open_datagram_leg(stream, table, poller)
        await _prove_address(stream, leg, settings.timeout_s)
    except DatagramError as error:
        if settings.needs_datagram:
            raise
        warn_of_fallback(str(error))
        return None
    return leg


def _open_datagram_leg(stream: Stream, table: DispatchTable, poller: Poller) -> DatagramLeg:
    server = stream.server
    if reason := handshake.why_no_datagram_leg(server):
        raise DatagramError(f"{server.address} {reason}")
    try:
        return DatagramLeg(Session.from_info(server.info), stream, table, poller)
    except ValueError:
        raise DatagramError(
            f"{server.address} granted no datagram session with features; upgrade it"
        ) from None
    except OSError as error:
        raise DatagramError(f"cannot open a UDP socket: {error.strerror}") from None


async def _prove_address(stream: Stream, leg: DatagramLeg, timeout_s: float) -> None:
    host, port = stream.server.address.host, stream.server.info["subduct_datagram"]["port"]
    error = DatagramError(f"UDP port {port} of {host} did not answer; let it through the firewall")
    try:
        async with deadline(timeout_s, lambda: error):
            if not await health.udp_answers(stream, leg.prove_address, health.UDP_ATTEMPTS):
                raise error
        stream.check()
    except BaseException:
        leg.close(error)
        raise
