"""The entry point: finds the command that was asked for, and imports only that one."""

import os
import pkgutil
import sys
from collections.abc import Callable

from subduct import __version__
from subduct.errors import SubductError

Command = Callable[[list[str]], int]

BUILT_IN = {
    "serve": "subduct.cli.serve:serve",
    "offload": "subduct.cli.offload:offload",
    "top": "subduct.cli.top:top",
    "kick": "subduct.cli.kick:kick",
    "doctor": "subduct.cli.doctor:doctor",
    "copy-bpf": "subduct.cli.copy_bpf:copy_bpf",
    "pub": "subduct.cli.messaging.arguments:pub",
    "sub": "subduct.cli.messaging.arguments:sub",
    "request": "subduct.cli.messaging.arguments:request",
    "reply": "subduct.cli.messaging.arguments:reply",
}


def _all_commands() -> dict[str, str]:
    from importlib.metadata import entry_points  # Slow to import, and most runs never get here.

    return BUILT_IN | {point.name: point.value for point in entry_points(group="subduct.commands")}


def _usage() -> str:
    lines = ["usage: subduct COMMAND [--help] [ARGUMENT ...]", "", "commands:"]
    for name, target in _all_commands().items():
        summary = (pkgutil.resolve_name(target).__doc__ or "").partition("\n")[0]
        lines.append(f"  {name:<9} {summary}")
    return "\n".join(lines)


def _hint_for(name: str) -> str:
    import difflib

    if name.startswith("-"):
        return "flags go after the command"
    if close := difflib.get_close_matches(name, _all_commands(), 1):
        return f"did you mean {close[0]}?"
    return "`subduct --help` lists them"


def _run(name: str, arguments: list[str]) -> int:
    target = BUILT_IN.get(name) or _all_commands().get(name)
    if target is None:
        print(f"subduct: no command {name!r}; {_hint_for(name)}", file=sys.stderr)
        return 2
    command: Command = pkgutil.resolve_name(target)
    try:
        return command(arguments)
    except SubductError as error:
        print(f"subduct {name}: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # The reader left, as `head` does. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141


def main() -> int:
    match sys.argv[1:]:
        case []:
            print(_usage(), file=sys.stderr)
            return 2
        case ["-h" | "--help" | "help"]:
            print(_usage())
        case ["-v" | "--version"]:
            print(f"subduct {__version__}")
        case [name, *arguments]:
            return _run(name, arguments)
    return 0
