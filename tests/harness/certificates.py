"""A throw-away certificate authority."""

import ipaddress
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

PEM = serialization.Encoding.PEM


class Authority:
    def __init__(self, folder):
        Path(folder).mkdir(parents=True, exist_ok=True)
        self._folder = Path(tempfile.mkdtemp(prefix="ca-", dir=folder))
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, self._folder.name)])
        self._issued = 0
        self.ca_file = self._folder / "ca.pem"
        usage = x509.KeyUsage(True, False, False, False, False, True, True, False, False)
        self._sign(self.ca_file, self._name, self._key, x509.BasicConstraints(True, None), usage)

    def issue(
        self, common_name, *, dns=(), ips=(), emails=(), uris=(), organization=None, expiry=None
    ):
        """Returns the files of a certificate and its key, good for a server and for a client.

        An `x509.Name` in place of the common name is the whole subject.
        """
        subject = common_name
        if not isinstance(subject, x509.Name):
            parts = {NameOID.ORGANIZATION_NAME: organization, NameOID.COMMON_NAME: common_name}
            subject = x509.Name(x509.NameAttribute(*part) for part in parts.items() if part[1])
        names = [
            *map(x509.DNSName, dns),
            *(x509.IPAddress(ipaddress.ip_address(ip)) for ip in ips),
            *map(x509.RFC822Name, emails),
            *map(x509.UniformResourceIdentifier, uris),
        ]
        uses = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
        extensions = [x509.ExtendedKeyUsage(uses)]
        if names:
            extensions.append(x509.SubjectAlternativeName(names))
        self._issued += 1
        cert_file = self._folder / f"cert-{self._issued}.pem"
        key_file = self._folder / f"key-{self._issued}.pem"
        key = ec.generate_private_key(ec.SECP256R1())
        key_file.write_bytes(
            key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        )
        self._sign(cert_file, subject, key, *extensions, expiry=expiry)
        return cert_file, key_file

    def _sign(self, file, subject, key, *extensions, expiry=None):
        now = datetime.now(UTC)
        draft = (
            x509.CertificateBuilder()
            .issuer_name(self._name)
            .subject_name(subject)
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - timedelta(days=1))
            .not_valid_after(expiry or now + timedelta(days=7))
        )
        for extension in (
            *extensions,
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
        ):
            draft = draft.add_extension(extension, isinstance(extension, x509.BasicConstraints))
        file.write_bytes(draft.sign(self._key, hashes.SHA256()).public_bytes(PEM))
