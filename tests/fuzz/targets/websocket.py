"""WebSocket's upgrade and its codec. An input is a byte of settings, a size, and a stream."""

import re
import zlib

from subduct.config.settings import WebSocket
from subduct.core.testing.websocket_probe import WebSocketProbe
from subduct.server.net.websocket_upgrade import UpgradeError, answer_upgrade

REQUEST = (
    b"GET / HTTP/1.1\r\nHost: a.example\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
    b"Sec-WebSocket-Key: a2V5\r\nSec-WebSocket-Version: 13\r\nOrigin: http://a.example:80\r\n"
    b"Sec-WebSocket-Extensions: permessage-deflate; client_max_window_bits\r\n\r\n"
)
MAX_INFLATED = 700_000
SETTINGS = (
    WebSocket(0, "", compression=True),
    WebSocket(0, "", same_origin=True, allowed_origins=("http://a.example",)),
)


def framed(flags, payload):
    size = (
        bytes([0x80 | len(payload)]) if len(payload) < 126 else b"\xfe" + len(payload).to_bytes(2)
    )
    return bytes([flags]) + size + bytes(4) + payload


def deflated(text):
    deflater = zlib.compressobj(wbits=-zlib.MAX_WBITS)
    return (deflater.compress(text) + deflater.flush(zlib.Z_SYNC_FLUSH))[:-4]


SEEDS = [
    b"2\x10" + REQUEST + framed(0x82, b"PING\r\n"),
    b"3\x40" + REQUEST,
    b"0\x00" + framed(0x01, b"PI") + framed(0x89, b"?") + framed(0x80, b"NG\r\n" * 40),
    b"0\x02" + framed(0xC2, deflated(b"PING\r\n" * 9)) + framed(0x88, b"\x03\xe8bye"),
    b"0\x07" + framed(0x42, deflated(bytes(600_000))) + framed(0x80, b"") + framed(0x8A, b""),
    b"1\x03\x82\xff" + (3).to_bytes(8) + b"maskabc",
]
WORDS = [
    *REQUEST.splitlines(keepends=True),
    *(framed(flags, b"") for flags in b"\x00\x02\x42\x80\x82\xc2\x88\x89\x8a"),
    *b"/leafnode /mqtt https:// [::1] :99999 server_max_window_bits Sec-WebSocket-Origin:".split(),
]
BETWEEN_PHRASES = rb"\r\n|\A.."


def generate(random):
    text = random.randbytes(random.randrange(4)) * random.choice([1, 50])
    flags = random.choice(b"\x00\x02\x42\x80\x82\xc2\x89")
    return framed(flags, deflated(text) if flags & 0x40 else text)


def feed(may_deflate, parts, room):
    codec = WebSocketProbe(may_deflate, MAX_INFLATED)
    return b"".join(codec.read(part, room) for part in parts), codec.close(), codec.has_ended


def check(data):
    choice, size = data[:2].ljust(2)
    request, _, stream = (data[2:] if choice & 2 else REQUEST + data[2:]).partition(b"\r\n\r\n")
    try:
        response, may_deflate = answer_upgrade(request, SETTINGS[choice & 1], secure=False)
    except UpgradeError as error:
        response, may_deflate = error.response, False
    assert re.match(rb"HTTP/1\.1 \d{3} [ -~]+\r\n([ -~]+\r\n)+\r\n", response), response
    size += 1 + len(data) // 64
    parts = [stream[at : at + size] for at in range(0, len(stream), size)]
    assert feed(may_deflate, [stream], 1 << 16) == feed(may_deflate, parts, 16 * size)
