"""The sentences about crossovers."""

from dataclasses import replace

from spark.reports import bench, case
from subduct_spark.model.results import Crossover
from subduct_spark.report.comparisons.crossovers import crossover_findings


def test_crossover_is_reported_with_its_two_measured_points():
    result = bench(case("a"), case("b"))
    found = Crossover("", "a", "b", "a", "p50_ns", "rate", 3, 1, 90, 1, 1, "b", 1, 30)
    (finding,) = crossover_findings(replace(result, crossovers=[found]))
    assert finding.text.startswith("In median latency, b overtakes a between 1/s and 30/s")
    (finding,) = crossover_findings(replace(result, crossovers=[replace(found, leader=None)]))
    assert finding.text.startswith("Between 1/s and 90/s, no variant goes")
