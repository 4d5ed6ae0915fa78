"""The manual's datagram client in C."""

import subprocess
from pathlib import Path

import pytest

from harness.link import BROKER

pytestmark = pytest.mark.kernel
ROOT = Path(__file__).parents[2]


def test_the_example_builds_and_the_kernel_routes_its_message(shared, tmp_path):
    program, source = tmp_path / "datagram_client", ROOT / "docs/examples/datagram_client.c"
    subprocess.run(
        ["cc", "-Wall", "-Werror", "-I", ROOT / "bpf", "-o", program, source], check=True
    )
    command = [*shared.far.prefix, program, BROKER, str(shared.daemon.port), "md.eq.acme", "101.5"]
    for mode, way in ("off", "userspace"), ("full", "the kernel"):
        before = shared.control.set_offload(mode)["kernel_deliveries"]
        printed = subprocess.check_output(command, text=True, timeout=60)
        assert printed == f"md.eq.acme 101.5, by way of {way}\n"
        assert shared.control.status()["kernel_deliveries"] - before == (mode == "full")
