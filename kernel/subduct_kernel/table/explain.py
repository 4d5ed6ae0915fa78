"""Says in words which path a subject's frames take, as the programs would decide it. No I/O."""

from typing import NamedTuple

from subduct_kernel.layout import KEY_BYTES, Fallback
from subduct_kernel.table.receivers import Audience

WHY = {
    Fallback.UNUSUAL_SUBJECT: f"it has an empty token, or more than {KEY_BYTES - 1} bytes",
    Fallback.PUBLISH_RIGHTS: "userspace judges who may publish under `_SYS` and `_GR_`",
    Fallback.STREAM_RECEIVER: "all its subscribers are on TCP, the broker's host or another node",
    Fallback.STREAM_MEMBER: "a queue member is on TCP, the broker's host or another node",
    Fallback.UNSUBSCRIBE_COUNT: "a subscription to it ends after a count of messages",
    Fallback.SUBSCRIBE_RIGHTS: "a subscriber's permissions apply message by message",
    Fallback.INNER_WILDCARD: "a subscription with `*` in its middle may match it",
    Fallback.UNKNOWN_NEIGHBOUR: "a subscriber is not behind an --iface, or its next hop is unknown",
    Fallback.MIXED_FAMILIES: "it has both IPv4 and IPv6 subscribers",
    Fallback.FANOUT_LIMIT: "it has more datagram subscribers than --max-fanout",
    Fallback.TABLE_FULL: "the kernel's table is full",
}
WARMING = "; at 200 messages in a second it gets an entry of its own"


class Explanation(NamedTuple):
    path: str
    """``userspace``, ``drop``, ``xdp``, ``tc`` or ``tc+userspace``."""
    why: str
    fallback: str | None = None
    """The counter that its frames raise."""
    entry: str | None = None
    receivers: int = 0


OFF = Explanation("userspace", "offload is off")


def obstacle_in(subject: bytes) -> Fallback | None:
    """Why the programs pass a subject up before they look at the table."""
    if len(subject) >= KEY_BYTES or b"" in subject.split(b"."):
        return Fallback.UNUSUAL_SUBJECT
    return Fallback.PUBLISH_RIGHTS if subject.startswith((b"_SYS.", b"_GR_.")) else None


def explain(mode: str, key: bytes | None, audience: Audience) -> Explanation:
    """For a frame of one message, from an entitled publisher on its subscribers' interface."""
    if audience.fallback:
        path, why = "userspace", WHY[audience.fallback]
    else:
        path, why = _served(mode, audience)
    entry = None
    if key is not None:
        entry = key.decode(errors="replace").removesuffix(" ") + ("" if b" " in key else ">")
    why += WARMING * audience.warming + "; it is hot, so it has its own entry" * audience.hot
    name = (audience.fallback or Fallback.MODE).name.lower() if path == "userspace" else None
    return Explanation(path, why, name, entry, len(audience.receivers))


def _served(mode: str, audience: Audience) -> tuple[str, str]:
    receivers = audience.receivers
    if not receivers:
        return "drop", "nobody subscribes to it (a request still goes up, for its answer)"
    copies = len({receiver.queue or index for index, receiver in enumerate(receivers)})
    if audience.has_stream:
        path, why = (
            "tc+userspace",
            "it has datagram subscribers, and may have others that userspace serves",
        )
    elif copies > 1:
        path, why = "tc", f"a message goes to {copies} datagram subscribers"
    else:
        path = "tc" if mode == "tc" else "xdp"
        why = "a message goes to one datagram subscriber"
    if mode == "filter" or (mode == "xdp" and path != "xdp"):
        return "userspace", f"{why}, which mode {mode} does not serve"
    return path, why
