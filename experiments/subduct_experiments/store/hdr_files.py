"""A run's histograms in HdrHistogram's own two formats, for its plotters and other tools."""

import bisect
import itertools
import math
import operator
from collections.abc import Iterable, Iterator, Sequence

from hdrh.histogram import HdrHistogram

from subduct_experiments.store.buckets import Buckets, rank

TICKS = 5  # Lines for each halving of the distance to 100%.
HIGHEST_NS = 1 << 47  # Over a day, the longest run.


def hgrm(buckets: Buckets) -> Iterator[bytes]:
    """Yields the percentile distribution in microseconds. hdrh would not scale the deviation."""
    cumulative = list(itertools.accumulate(count for _, count in buckets))
    total, highest_us = cumulative[-1], buckets[-1][0] / 1000
    yield b"%12s %14s %10s %14s\n\n" % (b"Value", b"Percentile", b"TotalCount", b"1/(1-Percentile)")
    for halving in range(total.bit_length()):
        for tick in range(TICKS):
            beyond = (100 - 50 * tick / TICKS) / 2**halving  # In percent, it is an exact float.
            at = bisect.bisect_left(cumulative, rank(100 - beyond, total))
            line = buckets[at][0] / 1000, 1 - beyond / 100, cumulative[at], 100 / beyond
            yield b"%12.3f %2.12f %10d %14.2f\n" % line
    yield b"%12.3f %2.12f %10d\n" % (highest_us, 1, total)
    mean_ns = sum(value * count for value, count in buckets) / total
    deviation_ns = math.sqrt(sum((value - mean_ns) ** 2 * n for value, n in buckets) / total)
    yield b"#[Mean    = %12.3f, StdDeviation   = %12.3f]\n" % (mean_ns / 1000, deviation_ns / 1000)
    yield b"#[Max     = %12.3f, Total count    = %12d]\n" % (highest_us, total)


def hlog(seconds: Iterable[Sequence[int]], started_at_ms: int, duration_ns: int) -> Iterator[bytes]:
    """Yields the interval log, from sorted rows of second, value and count.

    The format has its values in nanoseconds, and each interval's maximum in milliseconds.
    """
    yield b"#[Histogram log format version 1.2]\n"
    yield b"#[StartTime: %.3f (seconds since epoch)]\n" % (started_at_ms / 1000)
    yield b"#[BaseTime: %.3f (seconds since epoch)]\n" % (started_at_ms / 1000)
    yield b'"StartTimestamp","Interval_Length","Interval_Max","Interval_Compressed_Histogram"\n'
    for second, rows in itertools.groupby(seconds, operator.itemgetter(0)):
        histogram = HdrHistogram(1, HIGHEST_NS, 3)
        for _, value_ns, count in rows:
            histogram.record_value(value_ns, count)
        length_s = min(1.0, max(0.001, duration_ns / 1e9 - second))
        highest_ms = histogram.get_max_value() / 1e6
        yield b"%.3f,%.3f,%.3f,%b\n" % (second, length_s, highest_ms, histogram.encode())
