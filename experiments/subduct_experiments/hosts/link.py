"""The line to an agent: a process of our own, or one that ssh starts."""

import contextlib
import json
import pickle
import shlex
import subprocess
import tempfile
from typing import Any

from subduct import __version__
from subduct_experiments.errors import Missing, Overload, RunError
from subduct_experiments.plan import Machine
from subduct_experiments.system.process import module_command

# It never asks a question, and notices a dead host. The plan's options come first, and so win.
SSH_OPTIONS = ("-T", "-oBatchMode=yes", "-oConnectTimeout=10", "-oServerAliveInterval=5")
STOP_TIMEOUT_S = 10.0


class Link:
    def __init__(self, machine: Machine) -> None:
        self.name = machine.ssh[-1] if machine.ssh else "this machine"
        command = module_command("subduct_experiments.hosts.agent", machine.python)
        if machine.ssh:
            *options, destination = machine.ssh
            command = ["ssh", *options, *SSH_OPTIONS, "--", destination, shlex.join(command)]
        self._log, self._is_greeted = tempfile.TemporaryFile(), False  # noqa: SIM115
        pipe = subprocess.PIPE
        try:
            self._process = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=self._log, process_group=0
            )
        except FileNotFoundError:
            self._log.close()
            raise RunError("ssh is not installed: run `apt install openssh-client`") from None
        assert self._process.stdin and self._process.stdout
        self._calls, self._answers = self._process.stdin, self._process.stdout

    def call(self, name: str, *arguments: object) -> Any:
        self.ask(name, *arguments)
        return self.answer()

    def ask(self, name: str, *arguments: object) -> None:
        if not self._is_greeted:
            self._await_greeting()
        with contextlib.suppress(BrokenPipeError):  # The answer tells more.
            self._calls.write(pickle.dumps((name, arguments)))
            self._calls.flush()

    def answer(self) -> Any:
        answer = json.loads(self._read_line())
        if "error" not in answer:
            return answer["result"]
        if answer["kind"] == "Overload":
            raise Overload(answer["error"], by_generator=answer["by_generator"])
        if answer["kind"] == "Missing":
            raise Missing(f"on {self.name}, {answer['error']}")
        raise (OSError if answer["kind"] == "OSError" else RunError)(answer["error"])

    def close(self) -> None:
        with contextlib.suppress(BrokenPipeError):
            self._calls.close()
        try:
            self._process.wait(STOP_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        self._answers.close()
        self._log.close()

    def _await_greeting(self) -> None:
        while b'{"agent": ' not in (line := self._read_line()):  # A login script may talk first.
            pass
        theirs = json.loads(line[line.index(b'{"agent": ') :])["agent"]
        if theirs != __version__:
            raise RunError(f"{self.name} has Subduct {theirs}: install {__version__} there")
        self._is_greeted = True

    def _read_line(self) -> bytes:
        if (line := self._answers.readline()).endswith(b"\n"):
            return line
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        self._log.seek(0)
        last_words = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
        if self._is_greeted:
            raise RunError(f"lost {self.name}: {last_words or 'its agent ended'}")
        raise RunError(
            f"cannot start an agent on {self.name}: {last_words.rstrip('.')}. It needs a login by "
            "key, and `make setup` there: give `python` if that is at another path"
        )
