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

from subduct_experiments.errors import RunError
from subduct_experiments.system import libc

STOP_TIMEOUT_S = 3.0
IDLE_TIMEOUT_S = 0.02
EXIT_GRACE_S = 0.5


def locate(program: str) -> str | None:
    """Finds a program, also in /usr/sbin, where Debian keeps servers but a user's PATH does not."""
    return shutil.which(program, path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"]))


def module_command(module: str, python: str | None = None) -> list[str]:
    """Returns the command that runs a module.

    -P keeps the working folder off the import path. Otherwise another user's files, or a checkout
    that is named ``subduct``, could stand in for the package.
    """
    return [python or sys.executable, "-P", "-m", module]


def wait_or_kill(process: subprocess.Popen[bytes], timeout_s: float) -> None:
    try:
        process.wait(timeout_s)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


class BrokerProcess:
    def __init__(
        self,
        command: Sequence[str],
        cpus: Sequence[int],
        folder: Path,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        parent = os.getpid()
        started = mmap.mmap(-1, 8)  # The child writes the time here just before its exec.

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

    def wait_until_ready(self, message: bytes, timeout_s: float) -> None:
        deadline = time.monotonic() + timeout_s
        while message not in self._log.read_bytes():
            self.check_alive()
            if time.monotonic() > deadline:
                raise RunError(f"the broker was not ready in {timeout_s:g} s")
            time.sleep(0.005)

    def wait_until_done(self, timeout_s: float) -> None:
        """Waits for a process that ends by itself, and raises RunError if it fails."""
        try:
            if self._child.wait(timeout_s):
                self.check_alive()
        except subprocess.TimeoutExpired:
            raise RunError(f"the broker had not finished in {timeout_s:g} s") from None

    def check_alive(self, *, suspected: bool = False) -> None:
        """Raises RunError if the process has ended.

        A dying process closes its sockets before it can be reaped. So one that is ``suspected``,
        because a connection was lost, is given a moment to exit.
        """
        try:
            status = self._child.wait(EXIT_GRACE_S if suspected else 0)
        except subprocess.TimeoutExpired:
            return
        if status < 0:
            raise RunError(f"the broker died: {signal.strsignal(-status)}")
        last_line = self._log.read_text(errors="replace").strip().rpartition("\n")[2]
        raise RunError(f"the broker exited with status {status}: {last_line}")

    def freeze(self) -> None:
        """Stops the process, so that it takes no CPU time from another broker's run."""
        self._child.send_signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self._child.send_signal(signal.SIGCONT)

    def wait_until_idle(self) -> None:
        """Waits briefly for all its threads to sleep. A busy-polling one uses the whole timeout."""
        deadline = time.monotonic() + IDLE_TIMEOUT_S
        while self._running() and time.monotonic() < deadline:
            pass

    def cpu_ns(self) -> int:
        # The id that clock_getcpuclockid would give: the scheduler's sum over all its threads.
        return time.clock_gettime_ns(~self.pid << 3 | 2)

    def settled_cpu_ns(self) -> int:
        """For short spans. The scheduler adds a thread's time only at a tick, or as it sleeps."""
        self.wait_until_idle()
        return self.cpu_ns()

    def resident_bytes(self) -> int:
        # smaps_rollup counts page by page. The figure in `status` comes from counters that lag.
        rollup = Path(f"/proc/{self.pid}/smaps_rollup").read_text()
        if not (found := re.search(r"^Rss: +(\d+) kB", rollup, re.MULTILINE)):
            raise RunError("the broker has no memory to measure")
        return int(found[1]) << 10

    def close(self) -> None:
        self._child.terminate()
        self._child.send_signal(signal.SIGCONT)
        wait_or_kill(self._child, STOP_TIMEOUT_S)

    def _running(self) -> bool:
        for stat in Path(f"/proc/{self.pid}/task").glob("*/stat"):
            with contextlib.suppress(OSError):  # The thread has ended.
                if stat.read_text().rpartition(") ")[2][0] in "RD":
                    return True
        return False
