"""A variant's own nats-server."""

import pytest

from harness.daemon import find_nats_server
from subduct_experiments.drivers.nats_server import NatsServerDriver
from subduct_experiments.errors import Missing
from subduct_experiments.lab import Lab
from subduct_experiments.plan.variant import PlannedPath, Variant


def program(folder, text):
    (path := folder / "server").write_text(text)
    path.chmod(0o755)
    return str(path)


def version_of(path):
    variant = Variant("v", "nats-server", "tcp", executable=PlannedPath(path, path))
    return NatsServerDriver.server_version(variant)


@pytest.mark.kernel
@pytest.mark.nats_server
def test_the_named_executable_serves_the_run_and_gives_the_version(tmp_path):
    path = program(
        tmp_path,
        '#!/bin/sh\n[ "$1" = -v ] && echo "nats-server: v0.1.2" && exit\n'
        f'touch "$0.ran"\nexec {find_nats_server()} "$@"\n',
    )
    load = {"kind": "fixed_rate", "payload_bytes": 16, "rate": 1000, "duration": "10ms"}
    with Lab(tmp_path / "out") as lab:
        run = lab.measure({"broker": "nats-server", "executable": path}, load).columns
    assert (run["executable"], run["received"]) == (path, 10)
    assert (tmp_path / "server.ran").exists()
    assert run["environment"]["broker_version"] == "0.1.2"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "is not installed: give variants.v.executable"),
        ("#!/bin/sh\necho hello", "is not a nats-server"),
        ("for another CPU", "cannot run .*: Exec format error"),
    ],
)
def test_an_executable_that_is_no_nats_server_is_missing(tmp_path, text, message):
    with pytest.raises(Missing, match=message):
        version_of(program(tmp_path, text) if text else str(tmp_path / "absent"))
