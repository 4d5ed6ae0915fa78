"""How much memory this process may use."""

import contextlib
import functools
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

# By the controllers that /proc/self/cgroup names: version 2 names none.
LIMIT_FILES = {
    "": ("", ["memory.max", "memory.high"]),
    "memory": ("memory", ["memory.limit_in_bytes"]),
}


def cgroup_limits(membership: str, root: Path) -> Iterator[int]:
    """Of each group and all above it. A container may see its own group as the root."""
    for line in membership.splitlines():
        _, controllers, group = line.split(":", 2)
        folder, names = LIMIT_FILES.get(controllers, ("", []))
        path = PurePosixPath(group.lstrip("/"))
        for ancestor in path, *path.parents:
            for name in names:
                with contextlib.suppress(OSError, ValueError):  # No such file, or "max".
                    yield int((root / folder / ancestor / name).read_text())


@functools.cache
def memory_bytes() -> int:
    """The host's memory, or the cgroup's limit if that is lower."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    with contextlib.suppress(OSError):
        limits += cgroup_limits(Path("/proc/self/cgroup").read_text(), Path("/sys/fs/cgroup"))
    return min(limits)
