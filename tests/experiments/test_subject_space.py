import os

import pytest

from subduct_experiments.subject_space import cases
from subduct_experiments.testbed.link import Link
from subduct_experiments.testbed.topology import back_to_back


@pytest.mark.kernel
def test_every_case_runs_and_the_kernel_serves_its_traffic():
    first, second = sorted(os.sched_getaffinity(0))[:2]
    with back_to_back(Link((second,), (first,))) as testbed:
        figures = [measure() for measure in cases(testbed, 100, 0.3).values()]
    shares = [each["%"] for each in figures if "%" in each]
    assert len(shares) == 6 and min(shares) > 95
    assert all(value > 0 for each in figures for value in each.values())
