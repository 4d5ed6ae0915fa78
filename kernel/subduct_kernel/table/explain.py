"""For ``subduct offload explain``: says which path the programs choose for a subject, and why."""

from typing import NamedTuple

from subduct_kernel.layout import HOT_MESSAGES, KEY_BYTES, Fallback
from subduct_kernel.table.receivers import ReceiverSet


class Explanation(NamedTuple):
    path: str  # userspace, drop, xdp, tc or tc+userspace
    why: str
    fallback: str | None = None  # the counter that the subject's frames raise
    entry: str | None = None
    receivers: int = 0


OFF = Explanation("userspace", "offload is off")


def fallback_before_lookup(subject: bytes) -> Fallback | None:
    """Why the programs pass a subject up before they look at the table."""
    if len(subject) >= KEY_BYTES or b"" in subject.split(b"."):
        return Fallback.UNUSUAL_SUBJECT
    return Fallback.PUBLISH_RIGHTS if subject.startswith((b"_SYS.", b"_GR_.")) else None


def explain(mode: str, key: bytes | None, found: ReceiverSet) -> Explanation:
    """Assumes a frame of one message, from a permitted publisher on the receivers' interface."""
    if found.fallback:
        path, why = "userspace", found.fallback.explanation
    else:
        path, why = _path_in_mode(mode, found)
    entry = None
    if key is not None:
        entry = key.decode(errors="replace").removesuffix(" ") + ("" if b" " in key else ">")
    if found.approximate:
        why += f"; at {HOT_MESSAGES} messages in a second it gets an entry of its own"
    if found.hot:
        why += "; it is hot, so it has its own entry"
    name = (found.fallback or Fallback.MODE).name.lower() if path == "userspace" else None
    return Explanation(path, why, name, entry, len(found.receivers))


def _path_in_mode(mode: str, found: ReceiverSet) -> tuple[str, str]:
    receivers = found.receivers
    if not receivers:
        return "drop", "nobody subscribes to it (a request still goes up, for its answer)"
    copies = len({receiver.queue or index for index, receiver in enumerate(receivers)})
    if found.has_stream:
        path = "tc+userspace"
        why = "it has datagram subscribers, and may have others that userspace serves"
    elif copies > 1:
        path, why = "tc", f"a message goes to {copies} datagram subscribers"
    else:
        path = "tc" if mode == "tc" else "xdp"
        why = "a message goes to one datagram subscriber"
    if mode == "filter" or (mode == "xdp" and path != "xdp"):
        return "userspace", f"{why}, which mode {mode} does not serve"
    return path, why
