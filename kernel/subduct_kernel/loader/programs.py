"""The BPF programs, compiled and loaded, with their settings, fence and counters."""

import ctypes
import functools
import mmap
import re
import socket
import struct
from collections.abc import Mapping
from importlib import resources
from typing import Any

from subduct_kernel.layout import Capacity, Fallback
from subduct_kernel.loader.toolchain import compile_program, load_function, load_with_flags

PROGRAM_TYPE_TC, PROGRAM_TYPE_XDP = 3, 6
TC_DECIDE, TC_FAN_OUT = 0, 1
BPF_F_XDP_HAS_FRAGS = 1 << 5


def read_source(name: str) -> str:
    """Pastes our own headers in, since bcc rewrites map calls only in the main file."""
    text = resources.files("subduct_kernel.bpf").joinpath(name).read_text()
    return re.sub(r'^#include "(.+)"$', lambda found: read_source(found[1]), text, flags=re.M)


def share(table: Any) -> mmap.mmap:
    """Maps an array into this process."""
    return mmap.mmap(table.map_fd, len(table) * ctypes.sizeof(table.Leaf))


def store(table: Any, key: Any, value: Any) -> bool:
    try:
        table[key] = value
    except Exception:  # bcc raises nothing narrower when a map is full or memory is short.
        return False
    return True


def split_secret(secret: bytes) -> tuple[int, int]:
    """As the two words in a frame's header."""
    low, high = struct.unpack("=IQ", secret)
    return low, high


class Programs:
    def __init__(self, port: int, served_mark: bytes, capacity: Capacity) -> None:
        limits = [f"-DMAX_ENTRIES={capacity.entries}", f"-DMAX_RECEIVERS={capacity.receivers}"]
        self.maps = compile_program(read_source("subduct.c"), limits)
        self.fence = share(self.maps[b"fence"])
        self.traffic_counters = share(self.maps[b"traffic_counters"])
        self._zones = self.maps[b"fence"].Leaf.from_buffer(self.fence)
        self._settings = self.maps[b"settings"].Leaf()
        self._key_type = self.maps[b"entries"].Key
        low, high = split_secret(served_mark)
        self.configure(port=socket.htons(port), served_low=low, served_high=high)

    @functools.cached_property
    def xdp(self) -> int:
        """For generic XDP, which gives it each packet in one piece."""
        return load_function(self.maps, "subduct_xdp", PROGRAM_TYPE_XDP)

    @functools.cached_property
    def native_xdp(self) -> int:
        """Declares that it takes a packet in pieces, or drivers would refuse it at a jumbo MTU."""
        return load_with_flags(self.maps, "subduct_xdp", PROGRAM_TYPE_XDP, BPF_F_XDP_HAS_FRAGS)

    @functools.cached_property
    def tc(self) -> int:
        self._enlist(TC_FAN_OUT, load_function(self.maps, "subduct_fan_out", PROGRAM_TYPE_TC))
        return load_function(self.maps, "subduct_tc", PROGRAM_TYPE_TC)

    @functools.cached_property
    def stub(self) -> int:
        """Calls ``tc`` for as long as this process lives."""
        self._enlist(TC_DECIDE, self.tc)
        return load_function(self.maps, "subduct_stub", PROGRAM_TYPE_TC)

    def _enlist(self, slot: int, program: int) -> None:
        self.maps[b"tc_programs"][ctypes.c_int(slot)] = ctypes.c_int(program)

    def key(self, text: bytes) -> Any:
        """A ``struct key``."""
        key = self._key_type(8 * len(text))
        ctypes.memmove(key.text, text, len(text))
        return key

    def configure(self, **fields: int) -> None:
        if any(getattr(self._settings, name) != value for name, value in fields.items()):
            for name, value in fields.items():
                setattr(self._settings, name, value)
            self.maps[b"settings"][ctypes.c_int(0)] = self._settings

    def mark_native(self, ifindex: int, native: bool) -> None:
        marks = self.maps[b"native_interfaces"]
        if native:
            marks[ctypes.c_uint32(ifindex)] = ctypes.c_uint8(True)
        else:
            marks.pop(ctypes.c_uint32(ifindex), None)

    def wait_for_running(self) -> None:
        self.maps[b"grace"][ctypes.c_int(0)] = ctypes.c_int(self.maps[b"settings"].map_fd)

    def lower_fence(self, raised: Mapping[int, int]) -> None:
        for zone, changed in raised.items():
            self._zones.installed[zone] = changed

    @property
    def fence_is_down(self) -> bool:
        return bytes(self._zones.changed) == bytes(self._zones.installed)

    def frames_passed_up(self) -> int:
        cpus = self.maps[b"counters"][ctypes.c_int(0)]
        return sum(sum(cpu.fallbacks) + cpu.split_frames for cpu in cpus)

    def counters(self) -> dict[str, Any]:
        cpus = self.maps[b"counters"][ctypes.c_int(0)]

        def totals(*names: str) -> dict[str, int]:
            return {name: sum(getattr(cpu, name) for cpu in cpus) for name in names}

        return totals("deliveries", "xdp_frames", "tc_frames", "split_frames") | {
            **totals("messages_in", "bytes_in", "bytes_out"),
            "hits": sum(totals("xdp_frames", "tc_frames", "no_interest").values()),
            "drops": totals("no_interest", "failed_clones"),
            "fallbacks": {
                why.name.lower(): sum(cpu.fallbacks[why] for cpu in cpus) for why in Fallback
            },
        }
