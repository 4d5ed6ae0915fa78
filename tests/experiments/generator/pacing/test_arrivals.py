import numpy as np
import pytest
from scipy import stats

from subduct_experiments.generator.pacing.arrivals import MAX_RANDOM_BURSTS, arrivals
from subduct_experiments.plan.workload import Workload

SECOND_NS = 10**9


def poisson(rate, **keys):
    return Workload("w", "fixed_rate", rate=rate, arrivals="poisson", **keys)


@pytest.mark.parametrize("seed", range(3))
def test_random_gaps_are_exponential_and_independent(seed):
    due = arrivals(poisson(20_000), 1, SECOND_NS, [seed])
    gaps = np.diff(due.offsets_ns)
    assert (due.total, len(due.offsets_ns), due.period_ns) == (20_000, 20_000, SECOND_NS)
    assert due.offsets_ns[0] == 0 and due.offsets_ns[-1] < SECOND_NS
    assert stats.kstest(gaps, "expon", args=(0, 50_000)).pvalue > 0.01
    assert abs(np.corrcoef(gaps[:-1], gaps[1:])[0, 1]) < 0.03


def test_a_burst_is_of_whole_frames():
    due = arrivals(poisson(1000, burst=3), 4, SECOND_NS, [0])
    assert (due.total, due.together, len(due.offsets_ns)) == (996, 12, 83)


def test_a_long_phase_needs_no_more_memory_and_keeps_its_rate():
    due = arrivals(poisson(10**6), 1, 3600 * SECOND_NS, [0])
    assert (due.total, len(due.offsets_ns)) == (3600 * 10**6, MAX_RANDOM_BURSTS)
    assert due.period_ns == MAX_RANDOM_BURSTS * 1000
