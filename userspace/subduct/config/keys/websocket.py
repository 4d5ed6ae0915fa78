"""The ``websocket`` block."""

import re
from dataclasses import replace
from urllib.parse import urlsplit

from subduct.config.keys import authorization
from subduct.config.keys.tls import Peers, read_tls
from subduct.config.settings import Authorization, WebSocket
from subduct.config.syntax import addresses, values
from subduct.config.syntax.block import Block, key_table
from subduct.config.syntax.node import Node

COOKIES = {
    "user_cookie": "user",
    "pass_cookie": "password",
    "token_cookie": "token",
    "jwt_cookie": "jwt",
}
KEYS = key_table(
    *("listen", "host net", "port", "advertise", "tls", "no_tls", "same_origin"),
    "allowed_origins allowed_origin allow_origins allow_origin origins origin",
    *("handshake_timeout", "compression compress", "authorization authentication", "no_auth_user"),
    *("headers", "ping_interval", *COOKIES),
    newer="headers ping_interval user_cookie pass_cookie token_cookie",
)
AUTHORIZATION_KEYS = key_table(*authorization.LOGIN_KEYS, "token", "timeout")

_HTTP_TOKEN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_OWN_HEADERS = re.compile(
    "host|content-length|connection|upgrade|nats-no-masking|sec-websocket-.*", re.IGNORECASE
)


def read_websocket(top: Block, general: Authorization) -> WebSocket | None:
    block = top.child("websocket", KEYS)
    address = addresses.address_of(block)
    websocket = WebSocket(
        address.port_to_bind,
        address.host or addresses.ANY_HOST,
        advertise=block.get("advertise", addresses.advertised, ""),
        tls=read_tls(block, Peers.WEBSOCKET),
        same_origin=block.is_on("same_origin"),
        allowed_origins=block.get("allowed_origins", _origins, ()),
        compression=block.is_on("compression"),
        handshake_timeout_s=block.get("handshake_timeout", values.seconds, 0)
        or WebSocket.handshake_timeout_s,
        authorization=_authorization(top, block, general),
        headers=block.get("headers", _headers, ()),
        cookies=tuple(
            (field, name) for key, field in COOKIES.items() if (name := block.get(key, _cookie, ""))
        ),
        ping_interval_s=block.duration("ping_interval"),
    )
    if websocket.cookies and not (websocket.same_origin or websocket.allowed_origins):
        why = "any web page can log in with its visitor's cookie: set allowed_origins"
        block.warn(block.locate(*COOKIES), why)
    if "jwt" in dict(websocket.cookies) and not authorization.has_operator(top):
        raise block.locate("jwt_cookie").error("this needs an operator: add operator, or remove it")
    may_be_plain = block.is_on("no_tls")
    if not address.port:
        if block:
            block.warn(block.node, "there is no port, so there is no WebSocket listener")
        return None
    if websocket.tls is None and not may_be_plain:
        raise block.node.error("this needs a tls block, or no_tls: true")
    return websocket


def _origins(node: Node) -> tuple[str, ...]:
    for item in values.one_or_more(node):
        try:
            urlsplit(values.text(item)).port  # noqa: B018
        except ValueError:
            raise item.is_not("an origin such as https://example.com") from None
    return tuple(map(values.text, values.one_or_more(node)))


def _headers(node: Node) -> tuple[tuple[str, str], ...]:
    entries = values.entries(node)
    for name, item in entries.items():
        if not _HTTP_TOKEN.fullmatch(name):
            raise item.error("a header's name has only letters, digits and dashes")
        if _OWN_HEADERS.fullmatch(name):
            raise item.error("this header is part of the WebSocket handshake: remove it")
        if not re.fullmatch("[ -~]*", values.text(item)):
            raise item.error("a header's value is one line of ASCII")
    return tuple((name, values.text(item).strip()) for name, item in entries.items())


def _cookie(node: Node) -> str:
    if (name := values.text(node)) and not _HTTP_TOKEN.fullmatch(name):
        raise node.error("a cookie's name has only letters, digits, dashes and underscores")
    return name


def _authorization(top: Block, websocket: Block, general: Authorization) -> Authorization | None:
    block = websocket.child("authorization", AUTHORIZATION_KEYS)
    token, single = authorization.read_login(block)
    timeout_s = block.get("timeout", values.seconds, 0)
    own = replace(general, timeout_s=timeout_s or general.timeout_s)
    listed = general.users if authorization.has_user_list(top) else ()
    no_auth_user = authorization.read_no_auth_user(websocket, listed)
    if token or single:
        if listed:
            place = block.locate("token" if token else "user")
            raise place.error("this cannot go with a list of users: keep one of the two")
        return replace(own, token=token, users=single)
    if no_auth_user:
        return replace(own, no_auth_user=no_auth_user)
    return own if timeout_s else None
