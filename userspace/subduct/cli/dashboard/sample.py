"""One sample of a broker's monitoring pages, and the rates between two samples."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, NamedTuple

from subduct.cli.dashboard.sources import Source
from subduct.errors import SubductError
from subduct.hosts import host_and_port

SORTS = (
    *("cid", "subs", "pending", "msgs_to", "msgs_from", "bytes_to", "bytes_from"),
    *("idle", "last", "uptime"),
)
TRAFFIC = "in_msgs", "out_msgs", "in_bytes", "out_bytes"

Counts = Mapping[str, int]


class Connection(NamedTuple):
    cid: int
    host: str
    name: str
    account: str
    library: str
    subscriptions: int
    pending_bytes: int
    traffic: Counts
    uptime: str
    idle: str


class Sample(NamedTuple):
    server_id: str
    taken_s: float
    title: str
    cpu: float
    memory_bytes: int
    state: Counts
    traffic: Counts
    work: Counts
    """The deliveries, the kernel's among them, and the syscalls, as far as the broker tells."""
    mode: str
    sort: str
    connections: list[Connection]


def _counts(fields: Mapping[str, Any], *names: str) -> Counts:
    return {name: int(fields[name]) for name in names}


def _parse_connection(fields: Mapping[str, Any]) -> Connection:
    ip = str(fields["ip"])
    return Connection(
        int(fields["cid"]),
        host_and_port(ip, fields["port"]) if ip else "unix",
        str(fields.get("name", "")),
        str(fields.get("account", "")),
        f"{fields.get('lang', '')} {fields.get('version', '')}".strip(),
        int(fields["subscriptions"]),
        int(fields["pending_bytes"]),
        _counts(fields, *TRAFFIC),
        str(fields["uptime"]),
        str(fields["idle"]),
    )


def _work(offloadz: Mapping[str, Any] | None) -> Counts:
    if not offloadz:
        return {}
    own, kernel = offloadz["userspace"], int(offloadz["kernel_deliveries"])
    work = {"deliveries": int(own["messages_out"]) + kernel, "kernel": kernel}
    return work | ({"syscalls": int(own["syscalls"])} if "syscalls" in own else {})


def _parse_sample(varz: Any, offloadz: Any, connz: Any, sort: str) -> Sample:
    version = varz.get("subduct_version")
    product = f"Subduct {version}" if version else f"nats-server {varz['version']}"
    # A restart between two of the requests would mix the figures of two brokers.
    if any(page["server_id"] != varz["server_id"] for page in (connz, offloadz or varz)):
        raise SubductError("the broker has just restarted: try again")
    return Sample(
        str(varz["server_id"]),
        datetime.fromisoformat(varz["now"]).timestamp(),
        f"{product}  up {varz['uptime']}  {varz['server_name']}",
        float(varz["cpu"]),
        int(varz["mem"]),
        _counts(varz, "connections", "subscriptions", "routes", "slow_consumers"),
        _counts(varz, *TRAFFIC),
        _work(offloadz),
        str(offloadz["mode"]) if offloadz else "",
        sort,
        [_parse_connection(each) for each in connz["connections"]],
    )


def take_sample(source: Source, sort: str, limit: int) -> Sample:
    if (varz := source.page("varz")) is None:
        raise SubductError("there is no /varz at that address: add any http_base_path to the URL")
    offloadz = source.page("offloadz")
    connz = source.page("connz", sort=sort, limit=str(limit), auth="1")
    try:
        return _parse_sample(varz, offloadz, connz, sort)
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError):
        raise SubductError("the pages at that address are not a NATS broker's") from None


def deltas(before: Counts | None, after: Counts) -> Counts:
    """Empty if there is nothing to compare with, or a counter has been reset."""
    if before is None or before.keys() != after.keys():
        return {}
    changes = {name: after[name] - before[name] for name in after}
    return changes if all(count >= 0 for count in changes.values()) else {}


def rates(before: Counts | None, after: Counts, elapsed_s: float) -> dict[str, float]:
    if elapsed_s <= 0:
        return {}
    return {name: count / elapsed_s for name, count in deltas(before, after).items()}
