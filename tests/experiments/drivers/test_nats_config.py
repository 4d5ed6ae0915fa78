"""The variants that need a config file: TLS, permissions and two nodes."""

import contextlib
import os
import signal
import time
from pathlib import Path

import pytest

from harness.daemon import Daemon
from harness.wire import Wire
from subduct_experiments.drivers.driver import ServerLocation
from subduct_experiments.drivers.nats_config import config_flags
from subduct_experiments.errors import RunError
from subduct_experiments.generator.transports import nats
from subduct_experiments.generator.transports.connection import Connection, client_options
from subduct_experiments.lab import Lab
from subduct_experiments.plan.reader import parse_plan
from subduct_experiments.plan.table import PlanError
from subduct_experiments.plan.variant import Variant
from subduct_experiments.plan.workload import Workload

NATS = {"broker": "nats-server"}
SUBDUCT = {"broker": "subduct", "transport": "tcp"}
SECURED = {"tls": True, "permissions": True}
SHORT = {"payload_bytes": 16, "warmup": "10ms", "duration": "100ms", "drain": "5s"}
FLAT = SHORT | {"kind": "flat_out"}
TRIPS = SHORT | {"kind": "round_trip", "rate": "1k"}
MEMORY = {"kind": "memory", "connections": 3, "warmup": "10ms", "duration": "10ms", "drain": "10ms"}

each_broker = pytest.mark.parametrize("broker", [NATS, SUBDUCT], ids=["nats-server", "subduct"])


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("lab")) as lab:
        yield lab


def measure(lab, variant, workload):
    run = lab.measure(variant, workload).columns
    assert run["status"] == "ok", run["error"]
    if workload["kind"] != "memory":
        assert (run["lost"], run["duplicated"], run["reordered"] or 0) == (0, 0, 0)
        assert run["received"] == run["sent"] * run["fanout"] and run["sent"]
    return run


def children():
    return set(map(int, Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()))


def cpu_ns(pid):
    return time.clock_gettime_ns(~pid << 3 | 2)


@pytest.mark.kernel
@pytest.mark.nats_server
@each_broker
@pytest.mark.parametrize(
    "workload",
    [
        FLAT | {"payload_bytes": 1024, "fanout": 2, "subjects": 100, "change_every": 50},
        FLAT | {"payload_bytes": "1 MB", "same_connection": True},
        FLAT | {"fanout": 0},
        TRIPS | {"idle_subscriptions": 6000, "change_rate": 500},
    ],
    ids=["subjects", "large", "unheard", "background"],
)
def test_every_message_arrives_through_tls_and_permissions(lab, broker, workload):
    run = measure(lab, broker | SECURED, workload)
    assert (run["tls"], run["permissions"], run["nodes"]) == (True, True, 1)
    assert run["environment"]["tls"] == "TLSv1.3, TLS_AES_128_GCM_SHA256"


@pytest.mark.kernel
@pytest.mark.nats_server
def test_idle_connections_can_be_held_through_tls(lab):
    assert measure(lab, NATS | SECURED, MEMORY)["memory_held_bytes"] > 0


@pytest.mark.kernel
@pytest.mark.nats_server
@each_broker
def test_messages_cross_two_nodes_and_both_are_metered(lab, broker):
    variant, others = broker | {"nodes": 2}, children()
    measure(lab, variant, TRIPS | {"warmup": "0ms", "idle_subscriptions": 1000})
    nodes = sorted(children() - others)
    assert len(nodes) == 2

    before = list(map(cpu_ns, nodes))
    run = measure(lab, variant, FLAT | {"warmup": "0ms", "duration": "300ms", "queue_members": 2})
    used = [cpu_ns(pid) - old for pid, old in zip(nodes, before, strict=True)]
    assert run["nodes"] == 2
    assert max(used) < run["broker_cpu_ns"] <= sum(used)
    pages = [int(Path(f"/proc/{pid}/statm").read_text().split()[1]) for pid in nodes]
    assert run["broker_memory_bytes"] > max(pages) * os.sysconf("SC_PAGESIZE")

    os.kill(nodes[1], signal.SIGKILL)
    assert "the broker died" in lab.measure(variant, FLAT).columns["error"]
    assert not children() & set(nodes)


@pytest.mark.nats_server
@pytest.mark.parametrize("start", [Daemon.nats_server, Daemon.subduct])
@pytest.mark.parametrize("background", [0, 1])
def test_a_deny_rule_filters_the_wildcard_subscription_of_the_load(start, background, tmp_path):
    variant = Variant("v", "any", "tcp", permissions=True)
    workload = Workload("w", "flat_out", 16, 0, 0, 0, subjects=9, idle_subscriptions=background)
    denied = workload.subscribed.replace(b">", b"audit")
    with (
        start(*config_flags(variant, ServerLocation("127.0.0.1", 0, None, tmp_path))) as daemon,
        contextlib.closing(Wire(daemon, **client_options(variant))) as client,
    ):
        assert client.ask(b"SUB %b 1\r\n" % workload.subscribed) == b""
        received = client.ask(b"PUB %b 0\r\n\r\nPUB %b 0\r\n\r\n" % (denied, workload.subject))
        assert received == b"MSG %b 1 0\r\n\r\n" % workload.subject


@pytest.mark.nats_server
@pytest.mark.parametrize(("key", "missing"), [("tls", "TLS"), ("permissions", "a login")])
def test_a_broker_that_ignored_its_config_fails_the_run(nats_server, key, missing):
    options = client_options(Variant("v", "any", "tcp", **{key: True}))
    with contextlib.ExitStack() as stack, pytest.raises(RunError, match=f"not require {missing}"):
        Connection(stack, (nats_server.host, nats_server.port), **options)


@pytest.mark.nats_server
def test_nodes_with_no_route_fail_the_run(nats_server, monkeypatch):
    monkeypatch.setattr(nats, "INTEREST_TIMEOUT_S", 0.05)
    with Daemon.nats_server() as other, pytest.raises(RunError, match="no message crossed"):
        addresses = ((each.host, each.port) for each in (nats_server, other))
        nats.wait_for_interest(*addresses, Variant("v", "any", "tcp"))


def plan(variant, workload=FLAT, **more):
    values = {"version": 1, "variants": {"v": variant}, "workloads": {"w": workload}}
    return parse_plan(values | more, "", "plan")


def test_the_keys_can_be_swept():
    runs = plan(NATS | {"tls": [True, False], "permissions": True, "nodes": [1, 2]}).runs()
    assert {run.variant.name: (run.variant.tls, run.variant.nodes) for run in runs} == {
        "v-tls-1-nodes": (True, 1),
        "v-tls-2-nodes": (True, 2),
        "v-no-tls-1-nodes": (False, 1),
        "v-no-tls-2-nodes": (False, 2),
    }


@pytest.mark.parametrize(("key", "value"), [("tls", True), ("permissions", True), ("nodes", 2)])
@pytest.mark.parametrize(
    ("variant", "message_part"),
    [
        ({"broker": "redis"}, "only Subduct and nats-server"),
        ({"broker": "relay", "transport": "tcp"}, "only Subduct and nats-server"),
        (SUBDUCT | {"transport": "datagram"}, "only over TCP"),
        (NATS | {"client": "python"}, "needs the compiled client"),
        (NATS | {"url": "nats://127.0.0.1:1"}, "keeps its own settings"),
    ],
)
def test_other_variants_cannot_have_them(variant, message_part, key, value):
    with pytest.raises(PlanError, match=rf"variants\.v\.{key}: .*{message_part}"):
        plan(variant | {key: value})


@pytest.mark.parametrize(
    ("settings", "workload", "more", "message_part"),
    [
        ({"nodes": 3}, FLAT, {}, r"variants\.v\.nodes"),
        ({"nodes": 2}, FLAT | {"fanout": 0}, {}, "nothing would cross"),
        ({"nodes": 2}, FLAT | {"same_connection": True}, {}, "nothing would cross"),
        ({"nodes": 2}, MEMORY, {}, "nothing would cross"),
        ({"tls": True}, {"kind": "core_only", "payload_bytes": 16, "duration": "1s"}, {}, "config"),
        ({"permissions": True}, FLAT, {"hosts": {"clients": 2}}, "only one group"),
    ],
)
def test_workloads_that_cannot_use_them_are_refused(settings, workload, more, message_part):
    with pytest.raises(PlanError, match=message_part):
        plan(SUBDUCT | settings, workload, **more)
