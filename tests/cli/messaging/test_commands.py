"""`subduct pub`, `sub`, `request` and `reply`, as processes."""

import asyncio
import os
import re
import select
import signal
import subprocess
from subprocess import PIPE

import pytest

from cli.processes import assert_fails, finish
from harness.daemon import SUBDUCT


def test_raw_output_is_one_payload_a_line_and_nothing_else(start):
    sub = start("sub", "a.*", "--raw", "--count", "3")
    assert finish(start("pub", "a.b", "--count", "5", b"caf\xe9")) == (0, b"", b"")
    assert finish(sub) == (0, b"caf\xe9\n" * 3, b"")


def test_plain_output_names_the_subject(start):
    sub = start("sub", "a.*", "--count", "1", "--queue", "q")
    finish(start("pub", "a.b", "hello"))
    assert finish(sub) == (0, b"[#1] Received on 'a.b'\nhello\n\n", b"")


@pytest.mark.parametrize("kind", ["pipe", "terminal"])
def test_each_line_is_sent_and_printed_as_it_arrives(start, kind):
    reading, writing = os.pipe() if kind == "pipe" else reversed(os.openpty())
    sub, pub = start("sub", "a", "--raw"), start("pub", "a", stdin=reading)
    for line in b"one\n", b"\n", b"two\n":
        os.write(writing, line)
        assert sub.stdout.readline() == line
    pub.send_signal(signal.SIGINT)
    assert finish(pub) == (130, b"", b"")
    os.close(reading)
    os.close(writing)


def test_a_file_is_sent_as_bytes_with_its_unfinished_last_line(start, tmp_path):
    (tmp_path / "lines").write_bytes(b"\xff\0\r\nlast")
    sub = start("sub", "a", "--raw", "--count", "2")
    with (tmp_path / "lines").open("rb") as file:
        assert finish(start("pub", "a", stdin=file)) == (0, b"", b"")
    assert finish(sub) == (0, b"\xff\0\r\nlast\n", b"")


@pytest.mark.usefixtures("large_udp_buffers")
def test_a_big_pipe_arrives_whole(start):
    lines = b"".join(b"%d\n" % number for number in range(100_000))
    sub = start("sub", "a", "--raw", "--count", "100000")
    assert finish(start("pub", "a"), lines) == (0, b"", b"")
    assert finish(sub) == (0, lines, b"")


async def test_piped_lines_share_frames(relay):
    command = [*SUBDUCT, "pub", "a", "--datagram", "-s", relay.url]
    pub = await asyncio.create_subprocess_exec(*command, stdin=PIPE)
    await pub.communicate(b"x\n" * 1000)
    assert [len(frame.payloads) for frame in relay.published] == [255, 255, 255, 235]


@pytest.mark.parametrize(("text", "answer"), [((), b"ping\n"), (("pong",), b"pong\n")])
def test_reply_gives_its_text_or_echoes(start, text, answer):
    reply = start("reply", "a", *text, "--count", "1", "--queue", "q")
    assert finish(start("request", "a", "ping", "--raw")) == (0, answer, b"")
    assert finish(reply)[0] == 0


def test_reply_outlives_a_message_that_it_cannot_answer(start):
    reply = start("reply", "a", "pong")
    finish(start("pub", "a", "no request"))
    assert reply.stderr.readline().startswith(b"Not answered")
    assert finish(start("request", "a")) == (0, b"Reply to 'a'\npong\n\n", b"")


def test_request_says_so_when_it_leaves_its_input_unread(start, tmp_path):
    start("reply", "a", "pong")
    (tmp_path / "input").write_text("ping")
    with (tmp_path / "input").open() as file:
        status, answer, complaint = finish(start("request", "a", "--raw", stdin=file))
    assert (status, answer) == (0, b"pong\n")
    assert b"give --binary" in complaint


def test_failures_are_one_line(start):
    assert_fails(start("request", "a"), "no responders")
    start("sub", "a")
    assert_fails(start("request", "a", "--timeout", "0.1"), "no reply")
    assert_fails(start("pub", "a b"), "has a space")
    assert_fails(start("pub", "a"), "max_payload", bytes(3 << 20))


def test_the_servers_death_ends_sub_with_one_line(endpoint, start):
    sub = start("sub", "a", "--reconnect", "0")
    endpoint.daemon.process.kill()
    assert_fails(sub, "lost the connection")


def test_sub_and_reply_outlive_a_restart(endpoint, start, restart):
    sub, reply = start("sub", "a", "--raw", "--count", "1"), start("reply", "a", "--count", "1")
    endpoint.daemon.process.kill()
    restart(endpoint.daemon)
    for process in sub, reply:
        assert process.stderr.readline().startswith(b"Reconnecting for up to 60 s: lost the")
        assert process.stderr.readline().startswith(b"Reconnected to 127.0.0.1:")
    assert finish(start("request", "a", "ping", "--raw")) == (0, b"ping\n", b"")
    assert finish(sub) == (0, b"ping\n", b"")
    assert finish(reply)[0] == 0


@pytest.mark.nats_server
@pytest.mark.parametrize(
    ("flag", "status", "start_of_line"),
    [("--datagram", 0, "Using TCP alone"), ("--require-datagram", 1, "subduct pub")],
)
def test_a_missing_datagram_leg_takes_one_line(nats_server, flag, status, start_of_line):
    command = [*SUBDUCT, "pub", "a", "x", flag, "-s", nats_server.url]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == status
    assert re.fullmatch(f"{start_of_line}: .* has no datagram leg.*\n", result.stderr)


async def test_sub_ends_with_what_the_network_did(broker, relay, connect_to):
    command = [*SUBDUCT, "sub", "a", "--raw", "--count", "2", "--datagram", "-s", relay.url]
    sub = await asyncio.create_subprocess_exec(*command, "--fresh", stdout=PIPE, stderr=PIPE)
    await sub.stderr.readline()
    relay.mangles = lambda frame: [frame] * {1: 3, 2: 0, 3: 1}[frame.sequence]
    publisher = await connect_to(broker.url, datagram=True)
    for payload in b"1", b"2", b"3":
        await publisher.publish_many("a", [payload])
    report = b"Messages lost: 1, duplicated: 2, reordered: 0\n"
    assert await sub.communicate() == (b"1\n3\n", report)


@pytest.mark.parametrize(("name", "number"), [("sub", signal.SIGINT), ("reply", signal.SIGTERM)])
def test_a_signal_is_a_normal_end_for_a_listener(start, name, number):
    process = start(name, "a")
    process.send_signal(number)
    assert finish(process) == (0, b"", b"")


def test_a_signal_ends_sub_while_nobody_reads_its_output(start):
    sub = start("sub", "a", "--raw")
    finish(start("pub", "a"), bytes(500_000))
    select.select([sub.stdout], [], [])
    sub.terminate()
    assert sub.wait(30) == 0


def test_sub_ends_quietly_when_its_reader_leaves(start):
    sub = start("sub", "a")
    sub.stdout.close()
    finish(start("pub", "a", "x"))
    assert (sub.wait(30), sub.stderr.read()) == (141, b"")


@pytest.mark.parametrize(
    "arguments",
    [
        ["pub"],
        ["sub", "a", "--count", "0"],
        ["request", "a", "--timeout", "nan"],
        ["sub", "a", "--reconnect", "-1"],
    ],
)
def test_bad_arguments_give_the_usage(broker, arguments):
    result = subprocess.run([*SUBDUCT, *arguments, "-s", broker.url], capture_output=True)
    assert result.returncode == 2 and result.stderr.startswith(b"usage: subduct")
