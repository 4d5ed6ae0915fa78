import random
import zlib

import pytest

from harness.raw_websocket import (
    BINARY,
    CLOSE,
    CONTINUATION,
    DEFLATED,
    FINAL,
    PING,
    TEXT,
    deflated,
    frame,
)
from subduct.core.testing.websocket_probe import WebSocketProbe

LIMIT = 1 << 20
NORMAL_CLOSE = b"\x88\x02\x03\xe8"


@pytest.mark.parametrize("seed", range(20))
def test_frames_cut_at_any_byte_give_the_same_stream(seed):
    chance, wire, text, pongs = random.Random(seed), b"", b"", b""
    for _ in range(30):
        size = chance.choice([0, 1, 3, 125, 126, 300, 65_536, 600_000])
        message = (chance.randbytes(50) * (size // 50 + 1))[:size]
        flags = chance.choice([TEXT, BINARY, BINARY | DEFLATED])
        text, payload = text + message, deflated(message) if flags & DEFLATED else message
        while chance.random() < 0.5:
            cut = chance.randint(0, len(payload))
            wire += frame(payload[:cut], flags) + frame(b"hi", FINAL | PING) + frame(b"", 0x8A)
            flags, payload, pongs = CONTINUATION, payload[cut:], pongs + b"\x8a\x02hi"
        wire += frame(payload, flags | FINAL)
    codec, heard, at = WebSocketProbe(True, LIMIT), bytearray(), 0
    while at < len(wire):
        size = chance.choice([1, 1, 2, 5, 13, 200, 20_000])
        heard += codec.read(wire[at : at + size], chance.choice([7, 4096, 65_536]))
        at += size
    assert (heard == text, codec.has_ended) == (True, False)
    assert codec.close() == pongs + NORMAL_CLOSE


@pytest.mark.parametrize("room", [1, 999, 1000, 1001, 5000])
def test_each_compressed_message_may_inflate_to_the_limit_and_no_further(room):
    codec, whole = WebSocketProbe(True, 1000), FINAL | BINARY | DEFLATED
    assert codec.read(frame(deflated(bytes(1000)), whole) * 3, room) == bytes(3000)
    assert codec.read(frame(bytes(5000)), room) == bytes(5000)
    assert not codec.has_ended
    assert codec.read(frame(deflated(bytes(1001)), whole) + frame(b"x"), room) == bytes(1000)
    assert int.from_bytes(codec.close()[2:4]) == 1009


def test_what_follows_a_final_block_is_padding():
    deflater = zlib.compressobj(wbits=-15)
    payload = deflater.compress(b"whole") + deflater.flush() + bytes(9000)
    wire = frame(payload, FINAL | BINARY | DEFLATED) + frame(b"next")
    assert WebSocketProbe(True, LIMIT).read(wire, 5) == b"wholenext"


@pytest.mark.parametrize(
    ("wire", "code"),
    [
        (b"\x82\x01x", 1002),
        (frame(b"x", FINAL | 3), 1002),
        (frame(b"x", FINAL | BINARY | 0x20), 1002),
        (frame(b"x", FINAL | CONTINUATION), 1002),
        (frame(b"", BINARY) + frame(b"x"), 1002),
        (frame(b"x", PING), 1002),
        (frame(bytes(126), FINAL | PING), 1002),
        (frame(b"\xff\xff\xff", FINAL | BINARY | DEFLATED), 1002),
        (frame(b"x", FINAL | CLOSE), 1002),
        (frame(b"\x03\xe8\xff", FINAL | CLOSE), 1007),
        (frame(b"\x03\xed", FINAL | CLOSE), 1002),
        (frame(b"x", size=1 << 62), 1009),
    ],
)
def test_a_bad_frame_ends_the_connection_with_its_code(wire, code):
    codec = WebSocketProbe(True, LIMIT)
    assert codec.read(frame(b"before") + wire + frame(b"after"), 99) == b"before"
    assert codec.has_ended
    answer = codec.close()
    assert (answer[0], answer[1], int.from_bytes(answer[2:4])) == (0x88, len(answer) - 2, code)


def test_a_close_is_echoed_just_if_its_reason_is_utf8():
    chance, outcomes = random.Random(0), set()
    alphabet = b"a\x7f\x80\x8f\x90\x9f\xa0\xbf\xc0\xc2\xdf\xe0\xed\xef\xf0\xf4\xf5\xff"
    for _ in range(20_000):
        payload = b"\x0f\xa0" + bytes(chance.choices(alphabet, k=chance.randrange(5)))
        codec = WebSocketProbe(False, LIMIT)
        codec.read(frame(payload, FINAL | CLOSE), 1)
        is_valid = payload[2:].decode(errors="replace").encode() == payload[2:]
        assert (codec.close()[2:] == payload) == is_valid
        outcomes.add((is_valid, len(payload)))
    assert len(outcomes) == 9
