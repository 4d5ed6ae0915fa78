"""The machine under the experiment: what it is, how busy it was, and its limit on open files."""

import os
import platform
import re
import resource
import time
from dataclasses import dataclass
from pathlib import Path

from subduct import __version__
from subduct.errors import SubductError
from subduct_experiments.plan import Plan, Workload
from subduct_experiments.system import provenance

GO_SETTINGS = ("GOGC", "GOMAXPROCS", "GOMEMLIMIT", "GODEBUG")  # nats-server inherits them.
SPARE_FILES = 256  # For all that is not an idle connection, in the bench or in a broker.


@dataclass(frozen=True)
class CpuTimes:
    busy_ns: int
    """Only differences between two readings mean anything."""
    steal_ns: int

    @classmethod
    def read(cls) -> "CpuTimes":
        """Busy is all but idle. A tickless kernel times idleness, but only samples the rest,
        and samples taken at the tick can fall in step with a fixed rate."""
        lines = Path("/proc/stat").read_text().splitlines()
        now_ns = time.monotonic_ns()
        cpus = sum(line.startswith("cpu") for line in lines) - 1
        tick_ns = 10**9 // os.sysconf("SC_CLK_TCK")
        idle, iowait, _, _, steal = (int(field) * tick_ns for field in lines[0].split()[4:9])
        return cls(cpus * now_ns - idle - iowait, steal)

    def since(self, before: "CpuTimes") -> "CpuTimes":
        # Idle time comes in steps, which can outweigh a very short run.
        return CpuTimes(max(0, self.busy_ns - before.busy_ns), self.steal_ns - before.steal_ns)


def raise_file_limit(plan: Plan) -> None:
    """Makes room for the plan's idle connections. The brokers inherit the limit."""
    workload = max(plan.workloads, key=lambda each: (each.connections or 0) * _files_each(each))
    if not workload.connections:
        return
    needed = workload.connections * _files_each(workload) + SPARE_FILES
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    try:
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, needed), max(hard, needed)))
    except (ValueError, OSError):
        most = max(0, hard - SPARE_FILES) // _files_each(workload)
        raise SubductError(
            f"workloads.{workload.name}.connections: a process may open only {hard} files: "
            f"raise `ulimit -Hn` to {needed}, or use at most {most}"
        ) from None


def _files_each(workload: Workload) -> int:
    """Subduct adds a socket pair to a TLS connection."""
    return 3 if any(each.tls and each.broker == "subduct" for each in workload.variants) else 1


def describe() -> dict[str, str]:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return {
        "kernel": platform.release(),
        "cpu": model[1] if model else platform.machine(),
        "cpus": str(os.cpu_count()),
        "python": platform.python_version(),
        **{name: os.environ[name] for name in GO_SETTINGS if name in os.environ},
        "subduct": __version__,
        **provenance.describe(),
    }
