"""Lists of subscriptions, fetched and read in slices: there may be millions."""

import asyncio
import enum
from collections.abc import AsyncIterator, Sequence

from subduct.core.events import ConnectionStats, SubscriptionStats
from subduct.core.shard.snapshot import read_subscriptions
from subduct.server.base.protocol import omitempty
from subduct.server.broker import Broker
from subduct.server.monitoring.formats import Page, slices
from subduct.server.monitoring.query import Query

# A worker forwards nothing while it lists, so with more than these it is asked client by client.
SUBSCRIPTIONS_AT_ONCE = 20_000
CLIENTS_AT_ONCE = 16


class ListMode(enum.Enum):
    NONE = enum.auto()
    SUBJECTS = enum.auto()
    DETAILS = enum.auto()

    @classmethod
    def asked_by(cls, query: Query) -> "ListMode":
        if query.text("subs").lower() == "detail":
            return cls.DETAILS
        return cls.SUBJECTS if query.flag("subs") else cls.NONE


async def fetch_lists(broker: Broker, ids: Sequence[int]) -> AsyncIterator[ConnectionStats]:
    """Snapshots with their subscriptions, in the order of the ids. Closed ones are skipped."""
    snapshot = broker.dispatcher.snapshot
    if len(ids) > CLIENTS_AT_ONCE and broker.router.subscriptions <= SUBSCRIPTIONS_AT_ONCE:
        found = {each.client: each for each in await snapshot(subscriptions=True)}
        async for part in slices(ids):
            for stats in filter(None, map(found.get, part)):
                yield stats
        return
    async for part in slices(ids, CLIENTS_AT_ONCE):
        for answer in await asyncio.gather(*(snapshot(each, subscriptions=True) for each in part)):
            for stats in answer:
                yield stats


def overlaps(tokens: list[bytes], pattern: bytes) -> bool:
    """Whether some subject matches both."""
    others = pattern.split(b".")
    for one, other in zip(tokens, others, strict=False):
        if one == b">" or other == b">":
            return True
        if one != other and one != b"*" and other != b"*":
            return False
    return len(tokens) == len(others)


async def match(tokens: list[bytes], stats: ConnectionStats) -> bool:
    """Whether any subscription of the connection overlaps the pattern with these tokens."""
    async for part in slices(read_subscriptions(stats.listing)):
        if any(overlaps(tokens, each.subject) for each in part):
            return True
    return False


def details(client: int, subscription: SubscriptionStats) -> Page:
    return {
        "subject": subscription.subject.decode(errors="replace"),
        **omitempty(qgroup=subscription.queue.decode(errors="replace")),
        "sid": subscription.sid.decode(errors="replace"),
        "msgs": subscription.delivered,
        **omitempty(max=subscription.limit),
        "cid": client,
    }


async def list_field(stats: ConnectionStats, list_mode: ListMode) -> Page:
    """The field that lists a connection's subscriptions, if it is to have one."""
    if list_mode is ListMode.NONE:
        return {}
    entries: list[Page | str] = []
    async for part in slices(read_subscriptions(stats.listing)):
        if list_mode is ListMode.DETAILS:
            entries += [details(stats.client, each) for each in part]
        else:
            entries += [each.subject.decode(errors="replace") for each in part]
    if list_mode is ListMode.DETAILS:
        return omitempty(subscriptions_list_detail=entries)
    return omitempty(subscriptions_list=entries)
