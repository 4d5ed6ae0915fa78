"""Reading header blocks."""

import pytest

from subduct.client.protocol.headers import decode_headers


@pytest.mark.parametrize(
    ("block", "expected"),
    [
        (b"NATS/1.0 503\r\n\r\n", (503, {})),
        (b"NATS/1.0\r\nA: 1\r\nA:2\r\nB: x:y\r\n\r\n", (None, {"A": "1, 2", "B": "x:y"})),
        (b"\xff\xfe\r\nno colon", (None, {})),
    ],
)
def test_any_header_block_is_read(block, expected):
    assert decode_headers(block) == expected
