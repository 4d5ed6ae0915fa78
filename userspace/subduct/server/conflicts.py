"""Settings that are each valid, but with which no daemon can start. `-t` looks for them too."""

import itertools
import pwd

from subduct.config.settings import Settings
from subduct.errors import SubductError
from subduct.hosts import is_wildcard


def find_user(name: str) -> pwd.struct_passwd:
    try:
        return pwd.getpwuid(int(name)) if name.isdecimal() else pwd.getpwnam(name)
    except (KeyError, ValueError, OverflowError):
        raise SubductError(f"cannot run as {name!r}: there is no such user") from None


def check_start(settings: Settings) -> None:
    if settings.offload != "off" and not settings.interfaces:
        raise SubductError("offload needs an interface: serve with --iface IF")
    if settings.run_as:
        find_user(settings.run_as)
    named = {
        "clients": settings,
        "WebSocket": settings.websocket,
        "monitoring": settings.monitoring,
        "the cluster": settings.cluster,
    }
    listeners = [(name, at.host, at.port) for name, at in named.items() if at and at.port]
    for (one, host, port), (other, its_host, its_port) in itertools.combinations(listeners, 2):
        overlap = host == its_host or is_wildcard(host) or is_wildcard(its_host)
        if port == its_port and overlap:
            raise SubductError(f"port {port} is set for {one} and for {other}: change one")
