"""New connections against a server that turns them away, ignores them or loses their frames."""

import contextlib
import json
import socket
import socketserver
import threading
import time
import tomllib

from subduct.frame import SECRET_BYTES, Frame, Kind
from subduct_experiments.generator.pacing.storm import Storm, StormLoad
from subduct_experiments.plan.reader import parse_plan

MS = 10**6


class Client(socketserver.StreamRequestHandler):
    def handle(self):
        with contextlib.suppress(ConnectionError):
            self.wfile.write(self.server.greeting)
            for line in self.rfile:
                if line.startswith(b"PING"):
                    self.wfile.write(b"PONG\r\n")


class LosingEachFirstFrame(socketserver.BaseRequestHandler):
    def handle(self):
        data, udp = self.request
        kind = Frame.decode(data).kind
        if kind in self.server.kinds:
            answer = Frame(
                Kind.CHALLENGE if kind == Kind.HELLO else Kind.READY, 1, 1, bytes(SECRET_BYTES)
            )
            for _ in range(2):
                udp.sendto(answer.encode(), self.client_address)
        self.server.kinds.append(kind)


@contextlib.contextmanager
def serving(server, **settings):
    vars(server).update(settings)
    with server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server.server_address
        finally:
            server.shutdown()


def greeting_with(greeting):
    return serving(socketserver.ThreadingTCPServer(("127.0.0.1", 0), Client), greeting=greeting)


def flow_after(address, seconds, keys, timeout_ms=20_000, transport="tcp"):
    """The load ends now, and has left the storm no time at all."""
    text = f"""
        version = 1
        variants.v = {{ broker = "subduct", transport = "{transport}" }}
        workloads.w = {{ kind = "flat_out", payload_bytes = 8, duration = "1s", {keys} }}
    """
    (run,) = parse_plan(tomllib.loads(text), text, "p").runs()
    with contextlib.ExitStack() as stack:
        storm, now_ns = Storm(stack, address, run), time.monotonic_ns()
        storm.begin(now_ns - seconds * 10**9, seconds * 10**9)
        storm.finish(now_ns, timeout_ms * MS, lambda: None)
        return storm.flow()


def test_a_connection_over_the_brokers_limit_is_lost():
    with greeting_with(b"INFO {}\r\n-ERR 'maximum connections exceeded'\r\n") as address:
        flow = flow_after(address, 1, "connect_rate = 2")
    assert (flow.sent, flow.received, flow.lost) == (2, 0, 2)


def test_a_connection_that_the_generator_never_opened_is_neither_sent_nor_lost():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        flow = flow_after(silent.getsockname(), 100, "connect_rate = 100_000", timeout_ms=5)
    assert flow.sent == flow.lost == sum(count for _, count in flow.lag) < 10_000
    assert flow.generator_bound


def test_a_lost_frame_of_the_handshake_is_sent_again():
    kinds = []
    frames = socketserver.UDPServer(("127.0.0.1", 0), LosingEachFirstFrame)
    with serving(frames, kinds=kinds) as (_, port):
        offer = {"publisher": 1, "secret": "00" * SECRET_BYTES}
        info = json.dumps({"subduct_datagram": {"port": port}, "subduct_session": offer})
        with greeting_with(b"INFO %b\r\n" % info.encode()) as address:
            flow = flow_after(address, 1, "connect_rate = 1", transport="datagram")
    assert (flow.sent, flow.received) == (1, 1)
    assert kinds.count(Kind.HELLO) >= 2 <= kinds.count(Kind.PROOF)


def test_a_storm_ends_though_the_broker_never_answers():
    text = """
        version = 1
        variants.v = { broker = "subduct", transport = "tcp" }
        workloads.w = { kind = "storm", connections = 7, duration = "1s", drain = "20ms" }
    """
    (run,) = parse_plan(tomllib.loads(text), text, "p").runs()
    with socket.create_server(("127.0.0.1", 0)) as silent, contextlib.ExitStack() as stack:
        load = StormLoad(stack, silent.getsockname(), run)
        load.phase(10 * MS, lambda: None)
    outcome = load.outcome()
    assert (outcome.sent, outcome.received, outcome.lost) == (7, 0, 7)
