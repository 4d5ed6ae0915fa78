"""The log, on stderr, in a file or in syslog. Launchers rely on its format being nats-server's."""

import contextlib
import json
import logging
import os
import re
import socket
import sys
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import TextIO
from urllib.parse import urlsplit

from subduct.config.settings import Logging
from subduct.errors import SubductError, cause_of
from subduct.trusted_paths import trusted

log = logging.getLogger("subduct")

TRACE = 5
TIME_FORMAT = "%Y/%m/%d %H:%M:%S.%f "
ROTATED_SUFFIX = r"\.\d{4}(\.\d\d){5}\.\d{9}"
LABELS = {TRACE: "TRC", logging.DEBUG: "DBG", logging.INFO: "INF", logging.WARNING: "WRN"}
# Characters that could begin a line of its own, move a terminal's cursor, or turn the text around.
UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def quoted(text: str | bytes) -> str:
    """Quotes text that a peer has chosen, so that it cannot pass for part of the log line."""
    if isinstance(text, bytes):
        text = text.decode(errors="replace")
    return json.dumps(text, ensure_ascii=False)


class _Formatter(logging.Formatter):
    def __init__(self, *, has_times: bool, utc: bool) -> None:
        super().__init__()
        self._time_format, self._zone = TIME_FORMAT if has_times else "", UTC if utc else None

    def format(self, record: logging.LogRecord) -> str:
        when = datetime.fromtimestamp(record.created, self._zone).strftime(self._time_format)
        text = UNSAFE.sub(lambda found: ascii(found[0])[1:-1], record.getMessage())
        label = LABELS.get(record.levelno, "ERR")
        return f"[{record.process}] {when}[{label}] {text}"


def _copy_of_standard_error() -> TextIO:
    copy = os.dup(sys.stderr.fileno() if sys.stderr else 2)
    return os.fdopen(copy, "w", buffering=1, errors="backslashreplace")


class _Output(logging.StreamHandler[TextIO]):
    def handle(self, record: logging.LogRecord) -> bool:
        assert self.lock
        with self.lock:
            if not self.stream.closed:
                return super().handle(record)
        if self not in log.handlers:  # Another thread has reopened the log meanwhile.
            log.handle(record)
        return False

    def close(self) -> None:
        assert self.lock
        with self.lock, contextlib.suppress(OSError):  # A full disk has been reported already.
            self.stream.close()
        super().close()


class _File(_Output):
    def __init__(self, path: Path, size_limit: int, max_files: int) -> None:
        self._path, self._size_limit, self._max_files = path, size_limit, max_files
        super().__init__(self._open())

    def _open(self) -> TextIO:
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT
        while True:
            is_new = not os.path.lexists(self._path)
            place = trusted(self._path, may_be_new=is_new)
            with contextlib.suppress(FileExistsError):  # Another process has just made it.
                file = os.open(place, flags | os.O_EXCL * is_new, 0o640)
                return os.fdopen(file, "a", errors="backslashreplace")

    def emit(self, record: logging.LogRecord) -> None:
        super().emit(record)
        try:
            if 0 < self._size_limit < os.fstat(self.stream.fileno()).st_size:
                stamp = f"{time.strftime('%Y.%m.%d.%H.%M.%S')}.{time.time_ns() % 10**9:09}"
                self._path.rename(f"{self._path}.{stamp}")
                full, self.stream = self.stream, self._open()
                full.close()
                if self._max_files:
                    self._remove_old_copies()
        except OSError:
            self.handleError(record)

    def _remove_old_copies(self) -> None:
        """Goes by when they were written, since the local time in their names can step back."""
        name = re.compile(re.escape(self._path.name) + ROTATED_SUFFIX)
        copies = [each for each in self._path.parent.iterdir() if name.fullmatch(each.name)]
        copies.sort(key=lambda each: (each.lstat().st_mtime_ns, each.name), reverse=True)
        for each in copies[self._max_files - 1 :]:
            each.unlink()


def _syslog(url: str) -> logging.Handler:
    from logging.handlers import SysLogHandler

    parts = urlsplit(url or "unix:///dev/log")
    if parts.scheme == "unix":
        Path(parts.path).stat()  # The handler itself would ignore a missing socket.
        handler = SysLogHandler(parts.path, SysLogHandler.LOG_DAEMON)
    else:
        kind = socket.SOCK_STREAM if parts.scheme == "tcp" else socket.SOCK_DGRAM
        address = parts.hostname or "", parts.port or 514
        handler = SysLogHandler(address, SysLogHandler.LOG_DAEMON, kind)
    handler.ident = "subduct: "
    return handler


def open_log(settings: Logging) -> logging.Handler:
    """The handler is not in use until ``use_log``, so that a reload can still be abandoned."""
    to_syslog = not settings.file and bool(settings.syslog or settings.remote_syslog)
    try:
        if settings.file:
            handler: logging.Handler = _File(settings.file, settings.size_limit, settings.max_files)
        elif to_syslog:
            handler = _syslog(settings.remote_syslog)
        else:
            handler = _Output(_copy_of_standard_error())
    except OSError as error:
        place = settings.file or settings.remote_syslog or "syslog"
        raise SubductError(f"cannot log to {place}: {cause_of(error)}") from None
    handler.setFormatter(_Formatter(has_times=settings.times and not to_syslog, utc=settings.utc))
    return handler


def use_log(handler: logging.Handler, settings: Logging) -> None:
    """As in nats-server, tracing does not bring the debug lines with it."""
    handler.addFilter(lambda record: settings.debug or record.levelno != logging.DEBUG)
    before, log.handlers = log.handlers, [handler]
    log.setLevel(TRACE if settings.trace else logging.DEBUG if settings.debug else logging.INFO)
    for each in before:
        each.close()
