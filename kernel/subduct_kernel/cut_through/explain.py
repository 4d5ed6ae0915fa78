"""For ``subduct offload explain``: says whether a lone PUB over TCP would be cut through."""

from subduct_kernel.layout import MAX_EARLY_COPIES, MAX_EARLY_RECEIVERS, CutThroughFallback
from subduct_kernel.table.explain import Explanation, fall_back, fallback_before_lookup
from subduct_kernel.table.lookup import find
from subduct_kernel.table.match import Match
from subduct_kernel.table.sessions import Sessions
from subduct_kernel.table.trie import Table


def explain_pub(subject: bytes, account: int, table: Table, sessions: Sessions) -> Explanation:
    """Assumes a permitted publisher that the kernel knows, and connections with no backlog."""
    if early := fallback_before_lookup(subject):
        return fall_back(CutThroughFallback[early.name])
    if table.missing:
        return fall_back(CutThroughFallback.PENDING_CHANGE)
    match = find(table, subject, account=account)
    copies = len({each.queue or -index for index, each in enumerate(match.early_receivers)})
    if reason := _fallback(match, copies, sessions):
        return fall_back(reason)
    if not copies:
        return Explanation("drop", "nobody subscribes to it (a request still goes up)")
    return Explanation(
        "tc", f"a lone PUB goes early to {copies} TCP subscriber{'s' * (copies > 1)}"
    )


def _fallback(match: Match, copies: int, sessions: Sessions) -> CutThroughFallback | None:
    """The checks come in the programs' order, so that the reason is the one that they count."""
    if match.is_too_complex:
        return CutThroughFallback.UNUSUAL_SUBJECT
    if match.imports:
        return CutThroughFallback.IMPORT
    if match.plain or match.members or match.streams + match.stream_members != match.early_count:
        return CutThroughFallback.OTHER_SUBSCRIBER
    if match.early_count > MAX_EARLY_RECEIVERS:
        return CutThroughFallback.FANOUT_LIMIT
    if any(each.needs_checks for each in match.early_receivers):
        return CutThroughFallback.CHECKED_SUBSCRIBER
    versions = set()
    for receiver in match.early_receivers:
        session = sessions.get(receiver.client)
        if not (session and session.max_frame and session.peer.stream):
            return CutThroughFallback.UNKNOWN_NEIGHBOUR
        versions.add(session.peer.address.version)
    if len(versions) > 1:
        return CutThroughFallback.MIXED_FAMILIES
    return CutThroughFallback.FANOUT_LIMIT if copies > MAX_EARLY_COPIES else None
