"""`subduct import`. Heavy imports wait until they are needed: `subduct --help` loads this file."""

import argparse
import sys
from pathlib import Path

from subduct_spark.errors import AnalysisError
from subduct_spark.model.formatting import printable
from subduct_spark.runtime.prerequisites import require_packages

_UNITS_NS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9}


def import_logs(argv: list[str]) -> int:
    """Add HdrHistogram .hlog files from other tools to a result store."""
    labels = vars(_parser().parse_args(argv))
    store, logs, unit = (labels.pop(name) for name in ("out", "logs", "unit"))
    labels["time_unit_ns"] = _UNITS_NS.get(labels.pop("time_unit", ""))
    try:
        require_packages("pyarrow")
        from subduct_spark.hlog import importer

        lines = importer.import_logs(store, logs, importer.Labels(_UNITS_NS[unit], **labels))
    except AnalysisError as error:
        print(f"subduct import: {printable(str(error))}", file=sys.stderr)
        return 1
    print(*map(printable, lines), sep="\n")
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="subduct import", description=import_logs.__doc__, argument_default=argparse.SUPPRESS
    )
    add = parser.add_argument
    add("logs", metavar="LOG.hlog", nargs="+", type=Path, help="each file and tag becomes a run")
    add("--out", metavar="DIR", type=Path, required=True, help="the store, which may be new")
    add("--unit", choices=_UNITS_NS, required=True, help="of the recorded values; no log says it")
    for flag, help_ in {
        "--variant": "logs of one variant are its repeats (default: each file's name)",
        "--workload": "a tag is added to it (default: imported)",
        "--bench": "only logs of one bench are compared (default: imported)",
        "--machine": "on which the logs were taken; unlike ones are never pooled",
    }.items():
        add(flag, metavar="NAME", type=_name, help=help_)
    add("--rate", metavar="N", type=_positive, help="the offered load, in messages a second")
    add("--fanout", metavar="N", type=_positive, help="samples for each message (default: 1)")
    unclear = parser.add_argument_group("for a log whose times can be read in two ways")
    unclear.add_argument("--second-column", choices=("length", "end"), help="of each interval")
    unclear.add_argument("--time-unit", choices=_UNITS_NS, help="of the first two columns")
    return parser


def _name(text: str) -> str:
    if not text.strip() or not text.isprintable():
        raise argparse.ArgumentTypeError(f"{text!r} is empty, or not printable")
    return text


def _positive(text: str) -> int:
    if not (text.isdecimal() and 0 < int(text) <= 10**12):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 to 10^12")
    return int(text)
