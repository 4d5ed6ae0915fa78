"""`subduct bench` and `subduct testbed`.

`subduct --help` loads this module, so the slow imports wait until a command runs.
"""

import argparse
import io
import re
import shlex
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from subduct.errors import SubductError
from subduct_experiments.plan.hosts import LINKS, Hosts
from subduct_experiments.system.interrupts import Interrupted, Interrupts
from subduct_experiments.system.process import module_command

if TYPE_CHECKING:
    from subduct_experiments.plan.runs import Plan

LAB_MODULES = ("hdrh", "numpy", "pyarrow", "rich")


def bench(argv: list[str]) -> int:
    """Run an experiment plan, and add its runs to a result store."""
    parser = argparse.ArgumentParser(prog="subduct bench", description=bench.__doc__)
    parser.add_argument("plan", type=Path, metavar="PLAN", help="a file, or a shipped plan's name")
    parser.add_argument("--out", type=Path, metavar="DIR", help="the result store; made if missing")
    parser.add_argument("--dry-run", action="store_true", help="check the plan and list its runs")
    parser.add_argument("--quick", action="store_true", help="one short repeat, to see it work")
    parser.add_argument(
        "--fresh", action="store_true", help="start anew, even if the plan was interrupted"
    )
    parser.add_argument(
        "--report", action="store_true", help="then analyse the store, and write DIR/report.html"
    )
    arguments = parser.parse_args(argv)
    if arguments.out is None and not arguments.dry_run:
        parser.error("--out DIR is required, except with --dry-run")
    extras = dict.fromkeys(LAB_MODULES, "lab") | ({"pyspark": "spark"} if arguments.report else {})
    for module, extra in extras.items():
        if find_spec(module) is None:
            cure = f"install Subduct with its extra `{extra}`, as `make setup` does"
            raise SubductError(f"{module} is not installed: {cure}")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A plan's names may not fit the locale.
    if not arguments.dry_run:
        print(f"Reading the plan {arguments.plan}", flush=True)

    from subduct_experiments.plan.descriptions import describe_runs
    from subduct_experiments.plan.reader import find_plan, read_plan
    from subduct_experiments.runner.bench import Bench
    from subduct_experiments.store.writer import Store

    plan = read_plan(find_plan(arguments.plan))
    plan = plan.shortened() if arguments.quick else plan
    store = Store(arguments.out) if arguments.out else None
    if arguments.dry_run:
        print(describe_runs(plan), flush=True)
    for warning in _warnings(plan, is_dry=arguments.dry_run):
        print(f"subduct bench: warning: {warning}", file=sys.stderr)
    if arguments.dry_run or store is None:
        return 0
    interrupts = Interrupts()
    try:
        with interrupts.held(), Bench(store, interrupts) as running:
            counts = running.run(plan, fresh=arguments.fresh)
    except Interrupted as interrupt:
        print("subduct bench: interrupted; the same command resumes the plan", file=sys.stderr)
        return interrupt.exit_status
    if counts["skipped"]:
        print(f"{counts['skipped']} of {counts.total()} runs were skipped")
    # Spark starts only now, so that it never runs beside a measurement.
    status = _analyze(arguments.out) if arguments.report and counts["ok"] else 0
    if counts["failed"]:
        raise SubductError(
            f"{counts['failed']} of {counts.total()} runs failed; see {arguments.out}"
        )
    if not arguments.report:
        out = arguments.out
        print(f"Results are in {out}. Next: subduct analyze {shlex.quote(str(out))}")
    return status


def _analyze(store: Path) -> int:
    """Runs `subduct analyze` as a command, since the laboratory imports nothing of the analysis."""
    folder = str(store.absolute())
    sys.stdout.flush()
    return subprocess.call([*module_command("subduct"), "analyze", folder, "--out", folder])


def _warnings(plan: "Plan", *, is_dry: bool) -> list[str]:
    from subduct_experiments.runner.memory import raise_file_limit
    from subduct_experiments.runner.pinning import Pinning

    if plan.hosts.clients:
        return []
    try:
        pinning = Pinning.choose(plan)
        raise_file_limit(plan)
    except SubductError as error:
        # Only a warning, since the plan may be meant for another machine.
        return [f"it cannot run here: {error}"] if is_dry else []
    warnings = [
        f"the workers of {name!r} share a CPU: list more in pinning.broker"
        for name in pinning.oversubscribed(plan)
    ]
    if plan.hosts.groups > len(pinning.generator_cpus):
        warnings.append("the groups of clients share a CPU, so their timing includes one another")
    return warnings


def testbed(argv: list[str]) -> int:
    """Build or remove test hosts, which are network namespaces on a bridge."""
    parser = argparse.ArgumentParser(prog="subduct testbed", description=testbed.__doc__)
    actions = parser.add_subparsers(dest="action", required=True)
    up = actions.add_parser("up", help="build a broker host and client hosts")
    up.add_argument("--clients", type=int, default=2, metavar="N", help="client hosts (default: 2)")
    up.add_argument("--loss", default="0", metavar="SHARE", help="of packets on the bridge, as 1%%")
    up.add_argument(
        "--link",
        choices=LINKS,
        default=Hosts.link,
        help="nic: each host receives on its own CPU; veth: on the sender's (default: %(default)s)",
    )
    for action in (up, actions.add_parser("down", help="remove what `up` made")):
        action.add_argument(
            "--name", default="subduct", help="starts each namespace's name (default: subduct)"
        )
    arguments = parser.parse_args(argv)
    if not re.fullmatch(r"\w[\w.-]{0,63}", arguments.name, re.ASCII):
        parser.error("--name takes up to 64 letters, digits, dots, dashes and underscores")
    try:
        with Interrupts().held():
            if arguments.action == "up":
                _testbed_up(arguments.name, arguments.clients, arguments.loss, arguments.link)
            else:
                _testbed_down(arguments.name)
    except Interrupted as interrupt:
        return interrupt.exit_status
    return 0


def _testbed_up(name: str, clients: int, loss: str, link_name: str) -> None:
    from subduct_experiments.plan import units
    from subduct_experiments.runner.pinning import Pinning
    from subduct_experiments.testbed import named
    from subduct_experiments.testbed.link import PLAIN_VETH
    from subduct_experiments.testbed.topology import INTERFACE, MAX_CLIENTS, PREFIX_BITS

    if not 1 <= clients <= MAX_CLIENTS:
        raise SubductError(f"--clients takes 1 to {MAX_CLIENTS}, not {clients}")
    if (share := units.SHARE.read(loss)) is None or share > 1:
        raise SubductError(f"--loss takes {units.SHARE.noun}, not {loss!r}")
    link = Pinning.for_named_testbed().nic_link(clients) if link_name == "nic" else PLAIN_VETH
    addresses = named.up(name, clients, float(share), link)
    hosts, width = list(addresses), max(map(len, addresses))
    cpus = dict(zip(hosts, (*link.broker_cpus, *link.client_cpus), strict=False))
    print(f"{'namespace':{width}}  interface  {'address':14}  receives on")
    for host, address in addresses.items():
        where = f"CPU {cpus[host]}" if cpus else "the sender's CPU"
        print(f"{host:{width}}  {INTERFACE:9}  {f'{address}/{PREFIX_BITS}':14}  {where}")
    broker, subscriber, publisher = hosts[0], hosts[1], hosts[-1]
    client = f"--datagram -s nats://{addresses[broker]}:4222"
    # `ip netns exec` under sudo has another PATH.
    subduct = shlex.join(module_command("subduct"))
    print(f"\nThe bridge is in {name}-switch. Try these, the first two in a terminal each:")
    for host, command in (
        (broker, f"serve -a {addresses[broker]} --offload full --iface {INTERFACE}"),
        (subscriber, f"sub 'demo.>' {client}"),
        (publisher, f"pub demo.greeting hello {client}"),
        (broker, "offload status"),
    ):
        pin = f"taskset -c {cpus[host]} " if cpus else ""
        print(f"  ip netns exec {host} {pin}{subduct} {command}")


def _testbed_down(name: str) -> None:
    from subduct_experiments.testbed import named

    removed = named.down(name)
    print(f"Removed {', '.join(removed)}" if removed else f"No testbed called {name} is up")
