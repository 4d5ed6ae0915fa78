"""Turns SIGINT, SIGTERM and SIGHUP into one exception, which never interrupts a clean-up."""

import contextlib
import signal
from collections.abc import Iterator
from types import FrameType


class Interrupted(BaseException):
    def __init__(self, number: int) -> None:
        self.exit_status = 128 + number


class Interrupts:
    """Only the first signal counts, since the process is then already on its way out."""

    def __init__(self, *, catch: bool = True) -> None:
        """With ``catch=False``, it installs no handlers and leaves the signals to the caller."""
        self._number = 0
        self._held = False
        if not catch:
            return
        signal.signal(signal.SIGINT, self._handle)
        signal.signal(signal.SIGTERM, self._handle)
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # Unless under nohup.
            signal.signal(signal.SIGHUP, self._handle)

    @contextlib.contextmanager
    def held(self, held: bool = True) -> Iterator[None]:
        """Delays the exception until the block ends. A nested ``held(False)`` allows it again."""
        before, self._held = self._held, held
        try:
            self._raise_if_due()
            yield
        finally:
            self._held = before
        self._raise_if_due()

    def _handle(self, number: int, _: FrameType | None) -> None:
        if not self._number:
            self._number = number
            self._raise_if_due()

    def _raise_if_due(self) -> None:
        if self._number and not self._held:
            # Further signals are ignored outright, because Python removes its handlers as it exits.
            for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
                signal.signal(number, signal.SIG_IGN)
            raise Interrupted(self._number)
