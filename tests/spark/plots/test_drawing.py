"""What all figures share."""

import csv
import io
import json
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from matplotlib.figure import Figure

from spark.reports import bench, bench_of, case, load_of, ratio
from subduct_spark import plots
from subduct_spark.model.results import Second
from subduct_spark.report.figures import figure_files


def test_colour_follows_the_mode_in_every_plot():
    def colours(draw, *cases):
        (plot,) = draw(bench(*cases))
        return [line.get_color() for line in plot.figure.legends[0].legend_handles[:2]]

    off, tc = colours(plots.latency_by_percentile, case("a"), case("b", offload="tc"))
    others = case("a", offload="tc"), case("c", busy_poll=True)
    assert off != tc
    assert colours(plots.syscalls_against_speed, *others) == [off, tc]


def test_saved_figure_has_no_title_and_its_data_and_title_lie_beside_it():
    (plot,) = plots.latency_by_percentile(bench(case("=a"), label="my load"))
    files = figure_files({"curve": plot})
    assert "my load" not in "".join(ElementTree.fromstring(files["curve.svg"]).itertext())
    index = json.loads(files["index.json"])
    assert (index["version"], index["figures"]["curve"]["link"]) == (1, "nic")
    assert index["figures"]["curve"]["title"].startswith("Latency by percentile, under my load")
    rows = list(csv.DictReader(io.StringIO(files["curve.csv"].decode("utf-8-sig"))))
    assert [(row["series"], row["x"], row["value"], row["note"]) for row in rows] == [
        ("'=a", "50", "51.23", ""),
        ("'=a", "50", "51.23", "too few samples"),
        ("'=a", "99", "1234.0", "too few samples"),
    ]


def test_figures_are_the_same_from_several_processes():
    (plot,) = plots.ablation(ablated())
    files = figure_files({str(number): replace(plot) for number in range(8)})
    assert {files[f"{number}.pdf"] for number in range(8)} == {plot.encode("pdf")}


@pytest.mark.parametrize("name", ["plain µs", "Жук"])
def test_pdf_embeds_a_truetype_font_with_each_letter(name):
    (plot,) = plots.latency_by_percentile(bench(case(name)))
    pdf = plot.encode("pdf")
    assert (b"/FontFile2" in pdf, b"/Type3" in pdf, b"LastResort" in pdf) == (True, False, False)


def ablated():
    usual, other = case("usual", is_default=True), case("other")
    return bench_of(load_of([usual, other], [ratio(other, usual, 2, 1.5, 3)]))


def test_function_draws_the_chosen_plot_on_the_users_axes_and_touches_no_other():
    loads = [load_of([case(name)], [], workload=name) for name in ("first", "second")]
    ours, theirs = Figure().subplots(ncols=2)
    plots.latency_by_percentile(bench_of(*loads), ax=ours, which="second")
    assert [text.get_text() for text in ours.get_legend().texts] == ["second", "too few samples"]
    assert (list(ours.lines[0].get_ydata()), ours.get_title()) == ([51.23], "")
    assert (len(theirs.lines), ours.figure.axes) == (0, [ours, theirs])


def test_plot_that_is_not_there_is_an_error_and_no_empty_axes():
    with pytest.raises(
        ValueError, match=r"no plot 3 of these results; it has The ablation, under w"
    ):
        plots.ablation(ablated(), ax=Figure().subplots(), which=3)


def test_panels_on_one_scale_show_all_their_points():
    timeline = [Second(second, 100, 50_000, 9_000_000) for second in range(3)]
    (plot,) = plots.latency_over_time(bench(case("a", timeline=timeline)))
    for axes in plot.figure.axes:
        low, high = axes.get_ylim()
        assert low < 50 < 9000 < high
