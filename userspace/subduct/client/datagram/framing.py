"""Turns payloads into numbered frames, and received frames into deliveries."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from subduct import frame
from subduct.client.protocol.batching import framed_bytes
from subduct.client.protocol.operations import Delivery
from subduct.client.protocol.subjects import DEFAULT_INBOX_PREFIX
from subduct.frame import Frame, Kind

MAX_NUMBERED_SUBJECTS = 65_536

_INBOX_PREFIX = f"{DEFAULT_INBOX_PREFIX}.".encode()


class Session(NamedTuple):
    """What the broker's INFO gives a client that asked for the datagram leg."""

    port: int
    publisher: int
    secret: bytes
    max_frame: int
    can_offload: bool = True
    """Whether the kernel of the broker's host may forward frames while the broker is stopped."""

    @classmethod
    def from_info(cls, info: dict[str, Any]) -> "Session":
        """Raises ValueError if the session is missing or malformed."""
        match info:
            case {
                "subduct_datagram": {"port": int(port)},
                "subduct_session": {
                    "publisher": int(publisher),
                    "secret": str(digits),
                    "max_frame": int(max_frame),
                    **rest,
                },
            } if 0 < port < 1 << 16 and 0 <= publisher < 1 << 32:
                if len(secret := bytes.fromhex(digits)) == frame.SECRET_BYTES:
                    can_offload = rest.get("can_offload") is not False
                    return cls(
                        port, publisher, secret, min(max_frame, frame.MAX_BYTES), can_offload
                    )
        raise ValueError("INFO holds no valid session")


class Framer:
    def __init__(self, session: Session, path_limit: int = frame.MAX_BYTES) -> None:
        self._session = session
        self._max_frame = min(session.max_frame, path_limit)
        self._sent: dict[bytes, int] = {}

    def room(self, subject: bytes, reply: bytes) -> int:
        """The bytes that a frame has for payloads and their lengths."""
        if len(subject) > frame.MAX_SUBJECT or len(reply) > frame.MAX_SUBJECT:
            return 0
        return max(0, self._max_frame - frame.HEADER_BYTES - len(subject) - len(reply))

    def is_rerouted(self, delivery: Delivery) -> bool:
        """Whether a message from the stream may be a frame that was too large for our path."""
        names = len(delivery.subject) + len(delivery.reply)
        size = frame.HEADER_BYTES + names + framed_bytes(delivery.payloads)
        return not delivery.header_block and self._session.max_frame < size <= frame.MAX_BYTES

    def encode_control(self, kind: Kind, sequence: int = 0) -> bytes:
        return Frame(kind, sequence, self._session.publisher, self._session.secret).encode()

    def encode_pub(
        self, subject: bytes, reply: bytes, payloads: Sequence[bytes], is_response: bool = False
    ) -> bytes:
        sequence = self._next_sequence(subject, len(payloads), is_response)
        _, publisher, secret, _, _ = self._session
        return Frame(Kind.PUB, sequence, publisher, secret, subject, reply, payloads).encode()

    def rewind_sequence(self, subject: bytes, count: int) -> None:
        """Takes back the numbers of the last frame, which was never sent."""
        if self._sent.get(subject):
            self._sent[subject] -= count

    def _next_sequence(self, subject: bytes, count: int, is_response: bool) -> int:
        sent = self._sent.get(subject, 0)
        # An inbox with a custom prefix looks like any subject, so responses may fill only half
        # the table, and leave room for other subjects.
        limit = MAX_NUMBERED_SUBJECTS // 2 if is_response else MAX_NUMBERED_SUBJECTS
        # A full table evicts nothing: numbers that began again would be read as duplicates.
        if not sent and (subject.startswith(_INBOX_PREFIX) or len(self._sent) >= limit):
            return 0
        self._sent[subject] = sent + count
        return sent + 1


def parse(datagram: bytes) -> Delivery | Frame | None:
    """Returns a Delivery for a MSG frame, the Frame for other kinds, and None if malformed."""
    try:
        decoded = Frame.decode(datagram)
    except ValueError:
        return None
    if decoded.kind != Kind.MSG:
        return None if decoded.subject or decoded.reply or decoded.payloads else decoded
    if not (decoded.subject and decoded.payloads) or min(decoded.subject + decoded.reply) <= 0x20:
        return None
    share = decoded.share
    sequence = decoded.sequence if len(share) == len(decoded.payloads) else 0
    return Delivery(
        decoded.sid, decoded.subject, decoded.reply, share, b"", decoded.publisher, sequence
    )
