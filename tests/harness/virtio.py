"""Pairs of virtio-net devices, which take the place of veth pairs in `make test-virtio`."""

import os
import subprocess
from pathlib import Path

# The devices' PCI addresses. The first is joined to the second, the third to the fourth, and so on.
VARIABLE = "SUBDUCT_TEST_NICS"
ADDRESSES = os.environ.get(VARIABLE, "").split()
DRIVER = Path("/sys/bus/pci/drivers/virtio-pci")

_free = list(zip(ADDRESSES[::2], ADDRESSES[1::2], strict=True))
_taken = {}


def plug(*ends):
    """Moves a pair into place, instead of any that was there. An end is a namespace and a name."""
    unplug(lambda end: end in ends)
    assert _free, "every pair of virtio-net devices is in use"
    _taken[ends] = pair = _free.pop()
    for address, (namespace, name) in zip(pair, ends, strict=True):
        (device,) = (DRIVER / address).glob("virtio*/net/*")
        subprocess.run(["ip", "link", "set", device.name, "netns", namespace], check=True)
        subprocess.run(
            ["ip", "-n", namespace, "link", "set", device.name, "name", name], check=True
        )


def unplug(is_chosen):
    """Frees each pair that has a chosen end. Binding the driver again makes new interfaces."""
    for ends in [ends for ends in _taken if any(map(is_chosen, ends))]:
        _free.append(pair := _taken.pop(ends))
        for address in pair:
            (DRIVER / "unbind").write_text(address)
            (DRIVER / "bind").write_text(address)
