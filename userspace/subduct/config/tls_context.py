"""Builds OpenSSL contexts from a ``tls`` block. Loading the file does so too, to check them."""

import _ssl
import ctypes
import functools
import ssl
import sys
from pathlib import Path
from typing import NoReturn

from subduct.config.settings import Tls
from subduct.errors import SubductError, cause_of
from subduct.trusted_paths import trusted

# From Go's name of a suite to OpenSSL's. These six are the default for TLS 1.2.
_MODERN = {
    "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256": "ECDHE-ECDSA-AES128-GCM-SHA256",
    "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256": "ECDHE-RSA-AES128-GCM-SHA256",
    "TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384": "ECDHE-ECDSA-AES256-GCM-SHA384",
    "TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384": "ECDHE-RSA-AES256-GCM-SHA384",
    "TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305": "ECDHE-ECDSA-CHACHA20-POLY1305",
    "TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305": "ECDHE-RSA-CHACHA20-POLY1305",
}
_SUITES = _MODERN | {
    "TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA": "ECDHE-ECDSA-AES128-SHA",
    "TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA256": "ECDHE-ECDSA-AES128-SHA256",
    "TLS_ECDHE_ECDSA_WITH_AES_256_CBC_SHA": "ECDHE-ECDSA-AES256-SHA",
    "TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA": "ECDHE-RSA-AES128-SHA",
    "TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA256": "ECDHE-RSA-AES128-SHA256",
    "TLS_ECDHE_RSA_WITH_AES_256_CBC_SHA": "ECDHE-RSA-AES256-SHA",
    "TLS_RSA_WITH_AES_128_CBC_SHA": "AES128-SHA",
    "TLS_RSA_WITH_AES_128_CBC_SHA256": "AES128-SHA256",
    "TLS_RSA_WITH_AES_256_CBC_SHA": "AES256-SHA",
    "TLS_RSA_WITH_AES_128_GCM_SHA256": "AES128-GCM-SHA256",
    "TLS_RSA_WITH_AES_256_GCM_SHA384": "AES256-GCM-SHA384",
}
GO_SUITE_NAMES = {openssl: go for go, openssl in _SUITES.items()}
# As in Go, the fastest is first, and naming some in the settings does not turn the others off.
_SUITES_1_3 = ["TLS_AES_128_GCM_SHA256", "TLS_AES_256_GCM_SHA384", "TLS_CHACHA20_POLY1305_SHA256"]
_OP_PRIORITIZE_CHACHA = 1 << 21
_CURVES = {
    "CurveP256": "prime256v1",
    "CurveP384": "secp384r1",
    "CurveP521": "secp521r1",
    "X25519": "X25519",
}

_SET_GROUPS_LIST = 92


def server_context(tls: Tls) -> ssl.SSLContext:
    context = _context(ssl.PROTOCOL_TLS_SERVER, tls)
    # A client that asks for ChaCha20 first has no AES instructions.
    context.options |= _OP_PRIORITIZE_CHACHA
    context.num_tickets = 1
    if tls.verify or tls.map_users:
        context.verify_mode = ssl.CERT_REQUIRED
        if tls.ca_file is None:
            context.set_default_verify_paths()
    return context


def client_context(tls: Tls) -> ssl.SSLContext:
    context = _context(ssl.PROTOCOL_TLS_CLIENT, tls)
    context.hostname_checks_common_name = False
    if tls.insecure:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    elif tls.ca_file is None:
        context.set_default_verify_paths()
    return context


def _context(protocol: int, tls: Tls) -> ssl.SSLContext:
    context = ssl.SSLContext(protocol)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.options |= ssl.OP_NO_RENEGOTIATION
    # Go trusts every certificate in ca_file, whether or not it is a root.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    _choose_suites(context, tls.cipher_suites)
    _choose_curves(context, tls.curves)
    _load_own_certificate(context, tls)
    if tls.ca_file is not None:
        _load_certificates(context, "ca_file", tls.ca_file)
    return context


def _choose_suites(context: ssl.SSLContext, names: tuple[str, ...]) -> None:
    if not _set_suites_1_3(context, _SUITES_1_3):
        # OpenSSL's own order puts AES-256 first, where Go's clients and browsers put AES-128.
        context.options &= ~ssl.OP_CIPHER_SERVER_PREFERENCE
    older = [name for name in names or _MODERN if name not in _SUITES_1_3]
    for name in older:
        try:
            context.set_ciphers(_SUITES[name])
        except (KeyError, ssl.SSLError):
            raise SubductError(
                f"the cipher suite {name} is not supported: take it out of cipher_suites"
            ) from None
    if older:
        context.set_ciphers(":".join(_SUITES[name] for name in older))
    else:
        context.minimum_version = ssl.TLSVersion.TLSv1_3


def _choose_curves(context: ssl.SSLContext, names: tuple[str, ...]) -> None:
    for name in names:
        if name not in _CURVES:
            raise SubductError(f"the curve {name} is not supported: use {', '.join(_CURVES)}")
    if names and not _set_curves(context, [_CURVES[name] for name in dict.fromkeys(names)]):
        raise SubductError(
            f"this Python cannot keep TLS to {', '.join(names)}: take curve_preferences out"
        )


def _load_certificates(context: ssl.SSLContext, key: str, file: Path) -> None:
    try:
        context.load_verify_locations(trusted(file))
    except ssl.SSLError:
        raise SubductError(f"{key} {file} holds no certificate in PEM form") from None
    except OSError as error:
        raise SubductError(f"cannot read {key} {file}: {cause_of(error)}") from None


def _load_own_certificate(context: ssl.SSLContext, tls: Tls) -> None:
    def refuse_passphrase() -> NoReturn:
        raise SubductError(f"key_file {tls.key_file} is encrypted: store it without a passphrase")

    # Load the certificate alone first, since OpenSSL does not say which file is at fault.
    _load_certificates(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), "cert_file", tls.cert_file)
    try:
        context.load_cert_chain(tls.cert_file, trusted(tls.key_file), refuse_passphrase)
    except ssl.SSLError as error:
        if error.reason in ("KEY_VALUES_MISMATCH", "KEY_TYPE_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
            cause = f"key_file {tls.key_file} is not the key of cert_file {tls.cert_file}"
        elif error.reason:
            cause = f"cannot use cert_file {tls.cert_file}: {describe_error(error)}"
        else:
            cause = f"key_file {tls.key_file} holds no private key in PEM form"
        raise SubductError(cause) from None
    except OSError as error:
        raise SubductError(f"cannot read key_file {tls.key_file}: {cause_of(error)}") from None


def describe_error(error: ssl.SSLError) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"bad certificate: {error.verify_message}"
    # OpenSSL takes NATS's CONNECT for HTTP's.
    if error.reason in ("WRONG_VERSION_NUMBER", "HTTP_REQUEST", "HTTPS_PROXY_REQUEST"):
        return "first record does not look like a TLS handshake"
    return error.reason.lower().replace("_", " ") if error.reason else str(error)


# Python's `ssl` has no call for the next two settings, so they are made through ctypes. Each
# function returns False if it could not be done, as where OpenSSL is linked into the interpreter.


def _set_suites_1_3(context: ssl.SSLContext, names: list[str]) -> bool:
    library, listed = _libssl(), ":".join(names).encode()
    return bool(library and library.SSL_CTX_set_ciphersuites(_ssl_ctx(context), listed))


def _set_curves(context: ssl.SSLContext, names: list[str]) -> bool:
    library, listed = _libssl(), ":".join(names).encode()
    return bool(
        library
        and library.SSL_CTX_ctrl(_ssl_ctx(context), _SET_GROUPS_LIST, ctypes.c_long(), listed)
    )


def _ssl_ctx(context: ssl.SSLContext) -> ctypes.c_void_p:
    # The SSL_CTX is the first field behind the object's header.
    return ctypes.c_void_p.from_address(id(context) + object.__basicsize__)


@functools.cache
def _libssl() -> ctypes.CDLL | None:
    # `_ssl_ctx` depends on the layout of an SSLContext, which is known only for these versions.
    if sys.implementation.name != "cpython" or sys.version_info >= (3, 15):
        return None
    try:
        library = ctypes.CDLL(_ssl.__file__)
    except (AttributeError, OSError):
        return None
    return library if hasattr(library, "SSL_CTX_set_ciphersuites") else None
