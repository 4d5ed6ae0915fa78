"""Starts the daemon's threads, which take no signals and report their own failure."""

import signal
import threading
from collections.abc import Callable

STOP_SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGQUIT
SIGNALS = *STOP_SIGNALS, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2

OnFailure = Callable[[BaseException], None]


def start_thread(name: str, work: Callable[[], None], on_failure: OnFailure) -> threading.Thread:
    def run() -> None:
        # Signals are for the main thread, and would only interrupt this one's waits.
        signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
        try:
            work()
        except BaseException as error:
            on_failure(error)

    thread = threading.Thread(target=run, name=name, daemon=True)
    thread.start()
    return thread
