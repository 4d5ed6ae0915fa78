"""The testbed of `subduct testbed`, which outlives the command and suits ``ip netns exec``."""

import contextlib
import os
import re

from pyroute2 import netns

from subduct.errors import SubductError
from subduct_experiments.testbed.link import PLAIN_VETH, Link
from subduct_experiments.testbed.loss import set_loss
from subduct_experiments.testbed.topology import Namespace, bridged, netlink


def up(name: str, clients: int, loss: float = 0, link: Link = PLAIN_VETH) -> dict[str, str]:
    """Returns each host's address by the name of its namespace. The broker's comes first."""
    _require_root()
    if _members(name):
        raise SubductError(f"{name} is already up: run `subduct testbed down --name {name}` first")
    names = [f"{name}-broker", *(f"{name}-client{number + 1}" for number in range(clients))]
    if taken := {*names, f"{name}-switch"} & set(netns.listnetns()):
        raise SubductError(f"a namespace called {min(taken)} exists: choose another --name")
    with bridged(clients, link) as testbed, contextlib.ExitStack() as undo:
        assert testbed.switch
        if loss:
            set_loss(testbed.switch, loss)
        hosts = dict(zip(names, [testbed.broker, *testbed.clients], strict=True))
        namespaces = {each: host.namespace for each, host in hosts.items()}
        for each, namespace in (namespaces | {f"{name}-switch": testbed.switch}).items():
            with netlink(namespace) as route:
                route.link("set", ifname="lo", ifalias=_label(name))
                try:
                    netns.attach(each, "thread-self")
                except OSError as error:
                    reason = os.strerror(error.errno or 0)
                    raise SubductError(f"cannot name the namespace {each}: {reason}") from None
            undo.callback(netns.remove, each)
        undo.pop_all()
    return {each: host.address for each, host in hosts.items()}


def down(name: str) -> list[str]:
    """Returns the namespaces that it removed."""
    _require_root()
    members = _members(name)
    for member in members:
        netns.remove(member)
    return members


def _require_root() -> None:
    if os.geteuid():
        raise SubductError("network namespaces need privilege: run as root")


def _label(name: str) -> str:
    return f"subduct testbed {name}"


def _members(name: str) -> list[str]:
    """Returns the namespaces that ``up`` made, which it marks by an alias on their loopback."""
    members = []
    for each in sorted(netns.listnetns()):
        if re.fullmatch(rf"{re.escape(name)}-(broker|switch|client\d+)", each):
            with (
                contextlib.suppress(OSError),
                contextlib.closing(Namespace(f"{netns.NETNS_RUN_DIR}/{each}")) as namespace,
                netlink(namespace) as route,
            ):
                if route.link("get", index=1)[0].get("IFLA_IFALIAS") == _label(name):
                    members.append(each)
    return members
