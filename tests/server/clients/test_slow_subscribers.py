"""Who may slow a publisher, and who is cut off."""

import collections
import contextlib
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import streams
from harness.configured import Configured
from harness.wire import DatagramWire, Wire
from subduct.control import Control

MIB = 1 << 20
PUB = b"PUB flood 1000\r\n%b\r\n" % bytes(1000)
MSG_BYTES = len(PUB) + len(b" 1")
SET_UPS = [["--io", "uring"], ["--io", "epoll"], ["--workers", "3"]]


@pytest.fixture(params=SET_UPS, ids=" ".join)
def flood(request, serve):
    def run(*flags, mebibytes, pace):
        """Publishes without pause to a reader of `pace` bytes a second, which stops pacing itself
        once all is published. Returns the daemon, and whether the reader got everything."""
        daemon, count = serve(*request.param, *flags), mebibytes * MIB // len(PUB)
        with contextlib.ExitStack() as stack:
            reader, publisher = (
                stack.enter_context(contextlib.closing(Wire(daemon))) for _ in "ab"
            )
            reader.ask(b"SUB flood 1\r\n")
            publisher.sock.settimeout(60)
            sending = stack.enter_context(ThreadPoolExecutor()).submit(publisher.ask, PUB * count)
            left = count * MSG_BYTES
            with contextlib.suppress(ConnectionResetError):
                while left and (chunk := reader.reader.read1(min(pace // 20, 256 << 10))):
                    left -= len(chunk)
                    time.sleep(0 if sending.done() else len(chunk) / pace)
            assert sending.result() == b""
        return daemon, not left

    return run


def counters(daemon):
    return Control(daemon.control).status()["userspace"]


def test_a_slow_reader_slows_the_publisher_and_loses_nothing(flood):
    daemon, got_all = flood(mebibytes=130, pace=80 * MIB)
    assert got_all
    assert counters(daemon)["stalls"] > 0


def test_with_no_fast_producer_stall_a_reader_that_falls_behind_is_cut_off(start):
    broker = start("no_fast_producer_stall: true, max_pending: 2MB")
    broker.dial().ask(b"SUB flood 1\r\n")
    assert broker.dial().ask(PUB * 30_000) == b""
    broker.daemon.wait_for_log("Slow Consumer Detected: MaxPending")
    assert counters(broker.daemon)["stalls"] == 0


def test_with_write_timeout_close_a_trickle_of_reading_does_not_save_a_reader(start):
    broker = start("write_timeout: close, write_deadline: 1s")
    reader = broker.dial()
    reader.ask(b"SUB flood 1\r\n")
    assert broker.dial().ask(PUB * 40_000) == b""
    while "WriteDeadline of 1s Exceeded" not in broker.daemon.log:
        assert reader.reader.read1(64 << 10)
        time.sleep(0.05)


def test_a_slow_reader_loses_nothing_with_the_lowest_limit(flood):
    _, got_all = flood("--max-pending", str(2 * MIB), mebibytes=30, pace=80 * MIB)
    assert got_all


@pytest.mark.parametrize("set_up", SET_UPS, ids=" ".join)
@pytest.mark.parametrize("size", [1000, 100_000])
def test_many_publishers_take_turns_and_may_leave_while_they_wait(serve, set_up, size):
    daemon, senders, count = serve(*set_up, "--max-pending", str(4 * MIB)), 200, 200_000 // size
    heard = collections.defaultdict(list)
    with contextlib.ExitStack() as stack:
        reader, *publishers = (
            stack.enter_context(contextlib.closing(Wire(daemon))) for _ in range(1 + senders)
        )
        reader.ask(b"SUB * 1\r\n")

        def publish():
            for name, publisher in enumerate(publishers):
                line = b"PUB %d %d\r\n" % (name, size)
                publisher.send(b"".join(line + b"%*d\r\n" % (size, n) for n in range(count)))
                publisher.close()

        sending = stack.enter_context(ThreadPoolExecutor()).submit(publish)
        for done in range(senders * count):
            line = reader.reader.readline()
            assert line, daemon.log
            name = int(line.split()[1])
            heard[name].append(int(reader.reader.read(size + 2)))
            if done % count == 0:
                time.sleep(0.003)
        sending.result()
    assert heard == {name: list(range(count)) for name in range(senders)}
    assert counters(daemon)["stalls"] > 0


@pytest.mark.parametrize("set_up", SET_UPS, ids=" ".join)
@pytest.mark.parametrize("size", [1000, 10_000, 100_000])
def test_a_burst_that_arrives_in_one_turn_does_not_cut_off_an_idle_reader(serve, set_up, size):
    daemon, senders, count = serve(*set_up, "--max-pending", str(2 * MIB)), 200, 100_000 // size
    payload = b"%d\r\n%b\r\n" % (size, bytes(size))
    with contextlib.ExitStack() as stack:
        reader, *publishers = (
            stack.enter_context(contextlib.closing(Wire(daemon))) for _ in range(1 + senders)
        )
        reader.ask(b"SUB a 1\r\n")
        with daemon.frozen():
            for publisher in publishers:
                publisher.send((b"PUB a " + payload) * count)
        expected = (b"MSG a 1 " + payload) * count
        for _ in publishers:
            is_whole = reader.reader.read(len(expected)) == expected
            assert is_whole, daemon.log


def test_the_largest_message_fits_the_lowest_limit(serve):
    with contextlib.closing(Wire(serve("--max-pending", str(2 * MIB)))) as client:
        heard = client.ask(b"SUB a 1\r\nPUB a %d\r\n%b\r\n" % (MIB, bytes(MIB)))
    assert heard == b"MSG a 1 %d\r\n%b\r\n" % (MIB, bytes(MIB))


def test_without_back_pressure_that_reader_is_cut_off(flood):
    daemon, got_all = flood("--without", "back-pressure", mebibytes=300, pace=20 * MIB)
    assert not got_all
    assert (counters(daemon)["stalls"], counters(daemon)["slow_consumers"]) == (0, 1)


def test_a_reader_that_only_trickles_is_cut_off_and_not_waited_for(flood):
    daemon, got_all = flood("--max-stall", "1000", mebibytes=130, pace=MIB // 4)
    assert not got_all
    daemon.wait_for_log("Slow Consumer Detected: MaxPending of")


def test_a_reader_below_the_pace_that_max_stall_sets_is_not_waited_for(flood):
    daemon, got_all = flood("--max-stall", "0.3", mebibytes=300, pace=20 * MIB)
    assert not got_all
    daemon.wait_for_log("Slow Consumer Detected: MaxPending of")


@pytest.mark.parametrize("engine", ["uring", "epoll"])
def test_only_a_reader_that_has_stopped_is_cut_off_at_the_write_deadline(serve, engine):
    daemon = serve("--io", engine, "--write-deadline", "1s")
    with contextlib.ExitStack() as stack:
        stopped, slow, idle = (stack.enter_context(contextlib.closing(Wire(daemon))) for _ in "abc")
        for subscriber in stopped, slow:
            subscriber.ask(b"SUB flood 1\r\n")
        idle.ask(PUB * 40_000)
        for _ in range(40):  # For twice the deadline.
            assert len(slow.reader.read(1000 * MSG_BYTES)) == 1000 * MSG_BYTES
            time.sleep(0.05)
        daemon.wait_for_log("cid:1 - Slow Consumer Detected: WriteDeadline of 1s Exceeded")
        assert len(stopped.rest()) < 40_000 * MSG_BYTES
        assert slow.ask() == idle.ask() == b""
        assert counters(daemon)["slow_consumers"] == 1


@pytest.mark.parametrize("set_up", SET_UPS, ids=" ".join)
@pytest.mark.parametrize(
    ("lang", "is_told"), [("", True), ("python-subduct", True), ("go", False)], ids=str
)
def test_a_reader_that_is_cut_off_is_told_unless_that_would_stop_it_from_reconnecting(
    serve, set_up, lang, is_told
):
    daemon = serve(*set_up, "--max-pending", str(2 * MIB))
    with contextlib.closing(Wire(daemon, lang=lang)) as stuck:
        stuck.ask(b"SUB flood 1\r\n")
        with contextlib.closing(Wire(daemon)) as publisher:
            publisher.ask(PUB * 20_000)
        daemon.wait_for_log("Slow Consumer Detected: MaxPending of")
        messages, error, rest = stuck.rest().partition(b"-ERR 'Slow Consumer'\r\n")
    assert (bool(error), rest) == (is_told, b"")
    whole = b"MSG flood 1 1000\r\n%b\r\n" % bytes(1000) * (len(messages) // MSG_BYTES + 1)
    assert messages and whole.startswith(messages)
    assert not is_told or len(messages) % MSG_BYTES == 0


@pytest.mark.parametrize("set_up", SET_UPS, ids=" ".join)
def test_a_reload_that_lowers_the_total_cuts_off_the_worst_offender_alone(set_up):
    with Configured({"write_deadline": "60s"}, *set_up) as broker:
        publisher, stuck = broker.dial(), {name: broker.dial() for name in (b"worst", b"bad")}
        for (name, reader), count in zip(stuck.items(), (4000, 1500), strict=True):
            reader.ask(b"SUB %b 1\r\n" % name)
            streams.publish(publisher, name, count)
        lower = {"max_pending": 40 * MIB, "subduct": {"max_pending_total": 40 * MIB}}
        assert broker.reload({"write_deadline": "60s"} | lower) is None
        broker.daemon.wait_for_log(f"cid:2 - Slow Consumer Detected: MaxPendingTotal of {40 * MIB}")
        assert streams.read(stuck[b"bad"], 1500) == list(range(1500))
        assert counters(broker.daemon)["slow_consumers"] == 1


@pytest.mark.root
@pytest.mark.parametrize("engine", ["uring", "epoll"])
def test_a_frame_does_not_wait_behind_the_flood_of_another_sender(serve, engine):
    daemon, count = serve("--io", engine), 2000
    with contextlib.ExitStack() as stack:
        subscriber, flooder, modest, observer = (
            stack.enter_context(contextlib.closing(kind(daemon)))
            for kind in (*[DatagramWire] * 3, Wire)
        )
        subscriber.ask(b"".join(b"SUB flood %d\r\n" % sid for sid in range(64)))
        observer.ask(b"SUB * 1\r\n")
        with daemon.frozen():
            for _ in range(count):
                flooder.publish(b"flood", b"x")
            modest.publish(b"modest", b"x")
        subjects = [observer.next_message()[1] for _ in range(count + 1)]
    assert subjects.index(b"modest") < count / 2


@pytest.mark.parametrize("engine", ["uring", "epoll"])
def test_a_shutdown_waits_for_a_reader_that_keeps_up_and_not_for_a_stuck_one(engine):
    with Configured({}, "--io", engine) as broker:
        reader, stuck, publisher = (broker.dial() for _ in "abc")
        for subscriber in reader, stuck:
            subscriber.ask(b"SUB a 1\r\n")
        streams.publish(publisher, b"a", 1500)
        broker.daemon.process.terminate()
        assert streams.read(reader, 1500, pace=6_000_000) == list(range(1500))
        assert broker.daemon.process.wait(6) == 0
