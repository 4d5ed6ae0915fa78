"""Messaging patterns on plain subjects, which stock clients can join (docs/guides/patterns.md).

The names here are the whole public interface. Start reading at ``calls`` and ``service``.
"""

from subduct.client.patterns.bus import Bus, join_bus
from subduct.client.patterns.calls import ServiceError, broadcast, call
from subduct.client.patterns.discovery import Directory, Member, discover, watch
from subduct.client.patterns.pairing import pair
from subduct.client.patterns.pipeline import Worker, pull, push
from subduct.client.patterns.service import Service, serve
from subduct.client.patterns.tunnel import Tunnel, TunnelError, open_tunnel

__all__ = [
    "Bus",
    "Directory",
    "Member",
    "Service",
    "ServiceError",
    "Tunnel",
    "TunnelError",
    "Worker",
    "broadcast",
    "call",
    "discover",
    "join_bus",
    "open_tunnel",
    "pair",
    "pull",
    "push",
    "serve",
    "watch",
]
