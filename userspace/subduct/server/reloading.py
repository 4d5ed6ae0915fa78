"""Which settings a running daemon cannot change."""

from collections.abc import Callable

from subduct.config.settings import Settings
from subduct.errors import SubductError

FIXED: dict[str, Callable[[Settings], object]] = {
    "host": lambda s: s.host,
    "port": lambda s: s.port,
    "server_name": lambda s: s.name,
    "pid_file": lambda s: s.pid_file,
    "ports_file_dir": lambda s: s.ports_file_dir,
    "the monitoring port": lambda s: s.monitoring,
    "the websocket listener": lambda s: s.websocket and (s.websocket.host, s.websocket.port),
    "the cluster listener": lambda s: s.cluster and (s.cluster.host, s.cluster.port),
    "the cluster's name": lambda s: s.cluster and s.cluster.name,
    "unix_socket": lambda s: s.unix_socket,
    "datagrams (which follows tls unless it is set)": lambda s: s.offers_datagrams,
    "io": lambda s: s.io,
    "workers": lambda s: s.workers,
    "busy_poll": lambda s: s.busy_poll,
    "with and without": lambda s: s.tuning,
    "interfaces": lambda s: s.interfaces,
    "xdp": lambda s: s.xdp,
    "tc": lambda s: s.tc,
    "max_fanout": lambda s: s.capacity,
    "control": lambda s: s.control,
    "run_as": lambda s: s.run_as,
}


def check_reload(old: Settings, new: Settings) -> None:
    if changed := [name for name, of in FIXED.items() if of(old) != of(new)]:
        raise SubductError(f"config reload not supported for {', '.join(changed)}: restart instead")
