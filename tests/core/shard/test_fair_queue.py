"""A flood of frames costs its own sender, and nobody else."""

import pytest

from harness.simulation import Cluster
from subduct.core.events import Reason
from subduct.core.policy import Limits

FAN_OUT = 16


def session(cluster, first=b""):
    client = cluster.connect().open_session()
    cluster.step()
    client.unread += first
    cluster.step()
    client.frames.clear()
    return client


@pytest.mark.parametrize("workers", [1, 2])
def test_a_flood_overflows_its_own_queue_and_makes_no_turn_long(workers):
    with Cluster(Limits(), [workers]) as cluster:
        audience = [session(cluster, b"SUB flood 1\r\n") for _ in range(FAN_OUT)]
        listener = session(cluster, b"SUB modest 1\r\n")
        flooder = session(cluster)
        modest = [session(cluster) for _ in range(workers)]
        for _ in range(120):
            for _ in range(256):
                flooder.send_frame(b"flood", 1000)
            for sender in modest:
                sender.send_frame(b"modest", 20)
            cluster.step()
            assert sum(len(each.frames) for each in audience) <= 2 * 256 + FAN_OUT
            for each in audience:
                each.frames.clear()
        cluster.run(10)
        assert sum(frame.count(b"....") // 3 for frame in listener.frames) == 120 * workers
        assert cluster.nodes[0].total("queue_full") > 0


def test_senders_share_by_the_work_that_their_frames_take():
    with Cluster(Limits()) as cluster:
        audience = [session(cluster, b"SUB wide 1\r\n") for _ in range(4 * FAN_OUT)]
        listener = session(cluster, b"SUB narrow 1\r\n")
        wide, narrow = session(cluster), session(cluster)
        for _ in range(4000):
            wide.send_frame(b"wide", 20)
            narrow.send_frame(b"narrow", 20)
        cluster.run(40)
        copies = sum(len(each.frames) for each in audience)
        assert len(listener.frames) == pytest.approx(copies, rel=0.15)


def test_frames_that_wait_are_served_in_order_though_their_sender_has_left():
    with Cluster(Limits()) as cluster:
        reader, sender = cluster.connect(b"SUB a 1\r\n"), session(cluster)
        for _ in range(2000):
            sender.send_frame(b"a", 20)
        sender.worker.hang_up(sender.id)
        cluster.run_until(lambda: sender.ending == Reason.CLIENT_CLOSED)
    assert reader.numbers() == {(b"a", sender.id): list(range(1, 2001))}


def test_an_early_sender_gives_up_room_to_later_ones():
    with Cluster(Limits()) as cluster:
        session(cluster, b"SUB a 1\r\n")
        senders, node = [session(cluster) for _ in range(4)], cluster.nodes[0]
        for sender in senders:
            for _ in range(20_000):
                sender.send_frame(b"a", 1000)
        cluster.run(10)
        waiting = 4 * 20_000 - node.total("queue_full") - node.total("messages_in")
        assert 10_000 < waiting <= (32 << 20) // (1000 + 768)
