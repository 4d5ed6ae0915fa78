"""The figures in a run's line."""

import pytest

from subduct_experiments.runner.progress import cpu_time


@pytest.mark.parametrize(
    ("ns", "text"), [(48.6, "   49 ns"), (1000, "  1.0 us"), (95_500, " 95.5 us")]
)
def test_a_cpu_time_keeps_two_digits_or_more(ns, text):
    assert cpu_time(ns) == text
