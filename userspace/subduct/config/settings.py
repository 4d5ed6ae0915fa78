"""Everything that can be set on a daemon. A port of 0 picks a free one."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from subduct.core.policy import (
    GLOBAL_ACCOUNT,
    RESPONSE_TIMEOUT_S,
    Limits,
    Permissions,
    Routing,
    ServiceImport,
    StreamImport,
)
from subduct.core.tuning import Tuning
from subduct_kernel.layout import Capacity

if TYPE_CHECKING:  # Only operator mode loads these.
    from subduct.jwt.accounts import AccountClaims
    from subduct.jwt.token import Token
    from subduct.jwt.users import UserClaims


class JwtLogin(NamedTuple):
    """How a user of operator mode has logged in."""

    token: "Token"
    claims: "UserClaims"
    """The token's own, without any template."""
    is_bearer: bool
    ends_at: float
    """In seconds of the epoch, or infinity."""
    ends_with_account: bool


@dataclass(frozen=True)
class User:
    """Has a name and a password, or an NKey. A name that a certificate proves needs no password."""

    name: str = ""
    password: str = field(default="", repr=False)
    """Plain text, or a bcrypt hash."""
    nkey: str = ""
    permissions: Permissions = field(default_factory=Permissions)
    connection_types: frozenset[str] = frozenset()
    """STANDARD, WEBSOCKET or both. An empty set allows both."""
    account: str = GLOBAL_ACCOUNT
    max_payload: int | None = None
    max_subscriptions: int | None = None
    """A JWT can give a user these two limits. None stands for no limit of its own."""
    jwt: JwtLogin | None = None


@dataclass(frozen=True)
class Export:
    subject: str
    is_service: bool = False
    accounts: frozenset[str] | None = None
    """Those that may import it. None for all."""
    response: Literal["singleton", "stream", "chunked"] = "singleton"
    response_timeout_s: float = RESPONSE_TIMEOUT_S
    account_token_position: int = 0
    """From 1, of the token in which an importer must have its own name; 0 for none."""


@dataclass(frozen=True)
class Account:
    """A subject space. Its users are among those of ``Authorization``, and name it."""

    name: str
    exports: tuple[Export, ...] = ()
    routing: Routing = field(default_factory=Routing)
    max_connections: int | None = None
    max_payload: int | None = None
    max_subscriptions: int | None = None
    """Like ``max_payload``, it holds for each connection. None stands for no limit of its own."""


class ActivatedImport(NamedTuple):
    """An import that holds only while its activation token does."""

    importer: str
    allowed: StreamImport | ServiceImport
    token: "Token"


@dataclass(frozen=True)
class OperatorMode:
    """What it takes to check a user's JWT. Accounts go by their public keys."""

    accounts: "dict[str, AccountClaims]"
    refused: dict[str, str]
    """Why each of the other preloaded accounts cannot be used."""
    activated: tuple[ActivatedImport, ...] = ()
    operators: "tuple[Token, ...]" = ()
    pinned_accounts: frozenset[str] | None = None
    """If set, only these accounts' users may log in."""
    default_sentinel: str = field(default="", repr=False)
    """The JWT of a client that gives none."""


@dataclass(frozen=True)
class Authorization:
    """With no token, no users and no operator, anyone may connect."""

    token: str = field(default="", repr=False)
    """Plain text, or a bcrypt hash."""
    users: tuple[User, ...] = ()
    no_auth_user: str = ""
    """The user as whom a client is logged in if it gives no credentials."""
    timeout_s: float | None = None
    """None means 2 s, or with TLS a second more than the TLS timeout."""
    allows_anonymous: bool = False
    """Whether a client with no credentials gets into the global account, though there are users."""
    operator: OperatorMode | None = None
    """If set, only JWTs log in."""

    @property
    def is_required(self) -> bool:
        return bool(self.token or self.users or self.operator)


@dataclass(frozen=True)
class Tls:
    cert_file: Path
    key_file: Path
    ca_file: Path | None = None
    verify: bool = False
    """Clients must show a certificate."""
    map_users: bool = False
    """The certificate names the user."""
    insecure: bool = False
    """The other end of a solicited route may show any certificate."""
    timeout_s: float = 2
    cipher_suites: tuple[str, ...] = ()
    curves: tuple[str, ...] = ()
    """Suites and curves have Go's names. An empty tuple means the defaults."""
    pinned_certs: frozenset[str] = frozenset()
    """SHA-256 of the public keys that are let in, in lower-case hex. Empty for any."""
    more_certificates: tuple[tuple[Path, Path], ...] = ()
    """Each with its key, for the clients that ask for a name that ``cert_file`` lacks."""
    only_1_3: bool = False
    info_delay_s: float = 0
    """How long INFO is held back, for a client to begin the handshake first. May be infinite."""
    max_handshake_rate: int = 0
    """Handshakes a second; 0 for no limit."""
    known_hosts_only: bool = False
    """A node that dials this one must have a certificate for a host in ``routes``."""


@dataclass(frozen=True)
class WebSocket:
    port: int
    host: str = "0.0.0.0"
    advertise: str = ""
    tls: Tls | None = None
    same_origin: bool = False
    allowed_origins: tuple[str, ...] = ()
    compression: bool = False
    handshake_timeout_s: float = 2
    authorization: Authorization | None = None
    """Replaces the top-level authorization for WebSocket clients."""
    headers: tuple[tuple[str, str], ...] = ()
    """Names and values to add to the answer to an upgrade."""
    cookies: tuple[tuple[str, str], ...] = ()
    """Fields of a login, each with the name of the cookie that it may come in."""
    ping_interval_s: float = 0
    """0 for the general one."""


@dataclass(frozen=True)
class Monitoring:
    port: int
    host: str = "0.0.0.0"
    https: bool = False
    """HTTPS uses the certificate of the client port."""
    base_path: str = ""


@dataclass(frozen=True)
class MonitorAccess:
    """Which web pages may read monitoring. By default, none of another origin can."""

    origins: frozenset[str] = frozenset()
    """As a browser writes them in its Origin header, or * for all."""
    hosts: frozenset[str] = frozenset()
    """Further names by which the port may be asked for, in lower case and with no last dot."""
    jsonp: bool = False


@dataclass(frozen=True)
class Cluster:
    port: int
    host: str = "0.0.0.0"
    name: str = ""
    """If empty, the nodes agree on one."""
    advertise: str = ""
    routes: tuple[str, ...] = field(default=(), repr=False)
    """URLs with a host and a port, and perhaps a user and a password."""
    user: str = ""
    password: str = field(default="", repr=False)
    auth_timeout_s: float = 2
    tls: Tls | None = None
    no_advertise: bool = False
    connect_retries: int = 0
    """Applies to a node that was discovered. A node in ``routes`` is retried for ever."""
    long_backoff: bool = False
    ping_interval_s: float = 0
    max_pings_out: int = 0
    """For these two, 0 means the general setting."""
    connect_error_reports: int = 0
    reconnect_error_reports: int = 0
    """Every so many failures to dial are logged, before and after a first success. With 0, the
    same failure is logged at fixed intervals."""

    @property
    def logs_in_by_certificate(self) -> bool:
        return bool(self.tls and (self.tls.known_hosts_only or (self.tls.map_users and self.user)))


@dataclass(frozen=True)
class Logging:
    debug: bool = False
    trace: bool = False
    times: bool = True
    file: Path | None = None
    size_limit: int = 0
    """Bytes at which the file is rotated; 0 for never."""
    syslog: bool = False
    remote_syslog: str = ""
    """A URL of scheme udp, tcp or unix."""
    max_traced_bytes: int = 0
    """How much of each payload a trace shows; 0 for all."""
    trace_headers_only: bool = False
    utc: bool = False
    max_files: int = 0
    """The log file and its rotated copies together; 0 for no limit."""


@dataclass(frozen=True)
class Settings:
    host: str = "0.0.0.0"
    port: int = 4222
    name: str | None = None
    tags: tuple[str, ...] = ()
    metadata: tuple[tuple[str, str], ...] = ()
    client_advertise: str = ""
    limits: Limits = field(default_factory=Limits)
    max_connections: int = 65536
    max_closed_clients: int = 10_000
    """How many closed connections /connz remembers."""
    ping_interval_s: float = 120
    max_pings_out: int = 2
    lame_duck_s: float = 120
    lame_duck_grace_s: float = 10
    authorization: Authorization = Authorization()
    accounts: tuple[Account, ...] = ()
    """The global account is there whether or not it is listed. It is listed if it has mappings."""
    system_account: str | None = "$SYS"
    """None for no system account. It too is there whether or not it is listed."""
    tls: Tls | None = None
    allow_non_tls: bool = False
    websocket: WebSocket | None = None
    monitoring: Monitoring | None = None
    cluster: Cluster | None = None
    logging: Logging = Logging()
    pid_file: Path | None = None
    ports_file_dir: Path | None = None
    # nats-server has none of the settings below. Their keys are in the `subduct` block.
    unix_socket: Path | None = None
    datagrams: bool | None = None
    """Whether clients are offered the datagram leg. None offers it unless there is TLS."""
    io: str = "auto"
    workers: int = 1
    busy_poll: bool = False
    tuning: Tuning = field(default_factory=Tuning)
    offload: str = "off"
    cut_through: bool = False
    interfaces: tuple[str, ...] = ()
    xdp: str = "auto"
    tc: str = "auto"
    bpf_source: Path | None = None
    """A folder to compile in place of the shipped programs."""
    capacity: Capacity = field(default_factory=Capacity)
    control: Path | None = None
    run_as: str = ""
    monitor_access: MonitorAccess = MonitorAccess()
    linger_s: float = 10
    """How long a closing connection may take to read what is left for it."""

    @property
    def offers_datagrams(self) -> bool:
        return not self.tls if self.datagrams is None else self.datagrams
