"""The arguments, errors and exit statuses of `subduct analyze` and `subduct import`.

`subduct --help` loads this file, so PySpark and other heavy imports wait until they are needed.
"""

import argparse
import io
import logging
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import fields
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from subduct_spark.errors import AnalysisError
from subduct_spark.model.formatting import printable
from subduct_spark.model.results import Results
from subduct_spark.runtime.prerequisites import require_packages
from subduct_spark.store.schema import REPORT_FIGURES, REPORT_PAGE, REPORT_TABLES

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

REGRESSION_STATUS = 3
_PACKAGES = ("pyspark", "py4j", "pyarrow", "scipy", "matplotlib", "jinja2", "rich")
_UNITS_NS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9}


def analyze(argv: list[str]) -> int:
    """Analyse a result store or a trace in Spark, print a summary and write report.html."""
    arguments = _parse_analyze(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        require_packages(*_PACKAGES)
        with _spark_session(arguments.master, arguments.cache_classes) as spark:
            results = _run_job(spark, arguments)
        return exit_status(results, arguments.fail_on_regression)
    except AnalysisError as error:
        print(f"subduct analyze: {printable(str(error))}", file=sys.stderr)
        return 1


def _parse_analyze(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="subduct analyze", description=analyze.__doc__)
    add = parser.add_argument
    add(
        "store",
        metavar="DIR",
        type=_path,
        help="a result store or a trace: a path, or a URI that Spark reads",
    )
    add("--master", metavar="URL", help="Spark's master (default: local[*])")
    add(
        "--out",
        metavar="REPORT_DIR",
        type=_path,
        default=".",
        help="where to write report.html, its figures and its tables (default: the current folder)",
    )
    add("--csv", action="store_true", help="write the tables as CSV too")
    add("--baseline", metavar="VARIANT", help="also give every variant's ratio to this one")
    add(
        "--cache-classes",
        action="store_true",
        help="take longer this once, so that every later analysis starts sooner",
    )
    add = parser.add_argument_group("comparing two stores").add_argument
    add("--against", metavar="OLD", type=_path, help="name the changes since this store")
    add(
        "--fail-on-regression",
        action="store_true",
        help=f"exit with status {REGRESSION_STATUS} if anything is worse",
    )
    add("--tolerance", metavar="PERCENT", type=_percentage, help="ignore changes up to this size")
    parser.set_defaults(tolerance=0)
    add("--across-machines", action="store_true", help="compare runs of unlike machines too")
    arguments = parser.parse_args(argv)
    for flag in ("fail_on_regression", "tolerance", "across_machines"):
        if getattr(arguments, flag) and not arguments.against:
            parser.error(f"--{flag.replace('_', '-')} needs --against")
    return arguments


def _path(text: str) -> str:
    if not text:
        raise argparse.ArgumentTypeError("the path is empty")
    return text


def _percentage(text: str) -> float:
    number = text.removesuffix("%")
    if not number.replace(".", "", 1).isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a percentage such as 5")
    return float(number) / 100


@contextmanager
def _spark_session(master: str | None, cache_classes: bool) -> Iterator["SparkSession"]:
    from pyspark.sql import SparkSession

    from subduct_spark import session
    from subduct_spark.runtime.signals import exit_on_signal
    from subduct_spark.runtime.spark_errors import SPARK_ERRORS, describe_error

    if running := SparkSession.getActiveSession():
        yield running
        return
    _progress("Starting Spark" + (f" ({printable(master)})" if master else ""))
    # Py4J logs a traceback for each error that it also raises.
    logging.disable()
    with exit_on_signal(session.kill_spark):
        try:
            with ThreadPoolExecutor(1) as pool:
                # The job's imports are slow, so they load while the JVM starts.
                pool.submit(import_module, "subduct_spark.cli.job")
                spark = session.start_spark(master, record_classes=cache_classes)
            yield spark
            if cache_classes:
                _progress("Caching Spark's classes")
                session.stop_and_cache_classes(spark)
        except SPARK_ERRORS as error:
            raise AnalysisError(
                f"Spark failed: {describe_error(error)}; "
                "replace any file that it names, or else check for free memory and disk"
            ) from error
        finally:
            session.stop_spark()
            logging.disable(logging.NOTSET)


def _run_job(spark: "SparkSession", arguments: argparse.Namespace) -> Results:
    from rich.console import Console

    from subduct_spark.cli.job import Job
    from subduct_spark.report.terminal import render_text
    from subduct_spark.runtime.filesystem import HadoopPath

    job = Job(**{field.name: getattr(arguments, field.name) for field in fields(Job)})
    results = job.run(spark, _progress)
    print(render_text(results, Console()))
    print(f"Figures are in {REPORT_FIGURES}/ and tables in {REPORT_TABLES}/, beside the report.")
    print(f"Wrote {printable(str(HadoopPath(spark, job.out) / REPORT_PAGE))}", flush=True)
    return results


def exit_status(results: Results, fail_on_regression: bool) -> int:
    comparison = results.comparison
    if comparison and fail_on_regression and comparison.regressions:
        return REGRESSION_STATUS
    if not results.profile and not any(bench.loads for bench in results.benches):
        raise AnalysisError(
            "every run failed or was skipped; mend the causes listed, and run the plan again"
        )
    if comparison and not any(change.tested for change in comparison.changes):
        # A script must not take "nothing was tested" for "nothing is worse".
        raise AnalysisError(
            "no figure could be tested against the old store, for the reasons given; "
            "run one plan on one machine and link for both, with two repeats or more"
        )
    return 0


def _progress(step: str) -> None:
    print(f"{step}...", file=sys.stderr, flush=True)


def import_logs(argv: list[str]) -> int:
    """Add HdrHistogram .hlog files from other tools to a result store."""
    labels = vars(_import_parser().parse_args(argv))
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


def _import_parser() -> argparse.ArgumentParser:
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
    add("--rate", metavar="N", type=_positive_int, help="the offered load, in messages a second")
    add("--fanout", metavar="N", type=_positive_int, help="samples for each message (default: 1)")
    unclear = parser.add_argument_group("for a log whose times can be read in two ways")
    unclear.add_argument("--second-column", choices=("length", "end"), help="of each interval")
    unclear.add_argument("--time-unit", choices=_UNITS_NS, help="of the first two columns")
    return parser


def _name(text: str) -> str:
    if not text.strip() or not text.isprintable():
        raise argparse.ArgumentTypeError(f"{text!r} is empty, or not printable")
    return text


def _positive_int(text: str) -> int:
    if not (text.isdecimal() and 0 < int(text) <= 10**12):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 to 10^12")
    return int(text)
