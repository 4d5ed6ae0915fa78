"""The bench's connection to an agent, and proxies for the server and the groups that agents run."""

import base64
import contextlib
import functools
import json
import pickle
import shlex
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from typing import IO, Any

from subduct import __version__
from subduct_experiments.errors import Missing, Overload, RunError
from subduct_experiments.generator.pacing.load import PhasedLoad
from subduct_experiments.generator.recording.outcome import Flow, Outcome, merge
from subduct_experiments.meters.costs import Costs, CpuTimes
from subduct_experiments.plan.hosts import Address, Machine
from subduct_experiments.plan.runs import Run
from subduct_experiments.plan.workload import SUBJECT
from subduct_experiments.system.process import module_command, wait_or_kill

# These make ssh never prompt, and notice a dead host. The plan's options come first, and so win.
SSH_OPTIONS = ("-T", "-oBatchMode=yes", "-oConnectTimeout=10", "-oServerAliveInterval=5")
STOP_TIMEOUT_S = 10.0
DRAIN_SLICE_NS = 10_000_000
START_MARGIN_NS = 10_000_000


class AgentConnection:
    """Starts an agent, locally or through ssh, and calls its methods."""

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
        self.send(name, *arguments)
        return self.answer()

    def send(self, name: str, *arguments: object) -> None:
        if not self._is_greeted:
            self._await_greeting()
        with contextlib.suppress(BrokenPipeError):  # Reading the answer gives a better error.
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
        wait_or_kill(self._process, STOP_TIMEOUT_S)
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
        last_line = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
        if self._is_greeted:
            raise RunError(f"lost {self.name}: {last_line or 'its agent ended'}")
        raise RunError(
            f"cannot start an agent on {self.name}: {last_line.rstrip('.')}. It needs a login by "
            "key, and `make setup` there: give `python` if that is at another path"
        )


class RemoteServer:
    """Has the methods of a ``Server``, and calls each on the agent's."""

    def __init__(self, agent: AgentConnection) -> None:
        self._agent = agent

    def __getattr__(self, method: str) -> Callable[..., None]:
        return functools.partial(self._agent.call, f"server.{method}")

    def costs(self) -> Costs:
        costs = self._agent.call("server.costs")
        return Costs(**costs | {"machine": CpuTimes(**costs["machine"])})


class RemoteGroups(PhasedLoad):
    """Several groups, with the methods of one ``ClientGroup``.

    Each runs the whole workload on subjects of its own, so each latency is timed by one clock. With
    ``separate_hosts`` they share one workload instead: the first publishes, and the others listen.
    """

    def __init__(self, agents: Sequence[AgentConnection]) -> None:
        self._agents = agents

    def connect(self, run: Run, address: Address) -> tuple[int, dict[str, str]]:
        self.workload = run.workload
        identities = {identity for identity, _, _ in self._call_all("clock")}
        self._has_one_clock = len(identities) == 1
        self._is_timed = self._has_one_clock or run.workload.synchronized
        answers = [
            agent.call("group.connect", self._run_for_group(run, number), address)
            for number, agent in enumerate(self._agents)
        ]
        subjects, details = [count for count, _ in answers], answers[0][1]
        if not run.workload.separate_hosts:
            return sum(subjects), details
        clock = (
            "shared" if self._has_one_clock else "synchronized" if self._is_timed else "separate"
        )
        return subjects[0], details | {"clock": clock}

    def warm_up(self) -> None:
        if self.workload.warmup_ns:
            self.phase(self.workload.warmup_ns, lambda: None)
        self._call_all("group.start_recording")

    def begin(self, duration_ns: int) -> None:
        self._call_all("group.load.begin", duration_ns, self._is_timed)

    def publish(self, duration_ns: int) -> None:
        for agent, start_ns in zip(self._agents, self._starts(), strict=True):
            agent.send("group.load.publish", duration_ns, start_ns)
        for agent in self._agents:
            agent.answer()

    def drain(self, timeout_ns: int) -> bool | None:
        """Waits in slices, so that no group's wait delays the reading after another's delivery."""
        for _ in range(0, timeout_ns, DRAIN_SLICE_NS):
            came = self._call_all("group.load.drain", DRAIN_SLICE_NS)
            if all(each is None for each in came):
                return None
            if any(came):
                return True
        return False

    def finish(self) -> None:
        self._call_all("group.load.finish")

    def outcome(self) -> Outcome:
        outcomes = []
        for agent, fields in zip(self._agents, self._call_all("outcome"), strict=True):
            for name in "seconds", "samples":
                fields[name] = [_fetch(agent, name)] if fields[name] else []
            fields["flows"] = [Flow(**flow) for flow in fields["flows"]]
            outcomes.append(Outcome(**fields))
        return merge(outcomes)

    def confirm_changes(self) -> float:
        return float(max(self._call_all("group.confirm_changes")))

    def disconnect(self) -> None:
        self._call_all("group.disconnect")

    def _starts(self) -> list[int]:
        """Returns one moment, as each host's own clock has it, or zeros if they need not agree."""
        if not (self.workload.separate_hosts and self._is_timed):
            return [0] * len(self._agents)
        asked_ns, clocks = time.monotonic_ns(), self._call_all("clock")
        _, now_ns, first_ahead_ns = clocks[0]
        start_ns = now_ns + START_MARGIN_NS + 2 * (time.monotonic_ns() - asked_ns)
        if self._has_one_clock:
            return [start_ns] * len(clocks)
        return [start_ns + first_ahead_ns - ahead_ns for _, _, ahead_ns in clocks]

    def _run_for_group(self, run: Run, number: int) -> Run:
        """The first group has all that goes on beside the load."""
        workload = run.workload
        if len(self._agents) == 1:
            return run
        if workload.separate_hosts:
            run = run.with_workload(host=number, hosts=len(self._agents))
        else:
            run = run.with_workload(prefix=SUBJECT[:2] + b"%03d" % number)
        if not number:
            return run
        return run.with_workload(
            is_beside_background=workload.has_background,
            idle_subscriptions=0,
            change_rate=0,
            bystander_rate=None,
            connect_rate=None,
        )

    def _call_all(self, name: str, *arguments: object) -> list[Any]:
        for agent in self._agents:
            agent.send(name, *arguments)
        return [agent.answer() for agent in self._agents]


def _fetch(agent: AgentConnection, name: str) -> IO[bytes]:
    file = tempfile.TemporaryFile()  # noqa: SIM115
    while chunk := agent.call("read_rows", name):
        file.write(base64.b64decode(chunk))
    return file
