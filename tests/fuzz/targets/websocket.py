"""The WebSocket layer. An input is a byte of settings, a size of read, and what the peer sends."""

import re
import zlib

from subduct.config.settings import WebSocket
from subduct.server.net.bridge.websocket import WebSocketLayer

REQUEST = (
    b"GET / HTTP/1.1\r\nHost: a.example\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
    b"Sec-WebSocket-Key: a2V5\r\nSec-WebSocket-Version: 13\r\nOrigin: http://a.example:80\r\n"
    b"Sec-WebSocket-Extensions: permessage-deflate; client_max_window_bits\r\n\r\n"
)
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


def feed(settings, pieces):
    layer, plain, replies = WebSocketLayer(settings, secure=False), [], []
    for piece in pieces:
        plain.append(bytes(layer.unwrap(piece)))
        while layer.has_more:
            plain.append(bytes(layer.unwrap(b"")))
        replies.append(layer.replies())
        if layer.ended:
            break
    return b"".join(plain), b"".join(replies), layer.close_bytes(), layer.fault


def check(data):
    choice, size = data[:2].ljust(2)
    stream = data[2:] if choice & 2 else REQUEST + data[2:]
    start = max(len(stream) - len(data), 0)
    size += 1 + len(data) // 64
    pieces = [stream[:start], *(stream[at : at + size] for at in range(start, len(stream), size))]
    plain, *rest = feed(SETTINGS[choice & 1], [stream])
    cut_plain, *cut_rest = feed(SETTINGS[choice & 1], pieces)
    assert rest == cut_rest, (rest, cut_rest)
    replies, _, fault = rest
    assert not replies or re.match(rb"HTTP/1\.1 \d{3} [ -~]+\r\n([ -~]+\r\n)+\r\n", replies), (
        replies
    )
    # zlib gives nothing of a call in which it finds a fault, so either may be the shorter.
    shorter, longer = sorted((plain, cut_plain), key=len)
    assert longer.startswith(shorter) if fault else shorter == longer
