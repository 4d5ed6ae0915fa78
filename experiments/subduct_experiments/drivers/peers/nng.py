"""nng's pub0 and sub0 over loopback TCP, with no broker. Each subject has its own sockets."""

import collections
import functools
from collections.abc import Sequence
from importlib.metadata import version

import pynng

from subduct_experiments.drivers.driver import Driver
from subduct_experiments.drivers.library import LibraryTransport, Receive, Send, receive_all

DEPTH = 8192  # The longest queue that nng allows. Beyond it, it drops in silence.


class PyNng(LibraryTransport):
    library = f"pynng {version('pynng')}"
    settings = f"pub0/sub0 over loopback, queues of {DEPTH}, TCP_NODELAY"
    has_threads = True

    def set_up(self) -> None:
        super().set_up()
        self._urls: dict[str, list[str]] = collections.defaultdict(list)

    def default_window(self) -> int:
        return min(super().default_window(), DEPTH)

    def subscribe(self, subject: str, queue: str | None) -> Receive:
        subscriber = self.stack.enter_context(pynng.Sub0(recv_buffer_size=DEPTH, recv_max_size=0))
        subscriber.subscribe(b"")
        self._urls[subject].append(f"tcp://{subscriber.listen('tcp://127.0.0.1:0').local_address}")
        return receive_all(functools.partial(subscriber.recv, block=False), pynng.TryAgain)

    def publish(self, subject: str) -> Send:
        publisher = self.stack.enter_context(pynng.Pub0(send_buffer_size=DEPTH))
        for url in self._urls[subject]:
            publisher.dial(url, block=True)

        def send(payloads: Sequence[bytes]) -> None:
            for payload in payloads:
                publisher.send(payload)

        return send


class NngDriver(Driver):
    transport_class = PyNng

    @classmethod
    def version(cls) -> str:
        return str(pynng.ffi.string(pynng.lib.nng_version()).decode())
