"""The decisions between a server's first INFO and its answer to CONNECT."""

import re

from subduct import CLIENT_LANG, __version__, frame
from subduct.client.errors import ClosedError, ConnectError, DatagramError, LoginError
from subduct.client.protocol.servers import Server
from subduct.client.protocol.settings import Settings

_REFUSED_LOGIN = re.compile("authorization violation|authentication (expired|revoked)", re.I)


def should_start_tls(server: Server, settings: Settings) -> bool:
    """Whether either side needs TLS. Raises ConnectError if the server cannot give it."""
    if server.info.get("tls_required"):
        return True
    needed = settings.needs_tls(address := server.address)
    if needed and not server.info.get("tls_available"):
        raise ConnectError(f"{address} offers no TLS; turn it on there, or do not ask for it")
    return needed


def hint_at_tls_first(server: Server, settings: Settings) -> str:
    """An end for the error about a server that took the connection, and may have sent nothing."""
    if server.info or server.last_error or settings.handshake_first or server.address.is_unix:
        return ""
    return ". If it wants TLS before its INFO, give handshake_first=True or --tlsfirst"


def check_datagrams_allowed(server: Server) -> None:
    """Raises DatagramError for settings that conflict, which no fallback to TCP may hide."""
    if server.address.is_unix:
        raise DatagramError(
            f"{server.address} is a Unix socket, which has no datagram leg; "
            "connect by TCP, or do not ask for datagrams"
        )
    if server.encrypted and "subduct_datagram" not in server.info:
        raise DatagramError(
            f"{server.address} has no datagram leg beside TLS, as datagrams are not encrypted; "
            "allow them in the broker's config, or do not ask for them"
        )


def why_no_datagram_leg(server: Server) -> str | None:
    match server.info.get("subduct_datagram"):
        case {"version": frame.VERSION}:
            return None
        case {"version": version}:
            return f"speaks frame version {version!r}, not {frame.VERSION}; upgrade the older side"
        case _:
            return "has no datagram leg; only `subduct serve` does"


def connect_options(server: Server, settings: Settings) -> dict[str, object]:
    headers = bool(server.info.get("headers"))
    options: dict[str, object] = {
        "verbose": False,
        "pedantic": False,
        "lang": CLIENT_LANG,
        "version": __version__,
        "protocol": 1,
        "echo": settings.echo,
        "headers": headers,
        "no_responders": headers,
        **settings.login_for(server.address).connect_fields(server.info.get("nonce")),
    }
    if server.encrypted:
        options["tls_required"] = True
    if settings.name is not None:
        options["name"] = settings.name
    if settings.datagram and not why_no_datagram_leg(server):
        options["subduct_datagram"] = frame.VERSION
        options["subduct_features"] = settings.frame_features
    return options


def explain_close(server: Server, error: ClosedError, settings: Settings) -> ConnectError:
    """Returns the error for a connection that the server closed during the handshake."""
    address, reason = server.address, server.last_error or ""
    if _REFUSED_LOGIN.search(reason):
        login = settings.login_for(address)
        if login.kind is None:
            hint = "give a token, a user and password, an NKey seed or a .creds file"
            hint += ", or a certificate that names a user" if server.encrypted else ""
        elif (login.nkey_seed or login.creds) and not server.info.get("nonce"):
            what = "JWTs" if login.creds else "NKeys"
            hint = f"it takes no {what}, so give a token, or a user and password"
        elif login.creds_file:
            hint = login.creds_file.likely_fault
        elif login.kind == "token":
            hint = "check the token; a user with no password is sent as one"
        else:
            hint = f"check the {login.kind}"
        return LoginError(f"{address} refused the login ({reason!r}); {hint}")
    if server.encrypted and not reason:
        # TLS 1.3 judges the client's certificate only after the handshake has seemed to succeed.
        return ConnectError(f"{error}. It may want a client certificate, or a different one")
    return ConnectError(f"{error}{hint_at_tls_first(server, settings)}")
