class Histogram:
    def record(self, value_ns: int, count: int = 1) -> None: ...
    def clear(self) -> None: ...
    def buckets(self) -> list[tuple[int, int]]:
        """The highest value and the count of each bucket that is not empty, in rising order."""

class RowWriter:
    def __init__(self, fd: int) -> None:
        """Each row goes to the file as three int64, in this machine's byte order."""

class Recorder:
    total: Histogram
    corrected: Histogram
    """Corrected for coordinated omission, as by HdrHistogram. Needs ``expected_ns`` to be set."""
    expected_ns: int
    seconds: RowWriter | None
    """Gets rows of the second of delivery, the highest value of a bucket, and its count."""
    samples: RowWriter | None
    """Gets rows of the time from which a delivery is timed, its latency, and its subscriber."""

    def finish(self) -> None:
        """Writes out the rows that are still buffered."""
