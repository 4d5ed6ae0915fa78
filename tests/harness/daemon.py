"""A real broker process for the length of a test."""

import contextlib
import functools
import os
import re
import signal
import subprocess
import tempfile
import threading
from pathlib import Path

from harness.waiting import SLOWDOWN
from subduct_experiments.drivers.nats_server import NatsServerDriver
from subduct_experiments.system.process import locate, module_command

SUBDUCT = module_command("subduct")


def find_nats_server():
    return locate("nats-server")


@functools.cache
def has_reference():
    """Whether nats-server is of the series that Subduct answers like, as Debian 12's is."""
    return bool(find_nats_server()) and NatsServerDriver.version().startswith("2.9.")


class Daemon:
    @classmethod
    def subduct(cls, *args, prefix=(), host="127.0.0.1", launcher=SUBDUCT):
        """`prefix` is a command that execs the rest, such as `ip netns exec NAME`."""
        folder = tempfile.TemporaryDirectory(prefix="subduct-test-")
        control = Path(folder.name, "control.sock")
        daemon = cls([*prefix, *launcher, "serve"], host, ["--control", str(control), *args])
        daemon.folder, daemon.control = folder, control
        return daemon

    @classmethod
    def nats_server(cls, *args):
        return cls([find_nats_server()], "127.0.0.1", args)

    def __init__(self, command, host, args):
        self.host, self.log, self.folder, self.is_doomed = host, "", None, False
        self._changed, self._has_ended = threading.Condition(), False
        self.process = subprocess.Popen(
            [*command, "-a", host, "-p", "-1", *args], stderr=subprocess.PIPE, text=True
        )
        self._reader = threading.Thread(target=self._read_log, daemon=True)
        self._reader.start()

    def _read_log(self):
        for line in self.process.stderr:
            with self._changed:
                self.log += line
                self._changed.notify_all()
        with self._changed:
            self._has_ended = True
            self._changed.notify_all()

    def wait_for_log(self, pattern, timeout=90, since=0):
        with self._changed:
            self._changed.wait_for(
                lambda: self._has_ended or re.search(pattern, self.log[since:]), timeout * SLOWDOWN
            )
            found = re.search(pattern, self.log[since:])
        assert found, f"no {pattern!r} in the log:\n{self.log}"
        return found

    @property
    def url(self):
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"nats://{host}:{self.port}"

    @contextlib.contextmanager
    def frozen(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def stop(self):
        """Ends the process as an operator would, and returns its exit status."""
        self.process.send_signal(signal.SIGCONT)
        self.process.terminate()
        try:
            return self.process.wait(10 * SLOWDOWN)
        finally:
            self.process.kill()
            self._reader.join()

    def __enter__(self):
        try:
            self.wait_for_log("Server is ready")
            self.port = int(self.wait_for_log(r"client connections on \S+:(\d+)")[1])
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        crashed = self.stop() in (-signal.SIGSEGV, -signal.SIGABRT, 70)
        self.process.stderr.close()
        if self.folder:
            self.folder.cleanup()
        assert self.is_doomed or not (crashed or "Traceback" in self.log), self.log
