"""The WebSocket layer.

A frame's payload is passed on as it comes. The library's parser waits for the whole frame, and
nats.js puts all that it has queued into one, so only the header is read here.
"""

import re
import zlib
from http import HTTPStatus

from websockets.exceptions import ProtocolError
from websockets.frames import Close, CloseCode, Frame, Opcode

from subduct.config.settings import WebSocket
from subduct.server.net.bridge.layer import CHUNK_BYTES, Bytes, Layer
from subduct.server.net.bridge.upgrade import MAX_REQUEST_BYTES, UpgradeError, answer_upgrade

try:
    from websockets.speedups import apply_mask
except ImportError:
    from websockets.utils import apply_mask

MAX_FRAME_BYTES = 1 << 30
MAX_CONTROL_BYTES = 125
STEPS_PER_TURN = 2048
"""Keeps a chunk of tiny frames from delaying other connections more than any other chunk."""
DEFLATE_ABOVE_BYTES = 64

_FINAL, _DEFLATED, _RESERVED, _MASKED = 0x80, 0x40, 0x30, 0x80
_DEFLATE_TAIL = b"\x00\x00\xff\xff"
_END_OF_REQUEST = re.compile(rb"\r?\n\r?\n")


class WebSocketLayer(Layer):
    def __init__(self, settings: WebSocket, *, secure: bool) -> None:
        self._settings = settings
        self._secure = secure
        self._may_deflate = False
        self._held = b""
        self._close = Close(CloseCode.NORMAL_CLOSURE, "").serialize()
        self._in_message = False
        self._is_final = False
        self._left = 0
        """How many bytes of the current frame's payload are still to come."""
        self._mask = b""
        self._inflater: zlib._Decompress | None = None
        self._deflated: bytes | None = None
        """Input for zlib, or None once zlib is drained. With b"", zlib may still have output."""

    def unwrap(self, data: Bytes) -> Bytes:
        if self._held:
            data, self._held = self._held + data, b""
        if not self.established:
            data = self._upgrade(bytes(data))
            if not self.established:
                return b""
        pieces: list[bytes] = []
        try:
            self._read(memoryview(data), pieces)
        except (ProtocolError, zlib.error) as error:
            self._refuse(CloseCode.PROTOCOL_ERROR, str(error))
        return b"".join(pieces)

    def _upgrade(self, data: bytes) -> bytes:
        try:
            if data and not data[:1].isalpha():
                raise UpgradeError(HTTPStatus.BAD_REQUEST, "not an HTTP request")
            end = _END_OF_REQUEST.search(data, 0, MAX_REQUEST_BYTES)
            if end:
                request = data[: end.start()]
                self._replies, self._may_deflate = answer_upgrade(
                    request, self._settings, secure=self._secure
                )
                self.established = True
                return data[end.end() :]
            if len(data) >= MAX_REQUEST_BYTES:
                raise UpgradeError(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE, "request too large")
            self._held = data
        except UpgradeError as error:
            self._replies = error.response
            self.fail(str(error))
        return b""

    def _read(self, data: memoryview, pieces: list[bytes]) -> None:
        at = inflated = 0
        self.has_more = False
        for _ in range(STEPS_PER_TURN):
            if self._deflated is not None:
                pieces.append(self._inflate(self._deflated, CHUNK_BYTES - inflated))
                inflated += len(pieces[-1])
                if inflated >= CHUNK_BYTES:
                    break
            elif at == len(data) or self.ended:
                return
            elif self._left:
                payload = data[at : at + self._left]
                at += len(payload)
                self._take_payload(payload, pieces)
            elif size := self._take_header(data[at:]):
                at += size
                if not self._left and self._in_message:
                    self._take_payload(data[:0], pieces)
            else:
                self._held = bytes(data[at:])
                return
        self._held = bytes(data[at:])
        self.has_more = not self.ended

    def _take_header(self, data: memoryview) -> int:
        """Returns the header's size, plus a control frame's payload; 0 if it is incomplete."""
        if len(data) < 2:
            return 0
        flags, size = data[0], data[1] ^ _MASKED
        if size & _MASKED:
            raise ProtocolError("mask bit missing")
        opcode = flags & 0x0F
        if flags & _RESERVED or (flags & _DEFLATED and not self._may_deflate):
            raise ProtocolError("reserved bit set")
        if opcode in (Opcode.CLOSE, Opcode.PING, Opcode.PONG):
            return self._take_control(data, size)
        start = 6 if size < 126 else 8 if size == 126 else 14
        if len(data) < start:
            return 0
        if size >= 126:
            size = int.from_bytes(data[2 : start - 4])
        if opcode == Opcode.CONT:
            if not self._in_message or flags & _DEFLATED:
                raise ProtocolError("invalid continuation frame")
        elif opcode not in (Opcode.TEXT, Opcode.BINARY):
            raise ProtocolError(f"unknown opcode {opcode}")
        elif self._in_message:
            raise ProtocolError("new message started before the final frame of the last")
        elif flags & _DEFLATED:
            self._inflater = zlib.decompressobj(-zlib.MAX_WBITS)
        if size > MAX_FRAME_BYTES:
            self._refuse(CloseCode.MESSAGE_TOO_BIG, f"frame of over {MAX_FRAME_BYTES} bytes")
            return 0
        self._in_message, self._is_final = True, bool(flags & _FINAL)
        self._left, self._mask = size, bytes(data[start - 4 : start])
        return start

    def _take_control(self, data: memoryview, size: int) -> int:
        if size > MAX_CONTROL_BYTES:
            raise ProtocolError(f"control frame of over {MAX_CONTROL_BYTES} bytes")
        if not data[0] & _FINAL:
            raise ProtocolError("control frame does not have final bit set")
        if len(data) < 6 + size:
            return 0
        opcode, payload = data[0] & 0x0F, apply_mask(data[6 : 6 + size], bytes(data[2:6]))
        if opcode == Opcode.PING:
            self._replies += Frame(Opcode.PONG, payload).serialize(mask=False)
        elif opcode == Opcode.CLOSE:
            try:
                Close.parse(payload)
            except UnicodeDecodeError:
                self._refuse(CloseCode.INVALID_DATA, "invalid utf8 body in close frame")
            else:
                self._close, self.ended = payload, True
        return 6 + size

    def _take_payload(self, payload: memoryview, pieces: list[bytes]) -> None:
        plain = apply_mask(payload, self._mask)
        self._left -= len(plain)
        if self._left:
            turn = len(plain) % 4
            self._mask = self._mask[turn:] + self._mask[:turn]
        elif self._is_final:
            self._in_message = False
        if self._inflater is None:
            pieces.append(plain)
        else:
            self._deflated = plain if self._in_message else plain + _DEFLATE_TAIL

    def _inflate(self, deflated: bytes, room: int) -> bytes:
        assert self._inflater is not None
        # What follows a final block is padding, which zlib would buffer without limit.
        plain = b"" if self._inflater.eof else self._inflater.decompress(deflated, room)
        self._deflated = self._inflater.unconsumed_tail if len(plain) == room else None
        if self._deflated is None and not self._in_message:
            self._inflater = None
        return plain

    def _refuse(self, code: CloseCode, reason: str) -> None:
        self._close = Close(code, reason[: MAX_CONTROL_BYTES - 2]).serialize()
        self.fail(reason)

    def wrap(self, data: Bytes) -> Bytes:
        if not self._may_deflate or len(data) <= DEFLATE_ABOVE_BYTES:
            return Frame(Opcode.BINARY, data).serialize(mask=False)
        deflater = zlib.compressobj(zlib.Z_BEST_SPEED, wbits=-zlib.MAX_WBITS)
        deflated = deflater.compress(data) + deflater.flush(zlib.Z_SYNC_FLUSH)
        frame = Frame(Opcode.BINARY, deflated.removesuffix(_DEFLATE_TAIL)).serialize(mask=False)
        return bytes([frame[0] | _DEFLATED]) + frame[1:]

    def close_bytes(self) -> Bytes:
        return Frame(Opcode.CLOSE, self._close).serialize(mask=False) if self.established else b""
