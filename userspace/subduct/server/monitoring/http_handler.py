"""Answers one HTTP request, on the port's thread. The broker's loop builds the page.

The checks of Host and Origin keep other web sites from reading it through the operator's browser.
"""

import asyncio
import collections
import contextlib
import html
import ipaddress
import re
import socket
from collections.abc import Coroutine
from http import HTTPStatus
from typing import NamedTuple, TypeVar
from urllib.parse import urlsplit

from aiohttp import web

from subduct.config.settings import MonitorAccess, Settings
from subduct.errors import SubductError
from subduct.hosts import is_ip, unmapped
from subduct.server.base.logs import log
from subduct.server.broker import Broker
from subduct.server.monitoring import metrics
from subduct.server.monitoring.formats import encode_json
from subduct.server.monitoring.pages import PAGES
from subduct.server.monitoring.query import BadQuery, Query

T = TypeVar("T")

METHODS = "GET", "HEAD"
CALLBACK = re.compile(r"[A-Za-z_$][\w$]{0,127}(\.[A-Za-z_$][\w$]{0,127}){0,7}", re.ASCII)


class Response(NamedTuple):
    parts: list[bytes]
    content_type: str
    status: int = HTTPStatus.OK


def _error(status: HTTPStatus, why: str) -> Response:
    return Response([why.encode(errors="replace") + b"\n"], "text/plain; charset=utf-8", status)


class HttpHandler:
    def __init__(self, broker: Broker, broker_loop: asyncio.AbstractEventLoop) -> None:
        self._broker, self._broker_loop = broker, broker_loop
        settings = broker.server.settings.monitoring
        self._base = settings.base_path if settings else ""
        self._requests = collections.Counter[str]()
        self._one_long_page = asyncio.Lock()  # This bounds memory, and the workers' pauses.

    async def answer(self, request: web.BaseRequest) -> Response:
        settings = self._broker.server.settings  # A reload replaces the settings.
        if not _is_host_allowed(request, settings):
            why = "monitoring does not answer to this host name: list it in monitor_hosts"
            return _error(HTTPStatus.FORBIDDEN, why)
        if request.method == "OPTIONS" and _is_origin_allowed(request, settings.monitor_access):
            return Response([], "text/plain")  # A CORS preflight, which the headers answer.
        if request.method not in METHODS:
            return _error(HTTPStatus.METHOD_NOT_ALLOWED, "monitoring only reads: use GET")
        path = request.path
        name = path.removeprefix(self._base).removeprefix("/")
        is_ours = path == self._base or path.startswith(f"{self._base}/")
        if not is_ours or name not in (*PAGES, "metrics", ""):
            return _error(HTTPStatus.NOT_FOUND, "404 page not found")
        self._requests["/subsz" if name == "subscriptionsz" else f"/{name}"] += 1
        try:
            return await self._page(name, Query(request.query))
        except BadQuery as error:
            return _error(HTTPStatus.BAD_REQUEST, str(error))
        except Exception as error:
            why = str(error) if isinstance(error, SubductError) else repr(error)
            log.error("Cannot build the monitoring page /%s: %s", name, why)
            return _error(HTTPStatus.INTERNAL_SERVER_ERROR, "the broker's log names the cause")

    async def _on_broker_loop(self, work: Coroutine[None, None, T]) -> T:
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self._broker_loop))

    async def _page(self, name: str, query: Query) -> Response:
        if not name:
            return Response([self._index().encode(errors="replace")], "text/html; charset=utf-8")
        if name == "metrics":
            snapshot = await self._on_broker_loop(metrics.MetricsSnapshot.take(self._broker))
            return Response([snapshot.as_text()], metrics.CONTENT_TYPE)
        spec, callback = PAGES[name], query.text("callback")
        if callback and not self._broker.server.settings.monitor_access.jsonp:
            why = "JSONP is off: list the page's origin in monitor_origins, or set monitor_jsonp"
            return _error(HTTPStatus.FORBIDDEN, why)
        if callback and not CALLBACK.fullmatch(callback):
            raise BadQuery("callback", callback, "the name of a JavaScript function")
        async with self._one_long_page if spec.can_be_long else contextlib.nullcontext():
            page = await self._on_broker_loop(spec.build(self._broker, query))
            status = page.pop("status_code", HTTPStatus.OK)
            if name == "varz":
                page["http_req_stats"] = dict(self._requests)
            # Health probes search for nats-server's exact text. Only its other pages are indented.
            indent = None if name == "healthz" else 2
            parts = await self._on_broker_loop(encode_json(page, indent=indent))
        if callback:
            parts = [f"{callback}(".encode(), *parts, b")"]
        return Response(parts, "application/javascript" if callback else "application/json", status)

    def _index(self) -> str:
        titles = {name: each.title for name, each in PAGES.items() if each.title}
        links = "".join(
            f'<li><a href="{name}">{title}</a></li>\n'
            for name, title in (titles | {"metrics": "Prometheus metrics"}).items()
        )
        base = f'<base href="{html.escape(self._base)}/">' if self._base else ""
        heading = f"Subduct {html.escape(self._broker.server.name)}"
        return (
            f'<!doctype html>\n<html lang="en">\n<head><title>{heading}</title>{base}</head>\n'
            f"<body>\n<h1>{heading}</h1>\n<ul>\n{links}</ul>\n</body>\n</html>\n"
        )


def _is_host_allowed(request: web.BaseRequest, settings: Settings) -> bool:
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


def _is_origin_allowed(request: web.BaseRequest, access: MonitorAccess) -> bool:
    origin = request.headers.get("Origin")
    return bool(origin) and not access.origins.isdisjoint(("*", origin))


def cross_origin_headers(request: web.BaseRequest, access: MonitorAccess) -> dict[str, str]:
    headers = {"Vary": "Origin"}
    if not access.jsonp:  # A browser then gives no other origin the answer as a script or an image.
        headers["Cross-Origin-Resource-Policy"] = "same-origin"
    if _is_origin_allowed(request, access):
        is_open = "*" in access.origins
        headers["Access-Control-Allow-Origin"] = "*" if is_open else request.headers["Origin"]
        if request.method == "OPTIONS":
            headers["Access-Control-Allow-Headers"] = "*"
            # Chromium asks for this before a public page may reach a private address.
            headers["Access-Control-Allow-Private-Network"] = "true"
    return headers
