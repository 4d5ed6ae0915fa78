"""Reads and chooses a connection's TCP sequence numbers, through TCP_REPAIR."""

import itertools
import socket
import struct
import time

from harness.wire import TIMEOUT_S

TCP_REPAIR, TCP_REPAIR_QUEUE, TCP_QUEUE_SEQ = 19, 20, 21
REPAIR_ON, REPAIR_OFF_SILENTLY, RECEIVE_QUEUE, SEND_QUEUE = 1, -1, 1, 2
WRAP = 1 << 32
ISN_PER_S = 1e9 / 64  # Linux adds a clock to a hash of the addresses and ports.
SURVEYED_PORTS = 1024
_PORTS = itertools.cycle(range(2000, 32_000))  # A port that was used is not free for a minute.


def _in_repair(sock, queue, action):
    sock.setsockopt(socket.IPPROTO_TCP, TCP_REPAIR, REPAIR_ON)
    sock.setsockopt(socket.IPPROTO_TCP, TCP_REPAIR_QUEUE, queue)
    result = action(socket.IPPROTO_TCP, TCP_QUEUE_SEQ)
    sock.setsockopt(socket.IPPROTO_TCP, TCP_REPAIR, REPAIR_OFF_SILENTLY)
    return result


def next_to_send(sock):
    return _in_repair(sock, SEND_QUEUE, sock.getsockopt) % WRAP


def next_to_receive(sock):
    return _in_repair(sock, RECEIVE_QUEUE, sock.getsockopt) % WRAP


def reset(sock):
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    sock.close()


def connect(address, port=0, first_seq=None):
    """From this port. The first byte that it sends has the number `first_seq`."""
    sock = socket.socket(socket.AF_INET6 if ":" in address[0] else socket.AF_INET)
    sock.settimeout(TIMEOUT_S)
    if first_seq is not None:
        isn = struct.pack("I", (first_seq - 1) % WRAP)
        _in_repair(sock, SEND_QUEUE, lambda *option: sock.setsockopt(*option, isn))
    sock.bind(("", port))
    sock.connect(address)
    return sock


def connections_about_to_wrap(address, bytes_to_send, bytes_to_receive):
    """Yields sockets whose numbers wrap within so many bytes, in each direction."""
    wraps_at = {}
    for port in itertools.islice(_PORTS, SURVEYED_PORTS):
        sock = connect(address, port)
        wraps_at[port] = time.monotonic() + (WRAP - next_to_receive(sock)) / ISN_PER_S
        reset(sock)
    for port in itertools.cycle(sorted(wraps_at, key=wraps_at.get)):
        wait_s = wraps_at[port] - 0.75 * bytes_to_receive / ISN_PER_S - time.monotonic()
        wraps_at[port] += WRAP / ISN_PER_S
        if wait_s > 0:
            time.sleep(wait_s)
            sock = connect(address, port, WRAP - bytes_to_send)
            if bytes_to_receive // 8 < WRAP - next_to_receive(sock) <= bytes_to_receive:
                yield sock
            else:
                reset(sock)
