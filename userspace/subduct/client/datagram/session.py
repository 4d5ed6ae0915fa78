"""What the broker's INFO gives a client that asked for the datagram leg."""

from typing import Any, NamedTuple

from subduct import frame


class Session(NamedTuple):
    port: int
    publisher: int
    secret: bytes
    max_frame: int
    features: int
    token: int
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
                    "features": int(features),
                    "token": int(token),
                    **rest,
                },
            } if 0 < port < 1 << 16 and max_frame > 0 and 0 <= publisher | token < 1 << 32:
                if len(secret := bytes.fromhex(digits)) == frame.SECRET_BYTES:
                    max_frame = min(max_frame, frame.MAX_BYTES)
                    can_offload = rest.get("can_offload") is not False
                    return cls(port, publisher, secret, max_frame, features, token, can_offload)
        raise ValueError("INFO holds no valid session")
