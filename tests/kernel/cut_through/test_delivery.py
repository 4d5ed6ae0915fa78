"""What clients hear through cut-through, on each engine, with one worker and with two."""

import itertools
import random
import re
import shutil
import socket
import time

import pytest

from harness.configured import users
from harness.link import BROKER, BROKER_6
from harness.waiting import eventually
from harness.wire import DatagramWire, pub
from kernel.cut_through import sequence_numbers
from kernel.cut_through.early_link import MARKS, NO_BURST_S, SERVED, msg, pass_on, tcp_info
from kernel.cut_through.soak.faulty_wire import FaultyWire
from server.monitoring.monitored_broker import MonitoredBroker
from subduct.cli.dashboard.sample import TRAFFIC
from subduct_kernel.loader.hooks import ATTACH_TCX_INGRESS

ENGINES = "--io uring --workers 2", "--io epoll --workers 1"
pytestmark = [*MARKS, pytest.mark.parametrize("running", ENGINES, indirect=True)]
on_both_families = pytest.mark.parametrize("host", [BROKER, BROKER_6])

PUB, MSG = pub(b"a", b"x"), msg(b"a", b"x")
RIGHTS = "publish_rights"
REFUSAL = b"-ERR 'Permissions Violation for Publish to \"%b\"'\r\n"
ACCOUNTS = {
    "accounts": {
        "SHOP": {"users": [{"user": "shop", "password": "p"}], "exports": [{"stream": "b"}]},
        "AUDIT": {
            "users": [{"user": "audit", "password": "p"}],
            "imports": [{"stream": {"account": "SHOP", "subject": "b"}}],
        },
    }
}
HEADERS = b"NATS/1.0\r\nA: b\r\n\r\n"
FORMS = {
    PUB: MSG,
    b"PUB a 0\r\n\r\n": b"MSG a 1 0\r\n\r\n",
    b"PUB a r 2\r\nxy\r\n": b"MSG a 1 r 2\r\nxy\r\n",
    b"PUB a  3\r\nxyz\r\n": b"MSG a 1 3\r\nxyz\r\n",  # as nats-py writes it
    b"HPUB a 18 19\r\n%bx\r\n" % HEADERS: b"HMSG a 1 18 19\r\n%bx\r\n" % HEADERS,
    b"HPUB a  18 18\r\n%b\r\n" % HEADERS: b"HMSG a 1 18 18\r\n%b\r\n" % HEADERS,
    b"HPUB a r.s 18 19\r\n%bx\r\n" % HEADERS: b"HMSG a 1 r.s 18 19\r\n%bx\r\n" % HEADERS,
    pub(b"a", bytes(range(256)) * 5): msg(b"a", bytes(range(256)) * 5),
}


def log_in(early, user, commands=b""):
    return early.join(commands, user=user, password="p")


@on_both_families
@pytest.mark.parametrize("timestamps", ["1", "0"])
@pytest.mark.parametrize("unfinished_checksums", ["on", "off"])
def test_each_form_of_pub_arrives_from_a_frozen_broker_and_only_once(
    early, host, timestamps, unfinished_checksums
):
    with early.sysctl(early.far, "tcp_timestamps", timestamps):
        publisher, subscriber = early.pair(host=host, headers=True)
    early.far.run(f"ethtool -K far0 tx {unfinished_checksums}")
    with early.frozen():
        for data, expected in FORMS.items():
            time.sleep(NO_BURST_S)
            publisher.send(data)
            assert subscriber.reader.read(len(expected)) == expected
    early.far.run("ethtool -K far0 tx on")
    assert (publisher.ask(), subscriber.ask()) == (b"", b"")


def test_a_request_and_its_reply_need_no_broker(early):
    asker, responder = early.join(b"SUB inbox.* 1\r\n"), early.join(b"SUB a 1\r\n")
    with early.frozen():
        for number in range(100):
            pass_on(asker, responder, b"%d?" % number)
            pass_on(responder, asker, b"%d!" % number, b"inbox.%d" % number)
    assert (asker.ask(), responder.ask()) == (b"", b"")


def test_wildcards_match_and_each_subscription_has_its_copy(early):
    publisher = early.join()
    several = early.join(b"SUB a.b 1\r\nSUB a.* 22\r\nSUB > 333\r\nSUB a.c 4\r\nSUB a.b.> 5\r\n")
    single = early.join(b"SUB *.b 1\r\n")
    with early.frozen():
        pass_on(publisher, single, b"x", b"a.b")
    copies = re.findall(rb"MSG a\.b (\d+) 1\r\nx\r\n", heard := several.ask())
    assert sorted(copies) == [b"1", b"22", b"333"]
    assert heard == b"".join(msg(b"a.b", b"x", sid) for sid in copies)


def test_a_queue_group_shares_the_messages(early):
    publisher, watcher = early.pair()
    members = [early.join(b"SUB a workers 1\r\n") for _ in range(3)]
    with early.frozen():
        for number in range(30):
            pass_on(publisher, watcher, b"%d" % number)
    shares = [re.findall(rb"\r\n(\d+)\r\n", member.ask()) for member in members]
    assert sorted(int(each) for share in shares for each in share) == list(range(30))
    assert all(shares)


@pytest.mark.parametrize("echo", [True, False])
def test_a_client_hears_itself_only_with_echo(early, echo):
    publisher, other = early.join(b"SUB a 1\r\n", echo=echo), early.join(b"SUB a 1\r\n")
    early.check(publisher, PUB, {publisher: MSG * echo, other: MSG})


def test_a_second_connect_changes_echo_and_verbosity(early):
    client = early.join(b"SUB a 1\r\n")
    client.ask(b'CONNECT {"verbose":false,"pedantic":false,"echo":false}\r\n')
    early.check(client, PUB, {})
    client.ask(b'CONNECT {"verbose":true,"echo":true}\r\n')
    early.check(client, PUB, {client: b"+OK\r\n" + MSG}, "strict_client")
    client.ask(b'CONNECT {"verbose":false,"pedantic":false,"echo":true}\r\n')
    early.check(client, PUB, {client: MSG})


def test_a_second_connect_that_asks_for_datagrams_leaves_cut_through(early):
    publisher, subscriber = early.pair()
    early.check_pair(publisher, subscriber)
    subscriber.ask(b'CONNECT {"verbose":false,"pedantic":false,"subduct_datagram":1}\r\n')
    early.settle()
    assert early.outcome(publisher.send, PUB) != SERVED
    assert (publisher.ask(), subscriber.ask()) == (b"", MSG)


def test_publish_permissions_hold_and_a_reload_revokes_them_at_once(early):
    early.reload(users(writer={"publish": ["a"]}, reader=None))
    publisher, subscriber = log_in(early, "writer"), log_in(early, "reader", b"SUB * 1\r\n")
    early.check_pair(publisher, subscriber)
    early.check(publisher, pub(b"b", b"x"), {publisher: REFUSAL % b"b", subscriber: b""}, RIGHTS)
    early.reload(users(writer={"publish": ["b"]}, reader=None))
    early.check(publisher, PUB, {publisher: REFUSAL % b"a", subscriber: b""}, RIGHTS)
    early.check(publisher, pub(b"b", b"x"), {subscriber: msg(b"b", b"x")})


def test_a_reload_that_denies_a_subject_keeps_it_from_a_wildcard(early):
    early.reload(users(writer=None, reader=None))
    publisher, subscriber = log_in(early, "writer"), log_in(early, "reader", b"SUB * 1\r\n")
    early.check_pair(publisher, subscriber)
    early.reload(users(writer=None, reader={"subscribe": {"deny": ["a"]}}))
    early.check(publisher, PUB, {subscriber: b""}, "checked_subscriber")
    early.reload(users(writer=None, reader=None))
    early.check_pair(publisher, subscriber)


def test_a_responder_may_answer_what_it_was_asked(early):
    early.reload(users(asker=None, responder={"allow_responses": True}))
    asker, responder = log_in(early, "asker", b"SUB r 1\r\n"), log_in(early, "responder")
    responder.ask(b"SUB a 1\r\n")
    request = {responder: b"MSG a 1 r 0\r\n\r\n"}
    early.check(asker, b"PUB a r 0\r\n\r\n", request, "checked_subscriber")
    assert early.outcome(responder.send, pub(b"r", b"x")) != SERVED
    assert (responder.ask(), asker.ask()) == (b"", msg(b"r", b"x"))


def test_a_second_connect_as_another_user_has_that_users_permissions(early):
    early.reload(users(free=None, bound={"publish": ["b"]}))
    publisher, subscriber = log_in(early, "free"), log_in(early, "free", b"SUB a 1\r\n")
    early.check_pair(publisher, subscriber)
    publisher.ask(b'CONNECT {"verbose":false,"pedantic":false,"user":"bound","pass":"p"}\r\n')
    early.check(publisher, PUB, {publisher: REFUSAL % b"a", subscriber: b""}, RIGHTS)


def test_accounts_are_apart_unless_one_imports_from_another(early):
    early.reload(ACCOUNTS)
    publisher, own = log_in(early, "shop"), log_in(early, "shop", b"SUB * 1\r\n")
    foreign = log_in(early, "audit", b"SUB * 1\r\n")
    early.check(publisher, PUB, {own: MSG, foreign: b""})
    early.check(publisher, pub(b"b", b"x"), dict.fromkeys([own, foreign], msg(b"b", b"x")))
    early.check(foreign, PUB, {own: b"", foreign: MSG})


@pytest.mark.skipif(not shutil.which("nft"), reason="needs nft: run `apt install nftables`")
def test_a_client_whose_address_this_host_translates_gets_nothing_early(early):
    """An early segment would have the socket's port, which the client does not know."""
    port, publisher = early.daemon.port, early.join()
    early.near.run("nft add table ip nat")
    early.near.run("nft add chain ip nat in { type nat hook prerouting priority 0 ; }")
    early.near.run(f"nft add rule ip nat in tcp dport 4 dnat to {BROKER}:{port}")
    early.daemon.port = 4
    try:
        subscriber = early.join(b"SUB a 1\r\n")
        early.check_pair(publisher, subscriber, "other_subscriber")
        early.hang_up()
    finally:
        early.daemon.port = port
        early.near.run("nft delete table ip nat")


def test_a_reload_lowers_max_payload_for_the_kernel_too(early):
    publisher, subscriber = early.pair()
    early.check(publisher, pub(b"a", bytes(101)), {subscriber: msg(b"a", bytes(101))})
    early.reload({"max_payload": 100})
    publisher.ask(), subscriber.ask()
    early.check(publisher, pub(b"a", bytes(100)), {subscriber: msg(b"a", bytes(100))})
    publisher.send(pub(b"a", bytes(101)))
    assert publisher.rest() == b"-ERR 'Maximum Payload Violation'\r\n"
    assert subscriber.ask() == b""


def test_nothing_comes_after_an_unsub(early):
    publisher, subscriber = early.pair()
    early.check_pair(publisher, subscriber)
    subscriber.ask(b"UNSUB 1\r\n")
    early.check(publisher, PUB, {subscriber: b""})


@pytest.mark.parametrize("queue", [b"", b"q "])
@pytest.mark.parametrize(("count", "more"), [(5, 2), (3, 0), (2, 0)])
def test_an_unsub_count_includes_early_messages(early, queue, count, more):
    publisher, subscriber = early.join(), early.join(b"SUB a %b1\r\n" % queue)
    with early.frozen():
        for _ in range(3):
            pass_on(publisher, subscriber, b"x")
    subscriber.ask(b"UNSUB 1 %d\r\n" % count)
    for _ in range(4):
        early.outcome(publisher.send, PUB)
        publisher.ask()
    assert subscriber.ask() == MSG * more
    assert early.control.status()["subscriptions"] == 0


def test_a_client_with_nagles_algorithm_is_served_and_heard_once(early):
    publisher, subscriber = early.pair()
    publisher.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, False)
    before = early.counts()
    for number in range(300):
        pass_on(publisher, subscriber, b"%d" % number)
    assert SERVED in early.since(before)
    assert (publisher.ask(), subscriber.ask()) == (b"", b"")


def test_messages_of_every_size_pass_the_end_of_the_ring(early):
    (publisher, subscriber), before = early.pair(), early.counts()
    for size in itertools.cycle(range(0, 1400, 7)):
        pass_on(publisher, subscriber, random.Random(size).randbytes(size))
        if size == 0 and early.since(before).get(SERVED, 0) > 300:
            break
    assert (publisher.ask(), subscriber.ask()) == (b"", b"")


def test_the_brokers_copy_repairs_early_segments_that_are_lost_across_the_end_of_the_ring(early):
    publisher, subscriber = early.pair()
    payloads = [random.Random(index).randbytes(1000 + index) for index in range(8)]
    lost_early = 0
    for _ in range(5):
        with FaultyWire(early, 1, faults=["lost"], hooks=[ATTACH_TCX_INGRESS]):
            for payload in payloads[:4]:
                lost_early += early.outcome(publisher.send, pub(b"a", payload)) == SERVED
        for payload in payloads[4:]:
            early.outcome(publisher.send, pub(b"a", payload))
        assert publisher.ask() == b""
        assert subscriber.ask() == b"".join(msg(b"a", payload) for payload in payloads)
    assert lost_early


def test_frames_and_streams_are_both_served_in_mode_full(early):
    early.control.set_offload("full")
    publisher, subscriber = early.pair()
    sender, receiver = early.join(kind=DatagramWire), early.join(kind=DatagramWire)
    receiver.ask(b"SUB b 1\r\n")
    early.check_pair(publisher, subscriber)
    assert early.kernel_deliveries(sender, b"b", b"y") == 1
    sender.publish(b"a", b"x")
    assert (sender.frames(), subscriber.ask()) == ([], MSG)
    early.check(publisher, pub(b"b", b"z"), {}, "other_subscriber")
    assert {payload for *_, payload in receiver.messages()} == {b"y", b"z"}


def test_monitoring_counts_each_message_once(early):
    (publisher, subscriber), broker = early.pair(), MonitoredBroker(early.daemon)

    def totals():
        with early.near.entered():
            varz, metrics = broker.get("/varz"), broker.metrics()
        names = "messages_in", "messages_out", "bytes_in", "bytes_out"
        return [
            *(varz[name] for name in TRAFFIC),
            *(metrics[f"subduct_{name}_total", "kernel"] for name in names),
            metrics["subduct_cut_through_deliveries_total",],
            early.control.status()["cut_through_deliveries"],
        ]

    other, before = early.join(b"SUB * 1\r\n"), totals()
    with early.frozen():
        for payload in b"x", b"yy", b"zzzz":
            pass_on(publisher, subscriber, payload)
    publisher.ask(pub(b"a", bytes(8)))
    subscriber.ask(), other.ask(b"UNSUB 1\r\n")
    added = [now - then for now, then in zip(totals(), before, strict=True)]
    assert added == [4, 8, 15, 30, 3, 6, 7, 14, 6, 6]
    with early.near.entered():
        connections, subsz = broker.connections(), broker.get("/subsz?subs=1&test=a")
    counted = [[each[name] for name in TRAFFIC] for each in connections]
    assert counted == [[4, 0, 15, 0], [0, 4, 0, 15], [0, 4, 0, 15]]
    assert [each["msgs"] for each in subsz["subscriptions_list"]] == [4]


def test_it_is_switched_off_and_on_under_connected_clients(early):
    publisher, subscriber = early.pair()
    for away in ("tc", False), ("off", None), ("xdp", None):
        early.check_pair(publisher, subscriber)
        early.control.set_offload(away[0], cut_through=away[1])
        status, newcomer = early.settle(), early.join(b"SUB a 1\r\n")
        assert not status["cut_through"]
        assert "cut_through" not in status["interfaces"][0]
        for client in publisher, subscriber:  # Their numbers move on, out of the programs' sight.
            client.ask(pub(b"a", bytes(200_000)))
        publisher.ask(), subscriber.ask(), newcomer.ask()
        early.control.set_offload("tc", cut_through=True)
        early.settle()
        publisher.ask(), subscriber.ask(), newcomer.ask()
        early.check(publisher, PUB, {subscriber: MSG, newcomer: MSG})
        newcomer.ask(b"UNSUB 1\r\n")


def test_a_window_that_moved_while_it_was_off_is_not_announced_as_shut(early):
    publisher, subscriber = early.pair()
    early.control.set_offload("tc", cut_through=False)
    early.settle()
    before = early.control.status()["userspace"]["messages_in"]
    subscriber.send(pub(b"nobody", bytes(1_000_000)))
    eventually(lambda: early.control.status()["userspace"]["messages_in"] > before)
    eventually(lambda: not tcp_info(subscriber.sock).unacked)
    early.control.set_offload("tc", cut_through=True)
    publisher.ask()
    with early.frozen():
        publisher.send(PUB)
        assert tcp_info(subscriber.sock).peer_window > 0
    assert (publisher.ask(), subscriber.ask()) == (b"", MSG)


def test_the_programs_stay_for_a_client_that_is_ahead_until_its_window_opens(early):
    publisher, subscriber, unread = early.ahead_with_a_shut_window()
    status = early.control.set_offload("off")
    assert (status["settled"], status["interfaces"][0]["cut_through"]) == (False, "tcx")
    assert publisher.ask(PUB) == b""
    assert subscriber.ask() == unread + MSG
    assert "cut_through" not in early.settle()["interfaces"][0]


def test_a_kicked_client_that_is_ahead_sees_its_connection_end(early):
    _, subscriber, unread = early.ahead_with_a_shut_window()
    early.control.kick(subscriber.info["client_id"])
    assert subscriber.rest().startswith(unread)


def test_a_slow_consumer_that_is_ahead_is_cut_off_with_no_wrong_byte(early):
    early.reload({"max_pending": 1 << 20, "write_deadline": "100ms"})
    publisher, subscriber, unread = early.ahead_with_a_shut_window()
    payload, sent = bytes(range(256)) * 400, 0
    while early.control.status()["connections"] == 2:
        publisher.ask(pub(b"a", payload))
        sent += 1
    heard = subscriber.rest().removesuffix(b"-ERR 'Slow Consumer'\r\n")
    assert len(heard) >= len(unread)
    assert heard == (unread + msg(b"a", payload) * sent)[: len(heard)]


def test_what_a_client_publishes_just_before_it_leaves_arrives_once(early):
    publisher, subscriber = early.pair()
    with early.frozen():
        pass_on(publisher, subscriber, b"early")
        publisher.send(PUB * 2)
        publisher.sock.shutdown(socket.SHUT_WR)
    assert publisher.reader.read() == b""  # An end of file, and no reset.
    assert subscriber.ask() == MSG * 2


@pytest.mark.parametrize("syncookies", ["1", "2"])
def test_a_new_connection_from_the_same_port_is_not_taken_for_the_old(early, syncookies):
    publisher, subscriber = early.pair()
    address, port = publisher.sock.getpeername(), publisher.sock.getsockname()[1]
    seq, before = sequence_numbers.next_to_send(publisher.sock), early.counts()
    with early.sysctl(early.near, "tcp_syncookies", syncookies), early.frozen():
        publisher.reader.close()
        sequence_numbers.reset(publisher.sock)
        with early.far.entered():
            stranger = sequence_numbers.connect(address, port, seq)
        stranger.send(PUB)
    with stranger, stranger.makefile("rb") as reader:
        assert early.since(before) == {"other_publisher": 1}
        stranger.send(b'CONNECT {"verbose":false,"pedantic":false}\r\nPING\r\n')
        assert b"PONG\r\n" in iter(reader.readline, b"")
        assert subscriber.ask() == MSG  # No login is needed here, so userspace delivers it.
        early.settle()
        eventually(lambda: early.outcome(stranger.send, PUB) == SERVED)
