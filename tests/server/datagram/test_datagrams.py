"""The datagram leg, served in userspace."""

import contextlib
import socket

import pytest

from harness.waiting import eventually
from harness.wire import DatagramWire
from subduct.frame import Frame, Kind


@pytest.fixture
def drops(status):
    """The drops since the test began, by reason."""
    before = status()["userspace"]["drops"]
    return lambda: {
        reason: count - before[reason]
        for reason, count in status()["userspace"]["drops"].items()
        if count != before[reason]
    }


def test_a_frame_reaches_each_subscription_whole_with_its_sid_and_no_secret(dial_udp):
    first, second, publisher = dial_udp(), dial_udp(), dial_udp()
    first.ask(b"SUB md.> 5\r\nSUB md.* 999999999999999999\r\n")
    second.ask(b"SUB md.x 0\r\n")
    publisher.publish(b"md.x", b"a", b"", b"ccc", reply=b"back", sequence=41)
    assert publisher.frames() == []

    def expected(sid):
        key = bytes(4) + sid.to_bytes(8, "little")
        return Frame(Kind.MSG, 41, publisher.publisher, key, b"md.x", b"back", [b"a", b"", b"ccc"])

    assert first.frames() == [expected(5), expected(999999999999999999)]
    assert second.frames() == [expected(0)]


def test_stock_clients_share_the_subject_space(dial, dial_udp, status):
    stock, modern = dial(), dial_udp()
    stock.ask(b"SUB up x\r\n")
    modern.ask(b"SUB down.* 1\r\n")
    modern.publish(b"up", b"a", b"bb", reply=b"r")
    modern.frames()
    assert stock.ask() == b"MSG up x r 1\r\na\r\nMSG up x r 2\r\nbb\r\n"

    stock.ask(b"PUB down.a 1\r\n1\r\nPUB down.a 1\r\n2\r\nPUB down.b 1\r\n3\r\n")
    together, apart = [(1, [b"1", b"2"])], [(1, [b"1"]), (2, [b"2"])]
    first = together if status()["tuning"]["coalescing"] else apart
    assert [(f.publisher, f.sequence, f.subject, f.payloads) for f in modern.frames()] == [
        *((0, sequence, b"down.a", payloads) for sequence, payloads in first),
        (0, 3, b"down.b", [b"3"]),
    ]


def test_more_frames_than_one_batch_holds_keep_their_order(dial, dial_udp):
    stock, modern = dial(), dial_udp()
    modern.ask(b"SUB many.* 1\r\n")
    stock.ask(b"".join(b"PUB many.%d 0\r\n\r\n" % number for number in range(300)))
    assert modern.messages() == [(1, b"many.%d" % number, b"") for number in range(300)]


def test_what_a_frame_cannot_hold_comes_on_the_stream(dial, dial_udp):
    stock, modern = dial(headers=True), dial_udp(headers=True)
    modern.ask(b"SUB big.> 1\r\nSUB odd 01\r\nSUB odd x\r\n")
    fits, long = bytes(modern.max_frame - 32 - 5 - 2), b"big." + b"s" * 252
    stock.ask(b"PUB big.a %d\r\n%b\r\n" % (len(fits), fits))
    assert modern.messages() == [(1, b"big.a", fits)]
    for operation, delivery in [
        (b"PUB big.a %d\r\n%b!\r\n" % (len(fits) + 1, fits), b"MSG big.a 1 %d" % (len(fits) + 1)),
        (b"HPUB big.a 2 2\r\nhh\r\n", b"HMSG big.a 1 2 2"),
        (b"PUB %b 0\r\n\r\n" % long, b"MSG %b 1 0" % long),
        (b"PUB odd 0\r\n\r\n", b"MSG odd 01 0\r\n\r\nMSG odd x 0"),
    ]:
        stock.ask(operation)
        assert modern.ask().startswith(delivery)
    assert modern.frames() == []


def test_counts_queues_and_echo_apply_to_each_payload(dial_udp):
    limited, members, publisher = dial_udp(), [dial_udp(), dial_udp()], dial_udp(echo=False)
    limited.ask(b"SUB each 1\r\nUNSUB 1 3\r\n")
    for member in *members, publisher:
        member.ask(b"SUB each q 2\r\n")
    publisher.ask(b"SUB each 3\r\n")
    payloads = [b"%03d" % number for number in range(200)]
    publisher.publish(b"each", *payloads)
    assert publisher.frames() == []
    assert [payload for *_, payload in limited.messages()] == payloads[:3]
    shares = [[payload for *_, payload in member.messages()] for member in members]
    assert all(shares)
    assert sorted(shares[0] + shares[1]) == payloads


def test_a_request_that_nobody_serves_is_answered_on_the_stream(dial_udp):
    client = dial_udp(headers=True, no_responders=True)
    client.ask(b"SUB box 1\r\n")
    client.publish(b"nobody", b"?", b"?", reply=b"box")
    assert client.frames() == []
    assert client.ask() == b"HMSG box 1 16 16\r\nNATS/1.0 503\r\n\r\n\r\n" * 2


def test_malformed_frames_are_dropped_and_counted(dial, dial_udp, drops):
    listener, client = dial(), dial_udp()
    listener.ask(b"SUB > 1\r\n")
    good = client.frame(Kind.PUB, 1, b"a", b"r", [b"one", b"two"])
    whole = good.encode()
    bad = [
        *(whole[:cut] for cut in range(len(whole))),
        whole + b"\0",
        *(whole[:at] + bytes([whole[at] + 1]) + whole[at + 1 :] for at in range(8)),
        good._replace(payloads=[]).encode(),
        good._replace(subject=b"").encode(),
        good._replace(subject=b"a 1 0\r\n\r\nMSG b").encode(),
        good._replace(reply=b"r\n").encode(),
        good._replace(kind=Kind.PING).encode(),
        good._replace(payloads=[bytes(9000)]).encode(),
    ]
    for datagram in bad:
        client.udp.send(datagram)
    assert client.frames() == []
    eventually(lambda: drops() == {"malformed": len(bad)})
    assert listener.ask() == b""


def test_frames_without_the_secret_or_from_elsewhere_are_dropped_and_counted(dial, dial_udp, drops):
    listener, client, unproven = dial(), dial_udp(), dial_udp(prove=False)
    listener.ask(b"SUB > 1\r\n")
    good = client.frame(Kind.PUB, 1, b"a", b"", [b"x"])
    for at in 0, 11:
        key = bytearray(good.key)
        key[at] ^= 1
        client.udp.send(good._replace(key=bytes(key)).encode())
    client.udp.send(good._replace(publisher=listener.info["client_id"]).encode())
    unproven.udp.send(good.encode())
    unproven.publish(b"a", b"x")
    eventually(lambda: drops() == {"wrong_secret": 2, "unknown_session": 1, "wrong_address": 2})
    assert listener.ask() == b""


def test_a_session_ends_with_its_connection(dial, dial_udp, drops):
    listener, client = dial(), dial_udp()
    listener.ask(b"SUB > 1\r\n")
    client.sock.shutdown(socket.SHUT_WR)
    client.rest()
    client.publish(b"a", b"x")
    eventually(lambda: drops() == {"unknown_session": 1})
    assert listener.ask() == b""


def test_an_address_is_proven_only_by_its_own_cookie(dial_udp, drops):
    client = dial_udp(prove=False)
    client.udp.send(client.frame(Kind.HELLO).encode())
    cookie = client.receive().sequence
    client.udp.send(client.frame(Kind.PROOF, cookie ^ 1).encode())
    with client.another_socket() as other_port:
        other_port.send(client.frame(Kind.PROOF, cookie).encode())
    with socket.socket(type=socket.SOCK_DGRAM) as other_host:
        other_host.bind(("127.0.0.2", 0))
        other_host.sendto(client.frame(Kind.HELLO).encode(), client.sock.getpeername())
    eventually(lambda: drops() == {"failed_handshake": 3})
    assert client.ask(b"SUB a 1\r\nPUB a 0\r\n\r\n") == b"MSG a 1 0\r\n\r\n"


def test_a_session_gets_a_bounded_number_of_challenges(dial_udp, drops):
    client = dial_udp(prove=False)
    for _ in range(70):
        client.udp.send(client.frame(Kind.HELLO).encode())
    eventually(lambda: drops() == {"too_many_handshakes": 6})


@pytest.mark.parametrize(
    ("listen", "dialled"), [("0.0.0.0", "127.0.0.9"), ("::1", "::1"), ("::", "127.0.0.9")]
)
def test_frames_come_from_the_address_that_the_client_dialled(serve, listen, dialled):
    with contextlib.closing(DatagramWire(serve(host=listen), host=dialled)) as client:
        client.ask(b"SUB a 1\r\n")
        client.publish(b"a", b"x")
        assert client.messages() == [(1, b"a", b"x")]
