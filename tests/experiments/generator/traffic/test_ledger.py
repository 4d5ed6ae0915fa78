"""Mixed traffic against a server that keeps what it is sent, and misbehaves on purpose."""

import collections
import contextlib
import dataclasses
import math
import socketserver
import threading
import tomllib

import pytest

from subduct_experiments.errors import RunError
from subduct_experiments.generator.pacing.load import Load
from subduct_experiments.generator.traffic.connect import mixed_clients
from subduct_experiments.plan.reader import parse_plan

MS = 10**6


@dataclasses.dataclass(frozen=True)
class Sent:
    subject: bytes
    reply: bytes
    header: bytes
    payload: bytes
    publisher: object
    sid: int = 0
    subscriber: object = None

    @property
    def number(self):
        return int.from_bytes(self.payload[:6], "little")

    def encode(self):
        sizes = [len(self.header)] * bool(self.header) + [len(self.header + self.payload)]
        words = [self.subject, b"%d" % self.sid, self.reply, *(b"%d" % size for size in sizes)]
        line = b"H" * bool(self.header) + b"MSG " + b" ".join(filter(None, words))
        return line + b"\r\n" + self.header + self.payload + b"\r\n"


def matches(pattern, subject):
    wanted, tokens = pattern.split(b"."), subject.split(b".")
    if wanted[-1] == b">":
        wanted = wanted[:-1] + [b"*"] * max(1, len(tokens) - len(wanted) + 1)
    return len(wanted) == len(tokens) and all(map(lambda w, t: w in (b"*", t), wanted, tokens))


class Handler(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        self.wfile.write(b"INFO {}\r\n")
        with contextlib.suppress(ConnectionError):
            for line in self.rfile:
                match line.split():
                    case [b"PING"]:
                        self.write(b"PING\r\nPONG\r\nINFO {}\r\nPING\r\n")
                    case [b"PONG"]:
                        self.server.pongs[self] += 1
                    case [b"SUB", pattern, sid]:
                        self.server.subscriptions.append((pattern, int(sid), self))
                    case [b"PUB", subject, *reply, size]:
                        self.route(subject, b"".join(reply), 0, int(size))
                    case [b"HPUB", subject, *reply, header_size, size]:
                        self.route(subject, b"".join(reply), int(header_size), int(size))

    def route(self, subject, reply, header_size, size):
        body = self.rfile.read(size + 2)
        sent = Sent(subject, reply, body[:header_size], body[header_size:size], self)
        self.server.sent.append(sent)
        for pattern, sid, subscriber in self.server.subscriptions:
            if matches(pattern, subject) or self.server.ignores_subjects:
                for each in self.server.fault(
                    dataclasses.replace(sent, sid=sid, subscriber=subscriber)
                ):
                    each.subscriber.write(each.encode())

    def write(self, data):
        with self.server.lock:
            for at in range(0, len(data), self.server.piece_bytes):
                self.wfile.write(data[at : at + self.server.piece_bytes])


def run_of(keys, repeat=0, pace='kind = "fixed_rate"\nrate = 4000'):
    text = f"""
        version = 1
        variants.v.broker = "nats-server"
        [workloads.w]
        {pace}
        duration = "50ms"
        {"" if "payload_mix" in keys else "payload_bytes = 16"}
        {"" if "drain" in keys else 'drain = "20s"'}
        {keys}
    """
    (run,) = parse_plan(tomllib.loads(text), text, "p").runs()
    return dataclasses.replace(run, repeat=repeat)


def measure(run, fault=lambda each: [each], duration_ms=50, **settings):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.fault, server.subscriptions, server.sent = fault, [], []
        server.lock, server.pongs = threading.Lock(), collections.Counter()
        vars(server).update({"piece_bytes": 1 << 20, "ignores_subjects": False} | settings)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            with mixed_clients(server.server_address, run) as clients:
                load = Load(clients, run.workload, shares_cpu=True, seed=run.seed)
                load.phase(duration_ms * MS, lambda: None)
                return load.outcome(), server
        finally:
            server.shutdown()


@pytest.mark.parametrize("piece_bytes", [3, 1 << 20])
def test_deliveries_are_read_however_the_stream_is_cut_and_pings_are_answered(piece_bytes):
    run = run_of('fanout = 2\nheader_bytes = 40\nreplies = "answered"')
    outcome, server = measure(run, piece_bytes=piece_bytes)
    assert (outcome.sent, outcome.received, outcome.lost, outcome.duplicated) == (200, 400, 0, 0)
    assert sum(count for _, count in outcome.latency) == 400
    assert list(server.pongs.values()) == [4, 4, 4]
    requests = [each for each in server.sent if each.reply]
    assert len({each.reply for each in requests}) == len(requests) == 200
    assert {each.header for each in requests} == {b"NATS/1.0\r\nK: " + b"v" * 23 + b"\r\n\r\n"}


def test_loss_duplicates_and_reordering_are_counted_exactly():
    held = {}

    def fault(each):
        if each.number % 10 == 3:
            held[each.sid] = each
            return []
        copies = {1: 0, 2: 2}.get(each.number % 10, 1)
        return [each] * copies + ([held.pop(each.sid)] if each.sid in held else [])

    outcome, _ = measure(run_of('fanout = 3\nprefixes = 1\ndrain = "1s"'), fault)
    assert (outcome.lost, outcome.duplicated, outcome.reordered) == (60, 60, 60)
    assert outcome.received == 540


def test_a_request_is_lost_with_either_leg_and_is_answered_once():
    def fault(each):
        step = each.number % 10
        return [each] * ({1: 0, 2: 2}.get(step, 1) if each.reply else {3: 0, 4: 2}.get(step, 1))

    outcome, _ = measure(run_of('replies = "answered"\ndrain = "1s"'), fault)
    assert (outcome.received, outcome.lost, outcome.duplicated) == (160, 40, 40)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda each: {"subject": each.subject[:-1] + b"9"}, "payload of another subject"),
        (lambda each: {"sid": each.sid + 1}, "does not match"),
        (lambda each: {"subscriber": each.publisher}, "does not match"),
        (lambda each: {"payload": each.payload + b"x"}, "wrong size"),
        (lambda each: {"payload": b"x"}, "not ours"),
        (lambda each: {"payload": b"\xff" * 16}, "never published"),
        (lambda each: {"reply": b""}, "wrong reply subject"),
        (lambda each: {"header": b""}, "wrong header"),
        (lambda each: {"header": each.header.replace(b"v", b"w")}, "wrong header"),
        (lambda each: {"subject": b"too many words in it"}, "the broker sent 'HMSG too many"),
    ],
)
def test_a_wrong_delivery_fails_the_run(change, complaint):
    def fault(each):
        return [dataclasses.replace(each, **change(each)) if each.number == 7 else each]

    with pytest.raises(RunError, match=complaint):
        measure(run_of('prefixes = 2\nheader_bytes = 30\nreplies = "unanswered"'), fault)


def test_an_answer_to_the_wrong_inbox_fails_the_run():
    def fault(each):
        return [each if each.reply else dataclasses.replace(each, subject=each.subject + b"0")]

    with pytest.raises(RunError, match="not the answer to its request"):
        measure(run_of('replies = "answered"'), fault)


def test_an_unwanted_message_that_is_delivered_fails_the_run():
    with pytest.raises(RunError, match=r"bench\.nil\.0000000.* does not match"):
        measure(run_of('unwanted = "50%"'), ignores_subjects=True)


def is_near(count, total, share):
    return abs(count - total * share) < 4.5 * math.sqrt(total * share * (1 - share))


@pytest.mark.parametrize(
    ("keys", "skew"),
    [
        ('popularity = "uniform"', 0),
        ('popularity = "zipf"', 1),
        ('popularity = "zipf"\nskew = 2', 2),
    ],
)
def test_subjects_sizes_and_unwanted_messages_have_their_shares(keys, skew):
    mix = 'payload_mix = { 8 = "70%", 100 = "30%", 200 = 0 }'
    outcome, server = measure(
        run_of(f"subjects = 10\nunwanted = 0.25\n{mix}\n{keys}"), duration_ms=750
    )
    sent, weights = server.sent, [1 / rank**skew for rank in range(1, 11)]
    subjects = collections.Counter(int(each.subject[-7:]) for each in sent)
    assert sorted(subjects) == list(range(10))
    assert all(is_near(subjects[n], 3000, weights[n] / sum(weights)) for n in range(10))
    sizes = collections.Counter(len(each.payload) for each in sent)
    assert sizes.keys() == {8, 100} and is_near(sizes[8], 3000, 0.7)
    assert is_near(outcome.unwanted_sent, 3000, 0.25)
    assert sum(b".nil." not in each.subject for each in sent) == outcome.received
    assert outcome.received == 3000 - outcome.unwanted_sent


def test_each_client_of_a_mesh_publishes_to_every_other_and_never_to_itself():
    pairs = set()

    def note(each):
        pairs.add((each.publisher, each.subscriber))
        return [each]

    measure(run_of("mesh = 5"), note)
    assert len(pairs) == 20
    assert all(publisher != subscriber for publisher, subscriber in pairs)


def test_the_time_to_write_a_burst_for_many_publishers_counts_as_lag():
    outcome, _ = measure(run_of("prefixes = 1\npublishers = 150\nburst = 200"))
    assert outcome.received == 200
    assert len(outcome.lag) > 1


def test_a_probe_for_a_lost_message_goes_on_to_one_that_is_wanted():
    keys = 'unwanted = "99%"\nwindow = 4\nmessages = 1000\ndrain = "1ms"'
    run = run_of(keys, pace='kind = "flat_out"')
    outcome, _ = measure(run, lambda each: [], duration_ms=10_000)
    assert outcome.sent == 1000  # At one probe every 20 ms, these would take twice as long.
    assert outcome.lost == 1000 - outcome.unwanted_sent > 0


def test_the_traffic_is_the_same_for_each_variant_and_differs_between_repeats():
    def subjects(repeat):
        _, server = measure(run_of('subjects = 1000\npopularity = "uniform"', repeat))
        return [each.subject for each in server.sent]

    assert subjects(0) == subjects(0) != subjects(1)
