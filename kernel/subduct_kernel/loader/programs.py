"""Loads the BPF programs, and gives access to their maps, settings, fence and counters."""

import ctypes
import functools
import socket
import struct
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from subduct_kernel.errors import KernelError
from subduct_kernel.layout import TC_DECIDE, TC_FAN_OUT, TC_LIST, TC_PLAN, Fallback, c_macros
from subduct_kernel.loader.cache import Cache
from subduct_kernel.loader.compiler import compile_in_child
from subduct_kernel.loader.libbpf import (
    BPF_F_XDP_HAS_FRAGS,
    PROGRAM_TYPE_TC,
    PROGRAM_TYPE_XDP,
    count_cpus,
)
from subduct_kernel.loader.object_code import ObjectCode, c_type_of, create_maps, load_function
from subduct_kernel.loader.source import MAIN_FILE, Source
from subduct_kernel.loader.toolchain import require_privilege

TAIL_CALLS = {TC_LIST: "subduct_list", TC_PLAN: "subduct_plan", TC_FAN_OUT: "subduct_fan_out"}


class Needs(NamedTuple):
    """What the loader needs from one compilation."""

    main_file: str
    functions: dict[str, int]  # with their program types
    maps: dict[str, str]  # each with the fields of its value that the loader reads or writes

    def missing_from(self, code: ObjectCode) -> Iterator[str]:
        yield from (
            f"the function {each}" for each in self.functions if each not in code["functions"]
        )
        for name, fields in self.maps.items():
            if name not in code["maps"]:
                yield f"the map {name}"
                continue
            value = code["maps"][name]["value"]
            present = value if isinstance(value, dict) else {}
            lacking = (field for field in fields.split() if field not in present)
            yield from (f"the field {field} in the map {name}" for field in lacking)


FUNCTIONS = {"subduct_xdp": PROGRAM_TYPE_XDP} | dict.fromkeys(
    ("subduct_tc", *TAIL_CALLS.values(), "subduct_stub"), PROGRAM_TYPE_TC
)
MAPS = {
    "settings": "served_high served_low port max_fanout xdp_is_idle xdp_forwards tc_follows "
    "table_full",
    "counters": "deliveries bytes_out messages_in bytes_in xdp_frames tc_frames split_frames "
    "no_interest failed_clones repairs acks receipts fallbacks",
    "sessions": "client path secret_high secret_low token account role counter_slot stream "
    "max_frame max_payload is_ipv6 echo features",
    "session_counters": "messages bytes spent",
    **dict.fromkeys(("table_head", "nodes", "node_segment", "receivers", "receiver_segment"), ""),
    **dict.fromkeys(("fence", "native_interfaces", "spent_subscriptions", "tc_programs"), ""),
}
# The broker was compiled with these, and reads frames and writes the table by their layouts.
SHARED_HEADERS = ("frame.h", "fence.h", "table.h", "stream.h")


def _check_shared_headers(source: Source) -> None:
    shipped = Source.shipped()
    for name in dict(source.files).keys() & SHARED_HEADERS:
        if "\n".join(source.lines_of(name)).strip() != "\n".join(shipped.lines_of(name)).strip():
            raise KernelError(
                f"{source.folder / name} differs from the one that the broker was built with: "
                "take it from a new `subduct copy-bpf`"
            )


def split_secret(secret: bytes) -> tuple[int, int]:
    """The values that the programs compare with a frame's ``secret_low`` and ``secret_high``."""
    low, high = struct.unpack("=IQ", secret)
    return low, high


class Programs:
    """Each program is a property, which loads it on first use and gives its descriptor."""

    def __init__(
        self,
        port: int,
        served_mark: bytes,
        max_fanout: int,
        source: Source | None = None,
        cache: Cache | None = None,
    ) -> None:
        if source:
            _check_shared_headers(source)
        self.port, self._source, self._cache = port, source, cache
        self._macros = c_macros(max_fanout)
        self._code = self.compile(Needs(MAIN_FILE, FUNCTIONS, MAPS), {})
        try:
            self.maps = create_maps(self._code)
        except OSError as error:
            raise KernelError(f"cannot create the BPF maps: {error.strerror}") from None
        self.fence = self.maps["fence"].mmap()
        self.session_counters = self.maps["session_counters"].mmap()
        zones = memoryview(self.fence).cast("I")
        self._changed, self._installed = zones[: len(zones) // 2], zones[len(zones) // 2 :]
        self._settings = self.value_type("settings")()
        self._counters = (self.value_type("counters") * count_cpus())()
        low, high = split_secret(served_mark)
        port = socket.htons(port)
        self.configure(port=port, max_fanout=max_fanout, served_low=low, served_high=high)

    def compile(self, needs: Needs, macros: Mapping[str, int | str]) -> ObjectCode:
        """A user's source is checked in full, so that no faulty one is kept."""
        require_privilege()
        source = self._source
        flags = [f"-D{name}={value}" for name, value in {**self._macros, **macros}.items()]
        compile_text = self._cache.compile if self._cache else compile_in_child
        text = (source or Source.shipped()).text(needs.main_file)
        code = compile_text(text, flags, needs.functions if source else {})
        if source and (missing := ", ".join(needs.missing_from(code))):
            raise KernelError(
                f"the BPF source in {source.folder} lacks what the loader needs: {missing}"
            )
        return code

    @functools.cached_property
    def xdp(self) -> int:
        """For generic XDP, which gives the program each packet in one buffer."""
        return self._load("subduct_xdp")

    @functools.cached_property
    def native_xdp(self) -> int:
        """Declares multi-buffer support, without which drivers refuse a program at a jumbo MTU."""
        return self._load("subduct_xdp", BPF_F_XDP_HAS_FRAGS)

    @functools.cached_property
    def tc(self) -> int:
        for slot, name in TAIL_CALLS.items():
            self._set_tail_call(slot, self._load(name))
        return self._load("subduct_tc")

    @functools.cached_property
    def stub(self) -> int:
        """The clsact filter, which calls ``tc`` only for as long as this process lives."""
        self._set_tail_call(TC_DECIDE, self.tc)
        return self._load("subduct_stub")

    def load_all(self) -> None:
        _ = self.xdp, self.stub, self.native_xdp

    def _load(self, name: str, flags: int = 0) -> int:
        return load_function(self._code, self.maps, name, FUNCTIONS[name], flags)

    def _set_tail_call(self, slot: int, program: int) -> None:
        self.maps["tc_programs"].write(slot, ctypes.c_int(program))

    def value_type(self, name: str) -> Any:
        """The ctypes class of a map's values."""
        return c_type_of(self._code["maps"][name]["value"])

    def configure(self, **fields: int) -> None:
        """Sets fields of ``struct settings``."""
        if any(getattr(self._settings, name) != value for name, value in fields.items()):
            for name, value in fields.items():
                setattr(self._settings, name, value)
            self.maps["settings"].write(0, self._settings)

    def mark_native(self, ifindex: int, native: bool) -> None:
        if native:
            self.maps["native_interfaces"].write(ifindex, ctypes.c_uint8(True))
        else:
            self.maps["native_interfaces"].delete(ifindex)

    def lower_fence(self, raised: Mapping[int, int]) -> None:
        for zone, changed in raised.items():
            self._installed[zone] = changed

    @property
    def fence_is_down(self) -> bool:
        return self._changed == self._installed

    def frames_passed_up(self) -> int:
        cpus = self.maps["counters"].read(0, self._counters)
        return sum(sum(cpu.fallbacks) + cpu.split_frames for cpu in cpus)

    def counters(self) -> dict[str, Any]:
        cpus = self.maps["counters"].read(0, self._counters)

        def totals(*names: str) -> dict[str, int]:
            return {name: sum(getattr(cpu, name) for cpu in cpus) for name in names}

        return totals("deliveries", "xdp_frames", "tc_frames", "split_frames") | {
            **totals("messages_in", "bytes_in", "bytes_out", "repairs", "acks", "receipts"),
            "hits": sum(totals("xdp_frames", "tc_frames", "no_interest").values()),
            "drops": totals("no_interest", "failed_clones"),
            "fallbacks": {
                why.name.lower(): sum(cpu.fallbacks[why] for cpu in cpus) for why in Fallback
            }
            | {"no_echo_member": 0},  # Monitoring has this counter, and nothing raises it.
        }
