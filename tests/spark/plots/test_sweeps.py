"""Any numeric key is an axis, and any two make a map."""

import itertools
from dataclasses import replace

import pytest

from spark.reports import bench_of, case, kernel, load_of, ratio
from subduct_spark import plots
from subduct_spark.store.schema import VARIANT_AXES, WORKLOAD_AXES

OFF, FULL = case("off", role="sleeping control"), kernel("full")


def points(plot):
    return [(row["x"], row["value"]) for row in plot.data if row["value_name"].startswith("Median")]


@pytest.mark.parametrize("key", WORKLOAD_AXES)
def test_each_numeric_key_of_a_workload_has_a_plot(key):
    loads = [load_of([replace(OFF, p50_ns=1000 + at)], [], **{key: at}) for at in (0, 2000, 1000)]
    (plot,) = plots.sweep(bench_of(*loads))
    assert points(plot) == [(0, 1), (1000, 2), (2000, 3)]


@pytest.mark.parametrize("key", VARIANT_AXES)
def test_variants_that_differ_in_a_number_are_one_line(key):
    cases = [case(f"off-{at}", p50_ns=1000 * at, **{key: at}) for at in (1, 2)]
    (plot,) = plots.sweep(bench_of(load_of(cases, [])))
    assert (points(plot), len(plot.legend)) == ([(1, 1), (2, 2)], 1)


@pytest.mark.parametrize(
    ("key", "followers", "kind"),
    [("speed", ["rate"], "replay"), ("mesh", ["publishers", "subjects"], "fixed_rate")],
)
def test_key_that_the_laboratory_derives_does_not_split_a_sweep(key, followers, kind):
    loads = [load_of([OFF], [], kind=kind, **dict.fromkeys([key, *followers], at)) for at in (2, 4)]
    (plot,) = plots.sweep(bench_of(*loads))
    assert plot.title.startswith(f"By {key}")


def test_unknown_key_is_refused_with_the_known_ones():
    with pytest.raises(ValueError, match=r"fan_out is no numeric key .* fanout"):
        list(plots.sweep(bench_of(), "fan_out"))


def test_map_has_each_gain_and_marks_what_is_unsettled():
    ratios = [(0.25, 0.2, 0.3), (0.5, 0.2, 1.3), (2, 1.5, 3)]
    places = itertools.product((64, 1024), (0, 1.0))
    loads = [
        # Where every frame falls back, the same variant still has its cell.
        load_of([OFF, own], [ratio(own, OFF, *values)], payload_bytes=size, fallback_share=share)
        for (size, share), values in zip(places, ratios, strict=False)
        for own in [replace(FULL, kernel_share=1 - share)]
    ]
    (plot,) = plots.offload_map(bench_of(*loads))
    (axes,) = plot.figure.axes
    cells = {text.get_position(): text.get_text() for text in axes.texts}
    assert cells == {(0, 0): "4.00x", (0, 1): "2.00x?", (1, 0): "0.500x"}
    better, unsettled, worse = axes.patches
    assert [bool(cell.get_hatch()) for cell in (better, unsettled, worse)] == [False, True, False]
    assert better.get_facecolor()[2] > better.get_facecolor()[0]
    assert worse.get_facecolor()[2] < worse.get_facecolor()[0]
    assert [row["note"] for row in plot.data] == ["better", "unsettled", "worse"]
    (turned,) = plots.offload_map(bench_of(*loads), "fallback_share", "payload_bytes")
    assert [label.get_text() for label in turned.figure.axes[0].get_xticklabels()] == ["0%", "100%"]


def test_map_along_a_variants_key_prefers_the_baseline_with_the_same_value():
    ours = [kernel(f"full-{n}", workers=n) for n in (2, 4)]
    theirs = [case(f"off-{n}", role="sleeping control", workers=n) for n in (1, 2)]
    ratios = [ratio(a, b, 0.5 / b.workers, 0.1, 0.9) for a in ours for b in theirs]
    loads = [load_of(ours + theirs, ratios, fanout=fanout) for fanout in (1, 8)]
    (plot,) = plots.offload_map(bench_of(*loads))
    assert {row["series"]: row["value"] for row in plot.data} == {
        "Workers = 2": 4,
        "Workers = 4": 2,
    }
