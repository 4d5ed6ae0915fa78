"""The whole output for the shipped sample, and the page in a real browser."""

import csv
import re
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from spark.reports import bench, case, render_html
from subduct_spark.cli.job import Job
from subduct_spark.report.published import published_tables

ROOT = Path(__file__).parents[3]
SECTIONS = [
    *("Findings", "Summary", "Latency by percentile", "Latency against offered load"),
    *("Messages per syscall against latency", "Fan-out scaling", "Crossovers", "The ablation"),
    *("Corrected against uncorrected", "Latency over time", "Peers and published figures"),
    "Every workload",
]


@pytest.fixture(scope="module")
def written(spark, tmp_path_factory):
    out = tmp_path_factory.mktemp("page") / "é 12:00 [1]"
    (out / "report-figures").mkdir(parents=True)
    (out / "report-figures/stale.svg").touch()
    (out / "mine.txt").touch()
    return out, Job(str(ROOT / "spark/sample"), str(out), csv=True).run(spark, progress=print)


@pytest.mark.spark
@pytest.mark.browser
@pytest.mark.parametrize("width", [1200, 360])
def test_page_stands_alone_and_fits_its_window(written, page, tmp_path, width):
    alone = tmp_path / "alone.html"
    alone.write_bytes((written[0] / "report.html").read_bytes())
    requests, complaints = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.set_viewport_size({"width": width, "height": 800})
    page.context.set_offline(True)
    page.goto(alone.as_uri())
    assert page.locator("h3").all_inner_texts()[: len(SECTIONS)] == SECTIONS
    findings = page.locator(".findings").inner_text()
    assert all(
        words in findings for words in ("Kernel against", "no difference shown", "none shown")
    )
    assert "A veth is not a NIC" in page.inner_text("body")

    page.locator("summary", has_text="load, fan-out 1: 256 B at 1,000/s").last.click()
    assert page.locator("details[open] table").first.is_visible()
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    drawn = page.evaluate("[...document.images].map(image => image.naturalWidth > 0)")
    assert drawn == [True] * len(list(written[0].glob("report-figures/*.svg")))
    assert page.evaluate("[...document.links].every(link => document.querySelector(link.hash))")
    assert ([url for url in requests if not url.startswith("data:")], complaints) == (
        [alone.as_uri()],
        [],
    )


@pytest.mark.spark
def test_each_figure_is_a_file_for_papers_and_only_our_own_are_replaced(written):
    out, _ = written
    names = re.findall(r"<figcaption>(\S+)\.svg", (out / "report.html").read_text())
    files = {path.name for path in (out / "report-figures").iterdir()}
    assert files == {f"{name}.{ending}" for name in names for ending in ("svg", "pdf")}
    assert all(path.read_bytes().startswith(b"%PDF") for path in out.glob("*/*.pdf"))
    assert sorted(path.name for path in out.iterdir()) == [
        *("mine.txt", "report-figures", "report-tables", "report.html")
    ]


@pytest.mark.spark
def test_tidy_tables_are_documented_and_reach_six_nines(written):
    folder, document = written[0] / "report-tables", (ROOT / "docs/reference/report.md").read_text()
    for path in folder.glob("*.parquet"):
        table = pq.read_table(path)
        with path.with_suffix(".csv").open(encoding="utf-8-sig", newline="") as file:
            heading, *rows = csv.reader(file)
        assert (heading, len(rows)) == (table.column_names, table.num_rows)
        assert f"`{path.stem}`" in document
    assert 99.9999 in pq.read_table(folder / "percentiles.parquet")["percentile"].to_pylist()


@pytest.mark.spark
def test_sample_is_whole_and_stands_beside_the_published_figures(written):
    _, results = written
    (sample,) = results.benches
    assert (results.notices, sample.failures, sample.skips) == ([], [], [])
    # It was stored before runs named their code, and is still one bench.
    assert "bpf_hash" not in {setting.key for setting in sample.environment}
    assert (
        sum(case.runs for load in sample.loads for case in load.cases) + len(sample.bound_runs)
        == 216
    )
    latency, throughput, _ = published_tables(sample)
    redis = next(c for load in sample.loads for c in load.cases if c.variant == "python-redis")
    *_, theirs, ours, _ = latency.rows[-1].cells
    assert (theirs, ours) == ("about 1.5 ms", f"{redis.corrected_max_ns / 1e6:.2f} ms")
    assert [line.cells[2] for line in throughput.rows] == ["peer-throughput†"]


@pytest.mark.browser
def test_labels_stay_text_in_the_browser(page):
    label = "</pre><script>document.title='x'</script><img src=x id=\"a\"> $\\alpha$"
    page.set_content(render_html([bench(case(label), case("b"), label=label)]))
    assert page.locator("script, #a").count() == 0
    assert label in page.locator("tbody th").first.text_content() + page.inner_text("body")
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 2
