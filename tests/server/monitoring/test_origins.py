"""A web page of another origin reads monitoring only if the settings let it."""

import contextlib
import http.client
import socket

import pytest

from harness.configured import Configured
from harness.network import Host
from harness.wire import TIMEOUT_S
from server.monitoring.monitored_broker import MonitoredBroker, start
from subduct.server.monitoring.pages import PAGES

ALLOW = "Access-Control-Allow-Origin"
PATHS = ["/", "/metrics", *(f"/{name}" for name in PAGES)]
DASHBOARD = "https://dash.test"


def test_by_default_no_page_is_a_script_or_open_to_another_origin(broker):
    for name in PAGES:
        response = broker.fetch(f"/{name}?callback=f")
        assert (response.status, response.headers.get_content_type()) == (403, "text/plain")
        assert "monitor_jsonp" in response.text
    for path in PATHS:
        response = broker.fetch(path, Origin=DASHBOARD)
        assert (response.status, response.headers[ALLOW]) == (200, None)
        assert response.headers["Cross-Origin-Resource-Policy"] == "same-origin"
    assert broker.fetch("/connz", "OPTIONS", Origin=DASHBOARD).status == 405


def test_jsonp_can_be_turned_on_and_takes_only_a_name():
    with start("--monitor-jsonp") as daemon:
        broker = MonitoredBroker(daemon)
        response = broker.fetch("/healthz?callback=app.on_$1")
        assert response.text == 'app.on_$1({"status":"ok"})'
        assert response.headers["Content-Type"] == "application/javascript"
        assert "Cross-Origin-Resource-Policy" not in response.headers
        for callback in "alert(1)//", "%3Cscript%3E", "a%0A", "1a":
            response = broker.fetch(f"/healthz?callback={callback}")
            assert (response.status, response.headers.get_content_type()) == (400, "text/plain")


def test_only_a_listed_origin_may_read_and_a_reload_changes_the_list():
    def listing(*origins):
        return {"http_port": -1, "subduct": {"monitor_origins": origins}}

    with Configured(listing(DASHBOARD)) as configured:
        broker = MonitoredBroker(configured.daemon)
        for path in *PATHS, "/connz?sort=none":
            headers = broker.fetch(path, Origin=DASHBOARD).headers
            assert (headers[ALLOW], headers["Vary"]) == (DASHBOARD, "Origin")
        for other in "http://dash.test", f"{DASHBOARD}:8443", f"{DASHBOARD}.other.test", "null":
            assert ALLOW not in broker.fetch("/connz", Origin=other).headers
        preflight = broker.fetch("/connz", "OPTIONS", Origin=DASHBOARD)
        assert (preflight.status, preflight.headers[ALLOW], preflight.text) == (200, DASHBOARD, "")
        assert broker.fetch("/connz?callback=f", Origin=DASHBOARD).status == 403
        for origins, allowed in ((), None), (("*",), "*"):
            assert configured.reload(listing(*origins)) is None
            assert broker.fetch("/connz", Origin=DASHBOARD).headers[ALLOW] == allowed


def test_on_loopback_a_name_that_another_could_own_is_refused(broker):
    for path in PATHS:
        response = broker.fetch(path, Host=f"other.test:{broker.port}")
        assert response.status == 403
        assert "monitor_hosts" in response.text
    for name in "localhost.other.test", "127.0.0.1.other.test", "notlocalhost":
        assert broker.fetch("/connz", Host=name).status == 403
    for name in (
        "LocalHost:1",
        "localhost.",
        "a.localhost",
        "[::1]:1",
        "10.0.0.1",
        socket.gethostname(),
    ):
        assert broker.fetch("/connz", Host=name).status == 200


@pytest.mark.root
def test_beyond_loopback_any_name_is_taken_until_some_are_listed():
    def statuses(name):
        found = []
        for address in "127.0.0.1", "::1", "10.79.0.1":
            connection = http.client.HTTPConnection(address, 8222, TIMEOUT_S)
            with host.entered(), contextlib.closing(connection):
                connection.request("GET", "/connz", headers={"Host": name})
                found.append(connection.getresponse().status)
        return found

    with (
        Host() as host,
        Configured("http_port: 8222", host="0.0.0.0", prefix=host.prefix) as broker,
    ):
        host.run("ip address add 10.79.0.1/32 dev lo")
        assert statuses("nats.test") == [403, 403, 200]
        assert broker.reload("http_port: 8222, subduct { monitor_hosts: NATS.test. }") is None
        assert statuses("nats.test:8222") == [200] * 3
        assert statuses("other.test") == [403] * 3
