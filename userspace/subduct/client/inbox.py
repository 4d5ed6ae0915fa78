"""The one wildcard subscription that takes the responses to a client's requests and surveys."""

import asyncio
import contextlib
import copy
import itertools
from collections.abc import Callable, Iterator

from subduct.client.errors import ClosedError, NoRespondersError, TimedOutError
from subduct.client.protocol.headers import NO_RESPONDERS
from subduct.client.subscription import Message, PendingQueue
from subduct.errors import SubductError

# An error is set as the result, so that asyncio logs nothing if the caller has already left.
ResponseFuture = asyncio.Future[Message | SubductError]


class ResponseQueue(PendingQueue):
    """The responses to one ``Client.survey``. A timer ends it, even if nobody reads it."""

    def __init__(
        self, subject: str, seconds: float, limit: int | None, on_end: Callable[[], object]
    ) -> None:
        super().__init__(subject)
        self._limit = limit
        self._count = 0
        self._on_end = on_end
        self._timer = asyncio.get_running_loop().call_later(seconds, self.end, None)

    def put(self, message: Message, size: int) -> None:
        if message.status != NO_RESPONDERS:
            super().put(message, size)
            self._count += 1
            if self._count == self._limit:
                self.end(None)
        elif not self._count:
            self.end(no_responders(self.subject))

    def end(self, error: SubductError | None) -> None:
        if not self.condition.failure:
            self._timer.cancel()
            self._on_end()
            super().end(error)


class Inbox:
    """Routes each response by its subject. An entry lasts only as long as its request."""

    def __init__(self, root: str) -> None:
        self._prefix = f"{root}."
        self.subject = f"{self._prefix}*"
        self.ended = False
        self._tokens = itertools.count(1)
        self._requests: dict[str, tuple[str, ResponseFuture]] = {}
        self._queues: dict[str, ResponseQueue] = {}

    @contextlib.contextmanager
    def expect(self, subject: str) -> Iterator[tuple[str, ResponseFuture]]:
        """Gives a new reply subject for a request on ``subject``, and the future to await."""
        reply = f"{self._prefix}{next(self._tokens)}"
        future: ResponseFuture = asyncio.get_running_loop().create_future()
        self._requests[reply] = subject, future
        try:
            yield reply, future
        finally:
            del self._requests[reply]

    def expect_many(
        self, subject: str, seconds: float, limit: int | None
    ) -> tuple[str, ResponseQueue]:
        """Gives a new reply subject for a survey on ``subject``, and its responses' queue."""
        reply = f"{self._prefix}{next(self._tokens)}"
        queue = ResponseQueue(subject, seconds, limit, lambda: self._queues.pop(reply))
        self._queues[reply] = queue
        return reply, queue

    def put(self, message: Message, size: int) -> None:
        """A request's first reply wins. Later ones, and late ones, are discarded."""
        _, future = self._requests.get(message.subject, (None, None))
        if future and not future.done():
            future.set_result(message)
        elif (queue := self._queues.get(message.subject)) is not None:
            queue.put(message, size)

    def note_loss(self, cause: str) -> None:
        """Tells only the surveys, which would seem complete. A request simply times out."""
        for queue in self._queues.values():
            queue.note_loss(cause)

    def fail(self, error: SubductError, subject: str | None = None) -> bool:
        """Fails the requests and surveys on ``subject``, or all. Returns whether there were any."""
        futures = [
            future
            for asked_on, future in self._requests.values()
            if subject in (None, asked_on) and not future.done()
        ]
        queues = [queue for queue in self._queues.values() if subject in (None, queue.subject)]
        for future in futures:
            future.set_result(copy.copy(error))
        for queue in queues:
            queue.end(error)
        return bool(futures or queues)

    def end(self, error: SubductError | None) -> None:
        self.ended = True
        self.fail(error or ClosedError("the client was closed before the reply came"))


def no_responders(subject: str) -> NoRespondersError:
    return NoRespondersError(f"no responders on {subject!r}; start one, or check the subject")


def no_reply(subject: str, seconds: float) -> TimedOutError:
    hint = "check the responder, or wait more"
    return TimedOutError(f"no reply on {subject!r} within {seconds:g} s; {hint}")
