"""Accepts or refuses the HTTP request that opens a WebSocket, as nats-server does."""

import re
from http import HTTPStatus
from urllib.parse import urlsplit

from websockets.datastructures import Headers
from websockets.frames import Close, CloseCode, Frame, Opcode
from websockets.http11 import Response
from websockets.utils import accept_key

from subduct.config.settings import WebSocket
from subduct.server.net.channel import Channel, HandshakeError

MAX_REQUEST_BYTES = 64 << 10
_DEFLATE = "permessage-deflate; server_no_context_takeover; client_no_context_takeover"
_END_OF_REQUEST = re.compile(rb"\r?\n\r?\n")
_UNSUPPORTED = {"/leafnode": "leaf nodes are", "/mqtt": "MQTT is"}

_Fields = dict[str, list[str]]


class UpgradeError(HandshakeError):
    def __init__(self, status: HTTPStatus, reason: str) -> None:
        super().__init__(reason)
        body = f"{status.phrase}\n".encode()
        fields = {
            "Content-Type": "text/plain; charset=utf-8",
            "Content-Length": str(len(body)),
            "Sec-Websocket-Version": "13",
            "Connection": "close",
        }
        self.response = Response(status.value, status.phrase, Headers(fields)).serialize() + body


async def upgrade(channel: Channel, settings: WebSocket, *, secure: bool) -> dict[str, str]:
    """Reads the request, and answers it if it is good. An UpgradeError has the other answer.

    Returns the fields of a login that came in cookies.
    """
    searched = 0
    while not (end := _END_OF_REQUEST.search(channel.unread, searched, MAX_REQUEST_BYTES)):
        if channel.unread and not channel.unread[:1].isalpha():
            raise UpgradeError(HTTPStatus.BAD_REQUEST, "not an HTTP request")
        if len(channel.unread) >= MAX_REQUEST_BYTES:
            raise UpgradeError(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE, "request too large")
        searched = max(0, len(channel.unread) - 3)
        if not await channel.read_more():
            raise HandshakeError("the peer closed the connection")
    request, channel.unread = channel.unread[: end.start()], channel.unread[end.end() :]
    response, channel.may_deflate = answer_upgrade(request, settings, secure=secure)
    await channel.send(response)
    channel.is_websocket = True
    return login_in_cookies(request, settings) if settings.cookies else {}


def login_in_cookies(request: bytes, settings: WebSocket) -> dict[str, str]:
    # SimpleCookie would give up all of a site's cookies at the first that it finds odd.
    pairs = ";".join(_parse(request)[2].get("cookie", ())).split(";")
    jar = {name: value.strip('"') for name, _, value in (p.strip().partition("=") for p in pairs)}
    return {field: jar[name] for field, name in settings.cookies if jar.get(name)}


def last_frames(text: bytes) -> bytes:
    """For a client that is refused after its upgrade, and that no worker gets."""
    close = Frame(Opcode.CLOSE, Close(CloseCode.NORMAL_CLOSURE, "").serialize())
    return Frame(Opcode.BINARY, text).serialize(mask=False) + close.serialize(mask=False)


def answer_upgrade(request: bytes, settings: WebSocket, *, secure: bool) -> tuple[bytes, bool]:
    """Returns the response, and whether messages may be compressed. Raises UpgradeError.

    The request comes without its empty last line.
    """
    method, path, fields = _parse(request)
    if method != "GET":
        raise UpgradeError(HTTPStatus.METHOD_NOT_ALLOWED, "request method must be GET")
    for is_good, reason in (
        (_first(fields, "host"), "'Host' missing in request"),
        ("websocket" in _tokens(fields, "upgrade"), "invalid value for header 'Upgrade'"),
        ("upgrade" in _tokens(fields, "connection"), "invalid value for header 'Connection'"),
        (_first(fields, "sec-websocket-key"), "key missing"),
        ("13" in _tokens(fields, "sec-websocket-version"), "invalid version"),
    ):
        if not is_good:
            raise UpgradeError(HTTPStatus.BAD_REQUEST, reason)
    if cause := _origin_error(fields, settings, secure):
        raise UpgradeError(HTTPStatus.FORBIDDEN, f"origin not allowed: {cause}")
    for prefix, feature in _UNSUPPORTED.items():
        if path.startswith(prefix):
            raise UpgradeError(HTTPStatus.NOT_FOUND, f"{feature} not supported")
    answer = Headers(Upgrade="websocket", Connection="Upgrade")
    answer["Sec-WebSocket-Accept"] = accept_key(_first(fields, "sec-websocket-key"))
    deflate = settings.compression and any(
        offer.partition(";")[0].strip() == "permessage-deflate"
        and "server_max_window_bits" not in offer
        for offer in _tokens(fields, "sec-websocket-extensions")
    )
    if deflate:
        answer["Sec-WebSocket-Extensions"] = _DEFLATE
    for name, value in settings.headers:
        answer[name] = value
    return Response(101, "Switching Protocols", answer).serialize(), deflate


def _parse(request: bytes) -> tuple[str, str, _Fields]:
    # The library's parser only says "invalid" for another method, or for a long cookie.
    first, *lines = request.decode("latin-1").split("\n")
    words = first.split()
    if len(words) != 3 or not words[2].startswith("HTTP/1."):
        raise UpgradeError(HTTPStatus.BAD_REQUEST, "not an HTTP request")
    fields: _Fields = {}
    for line in lines:
        name, colon, value = line.partition(":")
        if not colon:
            raise UpgradeError(HTTPStatus.BAD_REQUEST, "malformed HTTP header")
        fields.setdefault(name.lower(), []).append(value.strip())
    return words[0], words[1], fields


def _first(fields: _Fields, name: str) -> str:
    return fields.get(name, [""])[0]


def _tokens(fields: _Fields, name: str) -> list[str]:
    return [token.strip().lower() for value in fields.get(name, ()) for token in value.split(",")]


def _origin_error(fields: _Fields, settings: WebSocket, secure: bool) -> str | None:
    origin = _first(fields, "origin") or _first(fields, "sec-websocket-origin")
    # Only a browser sends an origin, and any other client could send what it liked.
    if not origin or not (settings.same_origin or settings.allowed_origins):
        return None
    if (place := _origin_of(origin)) is None:
        return "not a URL"
    if settings.same_origin:
        here = _origin_of(f"{'https' if secure else 'http'}://{_first(fields, 'host')}")
        if here is None or here[1:] != place[1:]:
            return "not same origin"
    if settings.allowed_origins and place not in map(_origin_of, settings.allowed_origins):
        return "not in the allowed list"
    return None


def _origin_of(url: str) -> tuple[str, str, int] | None:
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError:
        return None
    if not (parts.scheme and parts.hostname):
        return None
    usual = 443 if parts.scheme == "https" else 80
    return parts.scheme, parts.hostname, usual if port is None else port
