"""Times how long chosen CPUs work for a broker, to the nanosecond, and how long for other tasks.

/proc/stat has steps of 10 ms, and charges an interrupt to the task that it interrupts.
"""

import ctypes
import mmap
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from subduct_kernel.loader.libbpf import libbpf

PROGRAM_TYPE_RAW_TRACEPOINT = 17
BPF_F_TEST_RUN_ON_CPU = 1
MAX_CPUS = os.sysconf("SC_NPROCESSORS_CONF")

_CLOCKS = """
struct cpu_clock {
    u64 busy_ns, spin_ns, other_ns, interrupt_ns, last_ns;
    u32 is_watched, spinner, brokers[2], in_softirq, in_irq, is_asleep, follows_irq;
    u32 rest_of_cache_line[14];
};

BPF_F_TABLE("array", u32, struct cpu_clock, cpu_clocks, MAX_CPUS, BPF_F_MMAPABLE);

/* The kernel's own threads have names such as swapper/1, kworker/1:0 and napi/eth0-1. */
static __always_inline bool in_kernel_thread(void)
{
    char name[16] = {};

    bpf_get_current_comm(name, sizeof(name));
    return name[3] == '/' || name[4] == '/' || name[7] == '/' || name[9] == '/';
}

static __always_inline void charge_task(struct cpu_clock *clock, u64 elapsed_ns)
{
    struct bpf_pidns_info task = {};

    bpf_get_ns_current_pid_tgid(PIDNS_DEV, PIDNS_INODE, &task, sizeof(task));
    if (task.tgid && task.tgid == clock->spinner)
        clock->spin_ns += elapsed_ns;
    else if (task.tgid && (task.tgid == clock->brokers[0] || task.tgid == clock->brokers[1]))
        clock->busy_ns += elapsed_ns;
    else if (in_kernel_thread())
        clock->busy_ns += elapsed_ns;
    else
        clock->other_ns += elapsed_ns;
}

/* Charges the time since this CPU's last event to what has run since then. */
static __always_inline struct cpu_clock *charge(void)
{
    u32 cpu = bpf_get_smp_processor_id();
    struct cpu_clock *clock = cpu_clocks.lookup(&cpu);

    if (!clock || !clock->is_watched)
        return 0;

    u64 now_ns = bpf_ktime_get_ns(), elapsed_ns = now_ns - clock->last_ns;

    clock->last_ns = now_ns;
    /* A softirq that follows no interrupt was raised by the task itself, as in a send. */
    if (clock->in_irq || (clock->in_softirq && clock->follows_irq))
        clock->interrupt_ns += elapsed_ns;
    if (clock->in_softirq || clock->in_irq)
        clock->busy_ns += elapsed_ns;
    else if (!clock->is_asleep)
        charge_task(clock, elapsed_ns);
    return clock;
}

static __always_inline void charge_leaving_task(void)
{
    struct cpu_clock *clock = charge();

    if (clock)
        clock->in_softirq = clock->in_irq = clock->is_asleep = 0;
}

/* The idle task works too, as when it stops and restarts the tick. */
RAW_TRACEPOINT_PROBE(cpu_idle)
{
    struct cpu_clock *clock = charge();

    if (clock)
        clock->is_asleep = (int)ctx->args[0] != -1; /* PWR_EVENT_EXIT */
    return 0;
}

int update_clock(void *context)
{
    charge();
    return 0;
}
"""
_PROBE = """
RAW_TRACEPOINT_PROBE(%s)
{
    struct cpu_clock *clock = charge();

    if (clock)
        %s;
    return 0;
}
"""
# On x86, the timer's interrupt and that of RPS do not pass through irq_handler.
_X86_VECTORS = ("local_timer", "call_function_single") if os.uname().machine == "x86_64" else ()
_IRQS = ("irq_handler", *_X86_VECTORS)
_STATEMENTS = {
    "softirq_entry": "clock->in_softirq = 1",
    "softirq_exit": "clock->in_softirq = clock->follows_irq = 0",
    **{f"{irq}_entry": "clock->in_irq = 1" for irq in _IRQS},
    **{
        f"{irq}_exit": "clock->in_irq = 0, clock->follows_irq |= !clock->in_softirq"
        for irq in _IRQS
    },
}
PROGRAM = _CLOCKS + "".join(_PROBE % probe for probe in _STATEMENTS.items())


def online_cpus() -> list[int]:
    return [int(cpu) for cpu in re.findall(r"^cpu(\d+)", Path("/proc/stat").read_text(), re.M)]


class CpuWork(NamedTuple):
    """Only differences between two readings mean anything."""

    busy_ns: int
    """Of the broker, interrupts and the kernel's threads."""
    spin_ns: int
    other_ns: int
    """Of other processes."""
    generator_interrupt_ns: int


class _RunOptions(ctypes.Structure):
    """libbpf's ``bpf_test_run_opts``."""

    _fields_ = (
        ("size", ctypes.c_size_t),
        ("data_context_and_results", ctypes.c_byte * 60),
        ("flags", ctypes.c_uint32),
        ("cpu", ctypes.c_uint32),
    )


class CpuClocks:
    def __init__(self, program: Any) -> None:
        """``program`` is compiled from ``PROGRAM``, and calls ``charge_leaving_task``."""
        table = program[b"cpu_clocks"]
        self._memory = mmap.mmap(table.map_fd, MAX_CPUS * ctypes.sizeof(table.Leaf))
        self._clocks = (table.Leaf * MAX_CPUS).from_buffer(self._memory)
        self._update = program.load_func(b"update_clock", PROGRAM_TYPE_RAW_TRACEPOINT).fd
        self._cpus: list[int] = []
        self._generator_cpu: int | None = None

    def watch(self, spinners: Mapping[int, int], generator_cpu: int | None = None) -> None:
        """Times these CPUs from now on, and no other. Each has its spinner's pid, or 0.

        Of the generator's CPU, only the interrupts are reported.
        """
        self._cpus, self._generator_cpu = list(spinners), generator_cpu
        for cpu, clock in enumerate(self._clocks):
            clock.is_watched = cpu in spinners or cpu == generator_cpu
            clock.spinner = spinners.get(cpu, 0)

    def set_brokers(self, pid: int, second_pid: int) -> None:
        for clock in self._clocks:
            clock.brokers[:] = pid, second_pid

    def read(self) -> CpuWork:
        """Returns the CPUs' sum, after interrupting each to bring its clock up to date."""
        busy_ns = spin_ns = other_ns = 0
        for cpu in self._cpus:
            options = _RunOptions(ctypes.sizeof(_RunOptions), flags=BPF_F_TEST_RUN_ON_CPU, cpu=cpu)
            if error := libbpf().bpf_prog_test_run_opts(self._update, ctypes.byref(options)):
                raise OSError(-error, os.strerror(-error))
            busy_ns += self._clocks[cpu].busy_ns
            spin_ns += self._clocks[cpu].spin_ns
            other_ns += self._clocks[cpu].other_ns
        if self._generator_cpu is None:
            return CpuWork(busy_ns, spin_ns, other_ns, 0)
        return CpuWork(busy_ns, spin_ns, other_ns, self._clocks[self._generator_cpu].interrupt_ns)

    def close(self) -> None:
        del self._clocks
        self._memory.close()
