"""Loads through ``subduct.client`` and ``subduct.client.blocking``, against any NATS server."""

import abc
import asyncio
import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import subduct.client
import subduct.client.blocking
from subduct import __version__
from subduct.client import Message, Subscription, TimedOutError
from subduct_experiments.drivers.library import TIMEOUT_S, LibraryTransport, Receive, Send, pop_all
from subduct_experiments.generator.traffic.connect import Publication, library_clients
from subduct_experiments.generator.transports.connection import creds_for
from subduct_experiments.generator.transports.transport import Clients
from subduct_experiments.plan.hosts import Address
from subduct_experiments.plan.runs import Run


class Library(abc.ABC):
    """Any number of one library's clients, all worked from the generator's thread."""

    name: str
    has_threads = False

    def __init__(self, stack: contextlib.ExitStack, address: Address, run: Run) -> None:
        self.stack = stack
        self.options: dict[str, Any] = {
            "url": run.variant.url or f"nats://{address[0]}:{address[1]}",
            "creds": creds_for(run.variant.url),
            "datagram": run.variant.transport == "datagram" and "required",
            "reconnect": 0,
            "timeout": TIMEOUT_S,
        }

    @abc.abstractmethod
    def connect(self) -> Any: ...

    @abc.abstractmethod
    def subscribe(self, client: Any, subject: str, queue: str | None, key: Any) -> None:
        """Its messages come from ``receive``, with the key."""

    @abc.abstractmethod
    def flush(self, client: Any) -> None: ...

    @abc.abstractmethod
    def publish(self, publications: Iterable[Publication]) -> None:
        """The messages have left, or will without a further call."""

    @abc.abstractmethod
    def receive(self) -> list[tuple[Any, list[Message]]]:
        """Never waits."""


class AsyncioLibrary(Library):
    """A task reads each subscription. The loop runs only while the generator calls the library."""

    name = f"subduct.client {__version__}"

    def __init__(self, stack: contextlib.ExitStack, address: Address, run: Run) -> None:
        super().__init__(stack, address, run)
        self._loop = stack.enter_context(asyncio.Runner()).get_loop()
        self._run = self._loop.run_until_complete
        self._received: list[tuple[Any, list[Message]]] = []
        self._readers: list[asyncio.Task[None]] = []
        self._failure: Exception | None = None

    def connect(self) -> Any:
        client = self._run(subduct.client.connect(**self.options))
        self.stack.callback(lambda: self._run(client.__aexit__(Exception)))
        return client

    def subscribe(self, client: Any, subject: str, queue: str | None, key: Any) -> None:
        subscription = self._run(client.subscribe(subject, queue))
        self._readers.append(self._loop.create_task(self._read(subscription, key)))

    async def _read(self, subscription: Subscription, key: Any) -> None:
        try:
            while True:
                batch = await subscription.next_batch()
                self._received.append((key, batch))
        except subduct.client.ClosedError as error:
            self._failure = error

    def flush(self, client: Any) -> None:
        self._run(client.flush())

    def publish(self, publications: Iterable[Publication]) -> None:
        async def publish_all() -> None:
            for client, *message in publications:
                await client.publish(*message)

        self._run(publish_all())

    def receive(self) -> list[tuple[Any, list[Message]]]:
        for _ in "sockets", "readers":
            self._loop.stop()
            self._loop.run_forever()
        if self._failure:
            raise self._failure
        received, self._received = self._received, []
        return received


class BlockingLibrary(Library):
    """Each subscription is asked in turn, with a timeout of 0."""

    name = f"subduct.client.blocking {__version__}"
    has_threads = True

    def __init__(self, stack: contextlib.ExitStack, address: Address, run: Run) -> None:
        super().__init__(stack, address, run)
        self._subscriptions: list[tuple[Any, subduct.client.blocking.Subscription]] = []

    def connect(self) -> Any:
        client = subduct.client.blocking.connect(**self.options)
        self.stack.callback(client.__exit__, Exception)
        return client

    def subscribe(self, client: Any, subject: str, queue: str | None, key: Any) -> None:
        self._subscriptions.append((key, client.subscribe(subject, queue)))

    def flush(self, client: Any) -> None:
        client.flush()

    def publish(self, publications: Iterable[Publication]) -> None:
        used = {}
        for client, *message in publications:
            client.publish(*message)
            used[client] = message[0]
        for client, subject in used.items():
            client.publish_many(subject, ())  # It sends what a burst has held back.

    def receive(self) -> list[tuple[Any, list[Message]]]:
        received = []
        for key, subscription in self._subscriptions:
            with contextlib.suppress(TimedOutError):
                received.append((key, subscription.next_batch(timeout=0)))
        return received


LIBRARIES: dict[str, type[Library]] = {"asyncio": AsyncioLibrary, "blocking": BlockingLibrary}


class PublicClient(LibraryTransport):
    """For a load on one subject."""

    def set_up(self) -> None:
        self._library = LIBRARIES[self.run.variant.client](self.stack, self.address, self.run)
        self.library, self.has_threads = self._library.name, self._library.has_threads
        super().set_up()

    def subscribe(self, subject: str, queue: str | None) -> Receive:
        client, waiting = self._library.connect(), list[bytes]()
        self._library.subscribe(client, subject, queue, waiting)
        self._library.flush(client)

        def receive() -> list[bytes]:
            if not waiting:
                for payloads, messages in self._library.receive():
                    payloads += [message.data for message in messages]
            return pop_all(waiting)

        return receive

    def publish(self, subject: str) -> Send:
        client = self._library.connect()

        def send(payloads: Sequence[bytes]) -> None:
            self._library.publish((client, subject, each, None, None) for each in payloads)

        return send


@contextlib.contextmanager
def mixed_public_clients(address: Address, run: Run) -> Iterator[Clients]:
    with contextlib.ExitStack() as stack:
        library = LIBRARIES[run.variant.client](stack, address, run)
        clients = library_clients(library, run)
        clients.has_threads, clients.details["client"] = library.has_threads, library.name
        yield clients
