"""Server URLs, what a connected server has said of itself, and the pool of servers to try.

No error repeats any part of a URL, since a malformed one may hold a password anywhere.
"""

import contextlib
import random
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import unquote, urlsplit

from subduct.client.errors import InvalidError
from subduct.client.protocol.login import Login
from subduct.hosts import host_and_port, is_ip

DEFAULT_PORT = 4222
DEFAULT_MAX_PAYLOAD = 1 << 20
MAX_DISCOVERED = 1024

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://")
_URL_HINT = "write it as nats://HOST:PORT, tls://HOST:PORT, unix:///PATH, HOST:PORT or HOST"
_INFO_FIELDS = (
    "connect_urls",
    "headers",
    "ldm",
    "nonce",
    "subduct_datagram",
    "subduct_session",
    "tls_available",
    "tls_required",
)


@dataclass(frozen=True)
class Address:
    host: str
    """A host name, an IP address, or the path of a Unix socket."""
    port: int | None
    """None for a Unix socket."""
    login: Login | None = field(default=None, repr=False)
    tls: bool = False
    """Whether to refuse a connection without TLS."""
    certificate_name: str | None = None
    """The name to expect in the server's certificate, if it is not ``host``."""

    @classmethod
    def parse(cls, url: str) -> "Address":
        """Takes ``[nats://|tls://][LOGIN@]HOST[:PORT]`` or ``unix://[LOGIN@]/PATH``."""
        found = _SCHEME.match(url)
        scheme, rest = (found[1].lower(), url[found.end() :]) if found else ("nats", url)
        if scheme == "unix":
            return cls._parse_unix(rest)
        if scheme not in ("nats", "tls"):
            what = "WebSocket" if scheme in ("ws", "wss") else "the URL's scheme"
            raise InvalidError(f"this client does not speak {what}; {_URL_HINT}")
        # urlsplit would take a password with a slash in it for a host and a path.
        login, _, host_port = rest.rpartition("@")
        return cls(*_host_and_port(host_port), _parse_login(login), scheme == "tls")

    @classmethod
    def _parse_unix(cls, rest: str) -> "Address":
        login, _, tail = ("", "", rest) if rest.startswith("/") else rest.rpartition("@")
        path = unquote(tail, errors="surrogateescape")
        if not path.startswith("/") or "\0" in path:
            raise InvalidError(f"the server's URL has no absolute path; {_URL_HINT}")
        return cls(path, None, _parse_login(login))

    @property
    def is_unix(self) -> bool:
        return self.port is None

    def __str__(self) -> str:
        return self.host if self.port is None else host_and_port(self.host, self.port)


def parse_urls(urls: str | Sequence[str]) -> list[Address]:
    """Takes a list, or one text with commas between the URLs."""
    if isinstance(urls, str):
        urls = [url.strip() for url in urls.split(",")]
        if any("@" in url and not _SCHEME.match(url) for url in urls[1:]):
            raise InvalidError(
                "a comma in the server's URL is ambiguous; write it as %2C in a login, "
                "and start each URL of a list with its scheme"
            )
    if not urls:
        raise InvalidError("the list of servers is empty; give at least one URL")
    return [Address.parse(url) for url in urls]


def _host_and_port(host_port: str) -> tuple[str, int]:
    if is_ip(host_port):
        return host_port, DEFAULT_PORT
    try:
        parts = urlsplit(f"//{host_port}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = None
    # Raised outside the except block, so as not to chain urlsplit's error, which quotes the URL.
    if not host or not host.isprintable():
        raise InvalidError(f"the server's URL has a bad host or port, or none; {_URL_HINT}")
    return host, DEFAULT_PORT if port is None else port


def _parse_login(text: str) -> Login | None:
    user, colon, password = text.partition(":")
    if colon:
        return Login(user=unquote(user), password=unquote(password))
    return Login(token=unquote(user)) if user else None


class Server:
    """What the client knows of the server at the other end of one connection."""

    def __init__(self, address: Address) -> None:
        self.address = address
        self.info: dict[str, Any] = {}
        self.max_payload = DEFAULT_MAX_PAYLOAD
        self.encrypted = False
        self.last_error: str | None = None
        """The reason in the latest -ERR, if nothing has come since."""

    def update_info(self, fields: dict[str, Any]) -> None:
        self.info |= {name: fields[name] for name in _INFO_FIELDS if name in fields}
        if isinstance(limit := fields.get("max_payload"), int) and limit >= 0:
            self.max_payload = limit


class ServerPool:
    """The servers that the application gave, and those discovered from a cluster's INFO."""

    def __init__(self, given: Sequence[Address]) -> None:
        self._given = given
        self._discovered: list[Address] = []

    def discover(self, server: Server) -> None:
        """Replaces the discovered servers with the ones in this server's INFO."""
        if not isinstance(urls := server.info.get("connect_urls"), list):
            return
        self._discovered = []
        for url in urls[:MAX_DISCOVERED]:
            # A server may name only a host and a port, never a login or a local socket.
            if isinstance(url, str) and not {"/", "@"} & set(url):
                with contextlib.suppress(InvalidError):
                    self._discovered.append(_inherit_security(Address.parse(url), server))
        # Without this, all the clients of a lost server would move to the same one.
        random.shuffle(self._discovered)

    def other_than(self, address: Address) -> list[Address]:
        """The other servers, each once: the given ones in their order, then the discovered."""
        others: dict[str, Address] = {}
        for server in *self._given, *self._discovered:
            others.setdefault(str(server), server)
        return [server for host_port, server in others.items() if host_port != str(address)]


def _inherit_security(discovered: Address, source: Server) -> Address:
    """A discovered server gets the login, and must have the TLS, of the server that named it."""
    origin = source.address
    name = origin.certificate_name or origin.host
    # Servers name each other by IP address, while their certificates have the cluster's name.
    inherits_name = is_ip(discovered.host) and not (origin.is_unix or is_ip(name))
    return replace(
        discovered,
        login=origin.login,
        tls=source.encrypted,
        certificate_name=name if inherits_name else None,
    )
