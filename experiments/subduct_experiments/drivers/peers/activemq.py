"""ActiveMQ's topics over STOMP, through stomp.py."""

import collections
import socket
import struct
import threading
import zipfile
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import stomp

from subduct_experiments.drivers.driver import Driver, find_program
from subduct_experiments.drivers.library import TIMEOUT_S, LibraryTransport, Receive, Send
from subduct_experiments.errors import Missing
from subduct_experiments.plan.hosts import Address

HOME = Path("/usr/share/activemq")
LOG_SETTINGS = """\
log4j.rootLogger=INFO,out
log4j.appender.out=org.apache.log4j.ConsoleAppender
log4j.appender.out.layout=org.apache.log4j.SimpleLayout
"""


class Listener:
    """stomp.py calls these methods, mostly from the connection's own thread."""

    def __init__(self, connection: Any) -> None:
        self.connection = connection
        self.answered = threading.Event()
        self._waiting = collections.deque[bytes]()
        self._failure: str | None = None

    def on_connecting(self, _: Address) -> None:
        # Only writes keep a timeout: stomp.py takes one on an idle read for the connection's end.
        wire = self.connection.transport.socket
        wire.settimeout(None)
        wire.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, struct.pack("2l", int(TIMEOUT_S), 0))
        wire.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def on_connected(self, _: Any) -> None:
        self.answered.set()

    def on_message(self, frame: Any) -> None:
        self._waiting.append(frame.body)

    def on_error(self, frame: Any) -> None:
        self._fail(frame.headers.get("message", "the broker refused a frame"))

    def on_disconnected(self) -> None:
        self._fail("the broker has gone")

    def check(self) -> None:
        if self._failure:
            raise ConnectionError(self._failure)

    def receive(self) -> list[bytes]:
        self.check()
        return [self._waiting.popleft() for _ in range(len(self._waiting))]

    def _fail(self, reason: str) -> None:
        self._failure = self._failure or reason
        self.answered.set()


class StompPy(LibraryTransport):
    library = f"stomp.py {version('stomp.py')}"
    settings = "STOMP 1.2, non-persistent topic, auto-ack, TCP_NODELAY"
    has_threads = True

    def subscribe(self, subject: str, queue: str | None) -> Receive:
        listener = self._connect()
        listener.connection.subscribe(self._topic(subject), id="1", ack="auto")
        return listener.receive

    def publish(self, subject: str) -> Send:
        listener, topic = self._connect(), self._topic(subject)

        def send(payloads: Sequence[bytes]) -> None:
            listener.check()
            for payload in payloads:
                listener.connection.send(topic, payload)

        return send

    def _topic(self, subject: str) -> str:
        return f"/topic/{self.run_token}.{subject}"

    def _connect(self) -> Listener:
        connection = stomp.Connection12(
            [self.address],
            try_loopback_connect=False,
            reconnect_attempts_max=1,
            timeout=TIMEOUT_S,
            auto_decode=False,
        )
        connection.set_listener("bench", listener := Listener(connection))
        self.stack.callback(connection.transport.disconnect_socket)
        url = urlsplit(self.run.variant.url or "")
        connection.connect(*(part and unquote(part) for part in (url.username, url.password)))
        if not listener.answered.wait(TIMEOUT_S):
            raise TimeoutError("the broker did not answer CONNECT")
        listener.check()
        return listener


def _java() -> str:
    if not (HOME / "bin/activemq.jar").exists():
        raise Missing("activemq is not installed: run `make peers`")
    return find_program("java", "run `make peers`")


class ActiveMqDriver(Driver):
    transport_class = StompPy
    ready_message = b"For help or more information"
    start_timeout_s = 60.0

    @classmethod
    def version(cls) -> str:
        _java()
        with zipfile.ZipFile(HOME / "lib/activemq-client.jar") as jar:
            return jar.read("org/apache/activemq/version.txt").decode().strip()

    def command(self) -> list[str]:
        folder = self.location.folder
        (folder / "log4j.properties").write_text(LOG_SETTINGS)
        listener = f"stomp://{self.location.host}:{self.location.port}?transport.tcpNoDelay=true"
        return [
            _java(),
            "-XX:-UsePerfData",  # Its file would be outside the folder.
            f"-Djava.io.tmpdir={folder}",
            f"-Dactivemq.home={HOME}",
            *(f"-Dactivemq.{name}={folder}" for name in ("base", "conf", "data")),
            *("-jar", str(HOME / "bin/activemq.jar"), "start"),
            f"broker:({listener})?persistent=false&useJmx=false&advisorySupport=false",
        ]
