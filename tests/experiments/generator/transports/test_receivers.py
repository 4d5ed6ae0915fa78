import socket

import pytest

from subduct.frame import Frame, Kind
from subduct_experiments.errors import RunError
from subduct_experiments.generator.recording.deliveries import MessageCounter, Schedule
from subduct_experiments.generator.transports.datagram import FrameReceiver
from subduct_experiments.generator.transports.endpoint import read_buffer
from subduct_experiments.generator.transports.stream import StreamReceiver, StreamSender

SID = 7


@pytest.fixture
def counter():
    schedule = Schedule()
    schedule.advance(10**6)
    return MessageCounter(schedule)


@pytest.fixture
def stream(counter):
    ours, broker = socket.socketpair()
    with ours, broker:
        receiver = StreamReceiver(StreamSender(ours.fileno()), read_buffer())
        receiver.expect(counter, b"bench", SID, 16)
        yield receiver, broker


@pytest.fixture
def datagrams(counter):
    ours, broker = socket.socketpair(type=socket.SOCK_DGRAM)
    with ours, broker:
        yield FrameReceiver(ours.fileno(), read_buffer(), counter, frame(0)), broker


def payload(number):
    return number.to_bytes(8, "little") + b"\r\nPING\r\n"


def message(number):
    return b"MSG bench %d 16\r\n%b\r\n" % (SID, payload(number))


def frame(*numbers, sid=SID, **changes):
    key = b"\xab\xcd\0\0" + sid.to_bytes(8, "little")
    model = Frame(Kind.MSG, numbers[0], 1, key, b"bench", payloads=list(map(payload, numbers)))
    return model._replace(**changes).encode()


def test_a_stream_may_be_cut_at_any_byte(stream, counter):
    receiver, broker = stream
    for cut in range(1, 3 * len(message(1)) + 15):
        first = counter.received + 1
        data = message(first) + b"PING\r\nINFO {}\r\n" + message(first + 1) + message(first + 2)
        for piece in data[:cut], data[cut:]:
            broker.sendall(piece)
            assert receiver.poll()
        assert (counter.received, counter.duplicated, counter.reordered) == (first + 2, 0, 0)
        assert broker.recv(100) == b"PONG\r\n"


def test_a_message_counts_only_once_its_last_byte_has_come(stream, counter):
    receiver, broker = stream
    for byte in message(1):
        assert counter.received == 0
        broker.sendall(bytes([byte]))
        receiver.poll()
    assert counter.received == 1


@pytest.mark.parametrize(
    "line",
    [b"-ERR 'Slow Consumer'", b"MSG bench 8 16", b"MSG other 7 16", b"MSG bench 7 15", b"x" * 5000],
)
def test_anything_else_on_a_stream_fails_the_run(stream, line):
    receiver, broker = stream
    broker.sendall(message(1) + line + b"\r\n" * (len(line) < 100) + bytes(20))
    with pytest.raises(RunError, match=line[:20].decode()):
        receiver.poll()


def numbered(number, index):
    return message(number).replace(b"bench", b"bench.%07d" % index)


def test_a_stream_of_many_subjects_may_be_cut_at_any_byte(stream, counter):
    receiver, broker = stream
    receiver.expect(counter, b"bench.0000000", SID, 16, 7)
    for cut in range(1, 2 * len(numbered(1, 1))):
        first = counter.received + 1
        data = b"".join(numbered(number, number % 7) for number in (first, first + 1))
        for piece in data[:cut], data[cut:]:
            broker.sendall(piece)
            assert receiver.poll()
        assert (counter.received, counter.duplicated) == (first + 1, 0)


@pytest.mark.parametrize("kept", [None, -3], ids=["whole", "cut"])
@pytest.mark.parametrize("index", [1, 3, 1002, 1_000_002])
def test_a_delivery_on_another_message_s_subject_fails_the_run(stream, counter, index, kept):
    receiver, broker = stream
    receiver.expect(counter, b"bench.0000000", SID, 16, 10**7)
    broker.sendall(numbered(1, 1) + numbered(2, index)[:kept])
    with pytest.raises(RunError, match=f"MSG bench.{index:07}"):
        receiver.poll()


def test_the_end_of_a_stream_fails_the_run(stream):
    receiver, broker = stream
    assert not receiver.poll()
    broker.close()
    with pytest.raises(RunError, match="closed"):
        receiver.poll()


def test_every_payload_of_a_frame_is_checked(datagrams, counter):
    receiver, broker = datagrams
    for data in frame(1, 2, 4), Frame(Kind.READY).encode(), frame(3, 4, 5):
        broker.send(data)
    assert receiver.poll()
    assert (counter.received, counter.duplicated, counter.reordered) == (5, 1, 1)


@pytest.mark.parametrize(
    "data",
    [
        frame(1, sid=SID + 1),
        frame(1, kind=Kind.PUB),
        frame(1, subject=b"bunch"),
        frame(1, payloads=[bytes(15), bytes(17)]),
        frame(1)[:-1],
        b"SD",
    ],
    ids=["sid", "kind", "subject", "lengths", "short", "tiny"],
)
def test_a_wrong_frame_fails_the_run(datagrams, data):
    receiver, broker = datagrams
    broker.send(data)
    with pytest.raises(RunError, match="not ours"):
        receiver.poll()
