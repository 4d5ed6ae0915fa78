"""What only shows when one worker changes the subscriptions while another routes."""

import contextlib
import random
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.wire import DatagramWire, Wire

# More than L1 holds, and each repeated, so that lookups keep going from L2 to L1.
SUBJECTS = [pair + one for pair in range(0, 12_000, 2) for one in (0, 1) * 4]
FLOOD = b"".join(b"PUB s.%d 6\r\n%06d\r\n" % (each, n) for n, each in enumerate(SUBJECTS))


def test_a_new_subscription_misses_nothing_after_its_first_message(serve):
    daemon, stop = serve("--workers", "2"), threading.Event()
    with contextlib.ExitStack() as stack:
        publisher, reader = (stack.enter_context(contextlib.closing(Wire(daemon))) for _ in "ab")

        def publish():
            while not stop.is_set():
                publisher.send(FLOOD * 4)

        stack.enter_context(ThreadPoolExecutor()).submit(publish)
        stack.callback(stop.set)
        for _ in range(100):
            time.sleep(0.02)  # The caches fill with the answer that nobody subscribes.
            reader.send(b"SUB s.> 1\r\nUNSUB 1 200\r\n")
            lines = [reader.reader.readline() for _ in range(400)]
            numbers = [int(line) for line in lines[1::2]]
            assert numbers == [(numbers[0] + step) % len(SUBJECTS) for step in range(200)]


@pytest.mark.parametrize("engine", ["uring", "epoll"])
def test_members_that_come_and_go_change_no_order_and_lose_nothing(serve, engine):
    daemon, stop = serve("--io", engine, "--workers", "2"), threading.Event()
    with contextlib.ExitStack() as stack:
        publisher, *members = (
            stack.enter_context(contextlib.closing(Wire(daemon))) for _ in range(5)
        )
        for steady in members[:2]:
            steady.ask(b"SUB jobs workers 1\r\n")

        def take_part(member, change):
            heard = bytearray()
            while not stop.is_set():
                for operation in change:
                    heard += member.ask(operation)
            return [int(n) for n in re.findall(rb"\n(\d+)\r\n", heard + member.ask())]

        changes = [[b""]] * 2 + [[b"SUB jobs workers 1\r\n", b"UNSUB 1\r\n"]] * 2
        threads = stack.enter_context(ThreadPoolExecutor(4))
        stack.callback(stop.set)
        parts = [threads.submit(take_part, *each) for each in zip(members, changes, strict=True)]
        for start in range(0, 200_000, 500):
            publisher.ask(b"".join(b"PUB jobs 6\r\n%06d\r\n" % (start + n) for n in range(500)))
        stop.set()
        shares = [part.result() for part in parts]
    assert all(share and share == sorted(share) for share in shares)
    assert sorted(n for share in shares for n in share) == list(range(200_000))


def test_frames_that_are_handed_to_another_worker_never_stop_their_own(serve):
    daemon, rng = serve("--workers", "2"), random.Random(0)
    with contextlib.ExitStack() as stack:
        subscriber, sender = (
            stack.enter_context(contextlib.closing(DatagramWire(daemon))) for _ in "ab"
        )
        subscriber.ask(
            b"".join(b"SUB wide %d\r\n" % sid for sid in range(300)) + b"SUB narrow 300\r\n"
        )
        for _ in range(5000):
            sender.publish(b"narrow", b"x")
            due = time.perf_counter() + rng.random() * 60e-6
            while time.perf_counter() < due:  # The other worker is just taking the first.
                pass
            sender.publish(b"wide", b"x")
            time.sleep(0.001)
            assert sender.frames() == []
