"""The keys of mixed traffic and of a replay."""

import pytest

from subduct_experiments.errors import RunError
from subduct_experiments.plan.descriptions import describe_runs
from subduct_experiments.plan.reader import read_plan
from subduct_experiments.plan.replay import recording_of
from subduct_experiments.plan.table import PlanError
from subduct_experiments.trace.writer import Row, write_trace

PACED = 'kind = "fixed_rate"\nrate = 1000\nduration = "1s"\n'
SIZED = PACED + "payload_bytes = 64\n"
FLAT = 'kind = "flat_out"\nduration = "1s"\npayload_bytes = 64\n'
REPLAY = 'kind = "replay"\ntrace = "day"\n'
FRAMES = 'broker = "subduct"\ntransport = "datagram"'


@pytest.fixture
def read(tmp_path):
    write_trace(tmp_path / "day", [Row(n * 10**8, b"a.%d" % (n % 4), 100) for n in range(20)])

    def read(workload, variant=FRAMES):
        path = tmp_path / "plan.toml"
        path.write_text(f"version = 1\n[variants.v]\n{variant}\n[workloads.w]\n{workload}")
        return read_plan(path)

    return read


@pytest.mark.parametrize(
    ("workload", "complaint"),
    [
        (SIZED + 'arrivals = "random"', "arrivals: unknown value"),
        (SIZED + 'popularity = "zipfian"', "did you mean 'zipf'"),
        (SIZED + 'switch_to = "tc"', "belongs in a variant"),
        (SIZED + 'link = "veth"', "move it to the top"),
        (SIZED + "skew = 2", "skew: only a Zipf"),
        (SIZED + "burst = 2000", "burst: at this rate"),
        (SIZED + "connect_burst = 5", "without connect_rate"),
        (SIZED + "connect_rate = 4\nconnect_burst = 5", "connect_burst: at this rate"),
        (SIZED.replace("1s", "0.5s") + "connect_rate = 1", "no room for one connection"),
        (FLAT + 'header_bytes = "1 MB"\nwindow = 100', "window: over 33 such"),
        (SIZED + "separate_hosts = false\nfallback_share = 0.5", "separate_hosts makes this mixed"),
        (SIZED + "mesh = 4\npublishers = 2", "publishers: each connection"),
        (SIZED + "mesh = 4\nfanout = 2\nqueue_members = 2", "another must publish"),
        (SIZED + "mesh = 1001", "from 2 to 1000"),
        (SIZED + "prefixes = 5\nsubjects = 4", "subjects: each prefix needs one"),
        (SIZED + "prefixes = 1000\nfanout = 3", "over 2,000 subscribers"),
        (SIZED + 'subjects = "1M"\ninterest = "literal"\nfanout = 2', "1,000,000 subscriptions"),
        (SIZED + 'unwanted = "100%"', "unwanted: expected"),
        (SIZED + "header_bytes = 5", "18 bytes or more"),
        (SIZED + "headers = true", "did you mean 'header_bytes'"),
        (SIZED + 'replies = "answered"\nbatch = 2', "batch: each message"),
        (SIZED + "prefixes = 2\nsame_connection = true", "prefixes makes this mixed"),
        (SIZED + "separate_hosts = true", "hosts.clients = 2"),
        (SIZED + "payload_mix = { 8 = 1 }", "payload_mix gives the sizes"),
        (PACED + 'payload_mix = { 8 = "50%", 9 = "49%" }', "add up to 99%"),
        (PACED + "payload_mix = { 7 = 1 }", r"payload_mix\.7: expected sizes"),
        (PACED + "payload_mix = { 1000 = 0.5, 1k = 0.5 }", "listed twice"),
        (PACED + "payload_mix = { 8 = 0.5, 1k = 0.5 }\nbatch = 2", "at most 1 payloads"),
        (PACED + 'payload_bytes = 1420\nreplies = "answered"', "frames, which hold at most"),
        (FLAT + 'arrivals = "poisson"', 'set kind = "fixed_rate"'),
        (FLAT + 'mesh = 3\nwindow = "none"\nmessages = 10', "window: mixed traffic"),
        ('kind = "replay"', "trace: missing"),
        ('kind = "replay"\ntrace = "night"', "trace: cannot read the trace .*night"),
        (REPLAY + "rate = 5", "takes this from its trace"),
        (REPLAY + "prefixes = 2", "only 1 to deal"),
        (REPLAY + 'interest = "pattern"', "no known patterns"),
    ],
)
def test_a_conflict_is_refused_with_its_key(read, workload, complaint):
    with pytest.raises(PlanError, match=complaint):
        read(workload)


@pytest.mark.parametrize("key", ["mesh = 3", "bystander_rate = 5", "connect_rate = 5"])
def test_a_broker_that_speaks_no_nats_is_refused(read, key):
    with pytest.raises(PlanError, match=r"NATS .* other than python"):
        read(SIZED + key, 'broker = "redis"')


@pytest.mark.parametrize("variant", ['broker = "redis"', 'broker = "relay"\ntransport = "tcp"'])
def test_a_storm_is_refused_by_name_where_there_is_no_nats_server(read, variant):
    with pytest.raises(PlanError, match="cannot take a storm, which needs a NATS server"):
        read('kind = "storm"\nduration = "1s"', variant)


def test_the_documented_bounds_are_taken(read):
    assert read(SIZED + 'unwanted = "99.9%"').workloads[0].unwanted == 0.999
    assert read(REPLAY + "speed = 0.001").workloads[0].speed == 0.001


def test_a_mesh_sets_its_publishers_subjects_and_popularity(read):
    (workload,) = read(SIZED + "mesh = 30").workloads
    assert (workload.publishers, workload.subjects, workload.popularity) == (30, 30, "uniform")


def test_a_quick_run_has_room_for_one_new_connection(read):
    (workload,) = read(SIZED + "connect_rate = 2\nbatch = 10").shortened().workloads
    assert workload.duration_ns == 5 * 10**8


def test_all_of_a_sweep_has_the_same_clients(read):
    plan = read(SIZED + 'unwanted = [0, "90%"]')
    assert [workload.is_mixed for workload in plan.workloads] == [True, True]
    assert "w, 0.9 unwanted" in describe_runs(plan)
    plan = read(SIZED + "subjects = [1, 100]")
    assert [workload.is_mixed for workload in plan.workloads] == [True, True]


def test_a_replay_takes_its_length_from_its_trace_and_speed(read):
    plan = read(REPLAY + 'speed = [0.5, "4x"]')
    assert [(each.duration_ns, each.rate) for each in plan.workloads] == [
        (4 * 10**9, 5),
        (5 * 10**8, 40),
    ]
    assert "day at 4x" in describe_runs(plan)
    assert read(REPLAY + 'duration = "1s"').workloads[0].duration_ns == 10**9
    assert read(REPLAY + 'duration = "1h"').workloads[0].duration_ns == 2 * 10**9


def test_a_trace_that_changes_after_the_plan_was_read_fails_the_run(read, tmp_path):
    (workload,) = read(REPLAY).workloads
    write_trace(tmp_path / "more", [Row(5, b"b", 1)])
    next((tmp_path / "more").iterdir()).rename(tmp_path / "day/more.parquet")
    with pytest.raises(RunError, match="not the one"):
        recording_of(workload)


@pytest.mark.parametrize(
    ("row", "complaint"),
    [(Row(0, b"a", 2 << 20), "message of 2,097,152 bytes"), (Row(0, b"a" * 2001, 1), "2,001")],
)
def test_a_trace_that_the_brokers_would_refuse_is_refused_at_once(read, tmp_path, row, complaint):
    write_trace(tmp_path / "big", [row])
    with pytest.raises(PlanError, match=complaint):
        read('kind = "replay"\ntrace = "big"')
