import contextlib
import json
import re
import shutil
import signal
import socket
import ssl
import subprocess

import pytest

from harness.certificates import Authority
from harness.daemon import SUBDUCT, Daemon
from harness.wire import TIMEOUT_S
from server.monitoring.monitored_broker import MonitoredBroker
from subduct.server.monitoring.http_server import MAX_CONNECTIONS


def dial(broker):
    return socket.create_connection(("127.0.0.1", broker.port), TIMEOUT_S)


def test_monitoring_only_reads(broker):
    assert {broker.fetch("/varz", method).status for method in ("POST", "PUT", "DELETE")} == {405}
    with contextlib.closing(broker.connect()) as connection:
        for method, body in ("HEAD", b""), ("GET", b'{"status":"ok"}'):
            connection.request(method, "/healthz")
            response = connection.getresponse()
            assert (response.headers["Content-Length"], response.read()) == ("15", body)


@pytest.mark.parametrize(
    "request_bytes",
    [
        b"\x16\x03\x01\x02\x00\r\n\r\n",
        b"CONNECT {}\r\n\r\n",
        b"GET /\xff HTTP/1.0\r\n\r\n",
        b"GET http://[ HTTP/1.1\r\nHost: a\r\n\r\n",
        b"GET http://xn--/ HTTP/1.1\r\nHost: a\r\n\r\n",
        b"GET /varz HTTP/1.1\r\nHost: a\r\nContent-Length: -1\r\n\r\n",
        b"GET /" + b"a" * 20_000 + b" HTTP/1.1\r\n\r\n",
    ],
    ids=["tls", "nats", "not-utf-8", "bracket", "idna", "length", "long"],
)
def test_malformed_http_is_refused_without_a_word_in_the_log(broker, request_bytes):
    before = broker.daemon.log
    with dial(broker) as connection:
        connection.sendall(request_bytes)
        assert connection.recv(100)[9:10] in (b"", b"4")
    assert broker.get("/healthz") == {"status": "ok"}
    assert broker.daemon.log == before


def test_idle_connections_make_way_for_a_probe(broker):
    idle = [broker.enter_context(dial(broker)) for _ in range(MAX_CONNECTIONS + 5)]
    assert broker.get("/healthz") == {"status": "ok"}
    assert [each.recv(1) for each in idle[:6]] == [b""] * 6


def test_https_under_a_base_path_follows_a_reload(tmp_path):
    cert, key, config = (tmp_path / name for name in ("cert.pem", "key.pem", "broker.conf"))

    def renew():
        authority = Authority(tmp_path)
        issued = authority.issue("broker", ips=["127.0.0.1"])
        for source, target in zip(issued, (cert, key), strict=True):
            shutil.copy(source, target)
        return authority.ca_file

    config.write_text(f"""
        server_name: '<b>"edge\\', https: "127.0.0.1:-1", http_base_path: /nats
        tls {{ cert_file: "{cert}", key_file: "{key}" }}
    """)
    old = renew()
    with Daemon.subduct("-c", config) as daemon:
        broker = MonitoredBroker(daemon, tls=ssl.create_default_context(cafile=old))
        assert [broker.fetch(path).status for path in ("/varz", "/natsvarz")] == [404, 404]
        broker.base = "/nats"
        varz = broker.get("/varz")
        assert (varz["https_port"], varz["http_port"]) == (broker.port, 0)
        assert varz["http_req_stats"] == {"/varz": 1}
        assert broker.fetch("/varz", Host="any.test").status == 200  # The certificate guards it.
        assert any('<b>"edge\\' in labels for labels in broker.metrics())
        index = broker.fetch("").text
        assert "&lt;b&gt;" in index and "<b>" not in index
        links = re.findall(r'<a href="(\w+)"', index)
        assert {broker.fetch(f"/{link}").status for link in links} == {200}

        new = renew()
        daemon.process.send_signal(signal.SIGHUP)
        daemon.wait_for_log("Reloaded")
        with pytest.raises(ssl.SSLCertVerificationError):
            broker.fetch("/varz")
        broker.tls = ssl.create_default_context(cafile=new)
        assert json.loads(broker.fetch("/varz").text)["server_id"] == varz["server_id"]
        url = f"https://127.0.0.1:{broker.port}/nats"
        top = [*SUBDUCT, "top", "-d", "0.01", "-s", url, "--cacert", new]
        assert '<b>"edge\\' in subprocess.check_output(top, text=True)


def test_https_keeps_to_the_listed_curves_and_sends_a_long_page_whole(tmp_path):
    authority, config = Authority(tmp_path), tmp_path / "broker.conf"
    cert, key = authority.issue("broker", ips=["127.0.0.1"])
    config.write_text(f"""
        https: "127.0.0.1:-1", server_name: {"n" * 300_000}
        tls {{ cert_file: "{cert}", key_file: "{key}", curve_preferences: [CurveP521, CurveP384] }}
    """)

    def client(curve):
        context = ssl.create_default_context(cafile=authority.ca_file)
        context.set_ecdh_curve(curve)
        return context

    with Daemon.subduct("-c", config) as daemon:
        broker = MonitoredBroker(daemon, tls=client("secp384r1"))
        assert broker.get("/varz")["server_name"] == "n" * 300_000
        broker.tls = client("prime256v1")
        with pytest.raises(ssl.SSLError, match="HANDSHAKE_FAILURE"):
            broker.fetch("/varz")
