"""Brokers that other packages add, through `subduct bench`."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from subduct_experiments.drivers import load_driver
from subduct_experiments.errors import Missing

PAGE = Path(__file__).parents[3] / "docs/reference/peers.md"
FLOOR = """
version = 1
repeats = 1
variants.floor = { broker = "none" }
workloads.w = { kind = "flat_out", payload_bytes = 64, warmup = "10ms", duration = "50ms" }
"""
BOTH = FLOOR + 'variants.v = { broker = "mine" }'
SOUND = """
from subduct_experiments.drivers.baselines import PipeTransport
from subduct_experiments.drivers.plugin import Broker, Driver, LibraryTransport

BROKER = Broker("mine:Mine", has_server=False)

class Mine(Driver):
    transport_class = PipeTransport
    version = classmethod(lambda cls: "7")
"""


@pytest.fixture
def site(tmp_path, monkeypatch):
    (folder := tmp_path / "site").mkdir()
    monkeypatch.setenv("PYTHONPATH", str(folder))
    return folder


def install(site, source, package="my-package", name="mine"):
    (site / "mine.py").write_text(source)
    (record := site / f"{package.replace('-', '_')}-1.dist-info").mkdir()
    (record / "METADATA").write_text(f"Name: {package}\nVersion: 1\n")
    (record / "entry_points.txt").write_text(f"[subduct.brokers]\n{name} = mine:BROKER\n")


def refusal(bench, plan):
    assert bench.run(plan) != 0
    assert not list(bench.out.glob("runs/*"))
    (line,) = bench.stderr.splitlines()
    return line


@pytest.mark.kernel
@pytest.mark.peer("redis")
def test_the_manuals_example_installs_and_delivers_every_message(site, bench, tmp_path):
    files = dict(re.findall(r"^```\w+\n# (\S+)\n(.*?)^```", PAGE.read_text(), re.S | re.M))
    plan = files.pop("streams.toml")
    (package := tmp_path / "package").mkdir()
    for name, text in files.items():
        (package / name).write_text(text)
    pip = "-m pip install --quiet --no-index --no-deps --no-build-isolation --target"
    subprocess.run([sys.executable, *pip.split(), site, package], check=True)
    assert bench.run(plan) == 0, bench.stderr
    (row,) = bench.rows()
    assert (row["broker"], row["status"]) == ("redis-streams", "ok")
    assert row["received"] == 2 * row["sent"] > 0
    assert row["syscalls"] > 0
    assert dict(row["environment"])["broker_version"] == load_driver("redis").version()


def test_a_plug_in_with_no_server_runs_in_groups_of_clients_too(site, bench):
    install(site, SOUND)
    assert bench.run(BOTH + "\nhosts.clients = [{}, {}]") == 0, bench.stderr
    assert dict(bench.rows()[1]["environment"])["broker_version"] == "7"


def test_a_plan_that_does_not_name_a_plug_in_does_not_import_it(site, bench):
    install(site, "import os; os._exit(9)")
    assert "did you mean 'mine'?" in refusal(bench, BOTH.replace("mine", "mien"))
    assert bench.run(FLOOR) == 0, bench.stderr


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("class Mine", "clas Mine", "SyntaxError"),
        ("BROKER =", "OTHER =", "has no attribute 'BROKER'"),
        ("BROKER =", "BROKER = 5; OTHER =", "its entry point mine:BROKER is not a Broker"),
        ("mine:Mine", "yours:Mine", "No module named 'yours'"),
        ("mine:Mine", "mine:Yours", "mine:Yours is not a subclass of Driver"),
        ("version =", "other =", "lacks version"),
        ("transport_class =", "other =", "lacks transport_class"),
        ("= PipeTransport", "= LibraryTransport", "subscribe and LibraryTransport.library"),
        ("has_server=False", "has_server=True", "lacks command"),
    ],
)
def test_a_broken_plug_in_is_named_before_any_run(site, bench, old, new, cause):
    install(site, SOUND.replace(old, new))
    line = refusal(bench, BOTH)
    assert "the broker 'mine' of the package my-package is broken" in line
    assert cause in line


def test_a_clash_of_names_is_refused_with_both_owners(site, bench):
    for package, name in ("one", "mine"), ("two", "mine"), ("three", "none"):
        install(site, SOUND, package, name)
    assert "'none' is defined by Subduct and by the package three" in refusal(bench, FLOOR)
    line = refusal(bench, FLOOR.replace("none", "mine"))
    assert "'mine' is defined by the package one and by the package two" in line


def test_a_missing_client_library_is_a_named_skip(site, bench):
    install(site, SOUND.replace("mine:Mine", "my_driver:Mine"))
    (site / "my_driver.py").write_text("import my_library")
    bench.run(BOTH)
    floor, mine = bench.rows()
    assert (floor["status"], mine["status"]) == ("ok", "skipped")
    assert mine["error"] == "the Python module my_library is missing: install it"


def test_a_host_that_lacks_the_plug_in_says_so():
    with pytest.raises(Missing, match="the plug-in for mine is missing"):
        load_driver("mine")
