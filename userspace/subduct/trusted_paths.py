"""Keeps root from reading or writing where another user could choose what it finds."""

import contextlib
import errno
import grp
import os
import stat
from pathlib import Path

from subduct.errors import user_name

MAX_LINKS = 40


def _is_trusted(user: int) -> bool:
    return user == 0 or str(user) == os.environ.get("SUDO_UID")


def _is_private(path: Path, status: os.stat_result) -> bool:
    """Whether the file's group is root's, or its owner's private group."""
    with contextlib.suppress(OSError):
        os.getxattr(path, "system.posix_acl_access")
        return False  # The group's bits then stand for anyone whom the list names.
    try:
        group = grp.getgrgid(status.st_gid)
    except KeyError:
        return False
    has_no_other_member = set(group.gr_mem) <= {group.gr_name}
    return has_no_other_member and group.gr_name in ("root", user_name(status.st_uid))


def _check(path: Path, status: os.stat_result) -> None:
    mode = status.st_mode
    if not _is_trusted(status.st_uid):
        why = f"{path} belongs to the user {user_name(status.st_uid)}, so root does not trust it"
        raise PermissionError(errno.EACCES, f"{why} (`chown root` mends that)")
    is_shared = mode & stat.S_IWOTH or (mode & stat.S_IWGRP and not _is_private(path, status))
    if is_shared and (stat.S_ISREG(mode) or (stat.S_ISDIR(mode) and not mode & stat.S_ISVTX)):
        why = f"other users can write to {path}, so root does not trust it"
        raise PermissionError(errno.EACCES, f"{why} (`chmod go-w` mends that)")


def trusted(path: Path, *, may_be_new: bool = False) -> Path:
    """Resolves the path's links. As root, raises OSError if another user controls any part of it.

    A new file must be made with O_EXCL: in a folder such as /tmp, anyone can get there first.
    """
    if os.geteuid():
        return path
    here, ahead, links = Path("/"), list(path.absolute().parts[1:]), 0
    while ahead:
        name = ahead.pop(0)
        step = here.parent if name == ".." else here / name
        if step == Path("/proc/self"):  # As for /dev/stdin: whoever started us has opened it.
            return path
        try:
            status = step.lstat()
        except FileNotFoundError:
            if may_be_new and not ahead:
                return step
            raise
        _check(step, status)
        if not stat.S_ISLNK(status.st_mode):
            here = step
        elif (links := links + 1) > MAX_LINKS:
            raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
        else:
            ahead[:0] = step.readlink().parts  # An absolute link's first part is "/".
    return here
