"""A daemon with every kind of listener, and the means to inject faults into it."""

import contextlib
import re
import resource
import signal
import socket
import ssl
import struct
import sys
import tempfile
from pathlib import Path

from faults.healthy_clients import HealthyClients
from harness import raw_websocket
from harness.certificates import Authority
from harness.configured import reload, write_config
from harness.daemon import Daemon
from harness.waiting import eventually
from harness.wire import TIMEOUT_S, DatagramWire, Wire
from subduct.control import Control

LAUNCHER = Path(__file__).with_name("launcher.py")
MAX_PENDING = 4 << 20
LOGIN = {"user": "u", "password": "p"}
CONNECT = b'CONNECT {"verbose":false,"pedantic":false,"user":"u","pass":"p"}\r\n'
MIN_FILES = 8  # The daemon has all below this open.
KEEP_CYCLES = """
import gc, os
gc.collect()
gc.set_debug(gc.DEBUG_SAVEALL)
os.write(2, b"Keeping cycles\\n")
"""
NAME_CYCLES = """
import gc, os
gc.collect()
gc.set_debug(0)
kinds = {kind for kind in map(type, gc.garbage) if kind.__module__.startswith(("subduct", "ssl"))}
gc.garbage.clear()
os.write(2, b"In cycles: %a\\n" % sorted(kind.__name__ for kind in kinds))
"""


def reset(sock):
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    sock.close()


def read_until(sock, words):
    received = b""
    while words not in received:
        received += (chunk := sock.recv(1 << 16))
        assert chunk, f"closed after {received[-200:]!r}"
    return received


def read_all(sock):
    received = bytearray()
    with contextlib.suppress(ConnectionResetError):
        while chunk := sock.recv(1 << 20):
            received += chunk
    return bytes(received)


class Broker(contextlib.ExitStack):
    def __init__(self, *args, tls=False, patch="", config=None, **options):
        """With `tls`, the TCP port takes TLS too. `patch` is run in the daemon before it starts."""
        super().__init__()
        _, max_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max_files, max_files))
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="subduct-test-")))
        self.transports = ["tcp", "unix", "websocket", *["tls"] * tls]
        self.config = self._configuration(options.get("host", "127.0.0.1")) | (config or {})
        self._file, self._code = self.folder / "broker.conf", self.folder / "code.py"
        write_config(self._file, self.config)
        self._code.write_text(patch)
        flags = "-c", str(self._file), "--unix", str(self.folder / "clients.sock"), *args
        launcher = [sys.executable, "-P", str(LAUNCHER), str(self._code)]
        self.daemon = self.enter_context(Daemon.subduct(*flags, launcher=launcher, **options))
        self.control = Control(self.daemon.control)
        self._web_port = int(self.daemon.wait_for_log(r"websocket clients on \S+:(\d+)")[1])

    def _configuration(self, host):
        authority = Authority(self.folder)
        self._context = ssl.create_default_context(cafile=authority.ca_file)
        cert_file, key_file = authority.issue("broker", dns=["broker"])
        tls = {"cert_file": cert_file, "key_file": key_file, "timeout": 30}
        return {
            "max_pending": MAX_PENDING,
            "authorization": {"users": [LOGIN], "timeout": 30},
            "websocket": {"host": host, "port": -1, "tls": tls, "handshake_timeout": 30},
        } | ({"tls": tls, "allow_non_tls": True} if "tls" in self.transports else {})

    def dial(self, kind=Wire):
        return contextlib.closing(kind(self.daemon, **LOGIN))

    @contextlib.contextmanager
    def healthy_clients(self, *, frames=False):
        with contextlib.ExitStack() as stack:
            kinds = [DatagramWire, Wire, DatagramWire] if frames else [Wire, Wire]
            clients = [stack.enter_context(self.dial(kind)) for kind in kinds]
            yield stack.enter_context(HealthyClients(*clients))

    def connect(self, transport="tcp"):
        """A socket that has said nothing yet, and can take about 400 KB unread."""
        port = self._web_port if transport == "websocket" else self.daemon.port
        sock = socket.socket(socket.AF_UNIX if transport == "unix" else socket.AF_INET)
        sock.settimeout(TIMEOUT_S)
        for buffer in socket.SO_SNDBUF, socket.SO_RCVBUF:
            sock.setsockopt(socket.SOL_SOCKET, buffer, 208 << 10)
        sock.connect(
            str(self.folder / "clients.sock") if transport == "unix" else (self.daemon.host, port)
        )
        return sock

    def log_in(self, transport, operations=b""):
        """A socket whose login and operations the broker has confirmed."""
        sock = self.connect(transport)
        if transport == "tls":
            read_until(sock, b"\r\n")
        if transport in ("tls", "websocket"):
            sock = self._context.wrap_socket(sock, server_hostname="broker")
        if transport == "websocket":
            sock.sendall(raw_websocket.request())
            assert raw_websocket.read_response(sock)[0] == 101
        self.send(transport, sock, CONNECT + operations + b"PING\r\n")
        read_until(sock, b"PONG\r\n")
        return sock

    @staticmethod
    def send(transport, sock, data):
        sock.sendall(raw_websocket.frame(data) if transport == "websocket" else data)

    def count(self, name):
        status = self.control.status()
        return (status | status["userspace"] | status["userspace"]["drops"])[name]

    @property
    def descriptors(self):
        return [int(path.name) for path in Path(f"/proc/{self.daemon.process.pid}/fd").iterdir()]

    def logged(self, pattern, since):
        return re.findall(pattern, self.daemon.log[since:])

    def reload(self, **changes):
        """Returns the error, or None."""
        return reload(self.daemon, self._file, self.config | changes)

    def inject(self, code, answer):
        """Runs the code in the daemon. Returns the match of `answer` in what it logs next."""
        since = len(self.daemon.log)
        self._code.write_text(code)
        self.daemon.process.send_signal(signal.SIGALRM)
        return self.daemon.wait_for_log(answer, since=since)

    @contextlib.contextmanager
    def file_limit(self, limit=MIN_FILES):
        pid = self.daemon.process.pid
        usual = resource.prlimit(pid, resource.RLIMIT_NOFILE)
        resource.prlimit(pid, resource.RLIMIT_NOFILE, (limit, usual[1]))
        try:
            yield
        finally:
            resource.prlimit(pid, resource.RLIMIT_NOFILE, usual)

    @contextlib.contextmanager
    def leaving_nothing_behind(self):
        def counts():
            status = self.control.status()
            return status["connections"], status["subscriptions"]

        before, files = counts(), len(self.descriptors)
        yield
        eventually(lambda: counts() == before and len(self.descriptors) <= files)

    @contextlib.contextmanager
    def leaving_no_cycles(self):
        """A large heap is seldom collected, and a cycle may hold much that Python cannot see."""
        self.inject(KEEP_CYCLES, "Keeping cycles")
        yield
        named = self.inject(NAME_CYCLES, r"In cycles: (.*)\n")[1]
        assert named == "[]", named
