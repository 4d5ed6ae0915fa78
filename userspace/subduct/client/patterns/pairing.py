"""Pair: two peers find each other by a name, and get a tunnel that is theirs alone.

Each publishes its inbox in a "hello". The one with the lower inbox asks the other for a tunnel.
"""

import asyncio
import contextlib

from subduct.client import Client, Message, NoRespondersError, Subscription, TimedOutError
from subduct.client.connection.waiting import cancel, deadline, try_for
from subduct.client.patterns import tunnel
from subduct.client.patterns.calls import BUSY, ServiceError, respond_error
from subduct.client.patterns.tunnel import Tunnel, TunnelError, TunnelHeader
from subduct.client.protocol import subjects
from subduct.client.protocol.settings import check_seconds

MIN_HELLO_S = 0.02
MAX_HELLO_S = 0.5
HELLOS_PER_ROUND = 256


async def pair(client: Client, name: str, timeout: float | None = None) -> Tunnel:
    """Waits for one other caller with this name."""
    subjects.encode_literal(name)
    check_seconds("timeout", timeout)
    timeout_text = f"nobody came to pair on {name!r} within {timeout} s; start the other end"
    inbox = client.new_inbox()
    # The tunnel is reset if the caller is cancelled before this function returns it.
    async with contextlib.AsyncExitStack() as unclaimed:
        async with contextlib.AsyncExitStack() as search:
            async with deadline(timeout, lambda: TimedOutError(timeout_text)):
                hellos = await client.subscribe(name, confirm=True)
                search.push_async_callback(hellos.unsubscribe)
                requests = await client.subscribe(inbox, confirm=True)
                search.push_async_callback(requests.unsubscribe)
                peers = _PeerSearch(client, name, inbox)
                screening = asyncio.create_task(peers.screen(requests))
                search.push_async_callback(cancel, [screening])
                opened = await unclaimed.enter_async_context(await peers.find(hellos))
            # Peers whose requests are on their way are told at once to try elsewhere.
            await requests.drain()
            await asyncio.wait([screening], timeout=tunnel.OPEN_TIMEOUT_S)
        unclaimed.pop_all()
    return opened


class _PeerSearch:
    """Handles one candidate at a time, and refuses others, whose requests would go stale."""

    def __init__(self, client: Client, name: str, inbox: str) -> None:
        self._client = client
        self._name = name
        self._inbox = inbox
        self._busy = False
        self._requests: asyncio.Queue[Message] = asyncio.Queue(1)

    async def screen(self, requests: Subscription) -> None:
        async for request in requests:
            if self._busy or self._requests.full():
                await respond_error(request, ServiceError("this end is engaged", BUSY))
            else:
                self._requests.put_nowait(request)

    async def find(self, hellos: Subscription) -> Tunnel:
        backoff_s, headers = MIN_HELLO_S, TunnelHeader("hello").headers
        while True:
            await self._client.publish(self._name, self._inbox.encode(), None, headers)
            request = None
            async with try_for(backoff_s):
                request = await self._requests.get()
            if request is None and self._requests.full():
                request = self._requests.get_nowait()
            self._busy = True
            attempt = tunnel.accept(self._client, request) if request else self._open(hellos)
            if opened := await attempt:
                return opened
            self._busy = False
            backoff_s = min(2 * backoff_s, MAX_HELLO_S)

    async def _open(self, hellos: Subscription) -> Tunnel | None:
        inboxes = set()
        with contextlib.suppress(TimedOutError):
            for _ in range(HELLOS_PER_ROUND):
                if TunnelHeader.parse(hello := await hellos.next(0), "hello"):
                    inboxes.add(subjects.decode(hello.data))
        # Only the lower inbox sends a request, so the highest is always free to accept one.
        higher = [each for each in inboxes if each > self._inbox and tunnel.is_valid_address(each)]
        for inbox in sorted(higher, reverse=True):
            with contextlib.suppress(NoRespondersError, TimedOutError, ServiceError, TunnelError):
                return await tunnel.open_at(self._client, inbox, tunnel.OPEN_TIMEOUT_S)
        return None
