"""Encodes and decodes the header block that precedes the payload in HPUB and HMSG."""

import re

from subduct.client.errors import InvalidError

NO_RESPONDERS = 503

cdef object STATUS = re.compile(r"NATS/1\.0 +([0-9]{3})\b")


cdef bint is_name(str name):
    cdef Py_UCS4 character
    for character in name:
        if not "!" <= character <= "~" or character == ":":
            return False
    return len(name) > 0


cdef bint is_value(str value):
    cdef Py_UCS4 character
    for character in value:
        if character in "\r\n" or 0xD800 <= <unsigned>character <= 0xDFFF:
            return False
    return True


def encode_headers(headers):
    cdef list parts = ["NATS/1.0\r\n"]
    for name, value in headers.items():
        if not is_name(str.__str__(name)):
            raise InvalidError(f"bad header name {name!r}; use ASCII with no space or colon")
        if not is_value(str.__str__(value)):
            raise InvalidError(f"the header {name!r} is not one line of text; encode its value")
        parts += (name, ": ", value, "\r\n")
    parts.append("\r\n")
    return "".join(parts).encode()


def decode_headers(bytes block not None):
    first, *lines = block.decode("utf-8", "replace").split("\r\n")
    cdef dict values = {}
    cdef str line
    for line in lines:
        name, colon, value = line.partition(":")
        if colon:
            values.setdefault(name.strip(), []).append(value.strip())
    status = STATUS.match(first) if first != "NATS/1.0" else None
    return int(status[1]) if status else None, {name: ", ".join(v) for name, v in values.items()}
