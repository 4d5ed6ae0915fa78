"""A short real round through each peer."""

import contextlib
import os
import secrets
import subprocess
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from harness.daemon import SUBDUCT
from harness.ports import quiet_port
from harness.waiting import eventually
from subduct_experiments.drivers import load_driver
from subduct_experiments.drivers.driver import ServerLocation
from subduct_experiments.lab import Lab
from subduct_experiments.plan.brokers import BROKERS
from subduct_experiments.system.process import BrokerProcess

pytestmark = pytest.mark.kernel

MARK = "SUBDUCT_TEST_MARK"
SHORT = {"payload_bytes": 256, "warmup": "50ms", "duration": "200ms", "drain": "20s"}
FANNED_OUT = SHORT | {"kind": "fixed_rate", "rate": 200, "fanout": 2}
FLAT_OUT = SHORT | {"kind": "flat_out", "window": 256}
ROUND_TRIP = SHORT | {"kind": "round_trip", "rate": 200}
MEGABYTE = SHORT | {"kind": "fixed_rate", "rate": 10, "payload_bytes": "1 MB"}
GROUPS = FANNED_OUT | {"queue_members": 2}
PACKAGED = [
    "none",
    pytest.param("nats-server", marks=pytest.mark.nats_server),
    *(
        pytest.param(broker, marks=pytest.mark.peer(broker))
        for broker in ("redis", "rabbitmq", "activemq", "zeromq", "nng", "zenoh")
    ),
]


@pytest.fixture
def descendants(monkeypatch):
    """Lists the live processes that the test has led to, even those that left their parents."""
    monkeypatch.setenv(MARK, token := secrets.token_hex(8))

    def names():
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if token.encode() in (process / "environ").read_bytes():
                    found.append((process / "comm").read_text().strip())
        return found

    return names


def write_plan(folder, brokers):
    plan = folder / "plan.toml"
    plan.write_text(
        f"version = 1\nvariants.v.broker = {brokers}\n"
        'workloads.w = { kind = "flat_out", payload_bytes = 64, duration = "60s" }\n'
    )
    return plan


def rows(out):
    return pq.read_table(out / "runs").to_pylist()


def exact_round(lab, variant, workload):
    result = lab.measure({"transport": "tcp", "client": "python"} | variant, workload)
    row = result.columns
    assert row["status"] == "ok", row
    assert row["sent"] > 0
    assert row["received"] == row["sent"] * workload.get("fanout", 1)
    assert (row["lost"], row["duplicated"]) == (0, 0)
    assert bool(result.latency) == ("rate" in workload)
    return row


@pytest.mark.filterwarnings("ignore:BlockingConnection is deprecated")
@pytest.mark.parametrize("broker", PACKAGED)
def test_a_peer_delivers_every_message_once_and_leaves_no_process(broker, tmp_path, descendants):
    features = BROKERS[broker]
    workloads = [FANNED_OUT, FLAT_OUT, ROUND_TRIP, MEGABYTE] + [GROUPS] * features.has_queue_groups
    with Lab(tmp_path) as lab:
        for workload in workloads:
            row = exact_round(lab, {"broker": broker}, workload)
            if features.has_server:
                assert row["syscalls"] > 0
                assert descendants()
    eventually(lambda: not descendants())
    for row in rows(tmp_path):
        environment = dict(row["environment"])
        assert environment["broker_version"][0].isdigit()
        assert environment["client"]


@pytest.mark.peer("rabbitmq")
def test_rabbitmq_and_its_epmd_die_with_a_killed_bench(tmp_path, descendants):
    plan = write_plan(tmp_path, '"rabbitmq"')
    command = [*SUBDUCT, "bench", plan, "--out", tmp_path / "out"]
    with subprocess.Popen(command, env=os.environ | {"TMPDIR": str(tmp_path)}) as bench:
        try:
            eventually(lambda: {"epmd", "beam.smp"} <= set(descendants()))
        finally:
            bench.kill()
    eventually(lambda: not descendants())


@pytest.fixture
def rabbitmq_url(tmp_path):
    """A server that denies what 4.3 denies, if it is new enough to have that setting."""
    driver = load_driver("rabbitmq")(
        None, ServerLocation("127.0.0.1", quiet_port(), None, tmp_path)
    )
    if [int(part) for part in driver.version().split(".")[:2]] >= [3, 13]:
        (tmp_path / "conf.d").mkdir()
        denial = "deprecated_features.permit.transient_nonexcl_queues = false\n"
        (tmp_path / "conf.d/deny.conf").write_text(denial)
    server = BrokerProcess(
        driver.command(), os.sched_getaffinity(0), tmp_path, driver.environment()
    )
    with contextlib.closing(server):
        server.wait_until_ready(driver.ready_message, driver.start_timeout_s)
        yield f"amqp://guest:guest@127.0.0.1:{driver.location.port}"


@pytest.mark.filterwarnings("ignore:BlockingConnection is deprecated")
@pytest.mark.peer("rabbitmq")
def test_rabbitmq_gets_only_queues_that_4_3_takes_and_keeps_none(
    rabbitmq_url, tmp_path, monkeypatch
):
    import pika

    declared, declare = {}, pika.channel.Channel.queue_declare

    def watched(channel, queue, **settings):
        declared[queue] = settings["durable"], settings["exclusive"]
        return declare(channel, queue, **settings)

    with monkeypatch.context() as patch, Lab(tmp_path / "out") as lab:
        patch.setattr(pika.channel.Channel, "queue_declare", watched)
        for workload in FANNED_OUT, GROUPS:
            exact_round(lab, {"broker": "rabbitmq", "url": rabbitmq_url}, workload)
    assert set(declared.values()) == {(False, True), (True, False)}

    def is_gone(queue):
        try:
            connection.channel().queue_declare(queue, passive=True)
        except pika.exceptions.ChannelClosedByBroker as refusal:
            return refusal.reply_code == 404
        return False

    with pika.BlockingConnection(pika.URLParameters(rabbitmq_url)) as connection:
        eventually(lambda: all(map(is_gone, declared)))


@pytest.fixture
def redis_with_password(tmp_path):
    """The port of a Redis whose password is `p@ss`."""
    port = quiet_port()
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with subprocess.Popen(
        [*command, "--requirepass", "p@ss"], cwd=tmp_path, stdout=subprocess.PIPE
    ) as server:
        try:
            assert any(b"Ready to accept" in line for line in server.stdout)
            yield port
        finally:
            server.kill()


@pytest.mark.peer("redis")
def test_a_server_given_by_url_is_used_with_its_credentials(tmp_path, redis_with_password):
    def variant(password):
        return {"broker": "redis", "url": f"redis://:{password}@127.0.0.1:{redis_with_password}"}

    with Lab(tmp_path / "out") as lab:
        assert exact_round(lab, variant("p%40ss"), FANNED_OUT).get("syscalls") is None
        refused = lab.measure(variant("wrong"), FANNED_OUT).columns
    assert refused["status"] == "failed"
    assert "AuthenticationError" in refused["error"]


@pytest.mark.peer("kafka", server=False)
def test_the_kafka_driver_delivers_every_message_once_through_librdkafkas_mock(tmp_path):
    from confluent_kafka import Producer

    with Producer({"test.mock.num.brokers": 1, "log_level": 0}) as owner, Lab(tmp_path) as lab:
        (mock,) = owner.list_topics(timeout=10).brokers.values()
        variant = {"broker": "kafka", "url": f"kafka://{mock.host}:{mock.port}"}
        for workload in FANNED_OUT, FLAT_OUT, ROUND_TRIP, MEGABYTE:
            exact_round(lab, variant, workload)


@pytest.mark.peer("nsq", server=False)
@pytest.mark.peer("kafka", server=False)
def test_a_missing_server_is_a_named_skip_with_no_figure(tmp_path, monkeypatch):
    folders = [folder for folder in os.get_exec_path() if not Path(folder, "nsqd").exists()]
    monkeypatch.setenv("PATH", os.pathsep.join(folders))
    plan = write_plan(tmp_path, '["none", "nsq", "kafka"]')
    with Lab(tmp_path / "out") as lab:
        assert lab.run(plan, quick=True) == {"ok": 1, "skipped": 2}
    skipped = {row["broker"]: row for row in rows(tmp_path / "out") if row["status"] == "skipped"}
    assert "nsqd is not installed" in skipped["nsq"]["error"]
    assert "set url" in skipped["kafka"]["error"]
    assert all(row["received"] is None for row in skipped.values())
