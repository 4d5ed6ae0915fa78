"""Each of HdrHistogram's encodings, and damaged ones."""

import base64
import random
import struct
import zlib

import pytest
from hdrh.histogram import HdrHistogram

from spark.logs import as_base64, compressed, v2
from subduct_spark.hlog.encoding import decode


@pytest.mark.parametrize("digits", [1, 2, 3, 4, 5])
@pytest.mark.parametrize("lowest", [1, 1000])
def test_every_encoding_and_precision_gives_hdrhistograms_buckets(digits, lowest):
    rng, theirs = random.Random(digits), HdrHistogram(lowest, 2**20 * lowest, digits)
    values = [0, *(int(2 ** rng.uniform(0, 20) * lowest) for _ in range(200))]
    for value in values:
        theirs.record_value(value, rng.randrange(1, 100))
    right = {theirs.get_highest_equivalent_value(v): theirs.get_count_at_value(v) for v in values}
    assert decode(theirs.encode().decode()).counts == right
    assert decode(as_base64(zlib.decompress(base64.b64decode(theirs.encode())[8:]))).counts == right
    for word in "hiq":
        counts = struct.pack(f">{theirs.counts_len}{word}", *theirs.counts)
        size = struct.calcsize(word) << 4
        v0 = struct.pack(">iqqq", digits, lowest, 2**40, theirs.total_count)
        v1 = struct.pack(">iiiqqd", len(counts), 0, digits, lowest, 2**40, 1)
        for cookie, header in (0x1C849308, v0), (0x1C849301, v1):
            assert decode(as_base64(compressed(cookie | size, header + counts))).counts == right


def test_no_significant_digit_leaves_a_bucket_for_each_power_of_two():
    assert decode(as_base64(v2(b"\x02" * 5, digits=0))).counts == dict.fromkeys((0, 1, 3, 7, 15), 1)


def test_a_count_may_take_all_nine_bytes():
    assert decode(as_base64(v2(b"\x80" * 8 + b"\x80\x02"))).counts == {0: 2**62, 1: 1}


@pytest.mark.parametrize(
    "data",
    [
        pytest.param(v2(b"\x09\x86"), id="half a count"),
        pytest.param(v2(b"\xff" * 8 + b"\x7f\x02"), id="a bucket beyond int64"),
        pytest.param(v2(b"\x02", digits=2**30), id="too many digits"),
        pytest.param(v2(b"\x02")[:-1], id="half a checksum"),
        pytest.param(compressed(0x1C849331, struct.pack(">iiiqqd", 0, 0, 3, 1, 2, 1)), id="word"),
        pytest.param(v2(bytes(65 << 20)), id="more than any histogram holds"),
    ],
)
def test_a_damaged_histogram_is_refused(data):
    with pytest.raises(ValueError, match="damaged"):
        decode(as_base64(data))
