"""The config file for TLS, permissions and a cluster. Subduct and nats-server get the same one."""

import json
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from subduct.hosts import host_and_port
from subduct_experiments.drivers.driver import ServerLocation
from subduct_experiments.generator.transports.connection import PASSWORD, USER
from subduct_experiments.plan.variant import Variant

# A service's rules, with the load's subjects among the last. Some deny rules share the load's
# first token, and lie inside its wildcard subscriptions, so each delivery is checked as well.
PERMISSIONS = {
    "publish": {
        "allow": [
            *("orders.*.created", "orders.*.cancelled", "billing.invoices.>", "audit.events"),
            *("metrics.*.*.cpu", "bystander.>", "_INBOX.>", "back.>", "bench", "bench.>"),
        ],
        "deny": ["orders.internal.>", "billing.*.refunds", "*.admin.>", "bench.*.secret"],
    },
    "subscribe": {
        "allow": [
            *("orders.>", "billing.*.paid", "config.updates", "idle.*.state", "churn.*.state"),
            *("bystander.>", "_INBOX.>", "back.>", "bench", "bench.>"),
        ],
        "deny": [
            *("orders.internal.>", "*.admin.>", "bench.audit", "bench.steady.audit"),
            *("bench.*.secret", "bench.*.*.secret"),
        ],
    },
}


def config_flags(variant: Variant, location: ServerLocation) -> list[str]:
    """Writes the file into the server's folder, if the variant needs one, and returns its flag."""
    if not variant.needs_config:
        return []
    config: dict[str, Any] = {}
    if variant.tls:
        config["tls"] = _certificate(location.folder)
    if variant.permissions:
        user = {"user": USER, "password": PASSWORD, "permissions": PERMISSIONS}
        config["authorization"] = {"users": [user]}
    if variant.nodes > 1:
        # The nodes' client ports follow one another, and their route ports come after those.
        own = location.port + variant.nodes
        config["cluster"] = {"name": "bench", "listen": host_and_port(location.host, own)}
        if location.node:
            first_node = host_and_port(location.host, own - location.node)
            config["cluster"]["routes"] = [f"nats://{first_node}"]
    path = location.folder / "server.conf"
    path.write_text(json.dumps(config, indent=2, ensure_ascii=False) + "\n")
    return ["-c", str(path)]


def _certificate(folder: Path) -> dict[str, str]:
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=bench")
    certificate = x509.CertificateBuilder(
        issuer_name=name,
        subject_name=name,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now,
        not_valid_after=now + timedelta(days=7),
    ).sign(key, hashes.SHA256())
    pem, cert_file, key_file = serialization.Encoding.PEM, folder / "cert.pem", folder / "key.pem"
    cert_file.write_bytes(certificate.public_bytes(pem))
    key_file.write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return {"cert_file": str(cert_file), "key_file": str(key_file)}
