"""Loads an I/O engine by name."""

import ctypes
import errno
import importlib
import importlib.util
import sys

from subduct.core.control.worker import Worker

URING_OBSTACLES = {
    errno.EPERM: "a seccomp profile or the sysctl kernel.io_uring_disabled forbids it",
    errno.ENOSYS: "the kernel lacks it, or a seccomp profile hides it",
    errno.EINVAL: "it needs Linux 6.1 or later",
    errno.ENOMEM: "its rings do not fit under `ulimit -l`",
}


def uring_obstacle(error: OSError) -> str:
    """Why a worker could not set its ring up."""
    return URING_OBSTACLES.get(error.errno or 0, str(error.strerror))


def _load_liburing() -> None:
    # The package's __init__ writes a cache beside itself, and fails where it may not: for a user
    # who does not own the installation, say. Its compiled modules need nothing from it.
    if spec := importlib.util.find_spec("liburing"):
        sys.modules.setdefault("liburing", importlib.util.module_from_spec(spec))
    # python-liburing links liburing into these modules, and ours calls those copies.
    for name in "liburing.queue", "liburing.syscall":
        ctypes.CDLL(importlib.import_module(name).__file__, ctypes.RTLD_GLOBAL)


def load_engine(name: str) -> type[Worker]:
    if name == "epoll":
        from subduct.core.io.epoll import EpollWorker

        return EpollWorker

    _load_liburing()
    from subduct.core.io.uring import UringWorker

    return UringWorker
