"""What is delivered, and by whom, with the daemon's programs attached to a plain veth pair."""

import collections
import re
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest

from harness.configured import reload, users
from harness.daemon import SUBDUCT
from harness.link import BROKER
from harness.subject_model import (
    is_permitted,
    matches,
    random_pattern,
    random_rules,
    random_subject,
)
from harness.wire import DatagramWire, Wire
from subduct.core.policy import Rules
from subduct_kernel.layout import MAX_FANOUT, MODES

pytestmark = pytest.mark.kernel


@pytest.mark.parametrize(
    ("mode", "fanout", "arrives"),
    [
        ("off", 1, False),
        ("filter", 1, False),
        ("xdp", 1, True),
        ("xdp", 3, False),
        ("tc", 1, True),
        ("tc", 3, True),
        ("full", 1, True),
        ("full", 3, True),
    ],
)
def test_offloaded_subjects_arrive_exactly_once_while_the_daemon_is_frozen(
    shared, dial, mode, fanout, arrives
):
    publisher, subscribers = dial(), [dial() for _ in range(fanout)]
    for subscriber, subject in zip(subscribers, [b"md.eq.>", b"md.eq.*", b"md.eq.x"], strict=False):
        subscriber.ask(b"SUB %b 1\r\n" % subject)
    shared.control.set_offload(mode)
    before, payloads = shared.settle(), [b"%d" % number for number in range(100)]
    with shared.frozen():
        for payload in payloads:
            publisher.publish(b"md.eq.x", payload)
        assert [each.arrivals() for each in subscribers] == [payloads if arrives else []] * fanout
    publisher.frames()
    late = [[payload for *_, payload in each.messages()] for each in subscribers]
    assert late == [[] if arrives else payloads] * fanout
    delivered = shared.control.status()["kernel_deliveries"] - before["kernel_deliveries"]
    assert delivered == 100 * fanout * arrives


@pytest.mark.parametrize("mode", MODES)
def test_unwanted_frames_reach_userspace_only_with_offload_off(shared, dial, mode):
    publisher = dial()
    shared.control.set_offload(mode)
    before = shared.settle()
    assert shared.kernel_deliveries(publisher, b"nobody", b"x") == 0
    after = shared.control.status()
    dropped = {
        place: after[place]["drops"]["no_interest"] - before[place]["drops"]["no_interest"]
        for place in ("kernel", "userspace")
    }
    assert dropped == {"kernel": mode != "off", "userspace": mode == "off"}


def test_a_reply_never_misses_an_inbox_that_was_subscribed_just_before_the_request(dial):
    service, caller = dial(), dial()
    service.ask(b"SUB time 1\r\n")
    for round_ in range(1, 10_001):
        caller.send(b"SUB box.%d.* %d\r\nPUB time box.%d.a 0\r\n\r\n" % ((round_,) * 3))
        service.publish(service.receive().reply, b"noon")
        assert caller.receive().sid == round_
        caller.send(b"UNSUB %d\r\n" % round_)


def test_nothing_arrives_after_an_unsub_or_from_an_ended_session(shared, dial):
    for _ in range(50):
        publisher, subscriber = dial(), dial()
        subscriber.ask(b"SUB a 1\r\nSUB b 2\r\n")
        assert shared.kernel_deliveries(publisher, b"a", b"first") == 1
        subscriber.ask(b"UNSUB 1\r\n")
        publisher.publish(b"a", b"unsubscribed")
        publisher.sock.shutdown(socket.SHUT_WR)
        publisher.rest()
        publisher.publish(b"b", b"ended")
        assert subscriber.messages() == [(1, b"a", b"first")]
        subscriber.ask(b"UNSUB 2\r\n")


def received_by(client):
    """Each delivery as its sid, subject and payload."""
    if hasattr(client, "udp"):
        return client.messages()
    lines = client.ask().split(b"\r\n")
    heads = [line.split() for line in lines[:-1:2]]
    return [(int(head[2]), head[1], body) for head, body in zip(heads, lines[1::2], strict=True)]


@pytest.fixture
def set_permissions(shared):
    """Gives each of four users the same rules for publishing and subscribing."""

    def configure(rules):
        blocks = [{"allow": each.allow or [">"], "deny": each.deny} for each in rules]
        config = users(**{f"u{n}": {"publish": b, "subscribe": b} for n, b in enumerate(blocks)})
        assert reload(shared.daemon, shared.file, config) is None

    yield configure
    reload(shared.daemon, shared.file, "")


@pytest.mark.parametrize(
    ("mode", "seed", "has_rules"),
    [
        *((mode, 7, False) for mode in MODES),
        *[("full", 8, False), ("tc", 9, False)],
        *[("full", 1, True), ("tc", 2, True), ("xdp", 3, True), ("off", 1, True)],
    ],
)
def test_every_mode_delivers_to_just_the_subscriptions_that_match_and_may_read(
    shared, dial, set_permissions, mode, seed, has_rules
):
    random, live = Random(seed), {}
    options = [{"echo": False}, {}, {}, {}]
    clients = [
        dial(*[Wire] * (n == 3), user=f"u{n}", password="p", **more)
        for n, more in enumerate(options)
    ]
    rules = dict.fromkeys(clients, Rules())
    before = shared.control.set_offload(mode)["kernel_deliveries"]
    for sid in range(1, 150):
        if has_rules and sid % 30 == 1:
            rules = {client: random.choice([Rules(), random_rules(random)]) for client in clients}
            set_permissions(rules.values())
            for client in clients:
                for revoked in re.findall(rb'sid "(\d+)"', client.ask()):
                    del live[int(revoked)]
        if live and random.random() < len(live) / 20:
            client, *_ = live.pop(gone := random.choice(list(live)))
            client.ask(b"UNSUB %d\r\n" % gone)
        else:
            (client,), queue = (
                random.choices(clients, [2, 3, 3, 1]),
                random.choice([b"", b"", b"p", b"q"]),
            )
            live[sid] = client, random_pattern(random, inner_stars=0.3), queue
            if b"Subscription" in client.ask(b"SUB %b %b %d\r\n" % (*live[sid][1:], sid)):
                del live[sid]
        if sid % 3:
            shared.settle()
        publisher, expected = random.choice(clients[:2]), []
        for frame in range(9):
            subject = random_subject(random)
            payloads = [b"%d.%d" % (frame, n) for n in range(random.choice([1, 1, 2, 5, 120]))]
            publisher.publish(subject, *payloads)
            recipients = {  # A queue group takes a message once, and a plain subscription too.
                queue or sid
                for sid, (client, pattern, queue) in live.items()
                if matches(pattern, subject) and not (client is publisher is clients[0])
                if is_permitted(rules[publisher], subject) and is_permitted(rules[client], subject)
            }
            expected += [
                (recipient, subject, payload) for recipient in recipients for payload in payloads
            ]
        seen = [(client, *each) for client in (publisher, *clients) for each in received_by(client)]
        for client, to, subject, _ in seen:
            assert client is live[to][0] and matches(live[to][1], subject)
            assert not (client is publisher is clients[0])
        seen = [(live[to][2] or to, subject, payload) for _, to, subject, payload in seen]
        assert collections.Counter(seen) == collections.Counter(expected)
    delivered = shared.control.status()["kernel_deliveries"] - before
    if mode in ("xdp", "tc", "full"):
        assert delivered > (100 if has_rules else 500)
    else:
        assert delivered == 0


@pytest.mark.parametrize("batch", [1, 7, 240])
def test_each_queue_group_shares_its_messages_evenly_while_the_daemon_is_frozen(
    shared, dial, batch
):
    publisher, plain, red, blue = dial(), dial(), [dial() for _ in range(3)], [dial(), dial()]
    plain.ask(b"SUB jobs.new 1\r\n")
    for member, subject in zip(red, [b"jobs.new", b"jobs.*", b">"], strict=True):
        member.ask(b"SUB %b red 1\r\n" % subject)
    for member in blue:
        member.ask(b"SUB jobs.> blue 1\r\n")
    payloads = [b"%03d" % number for number in range(240)]
    shared.settle()
    with shared.frozen(), ThreadPoolExecutor(6) as pool:
        for start in range(0, 240, batch):
            publisher.publish(b"jobs.new", *payloads[start : start + batch])
        whole, *shares = pool.map(lambda each: each.arrivals(), [plain, *red, *blue])
    assert [len(share) for share in shares] == [80, 80, 80, 120, 120]
    for group in [whole], shares[:3], shares[3:]:
        assert sorted(payload for share in group for payload in share) == payloads


def test_a_request_and_its_reply_both_pass_while_the_daemon_is_frozen(shared, dial):
    caller, service = dial(), dial()
    caller.ask(b"SUB _INBOX.me.* 1\r\n")
    service.ask(b"SUB time servers 1\r\nSUB time servers 2\r\n")
    shared.settle()
    with shared.frozen():
        caller.publish(b"time", b"?", reply=b"_INBOX.me.1")
        service.publish(service.receive().reply, b"noon")
        assert caller.receive().payloads == [b"noon"]


def test_a_request_that_nobody_serves_gets_its_answer(shared, dial):
    caller = dial(headers=True, no_responders=True)
    caller.ask(b"SUB box 1\r\n")
    assert shared.kernel_deliveries(caller, b"nobody", b"x", reply=b"box") == 0
    assert b"NATS/1.0 503" in caller.ask()


def test_a_monitor_on_everything_leaves_datagram_subscribers_to_the_kernel(shared, dial):
    publisher, subscriber, monitor = dial(headers=True, no_responders=True), dial(), dial(Wire)
    publisher.ask(b"SUB box 1\r\n")
    subscriber.ask(b"SUB a 1\r\nSUB a q 2\r\n")
    monitor.ask(b"SUB > 1\r\n")
    shared.settle()
    with shared.frozen():
        publisher.publish(b"a", b"x", reply=b"box")
        assert subscriber.arrivals() == [b"x", b"x"]
    assert publisher.frames() == subscriber.frames() == []
    assert (monitor.ask(), publisher.ask()) == (b"MSG a 1 box 1\r\nx\r\n", b"")


def test_a_queue_group_with_a_stream_member_is_left_to_userspace(shared, dial):
    publisher, datagram, stock = dial(), dial(), dial(Wire)
    for member in datagram, stock:
        member.ask(b"SUB jobs q 1\r\n")
    assert shared.kernel_deliveries(publisher, b"jobs", *[b"x"] * 100) == 0
    assert len(received_by(datagram)) + len(received_by(stock)) == 100


def test_wildcards_anywhere_are_served_from_a_subjects_first_message(shared, dial):
    publisher, subscriber = dial(), dial()
    subscriber.ask(b"SUB md.*.S0001 1\r\nSUB *.eq.* 2\r\nSUB *.*.*.> 3\r\n")
    before = shared.settle()["kernel"]["drops"]["no_interest"]
    with shared.frozen():
        for subject in b"md.fx.S0001", b"md.eq.S0001", b"md.fx.S0002", b"md.eq.S0001.bid":
            publisher.publish(subject, subject)
        assert [subscriber.receive().sid for _ in range(4)] == [1, 1, 2, 3]
    assert shared.settle()["kernel"]["drops"]["no_interest"] == before + 1
    assert shared.control.explain("md.eq.S0001")["entry"] == "md.*.S0001 *.eq.*"


@pytest.mark.parametrize("kind", [Wire, DatagramWire])
def test_churn_among_siblings_leaves_a_subject_in_the_kernel(shared, dial, kind):
    publisher, subscriber, churner = dial(), dial(), dial(kind)
    subscriber.ask(b"SUB md.eq.acme 1\r\n")
    before, sent = shared.settle()["kernel_deliveries"], 0

    def churn():
        for start in range(0, 300_000, 10_000):
            sids = range(start, start + 10_000)
            churner.ask(b"".join(b"SUB md.eq.%d %d\r\nUNSUB %d\r\n" % (n, n, n) for n in sids))

    with ThreadPoolExecutor() as pool:
        churning = pool.submit(churn)
        while sent < 2000 or not churning.done():
            publisher.publish(b"md.eq.acme", b"%d" % (sent := sent + 1))
            assert subscriber.receive().payloads == [b"%d" % sent]
    churning.result()
    assert shared.control.status()["kernel_deliveries"] - before > 0.99 * sent


@pytest.mark.parametrize("limit", [256, MAX_FANOUT])
def test_fan_out_reaches_its_limit_in_the_kernel_and_past_it_falls_back(link, limit):
    link.serve("--offload", "full", *["--max-fanout", str(limit)] * (limit != 256))
    publisher, subscribers = link.dial(), [link.dial() for _ in range(16)]
    for sid in range(limit):
        subscribers[sid % 16].ask(b"SUB wide %d\r\n" % sid)
    served = link.kernel_deliveries(publisher, b"wide", b"x")
    failed = link.control.status()["kernel"]["drops"]["failed_clones"]  # netdev_max_backlog
    sids = [sid for each in subscribers for sid, *_ in each.messages()]
    assert served + failed == limit
    assert len(sids) == len(set(sids)) >= served - bool(failed) > limit * 0.9
    subscribers[0].ask(b"SUB wide %d\r\n" % limit)
    assert link.kernel_deliveries(publisher, b"wide", b"x") == 0
    assert sum(len(each.frames()) for each in subscribers) == limit + 1
    assert link.control.status()["kernel"]["fallbacks"]["fanout_limit"] == 1


def test_a_hundred_thousand_subjects_are_all_in_the_kernel(shared, dial):
    publisher, subscriber = dial(), dial()
    subscriber.ask(b"".join(b"SUB many.%d.x %d\r\n" % (sid, sid) for sid in range(100_000)))
    assert shared.settle()["table"]["entries"] == 100_000
    with shared.frozen():
        for sid in range(0, 100_000, 997):
            publisher.publish(b"many.%d.x" % sid, b"x")
            assert subscriber.receive().sid == sid


def test_a_subscription_is_in_the_kernel_as_soon_as_the_core_has_read_it(shared, dial):
    publisher, subscriber = dial(), dial()
    subscriber.ask(b"".join(b"SUB many.%d %d\r\n" % (sid, sid) for sid in range(1, 5000)))
    for operation, expected in [(b"SUB > 0\r\n", {0, 7}), (b"UNSUB 0\r\n", {7})] * 2:
        subscriber.ask(operation)
        with shared.frozen():
            publisher.publish(b"many.7", b"x")
            assert {subscriber.receive().sid for _ in expected} == expected
        assert subscriber.frames() == []


def test_nothing_is_missed_while_offload_is_turned_on_among_many_changing_subscriptions(link):
    link.serve("--workers", "2")
    publisher, subscriber, number = link.dial(), link.dial(), 0
    subscriber.ask(b"".join(b"SUB many.%d.x %d\r\n" % (sid, sid) for sid in range(150_000)))
    with ThreadPoolExecutor() as pool:
        switching = pool.submit(link.control.set_offload, "full")
        while not switching.done():
            number += 1
            subscriber.ask(b"UNSUB %d\r\nSUB new.%d %d\r\n" % ((number,) * 3))
            for subject in b"many.%d.x" % number, b"new.%d" % number, b"many.149999.x":
                publisher.publish(subject, b"x")
            assert publisher.frames() == []
            assert sorted(each.sid for each in subscriber.frames()) == [number, 149_999]
    assert switching.result()["table"]["entries"] >= 150_000 - 1
    assert link.kernel_deliveries(publisher, b"many.149999.x", b"x") == 1


def test_mode_switches_and_churn_under_traffic_lose_and_double_nothing(shared, dial):
    publisher, subscriber, monitor, churner = dial(), dial(), dial(Wire), dial()
    subscriber.ask(b"SUB one 1\r\nSUB two.x 2\r\nSUB two.* q 3\r\n")
    monitor.ask(b"SUB two.> 1\r\n")
    modes, rounds = Random(3).choices(MODES, k=60), 0

    def disturb(mode):
        for subject in b"one", b"two.*", b">", b"*.x", b"other":
            churner.ask(b"SUB %b 1\r\nSUB %b x\r\n" % (subject, subject))
            churner.ask(b"UNSUB 1\r\nUNSUB x\r\n")
        return shared.control.set_offload(mode)["mode"]

    with ThreadPoolExecutor() as pool:
        switching = pool.submit(lambda: [disturb(mode) for mode in modes])
        while not switching.done():
            payload = b"%d" % (rounds := rounds + 1)
            publisher.publish(b"one", payload)
            publisher.publish(b"two.x", payload)
            seen = sorted(
                (frame.sid, *frame.share) for frame in (subscriber.receive() for _ in range(3))
            )
            assert seen == [(1, payload), (2, payload), (3, payload)]
    assert switching.result() == modes
    assert publisher.frames() == subscriber.frames() == []
    assert sorted(int(payload) for *_, payload in received_by(monitor)) == [*range(1, rounds + 1)]


def test_ping_and_tcp_on_the_same_interface_are_unharmed(shared, dial):
    assert " 0% packet loss" in shared.far.run(f"ping -c 20 -i 0.002 -s 3000 {BROKER}")
    client, payload = dial(Wire), Random(0).randbytes(1 << 20)
    message = b" %d\r\n%b\r\n" % (len(payload), payload)
    assert client.ask(b"SUB a 1\r\n" + (b"PUB a" + message) * 8) == (b"MSG a 1" + message) * 8


@pytest.mark.parametrize("mode", MODES)
def test_explain_names_the_path_that_a_frame_then_takes(shared, dial, mode):
    publisher, subscriber, stock = dial(), dial(), dial(Wire)
    subscriber.ask(b"SUB one.* 1\r\nSUB two 2\r\nSUB two 3\r\nSUB q g 4\r\nSUB q g 5\r\n")
    subscriber.ask(b"SUB mixed 6\r\nSUB in.*.x 7\r\nSUB once 8\r\nUNSUB 8 1\r\n")
    subscriber.ask(b"".join(b"SUB team g %d\r\n" % sid for sid in range(100, 133)))
    stock.ask(b"SUB staff g 3\r\nSUB mixed 1\r\nSUB stock 2\r\n")
    shared.control.set_offload(mode)

    def counts():
        kernel = shared.settle()["kernel"]
        paths = {"xdp": kernel["xdp_frames"], "tc": kernel["tc_frames"] - kernel["split_frames"]}
        paths |= {"tc+userspace": kernel["split_frames"], "drop": kernel["drops"]["no_interest"]}
        return collections.Counter(paths | kernel["fallbacks"] | {"control_frame": 0})

    subjects = "one.a two q team staff mixed stock in.a.x in.a.y once once nobody a..b"
    for subject in subjects.split():
        said, before = shared.control.explain(subject), counts()
        shared.kernel_deliveries(publisher, subject.encode(), b"x")
        taken = [] if mode == "off" else [said["fallback"] or said["path"]]
        assert list(counts() - before) == taken


def test_the_command_switches_shows_and_explains_and_off_leaves_nothing_attached(shared, dial):
    def offload(*arguments):
        command = [*SUBDUCT, "offload", *arguments, "--control", shared.daemon.control]
        return " ".join(subprocess.check_output(command, text=True).split())

    dial().ask(b"SUB md.> 1\r\n")
    assert "near0: XDP generic, TC " in offload("full")
    assert re.search(r"table entries \d+,.* kernel hits \d", offload("status"))
    assert offload("explain", "md.eq").startswith("path xdp why a message goes to one")
    assert "xdp" in shared.near.run("ip link show near0")
    assert "near0: nothing attached" in offload("off")
    assert "xdp" not in shared.near.run("ip link show near0")
