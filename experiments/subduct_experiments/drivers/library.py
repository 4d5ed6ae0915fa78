"""The base classes of the transports that use a Python client library, and their helpers."""

import abc
import asyncio
import contextlib
import secrets
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import ParamSpec, TypeVar

from subduct.errors import SubductError
from subduct_experiments.errors import Overload, RunError
from subduct_experiments.generator.recording.deliveries import MessageCounter
from subduct_experiments.generator.transports.endpoint import (
    LibraryReceiver,
    LibrarySender,
    Receiver,
    Sender,
)
from subduct_experiments.generator.transports.transport import Clients, Transport
from subduct_experiments.plan.brokers import BROKERS

P = ParamSpec("P")
T = TypeVar("T")

Send = Callable[[Sequence[bytes]], None]
"""Publishes each payload as a message. The messages must leave without a further call."""
Receive = Callable[[], Sequence[bytes]]
"""Returns the payloads that have come. It never waits."""

TIMEOUT_S = 10.0
"""The limit on any wait inside a library."""
MAX_PER_RECEIVE = 1024
JOIN_TIMEOUT_S = 30.0
RETRY_EVERY_S = 0.01


def receive_all(receive_one: Callable[[], bytes], empty: type[Exception]) -> Receive:
    """For a library that gives one payload a call, and raises ``empty`` when there is none."""

    def receive() -> list[bytes]:
        received = list[bytes]()
        with contextlib.suppress(empty):
            while len(received) < MAX_PER_RECEIVE:
                received.append(receive_one())
        return received

    return receive


def pop_all(waiting: list[bytes]) -> list[bytes]:
    """For a library that delivers to a callback, which appends each payload to ``waiting``."""
    received, waiting[:] = waiting[:], []
    return received


def _converting_errors(call: Callable[P, T], kind: type[RunError] = Overload) -> Callable[P, T]:
    """Turns any exception into this kind, since the libraries' errors have no common base."""

    def converting(*arguments: P.args, **keywords: P.kwargs) -> T:
        try:
            return call(*arguments, **keywords)
        except SubductError:
            raise
        except Exception as error:
            reason = f"{type(error).__name__}: {error}".removesuffix(": ")
            raise kind(f"the client library failed: {reason}") from error

    return converting


class LibraryTransport(Transport):
    """A subclass implements ``subscribe`` and ``publish``, and closes through ``self.stack``."""

    library: str
    settings = ""
    """The library with its version, and how it is used. Both are stored with each run."""
    max_per_write = 256
    has_threads = False
    """Whether the library works in threads of its own, which share the generator's CPU."""

    def set_up(self) -> None:
        self.clients.has_threads = self.has_threads
        self.clients.details["client"] = self.library
        if self.settings:
            self.clients.details["client_settings"] = self.settings
        # For the names of topics, so that no message left from an earlier run can reach this one.
        self.run_token = secrets.token_hex(4)
        self._receives: list[Receive] = []
        self._sends: list[Send] = []

    @property
    def url(self) -> str:
        variant, (host, port) = self.run.variant, self.address
        return variant.url or f"{BROKERS[variant.broker].scheme}://{host}:{port}"

    @abc.abstractmethod
    def subscribe(self, subject: str, queue: str | None) -> Receive:
        """Subscribes on a new connection. It is called before any ``publish`` to the subject."""

    @abc.abstractmethod
    def publish(self, subject: str) -> Send:
        """Returns a function that publishes to the subject on a new connection."""

    def receiver(self, subject: bytes, counter: MessageCounter, sid: int, queue: bytes) -> Receiver:
        receive = self.subscribe(subject.decode(), queue.decode() or None)
        self._receives.append(_converting_errors(receive))
        return LibraryReceiver(self._receives[-1], counter, self.workload.payload_bytes)

    def sender(self, subject: bytes) -> Sender:
        self._sends.append(_converting_errors(self.publish(subject.decode())))
        return LibrarySender(self._sends[-1], self.workload.payload_bytes, self.capacity)

    def wait_until_joined(self) -> None:
        """Each publisher sends probes, numbered 0, until every subscriber has received one."""
        deadline, unjoined = time.monotonic() + JOIN_TIMEOUT_S, self._receives
        while unjoined:
            if time.monotonic() > deadline:
                raise RunError(f"{len(unjoined)} subscribers heard nothing in {JOIN_TIMEOUT_S:g} s")
            for send in self._sends:
                send([bytes(self.workload.payload_bytes)])
            time.sleep(RETRY_EVERY_S)
            heard = [receive for receive in self._receives if receive()]
            unjoined = [receive for receive in unjoined if receive not in heard]

    @contextlib.contextmanager
    def connected(self) -> Iterator[Clients]:
        stack = contextlib.ExitStack()
        try:
            yield _converting_errors(stack.enter_context, RunError)(super().connected())
        finally:
            # Closing may fail if the broker has gone, but no figure depends on that.
            with contextlib.suppress(Exception):
                stack.close()


class AsyncioTransport(LibraryTransport):
    """For a library on asyncio. Its event loop runs only while the generator calls the library."""

    def set_up(self) -> None:
        super().set_up()
        self.loop = self.stack.enter_context(asyncio.Runner()).get_loop()

    def run_loop_once(self) -> None:
        """Polls the sockets without waiting, and runs the callbacks that are ready."""
        self.loop.stop()
        self.loop.run_forever()

    def wait_for(self, work: Awaitable[T]) -> T:
        """Runs the loop until the work is done, or raises TimeoutError."""

        async def in_time() -> T:
            async with asyncio.timeout(TIMEOUT_S):
                return await work

        return self.loop.run_until_complete(in_time())
