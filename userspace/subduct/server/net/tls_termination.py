"""Holds the TLS contexts of the current settings, and starts the bridge on its first use."""

from dataclasses import replace
from ssl import SSLContext
from typing import TYPE_CHECKING, NamedTuple

from subduct.config.settings import Settings
from subduct.config.tls_context import client_context, server_context
from subduct.server.base.threads import OnFailure

if TYPE_CHECKING:
    from subduct.server.net.bridge import Bridge


class TlsContexts(NamedTuple):
    clients: SSLContext | None
    websocket: SSLContext | None
    monitoring: SSLContext | None
    routes_in: SSLContext | None
    routes_out: SSLContext | None

    @classmethod
    def of(cls, settings: Settings) -> "TlsContexts":
        """Reads the certificates anew. Raises SubductError."""
        websocket = settings.websocket and settings.websocket.tls
        cluster = settings.cluster and settings.cluster.tls
        https = settings.tls if settings.monitoring and settings.monitoring.https else None
        return cls(
            server_context(settings.tls) if settings.tls else None,
            server_context(websocket) if websocket else None,
            server_context(replace(https, verify=False, map_users=False)) if https else None,
            server_context(cluster) if cluster else None,
            client_context(cluster) if cluster else None,
        )


class TlsTermination:
    def __init__(self, contexts: TlsContexts, on_failure: OnFailure) -> None:
        self.contexts, self._on_failure = contexts, on_failure
        self._bridge: Bridge | None = None

    @property
    def bridge(self) -> "Bridge":
        if not self._bridge:
            from subduct.server.net.bridge import Bridge

            self._bridge = Bridge(self._on_failure)  # If this fails, the next client tries again.
        return self._bridge

    def stop(self) -> None:
        if self._bridge:
            self._bridge.stop()
