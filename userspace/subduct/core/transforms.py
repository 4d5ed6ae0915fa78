"""Compiles a subject transform, such as ``orders.*`` to ``eu.{{wildcard(1)}}``, for the core.

The result is a row of steps, each of which makes one or more tokens. core/protocol/transform.pyx
runs them. No steps at all keep the subject as it is.
"""

import enum
import re
import struct

STEP = struct.Struct("=IIII")  # a function, a source token's index, a number, and its text's size
MAX_NUMBER = 2**31 - 1
CALL = re.compile(r"\{\{\s*(\w+)\s*\((.*)\)\s*\}\}")
REFERENCE = re.compile(r"\$([0-9]+)")


class Function(enum.IntEnum):
    """In the order of core/protocol/transform.pyx. All but the first two have NATS's names."""

    TEXT = 0
    REST = enum.auto()
    WILDCARD = enum.auto()
    PARTITION = enum.auto()
    RANDOM = enum.auto()
    SPLIT = enum.auto()
    SPLITFROMLEFT = enum.auto()
    SPLITFROMRIGHT = enum.auto()
    SLICEFROMLEFT = enum.auto()
    SLICEFROMRIGHT = enum.auto()
    LEFT = enum.auto()
    RIGHT = enum.auto()


def is_subject(text: str) -> bool:
    """Whether it is a valid subject, with any wildcards."""
    tokens = text.split(".")
    return not ("" in tokens or ">" in tokens[:-1] or re.search(r"[\0- \ud800-\udfff]", text))


def encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _step(function: Function, token: int = 0, number: int = 0, text: bytes = b"") -> bytes:
    return STEP.pack(function, token, number, len(text)) + text


def _number(text: str) -> int:
    if not re.fullmatch(r"\s*[0-9]{1,10}\s*", text) or int(text) > MAX_NUMBER:
        raise ValueError(f"{text.strip()!r} is not a whole number up to {MAX_NUMBER:,}")
    return int(text)


def _star(stars: list[int], text: str) -> int:
    if not 1 <= (nth := _number(text)) <= len(stars):
        raise ValueError(f"it uses wildcard {nth}, and the source has {len(stars)} of `*`")
    return stars[nth - 1]


def _call(name: str, arguments: list[str], stars: list[int]) -> bytes:
    function = Function.__members__.get(name.upper(), Function.TEXT)
    match function, arguments:
        case Function.TEXT | Function.REST, _:
            raise ValueError(f"there is no function {name}")
        case Function.WILDCARD, [nth]:
            return _step(function, _star(stars, nth))
        case Function.RANDOM, [count]:
            return _step(function, number=_number(count))
        case Function.PARTITION, [count, *hashed]:
            tokens = struct.pack(f"={len(hashed)}I", *(_star(stars, nth) for nth in hashed))
            return _step(function, number=_number(count), text=tokens)
        case Function.SPLIT, [nth, separator] if separator.split() == [separator]:
            return _step(function, _star(stars, nth), text=encoded(separator))
        case _, [nth, size] if function > Function.SPLIT:
            return _step(function, _star(stars, nth), _number(size))
    raise ValueError(f"{name} does not take these arguments")


def check_keeps_rest(source: str, destination: str) -> None:
    """Only a service import of one subject may drop the tokens at its `>`."""
    if (source.split(".")[-1] == ">") != (destination.split(".")[-1] == ">"):
        raise ValueError("either both subjects end in `>`, or neither does")


def compile_transform(source: str, destination: str) -> bytes:
    """The source is a valid pattern. Raises ValueError, with the cause, for a bad destination."""
    tokens, made = source.split("."), destination.split(".")
    stars = [index for index, token in enumerate(tokens) if token == "*"]
    if made[-1] == ">":
        check_keeps_rest(source, destination)
    steps = []
    for position, token in enumerate(made, 1):
        if found := REFERENCE.fullmatch(token):
            steps.append(_step(Function.WILDCARD, _star(stars, found[1])))
        elif found := CALL.fullmatch(token):
            steps.append(_call(found[1], re.split(r",\s*", found[2]), stars))
        elif token == ">" and position == len(made):
            steps.append(_step(Function.REST, len(tokens) - 1))
        elif token in ("*", ">", "") or token.startswith("{{") or re.search(r"[\0- ]", token):
            raise ValueError(f"{token!r} is no token, no `$1` and no function such as wildcard(1)")
        else:
            steps.append(_step(Function.TEXT, text=encoded(token)))
    compiled = b"".join(steps)
    return b"" if compiled == b"".join(map(_keep, tokens, range(len(tokens)))) else compiled


def _keep(token: str, index: int) -> bytes:
    if token in ("*", ">"):
        return _step(Function.WILDCARD if token == "*" else Function.REST, index)
    return _step(Function.TEXT, text=encoded(token))


def with_references(pattern: str) -> str:
    """The destination that keeps each wildcard in its order: ``a.*.*`` gives ``a.$1.$2``."""
    stars = iter(range(1, len(pattern) + 1))
    return ".".join(f"${next(stars)}" if token == "*" else token for token in pattern.split("."))


def invert(source: str, destination: str) -> tuple[str, str]:
    """Returns the source and the destination that undo a renaming, as an import needs.

    Raises ValueError unless the destination has each of the source's wildcards just once.
    """
    check_keeps_rest(source, destination)
    compile_transform(source, destination)
    order, pattern = [], []
    for token in destination.split("."):
        call, nth = CALL.fullmatch(token), REFERENCE.fullmatch(token)
        if call and call[1].upper() != Function.WILDCARD.name:
            raise ValueError(f"an import can use wildcard(), and not {call[1]}()")
        order += [int(call[2])] if call else [int(nth[1])] if nth else []
        pattern.append("*" if call or nth else token)
    tokens = source.split(".")
    if sorted(order) != list(range(1, tokens.count("*") + 1)):
        raise ValueError("it must use each `*` of the other subject once")
    places = (f"${order.index(nth) + 1}" for nth in range(1, len(order) + 1))
    return ".".join(pattern), ".".join(next(places) if each == "*" else each for each in tokens)
