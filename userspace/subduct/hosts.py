"""Host names and IP addresses."""

import ipaddress

IpAddress = ipaddress.IPv4Address | ipaddress.IPv6Address


def host_and_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def is_wildcard(host: str) -> bool:
    return is_ip(host) and ipaddress.ip_address(host).is_unspecified


def is_ip(text: str) -> bool:
    try:
        ipaddress.ip_address(text)
    except ValueError:
        return False
    return True


def ip_of(host: str) -> IpAddress:
    """Of a socket's address, without the zone that a link-local one has."""
    return ipaddress.ip_address(host.partition("%")[0])


def unmapped(address: IpAddress) -> IpAddress:
    """A dual-stack socket shows an IPv4 peer as ::ffff:a.b.c.d. This gives back a.b.c.d."""
    return getattr(address, "ipv4_mapped", None) or address
