"""`subduct analyze`. Heavy imports wait until they are needed: `subduct --help` loads this file."""

import argparse
import io
import logging
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import fields
from importlib import import_module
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


def analyze(argv: list[str]) -> int:
    """Analyse a result store in Spark, print a summary and write report.html."""
    arguments = _parse(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        require_packages(*_PACKAGES)
        with _spark_session(arguments.master) as spark:
            results = _run_job(spark, arguments)
        return exit_status(results, arguments.fail_on_regression)
    except AnalysisError as error:
        print(f"subduct analyze: {printable(str(error))}", file=sys.stderr)
        return 1


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="subduct analyze", description=analyze.__doc__)
    add = parser.add_argument
    add(
        "store", metavar="DIR", type=_path, help="a result store: a path, or a URI that Spark reads"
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
def _spark_session(master: str | None) -> Iterator["SparkSession"]:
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
                spark = session.start_spark(master)
            yield spark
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
    if not any(bench.loads for bench in results.benches):
        raise AnalysisError(
            "every run failed or was skipped; mend the causes listed, and run the plan again"
        )
    if comparison and not any(change.tested for change in comparison.changes):
        # A script must not take "nothing was tested" for "nothing is worse".
        raise AnalysisError(
            "no figure could be tested against the old store, for the reasons given; "
            "run one plan on one machine for both, with two repeats or more"
        )
    return 0


def _progress(step: str) -> None:
    print(f"{step}...", file=sys.stderr, flush=True)
