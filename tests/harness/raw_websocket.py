"""A WebSocket client that shows every frame, and can send ones that no library would."""

import zlib

from websockets.speedups import apply_mask

CONTINUATION, TEXT, BINARY, CLOSE, PING, PONG = 0, 1, 2, 8, 9, 10
FINAL, DEFLATED = 0x80, 0x40
MASK = b"\x01\x22\x83\xf4"
USUAL = {
    "Host": "localhost:8080",
    "Upgrade": "websocket",
    "Connection": "keep-alive, Upgrade",
    "Sec-WebSocket-Key": "dGhlIHNhbXBsZSBub25jZQ==",
    "Sec-WebSocket-Version": "13",
}
OFFER = {"Sec-WebSocket-Extensions": "permessage-deflate; client_max_window_bits"}


def deflated(data):
    deflater = zlib.compressobj(wbits=-15)
    return (deflater.compress(data) + deflater.flush(zlib.Z_SYNC_FLUSH))[:-4]


def request(fields=None, line="GET / HTTP/1.1"):
    """A field that is None is left out."""
    lines = [f"{name}: {value}" for name, value in (USUAL | (fields or {})).items() if value]
    return "\r\n".join([line, *lines, "", ""]).encode()


def frame(payload, flags=FINAL | BINARY, size=None):
    size = len(payload) if size is None else size
    if size < 126:
        length = bytes([0x80 | size])
    else:
        length = b"\xfe" + size.to_bytes(2) if size < 1 << 16 else b"\xff" + size.to_bytes(8)
    return bytes([flags]) + length + MASK + apply_mask(payload, MASK)


def exactly(sock, size):
    data = bytearray()
    while len(data) < size:
        chunk = sock.recv(min(size - len(data), 1 << 20))
        assert chunk, f"closed after {len(data)}"
        data += chunk
    return bytes(data)


def read_response(sock):
    """Its status, and its whole head."""
    head = b""
    while not head.endswith(b"\r\n\r\n"):
        head += exactly(sock, 1)
    return int(head.split()[1]), head


def read_frame(sock):
    flags, size = exactly(sock, 2)
    if size >= 126:
        size = int.from_bytes(exactly(sock, 2 if size == 126 else 8))
    return flags, exactly(sock, size)
