"""When the messages of a phase are due: evenly, at random, in bursts, or as in a trace."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from subduct_experiments.plan.replay import recording_of
from subduct_experiments.plan.workload import Workload

MAX_RANDOM_BURSTS = 1 << 22  # A longer phase goes round the same gaps again.
MAX_UNEVEN_LAG_NS = 1_000_000


@dataclass(frozen=True)
class Arrivals:
    total: int
    """The number of messages."""
    together: int
    """How many are due at each moment."""
    max_lag_ns: int
    """A message that leaves so long after it was due is late."""
    offsets_ns: NDArray[np.int64] | None = None
    """The moments, if they are not evenly spaced. They repeat after ``period_ns``."""
    period_ns: int = 0


def poisson_offsets(count: int, period_ns: int, seed: list[int]) -> NDArray[np.int64]:
    """Draws exponential gaps and scales them to fill the period, so the mean rate is exact."""
    times = np.cumsum(np.random.default_rng(seed).standard_exponential(count))
    return np.asarray(np.concatenate([[0], times[:-1]]) * (period_ns / times[-1]), np.int64)


def arrivals(workload: Workload, batch: int, duration_ns: int, seed: list[int]) -> Arrivals:
    """A message is late once the mean gap has passed, and in uneven traffic after 1 ms at most."""
    rate, together = workload.rate or 1, batch * (workload.burst or 1)
    gap_ns = together * 10**9 // rate
    max_lag_ns = min(gap_ns, MAX_UNEVEN_LAG_NS)
    if workload.trace:
        offsets_ns = (recording_of(workload).trace.times_ns / (workload.speed or 1)).astype(
            np.int64
        )
        total = max(1, int(np.searchsorted(offsets_ns, duration_ns)))
        return Arrivals(total, 1, max_lag_ns, offsets_ns[:total], duration_ns)
    bursts = max(1, rate * duration_ns // 10**9 // together)
    if workload.arrivals != "poisson":
        return Arrivals(bursts * together, together, max_lag_ns if together > batch else gap_ns)
    count = min(bursts, MAX_RANDOM_BURSTS)
    period_ns = count * together * 10**9 // rate
    offsets_ns = poisson_offsets(count, period_ns, seed)
    return Arrivals(bursts * together, together, max_lag_ns, offsets_ns, period_ns)
