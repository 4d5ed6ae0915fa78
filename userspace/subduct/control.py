"""Talks to a running daemon through its control socket, for scripts and ``subduct offload``."""

import contextlib
import fcntl
import json
import os
import socket
import stat
import tempfile
import zlib
from pathlib import Path
from typing import Any

from subduct.errors import SubductError

__all__ = ["Control"]

TIMEOUT_S = 60  # The first switch compiles the programs.


def _folder() -> Path:
    """Where this user's daemons put their sockets when they are given no path."""
    user = os.geteuid()
    folder = Path("/run/subduct") if user == 0 else Path(tempfile.gettempdir(), f"subduct-{user}")
    try:
        folder.mkdir(mode=0o700, exist_ok=True)
        status = folder.lstat()
    except OSError as error:
        raise SubductError(f"cannot use {folder}: {error.strerror}: give --control PATH") from None
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != user or status.st_mode & 0o022:
        raise SubductError(f"another user can write to {folder}: give --control PATH")
    return folder


def is_live(path: Path) -> bool:
    """Whether a process holds the socket, even one that does not listen yet."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as probe:
        try:
            probe.connect(os.fspath(path))
        except (ConnectionRefusedError, FileNotFoundError):
            return False
        except OSError:
            pass  # A stream socket is bound there, or the file is another user's.
    return True


def _lock_name(locks: int, path: Path, operation: int = fcntl.LOCK_EX | fcntl.LOCK_NB) -> bool:
    """Each name has a byte of the lock file. Returns False if another process holds it."""
    try:
        fcntl.lockf(locks, operation, 1, zlib.crc32(os.fsencode(path.name)))
    except BlockingIOError:
        return False
    return True


def default_path(pid: int) -> Path:
    """Reserves a name until this process ends, and clears away the sockets of killed daemons.

    Daemons in several pid namespaces can share the folder. They may have one pid, and /proc shows
    none of them the others. The lock keeps a name for a daemon that has not bound it yet.
    """
    folder = _folder()
    try:
        # The descriptor stays open, since to close it would release the name.
        locks = os.open(folder / "names.lock", os.O_RDWR | os.O_CREAT, 0o600)
        for path in folder.glob("*.sock"):
            if _lock_name(locks, path):
                if not is_live(path):
                    path.unlink(missing_ok=True)
                _lock_name(locks, path, fcntl.LOCK_UN)
        path, count = folder / f"{pid}.sock", 1
        while not _lock_name(locks, path) or path.exists():
            count += 1
            path = folder / f"{pid}-{count}.sock"
    except OSError as error:
        raise SubductError(f"cannot use {folder}: {error.strerror}: give --control PATH") from None
    return path


def only_daemon() -> Path:
    match [path for path in sorted(_folder().glob("*.sock")) if is_live(path)]:
        case []:
            raise SubductError(
                "found no daemon of this user: start `subduct serve`, or give its --control PATH"
            )
        case [path]:
            return path
        case paths:
            listed = ", ".join(map(str, paths))
            raise SubductError(f"several daemons are running: give --control one of {listed}")


def peer_pid(connection: socket.socket) -> int:
    """The process at the other end of a Unix socket, or 0 if it is in another pid namespace."""
    return connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED)  # The first int of three.


def _refuse_if_stopped(connection: socket.socket) -> None:
    pid = peer_pid(connection)
    with contextlib.suppress(OSError):  # It may be in another pid namespace.
        if Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("T"):
            raise SubductError(f"the daemon is stopped: resume it with `kill -CONT {pid}`")


class Control:
    """With no path, finds this user's only daemon that was started without ``--control``."""

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        self._path = only_daemon() if path is None else Path(path)

    def status(self) -> dict[str, Any]:
        return self._ask({"command": "status"})

    def set_offload(
        self, mode: str, *, detach: bool = False, cut_through: bool | None = None
    ) -> dict[str, Any]:
        """Returns the status once the mode runs. If it cannot, the old mode stays.

        Once cut-through has been asked for, it runs in each mode that has TC, until it is False.
        """
        options = {"detach": detach, "cut_through": cut_through}
        return self._ask({"command": "offload", "mode": mode} | options)

    def explain(self, subject: str, account: str = "$G") -> dict[str, Any]:
        """Which path a frame on this subject takes now, and why."""
        return self._ask({"command": "explain", "subject": subject, "account": account})

    def kick(self, client: int) -> None:
        """Closes the connection that has this cid in /connz and the log."""
        self._ask({"command": "kick", "client": client})

    def page(self, name: str, **options: str) -> dict[str, Any]:
        """What the monitoring port gives at ``/name?options``, even if that port is closed."""
        answer = self._ask({"command": "page", "page": name, "options": options})
        page: dict[str, Any] = answer["page"]
        return page

    def _ask(self, request: dict[str, Any]) -> dict[str, Any]:
        try:
            with socket.socket(socket.AF_UNIX) as connection:
                connection.settimeout(TIMEOUT_S)
                connection.connect(os.fspath(self._path))
                _refuse_if_stopped(connection)
                connection.sendall(json.dumps(request).encode() + b"\n")
                with connection.makefile("rb") as answers:
                    answer: dict[str, Any] = json.loads(answers.readline())
        except PermissionError:
            raise SubductError(f"{self._path} is another user's: run as its owner") from None
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or "no answer"
            raise SubductError(
                f"cannot reach a daemon at {self._path}: {cause}: "
                "check that `subduct serve` runs with that --control path"
            ) from None
        if "error" in answer:
            raise SubductError(answer["error"])
        return answer
