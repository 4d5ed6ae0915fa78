"""Each run names its code. The benches here run from a copy of Subduct, which the tests edit."""

import os
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness.daemon import Daemon
from subduct_experiments.commit import commit_of
from subduct_experiments.store.writer import SCHEMAS
from subduct_experiments.system import provenance

LOAD = """
[workloads.w]
kind = "fixed_rate"
payload_bytes = [16, 32]
rate = 1000
warmup = "0s"
duration = "10ms"
"""
PLAN = 'version = 1\nvariants.v = { broker = "none" }' + LOAD
SCRIPT = """
import os, pathlib, sys
from subduct_experiments.lab import Lab

def measure():
    load = {"kind": "fixed_rate", "payload_bytes": 16, "rate": 1000, "duration": "10ms"}
    run = lab.measure({"broker": "subduct", "transport": "datagram", "offload": "tc"}, load).columns
    print(run["error"] or run["environment"]["bpf_hash"])

with Lab(sys.argv[1]) as lab:
    measure()
    pathlib.Path(sys.argv[2]).write_text("#error The edited source was read.")
    measure()
"""


@pytest.fixture
def active_checkout(checkout, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", checkout.import_path, prepend=os.pathsep)
    return checkout


def edit(path):
    path.write_text(path.read_text() + "\n")


def cut_short(bench, plan=PLAN):
    """Runs the plan, and takes its last run away. Returns that run's environment."""
    assert bench.run(plan) == 0, bench.stdout + bench.stderr
    last = bench.rows()[-1]
    (bench.out / "runs" / f"{last['run_id']}.parquet").unlink()
    return dict(last["environment"])


def benches(bench):
    return len({run["bench_id"] for run in bench.rows()})


def test_without_git_a_bench_resumes_only_with_the_same_programs_and_modules(
    bench, active_checkout
):
    first = cut_short(bench)
    assert "commit" not in first
    assert first["bpf_hash"] == provenance.describe()["bpf_hash"]
    active_checkout.header.with_name(".#tc.h").symlink_to("an editor's lock")
    assert (cut_short(bench), benches(bench)) == (first, 1)

    edit(active_checkout.header)
    second = cut_short(bench)
    assert (second["bpf_hash"] != first["bpf_hash"], benches(bench)) == (True, 2)
    assert "not known to match in: bpf_hash, build_hash\n" in bench.stdout

    edit(active_checkout.module)
    assert (cut_short(bench)["bpf_hash"], benches(bench)) == (second["bpf_hash"], 3)


def test_the_hashes_are_the_same_in_a_wheels_layout_and_in_a_checkouts(bench, active_checkout):
    assert (active_checkout.folder / "kernel/subduct_kernel/bpf/__init__.py").exists()
    theirs, ours = cut_short(bench), provenance.describe()
    assert (theirs["bpf_hash"], theirs["build_hash"]) == (ours["bpf_hash"], ours["build_hash"])


def test_a_bench_stores_its_commit_and_does_not_resume_at_another(bench, active_checkout):
    for number in 1, 2:
        commit = active_checkout.commit()
        assert (cut_short(bench)["commit"], benches(bench)) == (commit, number)


def test_a_commit_is_marked_if_the_code_differs_and_is_never_an_outer_repositorys(checkout):
    commit = checkout.commit()
    (checkout.folder / "notes.md").touch()
    assert commit_of(checkout.folder) == commit
    edit(checkout.module)
    assert commit_of(checkout.folder) == f"{commit}-dirty"
    assert commit_of(checkout.folder / "kernel") is None


def test_a_commit_is_unknown_where_git_is_not_installed(checkout, monkeypatch):
    checkout.commit()
    monkeypatch.setenv("PATH", "")
    assert commit_of(checkout.folder) is None


@pytest.mark.root
def test_root_finds_the_commit_of_a_users_checkout(checkout):
    commit = checkout.commit()
    os.chown(checkout.folder, 65534, 65534)
    assert commit_of(checkout.folder) == commit


def test_a_bench_that_names_no_code_is_kept_but_not_resumed(bench):
    cut_short(bench)
    (run,) = bench.rows()
    run["environment"] = [each for each in run["environment"] if each[0] not in provenance.KEYS]
    (path,) = (bench.out / "runs").iterdir()
    pq.write_table(pa.Table.from_pylist([run], SCHEMAS["runs"]), path)
    cut_short(bench)
    assert (bench.rows()[0], benches(bench)) == (run, 2)


def test_a_bench_does_not_resume_without_a_go_setting_that_it_had(bench, monkeypatch):
    monkeypatch.setenv("GOGC", "off")
    cut_short(bench)
    monkeypatch.delenv("GOGC")
    cut_short(bench)
    assert benches(bench) == 2


def test_a_subduct_given_by_url_has_unknown_programs_and_is_not_resumed(bench):
    with Daemon.subduct() as daemon:
        variant = f'"subduct", transport = "tcp", url = "{daemon.url}"'
        for number in 1, 2:
            environment = cut_short(bench, PLAN.replace('"none"', variant))
            assert ("bpf_hash" in environment, benches(bench)) == (False, number)


@pytest.mark.kernel
def test_a_broker_that_has_loaded_older_programs_serves_no_further_run(active_checkout, tmp_path):
    command = [sys.executable, "-c", SCRIPT, tmp_path / "out", active_checkout.header]
    before, after = subprocess.check_output(command, text=True).split("\n", 1)
    assert before == provenance.describe()["bpf_hash"]
    assert "compile" in after
