import random

import pytest
from hdrh.histogram import HdrHistogram

from subduct_experiments.generator.recording.latency import Histogram


def test_buckets_are_those_of_hdrhistogram():
    rng = random.Random(1)
    edges = [0] + [2**power + step for power in range(1, 44) for step in (-1, 0, 1)]
    ours, theirs = Histogram(), HdrHistogram(1, 2**44, 3)
    for value in edges + [int(2 ** rng.uniform(0, 43)) for _ in range(20_000)]:
        ours.record(value)
        assert theirs.record_value(value)
    assert ours.buckets() == [
        (each.value_iterated_to, each.count_at_value_iterated_to)
        for each in theirs.get_recorded_iterator()
    ]


def test_no_value_is_silently_out_of_range():
    histogram = Histogram()
    histogram.record(2**63 - 1, 3)
    with pytest.raises(ValueError, match="negative"):
        histogram.record(-1)
    assert histogram.buckets() == [(2**63 - 1, 3)]
