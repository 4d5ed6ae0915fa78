"""Counts a broker's system calls and context switches in the kernel, for every broker alike."""

import mmap
import os
import re
import sys
import sysconfig
from pathlib import Path

from subduct.errors import SubductError
from subduct_experiments.meters import cpus
from subduct_kernel.errors import KernelError
from subduct_kernel.loader.toolchain import compile_program

SLOTS = 1024  # The last slot counts every higher system call number too.

PROGRAM = """
/* Two watched pids in one cell, their context switches, then a count for each system call. */
BPF_F_TABLE("array", u32, u64, cells, 2 + SLOTS, BPF_F_MMAPABLE);

static __always_inline int count(u32 key)
{
    struct bpf_pidns_info task = {};
    u32 first = 0;
    u64 *cell = cells.lookup(&first);

    /* Process ids are those of our own pid namespace. */
    if (!cell || bpf_get_ns_current_pid_tgid(PIDNS_DEV, PIDNS_INODE, &task, sizeof(task)))
        return 0;
    if (!task.tgid || (task.tgid != (u32)*cell && task.tgid != *cell >> 32))
        return 0;
    cell = cells.lookup(&key);
    if (cell)
        __sync_fetch_and_add(cell, 1);
    return 0;
}

RAW_TRACEPOINT_PROBE(sys_enter)
{
    u64 number = ctx->args[1];

    return count(2 + (number < SLOTS ? number : SLOTS - 1));
}

/* The current task is still the one that leaves the CPU. */
RAW_TRACEPOINT_PROBE(sched_switch)
{
    charge_leaving_task();
    return count(1);
}
"""


def _names() -> dict[int, str]:
    """Reads the names from the UAPI headers, because bcc's own table ends before io_uring."""
    own = Path("/usr/include", sysconfig.get_config_var("MULTIARCH") or "", "asm/unistd_64.h")
    header = own if own.exists() else Path("/usr/include/asm-generic/unistd.h")
    found = re.findall(r"^#define __NR(?:3264)?_(\w+)\s+(\d+)$", header.read_text(), re.MULTILINE)
    return {int(number): name for name, number in found}


class SyscallCounter:
    """The counts are mapped into this process, so a reading is one copy and disturbs nobody.

    It also holds the CPUs' clocks, which are compiled with it and share its probe of task switches.
    """

    def __init__(self) -> None:
        pidns = Path("/proc/self/ns/pid").stat()
        flags = [
            f"-DSLOTS={SLOTS}",
            f"-DMAX_CPUS={cpus.MAX_CPUS}",
            f"-DPIDNS_DEV={os.major(pidns.st_dev) << 20 | os.minor(pidns.st_dev)}ULL",
            f"-DPIDNS_INODE={pidns.st_ino}ULL",
        ]
        try:
            self._program = compile_program(cpus.PROGRAM + PROGRAM, flags)
        except KernelError as error:
            raise SubductError(error) from None
        self.cpu_clocks = cpus.CpuClocks(self._program)
        self._names = _names()
        self._cells = mmap.mmap(self._program[b"cells"].map_fd, 8 * (2 + SLOTS))

    def watch(self, pid: int, second_pid: int = 0) -> None:
        """Counts all the threads of these processes from now on, and no other."""
        self._cells[:8] = (second_pid << 32 | pid).to_bytes(8, sys.byteorder)
        self.cpu_clocks.set_brokers(pid, second_pid)

    def read(self) -> bytes:
        return self._cells[8:]

    def between(self, before: bytes, after: bytes) -> dict[str, int]:
        pairs = zip(*(memoryview(each).cast("Q")[1:] for each in (before, after)), strict=True)
        return {
            self._names.get(number, f"syscall_{number}"): new - old
            for number, (old, new) in enumerate(pairs)
            if new != old
        }

    def switches_between(self, before: bytes, after: bytes) -> int:
        return int.from_bytes(after[:8], sys.byteorder) - int.from_bytes(before[:8], sys.byteorder)

    def close(self) -> None:
        self._cells.close()
        self.cpu_clocks.close()
        self._program.cleanup()
