"""Compares this bench's results for other brokers with those that others have published."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from subduct_spark.model import formatting as fmt
from subduct_spark.model import titles
from subduct_spark.model.links import link_caveats
from subduct_spark.model.questions import BUSY, KERNEL, LATENCY, THROUGHPUT, routed_in_kernel
from subduct_spark.model.results import Bench, Case, Load
from subduct_spark.report.tables import NO_COLOUR, Row, Table, case_row

CAVEAT = (
    "The machines differ, and so do the years, versions, clients and links. Compare the order "
    "of magnitude, and the order of the brokers; never divide one column by another."
)
_OTHER_LOAD = "† Not the published load, but the nearest that this bench has."


def _peak(case: Case) -> str:
    return f"{fmt.milliseconds(case.corrected_max_ns)} ms"


def _p997(case: Case) -> str:
    values = [point.value_ns for point in case.corrected_curve if point.percentile == 99.7]
    return f"{fmt.milliseconds(values[0])} ms" if values else fmt.ABSENT


def _rate(case: Case) -> str:
    return f"{fmt.scaled(case.deliveries_per_s)}/s"


def _both_rates(case: Case) -> str:
    if not case.unwindowed:
        return _rate(case)
    return f"{fmt.scaled(case.sender_per_s)}/s, {fmt.scaled(case.receiver_per_s)}/s"


class _Result(NamedTuple):
    broker: str
    what: str
    figure: str
    ours: Callable[[Case], str]
    settings: dict[str, Any]


class _Source(NamedTuple):
    title: str
    conditions: str
    kind: str
    results: list[_Result]


_SMALL = {"payload_bytes": 256, "rate": 3000, "publishers": 1}
_MANY_PUBLISHERS = {"payload_bytes": 1000, "rate": 20_000, "publishers": 25}
_LARGE = {"payload_bytes": 10**6, "rate": 100, "publishers": 1}
_UNWINDOWED = {"payload_bytes": 1000, "messages": 10**6, "fanout": 1, "unwindowed": True}
_GNATSD_NS = {0: 560, 1: 593, 2: 603, 11: 668, 43: 812, 2400: 10_787}
_SOURCES = [
    _Source(
        'Tyler Treat, "Benchmarking Message Queue Latency"',
        "A closed loop for 30 s, with the broker on another host. Ours are corrected, and a "
        "shorter run has fewer chances of a peak",
        "closed_loop",
        [
            _Result("nats-server", "peak, small messages", "about 1.2 ms", _peak, _SMALL),
            _Result("redis", "peak, small messages", "about 1.5 ms", _peak, _SMALL),
            _Result("rabbitmq", "p99.7, small messages", "under 1 ms", _p997, _SMALL),
            _Result("nats-server", "peak, 25 connections", "about 90 ms", _peak, _MANY_PUBLISHERS),
            _Result("redis", "peak, 25 connections", "about 120 ms", _peak, _MANY_PUBLISHERS),
            _Result("nats-server", "peak, 1 MB", "about 214 ms", _peak, _LARGE),
        ],
    ),
    _Source(
        'Tyler Treat, "Dissecting Message Queues"',
        "1M messages of 1 KB, flat out, from one producer to one consumer. Half of its brokers "
        "stayed under 25,000/s",
        "flat_out",
        [
            _Result("zeromq", "sent, received", "over 5M/s, 0.6M/s", _both_rates, _UNWINDOWED),
            _Result(
                "nng", "sent, received (nanomsg)", "about 3M/s, 2M/s", _both_rates, _UNWINDOWED
            ),
        ],
    ),
    _Source(
        "Derek Collison, early benchmarks of gnatsd",
        "On a laptop of 2012. Its nanoseconds for a message are given here as rates",
        "flat_out",
        [
            _Result(
                "nats-server",
                f"publish only, {size:,} B",
                f"{fmt.scaled(1e9 / time_ns)}/s",
                _rate,
                {"payload_bytes": size, "fanout": 0, "publishers": 1},
            )
            for size, time_ns in _GNATSD_NS.items()
        ],
    ),
    _Source(
        'Waldemar Quevedo, "The Zen of High Performance Messaging with NATS"',
        "20 publishers of 1 B, and no subscriber",
        "flat_out",
        [
            _Result(
                "nats-server",
                "publish only",
                "about 10M/s",
                _rate,
                {"payload_bytes": 1, "fanout": 0, "publishers": 20},
            )
        ],
    ),
]


def published_tables(bench: Bench) -> list[Table]:
    """A table for each source that has a figure for a broker and a kind of load of this bench."""
    tables = [_table(source, bench) for source in _SOURCES] + [_bpf_broker(bench)]
    return [
        replace(table, title=titles.with_link(table.title, bench.loads))
        for table in tables
        if table.rows
    ]


def _table(source: _Source, bench: Bench) -> Table:
    loads = [load for load in bench.loads if load.kind == source.kind]
    rows = [row for result in source.results for row in _rows(result, loads, source)]
    notes = [_OTHER_LOAD] if any(row.cells[2].endswith("†") for row in rows) else []
    headings = ["variant", "figure", "load here", "published", "here", "Subduct here"]
    return Table(source.title, source.conditions, headings, rows, 3, notes)


def _rows(result: _Result, loads: list[Load], source: _Source) -> Iterator[Row]:
    def mismatches(load: Load) -> int:
        here = {name: getattr(load, name) for name in result.settings}
        here["publishers"] = load.publishers or 1
        composed = sum(getattr(load, name) is not None for name in titles.TRAFFIC_KEYS)
        return composed + sum(here[name] != value for name, value in result.settings.items())

    having = [load for load in loads if any(case.broker == result.broker for case in load.cases)]
    load = min(having, key=mismatches, default=None)
    # The nearest load is used only if this is the source's only result for the broker.
    alone = sum(other.broker == result.broker for other in source.results) == 1
    if load is None or (mismatches(load) and not (alone and result.broker != "nats-server")):
        return
    names = titles.case_names(load)
    for case in (case for case in load.cases if case.broker == result.broker and not case.features):
        ours = [each for each in load.cases if each.is_default and each.client == case.client]
        where = titles.load_name(load, loads) + ("†" if mismatches(load) else "")
        subduct = result.ours(ours[0]) + titles.marks(ours) if ours else fmt.ABSENT
        cells = [names[case.case_id], result.what, where, result.figure, result.ours(case), subduct]
        yield case_row(case, *cells)


def _bpf_broker(bench: Bench) -> Table:
    rows = []
    for measure, question, what, figure in (
        (LATENCY, KERNEL, "latency, times lower", "2x to 10x"),
        (LATENCY, BUSY, "the same, against busy-polling", fmt.ABSENT),
        (THROUGHPUT, KERNEL, "throughput, times higher", "up to 3x"),
    ):
        # Dropping unwanted messages is another gain than the one that was published.
        pairs = [
            pair
            for pair in question.of_all_loads(bench, measure)
            if routed_in_kernel(pair.case, pair.load) and not pair.load.unwanted
        ]
        if gains := [pair.gain for pair in pairs if pair.gain]:
            shown = sum(pair.outcome == "better" for pair in pairs)
            cells = [what, figure, fmt.ratio_range(gains), f"{shown} of {len(gains)}"]
            rows.append(Row(NO_COLOUR, cells))
    conditions = (
        "TC clones for each UDP subscriber, against its own broker on sockets; from its abstract. "
        "Ours are of the median, for the kernel against sleeping userspace"
    )
    headings = ["figure", "published", "here", "loads that\nshow a gain"]
    return Table("BPF-Broker (eBPF '25)", conditions, headings, rows, notes=link_caveats(bench))
