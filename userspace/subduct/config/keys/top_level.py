"""The keys at the top level of the file. ``read_settings`` also reads each nested block."""

import posixpath
from dataclasses import replace

from subduct.config.keys import accounts, unsupported
from subduct.config.keys.authorization import read_authorization
from subduct.config.keys.cluster import read_cluster, read_route_write_deadline
from subduct.config.keys.subduct_block import read_subduct_block
from subduct.config.keys.tls import read_tls
from subduct.config.keys.websocket import read_websocket
from subduct.config.settings import Authorization, Logging, Monitoring, Settings
from subduct.config.syntax import addresses, values
from subduct.config.syntax.block import Block, key_table
from subduct.config.syntax.node import Node
from subduct.core.policy import Limits

OPERATOR_KEYS = (
    *("operator operators root roots root_operator root_operators", "trusted trusted_keys"),
    *("resolver account_resolver accounts_resolver", "resolver_tls", "resolver_preload"),
    *("resolver_pinned_accounts", "default_sentinel"),
)
KEYS = key_table(
    *("listen", "host net", "port", "server_name", "server_tags", "client_advertise"),
    *("server_metadata", "max_closed_clients", "store_dir storedir"),
    *("max_control_line", "max_payload", "max_pending", "max_connections max_conn"),
    *("max_subscriptions max_subs", "max_subscription_tokens max_sub_tokens"),
    *("ping_interval", "ping_max", "write_deadline", "write_timeout", "no_fast_producer_stall"),
    *("lame_duck_duration", "lame_duck_grace_period"),
    *("debug", "trace", "trace_verbose", "logtime", "log_file logfile", "syslog", "remote_syslog"),
    *("log_size_limit logfile_size_limit", "max_traced_msg_len"),
    *("log_max_num logfile_max_num", "logtime_utc", "trace_headers"),
    *("pid_file pidfile", "ports_file_dir"),
    *("http", "https", "http_port monitor_port", "https_port", "http_base_path"),
    *("authorization", "no_auth_user", "tls", "allow_non_tls", "websocket ws", "cluster"),
    *("subduct", "disable_sublist_cache no_sublist_cache"),
    *("no_system_account no_system no_sys_acc", "connect_error_reports", "reconnect_error_reports"),
    *accounts.TOP_KEYS,
    *OPERATOR_KEYS,
    *unsupported.spellings(unsupported.TOP),
    newer="server_metadata max_closed_clients write_timeout no_fast_producer_stall log_max_num "
    "logfile_max_num trace_headers default_sentinel feature_flags ocsp_cache "
    "prof_block_rate proxy_protocol proxies",
)
MAX_SIZE = 999_999_999  # The protocol's sizes have at most nine digits.
MIN_LAME_DUCK_S = 30
WRITE_TIMEOUTS = "default", "close", "retry"


def read_settings(top: Block) -> Settings:
    unsupported.refuse(top, unsupported.TOP)
    _check_keys_without_effect(top)
    address = addresses.address_of(top)
    host = address.host or addresses.ANY_HOST
    cluster, tls = read_cluster(top), read_tls(top)
    defined = accounts.read_accounts(top, cluster.name if cluster else "")
    authorization = _authorization(top, defined)
    max_connections = top.get("max_connections", values.limit(), 0) or Settings.max_connections
    lame_duck_s, lame_duck_grace_s = _lame_duck(top)
    settings = Settings(
        host=host,
        port=address.port_to_bind if address.port else Settings.port,
        name=top.text("server_name") or None,
        tags=top.get("server_tags", _tags, ()),
        metadata=top.get("server_metadata", _metadata, ()),
        client_advertise=top.get("client_advertise", addresses.advertised, ""),
        limits=_limits(top),
        max_connections=max_connections if max_connections > 0 else values.MAX_INT,
        max_closed_clients=top.get("max_closed_clients", values.whole(0), 0)
        or Settings.max_closed_clients,
        ping_interval_s=top.duration("ping_interval") or Settings.ping_interval_s,
        max_pings_out=top.get("ping_max", values.whole(0), 0) or Settings.max_pings_out,
        lame_duck_s=lame_duck_s,
        lame_duck_grace_s=lame_duck_grace_s,
        authorization=authorization,
        accounts=defined.accounts,
        system_account=defined.system_account,
        tls=tls,
        allow_non_tls=top.is_on("allow_non_tls"),
        websocket=read_websocket(top, authorization),
        monitoring=_monitoring(top, host, has_tls=tls is not None),
        cluster=cluster,
        logging=_logging(top),
        pid_file=top.get("pid_file", values.path, None),
        ports_file_dir=top.get("ports_file_dir", values.path, None),
    )
    if top.find(*key_table(*OPERATOR_KEYS)):
        from subduct.config.keys.operator import read_operator_mode  # Most daemons never need it.

        settings = read_operator_mode(top, settings)
    return read_subduct_block(top, settings)


def _authorization(top: Block, defined: accounts.Accounts) -> Authorization:
    """As in nats-server, to give the system account its users locks nobody else out."""
    authorization = read_authorization(top, defined.users)
    if defined.is_only_system and not top.find("authorization") and not authorization.no_auth_user:
        return replace(authorization, allows_anonymous=True)
    return authorization


def _check_keys_without_effect(top: Block) -> None:
    if top.get("store_dir", values.text, ""):
        top.warn(top.locate("store_dir"), "this has no effect: only JetStream would store anything")


def _tags(node: Node) -> tuple[str, ...]:
    tags = (values.text(item).strip().lower() for item in values.one_or_more(node))
    return tuple(dict.fromkeys(filter(None, tags)))


def _metadata(node: Node) -> tuple[tuple[str, str], ...]:
    return tuple(sorted((name, values.text(item)) for name, item in values.entries(node).items()))


def _limits(top: Block) -> Limits:
    pending_bytes = values.whole(0, values.MAX_PENDING_BYTES)
    max_pending = top.get("max_pending", pending_bytes, 0) or Limits.max_pending
    max_payload = top.get("max_payload", values.limit(MAX_SIZE), 0) or Limits.max_payload
    if max_payload > max_pending:
        raise top.locate("max_payload", "max_pending").error(
            f"max_payload ({max_payload:,}) cannot be higher than max_pending ({max_pending:,})"
        )
    return Limits(
        max_control_line=top.get("max_control_line", values.whole(0, MAX_SIZE), 0)
        or Limits.max_control_line,
        max_payload=max_payload if max_payload > 0 else min(max_pending, MAX_SIZE),
        max_pending=max_pending,
        max_subscriptions=max(top.get("max_subscriptions", values.limit(), 0), 0),
        max_subscription_tokens=top.get("max_subscription_tokens", values.whole(1, 255), 0),
        write_deadline_s=top.duration("write_deadline") or Limits.write_deadline_s,
        route_write_deadline_s=read_route_write_deadline(top),
        is_deadline_strict=top.get("write_timeout", values.choice(WRITE_TIMEOUTS), "") == "close",
    )


def _lame_duck(top: Block) -> tuple[float, float]:
    read = values.with_unit(values.seconds)
    duration_s = top.get("lame_duck_duration", read, Settings.lame_duck_s)
    grace_s = top.get("lame_duck_grace_period", read, 0) or Settings.lame_duck_grace_s
    if duration_s < MIN_LAME_DUCK_S:
        raise top.locate("lame_duck_duration").is_not(f"{MIN_LAME_DUCK_S} seconds or more")
    if grace_s >= duration_s:
        raise top.locate("lame_duck_grace_period").is_not(
            f"shorter than lame_duck_duration ({duration_s:g}s)"
        )
    return duration_s, grace_s


def _monitoring(top: Block, client_host: str, *, has_tls: bool) -> Monitoring | None:
    plain = addresses.address_of(top, "http", "http_port")
    secure = addresses.address_of(top, "https", "https_port")
    base_path = posixpath.normpath("/" + top.text("http_base_path").lstrip("/")).rstrip("/")
    if plain.port and secure.port:
        place = top.locate("http", "http_port", "https", "https_port")
        raise place.error("monitoring is on HTTP or on HTTPS, not on both")
    if secure.port and not has_tls:
        raise top.locate("https", "https_port").error("HTTPS needs the certificate of a tls block")
    address = secure if secure.port else plain
    if not address.port:
        return None
    host = address.host or plain.host or secure.host or client_host
    return Monitoring(address.port_to_bind, host, bool(secure.port), base_path)


def _logging(top: Block) -> Logging:
    switches = top.entries("trace", "trace_verbose", "trace_headers")
    traces = [values.boolean(node) for _, node in switches]
    return Logging(
        debug=top.is_on("debug"),
        trace=traces[-1] if top.locate("trace").is_flag else any(traces),
        times=top.get("logtime", values.boolean, True),
        file=top.get("log_file", values.path, None),
        size_limit=max(top.get("log_size_limit", values.limit((1 << 63) - 1), 0), 0),
        syslog=top.is_on("syslog"),
        remote_syslog=top.get("remote_syslog", _syslog_url, ""),
        max_traced_bytes=max(top.get("max_traced_msg_len", values.limit(), 0), 0),
        trace_headers_only=top.is_on("trace_headers"),
        utc=top.is_on("logtime_utc"),
        max_files=max(top.get("log_max_num", values.limit(), 0), 0),
    )


def _syslog_url(node: Node) -> str:
    written, example = values.text(node), "udp://HOST:514, tcp://HOST:514 or unix:///PATH"
    if written and not written.startswith("unix:///"):
        parts = addresses.url(node, example)
        if parts.scheme not in ("udp", "tcp") or not parts.port:
            raise node.error(f"the value is not a URL such as {example}")
    return written
