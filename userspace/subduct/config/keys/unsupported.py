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


def _is_uncompressed(node: Node) -> bool:
    mode = _inner(node, "mode") or node
    return values.is_false(mode) or _is_word(mode, "disabled", "accept", "not supported")


def _is_single_route(node: Node) -> bool:
    return (size := values.number(node)) is not None and size <= 1


def _verifies_nothing(node: Node) -> bool:
    return values.is_false(_inner(node, "verify") or node)


class Feature(NamedTuple):
    spellings: str
    name: str
    is_off: Callable[[Node], bool] = _is_empty
    then: str = ""
    """What is lost without it, or what to do in its place."""


_NO_OCSP = "Revocation is then not checked, so use short-lived certificates, or pinned_certs"
_NO_PROFILER = "Profile with perf or py-spy"
_NO_PROXIES = "Have clients log in with a password, an NKey or a certificate"
_USE_FILES = "Give PEM files in cert_file, key_file and ca_file"
_ONE_ROUTE = "All that goes to a node then takes one connection"
_USER_PERMISSIONS = "Every subject then crosses routes, so give the users permissions instead"

JETSTREAM = Feature(
    "jetstream",
    "JetStream",
    _is_disabled,
    "Publish and subscribe, queue groups and requests still work, but nothing is stored. You lose "
    "streams and their consumers, key-value stores and object stores, and a subscriber misses what "
    "is published while it is away. Files in the store's folder are left as they are",
)
TOP = (
    JETSTREAM,
    Feature("default_js_domain", "JetStream", then="It only directs requests to JetStream"),
    Feature("feature_flags", "feature flags", then="They only change JetStream"),
    Feature("leafnodes leaf", "leaf nodes", then="To join servers, use a cluster block"),
    Feature("gateway", "gateways", then="To join servers, put them all in one cluster"),
    Feature("mqtt", "MQTT", then="MQTT clients then need a broker of their own"),
    Feature("ocsp", "OCSP stapling", _is_never, "Clients then ask the authority themselves"),
    Feature("ocsp_cache", "OCSP", values.is_false, _NO_OCSP),
    Feature("prof_port", "a profiling port", _is_zero, _NO_PROFILER),
    Feature("prof_block_rate", "Go's profiler", _is_zero, _NO_PROFILER),
    Feature(
        "no_header_support",
        "switching headers off",
        values.is_false,
        "A client that does not ask for headers still gets none",
    ),
    Feature(
        "proxy_protocol",
        "the PROXY protocol",
        values.is_false,
        "Turn it off in the proxy too. Clients are then shown with the proxy's address",
    ),
    Feature("proxies", "trusted proxies", then=_NO_PROXIES),
)
USER = (Feature("proxy_required", "trusted proxies", values.is_false, _NO_PROXIES),)
AUTHORIZATION = (
    *USER,
    Feature("auth_callout auth_hook", "auth callouts", then="List the users in the file instead"),
)
CLUSTER = (
    Feature("permissions", "cluster permissions", then=_USER_PERMISSIONS),
    Feature("pool_size", "route pools", _is_single_route, _ONE_ROUTE),
    Feature("accounts", "routes of an account's own", then=_ONE_ROUTE),
    Feature("compression", "compressed routes", _is_uncompressed, "They then take more bandwidth"),
)
CLUSTER_AUTHORIZATION = (
    *AUTHORIZATION,
    Feature(
        "permissions default_permissions default_permission",
        "cluster permissions",
        then=_USER_PERMISSIONS,
    ),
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
TLS = (
    Feature("ocsp_peer", "OCSP", _verifies_nothing, _NO_OCSP),
    *(
        Feature(key, "the certificate store of Windows", then=_USE_FILES)
        for key in ("cert_store", "cert_match", "cert_match_by", "ca_certs_match")
    ),
    Feature(
        "cert_match_skip_invalid", "the certificate store of Windows", values.is_false, _USE_FILES
    ),
)


def spellings(features: tuple[Feature, ...]) -> list[str]:
    return [feature.spellings for feature in features]


def refuse(block: Block, features: tuple[Feature, ...]) -> None:
    for feature in features:
        *earlier, node = [None, *(node for _, node in block.entries(feature.spellings.split()[0]))]
        if node and not feature.is_off(node):
            cure = "leave out this flag" if node.is_flag else f"remove this {_form(node)}"
            for other in earlier:  # They would take its place.
                if other and not other.is_flag and not feature.is_off(other):
                    cure += f", and remove the {_form(other)} at {other.where}"
            sentences = f"Subduct does not support {feature.name}: {cure}", feature.then
            raise node.error(". ".join(filter(None, sentences)))


def _form(node: Node) -> str:
    return "whole block" if isinstance(node.value, dict) else "setting"
