"""``python -m subduct_experiments.hosts.agent`` does on its host what a bench asks.

Calls come pickled on standard input, from someone who could run anything here anyway. Answers go
back as lines of JSON, so the bench need not trust this host. It ends when its input does.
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
from typing import IO, Any

from subduct import __version__
from subduct.errors import SubductError
from subduct_experiments import machine, pinning
from subduct_experiments.drivers import client_version, server_version
from subduct_experiments.hosts.group import Group
from subduct_experiments.hosts.server import StartedServer
from subduct_experiments.interrupts import Interrupted, Interrupts
from subduct_experiments.meters.syscalls import SyscallCounter
from subduct_experiments.plan import Machine, Variant
from subduct_experiments.scratch import scratch_folder

CHUNK_BYTES = 1 << 20


class Agent:
    describe = staticmethod(machine.describe)
    allowed_cpus = staticmethod(pinning.allowed_cpus)
    server_version = staticmethod(server_version)
    client_version = staticmethod(client_version)

    def __init__(self, stack: contextlib.ExitStack) -> None:
        self._stack = stack

    def start_server(self, variant: Variant, host: Machine) -> str:
        """Returns its CPUs. By default it has the last, and the groups take the first."""
        allowed = pinning.allowed_cpus(host.cpus)
        cpus = (host.cpus or allowed[-1:]) if variant.pinned else allowed
        counter = self._stack.enter_context(contextlib.closing(SyscallCounter()))
        scratch = self._stack.enter_context(scratch_folder())
        self.server = StartedServer(variant, host, cpus, scratch, counter)
        self._stack.callback(self.server.close)
        return ",".join(map(str, cpus))

    def start_group(
        self, cpus: tuple[int, ...] | None, place: int, crowd: int, beside_broker: bool
    ) -> str:
        """For the group at this place among so many on these CPUs. Returns its CPU."""
        allowed = pinning.allowed_cpus(cpus)
        free = cpus or (allowed[:-1] if beside_broker else allowed) or allowed
        os.sched_setaffinity(0, [cpu := free[place % len(free)]])
        self.group = Group(shares_cpu=crowd > len(free))
        self._stack.callback(self.group.close)
        return f"{cpu}{' (shared)' * (crowd > len(free))}"

    def outcome(self) -> dict[str, Any]:
        """Its spools come as their number, and ``spooled`` then reads them."""
        self._outcome = outcome = self.group.outcome()
        for spool in *outcome.seconds, *outcome.samples:
            spool.seek(0)
        return vars(outcome) | {"seconds": len(outcome.seconds), "samples": len(outcome.samples)}

    def spooled(self, name: str) -> str:
        (spool,) = getattr(self._outcome, name)
        if not (chunk := spool.read(CHUNK_BYTES)):
            spool.close()
        return base64.b64encode(chunk).decode()


def _end_with_input() -> None:
    """Also in the middle of a run, when nobody is reading."""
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
        threading.Thread(target=_end_with_input, daemon=True).start()
        serve(answers, interrupts)


if __name__ == "__main__":
    main()
