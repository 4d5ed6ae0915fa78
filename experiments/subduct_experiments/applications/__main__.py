"""Prints what two programs get through Subduct's clients, other clients and bare sockets."""

import argparse
import contextlib
import json
import operator
import os
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

from rich import box
from rich.console import Console
from rich.table import Table

from subduct.control import Control
from subduct.errors import SubductError
from subduct_experiments.applications import programs
from subduct_experiments.drivers.driver import find_program
from subduct_experiments.drivers.subduct import SubductDriver
from subduct_experiments.errors import Missing, RunError
from subduct_experiments.hosts.server import started_server
from subduct_experiments.plan.hosts import Machine
from subduct_experiments.plan.variant import TC_MODES, Variant
from subduct_experiments.testbed.link import PLAIN_VETH, Link
from subduct_experiments.testbed.topology import INTERFACE, Host, Testbed, back_to_back

TIMEOUT_S = 120
NATS_C_CURE = "run `apt install gcc libnats-dev`"
FRAMES: dict[str, Any] = {"datagram": "required"}
FRESH = FRAMES | {"reliable": False}


class Case(NamedTuple):
    name: str
    sender: str
    receiver: str
    payload_bytes: int
    options: dict[str, Any]
    library: str = "subduct"
    cut_through: bool = False

    @property
    def is_request(self) -> bool:
        return self.sender.startswith("request")


class Result(NamedTuple):
    figure: float
    """The median latency in µs, or the messages a second."""
    lost: int
    """Below 0 if more came than were published."""
    kernel_share: float


REQUEST, LOOP = ("request", "respond", 128), ("publish", "read", 16)
BLOCKING_REQUEST = "request_blocking", "respond_blocking", 128
BLOCKING_LOOP = "publish_blocking", "read_blocking", 16
BATCHES = "publish_many", "read_batches", 16
CASES = [
    Case("A bare asyncio UDP echo", "request_bare", "respond_bare", 128, {}, "bare"),
    Case("request, datagrams", *REQUEST, FRAMES),
    Case("request, datagrams, not reliable", *REQUEST, FRESH),
    Case("request, TCP", *REQUEST, {}),
    Case("request, nats-py", *REQUEST, {}, "nats-py"),
    Case("request, nats-core", *REQUEST, {}, "nats-core"),
    Case("request, nats.c", *REQUEST, {}, "nats.c"),
    Case(
        "A bare blocking UDP echo",
        "request_bare_blocking",
        "respond_bare_blocking",
        128,
        {},
        "bare",
    ),
    Case("blocking request, datagrams", *BLOCKING_REQUEST, FRAMES),
    Case("blocking request, datagrams, not reliable", *BLOCKING_REQUEST, FRESH),
    Case("blocking request, datagrams, spin", *BLOCKING_REQUEST, FRAMES | {"spin": True}),
    Case("blocking request, spin, not reliable", *BLOCKING_REQUEST, FRESH | {"spin": True}),
    Case("blocking request, TCP", *BLOCKING_REQUEST, {}),
    Case("publish, datagrams", *LOOP, FRAMES),
    Case("publish, datagrams, not reliable", *LOOP, FRESH),
    Case("publish, TCP", *LOOP, {}),
    Case("publish, nats-py", *LOOP, {}, "nats-py"),
    Case("publish, nats-core", *LOOP, {}, "nats-core"),
    Case("publish, nats.c, a write for each", *LOOP, {}, "nats.c"),
    Case("blocking publish, datagrams", *BLOCKING_LOOP, FRAMES),
    Case("blocking publish, TCP", *BLOCKING_LOOP, {}),
    Case("publish_many, datagrams", *BATCHES, FRAMES),
    Case("publish_many, datagrams, not reliable", *BATCHES, FRESH),
    Case("publish_many, TCP", *BATCHES, {}),
    Case("publish 1 KiB, datagrams", "publish", "read", 1024, FRAMES),
    Case("publish 1 KiB, datagrams, not reliable", "publish", "read", 1024, FRESH),
    Case("publish 1 KiB, TCP", "publish", "read", 1024, {}),
]


class Scene:
    """On a veth each program has a CPU. On a nic link they share one, and leave the broker one."""

    def __init__(
        self,
        testbed: Testbed,
        cpus: list[int],
        folder: Path,
        control: Control | None,
        options: argparse.Namespace,
    ) -> None:
        """``control`` is None for a broker other than Subduct."""
        self._testbed, self._cpus, self._options = testbed, cpus, options
        self._nats_c, self._control = folder / "with-nats-c", control

    def compile_nats_c(self) -> None:
        source, output = str(Path(programs.__file__).with_suffix(".c")), str(self._nats_c)
        command = [find_program("gcc", NATS_C_CURE), "-O2", "-o", output, source, "-lnats"]
        if (
            done := subprocess.run(command, capture_output=True, text=True, check=False)
        ).returncode:
            raise Missing(f"{done.stderr.splitlines()[0]}: {NATS_C_CURE}")

    def measure(self, case: Case) -> Result:
        options = self._options
        if self._control:
            mode = "off" if options.cut_through and not case.cut_through else options.offload
            self._control.set_offload(mode, detach=True, cut_through=case.cut_through)
        before = self._deliveries()
        broker, (clients,) = self._testbed.broker, self._testbed.clients
        is_bare = case.library == "bare"
        far_cpu = self._cpus[1 if is_bare or options.is_apart else 0]
        with self._started(case, case.receiver, broker if is_bare else clients, far_cpu) as far:
            _read_line(far, case)
            with self._started(case, case.sender, clients, self._cpus[0]) as near:
                figure, *lost = _read_line(near if case.is_request else far, case).split()
        in_kernel, in_userspace = map(operator.sub, self._deliveries(), before)
        share = in_kernel / max(1, in_kernel + in_userspace)
        return Result(float(figure), sum(map(int, lost)), share)

    def _deliveries(self) -> tuple[int, int]:
        if not self._control:
            return 0, 0
        status = self._control.status()
        return status["kernel_deliveries"], status["userspace"]["messages_out"]

    def _command(self, case: Case, program: str) -> list[str]:
        address, seconds = self._testbed.broker.address, self._options.seconds
        if case.library == "nats.c":
            return [str(self._nats_c), program, address, str(case.payload_bytes), str(seconds)]
        python = self._options.nats_core if case.library == "nats-core" else sys.executable
        job = programs.Job(
            program, case.library, address, case.options, case.payload_bytes, seconds
        )
        return [python, "-P", programs.__file__, json.dumps(job)]

    @contextlib.contextmanager
    def _started(self, case: Case, program: str, host: Host, cpu: int) -> Iterator[IO[str]]:
        command = ["timeout", str(TIMEOUT_S), "taskset", "-c", str(cpu)]
        with host.namespace.entered():
            process = subprocess.Popen(
                [*command, *self._command(case, program)], stdout=subprocess.PIPE, text=True
            )
        with process:
            try:
                assert process.stdout
                yield process.stdout
            finally:
                process.terminate()


def _read_line(output: IO[str], case: Case) -> str:
    if not (line := output.readline()):
        raise RunError(f"a program of {case.name!r} ended early: see its error above")
    return line


@contextlib.contextmanager
def _scene(options: argparse.Namespace) -> Iterator[Scene]:
    cpus = sorted(os.sched_getaffinity(0))
    if len(cpus) < 2:
        raise RunError("this needs two CPUs")
    link = Link((cpus[1],), (cpus[0],)) if options.link == "nic" else PLAIN_VETH
    with contextlib.ExitStack() as stack:
        testbed = stack.enter_context(back_to_back(link))
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="subduct-")))
        host = Machine(address=testbed.broker.address, interface=INTERFACE, xdp="generic")
        variant = Variant(options.broker, options.broker, "tcp")
        with testbed.broker.namespace.entered():
            server = stack.enter_context(started_server(variant, host, cpus[1:2], folder, None))
        ((driver, process),) = server.nodes
        process.wait_until_ready(driver.ready_message, driver.start_timeout_s)
        control = Control(driver.control_path) if isinstance(driver, SubductDriver) else None
        yield Scene(testbed, cpus, folder, control, options)


def _with_and_without_cut_through(cases: list[Case]) -> Iterator[Case]:
    for case in cases:
        if not case.options and case.library != "bare":
            yield case
            yield case._replace(name=f"{case.name}, cut-through", cut_through=True)


def _table(results: dict[str, list[Result]], cases: list[Case]) -> Table:
    table = Table("", "Median", "Least", "Most", "In the kernel", "Extra", "Lost", box=box.SIMPLE)
    for case in cases:
        figures, lost, shares = zip(*results[case.name], strict=True)
        form = "{:,.1f} µs" if case.is_request else "{:,.0f}/s"
        summary = statistics.median(figures), min(figures), max(figures)
        table.add_row(
            case.name,
            *map(form.format, summary),
            f"{statistics.mean(shares):.0%}",
            f"{sum(max(0, -each) for each in lost):,}",
            f"{sum(max(0, each) for each in lost):,}",
        )
    return table


def main() -> None:
    parser = argparse.ArgumentParser(f"python -m {__package__}", description=__doc__)
    parser.add_argument("--link", choices=["nic", "veth"], default="nic")
    parser.add_argument("--broker", choices=["subduct", "nats-server"], default="subduct")
    parser.add_argument("--offload", choices=["off", "xdp", "tc", "full"], default="full")
    parser.add_argument(
        "--cut-through", action="store_true", help="run each TCP row with it, and with offload off"
    )
    parser.add_argument(
        "--share-cpu", action="store_true", help="on a veth too, leave the broker a CPU of its own"
    )
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.5, help="of each run")
    parser.add_argument("--only", type=re.compile, default="", help="a pattern for the rows' names")
    parser.add_argument("--nats-core", metavar="PYTHON", help="one that has nats-core installed")
    options = parser.parse_args()
    options.is_apart = options.link == "veth" and not options.share_cpu
    if options.cut_through and (options.broker != "subduct" or options.offload not in TC_MODES):
        parser.error("--cut-through needs --broker subduct, and --offload tc or full")
    cases = [
        case
        for case in CASES
        if options.only.search(case.name)
        and (options.nats_core or case.library != "nats-core")
        and (options.broker == "subduct" or not case.options)
        and (options.is_apart or "spin" not in case.options)  # It needs a CPU for each.
    ]
    if options.cut_through:
        cases = list(_with_and_without_cut_through(cases))
    results: dict[str, list[Result]] = {case.name: [] for case in cases}
    try:
        with _scene(options) as scene:
            try:
                if any(case.library == "nats.c" for case in cases):
                    scene.compile_nats_c()
            except Missing as error:
                print(f"Skipping nats.c: {error}", file=sys.stderr)
                cases = [case for case in cases if case.library != "nats.c"]
            for case in cases * max(1, options.repeats):
                results[case.name].append(scene.measure(case))
    except SubductError as error:
        sys.exit(str(error))
    Console(width=120).print(_table(results, cases))


if __name__ == "__main__":
    main()
