"""The memory that the default budget for pending output is a share of."""

from pathlib import Path

import pytest

from subduct.core import policy
from subduct.core.base.memory import cgroup_limits, memory_bytes


@pytest.mark.parametrize(
    ("membership", "files", "limits"),
    [
        ("0::/a/b", {"a/b/memory.max": "max\n", "a/memory.max": "700\n"}, [700]),
        ("0::/a", {"a/memory.max": "900\n", "a/memory.high": "600\n"}, [900, 600]),
        ("0::/as/the/host/sees/it", {"memory.max": "500\n"}, [500]),
        ("5:cpu:/a\n4:memory:/a\n0::/", {"memory/a/memory.limit_in_bytes": "300\n"}, [300]),
        ("0::/a", {"other/memory.max": "100\n"}, []),
    ],
)
def test_the_limits_are_those_of_the_cgroup_and_its_ancestors(tmp_path, membership, files, limits):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(cgroup_limits(membership, tmp_path)) == limits


def test_no_more_than_the_host_has():
    assert 0 < memory_bytes() <= int(Path("/proc/meminfo").read_text().split()[1]) << 10


@pytest.mark.parametrize(("memory", "budget"), [(32 << 30, 2 << 30), (512 << 20, 128 << 20)])
def test_the_default_is_a_sixteenth_and_has_room_for_two_full_backlogs(monkeypatch, memory, budget):
    monkeypatch.setattr(policy, "memory_bytes", lambda: memory)
    assert policy.Limits().pending_budget == budget
