"""Parses a file into logs, and works out what each log's two time columns mean.

hdrh's own reader silently skips a line that it cannot parse, and a log's legend can be wrong. Java
and Python write a start and a length in seconds, and early Java calls the length an end. C calls
it an end too, and writes either. Up to its release 1.1, Go writes a start and an end in
milliseconds, and calls the end a length.
"""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from subduct_spark.errors import AnalysisError
from subduct_spark.hlog.encoding import Histogram, decode

_MIN_DATE_S = 1e9
"""A time before 2001 counts from the start of the log or of the machine, and not from 1970."""

_NUMBER = r"-?\d+(?:\.\d*)?(?:[eE][+-]?\d{1,2})?"
# Java's reader takes spaces between the columns too, and a spreadsheet adds the rest.
_PADDING = ' \t,;"'
_GAP = r'"?(?: *[,;\t] *| +)"?'
_INTERVAL = re.compile(
    rf'(?:Tag=([^,]*?)"? *[,;\t] *"?)?({_NUMBER}){_GAP}({_NUMBER}){_GAP}{_NUMBER}{_GAP}([\w+/=]+)',
    re.ASCII,
)
_HEADER = re.compile(rf"#\[(StartTime|Base[Tt]ime): *({_NUMBER})")
_VERSION = re.compile(r"#\[Histogram log format version (\d+)")
_DECIMAL_COMMAS = re.compile(r"(Tag=[^,]*,)?\d+,\d+\W+\d+,\d+\W+[\d.,]+\W+D?HIST")
_TABLE = re.compile(r"Value\W+Percentile\W+TotalCount|#\[Mean *=|[\d.]+\s+[01]\.\d{6,}\s+\d+\s")

_SECOND_NS = 10**9
_MILLISECOND_NS = 10**6
_MAX_SPAN_S = 365 * 86_400
# An interval of 100 or more is more likely in milliseconds than in seconds.
_LONG_INTERVAL = 100
# Loggers are not exact, so two times count as equal within this share of an interval.
_JITTER = 0.1
# In Java and Python, a histogram that was never given a start has the largest int64 of ms.
_UNSET_START_S = (2**63 - 1) / 1000


class Line(NamedTuple):
    """An interval as it is written. What its two times mean is known only from the whole log."""

    number: int
    tag: str
    start: float
    length_or_end: float
    histogram: Histogram


@dataclass
class Log:
    path: Path
    start_time: float = 0
    base_time: float | None = None
    legend_says_end: bool = False
    lines: list[Line] = field(default_factory=list)

    def date_s(self, time_s: float) -> float | None:
        """The seconds since 1970 at a time of the log, if its header tells."""
        base_s = self.start_time if self.base_time is None else self.base_time
        candidates = time_s, base_s + time_s, self.start_time
        return next((each for each in candidates if each >= _MIN_DATE_S), None)


def read_logs(path: Path) -> list[Log]:
    """Raises AnalysisError, with the file and the line, unless every line makes sense."""
    logs, lines = [Log(path)], _lines(path)
    for number, text in lines:
        try:
            _read_line(logs, number, text)
        except ValueError as error:
            # A tool such as wrk2 prints other text before its table.
            rest = itertools.chain([text], (each for _, each in lines))
            if not logs[0].lines and any(map(_TABLE.match, rest)):
                raise AnalysisError(
                    f"{path} is a percentile table (.hgrm), which has lost its times and most of "
                    "its buckets; import the interval log (.hlog) of that run"
                ) from None
            raise AnalysisError(f"{path}, line {number}: {error}") from error
    if not logs[0].lines:
        raise AnalysisError(f"{path} holds no histogram; name an interval log of HdrHistogram's")
    return [log for log in logs if log.lines]


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            yield from enumerate((line.strip().strip(_PADDING) for line in file), 1)
    except OSError as error:
        raise AnalysisError(f"cannot read {path}: {error.strerror}") from error


def _read_line(logs: list[Log], number: int, text: str) -> None:
    if found := _INTERVAL.fullmatch(text):
        tag, start, length_or_end, encoded = found.groups("")
        logs[-1].lines.append(
            Line(number, tag, float(start), float(length_or_end), decode(encoded))
        )
    elif found := _HEADER.match(text):
        _read_header(logs, found[1], float(found[2]))
    elif (found := _VERSION.match(text)) and int(found[1]) > 1:
        raise ValueError("its format is newer than version 1, which this release reads")
    elif text.startswith("StartTimestamp"):
        logs[-1].legend_says_end = "EndTimestamp" in text
    elif "\0" in text:
        raise ValueError("this is not UTF-8 text; unpack the file, or save it as UTF-8")
    elif _DECIMAL_COMMAS.match(text):
        raise ValueError("its times have decimal commas; write the log with LC_NUMERIC=C")
    elif text and not text.startswith("#"):
        raise ValueError("expected a comment, or [Tag=NAME,]START,LENGTH,MAX,HISTOGRAM")


def _read_header(logs: list[Log], name: str, time: float) -> None:
    log = logs[-1]
    # Where a later run has appended its own log, the times count from somewhere else.
    is_relative = log.lines and log.lines[-1].start < _MIN_DATE_S
    known = log.start_time if name == "StartTime" else log.base_time
    if is_relative and known and known != time:
        logs.append(log := Log(log.path, legend_says_end=log.legend_says_end))
    if name == "StartTime":
        log.start_time = time
    else:
        log.base_time = time


class Interval(NamedTuple):
    start_s: float
    end_s: float
    line: Line


def intervals_of(
    log: Log, second_column: str | None, time_unit_ns: int | None
) -> tuple[float | None, list[Interval]]:
    """The seconds since 1970 at which the log began, if it says, and its intervals.

    `second_column` and `time_unit_ns` are the user's flags. Raises AnalysisError if the log is
    ambiguous without them.
    """
    header = replace(
        log, start_time=_date_s(log.start_time), base_time=log.base_time and _date_s(log.base_time)
    )
    if all(_is_unset(line) or line.start == line.length_or_end == 0 for line in log.lines):
        return header.date_s(0), [Interval(0, 0, line) for line in log.lines]
    if unset := next(filter(_is_unset, log.lines), None):
        raise _error(log, unset, "its histogram was given no start time, though others were")

    has_ends = second_column == "end" if second_column else _has_ends(log)
    unit_ns = time_unit_ns or _time_unit_ns(log, has_ends)
    if has_ends is None:
        has_ends = log.legend_says_end or (_is_from_go(log) and unit_ns == _MILLISECOND_NS)
    per_second = _SECOND_NS / unit_ns
    intervals = [
        Interval(line.start / per_second, _end(line, has_ends) / per_second, line)
        for line in log.lines
    ]
    _check_intervals(log, intervals)

    first_s = min(each.start_s for each in intervals)
    if first_s >= _MIN_DATE_S:
        # Go subtracts the base time's seconds from its milliseconds, which leaves weeks too few.
        is_shifted = has_ends and unit_ns == _MILLISECOND_NS
        return max(first_s, header.base_time or 0) if is_shifted else first_s, intervals
    # C's clock counts from the machine's start, and so has no bearing on the header's date.
    is_monotonic = log.legend_says_end and log.base_time is None
    return header.date_s(0 if is_monotonic else first_s), intervals


def _has_ends(log: Log) -> bool | None:
    """Whether the second column is each interval's end. None if the times allow either."""
    lines = log.lines
    if any(line.length_or_end >= line.start >= _MIN_DATE_S for line in lines):
        return True
    rising = [line.length_or_end > line.start or line.start == 0 for line in lines]
    if _overlap(lines, has_ends=False):
        if 2 * sum(rising) > len(lines) and not _overlap(lines, has_ends=True):
            return True
        is_ambiguous = all(rising)
    else:
        lengths = [line.length_or_end - line.start for line in lines]
        is_steady = any(_neighbours(lines)) and min(lengths) > (1 - _JITTER) * max(lengths)
        is_ambiguous = all(rising) and is_steady
    if is_ambiguous and not log.legend_says_end:
        raise AnalysisError(
            f"{log.path}: the second column may be each interval's length or its end time; "
            "say which with --second-column"
        )
    return None if all(rising) else False


def _time_unit_ns(log: Log, has_ends: bool | None) -> int:
    if (latest := max(line.start for line in log.lines)) >= _MIN_DATE_S:
        return _unit_of_date_ns(latest)
    if has_ends is False or log.legend_says_end:
        return _SECOND_NS
    line = max(log.lines, key=lambda each: each.length_or_end - each.start)
    is_long, is_from_go = line.length_or_end - line.start >= _LONG_INTERVAL, _is_from_go(log)
    if has_ends and is_long and is_from_go:
        return _MILLISECOND_NS
    if (is_long or is_from_go) if has_ends else (is_long and is_from_go):
        times = f"{line.start:.15g} and {line.length_or_end:.15g}"
        raise _error(log, line, f"{times} may be seconds or ms; say which with --time-unit")
    return _SECOND_NS


def _check_intervals(log: Log, intervals: list[Interval]) -> None:
    first = min(intervals, key=lambda each: each.start_s)
    for start_s, end_s, line in intervals:
        if end_s < start_s:
            raise _error(log, line, "the interval ends before it starts")
        if not end_s - first.start_s <= _MAX_SPAN_S:
            raise _error(
                log,
                line,
                f"the interval ends over a year after the start in line {first.line.number}; "
                "one of the two times was never set, or is from another clock",
            )


def _overlap(lines: list[Line], *, has_ends: bool) -> bool:
    return any(
        _end(line, has_ends) - following.start > _JITTER * (following.start - line.start)
        for line, following in _neighbours(lines)
    )


def _neighbours(lines: list[Line]) -> Iterator[tuple[Line, Line]]:
    """Pairs each line with the next line that has the same tag and a later start."""
    by_tag: dict[str, dict[float, Line]] = defaultdict(dict)
    for line in sorted(lines, key=lambda each: each.start):
        by_tag[line.tag][line.start] = line
    for own in by_tag.values():
        yield from itertools.pairwise(own.values())


def _end(line: Line, has_ends: bool) -> float:
    return line.length_or_end if has_ends else line.start + line.length_or_end


def _is_unset(line: Line) -> bool:
    return line.start > _UNSET_START_S / 2 and line.length_or_end < 0


def _is_from_go(log: Log) -> bool:
    return all(line.histogram.is_from_go for line in log.lines)


def _unit_of_date_ns(time: float) -> int:
    """The coarsest unit in which this time since 1970 is before the year 5000."""
    return next((unit for unit in (10**9, 10**6, 10**3) if time * unit < 1e20), 1)


def _date_s(time: float) -> float:
    return time / (_SECOND_NS / _unit_of_date_ns(time))


def _error(log: Log, line: Line, cause: str) -> AnalysisError:
    return AnalysisError(f"{log.path}, line {line.number}: {cause}")
