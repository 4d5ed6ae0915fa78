"""Builds OpenSSL contexts from a ``tls`` block. Loading the file does so too, to check them."""

from dataclasses import replace
from pathlib import Path

from subduct.config.settings import Tls
from subduct.core.tls.context import TlsContext, TlsError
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
_SUITES |= {f"{go}_SHA256": _MODERN[go] for go in _MODERN if "CHACHA20" in go}  # Later Go's names.
# As in Go, the fastest is first, and naming some in the settings does not turn the others off.
_SUITES_1_3 = ["TLS_AES_128_GCM_SHA256", "TLS_AES_256_GCM_SHA384", "TLS_CHACHA20_POLY1305_SHA256"]
_CURVES = {
    "CurveP256": "prime256v1",
    "CurveP384": "secp384r1",
    "CurveP521": "secp521r1",
    "X25519": "X25519",
    "X25519MLKEM768": "X25519MLKEM768",
}
_WRONG_KEY = "key values mismatch", "different key types", "no certificate assigned"


def server_context(tls: Tls) -> TlsContext:
    return _context(tls, is_server=True, verifies=tls.verify or tls.map_users)


def client_context(tls: Tls) -> TlsContext:
    return _context(tls, is_server=False, verifies=not tls.insecure)


def https_context(tls: Tls) -> TlsContext:
    """For monitoring, which asks for no certificate, as on nats-server."""
    return _context(tls, is_server=True, verifies=False)


def has_curve(name: str) -> bool:
    try:
        TlsContext(is_server=True).set_curves([_CURVES[name]])
    except TlsError:
        return False
    return True


def _context(tls: Tls, *, is_server: bool, verifies: bool) -> TlsContext:
    context = TlsContext(is_server=is_server)
    _choose_suites(context, _suites_1_2(tls))
    _choose_curves(context, tls.curves)
    _load_own_certificate(context, tls)
    if tls.ca_file is not None:
        try:
            context.trust(_readable("ca_file", tls.ca_file))
        except TlsError:
            raise SubductError(f"ca_file {tls.ca_file} holds no certificate in PEM form") from None
    elif verifies:
        context.trust(None)
    if verifies:
        context.verify_peers()
    context.complete_chain()
    if is_server and tls.more_certificates:
        others = [
            replace(tls, cert_file=cert_file, key_file=key_file, more_certificates=())
            for cert_file, key_file in tls.more_certificates
        ]
        context.set_alternatives([_context(t, is_server=True, verifies=verifies) for t in others])
    return context


def _suites_1_2(tls: Tls) -> list[str]:
    listed = () if tls.only_1_3 else tls.cipher_suites or _MODERN
    return [name for name in listed if name not in _SUITES_1_3]


def _choose_suites(context: TlsContext, older: list[str]) -> None:
    context.set_suites_1_3(_SUITES_1_3)
    for name in older:
        try:
            context.set_suites_1_2([_SUITES[name]])
        except (KeyError, TlsError):
            raise SubductError(
                f"the cipher suite {name} is not supported: take it out of cipher_suites"
            ) from None
    context.set_suites_1_2([_SUITES[name] for name in older])


def _choose_curves(context: TlsContext, names: tuple[str, ...]) -> None:
    for name in names:
        if name not in _CURVES:
            raise SubductError(f"the curve {name} is not supported: use {', '.join(_CURVES)}")
    if names:
        context.set_curves([_CURVES[name] for name in dict.fromkeys(names)])


def _readable(key: str, file: Path) -> Path:
    """OpenSSL would not say why it cannot read a file."""
    try:
        resolved = trusted(file)
        resolved.open().close()
        return resolved
    except OSError as error:
        raise SubductError(f"cannot read {key} {file}: {cause_of(error)}") from None


def _load_own_certificate(context: TlsContext, tls: Tls) -> None:
    certificate, key = _readable("cert_file", tls.cert_file), _readable("key_file", tls.key_file)
    try:
        context.load_certificate(certificate)
    except TlsError as error:
        if b"CERTIFICATE-----" in certificate.read_bytes():
            raise SubductError(f"cannot use cert_file {tls.cert_file}: {error}") from None
        raise SubductError(f"cert_file {tls.cert_file} holds no certificate in PEM form") from None
    try:
        context.load_key(key)
    except TlsError as error:
        if str(error) in _WRONG_KEY:
            cause = f"is not the key of cert_file {tls.cert_file}"
        elif b"ENCRYPTED" in key.read_bytes():
            cause = "is encrypted: store it without a passphrase"
        else:
            cause = "holds no private key in PEM form"
        raise SubductError(f"key_file {tls.key_file} {cause}") from None
