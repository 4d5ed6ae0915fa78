"""A healthy publisher and subscriber, who check every message while something else goes wrong."""

import threading
from concurrent.futures import ThreadPoolExecutor

PAUSE_S = 0.01
TIMEOUT_S = 30
SIZES = [0, 16, 100, 1000] * 8 + [9000]


class HealthyClients:
    """Clients with a datagram leg also exchange a frame in each round."""

    def __init__(self, publisher, subscriber, listener=None):
        self._publisher, self._subscriber, self._listener = publisher, subscriber, listener
        self._progress, self._is_over = threading.Condition(), threading.Event()
        self.rounds = self.messages = 0

    def __enter__(self):
        self._subscriber.ask(b"SUB healthy.stream 1\r\n")
        if self._listener:
            self._listener.ask(b"SUB healthy.frames 1\r\n")
        self._thread = ThreadPoolExecutor(1)
        self._outcome = self._thread.submit(self._run)
        self._outcome.add_done_callback(self._notify)
        self.advance()
        return self

    def __exit__(self, kind, *_):
        try:
            if not kind:
                self.advance()
        finally:
            self._is_over.set()
            self._thread.shutdown()
        self._outcome.result()

    def advance(self):
        """Returns after a whole round that began after the call."""
        goal = self.rounds + 2
        with self._progress:
            self._progress.wait_for(lambda: self.rounds >= goal or self._outcome.done(), TIMEOUT_S)
        if self._outcome.done():
            self._outcome.result()
        assert self.rounds >= goal, "the healthy stream has stopped"

    def _notify(self, *_):
        with self._progress:
            self._progress.notify_all()

    def _run(self):
        while not self._is_over.wait(PAUSE_S):
            payloads = [b"%d" % n + bytes(size) for n, size in enumerate(SIZES, self.messages)]
            bodies = [b" %d\r\n%b\r\n" % (len(payload), payload) for payload in payloads]
            assert not self._publisher.ask(b"PUB healthy.stream".join([b"", *bodies]))
            assert self._subscriber.ask() == b"MSG healthy.stream 1".join([b"", *bodies])
            if self._listener:
                self._publisher.publish(b"healthy.frames", *payloads[:3])
                assert list(self._listener.receive().share) == payloads[:3]
                assert not self._listener.ask()  # It answers the broker's pings.
            self.messages += len(payloads)
            self.rounds += 1
            self._notify()
