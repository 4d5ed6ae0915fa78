"""Headers, binary data and several replies through the commands."""

import json
import random
import subprocess

import pytest

from cli.processes import assert_fails, finish
from harness.daemon import SUBDUCT

on_our_broker = pytest.mark.parametrize("shared_endpoint", ["stream"], indirect=True)


@pytest.fixture
def endpoint(shared_endpoint):
    return shared_endpoint


def test_bytes_in_are_bytes_out_whatever_their_size(start):
    inputs = [b"", b"\0a\r\nb\n\xff\n", random.Random(1).randbytes(2_500_000)]
    sub = start("sub", "a", "--binary", "--count", "3")
    for data in inputs:
        assert finish(start("pub", "a", "--binary"), data) == (0, b"", b"")
    assert finish(sub) == (0, b"".join(inputs), b"")


async def test_json_lines_carry_messages_whole_from_sub_to_pub(start, new_client):
    sub = start("sub", "a", "--json", "--count", "4")
    pub = start("pub", "b", "--json", "-H", "Via: pipe", stdin=sub.stdout)
    client = await new_client()
    copies = await client.subscribe("b", confirm=True)
    for data, reply in (
        (b"", None),
        (b"\0\n\xff", "back"),
        ("é\n".encode(), None),
        (b"\1" * 9000, None),
    ):
        await client.publish("a", data, reply, {"Trace": "größe: 1"})
        copy = await copies.next(30)
        assert (copy.data, copy.reply) == (data, reply)
        assert copy.headers == {"Trace": "größe: 1", "Via": "pipe"}
    assert finish(pub) == (0, b"", b"")


@on_our_broker
def test_headers_go_both_ways_and_a_binary_request_is_echoed(start):
    start("reply", "a", "-H", "From: reply")
    sub = start("sub", "a", "--json", "--count", "1")
    data = b"\0\n\xff"
    asking = start("request", "a", "--binary", "-H", "A:1", "--header", "A: 2:3")
    assert finish(asking, data) == (0, data, b"")
    seen = json.loads(finish(sub)[1])
    assert (seen["subject"], seen["headers"], seen["data_base64"]) == ("a", {"A": "1, 2:3"}, "AAr/")
    assert finish(start("request", "a", "x")) == (0, b"Reply to 'a'\nFrom: reply\nx\n\n", b"")


def test_request_gathers_replies_until_it_has_enough(start):
    for name in "one", "two":
        start("reply", "a", name)
    status, output, _ = finish(start("request", "a", "--raw", "--replies", "2", "--timeout", "600"))
    assert (status, sorted(output.split())) == (0, [b"one", b"two"])


@on_our_broker
def test_request_tells_of_missing_replies_and_of_a_services_failure(start):
    start("reply", "a", "", "-H", "Nats-Service-Error: no", "-H", "Nats-Service-Error-Code: 404")
    status, output, errors = finish(
        start("request", "a", "--raw", "--replies", "2", "--timeout", "1")
    )
    assert (status, output) == (1, b"\n")
    assert errors.decode().splitlines() == [
        "Only 1 of 2 replies came in 1 s",
        "subduct request: the service failed with code 404: 'no'",
    ]


@on_our_broker
def test_bad_input_is_named_and_what_came_before_it_is_sent(start):
    sub = start("sub", "a", "--raw", "--count", "1")
    lines = b'{"data":"good"}\n\n{"headers":{"a b":"c"}}\n'
    assert_fails(start("pub", "a", "--json"), "line 3 of standard input: bad header name", lines)
    assert finish(sub) == (0, b"good\n", b"")
    assert_fails(start("request", "a", "--binary"), "max_payload", bytes(2 << 20))


@pytest.mark.parametrize(
    "arguments", [["x", "--json"], ["--binary", "--count", "2"], ["-H", "no colon"]]
)
def test_arguments_that_make_no_sense_give_the_usage(shared_server, arguments):
    command = [*SUBDUCT, "pub", "a", *arguments, "-s", shared_server("subduct").url]
    result = subprocess.run(command, capture_output=True, input=b"")
    assert result.returncode == 2 and result.stderr.startswith(b"usage: subduct")
