"""Replays turns to one broker, and records its answers without what NATS leaves open."""

import contextlib
import itertools
import re
import socket
import time
from typing import NamedTuple

from harness.wire import Wire

CLOSED = "closed"
NO_RESPONDERS = b"NATS/1.0 503\r\n\r\n\r\n"
# nats-server says this twice of a PUB that it gets in more than one read, so a run counts as one.
INVALID_SUBJECT = b"-ERR 'Invalid Publish Subject'\r\n"
# nats-server passes on a size as the publisher wrote it.
LEADING_ZEROS = re.compile(rb"\b0+(?=\d+( \d+)?\r)")
GAP_S = 0.0002  # Lets the broker read each piece by itself. No answer depends on it.


class Delivery(NamedTuple):
    sid: bytes
    line: bytes
    body: bytes

    @property
    def words(self):
        return self.line.split(b" ")

    def message(self):
        """The same for each subscriber, whether or not it takes headers."""
        verb, subject, _, *rest = self.words
        if verb == b"MSG":
            return subject, rest[:-1], self.body
        return subject, rest[:-2], self.body[int(rest[-2]) :]


def read_answer(wire):
    try:
        line = wire.reader.readline()
        if not line.startswith((b"MSG ", b"HMSG ")):
            return line or CLOSED
        body = wire.reader.read(int(line.split()[-1]) + 2)
    except ConnectionResetError:
        return CLOSED
    verb, subject, sid, rest = line.split(b" ", 3)
    rest = LEADING_ZEROS.sub(b"", rest)
    # The notice goes to any one of the client's subscriptions that match.
    return Delivery(
        b"?" if body == NO_RESPONDERS else sid, b" ".join([verb, subject, b"SID", rest]), body
    )


def in_one_order(answers):
    """One message reaches a client's subscriptions in any order."""
    runs = itertools.groupby(answers, lambda each: each[1:] if type(each) is Delivery else each)
    return [
        each for key, run in runs for each in ([key] if key == INVALID_SUBJECT else sorted(run))
    ]


class Replayer:
    def __init__(self, daemon):
        self.daemon, self.wires, self.gone = daemon, {}, set()

    def play(self, turn):
        """What each connection heard, and under "queues" what any member of a shared queue did."""
        if turn.connection in self.gone:
            return {}
        if turn.connection not in self.wires:
            self.wires[turn.connection] = Wire(self.daemon, greet=False)
        heard = {
            turn.connection: self._exchange(turn.connection, turn.pieces, turn.pings, turn.hangs_up)
        }
        for other in sorted(self.wires.keys() - {turn.connection}):
            heard[other] = self._exchange(other, [b"PING\r\n"], 1, False)
        pooled = []
        for connection, answers in heard.items():
            shared = [each for each in answers if type(each) is Delivery and b"/" in each.sid]
            pooled += [(each.sid.partition(b"/")[0], *each.message()) for each in shared]
            heard[connection] = in_one_order(each for each in answers if each not in shared)
        return heard | {"queues": sorted(pooled)}

    def _exchange(self, connection, pieces, pings, hangs_up):
        wire, answers = self.wires[connection], []
        with contextlib.suppress(OSError):  # An early piece may have closed the connection.
            for index, piece in enumerate(pieces):
                if index:
                    time.sleep(GAP_S)
                wire.send(piece)
            if hangs_up:
                wire.sock.shutdown(socket.SHUT_WR)
        while CLOSED not in answers[-1:] and (hangs_up or pings):
            if (answer := read_answer(wire)) != b"PING\r\n":
                answers.append(answer)
                pings -= answer == b"PONG\r\n"
        if hangs_up:  # nats-server says it even if no whole payload follows.
            answers = [each for each in answers if each != INVALID_SUBJECT]
        if answers[-1] == CLOSED:
            self.gone.add(connection)
            self.wires.pop(connection).close()
        return answers

    def close(self):
        """Waits for the broker's side too, so that no subscription meets the next conversation."""
        for connection in list(self.wires):
            self._exchange(connection, [], 0, True)
