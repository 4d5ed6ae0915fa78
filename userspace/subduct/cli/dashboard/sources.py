"""Fetches monitoring pages, through the control socket or from a monitoring port."""

import contextlib
import http.client
import json
import ssl
from typing import Any, Protocol
from urllib.parse import SplitResult, urlencode, urlsplit

from subduct.control import Control
from subduct.errors import SubductError
from subduct.hosts import host_and_port

DEFAULT_PORT = 8222
TIMEOUT_S = 10


class Source(Protocol):
    def page(self, name: str, **options: str) -> Any:
        """None if there is no such page. Raises SubductError."""


class ControlSource:
    def __init__(self, path: str | None) -> None:
        self._path = path
        self._control: Control | None = None

    def page(self, name: str, **options: str) -> Any:
        # After a failure the socket is looked up again, as its default path has the daemon's pid.
        control, self._control = self._control or Control(self._path), None
        page = control.page(name, **options)
        self._control = control
        return page


def monitoring_url(server: str | None, port: int | None, https_port: int | None) -> SplitResult:
    server = server or "127.0.0.1"
    if "@" in server:
        raise SubductError("the monitoring port takes no login: leave it out of -s")
    if "://" not in server:
        is_bare_ipv6 = server.count(":") > 1 and "[" not in server
        scheme = "http" if https_port is None else "https"
        server = f"{scheme}://[{server}]" if is_bare_ipv6 else f"{scheme}://{server}"
    try:
        url = urlsplit(server)
        ports = [each for each in (https_port, port, url.port) if each is not None]
    except ValueError as error:
        raise SubductError(f"{server!r} is not a host or a URL: {error}") from None
    if url.scheme not in ("http", "https") or not url.hostname:
        raise SubductError(f"{server!r} is not a monitoring URL: give -s http://HOST:PORT")
    if not 0 < (port := ports[0] if ports else DEFAULT_PORT) < 65536:
        raise SubductError(f"{port} is not a port: give one from 1 to 65535")
    return SplitResult(url.scheme, host_and_port(url.hostname, port), url.path.rstrip("/"), "", "")


class HttpSource:
    def __init__(self, url: SplitResult, ca_file: str | None, *, insecure: bool) -> None:
        self._url, self._context = url, None
        if url.scheme == "https":
            try:
                self._context = ssl.create_default_context(cafile=ca_file)
            except OSError as error:
                raise SubductError(f"cannot read --cacert {ca_file}: {error.strerror}") from None
            if insecure:
                self._context.check_hostname, self._context.verify_mode = False, ssl.CERT_NONE

    def _get(self, target: str) -> tuple[int, bytes]:
        netloc = self._url.netloc
        connection = (
            http.client.HTTPSConnection(netloc, timeout=TIMEOUT_S, context=self._context)
            if self._context
            else http.client.HTTPConnection(netloc, timeout=TIMEOUT_S)
        )
        with contextlib.closing(connection):
            connection.request("GET", target)
            response = connection.getresponse()
            return response.status, response.read()

    def page(self, name: str, **options: str) -> Any:
        url = self._url.geturl()
        try:
            status, body = self._get(f"{self._url.path}/{name}?{urlencode(options)}")
        except ssl.SSLCertVerificationError as error:
            why = error.verify_message
            raise SubductError(f"cannot trust {url}: {why}: give --cacert FILE") from None
        except OSError as error:
            raise SubductError(
                f"cannot reach {url}: {error.strerror or error}: "
                "check that the broker serves monitoring there, by that scheme"
            ) from None
        except (http.client.InvalidURL, UnicodeError):
            raise SubductError(f"{url!r} is not a valid URL") from None
        except http.client.HTTPException:
            raise SubductError(f"{url} does not answer in HTTP: give the monitoring port") from None
        if status == http.client.NOT_FOUND:
            return None
        if status != http.client.OK:
            raise SubductError(f"{url}/{name} answers with status {status}")
        try:
            return json.loads(body)
        except (ValueError, RecursionError):
            raise SubductError(f"{url}/{name} is not JSON: give the monitoring port") from None
