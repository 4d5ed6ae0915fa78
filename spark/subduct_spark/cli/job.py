"""The whole of `subduct analyze`, given a Spark session."""

from collections.abc import Callable
from dataclasses import dataclass

import pyarrow as pa
from pyspark.sql import SparkSession

from subduct_spark.errors import AnalysisError
from subduct_spark.model.collect import (
    build_benches,
    build_changes,
    build_profile,
    collect_table,
    collect_tables,
)
from subduct_spark.model.results import Comparison, Results
from subduct_spark.pipeline import analyse, compare
from subduct_spark.read import read_store
from subduct_spark.report import output
from subduct_spark.report.page import render_page
from subduct_spark.runtime.filesystem import HadoopPath
from subduct_spark.store.schema import REPORT_FIGURES, REPORT_TABLES
from subduct_spark.traces import is_trace, profile_trace, read_trace

_Progress = Callable[[str], None]
_Outcome = tuple[Results, dict[str, pa.Table]]


@dataclass(frozen=True)
class Job:
    """Each field is the argument of the same name on the command line."""

    store: str
    out: str = "."
    baseline: str | None = None
    csv: bool = False
    against: str | None = None
    tolerance: float = 0
    across_machines: bool = False

    def run(self, spark: SparkSession, progress: _Progress) -> Results:
        """Writes the report, and returns what it shows."""
        source, out = HadoopPath(spark, self.store), HadoopPath(spark, self.out)
        if is_trace(source):
            results, tables = self._profile(source, out, progress)
        else:
            results, tables = self._analyse(spark, out, progress)
        progress("Drawing the report")
        html, figures = render_page(results)
        files = output.table_files(tables, with_csv=self.csv)
        output.write_outputs(out, html, {REPORT_FIGURES: figures, REPORT_TABLES: files})
        return results

    def _profile(self, trace: HadoopPath, out: HadoopPath, progress: _Progress) -> _Outcome:
        progress("Analysing the trace")
        messages = read_trace(trace.spark, self.store)
        if self.against is not None or self.baseline is not None:
            raise AnalysisError(
                f"{trace} is a trace, which has no variants to compare; "
                "leave out --against and --baseline"
            )
        output.check_writable(out)
        tables = collect_tables(profile_trace(messages))
        return Results([], profile=build_profile(str(trace).rpartition("/")[2], tables)), tables

    def _analyse(self, spark: SparkSession, out: HadoopPath, progress: _Progress) -> _Outcome:
        progress("Analysing the store")
        new = read_store(spark, self.store)
        old = None if self.against is None else read_store(spark, self.against)
        output.check_writable(out)
        analysis = analyse(new, self.baseline)
        tables = collect_tables(analysis)
        notices, comparison = new.notices, None
        if old and self.against:
            progress("Comparing it with the old store")
            changes = compare(analysis, analyse(old), self.tolerance, self.across_machines)
            tables["changes"] = collect_table(changes)
            comparison = Comparison(self.against, self.tolerance, build_changes(tables["changes"]))
            notices = notices + [f"In {self.against}: {notice}" for notice in old.notices]
        return Results(build_benches(tables), notices, comparison), tables
