"""The first screen, from made-up results."""

from dataclasses import replace

import pytest

from spark.reports import bench_of, case, kernel, load_of, ratio, render_html, text_of
from subduct_spark.model.metrics import HOST_CPU, SYSCALLS
from subduct_spark.model.results import ExcludedRun
from subduct_spark.report.answer import answer

OFF = case("off", role="sleeping control")
FULL = kernel("full")
TCP = case("tcp", role="tcp", transport="tcp")
RATE = "deliveries_per_s"
FLAT_OUT = {"workload": "flood", "kind": "flat_out", "rate": None}


def latency(*arguments, cases=(OFF, FULL), settings=None, **changes):
    return load_of(cases, [ratio(cases[1], cases[0], *arguments, **changes)], **settings or {})


def said(*loads):
    """By the part of the topic before its verdict."""
    found = answer(bench_of(*loads)).findings
    return {x.topic.partition(":")[0]: " ".join([f"{x.topic}.", *x[1:4]]) for x in found}


def test_each_measure_has_its_size_its_interval_and_its_link():
    quiet = replace(FULL, syscalls=0, messages_per_syscall=None)
    ratios = [ratio(quiet, OFF, 0.5, 0.4, 0.625), ratio(quiet, OFF, 0.25, 0.2, 0.5, HOST_CPU)]
    ratios.append(ratio(quiet, OFF, 1000, 900, 1100, SYSCALLS, baseline_value=2.5))
    flood = latency(0.5, 0.25, 0.8, RATE, settings=FLAT_OUT)
    found = said(load_of([OFF, quiet], ratios), flood)
    assert found["Latency"].startswith(
        "Latency: 2.00x better. The 95% interval is 1.60 to 2.50x better. The kernel has a median "
        "latency of 20.0 µs, and userspace 40.0 µs. Variants full and off, 2 runs, link nic. "
        'Load "w": 256 B, 3,000/s, fan-out 1, 0% lost.'
    )
    assert found["Throughput"].startswith("Throughput: 2.00x worse.")
    assert "interval is 1.25 to 4.00x worse." in found["Throughput"]
    assert "has 10,000 ns of CPU per delivery, and userspace 40,000 ns." in found["CPU"]
    assert found["Messages per syscall"].startswith(
        "Messages per syscall: no syscalls. With the kernel, the broker makes none, so there is no "
        "ratio. Userspace has 2.50 deliveries per syscall."
    )
    assert all("link nic" in text for text in found.values())
    assert answer(bench_of(load_of([OFF, quiet], ratios), flood)).headline == (
        "The kernel beats userspace in latency, CPU and messages per syscall. "
        "The kernel loses to userspace in throughput."
    )


@pytest.mark.parametrize(
    ("interval", "changes", "words"),
    [
        (
            (0.4, 1.25),
            {"more_repeats": 6},
            "is 1.25x worse to 2.50x better. It would take about 6",
        ),
        ((0.4, 1.25), {"more_repeats": 5000}, "over 100 more repeats"),
        ((0.4, 0.6), {"unsettled": "generator"}, "more repeats will not help"),
        ((0.4, 0.6), {"unsettled": "loss"}, "Lost messages have no latency"),
        ((None, None), {"unsettled": "one run"}, "single run, so there is no interval"),
    ],
)
def test_what_is_unsettled_is_called_so_everywhere_and_never_stated(interval, changes, words):
    load = latency(0.5, *interval, **{"verdict": None, "unsettled": "noise"} | changes)
    assert said(load)["Latency"].startswith("Latency: unsettled.")
    assert words in said(load)["Latency"]
    for output in text_of(bench_of(load)), render_html([bench_of(load)]):
        assert "leave latency unsettled" in " ".join(output.split())
        assert "2.00x better" not in output


def test_narrow_interval_around_one_is_settled():
    assert said(latency(1.01, 0.99, 1.03))["Latency"].startswith("Latency: the same within 5%.")


def test_kernel_runs_that_the_generator_bound_are_said_to_be():
    bound = OFF, replace(FULL, generator_bound_runs=2)
    found = said(latency(2, 1.5, 3, RATE, cases=bound, settings=FLAT_OUT))
    assert "The load generator set the pace of full, which may go faster." in found["Throughput"]


def test_generator_bound_runs_that_were_left_out_are_said_to_be():
    load = latency(2, 1.5, 3, RATE, settings=FLAT_OUT)
    result = replace(bench_of(load), bound_runs=[ExcludedRun(load, "full", 0, None)])
    assert "Some runs of full outran the load generator" in answer(result).findings[1].text


@pytest.mark.parametrize(
    ("interval", "headline", "rival"),
    [
        ((0.25, 0.5), "But Subduct over plain TCP has a 3.00x better throughput than", "3.00x"),
        ((0.25, 1.5), "TCP may match or beat the kernel's throughput", "unsettled"),
    ],
)
def test_fastest_variant_is_named_even_when_it_is_not_the_kernel(interval, headline, rival):
    rankings = [ratio(FULL, TCP, 1 / 3, *interval, RATE), ratio(OFF, TCP, 0.1, 0.05, 0.2, RATE)]
    load = latency(
        3, 2, 4, RATE, cases=(OFF, FULL, TCP), settings=FLAT_OUT | {"rankings": rankings}
    )
    told = answer(bench_of(load))
    assert headline in told.headline
    winner = "too close to call among tcp and full" if rival == "unsettled" else "tcp"
    assert told.findings[-1].topic == f"Highest throughput of all: {winner}"
    assert f"Against full, which does best in the kernel, it is {rival}" in told.findings[-1].text


def test_variant_is_picked_by_its_settings_and_not_by_its_luck():
    lucky, idle = kernel("lucky", offload="tc"), kernel("idle", offload="filter", kernel_share=0)
    ratios = [ratio(each, OFF, r, r / 2, r * 1.5) for each, r in ((idle, 0.1), (lucky, 0.2))]
    load = load_of([OFF, idle, lucky, FULL], [*ratios, ratio(FULL, OFF, 0.5, 0.4, 0.6)])
    assert "Variants full and off" in said(load)["Latency"]


def test_load_most_like_an_applications_leads_and_the_others_are_counted():
    loads = [
        latency(0.1, 0.05, 0.2),
        latency(0.25, 0.2, 0.3, settings={"workload": "forced", "fallback_share": 0.01}),
        latency(0.5, 0.4, 0.6, settings={"workload": "feed", "subjects": 5000}),
        latency(0.9, 0.5, 1.5, settings={"workload": "other"}),
    ]
    text = said(*loads)["Latency"]
    assert text.startswith("Latency: 2.00x better.")
    assert text.endswith("Over 4 loads: better in 3 (2.00x to 10.0x), unsettled in 1.")
    assert "in latency (3 of 4 loads)." in answer(bench_of(*loads)).headline
    loads.append(latency(2, 1.5, 3, settings={"workload": "wide", "fanout": 64}))
    assert "In latency, the winner depends on the load." in answer(bench_of(*loads)).headline


def test_unsettled_lead_does_not_hide_what_most_loads_show():
    feed = latency(0.8, 0.5, 1.1, settings={"workload": "feed", "subjects": 5000})
    loads = [feed, *(latency(0.5, 0.4, 0.6, settings={"fanout": n}) for n in (1, 2))]
    assert said(*loads)["Latency"].startswith(
        'Latency: better under 2 of 3 loads, but unsettled under "feed".'
    )


def test_variant_that_the_kernel_served_in_part_says_so():
    partly = OFF, replace(FULL, kernel_share=0.79)
    assert "only 79.0% of full's" in said(latency(0.5, 0.4, 0.6, cases=partly))["Latency"]


def test_missing_measure_says_what_it_takes_and_what_failed():
    load = latency(0.5, 0.4, 0.6)
    failed = ExcludedRun(replace(load, **FLAT_OUT), "full", 0, "it crashed")
    _, throughput, *_ = answer(replace(bench_of(load), failures=[failed])).findings
    assert throughput[:2] == (
        "Throughput: no verdict",
        "The two were not both measured in a flat_out or search workload. Runs of full failed.",
    )


@pytest.mark.parametrize(
    ("cases", "why"),
    [
        ([OFF], "No variant with transport"),
        ([FULL], 'No datagram variant with offload = "off"'),
        ([OFF, kernel("k", io="epoll")], "they differ in io (epoll against None)"),
        ([OFF, kernel("k", offload="filter", kernel_share=0)], "only drops unwanted"),
        ([OFF, kernel("k", offload="xdp", kernel_share=0)], "only to a single subscriber"),
        ([OFF, kernel("k", offload="tc", kernel_share=0)], "above --max-fanout"),
    ],
)
def test_missing_verdict_on_the_kernel_says_why(cases, why):
    ratios = [ratio(each, OFF, 0.5, 0.4, 0.6) for each in cases if each.kernel_share == 0]
    assert why in said(load_of(cases, ratios, fanout=8))["Datagrams in the kernel"]


def test_cost_to_other_traffic_names_the_worst_case():
    idle = case("idle", role="tcp", transport="tcp", offload="tc")
    plain = replace(TCP, is_default=True)
    loads = [
        latency(x, x - 0.1, x + 0.1, cases=(plain, idle), settings={"rate": x}) for x in (1, 2)
    ]
    text = said(latency(0.5, 0.4, 0.6), *loads)["Cost to traffic that is not offloaded"]
    assert "up to 2.00x worse. The worst case is the median latency of TCP clients" in text


def test_cut_through_with_no_control_says_so():
    alone = case("early", role="cut-through", transport="tcp", cut_through=True)
    assert "cut_through = false" in said(load_of([TCP, alone], []))["Cut-through"]


def test_answer_ends_the_terminal_and_begins_the_page():
    result = bench_of(latency(0.5, 0.4, 0.6))
    assert text_of(result).strip().split("\n\n")[-1].startswith("Latency: 2.00x better.")
    html = render_html([result])
    assert max(map(html.index, ("Latency: 2.00x better", "<img"))) < html.index("<h2")


def test_bench_whose_runs_all_failed_has_no_answer():
    assert "Summary" not in text_of(bench_of())
    assert "No run of this bench has figures" in render_html([bench_of()])
