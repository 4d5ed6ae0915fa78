"""The reliable protocol, as a seeded simulation."""

import contextlib
import struct

import pytest

from client.datagram.lossy_network import Network
from harness.simulation import SECRET, Cluster
from subduct.client import LostError
from subduct.client.datagram import history, reassembler
from subduct.core.policy import Limits
from subduct.frame import Frame, Kind

REPAIR, ACK_GAP = 4, 3
SUBJECTS = [b"s.%d" % number for number in range(5)]


@pytest.fixture
def new_network():
    with contextlib.ExitStack() as stack:

        def new_network(seed=0, workers=1, **limits):
            return Network(stack.enter_context(Cluster(Limits(**limits), (workers,), seed)), seed)

        yield new_network


@pytest.fixture
def network(new_network):
    return new_network()


def all_of(*publishers):
    return {
        (subject, each.end.id): numbers
        for each in publishers
        for subject, numbers in each.published.items()
    }


def counts_of(*publishers):
    return {key: len(numbers) for key, numbers in all_of(*publishers).items()}


def copies_for(network, application, flag=0):
    return [
        each
        for client, each, is_upward in network.carried
        if client == application.end.id and each.kind == Kind.MSG and each.flags & flag == flag
    ]


@pytest.mark.parametrize("seed", range(24))
def test_all_comes_once_and_in_order_through_faults_pauses_and_restarts(new_network, seed):
    network = new_network(seed, workers=1 + seed % 3)
    chance = network.random
    publishers, readers = ([network.connect() for _ in range(3)] for _ in range(2))
    queues = [reader.subscribe(b"s.*") for reader in readers]
    stock = network.connect_stock(b"SUB s.> 1\r\n") if seed % 2 else None
    network.loss = chance.choice([0, 0.01, 0.1, 0.2])
    network.duplication, network.reordering = chance.choice([0, 0.1]), chance.choice([0, 0.2])
    visitor, visits, gone = None, [], []
    for _ in range(60):
        for publisher in publishers:
            publisher.send(chance.choice(SUBJECTS), chance.randrange(9), chance.randrange(1, 4))
        for each in *publishers, *readers:
            each.is_paused = chance.random() < 0.1
        if visitor and chance.random() < 0.2:
            visitor = network.disconnect(visitor)
        elif not visitor:
            visitor = network.connect()
            before = counts_of(*publishers)
            network.run(20)  # What is under way may or may not reach a new subscription.
            visits.append((visitor, visitor.subscribe(b"s.*"), before, counts_of(*publishers)))
        if chance.random() < 0.05:
            leaver = publishers.pop(0)
            leaver.is_paused = False
            for each in readers:
                each.is_paused = False
            network.run_until(lambda each=leaver: not (each.backlog or len(each.history)))
            network.disconnect(leaver)
            gone.append(leaver)
            publishers.append(network.connect())
        network.run(chance.choice([2, 10, 60, 300]))
    for each in *publishers, *readers:
        each.is_paused = False
    network.settle()
    published = all_of(*publishers, *gone)
    for reader, queue in zip(readers, queues, strict=True):
        assert reader.heard[queue] == published
        queue.check(so_far=False)
    assert not stock or stock.numbers() == published
    for visitor, queue, before, after in visits:
        queue.check(so_far=False)
        for key, numbers in visitor.heard[queue].items():
            due = range(after.get(key, 0) + 1, numbers[-1] + 1)
            assert numbers == sorted({*numbers, *due}) and numbers[0] > before.get(key, 0)


@pytest.mark.parametrize("is_upward", [True, False])
@pytest.mark.parametrize("subject", [b"a", b"_INBOX.a"])
def test_the_only_message_before_a_silence_is_repaired(network, subject, is_upward):
    publisher, reader = network.connect(), network.connect()
    queue = reader.subscribe(subject)
    network.loses = lambda _, each, way: way == is_upward and each.subject and each.flags < REPAIR
    publisher.send(subject)
    assert network.run_until(lambda: reader.heard[queue]) < 30
    assert queue.counter.counts.repaired == 1


def test_a_link_that_loses_nothing_carries_no_repair_and_few_acks(network):
    publisher, reader = network.connect(), network.connect()
    reader.subscribe(b"a")
    publisher.send(b"a", 5000)
    network.settle()
    acks = [each for _, each, _ in network.carried if each.kind == Kind.ACK]
    assert publisher.history.repairs == 0 and len(acks) < 5000 / 4


def test_a_repair_goes_only_to_the_receiver_that_lacks_it(network):
    publisher, healthy, unlucky = network.connect(), network.connect(), network.connect()
    healthy.subscribe(b"a")
    queue = unlucky.subscribe(b"a")
    network.loses = lambda client, each, _: (
        client == unlucky.end.id and each.kind == Kind.MSG and each.flags < REPAIR
    )
    publisher.send(b"a")
    network.settle()
    assert unlucky.heard[queue] and not copies_for(network, healthy, REPAIR)


@pytest.mark.parametrize("is_stock", [False, True])
def test_a_newcomer_gets_no_repair_of_what_came_before_it(network, is_stock):
    publisher, stuck, late = network.connect(), network.connect(), network.connect()
    stuck.subscribe(b"a")
    stuck.is_paused = True
    publisher.send(b"a", 10)
    network.run(10)
    stock = network.connect_stock(b"SUB a 1\r\n" * is_stock)
    queue = late.subscribe(b"a")
    network.run(1000)
    assert publisher.history.repairs and not copies_for(network, late) and not stock.numbers()
    publisher.send(b"a")
    assert network.run_until(lambda: late.heard[queue]) <= 6
    assert late.heard[queue] == {(b"a", publisher.end.id): [11]}
    assert stock.numbers() == (late.heard[queue] if is_stock else {})


def ask_for_repairs(network, sender, publisher, token, first):
    ranges = struct.pack("<IQHHII", 0, first, 100, ACK_GAP, 1, 0)
    ack = Frame(Kind.ACK, token << 32 | publisher.end.id, sender.end.id, SECRET, payloads=[ranges])
    sender.send_datagram(ack.encode())
    network.step()


def test_requests_for_repairs_are_bounded_and_need_the_publishers_token(network):
    publisher, greedy = network.connect(), network.connect()
    greedy.subscribe(b"a")
    greedy.is_paused = True
    publisher.send(b"a", 20)
    network.run(4)
    ask_for_repairs(network, greedy, publisher, 1, 1)
    assert not [each for _, each, _ in network.carried if each.kind == Kind.ACKED]
    for _ in range(500):
        ask_for_repairs(network, greedy, publisher, 1000 + publisher.end.id, 1)
    assert 0 < len(copies_for(network, greedy, REPAIR)) < 2 * 500  # It asked for 19 each time.


@pytest.mark.parametrize("publishers", [1, 10])
def test_publishers_slow_down_for_a_reader_that_keeps_up(network, publishers):
    senders, reader = [network.connect() for _ in range(publishers)], network.connect()
    queue = reader.subscribe(b"a")
    reader.reads_per_step, most = 20, 0  # 10 MB a second
    for each in senders:
        each.send(b"a", 5000 // publishers, 8, 1000)
    while any(each.backlog for each in senders):
        network.step()
        most = max(most, queue.bytes)
    network.run_until(lambda: sum(map(len, reader.heard[queue].values())) == 40_000)
    assert reader.heard[queue] == all_of(*senders)
    assert publishers > 1 or most < 16 << 20


def test_publishers_slow_down_for_a_stock_subscriber(new_network):
    network = new_network(max_pending=4 << 20)
    publisher, stock = network.connect(), network.connect_stock(b"SUB a 1\r\n", pace=20 << 20)
    publisher.send(b"a", 4000, 8, 1000)
    network.settle()
    network.cluster.drain()
    assert stock.numbers() == all_of(publisher) and network.cluster.nodes[0].total("stalls")


@pytest.mark.parametrize("stuck_count", [1, 2])
@pytest.mark.parametrize("subjects", [1, 300])
def test_stuck_readers_delay_others_briefly_and_learn_what_they_missed(
    network, monkeypatch, stuck_count, subjects
):
    monkeypatch.setattr(history, "MAX_FRAMES", 200)
    publisher, healthy, *stuck = (network.connect() for _ in range(2 + stuck_count))
    queues = {each: each.subscribe(b"s.*") for each in (healthy, *stuck)}
    for each in stuck:
        each.is_paused, each.socket_frames = True, 50
    for number in range(3000):
        publisher.send(b"s.%d" % (number % subjects))
    assert network.run_until(lambda: not publisher.backlog) < 1000
    network.run(20)
    assert healthy.heard[queues[healthy]] == all_of(publisher)
    assert len(publisher.history) <= 200 + publisher.history.window
    for each in stuck:
        each.is_paused, each.socket_frames = False, 1000
    network.settle()
    for each in stuck:
        heard = each.heard[queues[each]]
        assert all(numbers == sorted(set(numbers)) for numbers in heard.values())
        assert [numbers[-1] for numbers in heard.values()] == [3000 // subjects] * subjects
        with pytest.raises(LostError, match="missed"):
            queues[each].check(so_far=False)
        if subjects == 1:
            assert queues[each].counter.counts.lost == 3000 - sum(map(len, heard.values()))


@pytest.mark.parametrize("closes", [False, True])
def test_a_reader_that_pauses_for_long_loses_nothing_that_the_history_holds(network, closes):
    publisher, reader = network.connect(), network.connect()
    queue = reader.subscribe(b"a")
    reader.is_paused, reader.socket_frames = True, 50
    publisher.send(b"a", 3000)
    network.run(3000)
    assert not publisher.backlog and not publisher.history.in_flight
    while closes and len(publisher.history):
        publisher.history.hand_over(network.now_ns)
        network.step()
    reader.is_paused, reader.socket_frames = False, 1000
    network.settle()
    assert reader.heard[queue] == all_of(publisher)
    queue.check(so_far=False)


def test_what_was_kept_for_a_reader_is_freed_when_it_leaves(network):
    publisher, reader = network.connect(), network.connect()
    reader.subscribe(b"a")
    reader.is_paused = True
    publisher.send(b"a", 1000)
    network.run(1000)
    assert len(publisher.history) == 1000
    network.disconnect(reader)
    assert network.run_until(lambda: not len(publisher.history)) < 600
    assert publisher.history.kept_bytes == 0


def test_a_gap_that_its_publisher_never_fills_is_reported(network):
    publisher, reader = network.connect(), network.connect()
    queue = reader.subscribe(b"a")
    network.loses = lambda _, each, is_upward: each.kind == Kind.MSG and each.sequence == 3
    publisher.send(b"a", 3, 2)
    network.run(4)
    network.disconnect(publisher)
    network.run(6000)
    assert reader.heard[queue] == {(b"a", publisher.end.id): [1, 2, 5, 6]}
    with pytest.raises(LostError, match="missed 2 messages on 'a'"):
        queue.check(so_far=False)


@pytest.mark.parametrize("seed", range(5))
def test_a_queue_group_never_gets_a_message_twice(new_network, seed, client_log):
    network = new_network(seed)
    publisher, *members = (network.connect() for _ in range(4))
    queues = [each.subscribe(b"a", b"q") for each in members]
    network.loss, network.duplication, network.reordering = 0.1, 0.2, 0.2
    publisher.send(b"a", 500, 2)
    network.settle()
    key = b"a", publisher.end.id
    heard = [n for each, queue in zip(members, queues, strict=True) for n in each.heard[queue][key]]
    assert 800 < len(heard) == len(set(heard)) < 1000
    assert client_log.count("may not have reached a queue group") == 1


def test_a_session_without_features_gets_plain_frames_and_is_not_waited_for(network):
    publisher, plain = network.connect(), network.connect(features=0)
    queue = plain.subscribe(b"a")
    publisher.send(b"a", 500)
    network.settle()
    assert plain.heard[queue] == all_of(publisher)
    received = [each for client, each, _ in network.carried if client == plain.end.id][1:]
    assert {(each.kind, each.flags, each.trailer) for each in received} == {(Kind.MSG, 0, b"")}
    assert [each.sequence for each in received] == list(range(1, 501))


def test_the_tables_stay_bounded_with_ever_new_subjects(network, monkeypatch):
    monkeypatch.setattr(history, "MAX_NUMBERED_SUBJECTS", 100)
    monkeypatch.setattr(reassembler, "MAX_SERIES", 2000)
    publisher, reader = network.connect(), network.connect()
    queue = reader.subscribe(b"s.*")
    network.loss = 0.01
    for number in range(10_000):
        publisher.send(b"s.%d" % number)
    network.settle()
    assert reader.heard[queue] == all_of(publisher)
    assert len(reader.reassembler) <= 2001 and publisher.history.subject_count == 100


def test_what_follows_a_last_repair_does_not_overtake_it(network):
    publisher, reader = network.connect(), network.connect()
    queue = reader.subscribe(b"a")
    network.loses = lambda client, each, _: client == reader.end.id or each.kind == Kind.LAST_REPAIR
    publisher.send(b"a", 513)  # One more than is handed over at a time.
    network.run(1000)
    publisher.history.hand_over(network.now_ns)
    network.loses = lambda _, each, __: each.kind == Kind.LAST_REPAIR
    network.run(600)
    network.loses = lambda *_: False
    network.settle()
    assert reader.heard[queue] == all_of(publisher)


def test_the_answer_to_another_repair_does_not_stand_for_a_last_repair(network):
    publisher, reader = network.connect(), network.connect()
    queue = reader.subscribe(b"a")
    network.loses = lambda client, each, _: client == reader.end.id or each.kind == Kind.LAST_REPAIR
    publisher.send(b"a")
    network.run(1000)
    repairs = publisher.history.repairs
    network.run_until(lambda: publisher.history.repairs > repairs)
    publisher.history.hand_over(network.now_ns)
    network.run(4)
    network.loses = lambda *_: False
    network.settle()
    assert reader.heard[queue] == all_of(publisher)


def test_a_gap_on_a_subject_that_is_not_numbered_is_reported(network, monkeypatch):
    monkeypatch.setattr(history, "MAX_FRAMES", 10)
    publisher, reader = network.connect(), network.connect()
    queue = reader.subscribe(b"_INBOX.*")
    reader.subscribe(b"b")
    reader.is_paused = True
    network.loses = lambda client, each, _: client == reader.end.id or each.kind == Kind.LAST_REPAIR
    publisher.send(b"_INBOX.a")
    publisher.send(b"b", 100)
    network.run(1000)
    network.loses = lambda _, each, __: each.kind == Kind.LAST_REPAIR
    reader.is_paused = False
    publisher.send(b"_INBOX.a")
    network.run_until(lambda: reader.heard[queue])
    with pytest.raises(LostError):
        queue.check(so_far=False)


def test_a_stuck_reader_learns_what_it_missed_from_a_publisher_that_was_killed(network):
    publisher, reader = network.connect(), network.connect()
    queue = reader.subscribe(b"a")
    reader.is_paused, reader.socket_frames = True, 50
    publisher.send(b"a", 1000)
    network.run(1000)
    network.disconnect(publisher)
    reader.is_paused = False
    network.run(6000)
    missed = 1000 - len(reader.heard[queue][b"a", publisher.end.id])
    with pytest.raises(LostError, match=f"missed {missed} messages"):
        queue.check(so_far=False)


def test_a_readers_own_pause_does_not_count_against_a_repair(network):
    publisher, reader = network.connect(), network.connect()
    queue = reader.subscribe(b"a")
    network.loses = lambda _, each, __: each.kind == Kind.MSG and each.sequence == 2
    publisher.send(b"a", 3)
    network.run(10)
    reader.is_paused = True
    network.run(6000)
    network.loses, reader.is_paused = lambda *_: False, False
    network.settle()
    assert reader.heard[queue] == all_of(publisher)


def test_what_a_publisher_hands_over_fits_the_readers_backlog(new_network, monkeypatch):
    monkeypatch.setattr(history, "MAX_BYTES", 4 << 20)
    network = new_network(max_pending=4 << 20)
    publisher, reader = network.connect(), network.connect()
    queue, pace = reader.subscribe(b"a"), reader.end.pace
    reader.is_paused, reader.socket_frames, reader.end.pace = True, 50, 0
    publisher.send(b"a", 6000, size=1000)
    network.run_until(lambda: not (publisher.backlog or publisher.history.in_flight))
    while len(publisher.history):
        publisher.history.hand_over(network.now_ns)
        network.step()
    reader.is_paused, reader.end.pace = False, pace
    network.run(1000)
    heard = reader.heard[queue][b"a", publisher.end.id]
    assert heard[-1] == 6000 and queue.counter.counts.lost == 6000 - len(heard)


def fall_behind_on_new_subjects(network, reader_count, frames):
    publisher, *readers = (network.connect() for _ in range(1 + reader_count))
    queues = {each: each.subscribe(b"s.*") for each in readers}
    for each in readers:
        each.is_paused, each.socket_frames = True, 50
    for number in range(frames):
        publisher.send(b"s.%d" % number)
    network.run_until(lambda: not publisher.backlog)
    network.run(500)
    for each in readers:
        each.is_paused, each.socket_frames = False, 1000
    network.settle()
    return publisher, queues


def test_a_reader_catches_up_on_as_many_subjects_as_its_table_holds(network, monkeypatch):
    monkeypatch.setattr(reassembler, "MAX_SERIES", 8000)
    publisher, queues = fall_behind_on_new_subjects(network, 1, 15_000)
    for reader, queue in queues.items():
        assert reader.heard[queue] == all_of(publisher)


@pytest.mark.parametrize("reader_count", [1, 2])
def test_readers_report_the_repairs_that_they_cannot_tell_from_duplicates(
    network, monkeypatch, reader_count
):
    monkeypatch.setattr(reassembler, "MAX_SERIES", 100)
    _, queues = fall_behind_on_new_subjects(network, reader_count, 6000)
    for reader, queue in queues.items():
        assert 0 < queue.counter.counts.lost == 6000 - len(reader.heard[queue])


@pytest.mark.parametrize("subject", [b"a", b"_INBOX.a"])
def test_a_lagging_reader_gets_a_subjects_frames_before_its_next_tcp_message(network, subject):
    publisher, reader = network.connect(), network.connect()
    queue, pace = reader.subscribe(subject), reader.end.pace
    reader.is_paused, reader.socket_frames, reader.end.pace = True, 0, 0
    publisher.send(subject, 1000)
    network.run(1000)
    while publisher.history.hand_over_subject(subject, network.now_ns):
        network.run_until(lambda: publisher.history.has_passed(0))
    payload = publisher.end.payload(subject, 16)
    publisher.end.unread += b"PUB %b 16\r\n%b\r\n" % (subject, payload)
    network.run(10)
    reader.is_paused, reader.socket_frames = False, 1000
    publisher.send(subject)
    network.run(10)
    assert not reader.heard[queue]
    reader.end.pace = pace
    network.settle()
    heard = reader.heard[queue][subject, publisher.end.id]
    assert heard[:1000] == list(range(1, 1001)) and sorted(heard[1000:]) == [1001, 1002]


def test_last_repairs_are_not_sent_again_while_the_broker_works_through_them(network):
    publisher, reader = network.connect(), network.connect()
    reader.subscribe(b"a")
    reader.is_paused = True
    publisher.send(b"a", 500)
    network.run(1000)
    queued = []
    publisher.send_datagram = queued.append
    publisher.history.hand_over(network.now_ns)
    for data in queued:  # Any that are sent again join the queue.
        network.carry(publisher.end.id, data, is_upward=True)
        network.step()
    assert len(queued) == 500


def test_a_queue_group_gets_a_frame_that_its_repair_overtook(network):
    publisher, member = network.connect(), network.connect()
    queue, queued = member.subscribe(b"a", b"q"), []
    publisher.send_datagram = queued.append
    publisher.send(b"a")
    network.run_until(lambda: len(queued) == 2)
    del publisher.send_datagram
    for data in *reversed(queued), *queued:
        publisher.send_datagram(data)
    network.settle()
    assert member.heard[queue] == all_of(publisher)


@pytest.mark.parametrize("seed", [0, 2, 8])
def test_readers_that_lag_in_turn_on_a_lossy_link_all_catch_up(new_network, seed):
    network = new_network(seed)
    publisher, *readers = (network.connect() for _ in range(6))
    queues = {each: each.subscribe(b"a") for each in readers}
    network.loss = network.reordering = 0.1
    for _ in range(14):
        publisher.send(b"a", 100)
        for each in readers:
            each.is_paused, each.socket_frames = network.random.random() < 0.5, 60
        network.run(network.random.choice([10, 100, 700]))
    for each in readers:
        each.is_paused = False
    network.settle()
    for reader, queue in queues.items():
        assert reader.heard[queue] == all_of(publisher)
