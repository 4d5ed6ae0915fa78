"""The keys of nats-server's features that Subduct lacks. Each is refused unless it is off."""

from collections.abc import Callable
from typing import NamedTuple

from subduct.config.syntax import values
from subduct.config.syntax.block import Block
from subduct.config.syntax.node import Node


def _is_empty(node: Node) -> bool:
    return not node.value


def _is_zero(node: Node) -> bool:
    return values.number(node) == 0


def _inner(node: Node, *names: str) -> Node | None:
    entries = node.value if isinstance(node.value, dict) else {}
    found = [entry for key, entry in entries.items() if key.lower() in names]
    return found[-1] if found else None


def _is_word(node: Node | None, *words: str) -> bool:
    return node is not None and isinstance(node.value, str) and node.value.lower() in words


def _is_disabled(node: Node) -> bool:
    switch = _inner(node, "enabled", "enable") or node
    return values.is_false(switch) or _is_word(switch, "disabled", "disable")


def _is_never(node: Node) -> bool:
    return values.is_false(node) or _is_word(_inner(node, "mode"), "never")


class Feature(NamedTuple):
    spellings: str
    name: str
    is_off: Callable[[Node], bool] = _is_empty


_OPERATORS = "operator mode (accounts from JWTs)"

JETSTREAM = Feature("jetstream", "JetStream", _is_disabled)
TOP = (
    JETSTREAM,
    Feature("store_dir storedir", "JetStream"),
    Feature("default_js_domain", "JetStream"),
    Feature("operator operators root roots root_operator root_operators", _OPERATORS),
    Feature("trusted trusted_keys", _OPERATORS),
    Feature("resolver account_resolver accounts_resolver", _OPERATORS),
    Feature("resolver_tls", _OPERATORS),
    Feature("resolver_preload", _OPERATORS),
    Feature("resolver_pinned_accounts", _OPERATORS),
    Feature("leafnodes leaf", "leaf nodes"),
    Feature("gateway", "gateways"),
    Feature("mqtt", "MQTT"),
    Feature("ocsp", "OCSP stapling", _is_never),
    Feature("prof_port", "a profiling port", _is_zero),
    Feature("no_header_support", "switching headers off", values.is_false),
)
CLUSTER = (Feature("permissions", "cluster permissions"),)
CLUSTER_AUTHORIZATION = (
    Feature("permissions default_permissions default_permission", "cluster permissions"),
)
ACCOUNT = (
    JETSTREAM,
    Feature("msg_trace trace_dest", "message tracing"),
)
EXPORT = (
    Feature("latency", "tracking a service's latency"),
    Feature("allow_trace", "message tracing", values.is_false),
)
IMPORT = (
    Feature("share", "sharing a client's details with a service", values.is_false),
    Feature("allow_trace", "message tracing", values.is_false),
)
WEBSOCKET = (Feature("jwt_cookie", "JWT logins"),)
TLS = (
    Feature("connection_rate_limit", "a limit on the rate of TLS connections", _is_zero),
    Feature("verify_cert_and_check_known_urls", "checking known URLs", values.is_false),
)


def spellings(features: tuple[Feature, ...]) -> list[str]:
    return [feature.spellings for feature in features]


def refuse(block: Block, features: tuple[Feature, ...]) -> None:
    for feature in features:
        node = block.find(feature.spellings.split()[0])
        if node and not feature.is_off(node):
            raise node.error(f"Subduct does not support {feature.name}: remove it")
