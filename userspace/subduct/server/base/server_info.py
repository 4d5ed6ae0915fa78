"""This server's identity and current settings, and what it says of them in INFO."""

import base64
import secrets
import sys
import time
from typing import Any
from urllib.parse import urlsplit

from subduct import NATS_VERSION, __version__, frame
from subduct.config.settings import Settings, Tls
from subduct.server.base.protocol import Transport, json_line, omitempty

# nats-server names its runtime in the field `go`, and some clients do not connect without it.
RUNTIME = f"python{sys.version.split()[0]}"
MAX_PAYLOAD_FIELD = b',"max_payload":%d,'


def advertised(address: str, host: str, port: int) -> tuple[str, int]:
    """The configured address to advertise, with ``host`` and ``port`` for what it leaves out."""
    parts = urlsplit(f"//{address}")
    return parts.hostname or host, parts.port or port


def tls_of(settings: Settings, transport: Transport) -> Tls | None:
    if transport is Transport.WEBSOCKET and settings.websocket:
        return settings.websocket.tls
    return settings.tls if transport is Transport.TCP else None


class ServerInfo:
    """A reload replaces ``settings``, so read them from here at each use."""

    def __init__(self, settings: Settings, port: int, websocket_port: int) -> None:
        self.settings, self.port, self.websocket_port = settings, port, websocket_port
        self.id = "N" + base64.b32encode(secrets.token_bytes(35)).decode()[:55]
        self.name = settings.name or self.id
        self.started = self.config_loaded = time.time()
        self.is_lame_duck = False
        self.cluster = ""
        self.cluster_is_dynamic = False
        self.connect_urls: dict[Transport, list[str]] = {}
        """Where the clients of each transport can reach the cluster's nodes."""
        self._info_heads: dict[Transport, tuple[object, bytes]] = {}

    def common_fields(self) -> dict[str, Any]:
        """The fields of INFO that clients and routes both get."""
        return {
            "server_id": self.id,
            "server_name": self.name,
            "version": NATS_VERSION,
            "go": RUNTIME,
            "headers": True,
            "max_payload": self.settings.limits.max_payload,
            "subduct_version": __version__,
        } | omitempty(
            cluster=self.cluster, cluster_dynamic=self.cluster_is_dynamic, ldm=self.is_lame_duck
        )

    def has_datagrams(self, transport: Transport) -> bool:
        return transport is Transport.TCP and self.settings.offers_datagrams

    def advertised_address(self, transport: Transport) -> tuple[str, int]:
        settings = self.settings
        if transport is Transport.WEBSOCKET and (websocket := settings.websocket):
            return advertised(websocket.advertise, websocket.host, self.websocket_port)
        return advertised(settings.client_advertise, settings.host, self.port)

    def client_info(
        self,
        transport: Transport,
        cid: int,
        ip: str,
        own: dict[str, Any],
        *,
        auth_required: bool,
        max_payload: int | None,
    ) -> bytes:
        """The INFO for one client. What all of a listener's clients share is encoded once."""
        cluster = self.cluster, self.cluster_is_dynamic, self.connect_urls
        state = self.settings, self.is_lame_duck, cluster, auth_required
        encoded_for, head = self._info_heads.get(transport, (None, b""))
        if encoded_for != state:
            fields = self._listener_fields(transport, auth_required)
            head = json_line("INFO", fields).removesuffix(b"}\r\n")
        self._info_heads[transport] = state, head  # Settings that are equal are slow to compare.
        if max_payload is not None and max_payload < (usual := self.settings.limits.max_payload):
            head = head.replace(MAX_PAYLOAD_FIELD % usual, MAX_PAYLOAD_FIELD % max_payload)
        address = b',"client_ip":"%b"' % ip.encode() if ip else b""
        end = b"," + json_line("", own).removeprefix(b" {") if own else b"}\r\n"
        return b'%b,"client_id":%d%b%b' % (head, cid, address, end)

    def _listener_fields(self, transport: Transport, auth_required: bool) -> dict[str, Any]:
        host, port = self.advertised_address(transport)
        tls = tls_of(self.settings, transport)
        is_optional = transport is Transport.TCP and self.settings.allow_non_tls
        datagrams = {"version": frame.VERSION, "port": self.port}
        fields = self.common_fields() | {"proto": 1, "host": host, "port": port}
        return fields | omitempty(
            auth_required=auth_required,
            tls_required=tls and not is_optional,
            tls_available=tls and is_optional,
            tls_verify=tls and (tls.verify or tls.map_users),
            connect_urls=self.connect_urls.get(transport),
            subduct_datagram=self.has_datagrams(transport) and datagrams,
        )
