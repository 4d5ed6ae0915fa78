import math
from fractions import Fraction

import pytest

from subduct_experiments.store import hdr_files
from subduct_experiments.store.buckets import percentile


@pytest.mark.parametrize(
    ("percent", "samples", "rank"),
    [
        *((99, 160, 159), (99, 100, 99), (50, 3, 2), (0, 7, 1), (100, 7, 7), (101, 7, 7)),
        # In floats, each of these products comes out just above its whole number.
        *((99.9, 41_000, 40_959), (1.1, 3000, 33)),
    ],
)
def test_a_percentile_rounds_its_rank_up(percent, samples, rank):
    assert percentile([(value, 1) for value in range(1, samples + 1)], percent) == rank


@pytest.mark.parametrize("samples", [1, 10, 160, 1000, 1001])
def test_each_line_of_a_percentile_table_is_the_first_to_reach_its_share(samples):
    text = b"".join(hdr_files.hgrm([(1000 * n, 1) for n in range(1, samples + 1)])).decode()
    rows = [line.split() for line in text.splitlines()[2:-2]]
    assert len(rows) > hdr_files.TICKS
    for value, share, count, *_ in rows:
        assert float(value) == int(count) == max(1, math.ceil(Fraction(share) * samples))
