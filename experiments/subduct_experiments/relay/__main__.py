"""``python -m subduct_experiments.relay HOST PORT [tcp|datagram]``"""

import contextlib
import json
import signal
import socket
import struct
import sys

from subduct.frame import Frame, Kind
from subduct_experiments.generator.transports.connection import enlarge_receive_buffer
from subduct_experiments.relay.datagram import DatagramRelay
from subduct_experiments.relay.stream import MAX_PAYLOAD_BYTES, StreamRelay

SOCKADDR_IN = struct.Struct("!2xH4s8x")
INFO = (
    b"INFO %b\r\n" % json.dumps({"server_id": "relay", "max_payload": MAX_PAYLOAD_BYTES}).encode()
)


def _announce(bound: socket.socket) -> None:
    host, port = bound.getsockname()
    print(f"Listening for client connections on {host}:{port}", file=sys.stderr)
    print("Server is ready", file=sys.stderr)


def relay_frames(host: str, port: int) -> None:
    """A client subscribes by sending a HELLO with its sid in the sequence field."""
    udp = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    enlarge_receive_buffer(udp)
    udp.bind((host, port))
    relay = DatagramRelay(udp.fileno())

    def greet(data: bytes, source: bytes) -> None:
        with contextlib.suppress(ValueError):
            if (hello := Frame.decode(data)).kind == Kind.HELLO:
                relay.set_last_receiver(hello.sequence, source)
                source_port, source_host = SOCKADDR_IN.unpack(source)
                udp.sendto(Frame(Kind.READY).encode(), (socket.inet_ntoa(source_host), source_port))

    _announce(udp)
    relay.run(greet)


def relay_streams(host: str, port: int) -> None:
    listener = socket.create_server((host, port), backlog=socket.SOMAXCONN)
    relay = StreamRelay(listener.fileno())

    def accept() -> int | None:
        with contextlib.suppress(ConnectionError), listener.accept()[0] as client:
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            client.sendall(INFO)
            return client.detach()
        return None

    _announce(listener)
    relay.run(accept)


def main(host: str, port: str, transport: str = "datagram") -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # The loops never run Python's handler.
    {"tcp": relay_streams, "datagram": relay_frames}[transport](host, int(port))


if __name__ == "__main__":
    main(*sys.argv[1:])
