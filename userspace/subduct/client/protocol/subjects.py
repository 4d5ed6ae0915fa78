"""Validates and encodes subjects and queue names, so that none can inject an operation."""

import re
import secrets

from subduct.client.errors import InvalidError

DEFAULT_INBOX_PREFIX = "_INBOX"

_BLANK_OR_CONTROL = re.compile(rb"[\x00-\x20\x7f]")


def new_token() -> str:
    """Returns a random subject token, which no other client will pick."""
    return secrets.token_urlsafe(12)


def decode(name: bytes) -> str:
    """Keeps bytes that are not UTF-8, so that any reply subject can be answered."""
    return name.decode(errors="surrogateescape")


def encode_literal(subject: str) -> bytes:
    """Encodes a subject to publish on, or a reply subject. Neither may have a wildcard."""
    encoded, tokens = _split(subject)
    if b"*" in tokens or b">" in tokens:
        raise InvalidError(f"the subject {subject!r} has a wildcard; only subscribe takes those")
    return encoded


def encode_pattern(subject: str) -> bytes:
    """Encodes a subject to subscribe to, which may have wildcards."""
    encoded, tokens = _split(subject)
    if b">" in tokens[:-1]:
        raise InvalidError(f"the subject {subject!r} goes on after '>'; use '*' for one token")
    return encoded


def encode_queue(queue: str) -> bytes:
    return _encode_word("queue name", queue)


def _split(subject: str) -> tuple[bytes, list[bytes]]:
    encoded = _encode_word("subject", subject)
    tokens = encoded.split(b".")
    if b"" in tokens:
        raise InvalidError(f"the subject {subject!r} has an empty token; remove the stray dot")
    return encoded, tokens


def _encode_word(role: str, word: str) -> bytes:
    try:
        encoded = word.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        raise InvalidError(f"the {role} {word!r} is not valid Unicode") from None
    if not encoded:
        raise InvalidError(f"the {role} is empty; give one such as 'orders'")
    if _BLANK_OR_CONTROL.search(encoded):
        raise InvalidError(f"the {role} {word!r} has a space or control character; remove it")
    return encoded
