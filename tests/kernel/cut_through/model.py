"""A model of how the programs and the workers share connections, as bpf/stream.h lays down.

Each CPU's program and each worker is a generator, which yields between its accesses to shared
memory, and a seeded scheduler interleaves them. An operation or a message has one sequence number.
"""

import collections
import random
from dataclasses import dataclass, field

RULES = (
    "a worker closes the input gate before it reads",
    "a worker closes the output gate before it writes",
    "a worker waits for a gate that is held",
    "a program takes the input gate",
    "a program takes the output gate",
    "a program serves only the next sequence number",
    "a worker skips what was served",
    "to close an output gate copies the ring",
    "a program needs room in the ring",
    "a program checks the fence under the gate",
    "a worker closes the output gate before an UNSUB",
    "a program waits for handoffs",
    "handoffs are posted before gates open",
    "a program asks for its streams to be watched",
    "a worker stops watching only with closed gates",
    "a segment that is passed up wakes a lazy reader",
    "a worker turns lazy by compare-and-swap",
)
OPEN, BUSY = "open", "busy"
PASSED_UP, SERVED, LAZY = "passed up", "served", "lazy"
CPUS, WORKERS, CLIENTS, OPERATIONS, RING = 3, 2, 3, 10, 2


@dataclass(eq=False)
class Connection:
    number: int
    script: list
    worker: "Worker"
    # Shared with the programs.
    gates: dict = field(default_factory=lambda: {"input": OPEN, "output": OPEN})
    reading: str = PASSED_UP
    is_watched: bool = False
    ring: list = field(default_factory=lambda: [None] * RING)
    next_received: int = 0
    next_sent: int = 0
    served: int = 0
    early: int = 0
    copied: int = 0
    # The socket's.
    arrived: set = field(default_factory=set)
    is_lazy: bool = False
    # The worker's.
    read: int = 0
    skipped: int = 0
    seen: tuple = (0, 0)
    early_at_unsub: int | None = None  # which monitoring and an UNSUB count take as final
    output: list = field(default_factory=list)
    # What the client has had early, by sequence number.
    heard: dict = field(default_factory=dict)


@dataclass(eq=False)
class Worker:
    handoffs: int = 0
    mail: list = field(default_factory=list)
    outbox: list = field(default_factory=list)
    wakeups: list = field(default_factory=list)
    watched: list = field(default_factory=list)
    is_due: bool = False


class Model:
    def __init__(self, seed, without=None):
        self._random, self._without = random.Random(seed), without
        self._is_orderly = seed % 2  # Then no segment is repeated or overtakes another.
        self._workers = [Worker() for _ in range(WORKERS)]
        self._connections = [
            Connection(number, self._script(number), self._workers[number % WORKERS])
            for number in range(CLIENTS)
        ]
        self._subscribed, self._changes = set(range(CLIENTS)), 0
        self._queues = [collections.deque() for _ in range(CPUS)]
        self.served = 0

    def _has(self, rule):
        assert rule in RULES
        return rule != self._without

    def _script(self, number):
        script = self._random.choices(["PUB", "PING"], [4, 1], k=OPERATIONS)
        if number == 0:
            at = self._random.randrange(OPERATIONS)
            script[at:at] = "UNSUB", "PING"
        return script

    def run(self):
        """Raises AssertionError if a client could tell the difference."""
        actors = [*map(self._cpu, range(CPUS)), *map(self._worker, self._workers)]
        unsent = [collections.deque(range(len(each.script))) for each in self._connections]
        idle, haste = set(), self._random.choice([0.02, 0.1, 0.5])
        while any(unsent) or len(idle) < len(actors) or self._has_timers():
            if len(idle) == len(actors) or self._random.random() < haste / 8:
                if len(idle) == len(actors):
                    self._check_nothing_waits()
                self._stir(unsent)
                idle.clear()
            actor = self._random.choice([each for each in actors if each not in idle])
            for _ in range(self._random.choice([1, 1, 2, 8, 40])):
                if next(actor) == "idle":
                    idle.add(actor)
                    break
                idle.clear()
        for connection in self._connections:
            self._check(connection)
        return self

    def _has_timers(self):
        return any(worker.watched for worker in self._workers)

    def _stir(self, unsent):
        """Time passes, or a client sends a few segments."""
        number = self._random.randrange(CLIENTS)
        if self._random.random() < 0.3 or not any(unsent):
            self._random.choice(self._workers).is_due = True
        for _ in range(min(len(unsent[number]), self._random.choice([1, 1, 3]))):
            segment = self._connections[number], unsent[number].popleft()
            if self._is_orderly:
                self._queues[number % CPUS].append(segment)
            else:
                for queue in self._random.choices(self._queues, k=self._random.choice([1, 1, 2])):
                    queue.append(segment)

    def _check_nothing_waits(self):
        for each in self._connections if self._is_orderly else ():
            unread = len(each.arrived) - each.read
            assert unread <= each.served - each.skipped, "an operation waits for a timer"

    def _check(self, connection):
        output, script = connection.output, connection.script
        assert all(output[seq : seq + 1] == [item] for seq, item in connection.heard.items())
        pings = [seq for seq, operation in enumerate(script) if operation == "PING"]
        assert [seq for source, seq in output if source == "PONG"] == pings
        last = script.index("UNSUB") if "UNSUB" in script else len(script)
        for publisher in self._connections:
            sent = [seq for seq, operation in enumerate(publisher.script) if operation == "PUB"]
            got = [seq for source, seq in output if source == publisher.number]
            assert got == (sent if "UNSUB" not in script else sent[: len(got)])
        own = [seq for source, seq in output if source in ("PONG", connection.number)]
        assert own == [seq for seq in range(len(script)) if seq < last or seq in pings]
        if "UNSUB" in script:
            assert connection.early == connection.early_at_unsub
            assert all(source == "PONG" for source, _ in output[output.index(("PONG", last + 1)) :])

    # The programs.

    def _cpu(self, cpu):
        while True:
            while not self._queues[cpu]:
                yield "idle"
            publisher, seq = self._queues[cpu].popleft()
            held = []
            is_served = yield from self._serve(cpu, publisher, seq, held)
            for connection, gate in reversed(held):
                yield
                if connection.gates[gate] == cpu:
                    connection.gates[gate] = OPEN
            yield
            if not is_served:
                was, publisher.reading = publisher.reading, PASSED_UP
                yield
                if was == LAZY and self._has("a segment that is passed up wakes a lazy reader"):
                    publisher.worker.wakeups.append(publisher)
            yield
            publisher.arrived.add(seq)
            yield

    def _take(self, cpu, connection, gate, held):
        if not self._has(f"a program takes the {gate} gate"):
            return True
        if connection.gates[gate] == OPEN:
            connection.gates[gate] = cpu
            held.append((connection, gate))
        return connection.gates[gate] == cpu

    def _serve(self, cpu, publisher, seq, held):
        if publisher.script[seq] != "PUB" or not self._take(cpu, publisher, "input", held):
            return False
        yield
        is_next = seq == publisher.next_received
        if not is_next and self._has("a program serves only the next sequence number"):
            return False
        changes, message = self._changes, (publisher.number, seq)
        subscribers = [self._connections[number] for number in sorted(self._subscribed)]
        for each in subscribers:
            yield
            if not (yield from self._reserve(cpu, each, changes, held)):
                return False
            each.ring[each.early % RING] = message
        yield
        publisher.next_received += 1
        publisher.served += 1
        self.served += 1
        yield
        if publisher.reading == PASSED_UP:
            publisher.reading = SERVED
        for each in subscribers:
            yield
            at, each.next_sent, each.early = each.next_sent, each.next_sent + 1, each.early + 1
            yield
            assert each.heard.setdefault(at, message) == message
            yield from self._watch(each)
        yield from self._watch(publisher)
        return True

    def _reserve(self, cpu, subscriber, changes, held):
        if not self._take(cpu, subscriber, "output", held):
            return False
        yield
        if changes != self._changes and self._has("a program checks the fence under the gate"):
            return False
        yield
        if subscriber.worker.handoffs and self._has("a program waits for handoffs"):
            return False
        yield
        has_room = subscriber.early - subscriber.copied < RING
        return has_room or not self._has("a program needs room in the ring")

    def _watch(self, connection):
        if not connection.is_watched and self._has("a program asks for its streams to be watched"):
            connection.worker.wakeups.append(connection)
            yield
            connection.is_watched = True

    # The workers.

    def _worker(self, worker):
        own = [each for each in self._connections if each.worker is worker]
        while True:
            readable = [each for each in own if each.read in each.arrived and not each.is_lazy]
            if not (readable or worker.mail or worker.wakeups or worker.is_due):
                yield "idle"
                continue
            yield from self._receive_handoffs(worker)
            for connection in readable:
                yield from self._read(worker, connection)
            yield from self._catch_up(worker)
            ending = [self._post_handoffs(worker), self._open_gates(own)]
            for step in ending[:: 1 if self._has("handoffs are posted before gates open") else -1]:
                yield from step

    def _close(self, connection, gate):
        yield
        while connection.gates[gate] not in (OPEN, BUSY):
            if not self._has("a worker waits for a gate that is held"):
                break
            yield
        connection.gates[gate] = BUSY
        if gate == "output" and self._has("to close an output gate copies the ring"):
            yield from self._copy(connection)

    def _copy(self, connection):
        end = connection.early
        yield
        connection.output += [connection.ring[at % RING] for at in range(connection.copied, end)]
        yield
        connection.copied = end

    def _write(self, connection, item):
        if self._has("a worker closes the output gate before it writes"):
            yield from self._close(connection, "output")
        connection.output.append(item)

    def _read(self, worker, connection):
        start = connection.read
        while connection.read in connection.arrived:
            connection.read += 1
        size = connection.read - start
        yield
        has_more = connection.served - connection.skipped < size
        if has_more and self._has("a worker closes the input gate before it reads"):
            yield from self._close(connection, "input")
        skipped = min(connection.served - connection.skipped, size)
        connection.skipped += skipped
        start += skipped * self._has("a worker skips what was served")
        for seq in range(start, connection.read):
            yield from self._receive_handoffs(worker)
            yield from self._perform(worker, connection, seq)

    def _perform(self, worker, connection, seq):
        if connection.script[seq] == "PING":
            yield from self._write(connection, ("PONG", seq))
        elif connection.script[seq] == "UNSUB":
            if self._has("a worker closes the output gate before an UNSUB"):
                yield from self._close(connection, "output")
            self._changes += 1
            self._subscribed.remove(connection.number)
            connection.early_at_unsub = connection.early
        else:
            for each in [self._connections[number] for number in sorted(self._subscribed)]:
                if each.worker is worker:
                    yield from self._write(each, (connection.number, seq))
                else:
                    worker.outbox.append((each, (connection.number, seq)))

    def _post_handoffs(self, worker):
        if worker.outbox:
            peer = worker.outbox[0][0].worker
            yield
            peer.handoffs += 1
            yield
            peer.mail.append(worker.outbox)
            worker.outbox = []

    def _receive_handoffs(self, worker):
        while worker.mail:
            for connection, message in worker.mail.pop(0):
                if connection.number in self._subscribed:
                    yield from self._write(connection, message)
            yield
            worker.handoffs -= 1

    def _open_gates(self, connections):
        for each in connections:
            yield
            if each.gates["output"] == BUSY:
                each.next_sent, each.gates["output"] = len(each.output), OPEN
            yield
            if each.gates["input"] == BUSY:
                each.next_received = each.read + each.served - each.skipped
                each.gates["input"] = OPEN

    def _catch_up(self, worker):
        while worker.wakeups:
            connection = worker.wakeups.pop(0)
            if connection not in worker.watched:
                worker.watched.append(connection)
            yield
            connection.is_lazy &= connection.reading == LAZY
        if worker.is_due:
            worker.is_due = False
            for connection in list(worker.watched):
                yield from self._review(worker, connection)

    def _review(self, worker, connection):
        yield from self._copy(connection)
        before, connection.seen = connection.seen, (connection.served, connection.copied)
        has_published = connection.seen[0] != before[0]
        yield
        if has_published and not connection.is_lazy:
            is_careful = self._has("a worker turns lazy by compare-and-swap")
            if connection.reading == SERVED or not is_careful:
                connection.reading = LAZY
                yield
                connection.is_lazy = True
        elif connection.is_lazy and not has_published:
            connection.reading = SERVED if connection.reading == LAZY else connection.reading
            connection.is_lazy = False
        if connection.seen == before:
            if self._has("a worker stops watching only with closed gates"):
                yield from self._close(connection, "input")
                yield from self._close(connection, "output")
            yield
            connection.is_watched = False
            worker.watched.remove(connection)
