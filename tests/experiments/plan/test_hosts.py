"""The keys for the link, at the top of a plan."""

import tomllib
from pathlib import Path

import pytest

from subduct_experiments.plan.reader import parse_plan, read_plan
from subduct_experiments.plan.table import PlanError

PLAN = """version = 1
variants.v = { broker = "nats-server" }
workloads.w = { kind = "flat_out", payload_bytes = 16, duration = "1s" }
"""
MEMORY = PLAN.replace('"flat_out", payload_bytes = 16', '"memory", connections = 10')
MACHINES = 'hosts.broker = { ssh = "rack1", address = "192.0.2.1" }\n'


def hosts_of(keys, plan=PLAN):
    return parse_plan(tomllib.loads(plan + keys), "", "test").hosts


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("", ("nic", "generic", False)),
        ("hosts.clients = 2", ("nic", "generic", False)),
        ('link = "veth"\nxdp = "native"\nkeep_awake = true', ("veth", "native", True)),
        (MACHINES, ("network", "auto", False)),
        (f'{MACHINES}xdp = "native"\nkeep_awake = true', ("network", "native", True)),
    ],
)
def test_the_link_is_read_and_reaches_a_real_brokers_host(keys, expected):
    hosts = hosts_of(keys)
    assert (hosts.link, hosts.xdp, hosts.keep_awake) == expected
    if "broker" in keys:
        assert (hosts.broker.xdp, hosts.broker.keep_awake) == expected[1:]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ('link = "network"', 'link: unknown value "network"; use one of: nic, veth'),
        ('link = ["nic", "veth"]', "link: unknown value"),
        ('xdp = "auto"', 'xdp: unknown value "auto"; use one of: generic, native'),
        ('keep_awake = "yes"', "keep_awake: expected true or false"),
        (f'{MACHINES}link = "nic"', "link: real machines are joined by their own network"),
        ('hosts.link = "veth"', "hosts.link: move it to the top of the plan"),
    ],
)
def test_a_bad_link_is_refused(keys, message):
    with pytest.raises(PlanError, match=message):
        hosts_of(keys)


def test_a_run_that_places_its_own_hosts_takes_any_link():
    assert hosts_of('link = "veth"\nkeep_awake = true', MEMORY).link == "veth"
    with pytest.raises(PlanError, match="places its own hosts"):
        hosts_of("hosts.clients = 2", MEMORY)


def test_a_relative_path_starts_at_the_plans_folder(tmp_path, monkeypatch):
    (tmp_path / "plans").mkdir()
    text = PLAN.replace('"nats-server"', '"nats-server", executable = "bin/server"')
    (tmp_path / "plans/plan.toml").write_text(text)
    monkeypatch.chdir(tmp_path)
    (run,) = read_plan(Path("plans/plan.toml")).runs()
    assert run.variant.executable.path == f"{tmp_path}/plans/bin/server"
