"""Real endpoints around the real core, on a simulated clock and a network that misbehaves."""

import collections
import heapq
import itertools
import random
import re

from harness.simulation import SECRET, STEP_MS, UNLIMITED, Client
from subduct import frame
from subduct.client.datagram.counts import LossCounter
from subduct.client.datagram.endpoint import Endpoint
from subduct.client.datagram.session import Session
from subduct.client.protocol.dispatch import DispatchTable
from subduct.client.protocol.parser import Parser
from subduct.client.protocol.pending import PendingQueue

RELIABLE = sum(frame.FEATURES.values())
NUMBERED = re.compile(rb"(\d+) (\d+) ")


class Application(Endpoint):
    """A client that publishes what it is told to as fast as its window allows, and reads all."""

    def __init__(self, network, features):
        self.network, self.end = network, network.connect_stock()
        self.end.open_session(features, token := 1000 + self.end.id)
        self.table = DispatchTable(None, None)
        session = Session(0, self.end.id, SECRET, frame.MAX_BYTES, features, token)
        super().__init__(session, self.table, lambda: 0)
        self.parser = Parser(lambda event: None)
        self.parser.table = self.table
        self.parser.on_frame = lambda data: self.receive_frames([data], network.now_ns)
        self.backlog, self.published = collections.deque(), collections.defaultdict(list)
        self.queues, self.socket, self.socket_frames = [], [], UNLIMITED
        self.is_paused, self.reads_per_step = False, UNLIMITED
        self.heard = collections.defaultdict(lambda: collections.defaultdict(list))
        """By subscription, and then by publisher and subject: the messages' numbers."""

    def subscribe(self, subject, queue=b""):
        pending = PendingQueue(subject.decode())
        pending.is_member, pending.counter = bool(queue), None if queue else LossCounter()
        self.queues.append(pending)
        self.table.add(len(self.queues), pending)
        self.end.unread += b"SUB %b %b %d\r\n" % (subject, queue, len(self.queues))
        self.network.run(3 * STEP_MS)
        return pending

    def send(self, subject, frames=1, per_frame=1, size=16):
        self.backlog += [(subject, per_frame, size)] * frames

    def send_datagram(self, data):
        self.network.carry(self.end.id, data, is_upward=True)

    def on_control_frame(self, kind, sequence):
        pass

    def on_progress(self):
        pass

    def step(self, now_ns):
        arrived, self.socket = self.socket, []
        self.receive_frames(arrived, now_ns)
        self.parser.feed(bytes(self.end.heard))
        self.end.heard.clear()
        if self.due_ns <= now_ns:
            self.tick(now_ns)
        while self.backlog and self.has_room:
            subject, count, size = self.backlog.popleft()
            payloads = [self.end.payload(subject, size) for _ in range(count)]
            self.published[subject] += [int(each.split()[1]) for each in payloads]
            self.publish(subject, payloads, now_ns)
        for pending in self.queues:
            for message in pending.take_many(self.reads_per_step):
                if found := NUMBERED.match(message.data):
                    key = message.subject.encode(errors="surrogateescape"), int(found[1])
                    self.heard[pending][key].append(int(found[2]))


class Network:
    def __init__(self, cluster, seed=0):
        self.cluster, self.random = cluster, random.Random(seed)
        self.loss = self.duplication = self.reordering = 0
        self.loses = lambda client, data, is_upward: False
        self.applications, self.carried = {}, []
        self._under_way, self._order = [], itertools.count()
        self._ids = itertools.count(1)

    @property
    def now_ns(self):
        return (self.cluster.now_ms + 1) * 10**6  # as the workers' clocks

    def connect(self, features=RELIABLE):
        application = Application(self, features)
        self.applications[application.end.id] = application
        self.step()
        return application

    def connect_stock(self, first=b"", pace=UNLIMITED):
        client = Client(self.cluster.nodes[0], next(self._ids), pace)
        client.unread += first
        self.run(2 * STEP_MS)
        return client

    def disconnect(self, application):
        del self.applications[application.end.id]
        application.end.worker.hang_up(application.end.id)

    def carry(self, client, data, *, is_upward):
        chance = self.random.random
        self.carried.append((client, frame.Frame.decode(data), is_upward))
        if chance() < self.loss or self.loses(*self.carried[-1]):
            return
        for _ in range(1 + (chance() < self.duplication)):
            delay_ms = self.random.randrange(1, 12) if chance() < self.reordering else 0
            packet = self.cluster.now_ms + delay_ms, next(self._order), client, data, is_upward
            heapq.heappush(self._under_way, packet)

    def _arrive(self):
        while self._under_way and self._under_way[0][0] <= self.cluster.now_ms:
            _, _, client, data, is_upward = heapq.heappop(self._under_way)
            if is_upward:
                worker = self.cluster.nodes[0].ends[client].worker
                worker.receive_frame(client.to_bytes(16, "little"), data)
            elif (to := self.applications.get(client)) and len(to.socket) < to.socket_frames:
                to.socket.append(data)

    def step(self):
        self._arrive()
        self.cluster.step()
        for end in self.cluster.nodes[0].ends.values():
            if isinstance(end, Client):
                frames, end.frames = end.frames, []
                for data in frames:
                    self.carry(end.id, data, is_upward=False)
        self._arrive()
        for application in self.applications.values():
            if not application.is_paused:
                application.step(self.now_ns)

    def run(self, duration_ms):
        for _ in range(duration_ms // STEP_MS):
            self.step()

    def run_until(self, condition, timeout_ms=60_000):
        """Returns the time that it took."""
        began_ms = self.cluster.now_ms
        while not condition():
            assert self.cluster.now_ms - began_ms < timeout_ms, "it did not happen in time"
            self.step()
        return self.cluster.now_ms - began_ms

    def settle(self):
        everyone = self.applications.values()
        self.run_until(lambda: not any(each.backlog or len(each.history) for each in everyone))
        self.run(40)
