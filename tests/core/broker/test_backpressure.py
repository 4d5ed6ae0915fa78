"""Who is waited for and who is cut off, under a simulated clock."""

import itertools
import random
from dataclasses import replace

import pytest

from harness.simulation import SLOW_CONSUMER, STEP_MS, UNLIMITED, Cluster
from subduct.core.events import Reason
from subduct.core.policy import Limits, Options

KB, MB = 1000, 1000_000
LIMITS = Limits(max_payload=32 * KB, max_pending=2 * MB, write_deadline_s=0.6)
KEEPING_UP = [5 * MB, 8 * MB, 30 * MB, UNLIMITED]
LAGGING = [0, 100 * KB, MB]
SUBJECTS = [b"a", b"b", b"c"]


def counting(publisher, subject):
    return list(range(1, publisher.published[subject] + 1))


def assert_whole(reader, publisher, subject):
    assert reader.ending is None
    assert reader.numbers()[subject, publisher.id] == counting(publisher, subject)


def paused_ms(cluster, publisher):
    """Runs until the publisher has been read to its end. Returns for how long it was stalled."""
    steps = 0
    while publisher.unread:
        cluster.step()
        steps += not publisher.worker.is_reading(publisher.id)
    return steps * STEP_MS


class RandomCluster:
    """A random cluster, with publishers at full speed and readers at every pace."""

    def __init__(self, cluster, rng):
        def connect(first, pace=UNLIMITED, node=None):
            node = rng.randrange(len(cluster.nodes)) if node is None else node
            return cluster.connect(first, node=node, pace=pace)

        def plain(paces, count):
            picked = [rng.sample(SUBJECTS, rng.randint(1, 2)) for _ in range(count)]
            lines = [b"".join(b"SUB %b %b\r\n" % (s, s) for s in each) for each in picked]
            return {connect(x, rng.choice(paces)): y for x, y in zip(lines, picked, strict=True)}

        self.healthy = plain(KEEPING_UP, rng.randint(1, 5))
        self.lagging = plain(LAGGING, rng.randint(0, 4))
        self.groups, self.restless = {}, {}
        for subject in rng.sample(SUBJECTS, rng.randint(0, 2)):
            joining = b"SUB %b workers 1\r\n" % subject
            members = [connect(joining, rng.choice(KEEPING_UP)) for _ in range(rng.randint(1, 3))]
            # Beside a steady member, since nothing is kept for a group that has left a node.
            restless = connect(joining, node=cluster.nodes.index(members[0].node))
            self.groups[subject], self.restless[restless] = [*members, restless], joining
        self.publishers = [connect(b"") for _ in range(rng.randint(1, 3))]
        for publisher in self.publishers:
            size = rng.choice([500, 3 * KB, 20 * KB])
            for _ in range(120 // len(self.publishers)):
                publisher.publish(rng.choice(SUBJECTS), size, 100 * KB // size)

    def churn(self, rng):
        for member, joining in self.restless.items():
            if not member.unread:
                member.unread += rng.choice([joining, b"UNSUB 1\r\n", b"UNSUB 1 3\r\n"])


@pytest.mark.parametrize("seed", range(40))
def test_in_any_mix_those_who_keep_up_lose_nothing(seed):
    rng = random.Random(seed)
    limits = replace(LIMITS, max_pending_total=rng.choice([2 * MB, 100 * MB]))
    workers = [rng.randint(1, 3) for _ in range(rng.randint(1, 3))]
    with Cluster(limits, workers, seed) as cluster:
        mix = RandomCluster(cluster, rng)
        # The 12 MB take 2.4 s at the slowest pace that is waited for.
        deadline_ms = cluster.now_ms + 2600 + 150 * len(mix.lagging)
        while any(each.unread for each in mix.publishers):
            assert cluster.now_ms < deadline_ms, "the publishers were held up for too long"
            mix.churn(rng)
            if cluster.now_ms % 200 == 0:
                for end in [*cluster.routes, *mix.healthy]:
                    end.worker.ping(end.id, 10 if end in mix.healthy else 2)
            for reader in mix.healthy:
                reader.unread += b"PONG\r\n" * (b"PING" in reader.heard[-100 * KB :])
            cluster.step()
        cluster.run(400)
        cluster.drain()

    assert [route.ending for route in cluster.routes if route.ending is not None] == []
    for publisher in mix.publishers:
        for reader, subjects in mix.healthy.items():
            for subject in subjects:
                assert_whole(reader, publisher, subject)
        for subject, members in mix.groups.items():
            shares = [member.numbers()[subject, publisher.id] for member in members]
            assert all(share == sorted(share) for share in shares)
            assert sorted(n for share in shares for n in share) == counting(publisher, subject)
        for reader, subjects in mix.lagging.items():
            for subject in subjects:
                got = reader.numbers()[subject, publisher.id]
                assert got == counting(publisher, subject)[: len(got)]
                if reader.ending is None:
                    assert_whole(reader, publisher, subject)
    for node in cluster.nodes:
        assert node.peak_output_bytes < limits.max_pending_total + 3 * MB


@pytest.mark.parametrize("workers", [(1,), (3,), (1, 1), (2, 2)], ids=str)
def test_no_timer_ends_the_wait_for_a_reader_that_keeps_up(workers):
    with Cluster(replace(LIMITS, write_deadline_s=10), workers) as cluster:
        reader = cluster.connect(b"SUB a 1\r\n", node=-1, pace=4_100_000)
        publisher = cluster.connect()
        publisher.publish(b"a", 30 * KB, 2000)
        assert cluster.run_until(lambda: not publisher.unread) > 12_000
        cluster.drain()
    assert_whole(reader, publisher, b"a")


@pytest.mark.parametrize("size", [100, 7 * KB, 30 * KB])
@pytest.mark.parametrize("workers", [(1,), (2,), (1, 2)], ids=str)
def test_a_reader_that_stops_is_waited_for_a_moment_and_then_told_why(workers, size):
    with Cluster(replace(LIMITS, write_deadline_s=10), workers) as cluster:
        stuck = [cluster.connect(b"SUB a 1\r\n", node=-1, pace=50 * KB) for _ in range(3)]
        healthy, publisher = cluster.connect(b"SUB a 1\r\n"), cluster.connect()
        publisher.publish(b"a", size, 6 * MB // size)
        assert paused_ms(cluster, publisher) <= 100
        cluster.drain()
    assert_whole(healthy, publisher, b"a")
    for reader in stuck:
        assert reader.ending == Reason.SLOW_CONSUMER
        assert reader.heard.endswith(b".\r\n" + SLOW_CONSUMER)
        assert 0 < len(reader.numbers()[b"a", publisher.id]) < 200 * KB // size


def test_a_reader_that_had_been_waited_for_has_three_quarters_of_a_second_to_go_on():
    with Cluster(replace(LIMITS, write_deadline_s=10)) as cluster:
        reader, publisher = cluster.connect(b"SUB a 1\r\n", pace=20 * MB), cluster.connect()
        healthy = cluster.connect(b"SUB a 1\r\n")
        publisher.publish(b"a", KB, 25_000)
        for pace, duration_ms in (20 * MB, 300), (0, 700), (20 * MB, 300):
            reader.pace = pace
            cluster.run(duration_ms)
        assert reader.ending is None
        reader.pace, arrivals_ms = 0, [cluster.now_ms]
        while reader.ending is None:
            before = len(healthy.heard)
            cluster.step()
            arrivals_ms += [cluster.now_ms] * (len(healthy.heard) > before)
    assert reader.ending == Reason.SLOW_CONSUMER
    assert arrivals_ms[-1] - arrivals_ms[0] <= 760
    assert max(b - a for a, b in itertools.pairwise(arrivals_ms)) <= 300


@pytest.mark.parametrize("had_caught_up", [False, True])
@pytest.mark.parametrize(("pace", "keeps_up"), [(4_200_000, True), (3 * MB, False)])
def test_a_reader_whose_window_opens_in_large_steps_is_judged_by_its_pace(
    had_caught_up, pace, keeps_up
):
    with Cluster(replace(LIMITS, write_deadline_s=10)) as cluster:
        reader, publisher = cluster.connect(b"SUB a 1\r\n", pace=15 * MB), cluster.connect()
        publisher.publish(b"a", 10 * KB, 400 if had_caught_up else 1000)
        cluster.run(350)
        publisher.publish(b"a", 10 * KB, 2000)
        while publisher.unread:
            reader.pace = 0
            cluster.run(500)
            reader.pace = 6 * pace
            cluster.run(100)
        cluster.drain()
    if keeps_up:
        assert_whole(reader, publisher, b"a")
    else:
        assert reader.ending == Reason.SLOW_CONSUMER


@pytest.mark.parametrize(
    ("count", "blocked_ms", "ending"),
    [(500, 2500, None), (500, 3500, Reason.SLOW_CONSUMER), (10, 300, Reason.SLOW_CONSUMER)],
)
def test_a_relay_that_has_read_and_is_stalled_has_longer_to_read_again(count, blocked_ms, ending):
    with Cluster(replace(LIMITS, write_deadline_s=10)) as cluster:
        cluster.connect(b"SUB out 1\r\n", pace=5 * MB)
        relay, source = cluster.connect(b"SUB in 1\r\n"), cluster.connect()
        source.publish(b"in", 10 * KB, count)
        relay.publish(b"out", 10 * KB, 2000)
        cluster.run_until(lambda: not source.unread)
        relay.pace = 0
        source.publish(b"in", 10 * KB, 500)
        cluster.run(blocked_ms)
        assert relay.ending == ending


def test_a_lower_max_stall_asks_for_a_higher_pace():
    with Cluster(replace(LIMITS, max_stall_s=1)) as cluster:
        slow, fast = (cluster.connect(b"SUB a 1\r\n", pace=pace * MB) for pace in (10, 18))
        publisher = cluster.connect()
        publisher.publish(b"a", 10 * KB, 3000)
        cluster.run_until(lambda: not publisher.unread)
        cluster.drain()
    assert slow.ending == Reason.SLOW_CONSUMER
    assert_whole(fast, publisher, b"a")


@pytest.mark.parametrize("pace", [0, 5 * MB])
def test_a_reader_that_is_behind_stalls_nobody_on_other_subjects_or_in_its_group(pace):
    with Cluster(LIMITS, [2]) as cluster:
        behind = cluster.connect(b"SUB bulk 1\r\nSUB jobs workers 2\r\n", pace=pace)
        member = cluster.connect(b"SUB jobs workers 1\r\n")
        other = cluster.connect(b"SUB news 1\r\n")
        bulk, publisher = cluster.connect(), cluster.connect()
        bulk.publish(b"bulk", KB, 5000)
        cluster.run_until(lambda: not bulk.worker.is_reading(bulk.id))
        for _ in range(500):
            publisher.publish(b"jobs", KB)
            publisher.publish(b"news", KB)
        assert paused_ms(cluster, publisher) == 0
        assert behind.ending is None
        cluster.drain()
    assert_whole(member, publisher, b"jobs")
    assert_whole(other, publisher, b"news")


def test_a_group_waits_for_a_member_that_keeps_up_and_does_not_feed_one_that_is_stuck():
    with Cluster(LIMITS) as cluster:
        stuck = cluster.connect(b"SUB jobs workers 1\r\nSUB bulk 2\r\n", pace=0)
        member, publisher = (
            cluster.connect(b"SUB jobs workers 1\r\n", pace=5 * MB),
            cluster.connect(),
        )
        publisher.publish(b"bulk", KB)
        cluster.run(110)
        publisher.publish(b"jobs", KB, 2000)
        assert paused_ms(cluster, publisher) > 0
        cluster.drain()
    assert_whole(member, publisher, b"jobs")
    assert stuck.ending is None


def test_a_member_on_another_node_comes_before_a_stuck_one_here():
    with Cluster(LIMITS, [2, 1]) as cluster:
        cluster.connect(b"SUB jobs workers 1\r\nSUB bulk 2\r\n", pace=0)
        member = cluster.connect(b"SUB jobs workers 1\r\n", node=1, pace=8 * MB)
        publisher = cluster.connect()
        publisher.publish(b"bulk", KB)
        cluster.run(110)
        publisher.publish(b"jobs", KB, 3000)
        assert paused_ms(cluster, publisher) > 0
        cluster.run(50)
        cluster.drain()
    assert_whole(member, publisher, b"jobs")


def test_a_group_passes_over_a_node_whose_members_are_behind():
    with Cluster(LIMITS, [1, 1, 1]) as cluster:
        slow = cluster.connect(b"SUB jobs workers 1\r\n", node=1, pace=5 * MB)
        fast, publisher = cluster.connect(b"SUB jobs workers 1\r\n", node=2), cluster.connect()
        publisher.publish(b"jobs", KB, 20_000)
        assert paused_ms(cluster, publisher) == 0
        cluster.drain()
    shares = [len(each.numbers()[b"jobs", publisher.id]) for each in (slow, fast)]
    assert sum(shares) == 20_000
    assert shares[0] < 6000


@pytest.mark.parametrize("apart", [1 << 8, 1 << 12, 1 << 16, 1 << 24])
def test_backlogs_are_kept_apart_whatever_the_ids(apart):
    with Cluster(LIMITS) as cluster:
        reader = cluster.connect(b"SUB a 1\r\n", pace=5 * MB)
        cluster.connect(b"SUB b 1\r\n", pace=0, client_id=reader.id + apart)
        publisher, other = cluster.connect(), cluster.connect()
        publisher.publish(b"a", KB, 5000)
        other.publish(b"b", KB, 1500)
        cluster.run_until(lambda: not publisher.unread)
        cluster.drain()
    assert_whole(reader, publisher, b"a")


@pytest.mark.parametrize("workers", [1, 3])
def test_beyond_the_total_the_worst_offender_goes_first(workers):
    limits = replace(LIMITS, max_pending_total=4 * MB, write_deadline_s=60)
    backlogs = {b"worst": 1800, b"bad": 1400, b"small": 100, b"growing": 1000}
    with Cluster(limits, [workers]) as cluster:
        stuck = {name: cluster.connect(b"SUB %b 1\r\n" % name, pace=0) for name in backlogs}
        publisher = cluster.connect()
        for name, count in backlogs.items():
            publisher.publish(name, KB, count)
        cluster.run_until(lambda: not publisher.unread)
        cluster.run(200)
        endings = {name: each.ending for name, each in stuck.items() if each.ending is not None}
    assert endings == {b"worst": Reason.TOTAL_PENDING}


@pytest.mark.parametrize("size", [KB, 30 * KB])
def test_the_total_holds_for_many_readers_and_costs_those_who_keep_up_nothing(size):
    with Cluster(replace(LIMITS, max_pending_total=4 * MB), [2]) as cluster:
        paces = [0, 5 * MB] * 12
        readers = [cluster.connect(b"SUB s%d 1\r\n" % n, pace=x) for n, x in enumerate(paces)]
        publishers = [cluster.connect() for _ in readers]
        for number, publisher in enumerate(publishers):
            publisher.publish(b"s%d" % number, size, 3 * MB // size)
        cluster.run_until(lambda: not any(each.unread for each in publishers))
        cluster.drain()
    assert cluster.nodes[0].peak_output_bytes < 8 * MB
    assert all(reader.ending == Reason.TOTAL_PENDING for reader in readers[::2])
    for number in range(1, len(readers), 2):
        assert_whole(readers[number], publishers[number], b"s%d" % number)


def test_a_route_that_gets_few_turns_at_a_slow_reader_is_not_cut():
    with Cluster(LIMITS, [1, 1]) as cluster:
        reader = cluster.connect(b"SUB a 1\r\n", node=1, pace=5 * MB)
        remote, *local = (cluster.connect(node=min(n, 1)) for n in range(60))
        for publisher in remote, *local:
            publisher.publish(b"a", 8 * KB, 200 if publisher is remote else 30)
        while remote.unread:
            cluster.run(300)
            for route in cluster.routes:
                route.worker.ping(route.id, 2)
        cluster.drain()
    assert [route.ending for route in cluster.routes] == [None, None]
    assert_whole(reader, remote, b"a")


@pytest.mark.parametrize(("frozen_ms", "ending"), [(500, None), (900, Reason.WRITE_DEADLINE)])
def test_a_node_that_is_silent_and_takes_nothing_has_until_the_write_deadline(frozen_ms, ending):
    with Cluster(LIMITS, [1, 1]) as cluster:
        reader, publisher = cluster.connect(b"SUB a 1\r\n", node=1), cluster.connect()
        publisher.publish(b"a", KB, 5000)
        cluster.nodes[1].is_frozen = True
        cluster.run(frozen_ms)
        assert cluster.routes[0].ending == ending
        cluster.nodes[1].is_frozen = False
        cluster.drain()
    assert (len(reader.numbers()[b"a", publisher.id]) == 5000) == (ending is None)


def test_a_silent_node_holds_up_the_readers_here_for_a_second():
    with Cluster(replace(LIMITS, write_deadline_s=10), [1, 1]) as cluster:
        cluster.connect(b"SUB a 1\r\n", node=1)
        healthy, publisher = cluster.connect(b"SUB a 1\r\n"), cluster.connect()
        cluster.nodes[1].is_frozen = True
        publisher.publish(b"a", KB, 5000)
        assert 900 < paused_ms(cluster, publisher) <= 1020
        cluster.run(10)
    assert cluster.routes[0].ending == Reason.SLOW_CONSUMER
    assert_whole(healthy, publisher, b"a")


def test_a_body_without_its_large_headers_holds_no_memory_for_them():
    with Cluster(LIMITS) as cluster:
        readers = [cluster.connect(b"SUB a 1\r\n", pace=0) for _ in "ab"]
        publisher = cluster.connect()
        publisher.worker.admit(publisher.id, Options(verbose=False, headers=True), b"")
        cluster.step()
        headers = b"NATS/1.0\r\nKey: %b\r\n\r\n" % (b"v" * 20 * KB)
        publisher.unread += (
            b"HPUB a %d %d\r\n%b.\r\n" % (len(headers), len(headers) + 1, headers) * 300
        )
        cluster.run_until(lambda: not publisher.unread)
        assert cluster.nodes[0].peak_output_bytes < 300 * KB
        cluster.drain()
    assert [each.heard for each in readers] == [b"MSG a 1 1\r\n.\r\n" * 300] * 2


def test_batches_from_other_workers_fit_beside_a_flood_of_frames():
    with Cluster(replace(LIMITS, max_payload=4 * KB), [2]) as cluster:
        reader = cluster.connect(b"SUB a 1\r\n", pace=5 * MB, client_id=100)
        sender = cluster.connect(client_id=102).open_session()
        publishers = [cluster.connect(client_id=101 + 2 * n) for n in range(4)]
        for step in range(400):
            for _ in range(40):
                sender.send_frame(b"a", KB)
            for publisher in publishers * (step == 100):
                publisher.publish(b"a", KB, 300)
            cluster.step()
        cluster.drain()
    for publisher in publishers:
        assert_whole(reader, publisher, b"a")


def flood_with_frames(cluster):
    sender = cluster.connect().open_session()
    cluster.step()
    return lambda: [sender.send_frame(b"a", KB) for _ in range(40)]


def flood_with_interest(cluster):
    client = cluster.connect()
    churn = b"SUB %b 1\r\nUNSUB 1\r\n" % (b"s" * 2000)
    return lambda: client.unread or client.unread.extend(churn * 20)


@pytest.mark.parametrize(
    ("start_flood", "workers"),
    [
        (flood_with_frames, [1]),
        (flood_with_frames, [3]),
        (flood_with_frames, [1, 1]),
        (flood_with_interest, [1, 1]),
    ],
)
def test_what_cannot_wait_neither_cuts_off_a_reader_nor_shuts_others_out(start_flood, workers):
    with Cluster(LIMITS, workers) as cluster:
        reader = cluster.connect(b"SUB a 1\r\n", node=-1, pace=5 * MB)
        flood, publisher = start_flood(cluster), cluster.connect()
        publisher.publish(b"a", KB, 3000)
        deadline_ms = cluster.now_ms + 3000
        while publisher.unread:
            assert cluster.now_ms < deadline_ms, "the flood has starved the publisher"
            flood()
            cluster.step()
        near = cluster.nodes[0]
        assert near.peak_output_bytes < 2 * LIMITS.max_pending
        cluster.drain()
    assert [route.ending for route in cluster.routes if route.ending is not None] == []
    assert_whole(reader, publisher, b"a")
    clients = [end for end in near.ends.values() if end not in cluster.routes]
    got = sum(map(len, reader.numbers().values()))
    assert got + near.total("backlog_full") == sum(each.published.total() for each in clients)


@pytest.mark.parametrize(("pace", "count"), [(5 * MB, 1400), (0, 4000)])
def test_frames_are_dropped_neither_from_a_burst_that_fits_nor_for_a_stuck_reader(pace, count):
    with Cluster(LIMITS) as cluster:
        reader = cluster.connect(b"SUB a 1\r\n", pace=pace)
        sender = cluster.connect().open_session()
        for number in range(count):
            if number % (200 if pace else 20) == 0:
                cluster.step()
            sender.send_frame(b"a", KB)
        cluster.drain()
    assert cluster.nodes[0].total("backlog_full") == 0
    if pace:
        assert_whole(reader, sender, b"a")
    else:
        assert reader.ending == Reason.SLOW_CONSUMER


def test_an_operation_that_stalls_is_traced_once():
    with Cluster(LIMITS) as cluster:
        (node,) = cluster.nodes
        node.workers[0].configure(LIMITS, True)
        cluster.connect(b"SUB a 1\r\n", pace=5 * MB)
        publisher = cluster.connect()
        publisher.publish(b"a", 20 * KB, 200)
        cluster.run_until(lambda: not publisher.unread)
        cluster.drain()
        assert node.total("stalls") > 0
        assert sum(operation.startswith(b"PUB a ") for operation in node.traced) == 200
