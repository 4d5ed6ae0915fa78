"""How the limit on open files is shared between the clients and the daemon's own needs."""

import contextlib
import resource
import socket

from subduct.config.settings import Settings

# Kept from clients, so that the control socket and offload work when the broker is full.
OWN_FILES, FILES_PER_WORKER = 64, 3
FILES_PER_SERVICE = 256  # for the routes, and for the monitoring port
BRIDGED_FILES = 3  # The connection, and the pair between the bridge and the core.
SPARE_FILES = 16


def _raise_file_limit() -> int:
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


def files_for_clients(settings: Settings) -> int:
    limit = _raise_file_limit()
    services = bool(settings.cluster) + bool(settings.monitoring)
    kept = OWN_FILES + FILES_PER_WORKER * settings.workers
    return max(1, limit - kept - services * min(FILES_PER_SERVICE, limit // 16))


def is_spare(connection: socket.socket) -> bool:
    """Whether it has one of the last descriptors, which the kernel hands out lowest first.

    Counting clients is not enough: one that has gone keeps its socket while its output lingers.
    """
    return connection.fileno() >= resource.getrlimit(resource.RLIMIT_NOFILE)[0] - SPARE_FILES
