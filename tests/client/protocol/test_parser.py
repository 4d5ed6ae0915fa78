"""Parsing a server's output."""

import pytest

from subduct.client.protocol import operations
from subduct.client.protocol.dispatch import DispatchTable
from subduct.client.protocol.operations import Info, PingPong, ProtocolError, ServerError
from subduct.client.protocol.parser import Parser
from subduct.client.protocol.pending import Target

OUTPUT = (
    b'INFO {"max_payload": 9} \r\n+OK\r\nPING\r\nMSG a.b 1 6\r\nPING\r\n\r\n'
    b"msg\ta\x0cb  2 back 0\r\n\r\nHMSG h 3 18 20\r\nNATS/1.0\r\nA: b\r\n\r\nhi\r\n"
    b"MSG a 01 7 0\r\n\r\nMSG for.nobody 9 1\r\nx\r\n"
    b"-ERR 'Invalid Subject'\r\nPONG\r\n"
)
EVENTS = [
    Info({"max_payload": 9}),
    PingPong.PING,
    (1, "a.b", None, b"PING\r\n", {}),
    (2, "a\x0cb", "back", b"", {}),
    (3, "h", None, b"hi", {"A": "b"}),
    (1, "a", "7", b"", {}),
    ServerError("Invalid Subject"),
    PingPong.PONG,
]


def parse(*pieces):
    class Recorder(Target):
        def put(self, message):
            sid = int(self.subject)
            events.append((sid, message.subject, message.reply, message.data, message.headers))

    events = []
    parser = Parser(events.append)
    parser.table = DispatchTable(None, None)
    for sid in 1, 2, 3:
        parser.table.add(sid, Recorder(str(sid)))
    for piece in pieces:
        parser.feed(piece)
    return events


def test_the_parser_takes_input_cut_at_any_byte():
    for cut in range(len(OUTPUT)):
        assert parse(OUTPUT[:cut], OUTPUT[cut:]) == EVENTS


@pytest.mark.parametrize(
    "data",
    [
        b"HTTP/1.1 400 Bad Request\r\n",
        b"INFO [1]\r\n",
        b"INFO {\r\n",
        b"MSG a 1\r\n",
        b"MSG a 1 -1\r\n",
        b"MSG a x 0\r\n\r\n",
        b"MSG a 1 b c 1\r\n",
        b"MSG a 1 99999999999\r\n",
        b"MSG a 1 1\r\nxyz\r\n",
        b"HMSG a 1 5 4\r\n",
        pytest.param(b"INFO " + b"x" * 2 * operations.MAX_LINE_BYTES, id="endless line"),
    ],
)
def test_the_parser_rejects_what_is_not_nats(data):
    with pytest.raises(ProtocolError):
        parse(data)
