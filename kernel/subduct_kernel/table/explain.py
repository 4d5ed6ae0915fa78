"""For ``subduct offload explain``: says which path the programs choose for a subject, and why."""

from typing import NamedTuple

from subduct_kernel.layout import HOOKS_OF, MAX_SUBJECT_BYTES, MAX_XDP_MEMBERS, Fallback, Reason
from subduct_kernel.table.match import Match
from subduct_kernel.table.sessions import Sessions


class Explanation(NamedTuple):
    path: str  # userspace, drop, xdp, tc or tc+userspace
    why: str
    fallback: str | None = None  # the counter that the subject's frames raise
    entry: str | None = None  # the patterns that match
    receivers: int = 0


OFF = Explanation("userspace", "offload is off")


def fall_back(reason: Reason) -> Explanation:
    return Explanation("userspace", reason.explanation, reason.name.lower())


def fallback_before_lookup(subject: bytes) -> Fallback | None:
    """Why the programs pass a subject up before they look at the table."""
    if len(subject) > MAX_SUBJECT_BYTES or b"" in subject.split(b"."):
        return Fallback.UNUSUAL_SUBJECT
    return Fallback.PUBLISH_RIGHTS if subject.split(b".")[0] in (b"_SYS", b"_GR_") else None


def explain(mode: str, match: Match, sessions: Sessions, max_fanout: int) -> Explanation:
    """Assumes a frame of one message, from a permitted publisher on the receivers' interface."""
    found = _explain_path(mode, match, sessions, max_fanout)
    entry = b" ".join(match.patterns).decode(errors="replace") or None
    return found._replace(entry=entry, receivers=len(match.receivers))


def _explain_path(mode: str, match: Match, sessions: Sessions, max_fanout: int) -> Explanation:
    """The checks come in the programs' order, so that the reason is the one that they count."""
    if reason := _fallback_of_patterns(match, max_fanout):
        return fall_back(reason)
    needs_checks = any(each.needs_checks for each in match.receivers)
    if needs_checks and ("tc" in HOOKS_OF[mode] or _xdp_lists_receivers(match)):
        return fall_back(Fallback.SUBSCRIBE_RIGHTS)
    if not match.receivers:
        if match.streams:
            return fall_back(Fallback.STREAM_RECEIVER)
        return Explanation("drop", "nobody subscribes to it (a request still goes up)")
    path, why = _path_to_receivers(mode, match)
    if mode == "filter" or (mode == "xdp" and path != "xdp"):
        return Explanation("userspace", f"{why}, which mode {mode} does not serve", "mode")
    if reason := _fallback_of_receivers(match, sessions):
        return fall_back(reason)
    return Explanation(path, why)


def _fallback_of_patterns(match: Match, max_fanout: int) -> Fallback | None:
    if match.is_too_complex:
        return Fallback.INNER_WILDCARD
    if match.imports:
        return Fallback.IMPORT
    if match.stream_members:
        return Fallback.STREAM_MEMBER
    return Fallback.FANOUT_LIMIT if match.plain + match.members > max_fanout else None


def _xdp_lists_receivers(match: Match) -> bool:
    """If not, XDP gives up on seeing their numbers."""
    return match.plain + bool(match.members) <= 1 and match.members <= MAX_XDP_MEMBERS


def _fallback_of_receivers(match: Match, sessions: Sessions) -> Fallback | None:
    versions = set()
    for receiver in match.receivers:
        session = sessions.get(receiver.client)
        if not (session and session.max_frame):
            return Fallback.UNKNOWN_NEIGHBOUR
        versions.add(session.peer.address.version)
    return Fallback.MIXED_FAMILIES if len(versions) > 1 else None


def _path_to_receivers(mode: str, match: Match) -> tuple[str, str]:
    copies = len({each.queue or -index for index, each in enumerate(match.receivers)})
    if match.streams:
        return "tc+userspace", "it has datagram subscribers, and others that userspace serves"
    if copies > 1:
        return "tc", f"a message goes to {copies} datagram subscribers"
    if match.members > MAX_XDP_MEMBERS:
        return "tc", f"a message goes to one of more than {MAX_XDP_MEMBERS} queue members"
    return "tc" if mode == "tc" else "xdp", "a message goes to one datagram subscriber"
