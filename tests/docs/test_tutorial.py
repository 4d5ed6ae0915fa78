"""Follows docs/tutorial.md as a reader does: types each `sh` block into one shell, and waits for
the lines of the `text` block that follows it."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from harness.waiting import eventually

TUTORIAL = (Path(__file__).parents[2] / "docs/tutorial.md").read_text()
STEPS = re.findall(r"```sh\n(.*?)```\n(?:\n```text\n(.*?)```)?", TUTORIAL, re.S)
STEP_TIMEOUT_S = 240
# The shell has its own network, and its own /run for the testbed, sockets and temporary files. It
# is the first process of a pid namespace, so all that it started ends with it.
SHELL = [
    *("unshare", "--net", "--mount", "--pid", "--mount-proc", "--kill-child"),
    *("sh", "-c", "mount -t tmpfs -o mode=755 tmpfs /run && ip link set lo up && exec bash -e"),
]


def pattern_of(promised):
    """Finds the lines in their order. Three dots match any text, and a decimal any measurement."""
    lines = []
    for line in promised.splitlines():
        words = [
            r"[\d,.]+" if re.fullmatch(r"\d+\.\d+", word) else re.escape(word)
            for word in line.split()
        ]
        lines.append("^" + " +".join(words).replace(re.escape("..."), ".*") + "$")
    return re.compile(r"[\s\S]*".join(lines), re.M)


def follow(shell, transcript, commands, promised):
    start, finished = len(transcript.read_text()), "(the commands have finished)"
    print(commands, f"echo '{finished}'", sep="", file=shell.stdin, flush=True)

    def shown():
        output = transcript.read_text()[start:]
        assert shell.poll() is None, f"a command failed:\n{commands}"
        return finished in output and pattern_of(promised).search(output)

    eventually(shown, STEP_TIMEOUT_S)


@pytest.mark.root
@pytest.mark.kernel
@pytest.mark.spark
@pytest.mark.timeout(2 * STEP_TIMEOUT_S)
def test_the_commands_print_what_the_tutorial_promises(tmp_path):
    setup, *steps = STEPS
    assert setup == ("make setup\n", "")  # That made the environment in which this test runs.
    assert TUTORIAL.count("```") == 2 + 4 * len(steps), "a block is not run, or promises nothing"
    (tmp_path / ".venv").symlink_to(sys.prefix)
    transcript = tmp_path / "transcript"
    with (
        transcript.open("a") as output,
        subprocess.Popen(
            SHELL,
            cwd=tmp_path,
            env=os.environ | {"TMPDIR": "/run"},
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            text=True,
        ) as shell,
    ):
        try:
            for commands, promised in steps:
                follow(shell, transcript, commands, promised)
        finally:
            shell.kill()
            print(transcript.read_text())
    report = (tmp_path / "results/first-report/report.html").read_text()
    assert '<img alt="Latency by percentile' in report
