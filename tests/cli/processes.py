"""Runs the client commands as processes."""

import contextlib
import os
import re
import subprocess
from subprocess import PIPE

from harness.daemon import SUBDUCT


@contextlib.contextmanager
def running(name, *args, stdin=PIPE, subscribes=True, **variables):
    """Gives the process. One that subscribes is given once it says so."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith("NATS_")} | variables
    with subprocess.Popen(
        [*SUBDUCT, name, *args], stdin=stdin, stdout=PIPE, stderr=PIPE, bufsize=0, env=environment
    ) as process:
        try:
            if subscribes and name in ("sub", "reply"):
                assert process.stderr.readline().startswith(b"Subscribing on ")
            yield process
        finally:
            process.kill()


def finish(process, data=None):
    output, errors = process.communicate(data, timeout=60)
    return process.returncode, output, errors


def assert_fails(process, complaint, data=None):
    status, output, errors = finish(process, data)
    assert (status, output) == (1, b"")
    assert re.fullmatch(rf"subduct \w+: .*{complaint}.*\n", errors.decode())
