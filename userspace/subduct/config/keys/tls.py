"""A ``tls`` block, which may be that of clients, of WebSocket clients or of routes."""

import enum
import math
import re
from pathlib import Path

from subduct.config.keys import unsupported
from subduct.config.settings import Tls
from subduct.config.syntax import values
from subduct.config.syntax.block import Block, key_table
from subduct.config.syntax.node import Node
from subduct.errors import SubductError

KEYS = key_table(
    *("cert_file", "key_file", "ca_file", "verify", "verify_and_map", "insecure", "timeout"),
    *("cipher_suites", "curve_preferences", "pinned_certs", "certs certificates", "min_version"),
    *("allow_insecure_cipher_suites", "handshake_first first immediate"),
    *("connection_rate_limit", "verify_cert_and_check_known_urls"),
    *unsupported.spellings(unsupported.TLS),
    newer="certs certificates min_version allow_insecure_cipher_suites handshake_first first "
    "immediate ocsp_peer cert_store cert_match cert_match_by ca_certs_match "
    "cert_match_skip_invalid",
)
PAIR_KEYS = key_table("cert_file", "key_file")
AUTO_INFO_DELAY_S = 0.05
CURVES = ("X25519MLKEM768", "X25519", "CurveP256", "CurveP384", "CurveP521")
CIPHER_SUITES = (
    "TLS_AES_128_GCM_SHA256",
    "TLS_AES_256_GCM_SHA384",
    "TLS_CHACHA20_POLY1305_SHA256",
    *(
        f"TLS_{exchange}_WITH_{cipher}"
        for cipher, exchanges in {
            "AES_128_GCM_SHA256": "ECDHE_ECDSA ECDHE_RSA RSA",
            "AES_256_GCM_SHA384": "ECDHE_ECDSA ECDHE_RSA RSA",
            "CHACHA20_POLY1305": "ECDHE_ECDSA ECDHE_RSA",
            "CHACHA20_POLY1305_SHA256": "ECDHE_ECDSA ECDHE_RSA",
            "AES_128_CBC_SHA256": "ECDHE_ECDSA ECDHE_RSA RSA",
            "AES_128_CBC_SHA": "ECDHE_ECDSA ECDHE_RSA RSA",
            "AES_256_CBC_SHA": "ECDHE_ECDSA ECDHE_RSA RSA",
            "3DES_EDE_CBC_SHA": "ECDHE_RSA RSA",
            "RC4_128_SHA": "ECDHE_ECDSA ECDHE_RSA RSA",
        }.items()
        for exchange in exchanges.split()
    ),
)
_INSECURE_SUITE = re.compile("^TLS_RSA_|CBC_SHA256|3DES|RC4")


class Peers(enum.Enum):
    """Whom a tls block is for."""

    CLIENTS = "the top level"
    WEBSOCKET = "websocket"
    ROUTES = "cluster"


def read_tls(parent: Block, peers: Peers = Peers.CLIENTS) -> Tls | None:
    block = parent.child("tls", KEYS)
    switch = block.find("enabled")  # Only --tls sets it.
    if not (values.boolean(switch) if switch else block or parent.find("tls")):
        return None
    unsupported.refuse(block, unsupported.TLS)
    first, *more = _certificates(block, is_in_file=parent.find("tls") is not None)
    map_users = block.is_on("verify_and_map")
    verify = block.is_on("verify") or (map_users and not block.locate("verify").is_flag)
    tls = Tls(
        *first,
        block.get("ca_file", values.path, None),
        verify=verify or peers is Peers.ROUTES,
        map_users=map_users and verify,
        insecure=block.is_on("insecure"),
        timeout_s=block.get("timeout", values.seconds, 0) or Tls.timeout_s,
        cipher_suites=_cipher_suites(block),
        curves=_curves(block),
        pinned_certs=block.get("pinned_certs", _pins, frozenset()),
        more_certificates=tuple(more),
        only_1_3=block.get("min_version", values.choice(("1.2", "1.3")), "") == "1.3",
        info_delay_s=block.get("handshake_first", _info_delay, 0),
        max_handshake_rate=max(block.get("connection_rate_limit", values.limit(), 0), 0),
        known_hosts_only=block.is_on("verify_cert_and_check_known_urls"),
    )
    _check_use(parent, block, tls, peers)
    cert = block.locate("cert_file")
    _check_files(tls, cert if cert.is_flag else block.node)
    return tls


def _certificates(block: Block, *, is_in_file: bool) -> list[tuple[Path, Path]]:
    listed = block.get("certs", values.items, [])
    if not listed or block.locate("cert_file").is_flag:
        return [_pair(block, is_in_file=is_in_file)]
    if block.find("cert_file", "key_file"):
        raise block.locate("certs").error(
            "this cannot go with cert_file or key_file: list them too"
        )
    return [_pair(Block(item, PAIR_KEYS, block.warnings), is_in_file=True) for item in listed]


def _pair(block: Block, *, is_in_file: bool) -> tuple[Path, Path]:
    cert_file = block.get("cert_file", values.path, None)
    key_file = block.get("key_file", values.path, None)
    if cert_file is None or key_file is None:
        key, flag = ("key_file", "--tlskey") if cert_file else ("cert_file", "--tlscert")
        raise block.node.error(f"TLS needs {key if is_in_file else flag}")
    return cert_file, key_file


def _info_delay(node: Node) -> float:
    word = node.value.lower() if isinstance(node.value, str) else ""
    if word in ("auto", "auto_fallback"):
        return AUTO_INFO_DELAY_S
    if word in ("true", "yes", "on"):
        return math.inf
    if values.is_false(node):
        return 0
    if not word[:1].isdigit():
        raise node.is_not('true, false, auto or a duration such as "300ms"')
    return values.with_unit(values.seconds)(node) or math.inf


def _check_use(parent: Block, block: Block, tls: Tls, peers: Peers) -> None:
    """Some keys have a meaning in only one of the tls blocks."""
    for name, is_set, home in (
        ("connection_rate_limit", tls.max_handshake_rate, Peers.CLIENTS),
        ("verify_cert_and_check_known_urls", tls.known_hosts_only, Peers.ROUTES),
    ):
        if is_set and peers is not home:
            raise block.locate(name).error(f"this belongs in the tls block of {home.value}")
    is_first = tls.info_delay_s == math.inf
    without_effect = {
        "insecure": tls.insecure and peers is not Peers.ROUTES and "it is for dialling routes",
        "timeout": peers is Peers.WEBSOCKET and "set handshake_timeout in the websocket block",
        "verify": peers is Peers.ROUTES and not block.is_on("verify") and "routes always verify",
        "handshake_first": peers is not Peers.CLIENTS and not is_first and "TLS always comes first",
    }
    for name, why in without_effect.items():
        if why and (node := block.find(name)):
            block.warn(node, f"this has no effect here: {why}")
    if is_first and peers is Peers.CLIENTS and parent.is_on("allow_non_tls"):
        why = "this has no effect while every client must begin with TLS: set handshake_first: auto"
        block.warn(parent.locate("allow_non_tls"), why)


def _cipher_suites(block: Block) -> tuple[str, ...]:
    names = block.get("cipher_suites", lambda node: _names(node, CIPHER_SUITES), ())
    may_be_insecure = block.get("allow_insecure_cipher_suites", values.boolean, None)
    if not may_be_insecure and (weak := next(filter(_INSECURE_SUITE.search, names), None)):
        why = f"{weak} is insecure: take it out, or set allow_insecure_cipher_suites: true"
        if may_be_insecure is not None:
            raise block.locate("cipher_suites").error(why)
        block.warn(block.locate("cipher_suites"), why)
    return names


def _curves(block: Block) -> tuple[str, ...]:
    """A list of preferences still holds without the ones that this system lacks."""
    from subduct.config.tls_context import has_curve

    names = block.get("curve_preferences", lambda node: _names(node, CURVES), ())
    usable = tuple(filter(has_curve, names))
    if missing := [name for name in names if name not in usable]:
        node, why = block.locate("curve_preferences"), f"this system's OpenSSL lacks {missing[0]}"
        if not usable:
            raise node.error(f"{why}: add X25519 to the list, or install OpenSSL 3.5")
        block.warn(node, f"{why}, which came in OpenSSL 3.5, so only the other curves are offered")
    return usable


def _check_files(tls: Tls, place: Node) -> None:
    from subduct.config.tls_context import server_context  # OpenSSL is slow to import.

    try:
        server_context(tls)
    except SubductError as error:
        raise place.error(str(error)) from None


def _names(node: Node, known: tuple[str, ...]) -> tuple[str, ...]:
    if not values.items(node):
        raise node.error("the list is empty: remove it to take the defaults")
    return tuple(map(values.choice(known), values.items(node)))


def _pins(node: Node) -> frozenset[str]:
    for item in values.items(node):
        if not re.fullmatch("[0-9a-fA-F]{64}", values.text(item)):
            raise item.is_not("the SHA-256 of a public key, as 64 hex digits")
    return frozenset(values.text(item).lower() for item in values.items(node))
