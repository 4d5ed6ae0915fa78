"""Parses flags in Go's manner, which argparse cannot: one dash or two, and -switch=false."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from urllib.parse import unquote

from subduct.config import flags
from subduct.config.flags import Flag
from subduct.config.syntax import addresses, values
from subduct.config.syntax.node import Node, if_safe, suggestion
from subduct.errors import SubductError

MIN_PENDING_BYTES = 1024

_BY_NAME = {name.replace("-", "_"): flag for flag in flags.ALL for name in flag.names.split()}
_SWITCH_STATES = {"1": "true", "t": "true", "0": "false", "f": "false"}


class UsageError(SubductError):
    """The flags are malformed. The command then exits with status 2, and not 1."""


@dataclass
class CommandLine:
    settings: dict[str, Node] = field(default_factory=dict)
    """The keys that the flags set, by their dotted main names."""
    commands: dict[str, str] = field(default_factory=dict)
    """Of config, check, signal, help, help_tls and version. A switch that is off is empty."""


def parse_command_line(arguments: list[str]) -> CommandLine:
    line = CommandLine()
    try:
        for flag, node in _split_flags(arguments):
            _check(flag, node)
            for key in flag.keys.split():
                _store(line, flag, key, node)
    except SubductError as error:
        raise UsageError(str(error)) from None
    return line


def _split_flags(arguments: list[str]) -> Iterator[tuple[Flag, Node]]:
    remaining, previous = iter(arguments), ""
    for argument in remaining:
        if argument == "--":
            continue
        if argument in ("help", "version"):
            argument = f"--{argument}"
        found = re.fullmatch(r"(--?([^=]+))(?:=(.*))?", argument, re.DOTALL)
        flag = _find_flag(found[1]) if found else None
        if found is None or flag is None:
            raise _not_a_flag(argument, previous)
        previous, value = found[1], found[3]
        if value is None:
            value = next(remaining, None) if flag.argument else "true"
        if value is None:
            raise SubductError(f"{previous} needs a value: {flag.argument}")
        if not flag.argument:
            value = _SWITCH_STATES.get(value.lower(), value)
        yield flag, Node(value, previous, is_flag=True)


def _find_flag(dashed: str) -> Flag | None:
    return _BY_NAME.get(dashed.removeprefix("-").removeprefix("-").replace("-", "_"))


def _not_a_flag(argument: str, previous: str) -> SubductError:
    name = argument.partition("=")[0]
    if name.startswith("-"):
        cure = suggestion(name.lstrip("-"), _BY_NAME, "--")
        if not cure and previous.lstrip("-") in ("pass", "auth"):
            return SubductError(f"an unknown flag follows {previous}: quote a value with spaces")
        return SubductError(f"unknown flag {if_safe(name, '')}{cure or ': --help lists them'}")
    if argument.lower() in ("true", "false") and previous:
        return SubductError(f"a switch takes its value after =, as in {previous}={argument}")
    if previous.lstrip("-") == "t":
        return SubductError("what follows -t is not a flag: a file needs -c")
    if (flag := _find_flag(previous)) and flag.repeats:
        return SubductError(f"what follows {previous} is not a flag: repeat it for each value")
    if previous:  # It may be the rest of a password.
        return SubductError(f"what follows {previous} is not a flag: quote a value with spaces")
    return SubductError(f"{if_safe(argument, 'the first argument')} is not a flag: a file needs -c")


def _check(flag: Flag, node: Node) -> None:
    """A malformed number or switch is a fault of usage, as it is to nats-server."""
    written = values.text(node)
    if not flag.argument:
        values.boolean(node)
    elif flag.argument == "SECONDS":
        if not values.seconds(node):
            raise node.is_not("a time from a millisecond to 100 years")
    elif flag.argument in ("PORT", "N"):
        if not re.fullmatch("-?[0-9]+", written):
            raise node.is_not("a whole number")
    elif flag.argument == "BYTES":
        if values.whole_number(node) is None:
            raise node.is_not("a number of bytes, or a size such as 64MB")
        if flag.keys == "max_pending":
            values.whole(MIN_PENDING_BYTES, values.MAX_PENDING_BYTES)(node)
    elif flag.argument not in ("FILE", "DIR", "PATH") and re.search("[\ud800-\udfff]", written):
        raise node.error("the value is not UTF-8")


def _store(line: CommandLine, flag: Flag, key: str, node: Node) -> None:
    written = values.text(node)
    if key == "!cluster":
        line.settings |= {
            f"cluster.{name}": Node(value, node.where, is_flag=True)
            for name, value in _cluster(node).items()
        }
    elif key == "!no_datagrams":
        state = str(not values.boolean(node))
        line.settings["subduct.datagrams"] = Node(state, node.where, is_flag=True)
    elif key.startswith("!"):
        line.commands[key[1:]] = written if flag.argument or values.boolean(node) else ""
    elif "," in flag.argument or flag.repeats:
        words = written.split(",") if "," in flag.argument else [written]
        items = [Node(word.strip(), node.where, is_flag=True) for word in words if word.strip()]
        if flag.repeats and key in line.settings:
            items = values.items(line.settings[key]) + items
        line.settings[key] = Node(items, node.where, is_flag=True)
    else:
        line.settings[key] = node


def _cluster(node: Node) -> dict[str, str]:
    written, example = values.text(node), f"nats://HOST:{addresses.ROUTE_PORT}"
    if not written:
        return {"port": "0"}
    wants_free_port = written.endswith(":-1")
    written = re.sub(r"(//|@)(?=:-?[0-9]+$)", rf"\g<1>{addresses.ANY_HOST}", written)
    parts = addresses.url(node, example, written.removesuffix(":-1"))
    if parts.port is None and not wants_free_port:
        raise node.error(f"the URL needs a port, as in {example}")
    if parts.username is not None and parts.password is None:
        raise node.error("the URL has a user, and needs a password too")
    return {
        "host": parts.hostname or "",
        "port": "-1" if wants_free_port else str(parts.port),
        "authorization.user": unquote(parts.username or ""),
        "authorization.password": unquote(parts.password or ""),
    }
