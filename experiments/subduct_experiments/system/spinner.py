"""Keeps a CPU from idling, with a process that gives way to every other."""

import sys
from pathlib import Path

from subduct_experiments.system.process import BrokerProcess

START_TIMEOUT_S = 30.0
# Even the idle class is owed a small share of a busy CPU, and would take it as a whole tick. So it
# yields, but only every few microseconds, since a yield holds interrupts off.
PROGRAM = """
import os
os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
os.write(1, b"spinning")
while True:
    for _ in range(500):
        pass
    os.sched_yield()
"""


class Spinner(BrokerProcess):
    def __init__(self, cpu: int, folder: Path) -> None:
        super().__init__([sys.executable, "-I", "-S", "-c", PROGRAM], [cpu], folder)

    @property
    def is_running(self) -> bool:
        return self._child.poll() is None

    def wait_until_spinning(self) -> None:
        self.wait_until_ready(b"spinning", START_TIMEOUT_S)
