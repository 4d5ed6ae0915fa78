"""``subduct serve --signal``, which finds a running daemon and sends it a signal."""

import contextlib
import os
import re
import signal
import socket
from pathlib import Path

from subduct import control
from subduct.config.syntax.node import if_safe
from subduct.errors import SubductError

SIGNALS = {
    "reload": signal.SIGHUP,
    "reopen": signal.SIGUSR1,
    "ldm": signal.SIGUSR2,
    "term": signal.SIGTERM,
    "quit": signal.SIGINT,
    "stop": signal.SIGKILL,
}


def send_signal(request: str, control_socket: Path | None) -> None:
    """The request is a name from SIGNALS, and perhaps = and a pid or a pid file."""
    name, has_target, target = request.partition("=")
    if name not in SIGNALS:
        raise SubductError(f"unknown signal {if_safe(name, '')}: use {', '.join(SIGNALS)}")
    if has_target and not target:  # An unset shell variable must not pick another daemon.
        raise SubductError(f"--signal {name}= needs a pid or a pid file")
    pid = _given_pid(target) if target else _daemon_pid(control_socket, name)
    try:
        os.kill(pid, SIGNALS[name])
    except OSError as error:
        raise SubductError(f"cannot signal process {pid}: {error.strerror}") from None


def _given_pid(target: str) -> int:
    digits, author = target, 0
    if not re.fullmatch("-?[0-9]+", target):
        try:
            with Path(target).open(errors="replace") as file:
                digits, author = file.read(64).strip(), os.fstat(file.fileno()).st_uid
        except OSError as error:
            raise SubductError(f"cannot read the pid file {target}: {error.strerror}") from None
    # To kill(2), zero and negative numbers mean whole groups of processes.
    if not re.fullmatch("[1-9][0-9]{0,8}", digits):
        raise SubductError(f"{target} is not a pid, nor a file that holds one")
    with contextlib.suppress(OSError):  # The signal will fail, and say why.
        owner = Path(f"/proc/{digits}/status").read_bytes().partition(b"\nUid:")[2].split()[0]
        if author not in (0, os.geteuid(), int(owner)):
            raise SubductError(f"{target} is another user's, and names a process that is not")
    return int(digits)


def _daemon_pid(path: Path | None, name: str) -> int:
    cure = f"or name the process: --signal {name}=PID"
    try:
        path = path or control.only_daemon()
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(control.TIMEOUT_S)
            connection.connect(os.fspath(path))
            pid = control.peer_pid(connection)
    except SubductError as error:
        raise SubductError(f"{error}; {cure}") from None
    except OSError as error:
        cause = error.strerror or error
        raise SubductError(f"no daemon answers at {path}: {cause}: check it, {cure}") from None
    if not pid:
        raise SubductError(f"the daemon at {path} is in another pid namespace: signal it there")
    return pid
