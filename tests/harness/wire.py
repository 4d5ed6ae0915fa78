"""Clients that show every byte: one for the TCP stream, and one that adds the datagram leg."""

import contextlib
import json
import socket

from harness.waiting import SLOWDOWN
from subduct.frame import Frame, Kind

TIMEOUT_S = 10 * SLOWDOWN


def pub(subject, payload):
    return b"PUB %b %d\r\n%b\r\n" % (subject, len(payload), payload)


class Wire:
    def __init__(self, daemon, *, greet=True, host=None, tls=None, tls_first=None, **options):
        """`tls` and `tls_first` are contexts. `password` stands for CONNECT's `pass`."""
        self.sock = socket.create_connection((host or daemon.host, daemon.port), TIMEOUT_S)
        self.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        if tls_first:
            self.sock = tls_first.wrap_socket(self.sock, server_hostname=host or daemon.host)
        self.reader = self.sock.makefile("rb")
        self.info = json.loads(self.reader.readline().removeprefix(b"INFO "))
        if tls:
            self.reader.close()
            self.sock = tls.wrap_socket(self.sock, server_hostname=host or daemon.host)
            self.reader = self.sock.makefile("rb")
        if "password" in options:
            options["pass"] = options.pop("password")
        if user := options.pop("jwt_user", None):
            options |= user.login(self.info["nonce"])
        if greet:
            options = json.dumps({"verbose": False, "pedantic": False} | options)
            self.greeting = self.ask(f"CONNECT {options}\r\n".encode())

    def send(self, data):
        self.sock.sendall(data)

    def ask(self, data=b""):
        """Sends `data`, and returns all that comes before the answer to a PING."""
        self.send(data + b"PING\r\n")
        heard = bytearray()
        while (line := self.reader.readline()) != b"PONG\r\n":
            assert line, f"closed after {bytes(heard[-200:])!r}"
            if line == b"PING\r\n":
                self.send(b"PONG\r\n")
                continue
            heard += line
            if line.startswith((b"MSG ", b"HMSG ")):
                heard += self.reader.read(int(line.split()[-1]) + 2)
        return bytes(heard)

    def next_message(self):
        """The words of its MSG line."""
        while not (line := self.reader.readline()).startswith(b"MSG "):
            assert line
            self.send(b"PONG\r\n" * (line == b"PING\r\n"))
        self.reader.read(int(line.split()[-1]) + 2)
        return line.split()

    def rest(self):
        """All that comes before the connection closes."""
        heard = bytearray()
        try:
            while chunk := self.reader.read1():
                heard += chunk
        except ConnectionResetError:
            pass
        return bytes(heard)

    def close(self):
        self.reader.close()
        self.sock.close()


class DatagramWire(Wire):
    def __init__(self, daemon, *, prove=True, **options):
        super().__init__(daemon, subduct_datagram=1, **options)
        terms = json.loads(self.greeting.removeprefix(b"INFO "))["subduct_session"]
        self.publisher, self.max_frame = terms["publisher"], terms["max_frame"]
        self.secret = bytes.fromhex(terms["secret"])
        self.udp = self.another_socket()
        if prove:
            self.udp.send(self.frame(Kind.HELLO).encode())
            self.udp.send(self.frame(Kind.PROOF, self.receive().sequence).encode())
            assert self.receive().kind == Kind.READY

    def another_socket(self):
        udp = socket.socket(self.sock.family, socket.SOCK_DGRAM)
        udp.settimeout(TIMEOUT_S)
        udp.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 << 20)
        udp.bind((self.sock.getsockname()[0], 0, *self.sock.getsockname()[2:]))
        udp.connect(self.sock.getpeername())
        return udp

    def frame(self, kind, sequence=0, subject=b"", reply=b"", payloads=()):
        return Frame(kind, sequence, self.publisher, self.secret, subject, reply, payloads)

    def publish(self, subject, *payloads, reply=b"", sequence=1):
        self.udp.send(self.frame(Kind.PUB, sequence, subject, reply, payloads).encode())

    def receive(self):
        return Frame.decode(self.udp.recv(65536))

    def frames(self):
        """All that comes by datagram before the answer to a PING frame."""
        self.udp.send(self.frame(Kind.PING, 77).encode())
        found = []
        while (frame := self.receive()).kind != Kind.PONG:
            found.append(frame)
        assert frame.sequence == 77
        return found

    def arrivals(self):
        """The payloads that come before half a second of silence. Asks nothing of the broker."""
        self.udp.settimeout(0.5)
        found = []
        with contextlib.suppress(TimeoutError):
            while True:
                found += self.receive().share
        self.udp.settimeout(TIMEOUT_S)
        return found

    def messages(self):
        return [(f.sid, f.subject, payload) for f in self.frames() for payload in f.share]

    def close(self):
        self.udp.close()
        super().close()
