"""The TLS contexts of one version of the settings."""

from dataclasses import dataclass
from typing import NamedTuple

from subduct.config.settings import Settings
from subduct.config.tls_context import client_context, https_context, server_context
from subduct.core.tls.context import TlsContext


class TlsContexts(NamedTuple):
    clients: TlsContext | None
    websocket: TlsContext | None
    monitoring: TlsContext | None
    routes_in: TlsContext | None
    routes_out: TlsContext | None

    @classmethod
    def of(cls, settings: Settings) -> "TlsContexts":
        """Reads the certificates anew. Raises SubductError."""
        websocket = settings.websocket and settings.websocket.tls
        cluster = settings.cluster and settings.cluster.tls
        https = settings.tls if settings.monitoring and settings.monitoring.https else None
        return cls(
            server_context(settings.tls) if settings.tls else None,
            server_context(websocket) if websocket else None,
            https_context(https) if https else None,
            server_context(cluster) if cluster else None,
            client_context(cluster) if cluster else None,
        )


@dataclass
class CurrentTls:
    """A reload replaces ``contexts``, so read them from here at each use."""

    contexts: TlsContexts
