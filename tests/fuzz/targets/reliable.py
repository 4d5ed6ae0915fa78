"""Reliable frames and acks, to the core and straight to a client, among honest clients.

An input is a list of steps between `~~`. A step is a letter and its bytes.
"""

import contextlib
import re
import struct

from client.datagram.lossy_network import Network
from harness.simulation import SECRET, Cluster
from subduct.client.protocol.operations import ProtocolError
from subduct.core.policy import Limits
from subduct.frame import Frame, Kind

PUBLISHER, READER, FORGER = 1, 2, 3
MAX_STEPS = 40


def frame(kind, flags, number, distance=0, only=0, sender=FORGER, key=SECRET):
    trailer = struct.pack("<Q6IH", number, distance, 0, 0, only, 1000 + sender, 0, 0)
    return Frame(kind, number, sender, key, b"x", b"", [b"A: b\r\n\r\nhi"], flags, trailer).encode()


def ack(kind, what, first=1, count=3, total=0, sender=FORGER):
    ranges = struct.pack("<IQHHII", 9, first, count, what, 1, total)
    return Frame(
        kind, (1000 + PUBLISHER) << 32 | PUBLISHER, sender, SECRET, payloads=[ranges]
    ).encode()


def message(flags, number, distance=0, sid=2):
    return frame(Kind.MSG, flags, number, distance, key=bytes(4) + sid.to_bytes(8, "little"))


PHRASES = [
    *(b"p", b"t", b"z", b"sMSG x 2 1\r\ny\r\n", b"sHMSG x 2 r 2 2\r\n\r\n\r\n"),
    *(b"u" + frame(Kind.PUB, flags, n, n - 1) for flags in (2, 3, 6, 34, 66) for n in (1, 2, 5000)),
    b"u" + frame(Kind.LAST_REPAIR, 6, 2, 1, 7),
    *(b"u" + ack(Kind.ACK, what) for what in (1, 2, 3, 4, 129)),
    *(b"a" + ack(Kind.ACKED, what, total=5, sender=0) for what in (3, 4, 5, 132)),
    b"a" + frame(Kind.RECEIPT, 6, 1),
    *(
        b"d" + message(flags, n, 1, sid)
        for flags in (1, 2, 7, 34, 66)
        for n in (1, 3)
        for sid in (2, 3)
    ),
]
SEEDS = [b"~~".join([b"p", b"z", b"p", *PHRASES[start::5], b"t", b"z"]) for start in range(5)]
WORDS = [b"~~" + each for each in PHRASES]
BETWEEN_PHRASES = re.compile(b"(?=~~)")


def generate(random):
    return random.choice(WORDS)


def check(data):
    with Cluster(Limits(), (2,)) as cluster:
        network = Network(cluster)
        publisher, reader, forger = (network.connect() for _ in range(3))
        honest = reader.subscribe(b"a")
        reader.subscribe(b"x")
        reader.subscribe(b"x", b"q")
        stock = network.connect_stock(b"SUB a 1\r\n")
        network.connect_stock(b"SUB x 1\r\n")
        for step in data.split(b"~~")[:MAX_STEPS]:
            what, body = step[:1], step[1:]
            if what == b"p":
                publisher.send(b"a", 3, 2)
            elif what == b"t":
                network.run(200)
            elif what == b"z":
                reader.is_paused = not reader.is_paused
            elif what == b"u":
                forger.end.worker.receive_frame(FORGER.to_bytes(16, "little"), body)
            elif what in (b"a", b"d"):
                (publisher if what == b"a" else reader).receive_frames([body], network.now_ns)
            elif what == b"s":
                with contextlib.suppress(ProtocolError):
                    forger.parser.feed(body)
                forger.parser = type(forger.parser)(lambda event: None)
            network.step()
        reader.is_paused = False
        network.run(100)
    downward = [each.encode() for _, each, is_upward in network.carried if not is_upward]
    assert not any(each[20:32] == SECRET for each in downward)
    if not re.search(b"(^|~~)[ad]", data):  # Only the broker's own address could forge those.
        wanted = {(b"a", PUBLISHER): publisher.published[b"a"]} if publisher.published else {}
        assert reader.heard[honest] == stock.numbers() == wanted
