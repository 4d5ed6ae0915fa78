"""Decodes a histogram, since hdrh reads only integers in the V2 encoding, with 1 to 5 digits."""

import base64
import binascii
import math
import struct
import zlib
from collections.abc import Iterator
from typing import NamedTuple

_DAMAGED = "the histogram is cut short or damaged"
# Each encoding starts with a cookie, whose second hexadecimal digit from the right is a word size.
_WORD_SIZE_BITS = 0xF0
_V0, _V1, _V2 = 0x1C849308, 0x1C849301, 0x1C849303
_COMPRESSED = (_V0 + 1, _V1 + 1, _V2 + 1)
_DOUBLE = (b"\x0c\x72\x12\x4e", b"\x0c\x72\x12\x4f")
_DOUBLE_HEADER_BYTES = 16
_V0_HEADER = struct.Struct(">4xiq16x")
_HEADER = struct.Struct(">4xiiiq8xd")
_WORDS = {2: ">H", 4: ">I", 8: ">Q"}
_MAX_DIGITS = 5
# With five digits there are under 7 million buckets, and a count takes at most nine bytes.
_MAX_BYTES = 64 << 20


class Histogram(NamedTuple):
    counts: dict[float, int]
    """By each bucket's highest value, which is an int unless the histogram is of doubles."""
    is_from_go: bool
    """Up to its release 1.2, the Go library gives every histogram an index offset of 1."""


def decode(text: str) -> Histogram:
    """Decodes a histogram from base64. Raises ValueError with the cause."""
    try:
        data = base64.b64decode(text, validate=True)
        is_double = data.startswith(_DOUBLE)
        data = data[_DOUBLE_HEADER_BYTES:] if is_double else data
        return _unpack(_inflate(data) if _cookie(data) in _COMPRESSED else data, is_double)
    except (binascii.Error, struct.error, zlib.error) as error:
        raise ValueError(_DAMAGED) from error


def _cookie(data: bytes) -> int:
    return int(struct.unpack_from(">I", data)[0]) & ~_WORD_SIZE_BITS


def _inflate(data: bytes) -> bytes:
    inflater = zlib.decompressobj()
    inflated = inflater.decompress(data[8:], _MAX_BYTES)
    if not inflater.eof or inflater.unused_data:
        raise ValueError(_DAMAGED)
    return inflated


def _unpack(data: bytes, is_double: bool) -> Histogram:
    cookie = _cookie(data)
    if cookie == _V0:
        digits, lowest = _V0_HEADER.unpack_from(data)
        payload, offset, ratio = data[_V0_HEADER.size :], 0, 1.0
    elif cookie in (_V1, _V2):
        # The counts are written in the order of their values, whatever the index offset says.
        size, offset, digits, lowest, ratio = _HEADER.unpack_from(data)
        payload = data[_HEADER.size :][:size]
        if len(payload) != size:
            raise ValueError(_DAMAGED)
    else:
        raise ValueError("the histogram is in none of HdrHistogram's encodings V0, V1 and V2")
    if not (0 <= digits <= _MAX_DIGITS and lowest > 0) or (is_double and not 0 < ratio < math.inf):
        raise ValueError(_DAMAGED)
    word_bytes = (data[3] & _WORD_SIZE_BITS) >> 4
    filled = _varint_counts(payload) if cookie == _V2 else _fixed_width_counts(payload, word_bytes)
    scale = ratio if is_double else 1
    counts = {_highest_value(index, digits, lowest) * scale: count for index, count in filled}
    return Histogram(counts, is_from_go=offset == 1 and not is_double)


def _fixed_width_counts(payload: bytes, word_bytes: int) -> Iterator[tuple[int, int]]:
    """The index and count of each bucket that is not empty."""
    if word_bytes not in _WORDS:
        raise ValueError(_DAMAGED)
    words = struct.iter_unpack(_WORDS[word_bytes], payload)
    return ((index, count) for index, (count,) in enumerate(words) if count)


def _varint_counts(payload: bytes) -> Iterator[tuple[int, int]]:
    """Like `_fixed_width_counts`, for ZigZag LEB128. A negative number skips empty buckets."""
    index = number = shift = 0
    for byte in payload:
        if byte & 0x80 and shift < 56:  # A ninth byte is always the last, and has eight bits.
            number |= (byte & 0x7F) << shift
            shift += 7
            continue
        number |= byte << shift
        if number & 1:
            index += (number + 1) >> 1
        else:
            if number:
                yield index, number >> 1
            index += 1
        number = shift = 0
    if shift:
        raise ValueError(_DAMAGED)


def _highest_value(index: int, digits: int, lowest: int) -> int:
    # The width doubles every `per_doubling` buckets, but the first two such ranges share a width.
    per_doubling: int = 1 << (10**digits - 1).bit_length()
    doublings = max(0, index // per_doubling - 1)
    width_bits = doublings + lowest.bit_length() - 1
    if width_bits >= 63:
        raise ValueError(_DAMAGED)
    return ((index - doublings * per_doubling + 1) << width_bits) - 1
