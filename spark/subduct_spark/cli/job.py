"""The whole of `subduct analyze`, given a Spark session."""

from collections.abc import Callable
from dataclasses import dataclass

from pyspark.sql import SparkSession

from subduct_spark.model.collect import build_benches, build_changes, collect_table, collect_tables
from subduct_spark.model.results import Comparison, Results
from subduct_spark.pipeline import analyse, compare
from subduct_spark.read import read_store
from subduct_spark.report import output
from subduct_spark.report.page import render_page
from subduct_spark.runtime.filesystem import HadoopPath
from subduct_spark.store.schema import REPORT_FIGURES, REPORT_TABLES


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

    def run(self, spark: SparkSession, progress: Callable[[str], None]) -> Results:
        """Writes the report, and returns what it shows."""
        progress("Analysing the store")
        new = read_store(spark, self.store)
        old = None if self.against is None else read_store(spark, self.against)
        out = HadoopPath(spark, self.out)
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
        results = Results(build_benches(tables), notices, comparison)

        progress("Drawing the report")
        html, figures = render_page(results)
        files = output.table_files(tables, with_csv=self.csv)
        output.write_outputs(out, html, {REPORT_FIGURES: figures, REPORT_TABLES: files})
        return results
