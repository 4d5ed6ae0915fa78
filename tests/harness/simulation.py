"""Nodes of compiled workers under a simulated clock, with clients that read at a chosen pace."""

import collections
import itertools
import re

from subduct import frame
from subduct.core import events
from subduct.core.policy import Extensions, Options
from subduct.core.router.router import Router
from subduct.core.testing.replay import SteppedWorker
from subduct.core.tuning import Tuning

NO_SOCKET = -1
STEP_MS = 2
READ_BYTES = 64 << 10
ROUTE_SOCKET_BYTES = 256 << 10
UNLIMITED = 1 << 50
SECRET = b"twelve bytes"
SLOW_CONSUMER = b"-ERR 'Slow Consumer'\r\n"
MSG = re.compile(rb"MSG (\S+) \S+ (\d+)\r\n(\d+) (\d+) ")


class End:
    """One connection of a node. `unread` is what its worker has yet to read."""

    def __init__(self, node, client_id):
        self.node, self.id = node, client_id
        self.worker = node.workers[client_id % len(node.workers)]
        self.unread, self.ending = bytearray(), None
        node.ends[client_id] = self

    def feed(self):
        if self.unread and self.worker.is_reading(self.id):
            self.worker.receive(self.id, bytes(self.unread[:READ_BYTES]), b"", b"")
            del self.unread[:READ_BYTES]


class Client(End):
    def __init__(self, node, client_id, pace):
        """`pace` is in bytes a second."""
        super().__init__(node, client_id)
        self.pace, self.heard, self.frames = pace, bytearray(), []
        self.published = collections.Counter()
        self.worker.adopt(self.id, NO_SOCKET, b"")
        options = Options(verbose=False, pedantic=False)
        self.worker.admit(self.id, options, b"", None, Extensions(slow_consumer_error=True))

    def room(self):
        return self.pace * STEP_MS // 1000

    def take(self, text):
        self.heard += text

    def payload(self, subject, size):
        """It begins with the client's id, and a number that counts for each subject."""
        self.published[subject] += 1
        return (b"%d %d " % (self.id, self.published[subject])).ljust(size, b".")

    def publish(self, subject, size, count=1):
        for _ in range(count):
            self.unread += b"PUB %b %d\r\n%b\r\n" % (subject, size, self.payload(subject, size))

    def open_session(self, features=0, token=0):
        self.worker.open_session(self.id, SECRET, False, b"", features, token)
        self.worker.bind_session(self.id, self.id.to_bytes(16, "little"), b"", frame.MAX_BYTES)
        return self

    def send_frame(self, subject, size):
        payloads = [self.payload(subject, size)]
        data = frame.Frame(frame.Kind.PUB, 0, self.id, SECRET, subject, b"", payloads).encode()
        self.worker.receive_frame(self.id.to_bytes(16, "little"), data)

    def numbers(self):
        """Of the messages that it has read, by subject and publisher. Each must be whole."""
        found, at = collections.defaultdict(list), 0
        while at < len(self.heard):
            if message := MSG.match(self.heard, at):
                at = message.start(3) + int(message[2]) + 2
                assert self.heard[at - 3 : at] == b".\r\n"
                found[message[1], int(message[3])].append(int(message[4]))
            else:
                start, at = at, self.heard.index(b"\n", at) + 1
                assert self.heard[start:at] in (b"PING\r\n", b"PONG\r\n", SLOW_CONSUMER)
        return found


class RouteEnd(End):
    def __init__(self, node, client_id):
        super().__init__(node, client_id)
        self.far_end = None
        self.worker.adopt_route(self.id, NO_SOCKET, True)

    def room(self):
        return ROUTE_SOCKET_BYTES - len(self.far_end.unread)

    def take(self, text):
        self.far_end.unread += text


class Node:
    def __init__(self, limits, workers, seed):
        self.router, self.ends, self.is_frozen = Router(clustered=True), {}, False
        self.workers = [
            SteppedWorker(self.router, NO_SOCKET, limits, Tuning()) for _ in range(workers)
        ]
        for worker in self.workers:
            worker.join_pool(self.workers)
            worker.random_state = seed
        self.peak_output_bytes, self.traced = 0, []

    def total(self, name):
        return sum((each.counters | each.drops)[name] for each in self.workers)

    def step(self, elapsed_ms):
        for worker in self.workers:
            own = [end for end in self.ends.values() if end.worker is worker]
            for end in own:
                end.feed()
            in_use = sum(each.output_bytes for each in self.workers)
            self.peak_output_bytes = max(self.peak_output_bytes, in_use)
            worker.turn(elapsed_ms, {end.id: end.room() for end in own})
            for client_id, text in worker.sent:
                self.ends[client_id].take(text)
            for address, data in worker.frames:
                self.ends[int.from_bytes(address, "little")].frames.append(data)
            worker.sent.clear()
            worker.frames.clear()
        for event in self.router.take_client_events():
            if type(event) is events.Closed:
                self.ends[event.client].ending = event.reason
            elif type(event) is events.Traced:
                self.traced.append(event.operation)

    def stop(self):
        for worker in self.workers:
            worker.stop()
        for worker in self.workers * 2:
            worker.turn(0, {})
        assert not sum(each.output_bytes for each in self.workers), "output is still counted"


class Cluster:
    def __init__(self, limits, workers=(1,), seed=0):
        """`workers` has their number for each node."""
        self.nodes = [Node(limits, count, seed) for count in workers]
        self.now_ms, self.routes, self._ids = 0, [], itertools.count(1)
        for one, other in itertools.combinations(self.nodes, 2):
            near, far = RouteEnd(one, next(self._ids)), RouteEnd(other, next(self._ids))
            near.far_end, far.far_end = far, near
            self.routes += near, far

    def connect(self, first=b"", *, node=0, pace=UNLIMITED, client_id=None):
        """Returns once all nodes know of the subscriptions in `first`."""
        client = Client(self.nodes[node], client_id or next(self._ids), pace)
        client.unread += first
        self.run(5 * STEP_MS)
        return client

    def step(self):
        self.now_ms += STEP_MS
        for node in self.nodes:
            if not node.is_frozen:
                node.step(STEP_MS)

    def run(self, duration_ms):
        for _ in range(duration_ms // STEP_MS):
            self.step()

    def run_until(self, condition, timeout_ms=60_000):
        """Returns the time that it took."""
        began_ms = self.now_ms
        while not condition():
            assert self.now_ms - began_ms < timeout_ms, "it did not happen in time"
            self.step()
        return self.now_ms - began_ms

    def drain(self):
        """Lets every client read all that it is owed."""
        ends = [end for node in self.nodes for end in node.ends.values()]
        for end in ends:
            end.pace = UNLIMITED
        self.run_until(
            lambda: (
                not any(end.unread and end.ending is None for end in ends)
                and not any(sum(each.output_bytes for each in node.workers) for node in self.nodes)
            )
        )
        self.run(10 * STEP_MS)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for node in self.nodes:
            node.stop()
