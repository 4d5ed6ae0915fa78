"""Bus: each message goes to every member but its sender."""

from collections.abc import AsyncIterator, Mapping

from subduct.client import Client, Counts, Message, Subscription
from subduct.client.patterns.closable import Closable
from subduct.client.protocol import subjects


async def join_bus(client: Client, name: str) -> "Bus":
    """Returns once the other members' messages are sure to be routed here."""
    subjects.encode_literal(name)
    # The sender is in the subject, since not every server or session takes headers.
    own_subject = f"{name}.{subjects.new_token()}"
    return Bus(client, own_subject, await client.subscribe(f"{name}.*", confirm=True))


class Bus(Closable, AsyncIterator[Message]):
    """An async iterator of the other members' messages, made by ``join_bus``."""

    def __init__(self, client: Client, subject: str, subscription: Subscription) -> None:
        self._client = client
        self._subject = subject
        self._subscription = subscription

    @property
    def counts(self) -> Counts:
        return self._subscription.counts

    @property
    def dropped(self) -> int:
        return self._subscription.dropped

    async def send(self, payload: bytes, *, headers: Mapping[str, str] | None = None) -> None:
        await self._client.publish(self._subject, payload, headers=headers)

    async def close(self) -> None:
        await self._subscription.unsubscribe()

    async def __anext__(self) -> Message:
        while (message := await anext(self._subscription)).subject == self._subject:
            pass
        return message
