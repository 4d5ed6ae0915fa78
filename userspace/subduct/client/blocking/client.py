"""``connect``, ``Client`` and ``Subscription``, with the calls of the asyncio client."""

import atexit
import math
import os
import ssl
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal, Self

from subduct.client import client as asynchronous
from subduct.client import subscription
from subduct.client.blocking.background import Background
from subduct.client.connection.outbox import Status
from subduct.client.connection.stream import client_closed
from subduct.client.datagram.counts import Counts
from subduct.client.errors import ClosedError
from subduct.client.protocol import subjects
from subduct.client.protocol.inbox import no_reply
from subduct.client.protocol.login import Login
from subduct.client.protocol.message import Message
from subduct.client.protocol.servers import parse_urls
from subduct.client.protocol.settings import Settings
from subduct.client.sender import TURN_IS_OVER, Attempt
from subduct.client.subscription import DEFAULT_BATCH, BaseSubscription
from subduct.errors import SubductError

# A publisher waits this long for room in its own thread. Then the background thread takes over.
MAX_OWN_WAIT_S = 0.05
_FULL = Status.STREAM_FULL, Status.WINDOW_FULL

_open_clients: set["Client"] = set()


def _close_all() -> None:
    for client in list(_open_clients):
        client.close()


def _leave_all_to_parent() -> None:
    while _open_clients:
        _open_clients.pop()._leave_to_parent()


atexit.register(_close_all)
os.register_at_fork(after_in_child=_leave_all_to_parent)


def connect(
    url: str | Sequence[str] = "nats://127.0.0.1:4222",
    *,
    token: str | None = None,
    user: str | None = None,
    password: str | None = None,
    nkey_seed: str | None = None,
    creds: str | os.PathLike[str] | None = None,
    tls: ssl.SSLContext | None = None,
    handshake_first: bool = False,
    datagram: bool | Literal["required"] = False,
    reliable: bool = True,
    name: str | None = None,
    echo: bool = True,
    timeout: float = 5.0,
    reconnect: float = 60.0,
    ping_interval: float = 5.0,
    inbox_prefix: str = subjects.DEFAULT_INBOX_PREFIX,
    spin: bool = False,
) -> "Client":
    """As ``subduct.client.connect``. With ``spin``, a wait for a message never sleeps."""
    login = Login(token, user, password, nkey_seed, creds)
    waits = timeout, reconnect, ping_interval
    options = inbox_prefix, reliable, handshake_first
    settings = Settings(parse_urls(url), login, tls, datagram, name, echo, *waits, *options)
    background = Background(spins=spin)
    try:
        inner = background.call(lambda: asynchronous.Client.open(settings, background.poller))
    except BaseException:
        background.stop()
        raise
    return Client(inner, background)


class Client:
    """Made by ``connect``. Any thread may use it. It is closed when the program exits."""

    def __init__(self, inner: asynchronous.Client, background: Background) -> None:
        self._inner, self._background = inner, background
        self._lock, self._poller = background.lock, background.poller
        self._sender, self._dispatcher = inner._sender, inner._dispatcher
        self._dispatcher.table.responder = self._respond
        self._poller.on_interrupt = self._on_interrupt
        _open_clients.add(self)

    def _on_interrupt(self, error: BaseException) -> None:
        """Replaces the connection, since a part of its input may have gone unhandled."""
        cause = f"{type(error).__name__} interrupted the client while it handled its input"
        self._dispatcher.on_loss(cause)
        self._inner._reconnector.latest.stream.end(ClosedError(cause))

    def _leave_to_parent(self) -> None:
        self._background.leave_to_parent()
        self._sender.outbox.is_open = False
        self._dispatcher.on_close(ClosedError("the client is the parent process's; connect again"))

    @property
    def max_payload(self) -> int:
        return self._inner.max_payload

    @property
    def leg(self) -> Literal["datagram", "stream"] | None:
        return self._inner.leg

    @property
    def counts(self) -> Counts:
        return self._inner.counts

    def new_inbox(self) -> str:
        return self._inner.new_inbox()

    def publish(
        self,
        subject: str,
        payload: bytes = b"",
        reply: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        """Sends a lone message at once, and one of a burst by the next wait or within 5 ms."""
        with self._lock:
            if status := self._sender.outbox.publish(subject, payload, reply, headers):
                self._finish(status, self._sender.attempt(subject, payload, reply, headers))

    def _respond(self, subject: str, payload: bytes, headers: Mapping[str, str] | None) -> None:
        with self._lock:
            if status := self._sender.outbox.publish(subject, payload, None, headers, True):
                self._finish(status, self._sender.attempt(subject, payload, None, headers, True))

    def publish_many(self, subject: str, payloads: Iterable[bytes]) -> None:
        for attempt in self._sender.attempts(subject, payloads):  # It may run the caller's code.
            with self._lock:
                if status := attempt(0):
                    self._finish(status, attempt)
        with self._lock:
            self._sender.outbox.flush()

    def _finish(self, status: int, attempt: Attempt) -> None:
        if (status := self._wait_for_room(status, attempt)) > TURN_IS_OVER:
            self._background.call(lambda: self._sender.finish(attempt(0), attempt))
        elif status:
            self._poller.take_turn()

    def _wait_for_room(self, status: int, attempt: Attempt) -> int:
        due = time.monotonic() + MAX_OWN_WAIT_S
        while status in _FULL and (seconds := due - time.monotonic()) > 0:
            self._poller.wait(self._poller.new_waiter(), seconds, True)
            status = attempt(0)
        return status

    def subscribe(
        self,
        subject: str,
        queue: str | None = None,
        max_messages: int | None = None,
        *,
        confirm: bool = False,
    ) -> "Subscription":
        inner = self._background.call(
            lambda: self._inner.subscribe(subject, queue, max_messages, confirm=confirm)
        )
        return Subscription(inner, self._background)

    def request(
        self,
        subject: str,
        payload: bytes = b"",
        timeout: float | None = None,
        *,
        headers: Mapping[str, str] | None = None,
    ) -> Message:
        seconds = self._inner._timeout_s if timeout is None else timeout
        due = time.monotonic() + seconds
        with self._lock:
            if self._background.is_stopped:
                raise client_closed()
            inbox, waiter = self._dispatcher.inbox(), self._poller.new_waiter()
            reply = inbox.expect(subject, waiter, math.inf)  # This thread keeps the time.
            try:
                if self._sender.outbox.publish(subject, payload, reply, headers) > TURN_IS_OVER:
                    attempt = self._sender.attempt(subject, payload, reply, headers)
                    self._background.call(
                        lambda: self._inner._finish_request(attempt(0), attempt, subject, seconds)
                    )
                if not self._poller.wait(waiter, due - time.monotonic()):
                    raise no_reply(subject, seconds)
            finally:
                inbox.forget(reply)
        response: Message | SubductError = waiter.result
        if isinstance(response, SubductError):
            raise response
        return response

    def survey(
        self,
        subject: str,
        payload: bytes = b"",
        timeout: float | None = None,
        *,
        max_messages: int | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> "Subscription":
        inner = self._background.call(
            lambda: self._inner.survey(
                subject, payload, timeout, max_messages=max_messages, headers=headers
            )
        )
        return Subscription(inner, self._background)

    def flush(self, timeout: float | None = None) -> None:
        self._background.call(lambda: self._inner.flush(timeout))

    def close(self) -> None:
        self.__exit__(None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            self._background.call(lambda: self._inner.__aexit__(kind))
        except ClosedError:
            pass
        finally:
            _open_clients.discard(self)
            self._background.stop()


class Subscription(BaseSubscription, Iterator[Message]):
    """An iterator of messages, made by ``Client.subscribe`` or ``Client.survey``."""

    def __init__(self, inner: subscription.Subscription, background: Background) -> None:
        super().__init__(inner._pending, _counter=inner._counter)
        self._inner, self._background = inner, background
        self._lock, self._poller = background.lock, background.poller

    def next(self, timeout: float | None = None) -> Message:
        """Raises TimedOutError after ``timeout`` seconds, and ClosedError at the end."""
        with self._lock:
            message = self._pending.take_within_turn()
            while message is None:
                self._wait(timeout)
                message = self._pending.take()
            return message

    def next_batch(
        self, max_messages: int = DEFAULT_BATCH, timeout: float | None = None
    ) -> list[Message]:
        """Waits as ``next`` does for one message, and returns it with those behind it."""
        with self._lock:
            if self._pending.is_turn_over():
                self._poller.take_turn()
            while not (messages := self._pending.take_many(max_messages)):
                self._wait(timeout)
            return messages

    def __next__(self) -> Message:
        try:
            return self.next()
        except ClosedError:
            if self._pending.finished:
                raise StopIteration from None
            raise

    def _wait(self, timeout: float | None) -> None:
        pending, poller = self._pending, self._poller
        if len(pending):
            poller.take_turn()
        due = math.inf if timeout is None else time.monotonic() + timeout
        while not len(pending):
            pending.check_open()
            waiter = poller.new_waiter()
            pending.waiters.append(waiter)
            try:
                if not poller.wait(waiter, due - time.monotonic()):
                    raise self._timed_out(timeout)
            finally:
                if not waiter.done():
                    pending.waiters.remove(waiter)

    def unsubscribe(self) -> None:
        with self._lock:
            self._inner._cancel()

    def drain(self) -> None:
        """Unsubscribes, but first takes in the messages that the server has already sent."""
        if not self._background.is_stopped:
            self._background.call(self._inner.drain)
