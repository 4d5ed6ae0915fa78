"""A histogram in the form that is stored, a list of buckets, with its percentiles and sums."""

import collections
import math
from collections.abc import Iterable, Sequence

Buckets = list[tuple[int, int]]
"""The highest value and the count of each bucket that is not empty, in rising order."""


def rank(percent: float, samples: int) -> int:
    """Returns the fewest samples that make up this share, as Java's HdrHistogram counts them.

    The float for 99.9 is a little above 99.9, which rounding up would turn into a whole sample.
    """
    return max(1, math.ceil(math.nextafter(min(percent, 100), 0) * samples / 100))


def percentile(buckets: Buckets, percent: float) -> int | None:
    """Returns None if there are no samples."""
    left = rank(percent, sum(count for _, count in buckets))
    for value, count in buckets:
        if (left := left - count) <= 0:
            return value
    return None


def merge_buckets(histograms: Iterable[Iterable[Sequence[int]]]) -> Buckets:
    counts = collections.Counter[int]()
    for histogram in histograms:
        for value, count in histogram:
            counts[value] += count
    return sorted(counts.items())
