"""Publishes the application's messages in order, and sends those of a burst together."""

import asyncio
import contextlib
import time
from collections.abc import Iterable, Mapping, Sequence

from subduct.client.connection.connection import Connection
from subduct.client.connection.reconnector import Reconnector
from subduct.client.errors import ClosedError, DatagramError, InvalidError
from subduct.client.logs import log
from subduct.client.protocol import batching, operations, subjects
from subduct.client.protocol.batching import Batch, Envelope
from subduct.client.protocol.headers import encode_headers

# Sending seldom has to wait, so a tight loop of publishes yields this often to let reads run.
MAX_TURN_S = 0.005


class Sender:
    def __init__(self, reconnector: Reconnector) -> None:
        self._reconnector = reconnector
        self._loop = asyncio.get_running_loop()
        self._batch = Batch()
        self._lock = asyncio.Lock()
        self._queued = 0
        """How many publishers wait for the lock."""
        self._flusher: asyncio.Task[None] | None = None
        self._turn_began_at: float | None = None
        """When the first message of this turn of the event loop was published."""
        self._last_publish_at = 0.0

    @property
    def has_unsent(self) -> bool:
        return bool(self._batch.payloads)

    async def publish(
        self,
        subject: str,
        payload: bytes,
        reply: str | None,
        headers: Mapping[str, str] | None,
        *,
        is_response: bool = False,
    ) -> None:
        envelope = Envelope(
            subjects.encode_literal(subject),
            b"" if reply is None else subjects.encode_literal(reply),
            encode_headers(headers) if headers else b"",
            is_response,
        )
        await self._send(envelope, (payload,), may_hold=True)

    async def publish_many(self, subject: str, payloads: Iterable[bytes]) -> None:
        envelope = Envelope(subjects.encode_literal(subject))
        for batch in batching.batches(payloads, self._reconnector.latest.room(envelope)):
            await self._send(envelope, batch, may_hold=False)

    async def drain(self) -> None:
        """Sends the messages that are held in the batch."""
        async with self._lock:
            await self._send_batch()

    async def switch_to_stream(self) -> None:
        """Waits until the stream has room, and a write to it would overtake no message."""
        with contextlib.suppress(ClosedError):
            await (await self._reconnector.wait_connected()).stream.writable()
        async with self._lock:
            await self._send_batch()
            connection = await self._reconnector.wait_connected()
            await connection.switch_leg(connection.stream)
        await self._reconnector.wait_connected()  # Raises if the client ended meanwhile.

    async def wait_closed(self) -> None:
        """After the last connection has ended, waits until any unsent messages are logged."""
        if self._flusher:
            await asyncio.wait([self._flusher])

    async def _send(self, envelope: Envelope, payloads: Sequence[bytes], *, may_hold: bool) -> None:
        connection = await self._wait_for_room(envelope, payloads)
        self._queued += 1
        try:
            await self._lock.acquire()
        finally:
            self._queued -= 1
        try:
            may_hold = may_hold and self._continues_burst(envelope)
            await self._add_to_batch(envelope, payloads, connection.room(envelope), may_hold)
        finally:
            self._lock.release()
            if self._batch.payloads and not self._flusher:
                self._flusher = self._loop.create_task(self._flush_later())
        self._last_publish_at = time.monotonic()
        if self._turn_began_at is None:
            self._turn_began_at = self._last_publish_at
            self._loop.call_soon(self._end_turn)
        elif self._last_publish_at - self._turn_began_at > MAX_TURN_S:
            await asyncio.sleep(0)

    async def _wait_for_room(self, envelope: Envelope, payloads: Sequence[bytes]) -> Connection:
        """Runs outside the lock, so that a full stream does not hold up other tasks' frames."""
        operations.join_names(envelope.subject, envelope.reply)
        while True:
            connection = await self._reconnector.wait_connected()
            _check_limits(connection, envelope, payloads)
            if (
                not connection.stream.full
                or connection.leg_for(envelope, payloads) is not connection.stream
            ):
                return connection
            with contextlib.suppress(ClosedError):
                await connection.stream.writable()

    def _continues_burst(self, envelope: Envelope) -> bool:
        if self._queued:
            return True
        return (
            envelope == self._batch.envelope
            and self._turn_began_at is not None
            and time.monotonic() - self._last_publish_at < batching.BURST_GAP_S
        )

    async def _add_to_batch(
        self, envelope: Envelope, payloads: Sequence[bytes], room: int, may_hold: bool
    ) -> None:
        if not self._batch.has_room_for(envelope, payloads, room):
            await self._send_batch()
        now = time.monotonic()
        self._batch.add(envelope, payloads, now)
        if not may_hold or self._batch.is_due(room, now):
            await self._send_batch()

    async def _send_batch(self) -> None:
        """A batch that a connection or a leg could not take is kept for the next one."""
        batch = self._batch
        while batch.payloads:
            try:
                connection = await self._reconnector.wait_connected()
            except ClosedError as error:
                log.warning("Messages not sent (%d): %s", len(batch.payloads), error)
                batch.payloads = []
                raise
            with contextlib.suppress(ClosedError, DatagramError):
                await connection.send(batch.envelope, batch.payloads)
                batch.payloads = []

    async def _flush_later(self) -> None:
        try:
            with contextlib.suppress(ClosedError):
                await self.drain()
        finally:
            self._flusher = None

    def _end_turn(self) -> None:
        self._turn_began_at = None


def _check_limits(connection: Connection, envelope: Envelope, payloads: Sequence[bytes]) -> None:
    server = connection.server
    if envelope.header_block and not server.info.get("headers"):
        raise InvalidError(f"{server.address} takes no headers; publish without them")
    size = len(envelope.header_block) + max(map(len, payloads))
    if size > server.max_payload:
        raise InvalidError(
            f"a message of {size} bytes is over the server's max_payload of "
            f"{server.max_payload}; split it, or raise that limit"
        )
