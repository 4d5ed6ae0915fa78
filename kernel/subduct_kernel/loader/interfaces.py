"""Finds the device that receives an interface's packets, and says whether native XDP can work."""

from collections.abc import Callable
from typing import Any, NamedTuple

from pyroute2 import IPRoute, NetlinkError
from pyroute2.netlink import NLM_F_REQUEST, genlmsg
from pyroute2.netlink.generic import GenericNetlinkSocket

from subduct_kernel.errors import KernelError

ARPHRD_ETHER = 1
NETDEV_CMD_DEV_GET = 1
NETDEV_XDP_ACT_NDO_XMIT = 4


class Interface(NamedTuple):
    name: str
    ifindex: int
    kind: str | None = None
    mtu: int = 0


class _NetdevMessage(genlmsg):  # type: ignore[misc]
    nla_map = (
        ("NETDEV_A_UNSPEC", "none"),
        ("NETDEV_A_IFINDEX", "uint32"),
        ("NETDEV_A_PAD", "none"),
        ("NETDEV_A_XDP_FEATURES", "uint64"),
    )


def _kind(link: Any) -> str | None:
    kind: str | None = link.get(("linkinfo", "kind"))
    return kind


def top_device(link: Any, link_at: Callable[[int], Any]) -> Any:
    """The bridge, bond or team that a link is a port of, or else the link itself.

    Addresses and neighbours belong to that device, and it chooses the port that a packet leaves by.
    The members of a VRF keep their own, and so do the internal ports of Open vSwitch.
    """
    while link.get("master") and (master := link_at(link.get("master"))):
        if _kind(master) == "vrf" or _kind(link) == "openvswitch":
            break
        link = master
    return link


def find_interface(netlink: IPRoute, name: str) -> Interface:
    """The device to attach to, for an interface that the user named."""
    try:
        (link,) = netlink.link("get", ifname=name)
        link = top_device(link, lambda index: netlink.link("get", index=index)[0])
    except NetlinkError:
        raise KernelError(f"no interface {name!r}: see `ip link`, and give --iface one") from None
    if _kind(link) == "openvswitch" and link.get("ifname") != name:
        raise KernelError(
            f"{name} is a port of Open vSwitch: "
            "give --iface the internal port that has the broker's address"
        )
    if link["ifi_type"] != ARPHRD_ETHER:
        raise KernelError(
            f"{name} is not an Ethernet interface: give --iface a NIC or a veth "
            "(`subduct testbed up` makes some)"
        )
    return Interface(link.get("ifname"), link["index"], _kind(link), link.get("mtu"))


def why_not_native_xdp(interface: Interface) -> str | None:
    """Why a native program would not serve, even if the driver took it."""
    if interface.kind == "bond":
        return "a bond runs native XDP on its ports, and sessions belong to the bond itself"
    if interface.kind == "veth" and not _can_send_natively(interface):
        return "its far end would drop native frames, unless that has an XDP program or GRO on"
    return None


def _can_send_natively(interface: Interface) -> bool:
    """A veth silently drops what native XDP sends, unless its peer has a program or GRO.

    Since Linux 6.3 the veth's XDP features say whether it has. Before that, assume that it has not.
    """
    request = _NetdevMessage()
    request["cmd"], request["version"] = NETDEV_CMD_DEV_GET, 1
    request["attrs"] = [("NETDEV_A_IFINDEX", interface.ifindex)]
    try:
        with GenericNetlinkSocket() as netdev:
            netdev.bind("netdev", _NetdevMessage)
            (answer,) = netdev.nlm_request(request, netdev.prid, NLM_F_REQUEST)
    except NetlinkError:
        return False
    return bool(answer.get_attr("NETDEV_A_XDP_FEATURES") & NETDEV_XDP_ACT_NDO_XMIT)
