"""A load's tables of CPU time, BPF programs, flows beside the load, and switches of mode."""

from dataclasses import replace

from subduct_spark.model import formatting as fmt
from subduct_spark.model import titles
from subduct_spark.model.metrics import FLOW_NAMES
from subduct_spark.model.results import Case, Load
from subduct_spark.report.tables import Columns, Table, case_row, case_table

_SECONDS_AROUND = 3
_HOST_CPU = (
    "The broker's CPUs: all their busy time, with the kernel's receive work, BPF and any flow "
    "beside the load. A broker that busy-polls is charged its whole core."
)
_FLOW_BOUND = "* In at least one run the generator sent this flow late, which its latency includes."


def detail_tables(load: Load) -> list[Table]:
    """Only those for which the load has figures."""
    found = [_cpu_table(load), _program_table(load)]
    found += [_flow_table(load, flow) for flow in FLOW_NAMES]
    switches = [_switch_table(load, case) for case in load.cases if case.switch_to]
    return [table for table in found if table.rows and len(table.headings) > 1] + switches


def _cpu_table(load: Load) -> Table:
    each = load.unit
    columns: Columns = {
        f"broker's CPUs\nper {each}": lambda c: fmt.scaled(c.broker_host_cpu_ns_per_delivery),
        f"BPF\nper {each}": lambda c: fmt.scaled(c.bpf_ns_per_delivery),
    }
    if load.unwanted:
        columns |= {
            "broker's CPUs\nper message sent": lambda c: fmt.scaled(c.broker_host_cpu_ns_per_sent),
            "its process\nper message sent": lambda c: fmt.scaled(c.broker_cpu_ns_per_sent),
        }
    table = case_table("CPU time in ns", "", load, columns)
    charged = any(case.broker_host_cpu_ns_per_delivery is not None for case in load.cases)
    return replace(table, notes=[_HOST_CPU] if charged else [])


def _program_table(load: Load) -> Table:
    names = titles.case_names(load)
    rows = [
        case_row(
            case,
            *(names[case.case_id], fmt.printable(program.name), fmt.count(program.run_count)),
            *map(fmt.scaled, (program.ns_per_run, program.least_ns_per_run)),
            *map(fmt.scaled, (program.most_ns_per_run, program.ns_per_delivery)),
        )
        for case in load.cases
        for program in case.programs
    ]
    headings = ["variant", "program", "times run", "ns for\neach", "lowest\nrepeat"]
    headings += ["highest\nrepeat", f"ns per\n{load.unit}"]
    subtitle = "From the kernel's statistics, in a pass of their own"
    return Table("The BPF programs", subtitle, headings, rows, text_columns=2)


def _flow_table(load: Load, flow: str) -> Table:
    def latency(case: Case, percentile: str) -> str:
        metric = f"{flow}_{percentile}_ns"
        text = fmt.microseconds(getattr(case, metric))
        return fmt.mark_few_samples(text, case.few_samples(metric))

    names, rows = titles.case_names(load, marked=False), []
    for case in load.cases:
        if (sent := getattr(case, f"{flow}_sent")) is not None:
            name = names[case.case_id] + ("*" if getattr(case, f"{flow}_generator_bound") else "")
            cells = [latency(case, "p50"), latency(case, "p99"), fmt.count(sent)]
            rows.append(case_row(case, name, *cells, fmt.percent(getattr(case, f"{flow}_loss"))))
    bound = any(getattr(case, f"{flow}_generator_bound") for case in load.cases)
    title = f"{FLOW_NAMES[flow].capitalize()}, measured apart from the load"
    headings = ["variant", "p50 µs", "p99 µs", "sent", "loss"]
    return Table(title, "", headings, rows, notes=[_FLOW_BOUND] if bound else [])


def _switch_table(load: Load, case: Case) -> Table:
    first, last = (case.switch_first_second or 0), (case.switch_last_second or 0)
    seconds = {each.second: each for each in case.timeline}
    # A second in which nothing arrived has no histogram, and is the one that matters most.
    end = min(last + _SECONDS_AROUND, max(last, (case.whole_seconds or 0) - 1, *seconds))
    rows = []
    for second in range(max(0, first - _SECONDS_AROUND), end + 1) if seconds else ():
        mode = case.offload if second < first else case.switch_to if second > last else "switching"
        _, samples, *latencies = seconds.get(second) or (second, 0, None, None)
        cells = [str(second), fmt.printable(mode or ""), *map(fmt.microseconds, latencies)]
        rows.append(case_row(case, *cells, fmt.count(samples)))
    name = titles.case_names(load)[case.case_id]
    title = fmt.printable(f"{name}: the switch from {case.offload} to {case.switch_to}")
    subtitle = f"Merged over {fmt.plural(case.runs, 'run')}"
    headings = ["second", "mode", "p50 µs", "p99 µs", "deliveries"]
    return Table(title, subtitle, headings, rows, 2, [f"The switch {switch_outcome(case)}."])


def switch_outcome(case: Case) -> str:
    mean, most = map(fmt.milliseconds, (case.mean_switch_ns, case.max_switch_ns))
    took = f"{mean} ms" + (f" on average and {most} ms at most" if case.runs > 1 else "")
    lost, duplicated, reordered = map(fmt.count, (case.lost, case.duplicated, case.reordered))
    return (
        f"took {took}; over {fmt.plural(case.runs, 'run')}, {lost} deliveries were lost, "
        f"{duplicated} duplicated and {reordered} reordered"
    )
