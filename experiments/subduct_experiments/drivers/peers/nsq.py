"""NSQ, through ansq: an ephemeral topic, and an ephemeral channel for each subscriber or group."""

import logging
import secrets
from collections.abc import Awaitable, Sequence
from importlib.metadata import version
from urllib.parse import unquote, urlsplit

import attrs
from ansq import ConnectionFeatures, ConnectionOptions
from ansq.tcp.connection import NSQConnection
from ansq.typedefs import TCPResponse

from subduct_experiments.drivers.driver import Driver, find_program, output_of
from subduct_experiments.drivers.library import AsyncioTransport, Receive, Send, pop_all

READY = 2500  # The most that nsqd allows by default.
QUEUE_MESSAGES = 1 << 20  # Beyond it, an ephemeral topic or channel drops messages.
MAX_MESSAGE_BYTES = 64 << 20


@attrs.frozen(kw_only=True)
class Unbuffered(ConnectionFeatures):
    """Otherwise nsqd holds a message for up to 250 ms while the subscriber is ready for more."""

    output_buffer_size: int = -1


class Connection(NSQConnection):
    async def connect(self) -> bool:
        await super().connect()
        # ansq retries a failed read for ever, and never yields. It does notice the stream's end.
        reader = self._reader
        assert reader
        reader.set_exception = lambda exc: reader.feed_eof()  # type: ignore[method-assign]
        return True


class Ansq(AsyncioTransport):
    library = f"ansq {version('ansq')}"
    settings = f"ephemeral, RDY {READY}, no output buffer, MPUB, TCP_NODELAY"

    def subscribe(self, subject: str, queue: str | None) -> Receive:
        connection, waiting = self._connect(), list[bytes]()
        channel = f"{queue or secrets.token_hex(4)}#ephemeral"
        self._ask(connection.sub(self._topic(subject), channel))
        self.wait_for(connection.rdy(READY))

        async def consume() -> None:
            while message := await connection.wait_for_message():
                waiting.append(message.body)
                await connection.fin(message.id)

        def receive() -> list[bytes]:
            self.run_loop_once()
            if consumer.done():
                raise consumer.exception() or ConnectionError("the broker has gone")
            return pop_all(waiting)

        consumer = self.loop.create_task(consume())
        self.stack.callback(consumer.cancel)
        return receive

    def publish(self, subject: str) -> Send:
        connection, topic = self._connect(), self._topic(subject)

        def send(payloads: Sequence[bytes]) -> None:
            self._ask((connection.mpub if payloads[1:] else connection.pub)(topic, *payloads))

        return send

    def _topic(self, subject: str) -> str:
        return f"{self.run_token}.{subject}#ephemeral"

    def _connect(self) -> Connection:
        options = ConnectionOptions(
            loop=self.loop,
            auto_reconnect=False,
            features=Unbuffered(),
            logger=logging.Logger("ansq", logging.CRITICAL),  # The run's row names a failure.
        )
        connection = Connection(*self.address, connection_options=options)
        self.wait_for(connection.connect())
        self.stack.callback(lambda: self.wait_for(connection.close()))
        self._ask(connection.identify())
        if secret := urlsplit(self.run.variant.url or "").password:
            self._ask(connection.auth(unquote(secret)))
        return connection

    def _ask(self, command: Awaitable[TCPResponse]) -> None:
        response = self.wait_for(command)
        if response is not None and response.is_error:
            raise ConnectionError(response.text)


def _executable() -> str:
    return find_program("nsqd", "put it on PATH, or give the variant a url")


class NsqDriver(Driver):
    transport_class = Ansq
    ready_message = b"TCP: listening on"

    @classmethod
    def version(cls) -> str:
        return output_of(_executable(), "-version").removeprefix("nsqd v").partition(" ")[0]

    def command(self) -> list[str]:
        return [
            _executable(),
            f"-tcp-address={self.location.host}:{self.location.port}",
            "-http-address=127.0.0.1:0",
            "-https-address=",
            f"-data-path={self.location.folder}",
            f"-mem-queue-size={QUEUE_MESSAGES}",
            f"-max-msg-size={MAX_MESSAGE_BYTES}",
        ]
