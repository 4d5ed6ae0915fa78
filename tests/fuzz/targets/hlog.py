"""An HdrHistogram log, as `subduct import` reads it.

An input is a byte of flags, the log, `~~`, and a histogram. The harness compresses and encodes that
in place of each `@`, since few mutations would get past a checksum.
"""

import base64
import struct
import tempfile
import zlib
from pathlib import Path

import pyarrow.parquet as pq

from subduct_spark.errors import AnalysisError
from subduct_spark.hlog.importer import Labels, import_logs

V2 = struct.pack(">Iiiiqqd", 0x1C849313, 4, 0, 3, 1, 2**62, 1.0) + b"\x02\x09\x80\x01"
V1 = struct.pack(">Iiiiqqd", 0x1C849341, 8, 1, 2, 1, 2**62, 1.0) + struct.pack(">II", 0, 7)
V0 = struct.pack(">Iiqqq", 0x1C849328, 1, 1, 1000, 3) + struct.pack(">HH", 1, 2)
HEADERS = [
    b"#[Histogram log format version 1.3]\n",
    b"#[StartTime: 1700000000.5 (seconds since epoch)]\n",
    b"#[BaseTime: 1700000000]\n",
    b'"StartTimestamp","EndTimestamp","Interval_Max","Interval_Compressed_Histogram"\n',
]
TIMES = b"0 1 2.5 -1 100 1700000000 1700000001000 9223372036854775.807 1e99 1e-99".split()
SEEDS = [
    b"\0" + b"".join(HEADERS[:2]) + b"0.0,1.0,9,@\nTag=a,1.0,1.0,9,@\n~~" + V2,
    b"\x01" + HEADERS[3] + b"5,6,9,@\n6,7,9,@\n~~" + V1,
    b"\x08" + b"1700000000000;1700000001000;9;@\r\n~~" + V0,
]
WORDS = [*HEADERS, *TIMES, b"Tag=", b"@", b"9" * 400]
BETWEEN_PHRASES = rb"\n"
DOUBLE = b"\x0c\x72\x12\x4f" + bytes(12)


def generate(random):
    if random.random() < 0.2:
        return random.choice(HEADERS)
    return b"%b%b,%b,9,@\n" % (random.choice([b"", b"Tag=a,"]), *random.choices(TIMES, k=2))


def check(data):
    """Returns the number of runs that were stored."""
    flags, (text, _, histogram) = sum(data[:1]), data[1:].partition(b"~~")
    packed = zlib.compress(histogram)
    encoded = DOUBLE * (flags >> 3 & 1) + struct.pack(">II", 0x1C849314, len(packed)) + packed
    labels = Labels(
        1000,
        second_column=(None, "end", "length", None)[flags & 3],
        time_unit_ns=10**6 if flags & 4 else None,
    )
    with tempfile.TemporaryDirectory() as folder:
        log, store = Path(folder, "a.hlog"), Path(folder, "store")
        log.write_bytes(text.replace(b"@", base64.b64encode(encoded)))
        try:
            import_logs(store, [log], labels)
        except AnalysisError as error:
            refusal = str(error)
        else:
            runs = [pq.ParquetFile(path).read().to_pylist()[0] for path in store.glob("runs/*")]
            assert all(run["duration_ns"] >= 0 and run["received"] >= 0 for run in runs)
            return len(runs)
        assert str(log) in refusal
        assert not list(store.glob("*/*"))
        return 0
