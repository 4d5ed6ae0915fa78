"""A variant's own programs, its own nats-server, and its switch of mode."""

import tomllib

import pytest

from harness.programs import copy_of_source
from subduct_experiments.plan.reader import parse_plan
from subduct_experiments.plan.table import PlanError

TCP = 'broker = "subduct", transport = "tcp"'
FRAMES = 'broker = "subduct", transport = "datagram"'
SWITCH = f'{FRAMES}, switch_to = "tc"'
PACED = 'kind = "fixed_rate", payload_bytes = 16, rate = 100'
FLAT = 'kind = "flat_out", payload_bytes = 16'


@pytest.fixture(autouse=True)
def beside_two_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "old/bpf", "new/bpf":
        copy_of_source(tmp_path / name)


def variants(variant, workload=PACED):
    text = f"version = 1\nvariants.v = {{ {variant} }}\n"
    text += f'workloads.w = {{ {workload}, duration = "1s" }}'
    return [run.variant for run in parse_plan(tomllib.loads(text), text, "test").runs()]


@pytest.mark.parametrize(
    ("variant", "names"),
    [
        (f'{TCP}, offload = "tc", bpf = ["old/bpf", "./new/bpf/"]', ["v-old-bpf", "v-new-bpf"]),
        (f'{FRAMES}, switch_to = ["tc", "full"]', ["v-to-tc", "v-to-full"]),
        (
            f'{TCP}, switch_to = "tc", cut_through = [false, true]',
            ["v-no-cut-through", "v-cut-through"],
        ),
        ('broker = "nats-server", executable = ["../2.9/n", "n-2.11"]', ["v-2.9-n", "v-n-2.11"]),
    ],
)
def test_a_sweep_names_each_variant_by_its_value(variant, names):
    assert [each.name for each in variants(variant)] == names


def test_an_executable_is_a_path_only_if_it_has_a_slash(tmp_path):
    made = variants('broker = "nats-server", executable = ["./a", "b"]')
    assert [each.executable.path for each in made] == [f"{tmp_path}/a", "b"]


def test_a_switch_comes_half_way_unless_its_time_is_given_and_within_the_run():
    (default,), (given,) = variants(SWITCH), variants(f'{SWITCH}, switch_at = "900ms"')
    assert (default.switch_time_ns(10**9), given.switch_time_ns(10**9)) == (5 * 10**8, 9 * 10**8)
    assert given.switch_time_ns(2 * 10**8) == 10**8


@pytest.mark.parametrize(
    ("variant", "workload", "message"),
    [
        (f'{FRAMES}, offload = "tc", bpf = "old"', PACED, r"v.bpf: there is no .*old/subduct.c"),
        (f'{FRAMES}, offload = "tc", bpf = "none"', PACED, r"v.bpf: .*/none"),
        (f'{FRAMES}, bpf = "old/bpf"', PACED, "v.bpf: with offload off, no program runs"),
        ('broker = "relay", bpf = "old/bpf"', PACED, "v.bpf: it is a setting of Subduct"),
        (f'{TCP}, executable = "x"', PACED, "v.executable: only nats-server"),
        ('broker = "nats-server", executable = "x", url = "nats://127.0.0.1:1"', PACED, "by URL"),
        (f'{SWITCH}, url = "nats://127.0.0.1:1"', PACED, "v.switch_to: .* by URL"),
        (f'{TCP}, switch_to = "tc"', PACED, "v.switch_to: .* add cut_through = true"),
        (f"{TCP}, cut_through = true", PACED, "v.cut_through: it runs in TC"),
        (f'{TCP}, cut_through = true, offload = "xdp"', PACED, "v.cut_through: it runs in TC"),
        (f'{TCP}, cut_through = "yes", offload = "tc"', PACED, "v.cut_through: .*true or false"),
        (f"{SWITCH}, cut_through = true", PACED, "v.cut_through: it serves only TCP"),
        ('broker = "nats-server", cut_through = true', PACED, "v.cut_through: .* of Subduct"),
        (f'{SWITCH}, offload = "tc"', PACED, "v.switch_to: offload is tc from the start"),
        (f'{FRAMES}, switch_at = "1ms"', PACED, "v.switch_at: no switch is asked for"),
        (f'{SWITCH}, switch_at = "1s"', PACED, "switches at 1 s, and the run ends at 1 s"),
        (SWITCH, f"{FLAT}, messages = 100", "`messages` may end the run"),
        (SWITCH, 'kind = "memory", connections = 1', "a memory run cannot show"),
        (SWITCH, PACED.replace("fixed_rate", "search") + ', max_latency = "1ms"', "a search run"),
        (f'{TCP}, offload = "tc"', FLAT.replace("flat_out", "core_only"), "has BPF programs"),
        (f'{TCP}, offload = "tc"', PACED.replace("fixed_rate", "time_to_kernel"), "uses TCP"),
        (f'{TCP}, offload = "tc", nodes = 2', PACED, "v.offload: the two nodes"),
    ],
)
def test_what_makes_no_sense_is_refused(variant, workload, message):
    with pytest.raises(PlanError, match=message):
        variants(variant, workload)
