"""Gives up root, for ``--run-as``. Capabilities are per thread, so no other may exist yet."""

import contextlib
import ctypes
import importlib
import itertools
import os
import pkgutil
import pwd

from subduct.core.engines import load_engine
from subduct.errors import SubductError
from subduct_kernel.loader.toolchain import CAP_NET_ADMIN

PR_SET_KEEPCAPS, PR_CAPBSET_READ, PR_CAPBSET_DROP, PR_SET_NO_NEW_PRIVS = 8, 23, 24, 38
CAPABILITY_VERSION = 0x20080522
LATE_IMPORTS = (
    *("bcrypt", "concurrent.futures.thread", "logging.handlers", "pyroute2"),
    "cryptography.hazmat.backends.openssl.backend",
    "cryptography.hazmat.primitives.asymmetric.ed25519",
    *("encodings.idna", "encodings.unicode_escape", "encodings.utf_16", "encodings.utf_8_sig"),
    "subduct_kernel.offload",
)

_libc = ctypes.CDLL(None, use_errno=True)


def _import_everything() -> None:
    """Later, the user may be unable to read the installation, as when that is under /root."""
    for package in map(
        importlib.import_module, ["subduct.server", "subduct.config", "subduct.jwt"]
    ):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)
    for name in LATE_IMPORTS:
        importlib.import_module(name)
    for engine in "uring", "epoll":
        with contextlib.suppress(OSError):  # The worker pool reports the failure.
            load_engine(engine)


def _prctl(option: int, value: int) -> int:
    return int(_libc.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0))))


def _check_errno(result: int) -> None:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def become(user: pwd.struct_passwd, *, offloads: bool) -> None:
    """There is no way back. Offload keeps NET_ADMIN, to attach programs and follow neighbours."""
    if os.geteuid() not in (0, user.pw_uid):
        raise SubductError(f"cannot run as {user.pw_name}: only root can become another user")
    _import_everything()
    kept = offloads << CAP_NET_ADMIN
    try:
        if os.geteuid() == 0:
            for each in itertools.count():
                if _prctl(PR_CAPBSET_READ, each) < 0:
                    break
                if not kept >> each & 1:
                    _check_errno(_prctl(PR_CAPBSET_DROP, each))
            _check_errno(_prctl(PR_SET_KEEPCAPS, True))
            os.initgroups(user.pw_name, user.pw_gid)
            os.setresgid(*[user.pw_gid] * 3)
            os.setresuid(*[user.pw_uid] * 3)
        header = (ctypes.c_uint32 * 2)(CAPABILITY_VERSION, 0)
        effective_and_permitted = (ctypes.c_uint32 * 6)(kept, kept)
        _check_errno(_libc.capset(header, effective_and_permitted))
        _check_errno(_prctl(PR_SET_NO_NEW_PRIVS, True))
    except OSError as error:
        raise SubductError(
            f"cannot run as {user.pw_name}: {error.strerror}: "
            "it takes CAP_SETUID, CAP_SETGID and CAP_SETPCAP"
        ) from None
