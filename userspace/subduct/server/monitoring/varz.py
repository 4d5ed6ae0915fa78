"""/varz: the settings in force, the traffic totals, and the process's memory and CPU."""

import mmap
import os
import time
from pathlib import Path
from typing import Any, NamedTuple

from subduct import NATS_VERSION, __version__
from subduct.config.settings import Tls
from subduct.server.base.protocol import Transport, omitempty
from subduct.server.base.server_info import RUNTIME
from subduct.server.broker import Broker
from subduct.server.cluster.node import parse_route_url
from subduct.server.monitoring.formats import Page, go_number, nanoseconds, rfc3339, uptime
from subduct.server.monitoring.jwts import operator_jwt_fields
from subduct.server.monitoring.query import Query
from subduct.server.net.listeners import port_of

MIN_SAMPLE_S = 1


def _cluster(broker: Broker) -> Page:
    if not (cluster := broker.cluster):
        return {}
    settings = cluster.settings
    return omitempty(
        name=broker.server.cluster,
        addr=settings.host,
        cluster_port=cluster.port,
        auth_timeout=go_number(settings.auth_timeout_s),
        urls=[str(parse_route_url(url)[0]) for url in settings.routes],
        tls_timeout=go_number((settings.tls or Tls).timeout_s),
        tls_required=bool(settings.tls),
        tls_verify=bool(settings.tls),
    )


def _websocket(broker: Broker) -> Page:
    if not (settings := broker.server.settings.websocket):
        return {}
    rules, tls = settings.authorization, settings.tls
    return omitempty(
        host=settings.host,
        port=broker.server.websocket_port,
        advertise=settings.advertise,
        no_auth_user=rules and rules.no_auth_user,
        handshake_timeout=nanoseconds(settings.handshake_timeout_s),
        auth_timeout=rules and go_number(rules.timeout_s or 0),
        no_tls=not tls,
        tls_map=tls and tls.map_users,
        tls_pinned_certs=tls and sorted(tls.pinned_certs),
        same_origin=settings.same_origin,
        allowed_origins=list(settings.allowed_origins),
        compression=settings.compression,
    )


def _monitoring(broker: Broker) -> Page:
    at, port = broker.server.settings.monitoring, port_of(broker.listeners.monitoring)
    is_secure = bool(at and at.https)
    return {
        "http_host": at.host if at else "",
        "http_port": 0 if is_secure else port,
        "http_base_path": at.base_path if at else "",
        "https_port": port if is_secure else 0,
    }


def _settings(broker: Broker) -> Page:
    server, authenticator = broker.server, broker.clients.authenticators[Transport.TCP]
    settings, limits, tls = server.settings, server.settings.limits, server.settings.tls
    host, port = server.advertised_address(Transport.TCP)
    return {
        "host": host,
        "port": port,
        **omitempty(
            auth_required=settings.authorization.is_required,
            tls_required=tls and not settings.allow_non_tls,
            tls_verify=tls and (tls.verify or tls.map_users),
            connect_urls=server.connect_urls.get(Transport.TCP),
            ws_connect_urls=server.connect_urls.get(Transport.WEBSOCKET),
            max_subscriptions=limits.max_subscriptions,
            tags=list(settings.tags),
            metadata=dict(settings.metadata),
            system_account=settings.system_account,
        ),
        **operator_jwt_fields(settings),
        "max_connections": settings.max_connections,
        "ping_interval": nanoseconds(settings.ping_interval_s),
        "ping_max": settings.max_pings_out,
        **_monitoring(broker),
        "auth_timeout": go_number(authenticator.timeout_s),
        "max_control_line": limits.max_control_line,
        "max_payload": limits.max_payload,
        "max_pending": limits.max_pending,
        "subduct_max_pending_total": limits.pending_budget,
        "cluster": _cluster(broker),
        "gateway": {},
        "leaf": {},
        "mqtt": {},
        "websocket": _websocket(broker),
        "jetstream": {},
        "tls_timeout": go_number((tls or Tls).timeout_s),
        "write_deadline": nanoseconds(limits.write_deadline_s),
        "config_load_time": rfc3339(server.config_loaded),
    }


def count_routes(broker: Broker) -> int:
    return len(broker.cluster.routes) if broker.cluster else 0


async def varz(broker: Broker, _query: Query) -> Page:
    status, server = await broker.status(), broker.server
    now = time.time()
    return {
        "server_id": server.id,
        "server_name": server.name,
        "version": NATS_VERSION,
        "subduct_version": __version__,
        "proto": 1,
        "go": RUNTIME,
        **_settings(broker),
        "start": rfc3339(server.started),
        "now": rfc3339(now),
        "uptime": uptime(now - server.started),
        "mem": resident_bytes(),
        "cores": len(os.sched_getaffinity(0)),
        "gomaxprocs": status["workers"],
        "cpu": cpu_percent(),
        "connections": status["connections"],
        "total_connections": broker.clients.total,
        "routes": count_routes(broker),
        "remotes": count_routes(broker),
        "leafnodes": 0,
        **Totals.of(status)._asdict(),
        "slow_consumers": status["userspace"]["slow_consumers"],
        "subscriptions": status["subscriptions"],
    }


class Totals(NamedTuple):
    """The messages that userspace and the kernel have carried, each counted once."""

    in_msgs: int = 0
    out_msgs: int = 0
    in_bytes: int = 0
    out_bytes: int = 0

    @classmethod
    def of_userspace(cls, status: dict[str, Any]) -> "Totals":
        own = status["userspace"]
        return cls(own["messages_in"], own["messages_out"], own["bytes_in"], own["bytes_out"])

    @classmethod
    def of_kernel(cls, status: dict[str, Any]) -> "Totals":
        if not (own := status.get("kernel")):
            return cls()
        deliveries = status["kernel_deliveries"]
        return cls(own["messages_in"], deliveries, own["bytes_in"], own["bytes_out"])

    @classmethod
    def of(cls, status: dict[str, Any]) -> "Totals":
        return cls(*map(sum, zip(cls.of_userspace(status), cls.of_kernel(status), strict=True)))


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_bytes().split()[1]) * mmap.PAGESIZE


class _CpuMeter:
    """Samples only when asked, so that an idle broker stays asleep."""

    def __init__(self) -> None:
        ticks = int(Path("/proc/self/stat").read_bytes().rpartition(b") ")[2].split()[19])
        self._at, self._used_s = ticks / os.sysconf("SC_CLK_TCK"), 0.0
        self._percent: float | None = None

    def percent(self) -> float:
        """The share of one core, since the last sample or the start of the process."""
        now, used_s = time.clock_gettime(time.CLOCK_BOOTTIME), time.process_time()
        if self._percent is None or now - self._at >= MIN_SAMPLE_S:
            self._percent = round(100 * (used_s - self._used_s) / (now - self._at), 1)
            self._at, self._used_s = now, used_s
        return self._percent


cpu_percent = _CpuMeter().percent
