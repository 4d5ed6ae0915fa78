"""What the findings say where the headline would mislead, and how errors and mixes are worded."""

import html
from dataclasses import replace

import pytest

from spark.reports import bench, case, render_html, text_of
from subduct_spark.model import titles
from subduct_spark.report.conclusions import conclusions


def against_control(kernel_share, **changes):
    full = case("full", role="offload", offload="full", kernel_share=kernel_share)
    result = bench(full, case("off", role="sleeping control"))
    ratios = result.loads[0].ratios
    ratios[0] = replace(ratios[0], **{"verdict": "better"} | changes)
    return result


def test_variant_that_the_kernel_served_in_part_has_a_finding_but_no_headline():
    result = against_control(0.79)
    finding = ("Partly in the kernel, full against off", "in median latency, better (0.250x).")
    assert conclusions(result) == [finding]
    assert ": ".join(finding) in " ".join(text_of(result).split())


def test_load_in_which_every_frame_falls_back_has_a_finding():
    result = against_control(0)
    result.loads[0] = replace(result.loads[0], fallback_share=1.0)
    finding = ("Every frame falls back, full against off", "in median latency, better (0.250x).")
    assert conclusions(result) == [finding]


def test_only_a_bench_without_ratios_is_said_to_have_no_baseline():
    result = against_control(0)
    assert [finding.topic for finding in conclusions(result)] == ["No headline"]
    result.loads[0].ratios.clear()
    assert [finding.topic for finding in conclusions(result)] == ["No comparison"]


@pytest.mark.parametrize(
    ("verdict", "details"), [("better", "(0.200 to 0.300)."), (None, "0.300, generator-bound).")]
)
def test_headline_says_when_the_generator_left_it_unsettled(verdict, details):
    result = against_control(1, generator_bound=True, verdict=verdict)
    assert conclusions(result)[0].text.endswith(details)


def test_compilers_log_keeps_its_lines_and_is_shown_once():
    result = against_control(1)
    log = "cannot compile: tc.h:3: error\n\tint <oops>(\x1b\n\t    ^"
    result.failures[:] = [replace(result.failures[0], repeat=n, error=log) for n in range(2)]
    page = render_html([result])
    assert "<oops>" not in page
    for output in text_of(result), html.unescape(page):
        assert "repeat 1: cannot compile: tc.h:3: error" in output
        assert output.count("error\n        int <oops>(\\x1b\n            ^") == 1


def test_mix_of_sizes_is_put_in_words():
    words = titles.setting("payload_mix", "64:0.8 256:0.19995 1024:5e-05")
    assert words == "80% of 64 B, 20% of 256 B and 0.005% of 1,024 B"
