"""Solicits a route: connects to one address, with back-off, whenever the route there is down."""

import asyncio
import os
import random
import socket
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from subduct.config.settings import Cluster
from subduct.hosts import is_ip
from subduct.server.base.logs import log
from subduct.server.base.protocol import Refusal
from subduct.server.cluster.node import Address, Login
from subduct.server.cluster.routes import Route
from subduct.server.net.sockets import tune_tcp

CONNECT_TIMEOUT_S = 2
MIN_BACKOFF_S, MAX_BACKOFF_S, MAX_LONG_BACKOFF_S = 0.1, 3, 30
MIN_UPTIME_S = 2  # A route that ends sooner counts as a failure: its login may have been refused.
FORGET_AFTER_S = 3600
REPORT_EVERY_S = 600


class Target(NamedTuple):
    address: Address
    login: Login | None
    """None means the login in the cluster block."""
    node: str = ""
    """The id of a node that was discovered. Empty for a configured route."""


class WrongNode(Exception):
    """The address is this node's own, or no longer that of the node that was discovered there."""


async def connect(address: Address, own: set[Address], *, prefers_ipv6: bool) -> socket.socket:
    """The other node gossips the address that this connection comes from. So if a name has
    several addresses, those of the family on which this node listens are tried first."""
    loop = asyncio.get_running_loop()
    failure = OSError(f"{address.host!r} is not a host name")
    try:
        found = await loop.getaddrinfo(*address, type=socket.SOCK_STREAM)
    except (UnicodeError, ValueError):
        found = []
    others = [each for each in found if each[-1][:2] not in own]
    if found and not others:
        raise WrongNode("it is this node")
    random.shuffle(others)  # A name may stand for every node.
    others.sort(key=lambda each: (each[0] == socket.AF_INET6) != prefers_ipv6)
    for family, *_, place in others:
        connection = socket.socket(family)
        try:
            connection.setblocking(False)
            tune_tcp(connection)
            async with asyncio.timeout(CONNECT_TIMEOUT_S):
                await loop.sock_connect(connection, place)
        except BaseException as error:
            connection.close()
            if not isinstance(error, OSError):
                raise
            failure = error
        else:
            return connection
    raise failure


def describe_error(error: Exception) -> str:
    if isinstance(error, OSError) and error.errno and not isinstance(error, socket.gaierror):
        return os.strerror(error.errno)
    return str(error) or "no answer in time"


async def keep_soliciting(
    target: Target, solicit: Callable[[Target], Awaitable[Route]], current: Callable[[], Cluster]
) -> None:
    """``solicit`` returns the node's route, whoever made it. Only a discovered node is given up."""
    failures, failing_since, reported = 0, time.monotonic(), ("", 0.0)
    has_connected = False
    while True:
        settings = current()
        try:
            route = await solicit(target)
        except WrongNode as error:
            # A name may stand for other nodes too, now or later.
            if target.node or is_ip(target.address.host):
                log.debug("Not dialling %s again: %s", target.address, error)
                return
        except (OSError, Refusal) as error:
            why, now = describe_error(error), time.monotonic()
            every = (
                settings.reconnect_error_reports
                if has_connected
                else settings.connect_error_reports
            )
            is_due = (failures + 1) % every == 0 if every else now > reported[1] + REPORT_EVERY_S
            if why != reported[0] or is_due:
                log.error("Error trying to connect to route %s: %s", target.address, why)
                reported = why, now
        else:
            has_connected = True
            await route.closed.wait()
            if target.node and route.node.is_lame_duck:
                return
            if time.time() - route.started > MIN_UPTIME_S:
                failures, failing_since, reported = 0, time.monotonic(), ("", 0.0)
        failures += 1
        is_out_of_retries = 0 < settings.connect_retries < failures - 1
        if target.node and (is_out_of_retries or time.monotonic() > failing_since + FORGET_AFTER_S):
            log.warning("Giving up the route to %s", target.address)
            return
        # With no jitter, two nodes that solicit each other could keep closing each other's route.
        longest_s = MAX_LONG_BACKOFF_S if settings.long_backoff else MAX_BACKOFF_S
        backoff_s = min(MIN_BACKOFF_S * 2 ** min(failures - 1, 9), longest_s)
        await asyncio.sleep(backoff_s * random.uniform(0.5, 1))
