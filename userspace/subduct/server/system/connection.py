"""The control plane's own client of the system account, on one end of a socket pair.

A worker adopts the other end, so its messages cross imports and routes like anybody's.
"""

import asyncio
import collections
import socket
from collections.abc import Callable, Iterator
from typing import NamedTuple

from subduct.core import events
from subduct.core.policy import Binding, Options
from subduct.server.base.logs import log
from subduct.server.workers.dispatcher import EventDispatcher

OPTIONS = Options(verbose=False, pedantic=False, echo=False, headers=True)


class Message(NamedTuple):
    subject: bytes
    reply: bytes = b""
    headers: bytes = b""
    payload: bytes = b""

    def encode(self) -> bytes:
        body, is_plain = self.headers + self.payload, not self.headers
        sizes = b"%d" % len(body) if is_plain else b"%d %d" % (len(self.headers), len(body))
        words = b"PUB" if is_plain else b"HPUB", self.subject, self.reply, sizes
        return b"%b\r\n%b\r\n" % (b" ".join(filter(None, words)), body)


def take_operations(received: bytearray) -> Iterator[Message | bytes]:
    """Removes each whole operation that the core has sent. All but messages come as their lines."""
    while (line_end := received.find(b"\n") + 1) > 0:
        line = bytes(received[: line_end - 2])
        verb, *words = line.split(b" ")
        if verb not in (b"MSG", b"HMSG"):
            del received[:line_end]
            yield line
            continue
        end = line_end + int(words.pop())
        if len(received) < end + 2:
            return
        payload_at = line_end + (int(words.pop()) if verb == b"HMSG" else 0)
        headers, payload = bytes(received[line_end:payload_at]), bytes(received[payload_at:end])
        del received[: end + 2]
        yield Message(words[0], b"".join(words[2:]), headers, payload)


class InternalClient(asyncio.Protocol):
    """Serves for one connection. ``closed`` is set when that has ended."""

    _transport: asyncio.Transport

    def __init__(self, dispatcher: EventDispatcher, on_message: Callable[[Message], None]) -> None:
        self._dispatcher, self._on_message = dispatcher, on_message
        self._received = bytearray()
        self._pongs = collections.deque[asyncio.Event]()
        self.closed = asyncio.Event()

    async def open(self, account: int, subjects: list[bytes]) -> None:
        """Returns once the subscriptions are in force. Raises OSError."""
        ours, theirs = socket.socketpair()
        with theirs:
            theirs.setblocking(False)
            loop = asyncio.get_running_loop()
            self._transport, _ = await loop.create_connection(lambda: self, sock=ours)
            client = self._dispatcher.register(self._on_event)
            binding = Binding(account, is_internal=True)
            worker = self._dispatcher.pool.worker_of(client)
            worker.adopt(client, theirs.detach(), b"", binding=binding)
        lines = (b"SUB %b %d\r\n" % (subject, sid) for sid, subject in enumerate(subjects))
        self._transport.write(b"CONNECT {}\r\n" + b"".join(lines))
        await self.flush()

    def close(self) -> None:
        self._transport.abort()

    @property
    def pending_bytes(self) -> int:
        return self._transport.get_write_buffer_size()

    def publish(self, message: Message) -> None:
        if not self._transport.is_closing():
            self._transport.write(message.encode())

    async def flush(self) -> None:
        """Returns once the core has handled all that was published, or the connection has ended."""
        if not self._transport.is_closing():
            self._pongs.append(asyncio.Event())
            self._transport.write(b"PING\r\n")
            await self._pongs[-1].wait()

    def data_received(self, data: bytes) -> None:
        self._received += data
        for operation in take_operations(self._received):
            if isinstance(operation, Message):
                self._on_message(operation)
            elif operation == b"PONG":
                self._pongs.popleft().set()
            elif operation == b"PING":
                self._transport.write(b"PONG\r\n")
            else:
                log.debug("System account - %r", operation)

    def connection_lost(self, _error: Exception | None) -> None:
        for event in (*self._pongs, self.closed):
            event.set()

    def _on_event(self, event: events.ConnectionEvent) -> None:
        worker = self._dispatcher.pool.worker_of(event.client)
        if isinstance(event, events.ConnectOrInfo):
            worker.admit(event.client, OPTIONS, b"")
        elif isinstance(event, events.Closed) and event.lingering:
            worker.abort(event.client)
