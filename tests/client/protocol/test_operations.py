"""Parsing a server's output."""

import pytest

from subduct.client.protocol import operations
from subduct.client.protocol.operations import (
    Delivery,
    Info,
    Parser,
    PingPong,
    ProtocolError,
    ServerError,
)

OUTPUT = (
    b'INFO {"max_payload": 9} \r\n+OK\r\nPING\r\nMSG a.b 1 6\r\nPING\r\n\r\n'
    b"msg\ta\x0cb  2 back 0\r\n\r\nHMSG h 3 12 14\r\nNATS/1.0\r\n\r\nhi\r\n"
    b"-ERR 'Invalid Subject'\r\nPONG\r\n"
)
EVENTS = [
    Info({"max_payload": 9}),
    PingPong.PING,
    Delivery(1, b"a.b", b"", (b"PING\r\n",)),
    Delivery(2, b"a\x0cb", b"back", (b"",)),
    Delivery(3, b"h", b"", (b"hi",), b"NATS/1.0\r\n\r\n"),
    ServerError("Invalid Subject"),
    PingPong.PONG,
]


def test_the_parser_takes_input_cut_at_any_byte():
    for cut in range(len(OUTPUT)):
        parser = Parser()
        assert [*parser.feed(OUTPUT[:cut]), *parser.feed(OUTPUT[cut:])] == EVENTS


@pytest.mark.parametrize(
    "data",
    [
        b"HTTP/1.1 400 Bad Request\r\n",
        b"INFO [1]\r\n",
        b"INFO {\r\n",
        b"MSG a 1\r\n",
        b"MSG a 1 -1\r\n",
        b"MSG a 1 b c 1\r\n",
        b"MSG a 1 99999999999\r\n",
        b"MSG a 1 1\r\nxyz\r\n",
        b"HMSG a 1 5 4\r\n",
        pytest.param(b"x" * operations.MAX_LINE_BYTES, id="endless line"),
    ],
)
def test_the_parser_rejects_what_is_not_nats(data):
    with pytest.raises(ProtocolError):
        list(Parser().feed(data))
