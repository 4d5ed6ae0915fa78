"""Keeps the internal client connected, gives the requests their turns, and sends what is made."""

import asyncio
import collections
import contextlib
import gzip
import json
from collections.abc import Coroutine
from http import HTTPStatus

from subduct.core.transforms import encoded
from subduct.server.base.logs import log
from subduct.server.base.threads import OnFailure
from subduct.server.broker import Broker
from subduct.server.monitoring.accountz import account_stats
from subduct.server.monitoring.formats import Page, encode_json
from subduct.server.system.advisories import NODE_SUBJECTS, Advisories, typed
from subduct.server.system.answers import answer, error, server_field
from subduct.server.system.connection import InternalClient, Message
from subduct.server.system.requests import (
    MAX_REQUEST_BYTES,
    BadRequest,
    Request,
    asker,
    request_subjects,
)

MAX_WAITING = 64
MAX_PENDING_EVENT_BYTES = 8 << 20
REOPEN_PAUSE_S = 0.1
LAST_EVENT_TIMEOUT_S = 1
GZIP_HEADERS = b"NATS/1.0\r\nContent-Encoding: gzip\r\n\r\n"


class SystemService:
    _client: InternalClient

    def __init__(self, broker: Broker, on_failure: OnFailure) -> None:
        self._broker, self._on_failure = broker, on_failure
        self.advisories = Advisories(broker, self._publish_event)
        self._waiting: dict[bytes, collections.deque[Message]] = {}
        """By account, in the order of their turns."""
        self._has_waiting = asyncio.Event()
        self._dropped = collections.Counter[str]()
        self._tasks: list[asyncio.Task[None]] = []

    async def open(self) -> None:
        await self._connect()
        self._broker.clients.usage.observer = advisories = self.advisories
        self._start(self._stay_connected())
        self._start(self._answer_in_turns())
        self._start(advisories.send_heartbeats())
        self._start(advisories.send_counts())

    def close(self) -> None:
        self._broker.clients.usage.observer = None
        for task in self._tasks:
            task.cancel()
        self._client.close()

    async def announce(self, event: str) -> None:
        """Publishes LAMEDUCK or SHUTDOWN."""
        subject = f"$SYS.SERVER.{self._broker.server.id}.{event}".encode()
        payload = json.dumps(server_field(self._broker)).encode()
        self._client.publish(Message(subject, payload=payload))
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._client.flush(), LAST_EVENT_TIMEOUT_S)

    def _start(self, work: Coroutine[None, None, None]) -> None:
        def on_done(task: asyncio.Task[None]) -> None:
            if not task.cancelled() and (failure := task.exception()):
                self._on_failure(failure)

        self._tasks.append(asyncio.create_task(work))
        self._tasks[-1].add_done_callback(on_done)

    async def _connect(self) -> None:
        broker = self._broker
        subjects = [each.encode() for each in (*request_subjects(broker.server.id), *NODE_SUBJECTS)]
        client = InternalClient(broker.dispatcher, self._on_message)
        await client.open(
            broker.accounts.number_of(broker.server.settings.system_account or ""), subjects
        )
        self._client = client

    async def _stay_connected(self) -> None:
        """The core closes this client like any other, if a flood leaves it too far behind."""
        while await self._client.closed.wait():
            log.warning("The system account's own connection was closed: opening another")
            await asyncio.sleep(REOPEN_PAUSE_S)
            with contextlib.suppress(OSError):
                await self._connect()

    def _publish_event(self, subject: str, event: Page) -> None:
        if self._client.pending_bytes > MAX_PENDING_EVENT_BYTES:
            self._count_drop("events, because a subscriber is slow")
        else:
            named = event | {"server": server_field(self._broker)}
            payload = json.dumps(named, separators=(",", ":"))
            self._client.publish(Message(encoded(subject), payload=payload.encode()))

    def _count_drop(self, what: str) -> None:
        self._dropped[what] += 1
        if (count := self._dropped[what]).bit_count() == 1:
            log.warning("The system account has dropped %d %s", count, what)

    def _on_message(self, message: Message) -> None:
        if not message.subject.startswith(b"$SYS.REQ."):
            self.advisories.on_node_event(message)
        elif message.reply:
            waiting = self._waiting.setdefault(asker(message), collections.deque())
            if len(waiting) >= MAX_WAITING:
                self._count_drop("requests, because too many of one account were waiting")
                return
            kept = MAX_REQUEST_BYTES + 1  # Enough to be refused.
            waiting.append(Message(*message[:2], message.headers[:kept], message.payload[:kept]))
            self._has_waiting.set()

    async def _answer_in_turns(self) -> None:
        while await self._has_waiting.wait():
            account = next(iter(self._waiting))
            waiting = self._waiting.pop(account)
            message = waiting.popleft()
            if waiting:
                self._waiting[account] = waiting
            elif not self._waiting:
                self._has_waiting.clear()
            await self._answer(message)
            await self._client.flush()

    async def _answer(self, message: Message) -> None:
        broker = self._broker
        try:
            request = Request.read(message)
        except BadRequest as cause:
            await self._reply(message, error(HTTPStatus.BAD_REQUEST, cause))
            return
        if request.page == "CONNS":
            for stats in await account_stats(broker, [request.account or ""]):
                if stats["conns"]:
                    subject = message.reply.decode(errors="surrogateescape")
                    self._publish_event(subject, typed("account_connections") | stats)
        elif page := await answer(broker, request):
            await self._reply(message, page, request.accepts_gzip, is_bare=request.page == "IDZ")

    async def _reply(
        self, message: Message, page: Page, compress: bool = False, *, is_bare: bool = False
    ) -> None:
        named = page if is_bare else {"server": server_field(self._broker)} | page
        payload = b"".join(await encode_json(named, indent=None))
        if compress:
            payload = await asyncio.to_thread(gzip.compress, payload, 1)
        if "data" in page and len(payload) > self._broker.server.settings.limits.max_pending:
            why = "the answer is larger than max_pending: give a lower limit"
            await self._reply(message, error(HTTPStatus.INTERNAL_SERVER_ERROR, why))
        else:
            self._client.publish(Message(message.reply, b"", GZIP_HEADERS * compress, payload))
