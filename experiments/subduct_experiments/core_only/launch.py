"""Gives each run a process of its own, so that a crash of the core fails only that run."""

import contextlib
import pickle
import tempfile
from collections.abc import Sequence
from pathlib import Path

from subduct_experiments.core_only.streams import Totals
from subduct_experiments.generator.outcome import Outcome
from subduct_experiments.measurement import Costs, Measurement
from subduct_experiments.plan import Run
from subduct_experiments.system.process import BrokerProcess, module_command

SET_UP_TIMEOUT_S = 120.0
IO_COUNTERS = ("reads", "writes")


def measure_core(run: Run, cpus: Sequence[int], scratch: Path) -> Measurement:
    with tempfile.TemporaryDirectory(prefix="", dir=scratch) as folder:
        job = Path(folder, "job")
        job.write_bytes(pickle.dumps((run, cpus)))
        command = [*module_command("subduct_experiments.core_only"), str(job)]
        with contextlib.closing(BrokerProcess(command, cpus, Path(folder))) as process:
            process.wait_until_done(SET_UP_TIMEOUT_S + run.load_ns / 1e9)
        totals: Totals = pickle.loads(job.read_bytes())
    outcome = Outcome(
        duration_ns=totals.duration_ns,
        sent=totals.sent,
        received=totals.received,
        lost=totals.sent * run.fanout - totals.received,
    )
    counters = dict(totals.counters)
    for name in IO_COUNTERS:
        counters.pop(name, None)
    costs = Costs(totals.machine, counters=counters, broker_cpu_ns=totals.cpu_ns)
    return Measurement(outcome, costs, totals.environment)
