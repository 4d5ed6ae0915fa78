from collections import Counter
from pathlib import Path

import pytest

from subduct.core.tuning import SWITCHES
from subduct_experiments.plan.reader import find_plan, read_plan
from subduct_experiments.plan.table import PlanError
from subduct_experiments.plan.workload import ALL_KEYS, COMMON_KEYS, KEYS_BY_FIELD

ROOT = Path(__file__).parents[3]
PLAN = """\
version = 1
repeats = 3

[variants]
peer = { broker = "nats-server" }
off = { broker = "subduct", transport = "datagram" }
full = { broker = "subduct", transport = "datagram", offload = "full" }

[workloads.w]
kind = "fixed_rate"
payload_bytes = 256
rate = 3000
batch = 2
fanout = [1, 8]
duration = "1.5s"
"""


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "mine.toml").write_bytes(text.encode(encoding))
        return read_plan(tmp_path / "mine.toml")

    return read


def test_variants_are_interleaved_and_take_turns_to_go_first(read):
    runs = read(PLAN).runs()
    assert [(run.repeat, run.fanout) for run in runs] == [
        (repeat, fanout) for repeat in range(3) for fanout in (1, 8) for _ in range(3)
    ]
    assert [run.variant.name for run in runs[::6]] == ["peer", "off", "full"]
    assert set(Counter((run.variant, run.fanout) for run in runs).values()) == {3}


def test_values_and_defaults_are_read(read):
    plan = read(PLAN)
    peer, off, _ = plan.runs()[:3]
    assert (plan.name, plan.text) == ("mine", PLAN)
    assert (peer.workload.duration_ns, peer.workload.warmup_ns) == (1_500_000_000, 200_000_000)
    assert (peer.variant.transport, peer.variant.offload, peer.batch) == ("tcp", None, 1)
    assert (off.variant.offload, off.batch) == ("off", 2)


def test_each_key_of_a_kind_has_a_field_and_each_field_has_a_kind():
    keys = {key.name for key in KEYS_BY_FIELD.values()}
    assert keys == {*COMMON_KEYS, *ALL_KEYS} - {"kind", "variants"}


def test_a_whole_float_is_read_as_an_integer(read):
    (workload,) = read(PLAN.replace("3000", "1e4")).workloads
    assert repr(workload.rate) == "10000"


def test_a_bom_and_crlf_change_nothing(read):
    assert read(PLAN.replace("\n", "\r\n"), "utf-8-sig") == read(PLAN)


def test_another_encoding_is_named(read):
    with pytest.raises(PlanError, match="not UTF-8"):
        read(PLAN, "utf-16")


@pytest.mark.parametrize(
    ("old", "new", "message_part"),
    [
        ("version = 1", "", "version: missing"),
        ("version = 1", "version = 2\nnovel = 1", "version: this release reads version 1"),
        ("repeats", "repeat", "repeat: unknown key; did you mean 'repeats'?"),
        ("repeats = 3", "repeats = true", "repeats: expected a whole number"),
        ("repeats = 3", "repeats = 2.5", "repeats: expected a whole number"),
        ("repeats = 3", "repeats = inf", "repeats: expected a whole number"),
        ("repeats = 3", 'name = ""', "name: is empty"),
        ("repeats = 3", "repeats = ", "line 2"),
        ("repeats = 3", "pinning = { generator = 1, broker = [1] }", "pinning.broker: the gen"),
        ('"nats-server"', '"nats"', 'variants.peer.broker: unknown value "nats"'),
        (
            '"nats-server"',
            '"nats-server", offload = "tc"',
            "variants.peer.offload: it is a setting of Subduct",
        ),
        ('-server"', '-server", transport = "datagram"', "peer.transport: nats-server speaks only"),
        ('"nats-server"', '"subduct"', "variants.peer.transport: missing"),
        ('offload = "full"', 'busy_poll = "yes"', "variants.full.busy_poll: expected true"),
        ('{ broker = "nats-server" }', "3", "variants.peer: expected a [variants.peer] table"),
        ("[workloads.w]", "[[workloads]]", "workloads: expected at least one"),
        ('"fixed_rate"', '"flat_out"', "workloads.w.rate: a flat-out run has no rate"),
        ("rate = 3000", "", "workloads.w.rate: missing"),
        ("rate = 3000", "rate = 1", "workloads.w.duration: too short"),
        ("batch = 2", "window = 9", "workloads.w.window: a fixed-rate run"),
        ("batch = 2", "batch = 6", "workloads.w.batch: a frame holds at most 5"),
        ("batch = 2", 'batch = 2\nvariants = ["peer"]', "workloads.w.batch: only frames"),
        ("batch = 2", 'variants = ["ful"]', "did you mean 'full'?"),
        ("batch = 2", "change_rate = -1", "workloads.w.change_rate: expected a whole number"),
        ("batch = 2", 'shape = "inbox"', "workloads.w.shape: a fixed-rate run times no SUB"),
        ('"fixed_rate"', '"time_to_kernel"', "workloads.w.fanout: a probe is one message"),
        ("= 256", "= 1433\nchange_rate = 1", "frames, which hold at most 1426"),
        ("= 256", "= 7", "workloads.w.payload_bytes: a payload starts with its number"),
        ("= 256", "= 1434", "payload_bytes: variant 'off' sends frames, which hold at most 1433"),
        ("[1, 8]", "[1, 1]", "workloads.w.fanout: 1 is listed twice"),
        ("[1, 8]", "[]", "workloads.w.fanout: the list is empty"),
        ('"1.5s"', "2", "workloads.w.duration: expected a time"),
        ('"1.5s"', '"0s"', "workloads.w.duration: expected 1 ms"),
    ],
)
def test_a_wrong_plan_is_refused_by_its_key(read, old, new, message_part):
    with pytest.raises(PlanError) as refusal:
        read(PLAN.replace(old, new))
    assert message_part in str(refusal.value)


@pytest.mark.parametrize(
    ("variant", "keys", "message_part"),
    [
        ("off", 'kind = "time_to_kernel"\nrate = 9', "variants: 'off' never forwards"),
        (
            "full",
            'kind = "time_to_kernel"\nrate = 1001',
            "rate: expected a whole number a second from 1 to",
        ),
        ("full", 'kind = "time_to_kernel"\nrate = 9\nshape = "inbx"', "did you mean 'inbox'?"),
        (
            "peer",
            'kind = "flat_out"\nidle_subscriptions = 1',
            "variants: 'peer' has no NATS subjects",
        ),
    ],
)
def test_subscriptions_that_cannot_be_measured_are_refused(read, variant, keys, message_part):
    head = PLAN.replace("nats-server", "relay").partition("kind")[0]
    with pytest.raises(PlanError) as refusal:
        read(f'{head}{keys}\npayload_bytes = 8\nduration = "1s"\nvariants = ["{variant}"]')
    assert message_part in str(refusal.value)


TCP_PLAN = """\
version = 1
[variants]
peer = { broker = "nats-server" }
relay = { broker = "relay", transport = "tcp" }
frames = { broker = "subduct", transport = "datagram" }
spin = { broker = "subduct", transport = "tcp", busy_poll = true }
ours = { broker = "subduct", transport = "tcp", %s }
[workloads.w]
duration = "1s"
variants = ["%s"]
%s
"""
FLAT_OUT = 'kind = "flat_out"\npayload_bytes = 16\n'
CORE_ONLY = 'kind = "core_only"\npayload_bytes = 1000\n'
MEMORY = 'kind = "memory"\nconnections = 1\n'


def test_only_switches_that_differ_from_the_default_are_named(read):
    keys = 'with = ["sqpoll", "l2"], without = ["l1", "bundles"]'
    (run,) = read(TCP_PLAN % (keys, "ours", FLAT_OUT)).runs()
    assert run.variant.tuning_text == "+sqpoll -l1"


@pytest.mark.parametrize(
    ("keys", "message_part"),
    [
        ('with = ["sqpol"]', "ours.with: unknown value \"sqpol\"; did you mean 'sqpoll'?"),
        ('with = ["l1"], without = ["l1"]', "ours.without: l1 is switched both on and off"),
        ('with = ["bundles"], io = "epoll"', "ours.with: bundles needs io_uring"),
        ('pinned = "no"', "ours.pinned: expected true or false"),
    ],
)
def test_wrong_tuning_is_refused(read, keys, message_part):
    with pytest.raises(PlanError) as refusal:
        read(TCP_PLAN % (keys, "ours", FLAT_OUT))
    assert message_part in str(refusal.value)


@pytest.mark.parametrize(
    ("variant", "keys", "message_part"),
    [
        ("frames", FLAT_OUT + "fanout = [1, 0]", "variants: 'frames' sends frames"),
        ("ours", FLAT_OUT + "subjects = 10_000_001", "subjects: expected a whole number"),
        ("ours", FLAT_OUT + "change_every = 9", "change_every: each SUB takes another subject"),
        ("ours", FLAT_OUT + "connections = 9", 'remove it, or set kind = "memory"'),
        ("ours", 'kind = "fixed_rate"\nrate = 9\npayload_bytes = 8\nfanout = 0', "fanout: with no"),
        ("ours", 'kind = "memory"', "connections: nothing is held"),
        ("ours", MEMORY + "payload_bytes = 8", "payload_bytes: a memory run has no use"),
        ("relay", MEMORY, "variants: 'relay' is not a NATS server"),
        ("frames", MEMORY, "variants: 'frames' sends frames"),
        ("peer", CORE_ONLY, "variants: 'peer' is not Subduct"),
        ("spin", CORE_ONLY, "variants: 'spin' has settings for I/O"),
        ("ours", CORE_ONLY + "subjects = 1e7", "subjects: a message for each is kept in memory"),
    ],
)
def test_a_workload_that_cannot_be_run_as_written_is_refused(read, variant, keys, message_part):
    with pytest.raises(PlanError) as refusal:
        read(TCP_PLAN % ("workers = 1", variant, keys))
    assert message_part in str(refusal.value)


def test_the_ablation_plan_flips_every_switch_by_itself():
    runs = read_plan(ROOT / "experiments/plans/ablation.toml").runs()
    flipped = {tuple(run.variant.flipped) for run in runs}
    assert flipped == {(), *((name,) for name in SWITCHES)}


@pytest.mark.parametrize(
    "path", sorted(ROOT.glob("experiments/plans/**/*.toml")), ids=lambda p: p.stem
)
def test_the_shipped_plans_are_valid(path):
    assert read_plan(path).runs()


def test_the_plan_in_the_manual_is_valid(read):
    manual = (ROOT / "docs/guides/experiments.md").read_text()
    assert read(manual.split("```toml\n")[1].split("```")[0]).runs()


def test_the_manual_names_every_workload_key():
    pages = (ROOT / "docs/guides" / name for name in ("experiments.md", "traffic.md"))
    manual = "".join(page.read_text() for page in pages)
    assert [key for key in (*COMMON_KEYS, *ALL_KEYS) if f"`{key}`" not in manual] == []


def test_a_shipped_plan_is_found_by_name_unless_a_file_has_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("demo").mkdir()
    Path("smoke").touch()
    assert find_plan(Path("demo")) == ROOT / "experiments/plans/demo.toml"
    assert find_plan(Path("smoke")) == Path("smoke")
    with pytest.raises(PlanError, match=r"shipped plans: .*demo, .*published/zen"):
        find_plan(Path("dmeo"))
