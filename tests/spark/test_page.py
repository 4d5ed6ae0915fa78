"""The whole output for the shipped sample, and the page in a real browser."""

import csv
import io
import itertools
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from matplotlib.colors import to_rgb

from spark.test_report import bench, case, render_html
from subduct_spark.benchmark import make_store
from subduct_spark.job import Job
from subduct_spark.modes import look
from subduct_spark.read import read_store
from subduct_spark.report.crossovers import crossover_findings
from subduct_spark.report.published import published_tables
from subduct_spark.results import Crossover
from subduct_spark.tidy import table_files

ROOT = Path(__file__).parents[2]
SECTIONS = [
    *("Findings", "Summary", "Latency by percentile", "Latency against offered load"),
    *("Messages per syscall against latency", "Fan-out scaling", "Crossovers", "The ablation"),
    *("Corrected against uncorrected", "Latency over time", "Peers and published figures"),
    "Every workload",
]
# Viénot, Brettel and Mollon's projections of linear RGB, for protanopia and deuteranopia.
DICHROMATS = [
    [[0.11238, 0.88762, 0], [0.11238, 0.88762, 0], [0.00401, -0.00401, 1]],
    [[0.29275, 0.70725, 0], [0.29275, 0.70725, 0], [-0.02234, 0.02234, 1]],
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
    *_, theirs, ours, _ = latency.lines[-1].cells
    assert (theirs, ours) == ("about 1.5 ms", f"{redis.corrected_max_ns / 1e6:.2f} ms")
    assert [line.cells[2] for line in throughput.lines] == ["peer-throughput†"]


@pytest.mark.spark
def test_benchmarks_store_is_sound_and_of_the_size_asked(spark, tmp_path):
    make_store(tmp_path, 3200)
    tables = read_store(spark, tmp_path)
    assert (tables.latency.count(), tables.notices) == (3200, [])


@pytest.mark.browser
def test_labels_stay_text_in_the_browser(page):
    label = "</pre><script>document.title='x'</script><img src=x id=\"a\"> $\\alpha$"
    page.set_content(render_html([bench(case(label), case("b"), label=label)]))
    assert page.locator("script, #a").count() == 0
    assert label in page.locator("tbody th").first.text_content() + page.inner_text("body")
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 2


def test_labels_stay_text_in_a_spreadsheet():
    labels = ["=1+1", "+a", "-l1", "@x", "\t=1", " =1", "\uff1d1", "a;=1", 'é "b"\n']
    table = pa.table({"label": labels, "list": [[each] for each in labels], "n": [-1.5] * 9})
    files = table_files({"t": table}, with_csv=True)
    _, *rows = csv.reader(io.StringIO(files["t.csv"].decode("utf-8-sig"), newline=""))
    safe = [f"'{label}" for label in labels[:7]] + labels[7:]
    assert rows == [[label, label, "-1.5"] for label in safe]
    assert b'"a;=1"' in files["t.csv"]
    assert pq.read_table(io.BytesIO(files["t.parquet"]))["label"].to_pylist() == labels


def test_crossover_is_told_by_its_two_measured_points():
    result = bench(case("a"), case("b"))
    found = Crossover(
        "", "a", "b", "a", "b", "", "", "p50_ns", False, "rate", 3, 1, 90, 1, 1, "b", 1, 30
    )
    (finding,) = crossover_findings(replace(result, crossovers=[found]))
    assert finding.text.startswith("b overtakes a between 1/s and 30/s, in median latency")
    (finding,) = crossover_findings(replace(result, crossovers=[replace(found, leader=None)]))
    assert finding.text == "none shown between 1/s and 90/s."


def as_seen(colour, projection):
    linear = np.array(projection) @ np.array(to_rgb(colour)) ** 2.2
    return linear.clip(0) ** (1 / 2.2)


@pytest.mark.parametrize("projection", DICHROMATS)
def test_modes_can_be_told_apart_without_red_or_green(projection):
    modes = [case(mode, offload=mode) for mode in ("off", "filter", "xdp", "tc", "full")]
    peers = ("redis", "rabbitmq", "activemq", "zeromq", "nng", "nsq", "kafka", "none")
    brokers = [case(name, broker=name, transport="tcp") for name in peers]
    over_tcp = [case(name, broker=name, transport="tcp") for name in ("subduct", "nats-server")]
    for family in ([*modes, *over_tcp, case("relay", broker="relay")], brokers + over_tcp):
        seen = {each.variant: as_seen(look(each).colour, projection) for each in family}
        assert len({look(each).marker for each in family}) == len(family)
        for one, other in itertools.combinations(seen, 2):
            assert np.linalg.norm(seen[one] - seen[other]) > 0.12, (one, other)
