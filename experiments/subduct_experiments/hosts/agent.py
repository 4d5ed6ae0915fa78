"""The agent, which runs a server or a group of clients on its host for a bench.

Calls come pickled on standard input, from a user who could run anything on this host anyway.
Answers go back as lines of JSON, so the bench need not trust this host. The agent exits when its
input closes. Benches of other releases start it by this module's name, to learn its version.
"""

import base64
import contextlib
import dataclasses
import json
import operator
import os
import pickle
import select
import signal
import sys
import threading
import time
from collections.abc import Collection
from pathlib import Path
from typing import IO, Any

from subduct import __version__
from subduct.errors import SubductError
from subduct_experiments.drivers import client_version, server_version
from subduct_experiments.hosts.group import ClientGroup
from subduct_experiments.hosts.server import started_server
from subduct_experiments.meters.syscalls import SyscallCounter
from subduct_experiments.plan.hosts import Machine
from subduct_experiments.plan.variant import Variant
from subduct_experiments.system.interrupts import Interrupted, Interrupts
from subduct_experiments.system.provenance import describe_host
from subduct_experiments.system.temp_folder import temp_folder

CHUNK_BYTES = 1 << 20


def _allowed_cpus(wanted: Collection[int] | None) -> tuple[int, ...]:
    """Returns the CPUs that may be used on this host, after checking that the wanted ones are."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, range(os.cpu_count() or 1) if wanted else before)
    allowed = tuple(sorted(os.sched_getaffinity(0)))
    os.sched_setaffinity(0, before)
    if wrong := set(wanted or ()) - set(allowed):
        raise SubductError(f"hosts: CPU {wrong.pop()} is not among {list(allowed)}")
    return allowed


class Agent:
    """A call names one of these methods, or a dotted path such as ``server.prepare``."""

    describe = staticmethod(describe_host)
    allowed_cpus = staticmethod(_allowed_cpus)
    server_version = staticmethod(server_version)
    client_version = staticmethod(client_version)

    def __init__(self, stack: contextlib.ExitStack) -> None:
        self._stack = stack

    def start_server(self, variant: Variant, host: Machine) -> str:
        """Returns the server's CPUs. By default it has the last, and the groups take the first."""
        allowed = _allowed_cpus(host.cpus)
        cpus = (host.cpus or allowed[-1:]) if variant.pinned else allowed
        syscalls = self._stack.enter_context(contextlib.closing(SyscallCounter()))
        temp_root = self._stack.enter_context(temp_folder())
        server = started_server(variant, host, cpus, temp_root, syscalls)
        self.server = self._stack.enter_context(server)
        return ",".join(map(str, cpus))

    def start_group(
        self, cpus: tuple[int, ...] | None, place: int, groups: int, beside_broker: bool
    ) -> str:
        """Starts the group that has this place among the ``groups`` here. Returns its CPU."""
        allowed = _allowed_cpus(cpus)
        free = cpus or (allowed[:-1] if beside_broker else allowed) or allowed
        os.sched_setaffinity(0, [cpu := free[place % len(free)]])
        self.group = ClientGroup(shares_cpu=groups > len(free))
        self._stack.callback(self.group.close)
        return f"{cpu}{' (shared)' * (groups > len(free))}"

    @staticmethod
    def clock() -> tuple[str, int, int]:
        """Returns the monotonic clock's identity and reading, and the wall clock's lead over it."""
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
        offsets = Path("/proc/self/timens_offsets")
        # The thread can be interrupted between two readings, so the closest pair of many counts.
        ahead_ns = max(time.time_ns() - time.monotonic_ns() for _ in range(100))
        identity = boot + (offsets.read_text() if offsets.exists() else "")
        return identity, time.monotonic_ns(), ahead_ns

    def outcome(self) -> dict[str, Any]:
        """Gives only the number of the outcome's files. ``read_rows`` fetches their contents."""
        self._outcome = outcome = self.group.outcome()
        for file in *outcome.seconds, *outcome.samples:
            file.seek(0)
        return vars(outcome) | {"seconds": len(outcome.seconds), "samples": len(outcome.samples)}

    def read_rows(self, name: str) -> str:
        (file,) = getattr(self._outcome, name)
        if not (chunk := file.read(CHUNK_BYTES)):
            file.close()
        return base64.b64encode(chunk).decode()


def _exit_when_input_closes() -> None:
    """Runs in a thread, since in the middle of a run nothing else reads the input."""
    poller = select.poll()
    poller.register(sys.stdin, select.POLLRDHUP)
    poller.poll()
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)


def _answer(agent: Agent, name: str, arguments: tuple[Any, ...]) -> dict[str, Any]:
    try:
        return {"result": operator.attrgetter(name)(agent)(*arguments)}
    except (SubductError, OSError) as error:
        by_generator = getattr(error, "by_generator", False)
        kind = "OSError" if isinstance(error, OSError) else type(error).__name__
        return {"error": str(error), "kind": kind, "by_generator": by_generator}


def serve(answers: IO[str], interrupts: Interrupts) -> None:
    with interrupts.held(), contextlib.ExitStack() as stack, interrupts.held(False):
        agent = Agent(stack)
        print(json.dumps({"agent": __version__}), file=answers, flush=True)
        with contextlib.suppress(EOFError, BrokenPipeError):
            while True:
                answer = _answer(agent, *pickle.load(sys.stdin.buffer))
                print(json.dumps(answer, default=dataclasses.asdict), file=answers, flush=True)


def main() -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # What a library prints must not pass for an answer.
    interrupts = Interrupts()
    with contextlib.suppress(Interrupted):
        threading.Thread(target=_exit_when_input_closes, daemon=True).start()
        serve(answers, interrupts)


if __name__ == "__main__":
    main()
