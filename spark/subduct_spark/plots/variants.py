"""Draws a row for each variant, with its own figures."""

from collections.abc import Iterator, Sequence

from subduct_spark.model import questions, titles
from subduct_spark.model.formatting import printable
from subduct_spark.model.metrics import MAIN_METRICS, METRICS
from subduct_spark.model.modes import mode_style
from subduct_spark.model.questions import is_contrived
from subduct_spark.model.results import Bench, Case, Load
from subduct_spark.plots.drawing import Plot, plot_function
from subduct_spark.plots.panels import Axis, Dot, Dots
from subduct_spark.plots.styles import case_dot, drawn_variants


@plot_function
def peers(bench: Bench) -> Iterator[Plot]:
    """The brokers of each load that has more than Subduct and nats-server, by class of client."""
    for load in bench.loads:
        for client in dict.fromkeys(case.client for case in load.cases if case.role == "peer"):
            if metrics := MAIN_METRICS.get(load.kind):
                yield from _peer_plot(load, client, metrics, bench)


def _peer_plot(load: Load, client: str, metrics: Sequence[str], bench: Bench) -> Iterator[Plot]:
    main = metrics[0]
    found = drawn_variants([load], lambda c: c.client == client and getattr(c, main), marked=True)
    found.sort(key=lambda each: getattr(each[0], main), reverse=not METRICS[main].lower_is_better)
    panels = [
        Dots(Axis(METRICS[metric].title), [case_dot(name, case, metric) for case, name, _ in found])
        for metric in metrics
    ]
    if found:
        name = f"peers {titles.load_name(load, bench.loads)}"
        title = f"Brokers side by side, under {titles.load_title(load)}"
        yield Plot(name, title, panels, titles.link_name([load]), share_y=True)


@plot_function
def bpf_time(bench: Bench) -> Iterator[Plot]:
    """For each workload, its programs' time for each of their runs, and for each delivery."""
    contrived = {load.workload for load in bench.loads if is_contrived(load)}
    workloads = dict.fromkeys(load.workload for load in bench.loads)
    for workload in sorted(workloads, key=lambda name: name in contrived):
        loads = [load for load in bench.loads if load.workload == workload]
        per_run, per_delivery = [], []
        for load in loads:
            names = titles.case_names(load, marked=False)
            for case, program in ((c, each) for c in load.cases for each in c.programs):
                if program.ns_per_run:
                    where = titles.load_name(load, loads).removeprefix(printable(workload))
                    label = f"{names[case.case_id]}{where}: {printable(program.name)}"
                    span = program.least_ns_per_run, program.most_ns_per_run
                    style = mode_style(case)
                    per_run.append(Dot(label, program.ns_per_run, *span, *style))
                    per_delivery.append(Dot(label, program.ns_per_delivery, None, None, *style))
        if per_run:
            panels = [Dots(Axis("ns each time it runs"), per_run)]
            if any(dot.value for dot in per_delivery):
                panels.append(Dots(Axis("ns per delivery"), per_delivery))
            title = f"The BPF programs' run time under {printable(workload)}"
            yield Plot(f"bpf {workload}", title, panels, titles.link_name(loads), share_y=True)


@plot_function
def links(benches: Sequence[Bench]) -> Iterator[Plot]:
    """Takes all the benches of a store. Draws each load that ran on several links."""
    for by_link in questions.across_links(benches):
        first, *others = by_link.values()
        metric, names = MAIN_METRICS[first.kind][0], titles.case_names(first, marked=False)
        dots = [
            case_dot(f"{names[case.case_id]} on {link}", same, metric)
            for case in first.cases
            if any(_same_variant(case, load) for load in others)
            for link, load in by_link.items()
            if (same := _same_variant(case, load))
        ]
        if any(dot.value for dot in dots):
            title, panel = titles.load_title(first), Dots(Axis(METRICS[metric].title), dots)
            name, title = f"links {title}", f"The links side by side, under {title}"
            yield Plot(name, title, [panel], " and ".join(by_link))


def _same_variant(case: Case, load: Load) -> Case | None:
    return next((each for each in load.cases if each.setup_id == case.setup_id), None)
