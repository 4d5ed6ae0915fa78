"""Publishes through the outbox of the current connection, and waits where that cannot go on."""

import asyncio
import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping

from subduct import frame
from subduct.client.connection.outbox import Outbox, Status
from subduct.client.connection.reconnector import Reconnector
from subduct.client.errors import ClosedError, DatagramError

TURN_IS_OVER = int(Status.TURN_IS_OVER)
"""A greater status says that the message was not taken."""

Attempt = Callable[[int], int]
"""Offers something to the outbox again. It is given the statuses that have been waited out."""


class Sender:
    outbox: Outbox

    def __init__(self, reconnector: Reconnector) -> None:
        self._reconnector = reconnector

    async def respond(
        self, subject: str, payload: bytes, headers: Mapping[str, str] | None
    ) -> None:
        if status := self.outbox.publish(subject, payload, None, headers, True):
            await self.finish(status, self.attempt(subject, payload, None, headers, True))

    def attempt(
        self,
        subject: str,
        payload: bytes,
        reply: str | None,
        headers: Mapping[str, str] | None,
        is_response: bool = False,
    ) -> Attempt:
        return lambda waived: self.outbox.publish(
            subject, payload, reply, headers, is_response, waived
        )

    def attempts(self, subject: str, payloads: Iterable[bytes]) -> Iterator[Attempt]:
        """Yields the steps of a ``publish_many``. Finish each before the next, then flush."""
        start = 0

        def attempt(waived: int) -> int:
            nonlocal start
            status = self.outbox.publish_many(subject, chunk, start, waived)
            has_moved, start = self.outbox.accepted > start, self.outbox.accepted
            return TURN_IS_OVER if status > TURN_IS_OVER and has_moved and waived else status

        for chunk in _chunks(payloads):
            start = 0
            yield attempt
            while start < len(chunk):
                yield attempt

    async def finish(self, status: int, attempt: Attempt) -> None:
        """Goes on from a status other than SENT."""
        waived = 0
        while status > TURN_IS_OVER:
            if status == Status.CLOSED:
                await self._reconnector.wait_connected()
            else:
                with contextlib.suppress(ClosedError, DatagramError):
                    await self._reconnector.latest.wait_out(status)
            waived |= status
            status = attempt(waived)
        if status:
            await asyncio.sleep(0)

    async def switch_to_stream(self) -> None:
        """Waits until the stream has room, and a write to it would overtake no message."""
        with contextlib.suppress(ClosedError):
            await (await self._reconnector.wait_connected()).stream.writable()
        await (await self._reconnector.wait_connected()).wait_for_frames()
        await self._reconnector.wait_connected()  # Raises if the client ended meanwhile.


def _chunks(payloads: Iterable[bytes]) -> Iterator[list[bytes]]:
    if type(payloads) is list:
        yield payloads
        return
    rest = iter(payloads)
    while True:
        yield (chunk := list(itertools.islice(rest, frame.MAX_PAYLOADS)))
        if len(chunk) < frame.MAX_PAYLOADS:
            return
