"""A ``tls`` block, which may be that of clients, of WebSocket clients or of routes."""

import re

from subduct.config.keys import unsupported
from subduct.config.settings import Tls
from subduct.config.syntax import values
from subduct.config.syntax.block import Block, key_table
from subduct.config.syntax.node import Node
from subduct.errors import SubductError

KEYS = key_table(
    *("cert_file", "key_file", "ca_file", "verify", "verify_and_map", "insecure", "timeout"),
    *("cipher_suites", "curve_preferences", "pinned_certs"),
    *unsupported.spellings(unsupported.TLS),
)
CURVES = ("X25519", "CurveP256", "CurveP384", "CurveP521")
CIPHER_SUITES = (
    "TLS_AES_128_GCM_SHA256",
    "TLS_AES_256_GCM_SHA384",
    "TLS_CHACHA20_POLY1305_SHA256",
    *(
        f"TLS_{exchange}_WITH_{cipher}"
        for cipher, exchanges in {
            "AES_128_GCM_SHA256": "ECDHE_ECDSA ECDHE_RSA",
            "AES_256_GCM_SHA384": "ECDHE_ECDSA ECDHE_RSA RSA",
            "CHACHA20_POLY1305": "ECDHE_ECDSA ECDHE_RSA",
            "AES_128_CBC_SHA256": "ECDHE_ECDSA ECDHE_RSA RSA",
            "AES_128_CBC_SHA": "ECDHE_ECDSA ECDHE_RSA RSA",
            "AES_256_CBC_SHA": "ECDHE_ECDSA ECDHE_RSA RSA",
            "3DES_EDE_CBC_SHA": "ECDHE_RSA RSA",
            "RC4_128_SHA": "ECDHE_ECDSA ECDHE_RSA RSA",
        }.items()
        for exchange in exchanges.split()
    ),
)


def read_tls(parent: Block, *, always_verify: bool = False) -> Tls | None:
    block = parent.child("tls", KEYS)
    switch = block.find("enabled")  # Only --tls sets it.
    if not (values.boolean(switch) if switch else block or parent.find("tls")):
        return None
    unsupported.refuse(block, unsupported.TLS)
    cert_file = block.get("cert_file", values.path, None)
    key_file = block.get("key_file", values.path, None)
    if cert_file is None or key_file is None:
        key, flag = ("key_file", "--tlskey") if cert_file else ("cert_file", "--tlscert")
        raise block.node.error(f"TLS needs {key if parent.find('tls') else flag}")
    map_users = block.is_on("verify_and_map")
    verify = block.is_on("verify") or (map_users and not block.locate("verify").is_flag)
    tls = Tls(
        cert_file,
        key_file,
        block.get("ca_file", values.path, None),
        verify=verify or always_verify,
        map_users=map_users and verify,
        insecure=block.is_on("insecure"),
        timeout_s=block.get("timeout", values.seconds, 0) or Tls.timeout_s,
        cipher_suites=block.get("cipher_suites", lambda node: _names(node, CIPHER_SUITES), ()),
        curves=block.get("curve_preferences", lambda node: _names(node, CURVES), ()),
        pinned_certs=block.get("pinned_certs", _pins, frozenset()),
    )
    cert = block.locate("cert_file")
    _check_files(tls, cert if cert.is_flag else block.node)
    return tls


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
