"""Profiles the messages of a trace. `subject_totals` works on a stream of them too."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as f

from subduct_spark.transforms.latency import percentiles

# These are from docs/reference/frame.md, for IPv4 at an MTU of 1,500.
FRAME_BYTES = 1472
MAX_KERNEL_SUBJECT_BYTES = 127
_HEADER_LENGTH_AND_TRAILER_BYTES = 32 + 2 + 34
# A trace does not keep reply subjects. This is the length of a NATS client's inbox.
REPLY_BYTES = 38
_FITS = f"""subject_bytes <= {MAX_KERNEL_SUBJECT_BYTES} AND {FRAME_BYTES} >= (
    {_HEADER_LENGTH_AND_TRAILER_BYTES} + subject_bytes + if(has_reply, {REPLY_BYTES}, 0)
    + header_bytes + payload_bytes
)"""
_COUNTS = {
    "messages": "count(*)",
    "payload_bytes": "sum(payload_bytes)",
    "fitting": f"count_if({_FITS})",
    "with_headers": "count_if(header_bytes > 0)",
    "with_reply": "count_if(has_reply)",
    "late": "count_if(late)",
    "gaps": "count_if(after_gap)",
}
_WINDOWS_NS = (10**6, 10**7, 10**8, 10**9)
_MIN_WINDOWS = 3
_MAX_STEPS = 300
# A subject with fewer messages owes its rank to chance.
_MIN_MESSAGES_FOR_SKEW = 5


def subject_totals(messages: DataFrame) -> DataFrame:
    """A row for each subject. `fitting` counts the messages that the kernel could route."""
    return messages.groupBy("subject").agg(
        *(f.expr(f"{sql} AS {name}") for name, sql in _COUNTS.items()),
        f.expr("min(time_ns) AS first_ns"),
        f.expr("max(time_ns) AS last_ns"),
    )


def trace_totals(subjects: DataFrame) -> DataFrame:
    """One row, from `subject_totals`."""
    return subjects.selectExpr(
        *("count(*) AS subjects", *(f"sum({name}) AS {name}" for name in _COUNTS)),
        *("min(first_ns) AS first_ns", "max(last_ns) - min(first_ns) AS duration_ns"),
    ).selectExpr(
        *("messages", "subjects", "payload_bytes", "first_ns", "duration_ns", "late", "gaps"),
        "try_divide(messages * 1e9, duration_ns) AS mean_per_s",
        "with_headers / messages AS header_share",
        "with_reply / messages AS reply_share",
        "fitting / messages AS frame_share",
    )


def busiest(subjects: DataFrame, totals: DataFrame, tokens: int | None, limit: int) -> DataFrame:
    """The busiest subjects, or with `tokens` the busiest prefixes of that length, as `name`."""
    name = "subject"
    if tokens:
        subjects = subjects.where(f"size(split(subject, '[.]')) > {tokens}")
        name = f"substring_index(subject, '.', {tokens}) || '.>'"
    return (
        subjects.groupBy(f.expr(f"{name} AS name"))
        .agg(
            f.expr("count(*) AS subjects"),
            f.expr("sum(messages) AS messages"),
            f.expr("sum(payload_bytes) / sum(messages) AS mean_payload_bytes"),
            f.expr("sum(fitting) / sum(messages) AS frame_share"),
        )
        .orderBy(f.desc("messages"), "name")
        .limit(limit)
        .crossJoin(f.broadcast(totals.selectExpr("messages AS total")))
        .selectExpr("* EXCEPT (total)", "messages / total AS share")
    )


def popularity(subjects: DataFrame) -> DataFrame:
    """For each number of `messages`, the ranks of the subjects that have so many.

    Such numbers are few, so that millions of inboxes need no sorting.
    """
    so_far = "OVER (ORDER BY messages DESC ROWS UNBOUNDED PRECEDING)"
    return (
        subjects.groupBy("messages")
        .agg(f.expr("count(*) AS subjects"))
        .selectExpr(
            f"sum(subjects) {so_far} - subjects + 1 AS first_rank",
            f"sum(subjects) {so_far} AS last_rank",
            "messages",
            f"sum(subjects * messages) {so_far} AS messages_so_far",
        )
    )


def skew(ranks: DataFrame, totals: DataFrame) -> DataFrame:
    """One row, from `popularity`: Zipf's `skew`, and the fewest subjects that carry 90%.

    The skew is the slope of a least-squares line on logarithmic axes. A subject weighs as much as
    its share of the axis, or the long tail alone would decide.
    """
    points = ranks.crossJoin(f.broadcast(totals.selectExpr("messages AS total"))).selectExpr(
        "if(10 * messages_so_far >= 9 * total, last_rank - (10 * messages_so_far - 9 * total) "
        "DIV (10 * messages), NULL) AS enough",
        f"if(messages >= {_MIN_MESSAGES_FOR_SKEW}, ln((last_rank + 1) / first_rank), 0) AS w",
        *(
            "ln(first_rank * double(last_rank)) / 2 AS x",
            "ln(messages) AS y",
            "last_rank",
            "first_rank",
        ),
    )
    slope = """try_divide(
        sum(w) * sum(w * x * y) - sum(w * x) * sum(w * y),
        sum(w) * sum(w * x * x) - pow(sum(w * x), 2)
    )"""
    is_even = "max(if(w > 0, last_rank, 0)) > 1"
    return points.selectExpr(
        f"CASE WHEN count_if(w > 0) > 1 THEN -{slope} WHEN {is_even} THEN 0 END AS skew",
        "min(if(enough >= first_rank, enough, NULL)) AS subjects_for_90_percent",
    )


def size_counts(messages: DataFrame) -> DataFrame:
    """The `count` of the messages with each `payload_bytes`."""
    return messages.groupBy("payload_bytes").count()


def size_percentiles(counts: DataFrame) -> DataFrame:
    """One row, from `size_counts`."""
    wanted = {"p50_bytes": 50, "p99_bytes": 99, "max_bytes": 100}
    found = percentiles(counts.withColumnRenamed("payload_bytes", "value_ns"), [*wanted.values()])
    return found.selectExpr(
        *(f"max(if(percentile = {p}, value_ns, NULL)) AS {name}" for name, p in wanted.items())
    )


def sizes(counts: DataFrame) -> DataFrame:
    """`size_counts` in powers of two."""
    bound = "if(payload_bytes < 2, payload_bytes, shiftleft(1L, length(bin(payload_bytes - 1))))"
    return (
        counts.groupBy(f.expr(f"{bound} AS up_to_bytes"))
        .agg(f.expr("sum(count) AS messages"))
        .selectExpr("*", "messages / sum(messages) OVER () AS share")
    )


def arrivals(messages: DataFrame, totals: DataFrame) -> DataFrame:
    """The `messages` of each millisecond that has any, from the trace's start."""
    return (
        messages.crossJoin(f.broadcast(totals.select("first_ns", "duration_ns")))
        .groupBy(f.expr("(time_ns - first_ns) DIV 1000000 * 1000000 AS start_ns"), "duration_ns")
        .agg(f.expr("count(*) AS messages"))
    )


def bursts(milliseconds: DataFrame) -> DataFrame:
    """For each `window_ns`, from `arrivals`: the `peak`, and the variance over the mean.

    Windows with no message count. The last, which the trace does not fill, does not.
    """
    mean = "(sum(messages) / windows)"
    return (
        milliseconds.selectExpr("*", f"explode(array{_WINDOWS_NS}) AS window_ns")
        .selectExpr(
            *("bigint(window_ns)", "messages", "start_ns DIV window_ns AS window"),
            "duration_ns DIV window_ns AS windows",
        )
        .where(f"window < windows AND windows >= {_MIN_WINDOWS}")
        .groupBy("window_ns", "windows", "window")
        .agg(f.expr("sum(messages) AS messages"))
        .groupBy("window_ns", "windows")
        .agg(
            f.expr("max(messages) AS peak"),
            f.expr(f"max(messages) / {mean} AS peak_to_mean"),
            f.expr(f"greatest(0, sum(pow(messages, 2)) / sum(messages) - {mean}) AS dispersion"),
        )
    )


def rates(milliseconds: DataFrame, totals: DataFrame) -> DataFrame:
    """The rate in each of a few hundred whole steps of the trace, from `arrivals`."""
    step = f"bigint(pow(10, ceil(log10(greatest(duration_ns / {_MAX_STEPS}, 1e6)))))"
    none = totals.selectExpr(
        f"explode(sequence(0L, duration_ns, {step})) AS start_ns", "duration_ns", "0L AS messages"
    )
    return (
        milliseconds.unionByName(none)
        .selectExpr("*", f"{step} AS step_ns")
        .groupBy(f.expr("start_ns DIV step_ns * step_ns AS start_ns"), "step_ns", "duration_ns")
        .agg(f.expr("sum(messages) AS messages"))
        .where("start_ns + step_ns <= duration_ns")
        .selectExpr("start_ns", "step_ns", "messages", "messages * 1e9 / step_ns AS per_s")
    )
