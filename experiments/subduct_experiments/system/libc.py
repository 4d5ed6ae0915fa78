"""The system calls that Python 3.11 does not offer."""

import ctypes
import os
import signal

CLONE_NEWNET = 0x40000000
PR_SET_PDEATHSIG = 1

_libc = ctypes.CDLL(None, use_errno=True)


def _check(result: int) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def unshare_network() -> None:
    _check(_libc.unshare(CLONE_NEWNET))


def enter_network(fd: int) -> None:
    _check(_libc.setns(fd, CLONE_NEWNET))


def die_with_parent() -> None:
    _check(_libc.prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL)))
