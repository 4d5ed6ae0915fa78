"""Keeps web pages of other origins from reading monitoring through the operator's browser."""

import ipaddress
import socket
from urllib.parse import urlsplit

from aiohttp import web

from subduct.config.settings import MonitorAccess, Settings
from subduct.hosts import is_ip
from subduct.server.session import unmapped


def is_host_allowed(request: web.BaseRequest, settings: Settings) -> bool:
    """Stops DNS rebinding, in which a page points its own name at us to become of our origin.

    Over HTTPS the certificate stops that. Beyond loopback, scrapers use names that we cannot know,
    so there the check begins once the operator has listed them.
    """
    listed, header = settings.monitor_access.hosts, request.headers.get("Host")
    if request.secure or not header or not (listed or _came_by_loopback(request)):
        return True
    try:
        name = (urlsplit(f"//{header}").hostname or "").removesuffix(".")
    except ValueError:
        return False
    own = socket.gethostname(), settings.monitoring.host if settings.monitoring else "localhost"
    return (
        is_ip(name)
        or name.rpartition(".")[2] == "localhost"
        or name in listed
        or name in (each.lower().removesuffix(".") for each in own)
    )


def _came_by_loopback(request: web.BaseRequest) -> bool:
    local = request.get_extra_info("sockname")  # None if the connection has gone.
    return not local or unmapped(ipaddress.ip_address(local[0])).is_loopback


def is_origin_allowed(request: web.BaseRequest, access: MonitorAccess) -> bool:
    origin = request.headers.get("Origin")
    return bool(origin) and not access.origins.isdisjoint(("*", origin))


def cross_origin_headers(request: web.BaseRequest, access: MonitorAccess) -> dict[str, str]:
    headers = {"Vary": "Origin"}
    if not access.jsonp:  # A browser then gives no other origin the answer as a script or an image.
        headers["Cross-Origin-Resource-Policy"] = "same-origin"
    if is_origin_allowed(request, access):
        is_open = "*" in access.origins
        headers["Access-Control-Allow-Origin"] = "*" if is_open else request.headers["Origin"]
        if request.method == "OPTIONS":
            headers["Access-Control-Allow-Headers"] = "*"
            # Chromium asks for this before a public page may reach a private address.
            headers["Access-Control-Allow-Private-Network"] = "true"
    return headers
