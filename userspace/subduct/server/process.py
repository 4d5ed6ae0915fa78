"""What launchers and service managers see of the daemon: its files, and word to systemd."""

import contextlib
import json
import os
import socket
from collections.abc import Iterator
from pathlib import Path

from subduct.config.settings import Settings
from subduct.errors import SubductError, cause_of
from subduct.server.ports import Ports, listening_urls
from subduct.trusted_paths import trusted


def notify_systemd(state: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        address = "\0" + address[1:] if address.startswith("@") else address
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as ear:
            ear.sendto(state.encode(), socket.MSG_DONTWAIT, address)


@contextlib.contextmanager
def _file_while_running(path: Path, text: str) -> Iterator[None]:
    try:
        trusted(path.parent)
        if path.exists() and not path.is_file():
            raise SubductError(f"cannot write {path}: it is not a regular file")
        path.unlink(missing_ok=True)  # So that a link is not followed.
        with path.open("x") as file:
            file.write(text)
    except OSError as error:
        raise SubductError(f"cannot write {path}: {cause_of(error)}") from None
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            if path.read_text() == text:  # If not, a successor has taken it over.
                path.unlink()


@contextlib.contextmanager
def run_files(settings: Settings, ports: Ports) -> Iterator[None]:
    with contextlib.ExitStack() as files:
        if settings.pid_file:
            files.enter_context(_file_while_running(settings.pid_file, str(os.getpid())))
        if settings.ports_file_dir:
            path = settings.ports_file_dir / f"subduct_{os.getpid()}.ports"
            listed = {name: [url] for name, url in listening_urls(settings, ports).items()}
            files.enter_context(_file_while_running(path, json.dumps(listed)))
        yield
