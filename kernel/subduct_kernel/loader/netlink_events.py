"""Sockets on which the kernel says that the network has changed."""

import errno
import logging
import socket
from collections.abc import Iterator

from pyroute2 import NetlinkError
from pyroute2.netlink import genlmsg, rtnl
from pyroute2.netlink.generic import GenericNetlinkSocket

log = logging.getLogger("subduct.kernel")

ROUTING_GROUPS = (
    rtnl.RTMGRP_LINK
    | rtnl.RTMGRP_NEIGH
    | rtnl.RTMGRP_IPV4_IFADDR
    | rtnl.RTMGRP_IPV4_ROUTE
    | rtnl.RTMGRP_IPV4_RULE
    | rtnl.RTMGRP_IPV6_IFADDR
    | rtnl.RTMGRP_IPV6_ROUTE
    | rtnl.RTMGRP_IPV6_RULE
)
NETLINK_GENERIC, SOL_NETLINK, NETLINK_ADD_MEMBERSHIP = 16, 270, 1
ICMP6_FILTER, ICMP6_PACKET_TOO_BIG = 1, 2


def watch_routing() -> socket.socket:
    sock = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE)
    sock.bind((0, ROUTING_GROUPS))
    return sock


def watch_path_mtus() -> socket.socket | None:
    """Receives ICMPv6 Packet Too Big, which lowers a path's MTU without any netlink event."""
    try:
        sock = socket.socket(socket.AF_INET6, socket.SOCK_RAW, socket.IPPROTO_ICMPV6)
    except PermissionError:
        log.warning(
            "Offload will lose IPv6 frames that are too large for a link on their way: "
            "to hear of those links, it needs CAP_NET_RAW"
        )
        return None
    except OSError as error:
        if error.errno not in (errno.EAFNOSUPPORT, errno.EPROTONOSUPPORT):
            raise
        return None  # The host has no IPv6.
    blocked = (1 << 256) - 1 - (1 << ICMP6_PACKET_TOO_BIG)
    sock.setsockopt(socket.IPPROTO_ICMPV6, ICMP6_FILTER, blocked.to_bytes(32, "little"))
    return sock


def watch_xdp_features() -> socket.socket | None:
    """A veth's XDP features change with its peer's settings. Returns None before Linux 6.3."""
    try:
        with GenericNetlinkSocket() as netdev:
            netdev.bind("netdev", genlmsg)
            group = netdev.mcast_groups["mgmt"]
    except NetlinkError:
        return None
    sock = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, NETLINK_GENERIC)
    sock.bind((0, 0))
    sock.setsockopt(SOL_NETLINK, NETLINK_ADD_MEMBERSHIP, group)
    return sock


def drain(sock: socket.socket | None) -> Iterator[bytes | None]:
    """Yields the waiting messages, and None where the socket overflowed and lost some."""
    while sock:
        try:
            yield sock.recv(65536, socket.MSG_DONTWAIT)
        except BlockingIOError:
            return
        except OSError as error:
            if error.errno != errno.ENOBUFS:
                raise
            yield None
