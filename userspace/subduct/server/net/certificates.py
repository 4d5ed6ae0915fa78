"""What a finished TLS handshake says of the peer: its certificate's names, and its key."""

import hashlib
import re
from collections.abc import Collection
from typing import NamedTuple

from subduct.config.tls_context import GO_SUITE_NAMES
from subduct.core.tls.session import TlsSession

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

_Subject = list[list[tuple[str, str]]]
"""The parts of a name, most specific first. Each has one or more attributes, by type and value."""


class TlsState(NamedTuple):
    version: str
    cipher: str
    identities: tuple[str, ...]
    """The names in the peer's verified certificate, in the order that `verify_and_map` tries."""
    dns_names: tuple[str, ...] = ()
    """Those of them that are names of hosts."""
    came_first: bool = False
    """Whether the handshake came before INFO, on the client port."""

    def is_for_host(self, host: str) -> bool:
        """A wildcard stands for the first label alone."""
        names = host.lower(), "*." + host.lower().partition(".")[2]
        return any(name.lower() in names for name in self.dns_names)


def tls_state_of(session: TlsSession) -> TlsState:
    alternatives = session.peer_alternative_names() if session.is_peer_verified else []
    return TlsState(
        session.version.removeprefix("TLSv"),
        GO_SUITE_NAMES.get(session.cipher, session.cipher),
        identities_of(session, alternatives) if session.is_peer_verified else (),
        tuple(name for kind, name in alternatives if kind == "DNS"),
    )


def identities_of(session: TlsSession, alternatives: list[tuple[str, str]]) -> tuple[str, ...]:
    found = [name for kind in ("email", "DNS", "URI") for tag, name in alternatives if tag == kind]
    # Go writes the scheme of a URI in lower case.
    found += [
        _SCHEME.sub(lambda s: s[0].lower(), name) for tag, name in alternatives if tag == "URI"
    ]
    subject = [
        [(_ATTRIBUTES.get(key, key), value) for key, value in part]
        for part in reversed(session.peer_subject())
    ]
    found += map(_format_subject, _forms_of(subject))
    return tuple(dict.fromkeys(filter(None, found)))


def _forms_of(subject: _Subject) -> list[_Subject]:
    """The forms to try: the whole subject first, and those with no domain components last."""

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


def _format_subject(subject: _Subject) -> str:
    return ",".join(
        "+".join(key + "=" + _SPECIAL.sub(r"\\\g<0>", value) for key, value in part)
        for part in subject
        if part
    )


def key_digest(session: TlsSession) -> str | None:
    """The peer's public key as `pinned_certs` lists it."""
    key = session.peer_key()
    return hashlib.sha256(key).hexdigest() if key else None
