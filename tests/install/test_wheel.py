"""The wheel works in a clean environment, far from the checkout.

SUBDUCT_INSTALL names something else to install in its place, such as git+file://localhost/a/clone.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from harness.daemon import Daemon
from harness.devices import needs_tcx
from harness.link import Link
from kernel.cut_through.early_link import EarlyLink
from subduct.control import Control
from subduct_experiments.system import provenance

pytestmark = [pytest.mark.wheel, pytest.mark.timeout(1200)]

ROOT = Path(__file__).parents[2]
CLEAN = ["env", "-i", "PATH=/usr/sbin:/usr/bin:/sbin:/bin"]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("far away")
    pip = [sys.executable, "-m", "pip"]
    if not (source := os.environ.get("SUBDUCT_INSTALL")):
        run(*pip, "wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", home, ROOT)
        (source,) = (wheel.as_uri() for wheel in home.glob("*.whl"))
    run(sys.executable, "-m", "venv", "--without-pip", home / "venv")
    install = [*pip, "--python", home / "venv/bin/python", "install", "--no-compile"]
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    run(*install, f"subduct[lab,spark] @ {source}", cwd=home, env=environment)
    yield home
    shutil.rmtree(home)


def subduct(home, *arguments):
    java = [f"JAVA_HOME={os.environ['JAVA_HOME']}"] if "JAVA_HOME" in os.environ else []
    return run(*CLEAN, *java, home / "venv/bin/subduct", *arguments, cwd=home)


def test_every_command_is_there(home):
    assert subduct(home, "--version").startswith("subduct ")
    listed = subduct(home, "--help").split()
    assert {"serve", "top", "bench", "testbed", "analyze", "import"} <= set(listed)


@pytest.mark.kernel
def test_the_broker_offloads(home):
    with Link() as link:
        command = [*link.near.prefix, *CLEAN, home / "venv/bin/subduct", "serve"]
        flags = ["--iface", "near0", "--offload", "full", "--control", home / "control"]
        link.daemon = link.enter_context(Daemon(command, "::", [*flags, "--io", "uring"]))
        link.control = Control(home / "control")
        assert str(ROOT) not in Path(f"/proc/{link.daemon.process.pid}/maps").read_text()
        publisher, subscriber = link.dial(), link.dial()
        subscriber.ask(b"SUB a 1\r\n")
        assert link.kernel_deliveries(publisher, b"a", b"x") == 1
        assert subscriber.messages() == [(1, b"a", b"x")]


@pytest.mark.kernel
@needs_tcx
def test_a_copy_of_the_programs_cuts_through(home):
    subduct(home, "copy-bpf", "mine")
    with EarlyLink() as link:
        command = [*link.near.prefix, *CLEAN, home / "venv/bin/subduct", "serve", "--cut-through"]
        flags = ["--iface", "near0", "--offload", "tc", "--control", home / "control"]
        link.daemon = link.enter_context(
            Daemon(command, "::", [*flags, "--bpf-source", home / "mine"])
        )
        link.control = Control(home / "control")
        link.check_pair(*link.pair())


def test_every_shipped_plan_is_there(home):
    plans = ROOT / "experiments/plans"
    names = [str(each.relative_to(plans).with_suffix("")) for each in plans.rglob("*.toml")]
    assert len(names) > 10
    for name in names:
        assert "runs" in subduct(home, "bench", name, "--dry-run")


def test_a_run_names_the_commit_and_programs_that_were_installed(home):
    (home / "plan.toml").write_text(
        'version = 1\nvariants.v.broker = "none"\n'
        'workloads.w = { kind = "flat_out", payload_bytes = 16, duration = "10ms" }'
    )
    subduct(home, "bench", "plan.toml", "--out", "named")
    (row,) = pq.read_table(home / "named/runs").to_pylist()
    theirs, ours = dict(row["environment"]), provenance.describe()
    if "SUBDUCT_INSTALL" in os.environ:
        assert len(theirs["commit"]) >= 40
    else:
        assert (theirs.get("commit"), theirs["bpf_hash"]) == (ours.get("commit"), ours["bpf_hash"])


@pytest.mark.kernel
@pytest.mark.spark
def test_a_plan_runs_and_is_analysed(home):
    subduct(home, "bench", "smoke", "--out", "results")
    assert "full" in subduct(home, "analyze", "results")
    assert "data:image/svg+xml" in (home / "report.html").read_text()
