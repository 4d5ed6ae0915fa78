"""Compiles and loads the BPF programs, and gives access to their settings, fence and counters."""

import contextlib
import ctypes
import functools
import mmap
import socket
import struct
from collections.abc import Iterator, Mapping
from typing import Any

from subduct_kernel.errors import KernelError
from subduct_kernel.layout import TC_DECIDE, TC_FAN_OUT, Capacity, Fallback, c_macros
from subduct_kernel.loader.source import Source
from subduct_kernel.loader.toolchain import (
    compile_program,
    has_function,
    load_function,
    load_with_flags,
)

PROGRAM_TYPE_TC, PROGRAM_TYPE_XDP = 3, 6
BPF_F_XDP_HAS_FRAGS = 1 << 5
FUNCTIONS = ("subduct_xdp", "subduct_tc", "subduct_fan_out", "subduct_stub")
# The maps that the loader uses, each with the fields of its value that the loader reads or writes.
MAPS = {
    "settings": "served_high served_low port xdp_is_idle xdp_forwards tc_follows table_full",
    "counters": "deliveries bytes_out messages_in bytes_in xdp_frames tc_frames split_frames "
    "no_interest failed_clones repairs acks receipts fallbacks",
    "sessions": "secret_high secret_low addresses role counter_slot hook_ifindex vlan port "
    "is_ipv6 echo token self",
    "receivers": "sid client counter_slot addresses egress_ifindex hook_ifindex vlan port macs "
    "group_size group_index round_robin since_ns later_members features",
    "entries": "tokens exact deeper",
    "fence": "changed installed",
    "subject_usage": "used_ns",
    "traffic_counters": "messages bytes",
    **dict.fromkeys(
        ("permissions", "native_interfaces", "hot_subjects", "grace_period", "tc_programs"), ""
    ),
}
# The core was compiled with these, and reads frames and writes to the fence by their layouts.
SHARED_HEADERS = ("frame.h", "fence.h")


def _missing_parts(bpf: Any) -> Iterator[str]:
    for name in FUNCTIONS:
        if not has_function(bpf, name):
            yield f"the function {name}"
    for name, fields in MAPS.items():
        try:
            table = bpf[name.encode()]
        except KeyError:
            yield f"the map {name}"
        else:
            value = getattr(table, "sLeaf", table.Leaf)  # A per-CPU map's Leaf is an array.
            lacking = (field for field in fields.split() if not hasattr(value, field))
            yield from (f"the field {field} in the map {name}" for field in lacking)


def _check_shared_headers(source: Source) -> None:
    theirs, ours = dict(source.files), dict(Source.shipped().files)
    for name in SHARED_HEADERS:
        if theirs.get(name, ours[name]) != ours[name]:
            raise KernelError(
                f"{source.folder / name} differs from the one that the broker was built with: "
                "take it from a new `subduct copy-bpf`"
            )


def mmap_array(table: Any) -> mmap.mmap:
    return mmap.mmap(table.map_fd, len(table) * ctypes.sizeof(table.Leaf))


def split_secret(secret: bytes) -> tuple[int, int]:
    """The values that the programs compare with a frame's ``secret_low`` and ``secret_high``."""
    low, high = struct.unpack("=IQ", secret)
    return low, high


class Programs:
    """Each program is a property, which loads it on first use and gives its descriptor."""

    def __init__(
        self, port: int, served_mark: bytes, capacity: Capacity, source: Source | None = None
    ) -> None:
        """A user's ``source`` is checked and loaded in full now, so no faulty one is kept."""
        if source:
            _check_shared_headers(source)
        flags = [f"-D{name}={value}" for name, value in c_macros(capacity).items()]
        self.bpf = compile_program((source or Source.shipped()).text(), flags)
        if source:
            with contextlib.ExitStack() as on_failure:
                on_failure.callback(self.bpf.cleanup)
                if missing := ", ".join(_missing_parts(self.bpf)):
                    raise KernelError(
                        f"the BPF source in {source.folder} lacks what the loader needs: {missing}"
                    )
                self.load_all()
                on_failure.pop_all()
        self.fence = mmap_array(self.bpf[b"fence"])
        self.traffic_counters = mmap_array(self.bpf[b"traffic_counters"])
        self._zones = self.bpf[b"fence"].Leaf.from_buffer(self.fence)
        self._settings = self.bpf[b"settings"].Leaf()
        self._key_type = self.bpf[b"entries"].Key
        low, high = split_secret(served_mark)
        self.configure(port=socket.htons(port), served_low=low, served_high=high)

    @functools.cached_property
    def xdp(self) -> int:
        """For generic XDP, which gives the program each packet in one buffer."""
        return load_function(self.bpf, "subduct_xdp", PROGRAM_TYPE_XDP)

    @functools.cached_property
    def native_xdp(self) -> int:
        """Declares multi-buffer support, without which drivers refuse a program at a jumbo MTU."""
        return load_with_flags(self.bpf, "subduct_xdp", PROGRAM_TYPE_XDP, BPF_F_XDP_HAS_FRAGS)

    @functools.cached_property
    def tc(self) -> int:
        self._set_tail_call(TC_FAN_OUT, load_function(self.bpf, "subduct_fan_out", PROGRAM_TYPE_TC))
        return load_function(self.bpf, "subduct_tc", PROGRAM_TYPE_TC)

    @functools.cached_property
    def stub(self) -> int:
        """The clsact filter, which calls ``tc`` only for as long as this process lives."""
        self._set_tail_call(TC_DECIDE, self.tc)
        return load_function(self.bpf, "subduct_stub", PROGRAM_TYPE_TC)

    def load_all(self) -> None:
        _ = self.xdp, self.stub, self.native_xdp

    def _set_tail_call(self, slot: int, program: int) -> None:
        self.bpf[b"tc_programs"][ctypes.c_int(slot)] = ctypes.c_int(program)

    def key(self, text: bytes) -> Any:
        """Makes a ``struct key``."""
        key = self._key_type(8 * len(text))
        ctypes.memmove(key.text, text, len(text))
        return key

    def configure(self, **fields: int) -> None:
        """Sets fields of ``struct settings``."""
        if any(getattr(self._settings, name) != value for name, value in fields.items()):
            for name, value in fields.items():
                setattr(self._settings, name, value)
            self.bpf[b"settings"][ctypes.c_int(0)] = self._settings

    def mark_native(self, ifindex: int, native: bool) -> None:
        interfaces = self.bpf[b"native_interfaces"]
        if native:
            interfaces[ctypes.c_uint32(ifindex)] = ctypes.c_uint8(True)
        else:
            interfaces.pop(ctypes.c_uint32(ifindex), None)

    def wait_for_grace_period(self) -> None:
        """Returns once every program that is running now has finished."""
        self.bpf[b"grace_period"][ctypes.c_int(0)] = ctypes.c_int(self.bpf[b"settings"].map_fd)

    def lower_fence(self, raised: Mapping[int, int]) -> None:
        for zone, changed in raised.items():
            self._zones.installed[zone] = changed

    @property
    def fence_is_down(self) -> bool:
        return bytes(self._zones.changed) == bytes(self._zones.installed)

    def frames_passed_up(self) -> int:
        cpus = self.bpf[b"counters"][ctypes.c_int(0)]
        return sum(sum(cpu.fallbacks) + cpu.split_frames for cpu in cpus)

    def counters(self) -> dict[str, Any]:
        cpus = self.bpf[b"counters"][ctypes.c_int(0)]

        def totals(*names: str) -> dict[str, int]:
            return {name: sum(getattr(cpu, name) for cpu in cpus) for name in names}

        return totals("deliveries", "xdp_frames", "tc_frames", "split_frames") | {
            **totals("messages_in", "bytes_in", "bytes_out", "repairs", "acks", "receipts"),
            "hits": sum(totals("xdp_frames", "tc_frames", "no_interest").values()),
            "drops": totals("no_interest", "failed_clones"),
            "fallbacks": {
                why.name.lower(): sum(cpu.fallbacks[why] for cpu in cpus) for why in Fallback
            },
        }
