"""Finds the highest rate that loses nothing and keeps a percentile within a bound."""

import dataclasses
import math
from collections.abc import Callable

from subduct_experiments.errors import Overload, RunError
from subduct_experiments.generator.recording.outcome import Outcome
from subduct_experiments.plan.runs import Run
from subduct_experiments.plan.workload import MAX_RATE
from subduct_experiments.runner.measurement import Measurement, Step
from subduct_experiments.store.buckets import percentile

PRECISION = 1.05
MIN_MESSAGES = 100
MAX_HALVINGS = 8


def search(run: Run, measure: Callable[[Run], Measurement]) -> Measurement:
    """Doubles or halves until it has a rate on each side, and then bisects.

    Returns the measurement at the highest rate that passed. It is generator-bound if the generator
    is what failed at the next.
    """
    workload = run.workload
    rate = start = workload.rate or 1
    min_rate = max(MIN_MESSAGES * run.batch * 10**9 // workload.duration_ns, start >> MAX_HALVINGS)
    steps: list[Step] = []
    best: Measurement | None = None
    passed, failed, blames_generator = 0, 0, False
    while True:
        step, measured, by_generator = _try_rate(run, rate, measure)
        steps.append(step)
        if measured:
            _discard(best)
            best, passed = measured, rate
        else:
            failed, blames_generator = rate, by_generator
        rate = math.isqrt(passed * failed) if passed and failed else 2 * passed or failed // 2
        if rate in (0, passed) or rate > MAX_RATE or 0 < failed <= passed * PRECISION:
            break
        if not passed and rate < min_rate:
            break
    if best is None or not isinstance(best.outcome, Outcome):
        raise RunError(f"no rate from {start:,}/s down to {failed:,}/s passed: {steps[-1].verdict}")
    outcome = dataclasses.replace(best.outcome, generator_bound=blames_generator)
    return dataclasses.replace(best, outcome=outcome, found_rate=passed, steps=steps)


def _try_rate(
    run: Run, rate: int, measure: Callable[[Run], Measurement]
) -> tuple[Step, Measurement | None, bool]:
    """Returns the step, its measurement if it passed, and whether the generator made it fail."""
    bound_ns, percent = run.workload.max_latency_ns or 0, run.workload.percentile or 100
    try:
        measured = measure(run.with_workload(kind="fixed_rate", rate=rate))
    except Overload as error:
        return Step(rate, None, None, str(error)), None, error.by_generator
    outcome = measured.outcome
    assert isinstance(outcome, Outcome)
    latency_ns = percentile(outcome.latency, percent) or 0
    # A backlog that grows can stay within a wide bound for the length of a step.
    taken_ns = outcome.duration_ns - (percentile(outcome.latency, 0) or 0)
    faults = {
        "lost messages": outcome.lost,
        "too slow": latency_ns > bound_ns,
        "fell behind": taken_ns > run.workload.duration_ns * PRECISION,
    }
    verdict = next((fault for fault, occurred in faults.items() if occurred), "passed")
    step = Step(rate, latency_ns, outcome.lost, verdict)
    if verdict == "passed":
        return step, measured, False
    _discard(measured)
    was_late = (percentile(outcome.lag, percent) or 0) > latency_ns / 2
    return step, None, bool(outcome.generator_bound) and was_late


def _discard(measured: Measurement | None) -> None:
    if measured and isinstance(measured.outcome, Outcome):
        measured.outcome.close()
