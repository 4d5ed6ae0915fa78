"""Messages among three nodes: all ours, and with nats-server as the seed or as the last to join."""

import collections
import itertools
from random import Random

import pytest

from harness.mesh import Mesh, carry, deliveries
from harness.subject_model import matches, random_pattern, random_subject
from harness.waiting import eventually
from harness.wire import DatagramWire
from subduct.control import Control

OURS, MANY_WORKERS = {}, {"flags": ["--workers", "3", "--io", "epoll"]}
THEIRS = {"reference": True}
SET_UPS = [
    pytest.param([OURS, MANY_WORKERS, {"flags": ["--workers", "2"]}], id="ours"),
    pytest.param([THEIRS, OURS, MANY_WORKERS], id="their seed", marks=pytest.mark.nats_server),
    pytest.param([OURS, MANY_WORKERS, THEIRS], id="our seed", marks=pytest.mark.nats_server),
]


@pytest.fixture(scope="module", params=SET_UPS)
def cluster(request):
    with Mesh() as mesh:
        seed = mesh.start(**request.param[0])
        nodes = [seed, *(mesh.start(seed, **options) for options in request.param[1:])]
        mesh.await_routes(*nodes)
        yield nodes


@pytest.fixture
def dial(cluster):
    clients = []
    yield lambda node, *kind, **more: clients.append(node.dial(*kind, **more)) or clients[-1]
    for client in clients:
        client.send(b"?")
        client.rest()
    Mesh.await_routes(*cluster)  # So that their interest has gone everywhere.


def ours(cluster):
    return [node for node in cluster if node.daemon.folder]


def counted(node, name):
    return Control(node.daemon.control).status()["userspace"][name]


def test_one_seed_is_enough_and_clients_learn_of_every_node(cluster, dial):
    everyone = {f"127.0.0.1:{node.daemon.port}" for node in cluster}
    for node in cluster:
        info = dial(node).info
        assert (info["cluster"], set(info["connect_urls"])) == ("test", everyone)


def test_messages_of_every_shape_cross_whole_and_in_order(cluster, dial):
    sent = [
        (b"PUB a 2\r\nhi\r\n", b"MSG a 1 2\r\nhi\r\n"),
        (b"PUB a  back 0\r\n\r\n", b"MSG a 1 back 0\r\n\r\n"),
        (
            b"HPUB a r 12 14\r\nNATS/1.0\r\n\r\nhi\r\n",
            b"HMSG a 1 r 12 14\r\nNATS/1.0\r\n\r\nhi\r\n",
        ),
        (b"PUB a 500000\r\n%b\r\n" % bytes(500_000), b"MSG a 1 500000\r\n%b\r\n" % bytes(500_000)),
        *((b"PUB a 5\r\n%05d\r\n" % n, b"MSG a 1 5\r\n%05d\r\n" % n) for n in range(3000)),
    ]
    for near, far in itertools.permutations(cluster, 2):
        publisher, subscriber = dial(near, headers=True), dial(far, headers=True)
        for queue in b"", b"q":
            subscriber.ask(b"SUB a %b 1\r\n" % queue)
            carry(publisher, subscriber)
            publisher.send(b"".join(pub for pub, _ in sent))
            assert carry(publisher, subscriber) == b"".join(message for _, message in sent)
            subscriber.ask(b"UNSUB 1\r\n")
            Mesh.await_routes(*cluster)


def test_a_reply_finds_an_inbox_that_was_subscribed_just_before_the_request(cluster, dial):
    for near, far in itertools.permutations(cluster, 2):
        caller, service = dial(near), dial(far)
        service.ask(b"SUB time 1\r\n")
        carry(caller, service)
        while service.ask():
            pass
        for number in range(200):
            caller.send(b"SUB b.%d %d\r\nUNSUB %d 1\r\nPUB time b.%d 0\r\n\r\n" % ((number,) * 4))
            service.send(b"PUB %b 0\r\n\r\n" % service.next_message()[3])
            assert caller.next_message()[2] == b"%d" % number
        service.ask(b"UNSUB 1\r\n")


def test_a_message_crosses_once_to_each_node_that_wants_it_and_to_no_other(cluster, dial):
    for far in ours(cluster):
        near = next(node for node in ours(cluster) if node is not far)
        publisher, subscribers = dial(near), [dial(far), dial(far)]
        subscribers[0].ask(b"SUB once.a 1\r\nSUB once.* 2\r\nSUB once.a p 3\r\n")
        subscribers[1].ask(b"SUB once.> 1\r\nSUB once.* q 2\r\n")
        carry(publisher, subscribers[1])
        before = counted(near, "bytes_out"), counted(far, "bytes_in")
        publisher.send(b"PUB once.a 1\r\nx\r\nPUB unwanted 1\r\nx\r\n" * 100)
        assert [len(deliveries(carry(publisher, each))) for each in subscribers] == [300, 200]
        assert (counted(near, "bytes_out") - 100, counted(far, "bytes_in") - 100) == before
        subscribers[0].ask(b"UNSUB 1\r\nUNSUB 2\r\nUNSUB 3\r\n")
        subscribers[1].ask(b"UNSUB 1\r\nUNSUB 2\r\n")
        Mesh.await_routes(*cluster)


def test_a_queue_group_prefers_local_members_and_then_weighs_the_nodes(cluster, dial):
    near = ours(cluster)[0]
    few, many = (dial(node) for node in cluster if node is not near)
    publisher, local = dial(near), dial(near)
    local.ask(b"SUB jobs q 1\r\nUNSUB 1 100\r\n")
    few.ask(b"SUB jobs q 1\r\n")
    many.ask(b"SUB jobs q 1\r\nSUB jobs q 2\r\nSUB jobs q 3\r\n")
    for member in few, many:
        carry(publisher, member)
    publisher.send(b"".join(b"PUB jobs 4\r\n%04d\r\n" % number for number in range(2100)))
    heard = [[int(m[2]) for m in deliveries(carry(publisher, each))] for each in (local, few, many)]
    assert heard[0] == list(range(100))
    assert sorted(heard[1] + heard[2]) == list(range(100, 2100))
    assert 380 < len(heard[1]) < 620


def test_no_responders_is_said_only_if_no_node_has_one(cluster, dial):
    caller = dial(ours(cluster)[0], headers=True, no_responders=True)
    service = dial(next(node for node in cluster if node is not ours(cluster)[0]))
    caller.ask(b"SUB box 1\r\n")
    service.ask(b"SUB help q 1\r\n")
    carry(caller, service)
    assert caller.ask(b"PUB help box 0\r\n\r\n") == b""
    service.ask(b"UNSUB 1\r\n")
    eventually(lambda: b"503" in caller.ask(b"PUB help box 0\r\n\r\n"))


def test_frames_reach_other_nodes_and_their_messages_come_as_frames(cluster, dial):
    near = ours(cluster)[0]
    framed, stock = dial(near, DatagramWire), dial(cluster[cluster.index(near) - 1])
    stock.ask(b"SUB out 1\r\nSUB out q 2\r\n")
    framed.ask(b"SUB in 1\r\n")
    carry(framed, stock)
    framed.publish(b"out", b"1", b"2")
    framed.frames()
    assert sorted(deliveries(carry(framed, stock))) == [
        (b"out", sid, payload) for sid in (b"1", b"2") for payload in (b"1", b"2")
    ]
    carry(stock, framed)
    stock.send(b"PUB in 1\r\nx\r\n")
    assert framed.receive().payloads == [b"x"]


@pytest.mark.parametrize("seed", range(2))
def test_random_interest_gets_what_one_broker_would_give_it(cluster, dial, seed):
    random, live = Random(seed), {}
    clients = [dial(node) for node in cluster for _ in range(2)]
    publishers = [dial(node) for node in cluster]
    for sid in range(60):
        if live and random.random() < len(live) / 25:
            client, *_ = live.pop(gone := random.choice(list(live)))
            client.ask(b"UNSUB %d\r\n" % gone)
        else:
            pattern = b"r." + random_pattern(random)
            live[sid] = random.choice(clients), pattern, random.choice([b"", b"", b"p", b"q"])
            live[sid][0].ask(b"SUB %b %b %d\r\n" % (*live[sid][1:], sid))
        if sid % 5 < 4:
            continue
        publisher, expected = random.choice(publishers), []
        assert [carry(publisher, client) for client in clients] == [b""] * len(clients)
        for number in range(60):
            subject = b"r." + random_subject(random).replace(b">", b"a").replace(b"*", b"b")
            publisher.send(b"PUB %b 2\r\n%02d\r\n" % (subject, number))
            takers = {
                q or sid for sid, (_, pattern, q) in live.items() if matches(pattern, subject)
            }
            expected += [(taker, b"%02d" % number) for taker in takers]
        seen = [each for client in clients for each in deliveries(carry(publisher, client))]
        seen = [(live[int(to)][2] or int(to), payload) for _, to, payload in seen]
        assert collections.Counter(seen) == collections.Counter(expected)
