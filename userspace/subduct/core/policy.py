"""What the control plane decides and the core enforces. The defaults are nats-server's."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from subduct.core.base.memory import memory_bytes

MIN_PACE = 4_000_000
RESPONSE_TIMEOUT_S = 120
"""How long a request may wait for its reply, unless a permission or an export says otherwise."""


@dataclass(frozen=True)
class Limits:
    max_control_line: int = 4096
    max_payload: int = 1 << 20
    max_pending: int = 64 << 20
    max_subscriptions: int = 0
    """Of one connection; 0 for no limit."""
    max_subscription_tokens: int = 0
    """0 for the core's own limit, 2,048."""
    write_deadline_s: float = 10
    """How long output may wait for a client that takes none of it."""
    max_stall_s: float = 10
    """A reader that takes longer than this for 16 MiB is not waited for. Our own."""
    max_pending_total: int = 0
    """Output that may wait for all clients together; 0 if it is not set. Our own."""
    route_write_deadline_s: float = 0
    """0 for ``write_deadline_s``."""
    is_deadline_strict: bool = False
    """Whether a client that does not keep up must take all that waits within the deadline."""

    @property
    def min_pace(self) -> int:
        """In bytes a second: a reader at this pace keeps up, and publishers wait for it."""
        return max(MIN_PACE, int((16 << 20) / max(self.max_stall_s, 0.001)))

    @property
    def pending_budget(self) -> int:
        """``max_pending_total``, or its default. That lets one client reach ``max_pending``."""
        return self.max_pending_total or max(memory_bytes() // 16, 2 * self.max_pending)


class Handover(NamedTuple):
    """What a connection's handshakes leave for its worker."""

    tls: Any = None
    """A ``TlsSession``, which the worker takes over."""
    is_websocket: bool = False
    may_deflate: bool = False
    unread: bytes = b""
    """Input that came behind them, with any TLS taken off."""


@dataclass(frozen=True)
class Extensions:
    """What a client may be sent that nats-server never sends."""

    slow_consumer_error: bool = False
    """``-ERR 'Slow Consumer'``, as it is cut off."""
    heartbeats: bool = False
    """PINGs while it is stalled, when its own go unread."""


@dataclass(frozen=True)
class Options:
    """From a client's CONNECT."""

    verbose: bool = True
    pedantic: bool = True
    echo: bool = True
    headers: bool = False
    no_responders: bool = False


@dataclass(frozen=True)
class Rules:
    """Each is a valid subject, with any wildcards. To subscribe, a space and a queue may follow."""

    allow: tuple[str, ...] | None = None
    """None allows everything, and an empty tuple nothing."""
    deny: tuple[str, ...] = ()


@dataclass(frozen=True)
class Responses:
    """Lets a client answer the requests that it has received. 0 stands for no limit."""

    max_responses: int = 1
    expiry_s: float = RESPONSE_TIMEOUT_S


@dataclass(frozen=True)
class Permissions:
    publish: Rules = Rules()
    subscribe: Rules = Rules()
    responses: Responses | None = None


GLOBAL_ACCOUNT = "$G"


class Binding(NamedTuple):
    """A client's account, and the limits that it has beside the server's."""

    account: int = 0
    """From ``Router.account_number``. 0 is the global account."""
    max_payload: int | None = None
    max_subscriptions: int | None = None
    is_internal: bool = False
    """The control plane's own client is free of the server's limits on what it sends."""


@dataclass(frozen=True)
class StreamImport:
    account: str
    subject: str
    """A pattern in that account."""
    destination: str
    """What such a subject is called here: a transform that can be inverted, as ``eu.$1`` can."""


@dataclass(frozen=True)
class ServiceImport:
    account: str
    subject: str
    """A pattern in the importing account."""
    destination: str
    """What such a subject is called in the other, as a transform."""
    response: Literal["singleton", "stream", "chunked"] = "singleton"
    response_timeout_s: float = RESPONSE_TIMEOUT_S
    names_client: bool = False
    """Whether the service is told the id of the client that asks, beside its account."""


@dataclass(frozen=True)
class SubjectMapping:
    subject: str
    destinations: tuple[tuple[str, int], ...]
    """Each is a transform, and its share in percent. What they leave of 100 is dropped."""


@dataclass(frozen=True)
class Routing:
    """Where an account's messages go beyond their own subject. The imports have been allowed."""

    streams: tuple[StreamImport, ...] = ()
    services: tuple[ServiceImport, ...] = ()
    mappings: tuple[SubjectMapping, ...] = ()
    """The first that matches applies."""
