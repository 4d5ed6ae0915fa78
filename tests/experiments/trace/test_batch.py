import pytest

from subduct.client.protocol.operations import ProtocolError
from subduct_experiments.trace.batch import Batch

STREAM = (
    b"MSG a.b 1 6\r\nPING\r\n\r\n"
    b"PING\r\n"
    b"HMSG \xff\x0c 1 box 12 15\r\nNATS/1.0\r\n\r\nabc\r\n"
    b"msg\tc\rd  1 b\rox 0\r\n\r\n"
    b"-ERR 'a b c d e f g h'\r\n"
)


@pytest.mark.parametrize("step", [1, 2, 7, len(STREAM)])
def test_a_stream_gives_the_same_rows_and_lines_wherever_it_is_cut(step):
    batch, buffer, lines = Batch(True), bytearray(), []
    for at in range(0, len(STREAM), step):
        buffer += STREAM[at : at + step]
        while True:
            start, end = batch.parse(buffer, 9, 5, False, False)
            line, buffer[:end] = buffer[start:end], b""
            if not line:
                break
            lines.append(line)
    assert lines == [b"PING\r\n", b"-ERR 'a b c d e f g h'\r\n"]
    assert {name: column.to_pylist() for name, column in batch.columns().items()} == {
        "time_ns": [5] * 3,
        "subject": [b"a.b", b"\xff\x0c", b"c\rd"],
        "payload_bytes": [6, 3, 0],
        "header_bytes": [0, 12, 0],
        "has_reply": [False, True, True],
        "late": [False] * 3,
        "after_gap": [False] * 3,
        "headers": [b"", b"NATS/1.0\r\n\r\n", b""],
        "payload": [b"PING\r\n", b"abc", b""],
    }


@pytest.mark.parametrize(
    "data",
    [
        b"MSG\r\n",
        b"MSG a 1\r\n",
        b"MSG a 1 b c 0\r\n\r\n",
        b"HMSG a 1 b c d 0 0\r\n\r\n",
        b"MSG a 1 -1\r\n",
        b"MSG a 1 18446744073709551617\r\nx\r\n",
        b"HMSG a 1 2 1\r\nx\r\n",
        b"MSG a 1 1\r\nxyz\r\n",
    ],
)
def test_a_malformed_message_is_refused(data):
    with pytest.raises(ProtocolError):
        Batch(False).parse(bytearray(data), 9, 0, False, False)
