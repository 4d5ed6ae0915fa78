"""/subsz: the router's counts, and the subscriptions of this node's clients."""

from subduct.core.policy import GLOBAL_ACCOUNT
from subduct.core.shard.snapshot import read_subscriptions
from subduct.server.broker import Broker
from subduct.server.monitoring.accountz import open_connections
from subduct.server.monitoring.formats import Page, page_header, slices
from subduct.server.monitoring.query import Query
from subduct.server.monitoring.subscriptions import details, fetch_lists, overlaps


def _counts(broker: Broker) -> Page:
    counters = broker.pool.total(lambda worker: worker.counters)
    hits = counters["l1_hits"] + counters["l2_hits"]
    lookups = hits + counters["trie_walks"]
    # In this order, so that a subscription made in between cannot count as a negative removal.
    present, made = broker.router.subscriptions, broker.router.subscriptions_made
    return {
        "num_subscriptions": present,
        "num_inserts": made,
        "num_removes": made - present,
        "num_matches": lookups,
        "cache_hit_rate": hits / lookups if lookups else 0,
    }


async def _account_counts(broker: Broker, account: str) -> Page:
    """The core's counters are not kept by account."""
    if not account or (account == GLOBAL_ACCOUNT and not broker.server.settings.accounts):
        return _counts(broker)
    if (connections := (await open_connections(broker, [account])).get(account)) is None:
        return dict.fromkeys(_counts(broker), 0)
    return {"num_subscriptions": sum(each.subscriptions for each in connections)}


async def _entries(
    broker: Broker, account: str, test: list[bytes], offset: int, limit: int
) -> list[Page]:
    counts = {each.client: each.subscriptions for each in await broker.dispatcher.snapshot()}
    accounts = {
        each.id: each.account_name
        for each in broker.clients.by_id.values()
        if counts.get(each.id) and account in ("", each.account_name)
    }
    ids, covered = [], 0
    for client in accounts:
        if test:
            ids.append(client)
        elif not ids and counts[client] <= offset:  # The counts tell whose lists the page needs.
            offset -= counts[client]
        elif covered < offset + limit:
            ids.append(client)
            covered += counts[client]
    entries: list[Page] = []
    async for stats in fetch_lists(broker, ids):
        async for part in slices(read_subscriptions(stats.listing)):
            found = [each for each in part if not test or overlaps(test, each.subject)]
            wanted = found[offset : offset + limit - len(entries)]
            offset = max(offset - len(found), 0)
            own = {"account": accounts[stats.client]}
            entries += [own | details(stats.client, each) for each in wanted]
            if len(entries) == limit:
                return entries
    return entries


async def subsz(broker: Broker, query: Query) -> Page:
    wants_list, test = query.flag("subs"), query.subject("test", wildcards=False)
    offset, limit = query.window()
    account = query.text("acc")
    counts = await _account_counts(broker, account)
    if not (wants_list and (entries := await _entries(broker, account, test, offset, limit))):
        return counts
    return (
        page_header(broker.server)
        | counts
        | {"total": len(entries), "offset": offset, "limit": limit, "subscriptions_list": entries}
    )
