"""Core NATS over TCP, on each engine and across workers."""

import contextlib
import socket
import struct
from concurrent.futures import ThreadPoolExecutor
from random import Random

import nats
import nats.errors
import pytest

from harness.nats_py import settle
from harness.waiting import eventually
from harness.wire import pub


def msg(subject, sid, payload):
    return b"MSG %b %b %d\r\n%b\r\n" % (subject, sid, len(payload), payload)


def test_a_person_can_type_at_it_without_a_connect(dial):
    terminal = dial(greet=False)
    assert terminal.ask(b"sub hi.* 1\r\n") == b"+OK\r\n"
    for key in b"pub hi.there 5\r\nhello\r\n":
        terminal.send(bytes([key]))
    assert terminal.ask() == b"+OK\r\n" + msg(b"hi.there", b"1", b"hello")


def test_input_may_be_cut_at_any_byte(dial):
    client, bystander = dial(greet=False), dial(greet=False)
    client.ask(b'CONNECT {"verbose":false,"headers":true}\r\n')
    text = b"SUB c 1\r\nPUB c r 4\r\na\r\nb\r\nCONNECT {}\r\nHPUB c 2 3\r\nxyz\r\nUNSUB 1\r\n"
    for cut in range(1, len(text)):
        client.send(text[:cut])
        bystander.ask()  # Gives the broker a turn in which to read the first part alone.
        assert client.ask(text[cut:]) == b"MSG c 1 r 4\r\na\r\nb\r\nHMSG c 1 2 3\r\nxyz\r\n"


def test_neighbouring_subjects_that_differ_in_one_byte_are_told_apart(dial):
    client = dial()
    for size in range(1, 41):
        wanted = b"a" * size
        others = [wanted[:at] + b"b" + wanted[at + 1 :] for at in range(size)]
        text = b"".join(pub(wanted, b"yes") + pub(other, b"no") for other in others)
        assert client.ask(b"SUB %b %d\r\n%b" % (wanted, size, text)) == size * msg(
            wanted, b"%d" % size, b"yes"
        )


def test_payloads_of_every_size_arrive_whole_and_in_order(dial):
    random, subscribers, publisher = Random(1), [dial() for _ in range(3)], dial()
    sizes = [*range(70), 999, 1000, 65535, 65536, 1 << 20, *random.choices(range(200_000), k=40)]
    payloads = [random.randbytes(size) for size in sizes]
    for subscriber in subscribers:
        subscriber.ask(b"SUB size 7\r\n")
    publisher.ask(b"".join(pub(b"size", payload) for payload in payloads))
    for subscriber in subscribers:
        assert subscriber.ask() == b"".join(msg(b"size", b"7", payload) for payload in payloads)


def test_a_client_gets_a_message_on_all_its_subscriptions_before_it_gets_the_next(dial):
    subscriber, payloads = dial(), [b"%d" % number for number in range(500)]
    subscriber.ask(b"SUB twins 1\r\nSUB * q 2\r\n")
    dial().ask(b"".join(pub(b"twins", payload) for payload in payloads))
    assert subscriber.ask() == b"".join(
        msg(b"twins", sid, payload) for payload in payloads for sid in (b"1", b"2")
    )


def test_a_burst_of_mixed_messages_reaches_each_subscriber_as_it_was_sent(dial):
    random, publisher = Random(2), dial(headers=True)
    wanted = {b"1": b"mix.a", b"s" * 15: b"mix.", b"s" * 16: b"mix.", b"22": b"mix.l"}
    patterns = {b"mix.a": b"mix.a", b"mix.": b"mix.>", b"mix.l": b"mix.long.*"}
    subscribers = {sid: dial() for sid in wanted}
    text, expected = bytearray(), {sid: bytearray() for sid in wanted}
    for sid, subscriber in subscribers.items():
        subscriber.ask(b"SUB %b %b\r\n" % (patterns[wanted[sid]], sid))
    for _ in range(300):
        subject = random.choice([b"mix.a", b"mix.b", b"other", b"mix.long." + b"x" * 40])
        for _ in range(random.choice([1, 1, 2, 9, 140])):
            reply = random.choice([b"", b"", b"7 ", b"_INBOX.%b " % (b"r" * 30)])
            size = random.choice([0, 1, 16, 25, 40, 300] * 40 + [8191, 8192, 70_000])
            tail = b"%b%d\r\n%b\r\n" % (reply, size, random.randbytes(size))
            text += random.choice([b"PUB %b "] * 20 + [b"PUB %b  ", b"pub\t%b "]) % subject + tail
            for sid in [sid for sid, start in wanted.items() if subject.startswith(start)]:
                expected[sid] += b"MSG %b %b %b" % (subject, sid, tail)
    publisher.ask(text)
    for sid, subscriber in subscribers.items():
        assert subscriber.ask() == expected[sid]


def test_requests_that_outlast_their_responder_are_told_so(dial):
    client = dial(headers=True, no_responders=True)
    client.ask(b"SUB box.* 1\r\nSUB serve 2\r\nUNSUB 2 3\r\n")
    assert client.ask(b"".join(b"PUB serve box.%d 0\r\n\r\n" % n for n in range(200))) == b"".join(
        b"MSG serve 2 box.%d 0\r\n\r\n" % n
        if n < 3
        else b"HMSG box.%d 1 16 16\r\nNATS/1.0 503\r\n\r\n\r\n" % n
        for n in range(200)
    )


def test_each_publishers_order_is_kept_while_subscriptions_churn(dial):
    subscriber, churner, publishers = dial(), dial(), [dial() for _ in range(3)]
    subscriber.ask(b"SUB order.* 1\r\n")
    numbers = [b"%d" % number for number in range(50_000)]

    def publish(index):
        publishers[index].ask(b"".join(pub(b"order.%d" % index, number) for number in numbers))

    with ThreadPoolExecutor() as pool:
        sending = [pool.submit(publish, index) for index in range(3)]
        while not all(job.done() for job in sending):
            churner.ask(b"SUB order.> 1\r\nUNSUB 1\r\n" * 50)
    lines = subscriber.ask().split(b"\r\n")
    for index, job in enumerate(sending):
        job.result()
        head = b"MSG order.%d " % index
        assert [lines[at + 1] for at, line in enumerate(lines) if line.startswith(head)] == numbers


def test_a_queue_group_shares_messages_and_a_spent_member_loses_none(dial):
    members, publisher = [dial() for _ in range(3)], dial()
    members[0].ask(b"SUB jobs g 1\r\nUNSUB 1 5\r\n")
    members[1].ask(b"SUB jobs g 1\r\n")
    members[2].ask(b"SUB * g 1\r\n")
    publisher.ask(pub(b"jobs", b"x") * 2005)
    shares = [member.ask().count(b"MSG") for member in members]
    assert shares[0] == 5
    assert sum(shares) == 2005
    assert min(shares[1:]) > 800


def test_a_queue_group_gets_its_messages_round_robin(dial):
    publisher, members = dial(), [dial() for _ in range(3)]
    for member, subject in zip(members, [b"even.*", b"even.>", b"*.a"], strict=True):
        member.ask(b"SUB %b q 1\r\n" % subject)
    publisher.ask(b"PUB even.a 0\r\n\r\n" * 300)
    assert [member.ask().count(b"MSG") for member in members] == [100] * 3


def test_a_queue_member_with_a_backlog_is_passed_over_until_it_has_read_it(dial):
    publisher, stuck, members = dial(), dial(), [dial(), dial()]
    stuck.ask(b"SUB bulk 1\r\nSUB turns q 2\r\n")
    for member in members:
        member.ask(b"SUB turns q 2\r\n")
    publisher.ask(b"PUB bulk 1000000\r\n%b\r\n" % bytes(1_000_000) * 12)

    def deal():
        publisher.ask(b"PUB turns 0\r\n\r\n" * 60)
        return [member.ask().count(b"MSG") for member in members]

    eventually(lambda: deal() == [30, 30])
    stuck.ask()
    eventually(lambda: deal() == [20, 20])


def test_a_queue_group_loses_nothing_to_a_member_that_comes_and_goes(dial):
    steady, fickle, publisher = dial(), dial(), dial()
    steady.ask(b"SUB shifts g 1\r\n")
    taken = 0
    with ThreadPoolExecutor() as pool:
        sending = pool.submit(
            lambda: [publisher.ask(pub(b"shifts", b"") * 200) for _ in range(500)]
        )
        while not sending.done():
            taken += fickle.ask(b"SUB shifts g 1\r\n").count(b"MSG")
            taken += fickle.ask(b"UNSUB 1\r\n").count(b"MSG")
    sending.result()
    fickle.ask()  # Its worker has then passed on what came too late.
    assert taken + steady.ask().count(b"MSG") == 100_000


def test_many_connections_are_served_in_one_go(dial):
    clients = [dial() for _ in range(300)]
    for client in clients:
        client.ask(b"SUB crowd 1\r\n")
    for client in clients:
        client.send(pub(b"crowd", b"x") + b"PING\r\n")
    for client in clients:
        assert client.reader.read(300 * 18 + 6).replace(b"PONG\r\n", b"") == (
            msg(b"crowd", b"1", b"x") * 300
        )


def test_what_a_client_publishes_before_it_hangs_up_is_delivered(dial):
    subscriber, publisher = dial(), dial(greet=False)
    subscriber.ask(b"SUB last 1\r\n")
    publisher.send(b"CONNECT {}\r\n" + pub(b"last", b"words") * 1000)
    publisher.sock.shutdown(socket.SHUT_WR)
    assert publisher.rest() == b"+OK\r\n" * 1001
    assert subscriber.ask() == msg(b"last", b"1", b"words") * 1000


def test_pending_output_is_sent_before_an_error_closes_the_connection(dial):
    client, big = dial(), bytes(1 << 20)
    client.send(b"SUB own 1\r\n" + pub(b"own", big) * 20 + b"?")
    assert client.rest() == msg(b"own", b"1", big) * 20 + b"-ERR 'Unknown Protocol Operation'\r\n"


def test_a_subscriber_that_stops_reading_is_cut_off_at_64_mib_and_hurts_nobody(dial, status):
    stalled, healthy, publisher, big = dial(), dial(), dial(), bytes(1 << 20)
    for subscriber in stalled, healthy:
        subscriber.ask(b"SUB flood 1\r\n")
    before = status()["userspace"]["slow_consumers"]

    def flood(mebibytes):
        for _ in range(mebibytes):
            publisher.ask(pub(b"flood", big))
            assert healthy.ask() == msg(b"flood", b"1", big)
        return status()["userspace"]["slow_consumers"] - before

    assert flood(63) == 0
    assert flood(40) == 1  # The sockets' own buffers hold some.
    assert len(stalled.rest()) < 40 << 20


def test_a_reset_in_mid_message_leaves_nothing_behind(dial, status):
    eventually(lambda: status()["connections"] == 0)
    for _ in range(20):
        client = dial()
        client.send(b"SUB gone 1\r\n" + pub(b"gone", bytes(500_000)) + b"PUB gone 99\r\nhalf")
        client.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        client.close()
    eventually(lambda: status()["connections"] == status()["subscriptions"] == 0)
    assert dial().ask(pub(b"gone", b"x")) == b""


async def test_nats_py_works_unchanged(broker):
    async with contextlib.AsyncExitStack() as stack:
        service, caller = [await nats.connect(broker.url) for _ in range(2)]
        for client in service, caller:
            stack.push_async_callback(client.close)

        async def shout(message):
            await service.publish(message.reply, message.data.upper(), headers=message.headers)

        await service.subscribe("shout.*", queue="q", cb=shout)
        twice = await service.subscribe("shout.>", max_msgs=2)
        await settle(service)
        for word in b"one", b"two", b"three":
            answer = await caller.request("shout.now", word, 10, headers={"Trace": "7"})
            assert (answer.data, answer.headers) == (word.upper(), {"Trace": "7"})
        assert [(await twice.next_msg()).data for _ in range(2)] == [b"one", b"two"]
        with pytest.raises(nats.errors.NoRespondersError):
            await caller.request("nobody", b"", 10)
