"""What this broker says of itself in INFO."""

import base64
import platform
import secrets
import time
from typing import Any
from urllib.parse import urlsplit

from subduct import __version__, frame
from subduct.config.settings import Settings
from subduct.server.client import Client, Door
from subduct.server.gate import Gate
from subduct.server.greeting import json_line

# Clients choose features by the version in INFO, so it names the nats-server whose core we match.
NATS_VERSION = "2.9.10"
# nats-server names its runtime in the field `go`, and some clients do not connect without it.
RUNTIME = f"python{platform.python_version()}"


def advertised(address: str, host: str, port: int) -> tuple[str, int]:
    """An address to advertise may be empty, or lack a port."""
    if not address:
        return host, port
    parts = urlsplit(f"//{address}")
    return parts.hostname or host, parts.port or port


class Profile:
    def __init__(self, settings: Settings, port: int, websocket_port: int) -> None:
        self.settings, self.port, self.websocket_port = settings, port, websocket_port
        self.id = "N" + base64.b32encode(secrets.token_bytes(35)).decode()[:55]
        self.name = settings.name or self.id
        self.started = self.configured = time.time()
        self.is_lame_duck = False
        self.cluster = ""
        self.cluster_is_dynamic = False
        self.urls: dict[Door, list[str]] = {}
        """At which clients of each kind reach the cluster's nodes."""

    def about(self) -> dict[str, Any]:
        """What clients and routes are both told."""
        fields = {
            "server_id": self.id,
            "server_name": self.name,
            "version": NATS_VERSION,
            "go": RUNTIME,
            "headers": True,
            "max_payload": self.settings.limits.max_payload,
            "subduct_version": __version__,
        }
        extras = {
            "cluster": self.cluster,
            "cluster_dynamic": self.cluster_is_dynamic,
            "ldm": self.is_lame_duck,
        }
        return fields | {key: value for key, value in extras.items() if value}

    def has_datagrams(self, door: Door) -> bool:
        return door is Door.TCP and self.settings.offers_datagrams

    def info_for(self, client: Client, gate: Gate, **more: Any) -> bytes:
        settings = self.settings
        host, port = advertised(settings.client_advertise, settings.host, self.port)
        tls = settings.tls if client.door is Door.TCP else None
        is_optional = settings.allow_non_tls
        if client.door is Door.WEBSOCKET and (websocket := settings.websocket):
            host, port = advertised(websocket.advertise, websocket.host, self.websocket_port)
            tls, is_optional = websocket.tls, False
        extras = {
            "client_ip": client.ip,
            "auth_required": not gate.guest,
            "tls_required": bool(tls) and not is_optional,
            "tls_available": bool(tls) and is_optional,
            "tls_verify": bool(tls and (tls.verify or tls.map_users)),
            "nonce": client.nonce,
            "connect_urls": self.urls.get(client.door),
            "subduct_datagram": self.has_datagrams(client.door)
            and {"version": frame.VERSION, "port": self.port},
        }
        fields = self.about() | {"proto": 1, "host": host, "port": port, "client_id": client.id}
        return json_line("INFO", fields | {k: v for k, v in extras.items() if v} | more)
