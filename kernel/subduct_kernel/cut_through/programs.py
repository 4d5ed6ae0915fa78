"""Loads the programs of cut-through, beside those for frames, and attaches them."""

import contextlib
import ctypes
import errno
import functools
import mmap
import subprocess
from typing import Any, NamedTuple

from subduct_kernel.errors import KernelError
from subduct_kernel.layout import CUT_THROUGH_STAGES, CutThroughFallback, cut_through_macros
from subduct_kernel.loader.hooks import (
    ATTACH_TCX_EGRESS,
    ATTACH_TCX_INGRESS,
    BPF_F_BEFORE,
    Hook,
    create_link,
)
from subduct_kernel.loader.interfaces import Interface
from subduct_kernel.loader.libbpf import PROGRAM_TYPE_TC, Map, count_cpus
from subduct_kernel.loader.object_code import c_type_of, create_maps, load_function
from subduct_kernel.loader.programs import Needs, Programs

NEEDS = Needs(
    "cut_through/main.c",
    {
        f"subduct_{name}": PROGRAM_TYPE_TC
        for name in ("ingress", *CUT_THROUGH_STAGES, "egress", "locate")
    },
    {
        "cut_counters": "deliveries bytes_out messages_in bytes_in unsent fallbacks",
        "located_flow": "addresses port peer_port is_ipv6",
        "located_socket": "received_seq sent_seq acked_seq now_ms",
        **dict.fromkeys(("flows", "streams", "early_rings", "stream_workers"), ""),
        **dict.fromkeys(("wakeup_ring", "wakeup_rings", "cut_programs"), ""),
    },
)
NEEDS_TCX = "cut-through needs TCX, which came in Linux 6.6"
# When a broker is killed, its sockets close behind the bytes that their clients have had early, and
# the clients would take no notice. The egress program moves each reset up. So this command holds
# that program, which forwards nothing, for a second after its input ends with no line.
HOLD_EGRESS = "/bin/sh", "-c", "read -r line || sleep 1"


class WakeupRing(NamedTuple):
    fd: int
    consumer: mmap.mmap
    producer: mmap.mmap


class CutThroughPrograms:
    def __init__(self, frames: Programs, workers: int) -> None:
        self.port = frames.port
        self._code = frames.compile(NEEDS, cut_through_macros())
        try:
            self.maps = create_maps(self._code, frames.maps)
            first = self.maps["wakeup_ring"]
            self._rings = [first, *(Map("wakeup_ring", first.spec) for _ in range(1, workers))]
        except OSError as error:
            raise KernelError(f"cannot create the BPF maps: {error.strerror}") from None
        for worker, ring in enumerate(self._rings):
            self.maps["wakeup_rings"].write(worker, ctypes.c_int(ring.fd))
        for slot, stage in enumerate(CUT_THROUGH_STAGES):
            self.maps["cut_programs"].write(slot, ctypes.c_int(self._load(stage)))
        self.ingress, self.egress, self.locate = map(self._load, ("ingress", "egress", "locate"))

    def _load(self, name: str) -> int:
        return load_function(self._code, self.maps, f"subduct_{name}", PROGRAM_TYPE_TC)

    def value_type(self, name: str) -> Any:
        return c_type_of(self._code["maps"][name]["value"])

    @functools.cached_property
    def memory(self) -> tuple[mmap.mmap, mmap.mmap, mmap.mmap]:
        """What the core shares with the programs."""
        maps = self.maps
        return maps["streams"].mmap(), maps["early_rings"].mmap(), maps["stream_workers"].mmap()

    def wakeup_rings(self) -> list[WakeupRing]:
        """One for each worker."""
        return [WakeupRing(ring.fd, *ring.mmap_ring()) for ring in self._rings]

    def attach(self, device: Interface) -> Hook:
        """Egress comes first and goes last, so that it sees every segment behind an early one."""
        with contextlib.ExitStack() as undo:
            try:
                egress = create_link("tcx", self.egress, device, ATTACH_TCX_EGRESS, BPF_F_BEFORE)
                undo.callback(egress.detach)
                holder = subprocess.Popen(
                    HOLD_EGRESS,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    cwd="/",
                    pass_fds=[egress.link],
                    start_new_session=True,
                )
                undo.callback(holder.communicate, b"\n")
                ingress = create_link("tcx", self.ingress, device, ATTACH_TCX_INGRESS, BPF_F_BEFORE)
                undo.callback(ingress.detach)
            except OSError as error:
                cause = NEEDS_TCX if error.errno == errno.EINVAL else error.strerror
                raise KernelError(f"cannot attach cut-through to {device.name}: {cause}") from None
            return Hook("tcx", undo.pop_all().close, ingress.is_working)

    def counters(self) -> dict[str, Any]:
        values = (self.value_type("cut_counters") * count_cpus())()
        cpus = self.maps["cut_counters"].read(0, values)
        names = "deliveries", "messages_in", "bytes_in", "bytes_out", "unsent"
        return {name: sum(getattr(cpu, name) for cpu in cpus) for name in names} | {
            "fallbacks": {
                why.name.lower(): sum(cpu.fallbacks[why] for cpu in cpus)
                for why in CutThroughFallback
            }
        }
