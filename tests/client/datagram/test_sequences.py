"""Lost, duplicated and reordered messages."""

import random

import pytest

from harness.network import Host
from subduct.client import Counts, connect
from subduct.client.datagram import sequences
from subduct.client.datagram.counts import LossCounter
from subduct.client.datagram.sequences import WINDOW, SequenceTracker


class Receiver:
    def __init__(self):
        self.sequences, self.counter = SequenceTracker(), LossCounter()

    def frame(self, first, count=1, *, publisher=7, subject=b"a", now=0, text=b"%d"):
        payloads = [text % number for number in range(first, first + count)]
        numbered = 1, publisher, subject, first, count, hash(payloads[0])
        chosen = self.sequences.admit(*numbered, self.counter, now)
        return payloads if chosen is None else [payloads[index] for index in chosen]

    def rerouted(self, now=0):
        self.sequences.note_rerouted(1, b"a", self.counter, now)


@pytest.mark.parametrize(
    ("frames", "delivered", "counts"),
    [
        pytest.param([(1, 2), (3, 2)], 4, Counts(), id="in order"),
        pytest.param([(900, 2), (902, 1)], 3, Counts(), id="joined in mid-stream"),
        pytest.param([(1, 1), (5, 1)], 2, Counts(lost=3), id="gap"),
        pytest.param([(1, 1), (5, 1), (2, 2)], 4, Counts(1, 0, 2), id="late"),
        pytest.param([(1, 2), (3, 1), (1, 2)], 3, Counts(0, 2, 0), id="copy of the first"),
        pytest.param([(9, 1), (5, 2), (5, 2)], 3, Counts(2, 2, 2), id="older than the first"),
        pytest.param([(1, 2), (2, 3)], 4, Counts(0, 1, 0), id="overlap"),
        pytest.param([(1, 1), (WINDOW + 2, 1), (2, 1)], 2, Counts(WINDOW, 1, 0), id="too late"),
        pytest.param([(1, 1), (1 << 63, 1)], 2, Counts((1 << 63) - 2), id="huge gap"),
        pytest.param([(WINDOW + 9, 1), (1, 1), (2, 1)], 3, Counts(), id="restart, start unseen"),
    ],
)
def test_frames_are_counted_by_their_numbers(frames, delivered, counts):
    receiver = Receiver()
    assert sum(len(receiver.frame(*frame)) for frame in frames) == delivered
    assert receiver.counter.counts == counts


@pytest.mark.parametrize("seed", range(5))
def test_counts_agree_with_a_record_of_every_number(seed):
    chance, receiver = random.Random(seed), Receiver()
    frames = [(first, 4) for first in range(1, 4000, 4) for _ in range(chance.choice([0, 1, 1, 2]))]
    frames.sort(key=lambda frame: frame[0] + chance.randrange(60))
    seen, copies, late = set(), 0, 0
    for first, count in frames:
        fresh = [number for number in range(first, first + count) if number not in seen]
        copies += count - len(fresh)
        late += len(fresh) * (first < max(seen, default=0))
        seen.update(fresh)
        assert receiver.frame(first, count) == [b"%d" % number for number in fresh]
    assert receiver.counter.counts == Counts(max(seen) - min(seen) + 1 - len(seen), copies, late)


@pytest.mark.parametrize("restart", [{"text": b"new %d"}, {"now": sequences.RESTART_AFTER_S + 1}])
def test_a_count_that_starts_again_is_not_taken_for_copies(restart):
    receiver = Receiver()
    receiver.frame(1, 50)
    assert receiver.frame(1, **restart) and receiver.frame(3, **restart)
    assert receiver.counter.counts == Counts(lost=1)


def test_publishers_and_subjects_count_apart_but_the_broker_counts_across_subjects():
    receiver = Receiver()
    assert receiver.frame(1) and receiver.frame(1, publisher=8) and receiver.frame(1, subject=b"b")
    for number, subject in (2, b"a"), (3, b"b"), (4, b"a"):
        receiver.frame(number, publisher=0, subject=subject)
    assert receiver.counter.counts == Counts(lost=1)


def test_the_series_heard_least_recently_is_forgotten(monkeypatch):
    monkeypatch.setattr(sequences, "MAX_SERIES", 2)
    receiver = Receiver()
    for number, publisher in (1, 1), (1, 2), (2, 1), (1, 3), (4, 1), (9, 2):
        receiver.frame(number, publisher=publisher)
    assert (receiver.counter.counts, len(receiver.sequences)) == (Counts(lost=1), 2)


def test_a_rerouted_message_explains_one_gap_beside_it_and_no_other():
    receiver = Receiver()
    receiver.frame(1)
    receiver.frame(3)
    receiver.rerouted()
    receiver.rerouted()
    receiver.frame(5, now=60)
    assert receiver.counter.counts == Counts()
    receiver.rerouted(now=60)
    receiver.frame(6, now=70)
    receiver.frame(8, now=70)
    receiver.rerouted(now=80)
    assert receiver.counter.counts == Counts(lost=1)


async def test_a_bad_network_is_counted_for_each_subscription_and_in_total(
    broker, relay, connect_to
):
    client = await connect_to(relay.url, datagram="required", reliable=False)
    plain, wide = await client.subscribe("a"), await client.subscribe(">")
    member = await client.subscribe("a", queue="q")
    await client.flush()
    frames = {}

    def mangle(frame):
        frames[frame.sid, frame.sequence] = frame
        order = {1: [1], 2: [], 3: [], 4: [4, 4], 5: [5, 3]}[frame.sequence]
        return [frames[frame.sid, number] for number in order]

    relay.mangles = mangle
    publisher = await connect_to(broker.url, datagram="required", reliable=False)
    for number in range(1, 6):
        await publisher.publish_many("a", [b"%d" % number])
        await publisher.flush()
    await client.flush()
    await client.close()
    assert [message.data async for message in plain] == [b"1", b"4", b"5", b"3"]
    assert plain.counts == wide.counts == Counts(lost=1, duplicated=1, reordered=1)
    assert (member.counts, client.counts) == (Counts(), Counts(2, 2, 2))


async def test_unnumbered_frames_are_never_taken_for_copies(broker, connect_to):
    client = await connect_to(broker.url, datagram="required", reliable=False)
    sub = await client.subscribe("_INBOX.a")
    for _ in range(3):
        await client.flush()
        await client.publish("_INBOX.a")
        await sub.next(10)
    assert client.counts == Counts()


@pytest.mark.root
async def test_a_message_too_large_for_this_receivers_frames_is_not_lost(serve):
    payloads = [b"small", bytes(3000), b"small", bytes(3000), bytes(3000), b"small"]
    with Host() as far, Host() as host:
        far.wire_to(host, ("far0", "10.9.0.1"), ("near0", "10.9.0.2"))
        url = serve(prefix=far.prefix, host="10.9.0.1").url
        with host.entered():
            narrow = await connect(url, datagram="required", reliable=False)
        with far.entered():
            wide = await connect(url, datagram="required", reliable=False)
        async with narrow, wide:
            sub = await narrow.subscribe("a")
            await narrow.flush()
            await wide.publish_many("a", payloads)
            assert sorted([(await sub.next(10)).data for _ in payloads]) == sorted(payloads)
            assert sub.counts == Counts()
