"""Checks on the settings as a whole: can a daemon start with them, or reload them?"""

import itertools
import pwd
from collections.abc import Callable

from subduct.config.settings import Settings
from subduct.errors import SubductError
from subduct.hosts import is_wildcard
from subduct.trusted_paths import trusted
from subduct_kernel.errors import KernelError
from subduct_kernel.layout import HOOKS_OF

NOT_RELOADABLE: dict[str, Callable[[Settings], object]] = {
    "host": lambda s: s.host,
    "port": lambda s: s.port,
    "server_name": lambda s: s.name,
    "system_account": lambda s: s.system_account,
    "a change to or from operator mode": lambda s: s.authorization.operator is None,
    "pid_file": lambda s: s.pid_file,
    "ports_file_dir": lambda s: s.ports_file_dir,
    "max_closed_clients": lambda s: s.max_closed_clients,
    "the monitoring port": lambda s: s.monitoring,
    "the websocket listener": lambda s: s.websocket and (s.websocket.host, s.websocket.port),
    "the cluster listener": lambda s: s.cluster and (s.cluster.host, s.cluster.port),
    "the cluster's name": lambda s: s.cluster and s.cluster.name,
    "unix_socket": lambda s: s.unix_socket,
    "datagrams (which follows tls unless it is set)": lambda s: s.offers_datagrams,
    "io": lambda s: s.io,
    "workers": lambda s: s.workers,
    "busy_poll": lambda s: s.busy_poll,
    "with, without, no_fast_producer_stall and disable_sublist_cache": lambda s: s.tuning,
    "interfaces": lambda s: s.interfaces,
    "xdp": lambda s: s.xdp,
    "tc": lambda s: s.tc,
    "bpf_source": lambda s: s.bpf_source,
    "max_fanout": lambda s: s.capacity,
    "control": lambda s: s.control,
    "run_as": lambda s: s.run_as,
}


def find_user(name: str) -> pwd.struct_passwd:
    try:
        return pwd.getpwuid(int(name)) if name.isdecimal() else pwd.getpwnam(name)
    except (KeyError, ValueError, OverflowError):
        raise SubductError(f"cannot run as {name!r}: there is no such user") from None


def check_start(settings: Settings) -> None:
    """Refuses settings that are each valid, but that cannot go together. `-t` calls this too."""
    if settings.offload != "off" and not settings.interfaces:
        raise SubductError("offload needs an interface: serve with --iface IF")
    if settings.cut_through and "tc" not in HOOKS_OF[settings.offload]:
        raise SubductError("--cut-through needs --offload tc or full")
    if settings.cut_through and settings.tc == "clsact":
        raise SubductError("cut-through attaches by TCX: serve without --tc clsact")
    if settings.bpf_source:
        from subduct_kernel.loader.source import Source  # Most daemons never need it.

        try:
            Source.read(settings.bpf_source, trusted)
        except KernelError as error:
            raise SubductError(error) from None
    if settings.run_as:
        find_user(settings.run_as)
    named = {
        "clients": settings,
        "WebSocket": settings.websocket,
        "monitoring": settings.monitoring,
        "the cluster": settings.cluster,
    }
    listeners = [(name, at.host, at.port) for name, at in named.items() if at and at.port]
    for (one, host, port), (other, other_host, other_port) in itertools.combinations(listeners, 2):
        overlap = host == other_host or is_wildcard(host) or is_wildcard(other_host)
        if port == other_port and overlap:
            raise SubductError(f"port {port} is set for {one} and for {other}: change one")


def check_reload(old: Settings, new: Settings) -> None:
    if changed := [name for name, read in NOT_RELOADABLE.items() if read(old) != read(new)]:
        raise SubductError(f"config reload not supported for {', '.join(changed)}: restart instead")
