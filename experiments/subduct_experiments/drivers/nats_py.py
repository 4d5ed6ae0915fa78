"""The transport through nats-py, which is the Python client for any NATS server."""

import asyncio
from collections.abc import Sequence
from importlib.metadata import version

import nats
from nats.aio.client import Client
from nats.aio.msg import Msg

from subduct_experiments.drivers.library import TIMEOUT_S, AsyncioTransport, Receive, Send, pop_all
from subduct_experiments.generator.transports.connection import creds_for


class NatsPy(AsyncioTransport):
    library = f"nats-py {version('nats-py')}"
    settings = "defaults, TCP_NODELAY, no reconnection"

    def set_up(self) -> None:
        super().set_up()
        self._errors: list[Exception] = []

    def subscribe(self, subject: str, queue: str | None) -> Receive:
        client, waiting = self._connect(), list[bytes]()

        async def keep(message: Msg) -> None:
            waiting.append(message.data)

        def receive() -> list[bytes]:
            self._poll(client)
            return pop_all(waiting)

        self.loop.run_until_complete(client.subscribe(subject, queue or "", keep))
        self.loop.run_until_complete(client.flush())
        return receive

    def publish(self, subject: str) -> Send:
        client = self._connect()

        async def send_all(payloads: Sequence[bytes]) -> None:
            for payload in payloads:
                await client.publish(subject, payload)
                if self._errors:  # A flush has timed out, and each later one would too.
                    return

        def send(payloads: Sequence[bytes]) -> None:
            self.loop.run_until_complete(send_all(payloads))
            self._poll(client)

        return send

    def _connect(self) -> Client:
        async def note(error: Exception) -> None:
            self._errors.append(error)

        connecting = nats.connect(
            self.url,
            allow_reconnect=False,
            error_cb=note,
            flush_timeout=TIMEOUT_S,
            user_credentials=creds_for(self.run.variant.url),
        )
        client = self.wait_for(connecting)
        self.stack.callback(self._close, client)
        if self.run.variant.url:
            theirs = client.connected_server_version
            self.clients.details["broker_version"] = f"{theirs.major}.{theirs.minor}.{theirs.patch}"
        return client

    def _close(self, client: Client) -> None:
        closing = self.loop.create_task(client.close())
        self.loop.run_until_complete(asyncio.wait([closing], timeout=TIMEOUT_S))

    def _poll(self, client: Client) -> None:
        self.run_loop_once()
        if self._errors or client.is_closed:
            raise self._errors[0] if self._errors else ConnectionError("the broker has gone")
