"""/varz: the settings in force, and the totals."""

import os
import time

from subduct import __version__
from subduct.config.settings import Tls
from subduct.server.broker import Broker
from subduct.server.client import Door
from subduct.server.cluster.node import read_url
from subduct.server.monitoring.notation import Page, age, given, moment, nanoseconds, plain
from subduct.server.monitoring.query import Query
from subduct.server.monitoring.totals import Totals
from subduct.server.monitoring.usage import cpu_percent, resident_bytes
from subduct.server.ports import port_of
from subduct.server.profile import NATS_VERSION, RUNTIME, advertised


def _cluster(broker: Broker) -> Page:
    if not (mesh := broker.mesh):
        return {}
    settings = mesh.settings
    return given(
        name=broker.profile.cluster,
        addr=settings.host,
        cluster_port=mesh.port,
        auth_timeout=plain(settings.auth_timeout_s),
        urls=[str(read_url(url)[0]) for url in settings.routes],
        tls_timeout=plain((settings.tls or Tls).timeout_s),
        tls_required=bool(settings.tls),
        tls_verify=bool(settings.tls),
    )


def _websocket(broker: Broker) -> Page:
    if not (settings := broker.profile.settings.websocket):
        return {}
    rules, tls = settings.authorization, settings.tls
    return given(
        host=settings.host,
        port=broker.profile.websocket_port,
        advertise=settings.advertise,
        no_auth_user=rules and rules.no_auth_user,
        handshake_timeout=nanoseconds(settings.handshake_timeout_s),
        auth_timeout=rules and plain(rules.timeout_s or 0),
        no_tls=not tls,
        tls_map=tls and tls.map_users,
        tls_pinned_certs=tls and sorted(tls.pinned_certs),
        same_origin=settings.same_origin,
        allowed_origins=list(settings.allowed_origins),
        compression=settings.compression,
    )


def _monitoring(broker: Broker) -> Page:
    at, port = broker.profile.settings.monitoring, port_of(broker.ports.monitoring)
    is_secure = bool(at and at.https)
    return {
        "http_host": at.host if at else "",
        "http_port": 0 if is_secure else port,
        "http_base_path": at.base_path if at else "",
        "https_port": port if is_secure else 0,
    }


def _settings(broker: Broker) -> Page:
    profile, gate = broker.profile, broker.clients.logins.gates[Door.TCP]
    settings, limits, tls = profile.settings, profile.settings.limits, profile.settings.tls
    host, port = advertised(settings.client_advertise, settings.host, profile.port)
    return {
        "host": host,
        "port": port,
        **given(
            auth_required=settings.authorization.is_required,
            tls_required=tls and not settings.allow_non_tls,
            tls_verify=tls and (tls.verify or tls.map_users),
            connect_urls=profile.urls.get(Door.TCP),
            ws_connect_urls=profile.urls.get(Door.WEBSOCKET),
            max_subscriptions=limits.max_subscriptions,
            tags=list(settings.tags),
        ),
        "max_connections": settings.max_connections,
        "ping_interval": nanoseconds(settings.ping_interval_s),
        "ping_max": settings.max_pings_out,
        **_monitoring(broker),
        "auth_timeout": plain(gate.timeout_s),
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
        "tls_timeout": plain((tls or Tls).timeout_s),
        "write_deadline": nanoseconds(limits.write_deadline_s),
        "config_load_time": moment(profile.configured),
    }


def count_routes(broker: Broker) -> int:
    return len(broker.mesh.routes.by_id) if broker.mesh else 0


async def varz(broker: Broker, _query: Query) -> Page:
    status, profile = await broker.status(), broker.profile
    now = time.time()
    return {
        "server_id": profile.id,
        "server_name": profile.name,
        "version": NATS_VERSION,
        "subduct_version": __version__,
        "proto": 1,
        "go": RUNTIME,
        **_settings(broker),
        "start": moment(profile.started),
        "now": moment(now),
        "uptime": age(now - profile.started),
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
