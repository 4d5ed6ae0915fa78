"""The kernel's statistics of the BPF programs that a process has loaded."""

import contextlib
import ctypes
import os
from collections.abc import Iterator
from pathlib import Path

from subduct_experiments.errors import RunError
from subduct_kernel.loader.libbpf import libbpf

BPF_STATS_RUN_TIME = 0


class _ProgramInfo(ctypes.Structure):
    """The start of the kernel's ``bpf_prog_info``."""

    _fields_ = (("ids_and_sizes", ctypes.c_byte * 64), ("name", ctypes.c_char * 16))


def _checked(result: int) -> int:
    if result < 0:
        raise RunError(f"cannot get the BPF programs' statistics: {os.strerror(-result)}")
    return result


def _name(program_id: int) -> str:
    program, info = _checked(libbpf().bpf_prog_get_fd_by_id(program_id)), _ProgramInfo()
    try:
        size = ctypes.c_uint32(ctypes.sizeof(info))
        _checked(libbpf().bpf_obj_get_info_by_fd(program, ctypes.byref(info), ctypes.byref(size)))
    finally:
        os.close(program)
    return bytes(info.name).decode()


def _totals(pid: int) -> dict[int, tuple[int, int]]:
    """Returns each program's run count and run time, by its id."""
    totals = {}
    for path in Path(f"/proc/{pid}/fdinfo").iterdir():
        with contextlib.suppress(FileNotFoundError):  # The descriptor has just been closed.
            info = dict(line.partition(":")[::2] for line in path.read_text().splitlines())
            if "run_cnt" in info:
                totals[int(info["prog_id"])] = int(info["run_cnt"]), int(info["run_time_ns"])
    return totals


class ProgramStatistics:
    """Until it is closed, the kernel times every BPF program on the host, which slows them."""

    def __init__(self, pid: int) -> None:
        self._pid, self._before = pid, _totals(pid)
        self._fd = _checked(libbpf().bpf_enable_stats(BPF_STATS_RUN_TIME))

    def read(self) -> Iterator[tuple[str, int, int]]:
        """Yields the name, run count and run time of each program that has run since the start."""
        for program_id, (count, time_ns) in sorted(_totals(self._pid).items()):
            count_before, time_before_ns = self._before.get(program_id, (0, 0))
            if count > count_before:
                yield _name(program_id), count - count_before, time_ns - time_before_ns

    def close(self) -> None:
        os.close(self._fd)
