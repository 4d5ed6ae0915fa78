"""A command that has lost messages says so, and fails."""

import asyncio
import signal
import sys
from subprocess import PIPE

import pytest

from cli.processes import running
from client.brokers import KINDS, configured

# The commands, with so small a limit that one frame overflows it.
WITH_ROOM_FOR_4 = """
import sys
from subduct.cli.main import main
from subduct.client.protocol import pending
pending.MAX_PENDING_MESSAGES = 4
sys.exit(main())
"""
TEN = [b"%d" % number for number in range(10)]


@pytest.fixture
def broker(shared_server):
    return shared_server("subduct")


@pytest.fixture
async def start_limited(broker):
    processes = []

    async def start(*args):
        command = [sys.executable, "-c", WITH_ROOM_FOR_4, *args, "-s", broker.url, "--datagram"]
        processes.append(await asyncio.create_subprocess_exec(*command, stdout=PIPE, stderr=PIPE))
        return processes[-1]

    yield start
    for process in processes:
        if process.returncode is None:
            process.kill()
        await process.communicate()


@pytest.mark.parametrize(
    ("name", "number"), [("sub", signal.SIGINT), ("sub", signal.SIGTERM), ("reply", signal.SIGINT)]
)
async def test_a_signal_after_an_overflow_is_no_normal_end(
    broker, connect_to, start_limited, name, number
):
    listener = await start_limited(name, "a")
    await listener.stderr.readline()
    await (await connect_to(broker.url, datagram="required")).publish_many("a", TEN)
    assert (await listener.stderr.readline()).startswith(b"Dropping messages on 'a'")
    listener.send_signal(number)
    _, errors = await listener.communicate()
    assert listener.returncode == 1 and b"dropped 6 messages on 'a'" in errors


@pytest.mark.parametrize(("count", "status"), [(4, 0), (5, 1)])
async def test_a_count_fails_if_its_messages_have_a_gap(
    broker, connect_to, start_limited, count, status
):
    sub = await start_limited("sub", "a", "--raw", "--count", str(count))
    await sub.stderr.readline()
    publisher = await connect_to(broker.url, datagram="required")
    await publisher.publish_many("a", TEN)
    assert [await sub.stdout.readline() for _ in range(4)] == [b"0\n", b"1\n", b"2\n", b"3\n"]
    await publisher.publish("a", b"10")
    assert await sub.wait() == status


async def test_request_fails_if_it_dropped_replies(broker, connect_to, start_limited):
    responder = await connect_to(broker.url, datagram="required")
    questions = await responder.subscribe("a", confirm=True)
    request = await start_limited(
        "request", "a", "x", "--raw", "--replies", "10", "--timeout", "30"
    )
    await responder.publish_many((await questions.next(30)).reply, TEN)
    output, errors = await request.communicate()
    assert (request.returncode, output.split()) == (1, TEN[:4])
    assert b"dropped 6 messages" in errors


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("reads_on", [True, False])
async def test_sub_fails_after_the_server_cut_it_off_as_a_slow_consumer(kind, connect_to, reads_on):
    with (
        configured(kind, 'max_pending: 2MB\nwrite_deadline: "0.2s"') as daemon,
        running("sub", "a", "--raw", "-s", daemon.url) as sub,
    ):
        publisher = await connect_to(daemon.url)
        async with asyncio.timeout(30):
            while "Slow Consumer" not in daemon.log:
                await publisher.publish("a", bytes(100_000))
        if reads_on:
            reading = asyncio.ensure_future(asyncio.to_thread(sub.stdout.read))
            assert (await asyncio.to_thread(sub.stderr.readline)).startswith(b"Incoming messages")
        sub.terminate()
        assert sub.wait(30) == 1
        assert b"ended while this client was behind" in sub.stderr.readlines()[-1]
        if reads_on:
            await reading


async def test_sub_quotes_the_broker_goes_on_and_fails_at_its_count(connect_to):
    with (
        configured("subduct", "max_pending: 2MB") as daemon,
        running("sub", "a", "--raw", "--count", "300", "-s", daemon.url) as sub,
    ):
        publisher = await connect_to(daemon.url)
        await publisher.publish_many("a", [bytes(100_000)] * 300)
        await publisher.flush()
        reading = asyncio.ensure_future(asyncio.to_thread(sub.stdout.read))
        lines = [await asyncio.to_thread(sub.stderr.readline) for _ in range(3)]
        assert b"the server said 'Slow Consumer'" in lines[1] and b"Reconnected" in lines[2]
        await publisher.publish_many("a", [b"after"] * 300)
        assert (await reading).endswith(b"after\n")
        assert sub.wait(30) == 1 and b"may be lost" in sub.stderr.read()
