"""The argument parsers and entry points of `subduct pub`, `sub`, `request` and `reply`.

`subduct --help` imports this module, so asyncio and the client load only when a command runs.
"""

import argparse
import contextlib
import math
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from subduct.errors import SubductError
from subduct.nkeys import find_seed

if TYPE_CHECKING:
    import ssl

DEFAULT_URL = "nats://127.0.0.1:4222"
MAX_SEED_FILE_BYTES = 64 << 10

_RAW = "print only payloads, one a line"
_JSON = "print each message, with its headers, as a line of JSON"

# Each row has a flag, its variable (as in the `nats` tool), its metavar and its help text.
_LOGIN_FLAGS = [
    ("user", "NATS_USER", "USER", "the user's name or, with no password, a token"),
    ("password", "NATS_PASSWORD", "PASSWORD", "the user's password"),
    ("token", "NATS_TOKEN", "TOKEN", "a token to log in with"),
    ("nkey", "NATS_NKEY", "FILE", "a file that holds the user's NKey seed"),
    ("creds", "NATS_CREDS", "FILE", "a .creds file, which holds the user's JWT and seed"),
    ("tlsca", "NATS_CA", "FILE", "the CA certificates to trust, in place of the system's"),
    ("tlscert", "NATS_CERT", "FILE", "the client's certificate"),
    ("tlskey", "NATS_KEY", "FILE", "the certificate's private key, unless it is in that file"),
]
_LOGINS = [("user", "password"), ("token",), ("nkey",), ("creds",)]


def pub(argv: list[str]) -> int:
    """Publish a message, or each line of standard input."""
    parser = _parser("pub", pub.__doc__)
    _add_text(parser, "the payload (default: each line of standard input, as it arrives)")
    _add_count(parser, "send each message N times", default=1)
    _add_headers(parser)
    _add_formats(
        parser,
        binary="send all of standard input as it is: one message, or pieces if it is too large",
        json="read one message a line, as `sub --json` prints them",
    )
    options = parser.parse_intermixed_args(argv)
    if options.format != "plain" and options.text is not None:
        parser.error(f"--{options.format} reads standard input, and takes no TEXT")
    if options.format == "binary" and options.count > 1:
        parser.error("--binary sends its input once, and takes no --count")
    return _run("pub", options)


def sub(argv: list[str]) -> int:
    """Print the messages on a subject."""
    parser = _parser("sub", sub.__doc__)
    _add_count(parser, "exit after N messages")
    _add_queue(parser)
    _add_formats(parser, raw=_RAW, binary="write only payloads, with nothing added", json=_JSON)
    return _run("sub", parser.parse_intermixed_args(argv))


def request(argv: list[str]) -> int:
    """Send a request and print the first reply, or several."""
    parser = _parser("request", request.__doc__)
    _add_text(parser, "the payload (default: empty)")
    parser.add_argument(
        "--timeout", type=_seconds, default=5.0, metavar="S", help="seconds to wait (default: 5)"
    )
    parser.add_argument(
        "--replies",
        type=_count_or_zero,
        default=1,
        metavar="N",
        help="print replies until there are N or time is up; 0 for no limit (default: 1)",
    )
    _add_headers(parser)
    binary = "with no TEXT, send standard input; write only payloads, with nothing added"
    _add_formats(parser, raw=_RAW, binary=binary, json=_JSON)
    return _run("request", parser.parse_intermixed_args(argv))


def reply(argv: list[str]) -> int:
    """Answer the requests on a subject."""
    parser = _parser("reply", reply.__doc__)
    _add_text(parser, "the answer (default: each request's own payload)")
    _add_count(parser, "exit after N messages")
    _add_queue(parser)
    _add_headers(parser)
    return _run("reply", parser.parse_intermixed_args(argv))


def _run(name: str, options: argparse.Namespace) -> int:
    from subduct.cli.messaging import commands

    delivery = {
        "datagram": "required" if options.require_datagram else options.datagram,
        "reliable": not options.fresh,
        "inbox_prefix": options.inbox_prefix,
    }
    return commands.run(getattr(commands, name), options, connect_arguments(options) | delivery)


def _parser(name: str, summary: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"subduct {name}", description=summary)
    parser.add_argument("subject", metavar="SUBJECT")
    parser.set_defaults(format="plain")
    add_connect_flags(parser)
    _add_delivery_flags(parser)
    return parser


def _add_text(parser: argparse.ArgumentParser, help_text: str) -> None:
    parser.add_argument("text", nargs="?", type=os.fsencode, metavar="TEXT", help=help_text)


def _add_count(parser: argparse.ArgumentParser, help_text: str, default: int | None = None) -> None:
    parser.add_argument("--count", type=_count, default=default, metavar="N", help=help_text)


def _add_queue(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--queue", metavar="Q", help="share the messages with the queue group Q")


def _add_formats(parser: argparse.ArgumentParser, **helps: str) -> None:
    group = parser.add_mutually_exclusive_group()
    for name, text in helps.items():
        group.add_argument(f"--{name}", action="store_const", dest="format", const=name, help=text)


def _add_headers(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-H",
        "--header",
        action="append",
        default=[],
        type=_header,
        metavar="NAME:VALUE",
        help="add a header to each message; may be repeated",
    )


def _header(text: str) -> tuple[str, str]:
    name, colon, value = text.partition(":")
    if not colon:
        raise argparse.ArgumentTypeError(f"{text!r} has no colon; write it as NAME:VALUE")
    return name.strip(), value.strip()


def _inbox_prefix(text: str) -> str:
    from subduct.client import InvalidError
    from subduct.client.protocol import settings

    try:
        settings.check_inbox_prefix(text)
    except InvalidError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    return text


def _count_or_zero(text: str) -> int:
    return 0 if text == "0" else _count(text)


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _seconds(text: str, also: tuple[float, ...] = ()) -> float:
    """Takes a finite number above 0, or one of the values in ``also``."""
    with contextlib.suppress(ValueError):
        if 0 < (seconds := float(text.removesuffix("s"))) < math.inf or seconds in also:
            return seconds
    bound = "" if 0 in also else " above 0"
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds{bound}")


def _add_delivery_flags(parser: argparse.ArgumentParser) -> None:
    legs = parser.add_mutually_exclusive_group()
    legs.add_argument(
        "--datagram",
        action="store_true",
        help="carry messages by UDP; use TCP if UDP does not get through",
    )
    legs.add_argument(
        "--require-datagram", action="store_true", help="as --datagram, but fail and not use TCP"
    )
    parser.add_argument(
        "--fresh", action="store_true", help="with datagrams: repair no loss, and wait for nobody"
    )
    parser.add_argument(
        "--inbox-prefix",
        type=_inbox_prefix,
        default="_INBOX",
        metavar="PREFIX",
        help="take replies on subjects under PREFIX (default: _INBOX)",
    )


def add_connect_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reaching the broker")
    group.add_argument(
        "-s",
        "--server",
        metavar="URL",
        help="nats://HOST:PORT, tls://HOST:PORT, unix:///PATH, HOST:PORT or HOST; "
        f"several with commas (default: $NATS_URL, or {DEFAULT_URL})",
    )
    # The environment is read later: as defaults, secrets could reach the help text.
    for flag, variable, metavar, meaning in _LOGIN_FLAGS:
        group.add_argument(f"--{flag}", metavar=metavar, help=f"{meaning} (default: ${variable})")
    group.add_argument(
        "--tlsfirst",
        action="store_true",
        help="begin TLS before the server's INFO, for a server that has handshake_first",
    )
    parser.add_argument(
        "--reconnect",
        type=lambda text: _seconds(text, also=(0, math.inf)),
        default=60.0,
        metavar="S",
        help="seconds to try to replace a lost connection: 0 to inf (default: 60)",
    )
    parser.add_argument(
        "--ping-interval",
        type=lambda text: _seconds(text, also=(math.inf,)),
        default=5.0,
        metavar="S",
        help="ping a server after S silent seconds, and look for another after 3 S (default: 5)",
    )


def connect_arguments(options: argparse.Namespace) -> dict[str, Any]:
    """Keyword arguments of ``connect``, from those flags and the environment."""
    flags = {flag: value for flag, *_ in _LOGIN_FLAGS if (value := getattr(options, flag))}
    values = {flag: os.environ.get(variable) or None for flag, variable, *_ in _LOGIN_FLAGS}
    # A flag chooses the kind of login, so variables for the other kinds are ignored.
    unchosen = [kind for kind in _LOGINS if flags.keys().isdisjoint(kind)]
    if unchosen != _LOGINS:
        values |= {flag: None for kind in unchosen for flag in kind}
    values |= flags
    if values["user"] and not (values["password"] or values["token"]):
        values["token"], values["user"] = values["user"], None
    return {
        "url": options.server or os.environ.get("NATS_URL") or DEFAULT_URL,
        "token": values["token"],
        "user": values["user"],
        "password": values["password"],
        "nkey_seed": values["nkey"] and _read_seed(values["nkey"]),
        "creds": values["creds"],
        "tls": _tls_context(values["tlsca"], values["tlscert"], values["tlskey"]),
        "handshake_first": options.tlsfirst,
        "reconnect": options.reconnect,
        "ping_interval": options.ping_interval,
    }


def _read_seed(path: str) -> str:
    # The errors leave the path out, in case it is the seed itself.
    what = "the file that --nkey or NATS_NKEY names"
    try:
        with Path(path).open("rb") as file:
            seed = find_seed(file.read(MAX_SEED_FILE_BYTES))
    except OSError as error:
        raise SubductError(f"cannot read {what}: {error.strerror}") from None
    if not seed:
        raise SubductError(f"{what} holds no user's seed; that is a line that starts with SU")
    return seed


def _tls_context(ca: str | None, cert: str | None, key: str | None) -> "ssl.SSLContext | None":
    if not (ca or cert or key):
        return None
    if key and not cert:
        raise SubductError("there is a TLS key but no certificate; give --tlscert too")
    import ssl

    def refuse_passphrase() -> bytes:
        raise SubductError(f"the key in {key or cert!r} is encrypted; give a plain one")

    what = f"the CA certificates from {ca!r}"
    try:
        context = ssl.create_default_context(cafile=ca)
        if cert:
            what = f"the certificate from {cert!r} with its key from {key or cert!r}"
            context.load_cert_chain(cert, key, refuse_passphrase)
    except ssl.SSLError as error:
        mismatch = error.reason == "KEY_VALUES_MISMATCH"
        cause = "they do not belong together" if mismatch else "that is not there in PEM form"
        if cert and not key and cert in what:
            cause += "; if the key has a file of its own, give --tlskey"
        raise SubductError(f"cannot load {what}: {cause}") from None
    except OSError as error:
        raise SubductError(f"cannot load {what}: {error.strerror}") from None
    return context
