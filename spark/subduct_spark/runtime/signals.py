"""Keeps Ctrl-C and SIGTERM from leaving work half done."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextmanager
def _handled_by(handler: Callable[[int], None] | None) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = {number: signal.getsignal(number) for number in _STOP_SIGNALS}
    for number, previous in before.items():
        if handler and previous != signal.SIG_IGN:
            signal.signal(number, lambda number, _frame: handler(number))
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)


def handlers_restored() -> AbstractContextManager[None]:
    """Undoes any change that the block makes to the signal handlers."""
    return _handled_by(None)


@contextmanager
def signals_deferred() -> Iterator[None]:
    """Delays signals until the block ends. A signal mask would be inherited by child processes."""
    pending: list[int] = []
    try:
        with _handled_by(pending.append):
            yield
    finally:
        if pending:
            signal.raise_signal(pending[0])


def exit_on_signal(clean_up: Callable[[], None]) -> AbstractContextManager[None]:
    """On a signal, cleans up and exits from within the handler.

    An exception raised there could be swallowed by one of Py4J's finalizers, or be rewrapped.
    """

    def handler(number: int) -> None:
        try:
            clean_up()
        finally:
            os._exit(128 + number)

    return _handled_by(handler)
