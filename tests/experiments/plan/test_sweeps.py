"""Lists, units and hosts in a plan."""

import re
import tomllib
from pathlib import Path

import pytest

from subduct.core.tuning import SWITCHES
from subduct_experiments.plan import units
from subduct_experiments.plan.descriptions import describe_runs
from subduct_experiments.plan.reader import parse_plan, read_plan
from subduct_experiments.plan.table import PlanError
from subduct_kernel.loader.source import Source

DOCS = Path(__file__).parents[3] / "docs"
TCP = 'broker = "subduct", transport = "tcp"'
FRAMES = 'broker = "subduct", transport = "datagram"'
PACED = 'kind = "fixed_rate", payload_bytes = 16, rate = 100'
FLAT = 'kind = "flat_out", payload_bytes = 16'


def plan(variant, workload, rest=""):
    text = f"version = 1\nvariants.v = {{ {variant} }}\n"
    text += f'workloads.w = {{ {workload}, duration = "1s" }}'
    return parse_plan(tomllib.loads(f"{text}\n{rest}"), text, "test")


@pytest.mark.parametrize(
    ("unit", "texts", "amount"),
    [
        (units.SIZE, ["1KB", "1 kB", "1k", "1,000", "1000 bytes", 1000, 1e3, "1e3"], 1000),
        (units.SIZE, ["1 KiB", "1kib", " 1\N{NO-BREAK SPACE}KiB ", "1024B"], 1024),
        (units.SIZE, ["0.5MiB", "512 KiB"], 1 << 19),
        (units.RATE, ["20k", "20K/s", "20 000", "20_000/s", "0.02M", "20 kHz"], 20_000),
        (units.TIME_NS, ["30s", "30 s", "30 seconds", "0.5min", ".5m", "30000ms"], 30 * 10**9),
        (units.TIME_NS, ["250us", "250 \N{MICRO SIGN}s", "0.25ms"], 250_000),
        (units.SHARE, ["50%", "50 %", 0.5, "0.5"], 0.5),
        (units.COUNT, ["1,5k", "0,500", "1.000,5", "20x", "-1", "k", "", True, float("nan")], None),
        (units.TIME_NS, [30, "30", "1KB"], None),
    ],
)
def test_amounts_are_read_as_people_type_them(unit, texts, amount):
    assert [unit.read(text) for text in texts] == [amount] * len(texts)


def test_lists_in_a_workload_make_every_combination():
    swept = plan(TCP, 'kind = "fixed_rate", payload_bytes = [8, "1KB"], rate = ["1k", "2k"]')
    assert [(run.workload.payload_bytes, run.workload.rate) for run in swept.runs()] == [
        (size, rate) for size in (8, 1000) for rate in (1000, 2000)
    ]
    assert "4/4  w, 1,000 B, 2,000/s  1:1  v" in describe_runs(swept)


def test_lists_in_a_variant_make_a_family_that_a_workload_can_pick_from():
    family = f'{FRAMES}, offload = ["off", "tc"], busy_poll = [false, true]'
    names = ["v-off-no-busy-poll", "v-off-busy-poll", "v-tc-no-busy-poll", "v-tc-busy-poll"]
    assert [run.variant.name for run in plan(family, PACED).runs()] == names
    (run,) = plan(family, f'{PACED}, variants = "v-tc-busy-poll"').runs()
    assert (run.variant.offload, run.variant.busy_poll) == ("tc", True)


def test_each_switch_can_be_flipped_in_turn():
    runs = plan(f'{TCP}, flip = "each"', FLAT).runs()
    assert [list(run.variant.flipped) for run in runs] == [[], *([name] for name in SWITCHES)]
    assert {"v-default", "v-no-l1", "v-sqpoll"} < {run.variant.name for run in runs}


def test_a_sweep_of_the_batch_measures_tcp_only_once():
    runs = plan('broker = "subduct", transport = ["tcp", "datagram"]', f"{FLAT}, batch = [4, 8]")
    assert [(run.transport, run.batch) for run in runs.runs()] == [
        ("tcp", 1),
        ("datagram", 4),
        ("datagram", 8),
    ]


def test_quick_keeps_every_case_and_says_that_it_is_quick():
    whole = plan(TCP, f"{PACED}, fanout = [1, 2]", "repeats = 5")
    quick = whole.shortened()
    assert (len(whole.runs()), len(quick.runs()), quick.name) == (10, 2, "test (quick)")
    assert quick.workloads[0].duration_ns == 200_000_000


MACHINES = 'hosts = { broker = { ssh = "a", address = "10.0.0.1" }, clients = [{ ssh = "b" }] }'


@pytest.mark.parametrize(
    ("variant", "workload", "rest", "message_part"),
    [
        ('broker = ["redis", "rediss"]', PACED, "", "did you mean 'redis'?"),
        (TCP, 'kind = "fixed_rate", payload_bytes = "1 KBB", rate = 1', "", "number of bytes"),
        (TCP, 'kind = "fixed_rate", payload_bytes = 8, rate = [1, 1]', "", "listed twice"),
        (TCP, 'kind = "flat_out", payload_bytes = ["1KB", 1000]', "", "in two spellings"),
        (TCP, f"{FLAT}, size = 8", "", "did you mean 'payload_bytes'"),
        (TCP, f"{FLAT}, subjects = 2, change_every = 9, publishers = 2", "", "publishers = 1"),
        (f'{TCP}, io = "epoll", flip = "each"', PACED, "", "flip: registered-files needs io_uring"),
        ('broker = "redis", client = "compiled"', PACED, "", "has no compiled client"),
        ('broker = "redis", url = "nats://h:1"', PACED, "", 'expected "redis://HOST:PORT"'),
        ('broker = "nng", url = "tcp://h:1"', PACED, "", "has no server"),
        (f'{TCP}, url = "nats://h:1", workers = 2', PACED, "", "keeps its own settings"),
        (f'{TCP}, url = "nats://${{UNSET_SECRET}}@h:1"', PACED, "", "is not set"),
        ('broker = "redis"', f"{PACED}, queue_members = 2", "", "has no queue groups"),
        ('broker = "redis"', f"{FLAT}, fanout = 0", "", "need the compiled one"),
        ('broker = "none"', f'{PACED}, loss = "1%"', "", "does not cross the testbed's bridge"),
        (TCP, f"{PACED}, loss = 5", "", 'loss: expected a share such as "0.5%"'),
        (TCP, f'{PACED}, fallback_share = "1%"', "", "nothing of it can fall back"),
        (TCP, f'{FLAT}, window = "none"', "", "set messages"),
        (TCP, f"{FLAT}, raw_samples = true", "", "set timed = true"),
        (TCP, 'kind = "search", payload_bytes = 8, rate = 9', "", "max_latency: missing"),
        (FRAMES, f"{FLAT}, batch = 4, messages = 6", "", "a multiple of 4"),
        ('broker = "relay"', PACED, "hosts.clients = 2", "keep the groups of clients apart"),
        (TCP, PACED, 'hosts.clients = [{ ssh = "b" }]', "hosts.broker is missing"),
        (TCP, PACED, 'hosts.broker = { ssh = "a" }', "hosts.broker.address: missing"),
        (TCP, PACED, 'hosts.clients = [{ shh = "b" }]', "clients[0].shh: unknown key; did you"),
        (TCP, PACED, 'hosts.clients = ["b"]', "expected a list of tables"),
        (f'{FRAMES}, offload = "tc"', PACED, MACHINES, "hosts.broker.interface is missing"),
        (TCP, f'{PACED}, loss = "1%"', MACHINES, "use namespaces"),
        (TCP, 'kind = "memory", connections = 1', MACHINES, "a plan without [hosts]"),
    ],
)
def test_what_cannot_run_is_refused_with_its_key_and_a_cure(variant, workload, rest, message_part):
    with pytest.raises(PlanError) as refusal:
        plan(variant, workload, rest)
    assert message_part in str(refusal.value)


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        ("rate = 20k", 'needs quotes, as in "20k"'),
        ("rate =\N{NO-BREAK SPACE}5", "NO-BREAK SPACE"),
        ("rate = \N{LEFT DOUBLE QUOTATION MARK}5", "LEFT DOUBLE QUOTATION MARK"),
    ],
)
def test_what_toml_cannot_read_gets_a_hint(tmp_path, line, hint):
    (tmp_path / "plan.toml").write_text(f"version = 1\r\n[workloads.w]\r\n{line}\r\n")
    with pytest.raises(PlanError, match=f"line 3.*{hint}"):
        read_plan(tmp_path / "plan.toml")


def test_the_plans_in_the_docs_are_valid(tmp_path):
    for folder in "base", "mine":
        Source.shipped().write(tmp_path / folder)
    pages = "".join(page.read_text() for page in DOCS.rglob("*.md"))
    plans = re.findall(r"```toml\n(version = .*?)```", pages, re.DOTALL)
    assert plans
    for text in plans:
        assert parse_plan(tomllib.loads(text), text, "docs", tmp_path).runs()
