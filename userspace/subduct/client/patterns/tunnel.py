"""Tunnel: an ordered, flow-controlled stream of messages between two ends, and its handshake.

Every message has a header of ours, and so takes TCP even on a client with a datagram leg. The wire
convention is in docs/guides/patterns.md.
"""

import asyncio
import contextlib
import re
from collections import deque
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import NamedTuple

from subduct.client import Client, ClosedError, InvalidError, Message, Subscription
from subduct.client.connection.waiting import Condition, cancel, deadline, try_for
from subduct.client.patterns.calls import check_response, service_subject
from subduct.client.patterns.closable import Closable
from subduct.client.protocol import subjects
from subduct.client.protocol.headers import NO_RESPONDERS
from subduct.errors import SubductError

HEADER_NAME = "Subduct-Tunnel"
# How far a sender may run ahead of its peer's reading.
WINDOW = 1 << 20
# What a message costs beyond its payload, so that the window bounds small ones too.
OVERHEAD = 256
HEARTBEAT_S = 1.0
IDLE_TIMEOUT_S = 10.0
CLOSE_TIMEOUT_S = 1.0
# How long an end that has sent "accept" waits for the opener's "ack".
OPEN_TIMEOUT_S = 3.0

_HEADER_VALUE = re.compile(r"([a-z]+) ([0-9]{1,19}) ([0-9]{1,19}) ([0-9]{1,19})")


class TunnelHeader(NamedTuple):
    kind: str
    sent: int = 0
    """The cost of all the sender's data so far, with this message's."""
    received: int = 0
    """The cost of all the data that has reached the sender."""
    limit: int = WINDOW
    """The receiver may send while its ``sent`` is below this."""

    @classmethod
    def parse(cls, message: Message, kind: str | None = None) -> "TunnelHeader | None":
        """None if the message has no such header or, given ``kind``, one of another kind."""
        found = _HEADER_VALUE.fullmatch(message.headers.get(HEADER_NAME, ""))
        if not found or kind not in (None, found[1]):
            return None
        return cls(found[1], int(found[2]), int(found[3]), int(found[4]))

    @property
    def headers(self) -> dict[str, str]:
        return {HEADER_NAME: " ".join(map(str, self))}


def cost(payload: bytes) -> int:
    return len(payload) + OVERHEAD


class TunnelError(SubductError):
    """A tunnel broke: a message is missing, or the peer died or gave up."""


class Tunnel(Closable, AsyncIterator[bytes]):
    """The peer's payloads. Iteration stops only when all have come.

    Made by ``open_tunnel`` and ``pair``, and for a service's ``on_tunnel``.
    """

    def __init__(
        self, client: Client, subject: str, subscription: Subscription, peer: str, limit: int
    ) -> None:
        self._client = client
        self._subject = subject
        self._subscription = subscription
        self._peer = peer
        self._condition = Condition()
        self._outgoing = deque([("ack", b"")])
        self._queued = self._sent = self._delivered = 0
        self._limit = limit
        self._incoming: deque[bytes] = deque()
        self._received = self._read = 0
        self._advertised_limit = WINDOW
        self._finished = self._closing = self._close_sent = False
        self._peer_finished = self._peer_closed = False
        self._task = asyncio.create_task(self._run())

    async def send(self, payload: bytes) -> None:
        """Waits while the peer is a window behind. If it is cancelled, nothing was sent."""
        if cost(payload) > self._client.max_payload:
            raise InvalidError(
                f"a message of {len(payload)} bytes is over the tunnel's limit of "
                f"{self._client.max_payload - OVERHEAD}; split it, or raise max_payload"
            )
        await self._condition.wait_for(
            lambda: (
                self._finished
                or self._peer_closed
                or self._queued < min(self._limit, self._sent + WINDOW)
            )
        )
        self._condition.check()
        if self._finished or self._peer_closed:
            closer = "this end has finished" if self._finished else "the peer has closed it"
            raise ClosedError(f"cannot send on the tunnel: {closer}")
        self._queued += cost(payload)
        self._enqueue("data", bytes(payload))

    async def finish(self) -> None:
        """Ends the peer's iteration after what was sent. This end can still receive."""
        self._condition.check()
        if not self._finished:
            self._finished = True
            self._enqueue("end")

    async def close(self) -> None:
        """Ends both directions. Raises unless all that was sent has reached the peer."""
        if not self._closing:
            self._finished = self._closing = True
            self._enqueue("close")
        try:
            await asyncio.wait([self._task])
        except asyncio.CancelledError:
            await self._abort()
            raise
        if self._delivered < self._queued or not self._peer_finished:
            self._condition.check()
        if self._delivered < self._queued:
            raise TunnelError("the peer closed the tunnel before all that was sent had arrived")

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        # After an exception, the peer must not mistake what it got for the complete stream.
        await (self._abort() if kind else self.close())

    async def __anext__(self) -> bytes:
        await self._condition.wait_for(
            lambda: (
                self._incoming
                or self._peer_finished
                or (self._closing and not self._condition.failure)
            )
        )
        if not self._incoming:
            raise StopAsyncIteration
        self._read += cost(self._incoming[0])
        if self._window_update_due():
            self._condition.notify()
        return self._incoming.popleft()

    async def _abort(self) -> None:
        if not self._task.done():
            self._condition.fail(TunnelError("the tunnel was abandoned before its end"))
            await asyncio.wait([self._task])

    def _enqueue(self, kind: str, payload: bytes = b"") -> None:
        self._outgoing.append((kind, payload))
        self._condition.notify()

    def _window_update_due(self) -> bool:
        return self._read + WINDOW - self._advertised_limit >= WINDOW // 4

    async def _run(self) -> None:
        loops = [
            asyncio.create_task(self._record_failure(loop))
            for loop in (self._receive_loop, self._send_loop)
        ]
        try:
            with contextlib.suppress(SubductError):
                await self._condition.wait_for(lambda: self._peer_closed)
            await cancel(loops)
            # This precedes the unsubscribe, or the peer might learn that we left but not why.
            await self._send_last_message()
        finally:
            self._outgoing.clear()
            await self._subscription.unsubscribe()
            await cancel(loops)

    async def _send_last_message(self) -> None:
        async with try_for(CLOSE_TIMEOUT_S, SubductError):
            if failure := self._condition.failure:
                await self._publish("reset", str(failure).encode(errors="replace"))
            elif not self._close_sent:
                await self._publish("close")

    async def _record_failure(self, loop: Callable[[], Coroutine[None, None, None]]) -> None:
        try:
            await loop()
        except SubductError as error:
            self._condition.fail(error)

    async def _send_loop(self) -> None:
        while not self._close_sent:
            if not self._outgoing:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(HEARTBEAT_S):
                        await self._condition.wait_for(
                            lambda: self._outgoing or self._window_update_due()
                        )
            kind, payload = self._outgoing.popleft() if self._outgoing else ("ack", b"")
            if kind == "data":
                self._sent += cost(payload)
            await self._publish(kind, payload)
            self._close_sent = kind == "close"
            self._condition.notify()

    async def _publish(self, kind: str, payload: bytes = b"") -> None:
        self._advertised_limit = self._read + WINDOW
        header = TunnelHeader(kind, self._sent, self._received, self._advertised_limit)
        # The reply subject identifies this end, and gets a no-responders status if the peer left.
        await self._client.publish(self._peer, payload, self._subject, header.headers)

    async def _receive_loop(self) -> None:
        timeout_error = TunnelError(f"the tunnel's peer has not answered for {IDLE_TIMEOUT_S:g} s")
        while not self._peer_closed:
            async with deadline(IDLE_TIMEOUT_S, lambda: timeout_error):
                self._on_message(*await self._next_from_peer())
                # Heartbeats must not keep ``close`` waiting for ever.
                while self._close_sent and not self._peer_closed:
                    self._on_message(*await self._next_from_peer())

    async def _next_from_peer(self) -> tuple[TunnelHeader, Message]:
        async for message in self._subscription:
            if message.status == NO_RESPONDERS:
                raise TunnelError("the tunnel's peer has gone: it ended, or lost its connection")
            if message.reply == self._peer and (header := TunnelHeader.parse(message)):
                return header, message
        raise ClosedError("the client was closed before the tunnel")

    def _on_message(self, header: TunnelHeader, message: Message) -> None:
        if header.kind == "reset":
            reason = message.data[:200].decode(errors="replace")
            raise TunnelError(f"the peer broke the tunnel off: {reason!r}")
        if not self._closing:
            self._check_and_queue(header, message.data)
        self._limit = max(self._limit, header.limit)
        self._delivered = max(self._delivered, header.received)
        self._peer_finished |= header.kind in ("end", "close")
        self._peer_closed = header.kind == "close"
        self._condition.notify()

    def _check_and_queue(self, header: TunnelHeader, payload: bytes) -> None:
        is_data = header.kind == "data"
        expected = self._received + (cost(payload) if is_data else 0)
        if header.sent > expected:
            raise TunnelError("the tunnel has a gap: a message was lost on the way")
        if header.sent < expected or (is_data and self._peer_finished):
            raise TunnelError("the tunnel's peer sent a message out of turn")
        if is_data:
            if self._received >= self._advertised_limit:
                raise TunnelError("the tunnel's peer sent more than its window allows")
            self._received = expected
            self._incoming.append(payload)


def is_valid_address(subject: str) -> bool:
    """Whether a subject from a peer can be published on, with ours as the reply subject."""
    try:
        return len(subjects.encode_literal(subject)) <= 255
    except ValueError:
        return False


async def open_tunnel(client: Client, name: str, timeout: float | None = None) -> Tunnel:
    """Opens a tunnel to one member of a service."""
    return await open_at(client, service_subject("tunnel", name), timeout)


async def accept(client: Client, request: Message) -> Tunnel | None:
    """Returns None if the request is not an "open", or its sender does not acknowledge."""
    if not TunnelHeader.parse(request, "open"):
        return None
    with contextlib.suppress(InvalidError, TimeoutError):
        async with _inbox(client) as (subject, subscription), asyncio.timeout(OPEN_TIMEOUT_S):
            await request.respond(subject.encode(), headers=TunnelHeader("accept").headers)
            async for message in subscription:
                header, peer = TunnelHeader.parse(message, "ack"), message.reply or ""
                if header and is_valid_address(peer):
                    return Tunnel(client, subject, subscription, peer, header.limit)
            raise ClosedError("the client was closed before the tunnel was open")
    return None


async def open_at(client: Client, address: str, timeout: float | None) -> Tunnel:
    async with _inbox(client) as (subject, subscription):
        headers = TunnelHeader("open").headers
        response = check_response(await client.request(address, b"", timeout, headers=headers))
        peer = subjects.decode(response.data)
        if not ((header := TunnelHeader.parse(response, "accept")) and is_valid_address(peer)):
            raise TunnelError(f"what answers on {address!r} is no tunnel's end; check the name")
        return Tunnel(client, subject, subscription, peer, header.limit)


@contextlib.asynccontextmanager
async def _inbox(client: Client) -> AsyncIterator[tuple[str, Subscription]]:
    """Subscribes to a new inbox, and unsubscribes only if the block raises."""
    subject = client.new_inbox()
    subscription = await client.subscribe(subject, confirm=True)
    try:
        yield subject, subscription
    except BaseException:
        await subscription.unsubscribe()
        raise
