"""Choosing a command."""

import subprocess

import pytest

from harness.daemon import SUBDUCT


@pytest.mark.parametrize(("word", "hint"), [("req", "mean request?"), ("-s", "after the command")])
def test_a_mistaken_command_gets_a_hint(word, hint):
    done = subprocess.run([*SUBDUCT, word, "a"], capture_output=True, text=True)
    assert done.returncode == 2 and hint in done.stderr
