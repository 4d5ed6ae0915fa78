"""The hosts of a plan, with the link between them, and how both are read."""

import dataclasses
import ipaddress
import shlex
from dataclasses import dataclass
from typing import Any

from subduct_experiments.plan.table import Table

Address = tuple[str, int]

MAX_CPU = 8191
MAX_GROUPS = 250
MACHINE_KEYS = ("ssh", "python", "cpus")
LINK_KEYS = ("link", "xdp", "keep_awake")
LINKS = ("nic", "veth")
XDP_MODES = ("generic", "native")


@dataclass(frozen=True)
class Machine:
    ssh: tuple[str, ...] = ()
    """The arguments for ssh. They are empty for this machine."""
    python: str | None = None
    cpus: tuple[int, ...] | None = None
    address: str = ""
    interface: str | None = None
    port: int = 4222
    xdp: str = "auto"
    """As the flag of `subduct serve`."""
    keep_awake: bool = False


@dataclass(frozen=True)
class Hosts:
    """Real machines if ``clients`` lists any. Otherwise namespaces, on a bridge or a veth pair."""

    broker: Machine | None = None
    clients: tuple[Machine, ...] = ()
    bridged: int = 0
    """The number of client namespaces on the bridge, or 0 if there is no bridge."""
    link: str = "nic"
    """One of ``LINKS``, or "network" between real machines."""
    xdp: str = "generic"
    keep_awake: bool = False

    @property
    def groups(self) -> int:
        return len(self.clients) or self.bridged or 1


def read_hosts(plan: Table) -> Hosts:
    """Reads the [hosts] table, and the ``LINK_KEYS`` at the top of the plan."""
    hosts, keep_awake = _hosts(plan.table("hosts")), plan.flag("keep_awake")
    if hosts.clients:
        plan.forbid("link", "real machines are joined by their own network: remove the key")
        link, xdp = "network", plan.choice("xdp", ("auto", *XDP_MODES), Machine.xdp)
    else:
        link, xdp = plan.choice("link", LINKS, Hosts.link), plan.choice("xdp", XDP_MODES, Hosts.xdp)
    broker = hosts.broker and dataclasses.replace(hosts.broker, xdp=xdp, keep_awake=keep_awake)
    return dataclasses.replace(hosts, broker=broker, link=link, xdp=xdp, keep_awake=keep_awake)


def _hosts(table: Table) -> Hosts:
    for key in LINK_KEYS:
        table.forbid(key, "move it to the top of the plan, above the first table")
    table.allow_only("broker", "clients")
    if "broker" not in table and not table.has_tables("clients"):
        if "clients" not in table:
            return Hosts()
        return Hosts(bridged=table.integer("clients", 1, MAX_GROUPS))
    if "clients" in table and not table.has_tables("clients"):
        raise table.error(
            "clients",
            "a number makes namespaces, which cannot reach another machine: "
            'list machines, as in [{ ssh = "root@host" }, {}]',
        )
    clients = tuple(map(_client, table.tables("clients"))) if "clients" in table else (Machine(),)
    return Hosts(_broker(table.table("broker")) if "broker" in table else None, clients)


def _client(table: Table) -> Machine:
    table.allow_only(*MACHINE_KEYS)
    return _machine(table)


def _broker(table: Table) -> Machine:
    table.allow_only(*MACHINE_KEYS, "address", "interface", "port")
    try:
        address = ipaddress.IPv4Address(table.text("address"))
    except ValueError:
        address = None
    if address is None or address.is_unspecified:
        raise table.error("address", "expected the IPv4 address by which clients reach this host")
    return _machine(
        table,
        address=str(address),
        interface=table.text("interface") if "interface" in table else None,
        port=table.integer("port", 1, 65535, default=Machine.port),
    )


def _machine(table: Table, **broker_fields: Any) -> Machine:
    try:
        ssh = tuple(shlex.split(table.text("ssh"))) if "ssh" in table else ()
    except ValueError as error:
        raise table.error("ssh", f"{error}; expected ssh's arguments, such as root@host") from None
    if not ssh:
        table.forbid("python", "only a host that is reached by ssh has its own: add ssh")
    return Machine(
        ssh=ssh,
        python=table.text("python") if "python" in table else None,
        cpus=table.integers("cpus", 0, MAX_CPU) if "cpus" in table else None,
        **broker_fields,
    )
