"""Switches a broker's offload mode in mid-run.

The switch is asked for and timed by ``python -m`` of this module on the broker's CPUs, so that it
needs neither the generator's CPU nor its GIL. That process ends when its input closes.
"""

import json
import os
import select
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from subduct.control import Control
from subduct.errors import SubductError
from subduct_experiments.errors import RunError
from subduct_experiments.system.process import module_command


class TimedSwitch:
    def __init__(self, control: Path, mode: str, at_ns: int, cpus: Sequence[int]) -> None:
        self._at_ns, self._start_ns = at_ns, 0
        self._process = subprocess.Popen(
            [*module_command(__name__), control, mode],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            process_group=0,
        )
        os.sched_setaffinity(self._process.pid, cpus)

    def wait_until_ready(self) -> None:
        self._read_line()

    def start(self) -> None:
        """The first call marks the start of the run."""
        if not self._start_ns:
            assert self._process.stdin
            self._start_ns = time.monotonic_ns()
            self._process.stdin.write(b"%d\n" % (self._start_ns + self._at_ns))

    def times(self) -> tuple[int, int]:
        """Waits for the switch. Returns when it began and ended, from the start of the run."""
        answer = json.loads(self._read_line())
        if "error" in answer:
            raise RunError(f"the switch of mode failed: {answer['error']}")
        return answer["began_ns"] - self._start_ns, answer["ended_ns"] - self._start_ns

    def close(self) -> None:
        with self._process:
            self._process.kill()

    def _read_line(self) -> bytes:
        assert self._process.stdout
        if not (line := self._process.stdout.readline()):
            raise RunError("the process that switches the mode has died")
        return line


def main(path: str, mode: str) -> None:
    control = Control(path)
    print(flush=True)
    if not (due_ns := sys.stdin.readline()):
        return
    if select.select([sys.stdin], [], [], max(0, int(due_ns) - time.monotonic_ns()) / 1e9)[0]:
        return
    try:
        began_ns = time.monotonic_ns()
        control.set_offload(mode)
        print(json.dumps({"began_ns": began_ns, "ended_ns": time.monotonic_ns()}), flush=True)
    except SubductError as error:
        print(json.dumps({"error": str(error)}), flush=True)
    sys.stdin.read()  # To exit now would be work for the broker's CPUs.


if __name__ == "__main__":
    main(*sys.argv[1:])
