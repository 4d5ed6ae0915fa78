"""A broker with its monitoring port open."""

import contextlib
import http.client
import json

from prometheus_client.parser import text_string_to_metric_families

from harness.daemon import Daemon
from harness.waiting import eventually
from harness.wire import TIMEOUT_S, Wire


class MonitoredBroker(contextlib.ExitStack):
    """On leaving, closes the clients that it dialled, and waits until the broker knows."""

    def __init__(self, daemon, base="", tls=None):
        super().__init__()
        self.daemon, self.base, self.tls = daemon, base, tls
        self.port = int(daemon.wait_for_log(r"monitor on \S+:(\d+)")[1])

    def dial(self, kind=Wire, **options):
        wire = self.enter_context(contextlib.closing(kind(self.daemon, **options)))
        wire.cid = wire.info["client_id"]
        return wire

    def connect(self):
        place = "127.0.0.1", self.port
        if self.tls:
            return http.client.HTTPSConnection(*place, timeout=TIMEOUT_S, context=self.tls)
        return http.client.HTTPConnection(*place, timeout=TIMEOUT_S)

    def fetch(self, path, method="GET", **headers):
        with contextlib.closing(self.connect()) as connection:
            connection.request(method, self.base + path, headers=headers)
            response = connection.getresponse()
            response.text = response.read().decode()
            return response

    def get(self, path):
        response = self.fetch(path)
        assert response.status == 200, response.text
        return json.loads(response.text)

    def connections(self, options=""):
        return self.get(f"/connz?{options}")["connections"]

    def metrics(self):
        return {
            (sample.name, *sample.labels.values()): sample.value
            for family in text_string_to_metric_families(self.fetch("/metrics").text)
            for sample in family.samples
        }

    def hang_up(self):
        self.close()
        eventually(lambda: self.get("/varz")["connections"] == 0)


def start(*args):
    return Daemon.subduct("-m", "-1", *args)
