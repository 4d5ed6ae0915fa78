"""A broker's process: pinned, frozen between its runs, and unable to outlive the bench."""

import contextlib
import mmap
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from subduct_experiments import libc
from subduct_experiments.errors import RunError

STOP_TIMEOUT_S = 3.0
REST_TIMEOUT_S = 0.02
DYING_S = 0.5


def locate(program: str) -> str | None:
    """Debian keeps servers and network tools in /usr/sbin, which a user's PATH lacks."""
    return shutil.which(program, path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"]))


def module_command(module: str, python: str | None = None) -> list[str]:
    """-P keeps the working folder off the import path, where another user's files, or a checkout
    that is named ``subduct``, would stand in for the package."""
    return [python or sys.executable, "-P", "-m", module]


class BrokerProcess:
    def __init__(
        self,
        command: Sequence[str],
        cpus: Sequence[int],
        folder: Path,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        parent = os.getpid()
        started = mmap.mmap(-1, 8)  # Shared with the child, which knows best when it execs.

        def in_child() -> None:
            libc.die_with_parent()
            if os.getppid() != parent:
                os._exit(1)
            os.sched_setaffinity(0, cpus)
            started[:] = time.monotonic_ns().to_bytes(8, sys.byteorder)

        self._log = folder / "log"
        with started, self._log.open("wb") as log:
            self._child = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={**os.environ, "TMPDIR": str(folder), **(environment or {})},
                process_group=0,  # Ctrl-C is for the bench, which ends things in order.
                preexec_fn=in_child,
            )
            self.started_ns = int.from_bytes(started[:], sys.byteorder)
        self.pid = self._child.pid

    def wait_until_ready(self, words: bytes, timeout_s: float) -> None:
        deadline = time.monotonic() + timeout_s
        while words not in self._log.read_bytes():
            self.check_alive()
            if time.monotonic() > deadline:
                raise RunError(f"the broker was not ready in {timeout_s:g} s")
            time.sleep(0.005)

    def wait_until_done(self, timeout_s: float) -> None:
        """For a process that ends by itself."""
        try:
            if self._child.wait(timeout_s):
                self.check_alive()
        except subprocess.TimeoutExpired:
            raise RunError(f"the broker had not finished in {timeout_s:g} s") from None

    def check_alive(self, *, suspect: bool = False) -> None:
        """A dying process closes its sockets before it can be reaped, so a suspect gets time."""
        try:
            status = self._child.wait(DYING_S if suspect else 0)
        except subprocess.TimeoutExpired:
            return
        if status < 0:
            raise RunError(f"the broker died: {signal.strsignal(-status)}")
        last_words = self._log.read_text(errors="replace").strip().rpartition("\n")[2]
        raise RunError(f"the broker exited with status {status}: {last_words}")

    def freeze(self) -> None:
        """So that it takes nothing from another broker's run."""
        self._child.send_signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self._child.send_signal(signal.SIGCONT)

    def wait_until_at_rest(self) -> None:
        """Lets it finish what was asked of it. One that busy-polls just gets the whole timeout."""
        deadline = time.monotonic() + REST_TIMEOUT_S
        while self._running() and time.monotonic() < deadline:
            pass

    def cpu_ns(self) -> int:
        # The id that clock_getcpuclockid would give: the scheduler's sum over all its threads.
        return time.clock_gettime_ns(~self.pid << 3 | 2)

    def resident_bytes(self) -> int:
        # Counted page by page. The figure in `status` comes from counters that lag.
        rollup = Path(f"/proc/{self.pid}/smaps_rollup").read_text()
        if not (found := re.search(r"^Rss: +(\d+) kB", rollup, re.MULTILINE)):
            raise RunError("the broker has no memory to measure")
        return int(found[1]) << 10

    def close(self) -> None:
        self._child.terminate()
        self._child.send_signal(signal.SIGCONT)
        try:
            self._child.wait(STOP_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            self._child.kill()
            self._child.wait()

    def _running(self) -> bool:
        for stat in Path(f"/proc/{self.pid}/task").glob("*/stat"):
            with contextlib.suppress(OSError):  # The thread has ended.
                if stat.read_text().rpartition(") ")[2][0] in "RD":
                    return True
        return False
