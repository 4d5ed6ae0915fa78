"""The whole output for the shipped sample, and the page in a real browser."""

import csv
import re
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from spark.reports import bench, case, render_html
from subduct_spark import plots
from subduct_spark.cli.job import Job
from subduct_spark.model import titles
from subduct_spark.model.formatting import milliseconds
from subduct_spark.report.published import published_tables

ROOT = Path(__file__).parents[3]
SECTIONS = [
    *("What was compared?", "Where does it pay?", "What does it cost?"),
    *("Do unchanged TCP clients gain?", "Does the link matter?"),
    *("What about the slowest messages?", "How many messages does a syscall serve?"),
    *("How do other brokers compare?", "What does each technique gain?"),
    *("What are all the figures?", "How was it measured?"),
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
@pytest.mark.parametrize("width", [1280, 360])
def test_page_stands_alone_and_fits_its_window(written, page, tmp_path, width):
    alone = tmp_path / "alone.html"
    alone.write_bytes((written[0] / "report.html").read_bytes())
    requests, complaints = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.set_viewport_size({"width": width, "height": 800})
    page.context.set_offline(True)
    page.goto(alone.as_uri())
    assert page.locator("#bench-1 h2").all_inner_texts() == SECTIONS
    first_screen = page.locator(".answer").first
    assert all(word in first_screen.inner_text() for word in ("95% interval", "link nic", "CPU: "))
    if width > 1000:
        box = first_screen.bounding_box()
        assert box["y"] + box["height"] <= 800
    assert "A veth is not a NIC" in page.inner_text("body")

    page.locator("summary", has_text="latency, fan-out 4: 256 B at 3,000/s").last.click()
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
    names = re.findall(r"In report-figures: (\S+)\.svg", (out / "report.html").read_text())
    files = {path.name for path in (out / "report-figures").iterdir()}
    assert names
    assert files - {"index.json"} == {f"{x}.{end}" for x in names for end in ("svg", "pdf", "csv")}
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
def test_no_text_runs_off_its_figure(written):
    for draw in plots.answer, plots.offload_map, plots.side_effects, plots.peers, plots.bpf_time:
        figure = next(draw(written[1].benches[0])).figure
        drawn, page = figure.get_tightbbox(), figure.bbox_inches
        assert page.contains(*drawn.p0) and page.contains(*drawn.p1), draw.__name__


@pytest.mark.spark
def test_sample_is_whole_and_stands_beside_the_published_figures(written):
    _, results = written
    sample, other_link = results.benches
    assert (results.notices, sample.failures, sample.skips) == ([], [], [])
    assert [titles.link_name(each.loads) for each in (sample, other_link)] == ["nic", "veth"]
    assert sample.plan_text == (ROOT / "experiments/plans/sample.toml").read_text()
    latency, throughput, _ = published_tables(sample)
    redis = next(c for load in sample.loads for c in load.cases if c.variant == "python-redis")
    *_, theirs, ours, _ = latency.rows[-1].cells
    assert (theirs, ours) == ("about 1.5 ms", f"{milliseconds(redis.corrected_max_ns)} ms")
    assert [line.cells[2] for line in throughput.rows] == ["peer-throughput†"]


@pytest.mark.browser
def test_labels_stay_text_in_the_browser(page):
    label = "</pre><script>document.title='x'</script><img src=x id=\"a\"> $\\alpha$"
    page.set_content(render_html([bench(case(label), case("b"), label=label)]))
    assert page.locator("script, #a").count() == 0
    assert label in page.locator("tbody th").first.text_content() + page.inner_text("body")
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 2
