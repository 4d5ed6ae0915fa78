"""Encodes and decodes the header block that precedes the payload in HPUB and HMSG."""

import re
from collections.abc import Mapping

from subduct.client.errors import InvalidError

NO_RESPONDERS = 503

_NAME = re.compile(r"[!-9;-~]+")
_INVALID_IN_VALUE = re.compile(r"[\r\n\ud800-\udfff]")
_STATUS = re.compile(r"NATS/1\.0 +([0-9]{3})\b")


def encode_headers(headers: Mapping[str, str]) -> bytes:
    for name, value in headers.items():
        if not _NAME.fullmatch(name):
            raise InvalidError(f"bad header name {name!r}; use ASCII with no space or colon")
        if _INVALID_IN_VALUE.search(value):
            raise InvalidError(f"the header {name!r} is not one line of text; encode its value")
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return f"NATS/1.0\r\n{lines}\r\n".encode()


def decode_headers(block: bytes) -> tuple[int | None, dict[str, str]]:
    """Returns the status and the headers. Never fails, as servers relay any block unchecked."""
    first, *lines = block.decode(errors="replace").split("\r\n")
    values: dict[str, list[str]] = {}
    for line in lines:
        name, colon, value = line.partition(":")
        if colon:
            values.setdefault(name.strip(), []).append(value.strip())
    status = _STATUS.match(first)
    return int(status[1]) if status else None, {name: ", ".join(v) for name, v in values.items()}
