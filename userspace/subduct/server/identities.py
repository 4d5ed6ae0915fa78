"""The names that a certificate proves, and the users that they stand for."""

import collections
import hashlib
import re
import ssl
from collections.abc import Collection, Hashable
from typing import Any, NamedTuple

from subduct.config.tls_context import GO_SUITE_NAMES

# The attributes that nats-server can name, by OpenSSL's long names.
_ATTRIBUTES = {
    "commonName": "CN",
    "serialNumber": "SERIALNUMBER",
    "countryName": "C",
    "localityName": "L",
    "stateOrProvinceName": "ST",
    "streetAddress": "STREET",
    "organizationName": "O",
    "organizationalUnitName": "OU",
    "postalCode": "POSTALCODE",
    "domainComponent": "DC",
}
# The order in which Go's pkix.Name writes a subject, whatever the order in the certificate.
_GO_ORDER = "SERIALNUMBER", "CN", "OU", "O", "POSTALCODE", "STREET", "L", "ST", "C"
_SPECIAL = re.compile(r'[,+"\\<>;]|\A[ #]| \Z')
_SCHEME = re.compile(r"\A[^:]*")
_PAIR = re.compile(r" *([\w.-]+) *= *((?:[^\\,+]|\\.)*?) *(,|\+|\Z)", re.DOTALL)
_ESCAPE = re.compile(rb"\\(?:([0-9a-fA-F]{2})|(.))", re.DOTALL)

_Subject = list[list[tuple[str, str]]]
"""The parts of a name, most specific first. Each has one or more attributes, by type and value."""


class Security(NamedTuple):
    version: str
    cipher: str
    identities: tuple[str, ...]
    """Of the peer's verified certificate, in the order in which `verify_and_map` tries them."""


def security_of(session: ssl.SSLObject) -> Security:
    suite, _, _ = session.cipher() or ("", "", 0)
    return Security(
        (session.version() or "").removeprefix("TLSv"),
        GO_SUITE_NAMES.get(suite, suite),
        identities_of(session),
    )


def identities_of(session: ssl.SSLObject) -> tuple[str, ...]:
    # Python gives no fields of a certificate that was not verified.
    fields: dict[str, Any] = session.getpeercert() or {}
    alternatives = fields.get("subjectAltName", ())
    found = [name for kind in ("email", "DNS", "URI") for its, name in alternatives if its == kind]
    # Go writes the scheme of a URI in lower case.
    found += [
        _SCHEME.sub(lambda s: s[0].lower(), name) for its, name in alternatives if its == "URI"
    ]
    subject = [
        [(_ATTRIBUTES.get(key, key), value) for key, value in part]
        for part in reversed(fields.get("subject", ()))
    ]
    found += map(_spelling, _forms_of(subject))
    return tuple(dict.fromkeys(filter(None, found)))


def _forms_of(subject: _Subject) -> list[_Subject]:
    """The whole subject comes first, and those without its domain components last."""

    def keeping(keys: Collection[str]) -> _Subject:
        return [[each for each in part if each[0] in keys] for part in subject]

    # nats-server also tries Go's form. That joins the values of one type into one part, keeps only
    # the last common name and serial number, and has no type that Go cannot name.
    attributes = [each for part in reversed(subject) for each in part]
    go_form = []
    for key in _GO_ORDER:
        part = [each for each in attributes if each[0] == key]
        is_single = key in ("SERIALNUMBER", "CN")
        go_form.append([each for each in part[-1:] if each[1]] if is_single else part)
    domains = [[each] for each in attributes if each[0] == "DC"]
    return [subject, go_form + domains, keeping(_ATTRIBUTES.values()), go_form, keeping(_GO_ORDER)]


def _spelling(subject: _Subject) -> str:
    return ",".join(
        "+".join(key + "=" + _SPECIAL.sub(r"\\\g<0>", value) for key, value in part)
        for part in subject
        if part
    )


def key_digest(session: ssl.SSLObject) -> str | None:
    """The peer's public key as `pinned_certs` lists it."""
    from cryptography import x509
    from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

    certificate = session.getpeercert(binary_form=True)
    if certificate is None:
        return None
    key = x509.load_der_x509_certificate(certificate).public_key()
    spelt = key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
    return hashlib.sha256(spelt).hexdigest()


def match_keys(name: str) -> list[Hashable]:
    """A user fits an identity if they share one of these, and fits better the earlier it comes.

    They are the text; a distinguished name in any spacing, escapes and case of its types; and that
    name with its parts in any order.
    """
    parts = _distinguished_name(name)
    if parts is None:
        return [name]
    return [name, tuple(parts), frozenset(collections.Counter(parts).items())]


def _distinguished_name(text: str) -> list[frozenset[tuple[str, bytes]]] | None:
    parts = []
    part = set()
    at = 0
    while pair := _PAIR.match(text, at):
        key, value, separator = pair.groups()
        part.add((key.upper(), _ESCAPE.sub(_unescape, value.encode(errors="surrogatepass"))))
        at = pair.end()
        if separator != "+":
            parts.append(frozenset(part))
            part.clear()
            if not text[at:].strip(" "):  # nats-server takes a comma at the end.
                return parts
    return None


def _unescape(escape: re.Match[bytes]) -> bytes:
    return bytes([int(escape[1], 16)]) if escape[1] else escape[2]
