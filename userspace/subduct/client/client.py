"""``connect`` and ``Client``: the calls that an application makes."""

import asyncio
import contextlib
import copy
import os
import ssl
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Literal, Self

from subduct.client.connection.connection import Leg
from subduct.client.connection.reconnector import Reconnector
from subduct.client.connection.udp import DatagramLeg
from subduct.client.connection.waiting import Poller, deadline
from subduct.client.datagram.counts import Counts, LossCounter
from subduct.client.dispatcher import Dispatcher
from subduct.client.errors import ClosedError, DatagramError, InvalidError, TimedOutError
from subduct.client.protocol import subjects
from subduct.client.protocol.inbox import no_reply
from subduct.client.protocol.login import Login
from subduct.client.protocol.message import Message
from subduct.client.protocol.pending import PendingQueue
from subduct.client.protocol.servers import parse_urls
from subduct.client.protocol.settings import Settings, check_seconds
from subduct.client.sender import TURN_IS_OVER, Attempt, Sender
from subduct.client.subscription import Subscription
from subduct.errors import SubductError

# Servers read UNSUB's count with the parser for sizes, which stops at nine digits.
MAX_COUNT = 999_999_999


async def connect(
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
) -> "Client":
    """Connects to the first of the given NATS servers that accepts.

    ``creds`` names a .creds file, which is read again for each reconnection.
    A login in a URL takes the place of the arguments' for that server. With ``tls``, or any
    ``tls://`` URL, every TCP connection is encrypted or fails. So it is with ``handshake_first``,
    which begins TLS without waiting for the server's INFO, as a server with that setting wants.

    With ``datagram``, messages travel by UDP where they can. If none can, the client warns and
    uses TCP or, with ``"required"``, raises DatagramError. Without ``reliable``, lost frames are
    not repaired, and nobody waits for this client or is waited for. Without ``echo``, the client's
    subscriptions do not get its own messages. ``timeout`` bounds, in seconds, the opening of each
    leg, and is the default for the client's other waits. Once connected, the client tries for
    ``reconnect`` seconds to replace a connection that it loses. It pings a server that has been
    silent for ``ping_interval`` seconds, and looks for another after two more such intervals.
    Replies come to subjects under ``inbox_prefix``.
    """
    login = Login(token, user, password, nkey_seed, creds)
    waits = timeout, reconnect, ping_interval
    options = inbox_prefix, reliable, handshake_first
    settings = Settings(parse_urls(url), login, tls, datagram, name, echo, *waits, *options)
    return await Client.open(settings, asyncio.get_running_loop())


class Client:
    """Made by ``connect``. Any task of its event loop may use it."""

    def __init__(self, settings: Settings, poller: Poller) -> None:
        self._timeout_s = settings.timeout_s
        self._inbox_prefix = settings.inbox_prefix
        self._loop = asyncio.get_running_loop()
        self._reconnector = Reconnector(settings, poller)
        self._sender = Sender(self._reconnector)
        self._dispatcher = Dispatcher(self._sender, self.new_inbox)

    @classmethod
    async def open(cls, settings: Settings, poller: Poller) -> Self:
        client = cls(settings, poller)
        await client._reconnector.start(client._dispatcher)
        return client

    @property
    def max_payload(self) -> int:
        """The server's limit on a message's payload and headers, in bytes."""
        return self._reconnector.latest.server.max_payload

    @property
    def leg(self) -> Literal["datagram", "stream"] | None:
        """What carries the messages that fit a frame: UDP, TCP or, with no connection, nothing."""
        connection = self._reconnector.latest
        if connection.failure:
            return None
        return "datagram" if connection.datagram else "stream"

    @property
    def counts(self) -> Counts:
        """The sum of ``Subscription.counts`` over all subscriptions, ended ones too."""
        return self._dispatcher.total.counts

    def new_inbox(self) -> str:
        """A subject under the client's ``inbox_prefix`` that nobody else will pick."""
        return f"{self._inbox_prefix}.{subjects.new_token()}"

    async def publish(
        self,
        subject: str,
        payload: bytes = b"",
        reply: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        """Sends a message: a lone one at once, one of a burst by the event loop's next turn.

        It waits for room in the socket and for a connection, but not for the message to arrive.
        """
        if status := self._sender.outbox.publish(subject, payload, reply, headers):
            await self._sender.finish(
                status, self._sender.attempt(subject, payload, reply, headers)
            )

    async def publish_many(self, subject: str, payloads: Iterable[bytes]) -> None:
        """Sends each payload as a message, many to a frame or a write.

        If one is over ``max_payload``, some of those before it may have been sent.
        """
        for attempt in self._sender.attempts(subject, payloads):
            if status := attempt(0):
                await self._sender.finish(status, attempt)
        self._sender.outbox.flush()

    async def subscribe(
        self,
        subject: str,
        queue: str | None = None,
        max_messages: int | None = None,
        *,
        confirm: bool = False,
    ) -> Subscription:
        """Matches this client's later messages at once, and other clients' after a ``flush``.

        With ``confirm``, it returns once the server has the subscription, or raises RefusedError.
        """
        _check_count(max_messages)
        await self._sender.switch_to_stream()
        pending, counter = PendingQueue(subject), LossCounter(self._dispatcher.total)
        sid = self._dispatcher.add(pending, queue, max_messages, None if queue else counter)
        if confirm:
            await self._confirm_subscription(sid, pending)
        return Subscription(
            pending,
            lambda: self._dispatcher.cancel(sid),
            lambda: self._drain(sid),
            _counter=counter,
        )

    async def _confirm_subscription(self, sid: int, pending: PendingQueue) -> None:
        earlier = self._dispatcher.max_subscriptions_error
        try:
            await self._round_trip(self._timeout_s)
            if not pending.finished:
                pending.check_open()
            if (refusal := self._dispatcher.max_subscriptions_error) and refusal is not earlier:
                raise copy.copy(refusal)
        except BaseException:
            self._dispatcher.cancel(sid)
            raise

    async def _drain(self, sid: int) -> None:
        if self._dispatcher.start_drain(sid):
            with contextlib.suppress(ClosedError, TimedOutError):
                await self._round_trip(self._timeout_s)
            self._dispatcher.finish_drain(sid)

    async def request(
        self,
        subject: str,
        payload: bytes = b"",
        timeout: float | None = None,
        *,
        headers: Mapping[str, str] | None = None,
    ) -> Message:
        """Returns the first reply. Raises NoRespondersError at once if nobody subscribes."""
        seconds = self._timeout_s if timeout is None else timeout
        inbox, future = self._dispatcher.inbox(), self._loop.create_future()
        reply = inbox.expect(subject, future, seconds)
        try:
            if (
                status := self._sender.outbox.publish(subject, payload, reply, headers)
            ) > TURN_IS_OVER:
                attempt = self._sender.attempt(subject, payload, reply, headers)
                await self._finish_request(status, attempt, subject, seconds)
            response: Message | SubductError = await future
        finally:
            inbox.forget(reply)
        if isinstance(response, SubductError):
            raise response
        return response

    async def _finish_request(
        self, status: int, attempt: Attempt, subject: str, seconds: float
    ) -> None:
        async with deadline(seconds, lambda: no_reply(subject, seconds)):
            await self._sender.finish(status, attempt)

    async def survey(
        self,
        subject: str,
        payload: bytes = b"",
        timeout: float | None = None,
        *,
        max_messages: int | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Subscription:
        """Asks every subscriber. The result yields their answers, and ends after ``timeout``.

        Its iteration raises NoRespondersError at once if nobody subscribes.
        """
        seconds = self._timeout_s if timeout is None else timeout
        check_seconds("timeout", seconds)
        _check_count(max_messages)
        unsent = f"could not send the survey on {subject!r} within {seconds:g} s; check the server"
        reply, responses = self._dispatcher.inbox().expect_many(subject, seconds, max_messages)
        try:
            async with deadline(seconds, lambda: TimedOutError(unsent)):
                await self.publish(subject, payload, reply, headers)
        except BaseException:
            responses.end(None)
            raise
        return Subscription(responses, lambda: responses.end(None))

    async def flush(self, timeout: float | None = None) -> None:
        """Returns once the server has handled all that was sent, and what it sent first is here.

        Raises RefusedError if the server has refused an operation on this connection since the
        last flush, and UnconfirmedError if the end of a connection or a leg left messages in doubt.
        With no ``timeout``, it waits for as long as the broker stalls this publisher.
        """
        kinds = self._dispatcher.unconfirmed, self._dispatcher.refused
        marks = [(errors, errors.reported) for errors in kinds]
        if timeout is None:
            await self._retry_while_stalled(lambda: self._round_trip(self._timeout_s))
        else:
            await self._round_trip(timeout)
        for errors, reported in marks:
            errors.raise_since(reported)

    async def _retry_while_stalled(self, wait: Callable[[], Awaitable[None]]) -> None:
        """Retries after a timeout if the broker lives, and subscribers hold this publisher up."""
        while True:
            connection = self._reconnector.latest
            stream = connection.stream
            pings, pongs = stream.stall_pings, stream.pongs
            try:
                return await wait()
            except TimeoutError:
                leg = connection.datagram
                awaits_acks = leg and leg.history.in_flight and stream.pongs > pongs
                if stream.stall_pings == pings and not awaits_acks:
                    raise

    async def _round_trip(self, seconds: float) -> None:
        """Sends what is held and confirms both legs, on the next connection if this one ends."""
        leg: Leg | None = None
        async with deadline(seconds, lambda: self._no_answer_error(leg, seconds)):
            while True:
                leg = None
                connection = await self._reconnector.wait_connected()
                try:
                    for leg in connection.legs_to_confirm():
                        await leg.confirm()
                    return
                except DatagramError as error:
                    connection.drop_datagram_leg(str(error))
                except ClosedError:
                    continue  # The next connection must confirm the subscriptions.

    def _no_answer_error(self, leg: Leg | None, seconds: float) -> TimedOutError:
        address = self._reconnector.latest.server.address
        if isinstance(leg, DatagramLeg) and leg.echoed == leg.pings:
            return TimedOutError(
                f"subscribers did not acknowledge all messages within {seconds:g} s; "
                "they read more slowly than this client publishes"
            )
        if isinstance(leg, DatagramLeg):
            return TimedOutError(
                f"{address} answers on TCP, but sent no datagram echo "
                f"within {seconds:g} s; check that UDP still gets through"
            )
        return TimedOutError(f"{address} did not answer within {seconds:g} s; check that it runs")

    async def close(self) -> None:
        """Flushes any unconfirmed messages, and disconnects. A failure is logged, not raised."""
        await self._close_after(self._retry_while_stalled(self._confirm_last_messages))

    async def _close_after(self, confirmation: Awaitable[None]) -> None:
        self._dispatcher.closing = True
        try:
            with contextlib.suppress(SubductError, TimeoutError):
                await confirmation
        finally:
            await self._reconnector.close()

    async def _confirm_last_messages(self) -> None:
        """Unlike ``flush``, waits for no other connection."""
        async with asyncio.timeout(self._timeout_s):
            connection = self._reconnector.latest
            if not connection.confirmed:
                await connection.confirm()
            if connection.datagram and not connection.failure:
                await connection.datagram.hand_over()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        # A stall may last without end, and must not hold up a cancellation or an error.
        await (self._close_after(self._confirm_last_messages()) if kind else self.close())


def _check_count(max_messages: int | None) -> None:
    if max_messages is not None and not 1 <= max_messages <= MAX_COUNT:
        raise InvalidError(f"cannot stop after {max_messages} messages; give 1 to {MAX_COUNT}")
