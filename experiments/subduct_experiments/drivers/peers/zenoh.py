"""Zenoh, through eclipse-zenoh: clients of one router. Run as a module, this is that router.

The binding holds all of Zenoh, so the router is ``zenohd``'s code, in threads that need no Python.
"""

import json
import signal
import socket
import sys
from collections.abc import Sequence
from importlib.metadata import version
from urllib.parse import unquote, urlsplit

import zenoh
from zenoh.handlers import FifoChannel

from subduct_experiments.drivers.driver import Driver
from subduct_experiments.drivers.library import MAX_PER_RECEIVE, LibraryTransport, Receive, Send
from subduct_experiments.plan.hosts import Address
from subduct_experiments.system.process import module_command

SHARED = {
    # Otherwise a session looks for others by multicast, and connects to those that it hears of.
    "scouting/multicast/enabled": False,
    "scouting/gossip/enabled": False,
    # Otherwise large payloads would go round the link, since both hosts are on one machine.
    "transport/shared_memory/enabled": False,
}
# A full queue would block the publisher, and so the thread that must empty it. The run's window
# bounds the backlog.
QUEUE_MESSAGES = 1 << 30


def _open(mode: str, settings: dict[str, object]) -> zenoh.Session:
    config = zenoh.Config()
    for key, value in {"mode": mode, **SHARED, **settings}.items():
        config.insert_json5(key, json.dumps(value))
    return zenoh.open(config)


def _endpoint(address: Address) -> str:
    """Names the source address too, so that no connection can be made from another network.

    A client reconnects from Zenoh's threads, which stay in the namespace of its first session.
    """
    family, kind, _, _, target = socket.getaddrinfo(*address, type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, kind) as unused:
        unused.connect(target)
        hosts = target[0], unused.getsockname()[0]
    router, source = (f"[{host}]" if family == socket.AF_INET6 else host for host in hosts)
    return f"tcp/{router}:{address[1]}#bind={source}:0"


class ZenohPython(LibraryTransport):
    library = f"eclipse-zenoh {version('eclipse-zenoh')}"
    settings = "client mode over TCP, reliable, blocks on congestion, no scouting or shared memory"
    has_threads = True

    def subscribe(self, subject: str, queue: str | None) -> Receive:
        channel: FifoChannel[zenoh.Sample] = FifoChannel(QUEUE_MESSAGES)
        subscriber = self._connect().declare_subscriber(self._key(subject), channel)

        def receive() -> list[bytes]:
            received = list[bytes]()
            while len(received) < MAX_PER_RECEIVE and (sample := subscriber.try_recv()):
                received.append(sample.payload.to_bytes())
            return received

        return receive

    def publish(self, subject: str) -> Send:
        publisher = self._connect().declare_publisher(
            self._key(subject),
            congestion_control=zenoh.CongestionControl.BLOCK,
            reliability=zenoh.Reliability.RELIABLE,
        )

        def send(payloads: Sequence[bytes]) -> None:
            for payload in payloads:
                publisher.put(payload)

        return send

    def _key(self, subject: str) -> str:
        return f"{self.run_token}/{subject.replace('.', '/')}"

    def _connect(self) -> zenoh.Session:
        url = urlsplit(self.url)
        settings: dict[str, object] = {
            "connect/endpoints": [_endpoint(self.address)],
            "listen/endpoints": [],
        }
        if url.username:
            login = {"user": unquote(url.username), "password": unquote(url.password or "")}
            settings["transport/auth/usrpwd"] = login
        return self.stack.enter_context(_open("client", settings))


class ZenohDriver(Driver):
    transport_class = ZenohPython

    @classmethod
    def version(cls) -> str:
        return version("eclipse-zenoh")

    def command(self) -> list[str]:
        return [*module_command(__name__), f"{self.location.host}:{self.location.port}"]


def route(address: str) -> None:
    with _open("router", {"listen/endpoints": [f"tcp/{address}"]}):
        print(ZenohDriver.ready_message.decode(), file=sys.stderr)
        signal.pause()


if __name__ == "__main__":
    route(*sys.argv[1:])
