"""Subduct, whose offload mode is switched on the running daemon."""

import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from subduct import __version__
from subduct.control import Control
from subduct.errors import SubductError
from subduct_experiments.drivers.nats_server import NatsServerDriver
from subduct_experiments.errors import RunError
from subduct_experiments.meters.costs import BrokerState
from subduct_experiments.plan.runs import Run
from subduct_experiments.plan.variant import TC_MODES
from subduct_experiments.system.process import module_command

CLEAR_TIMEOUT_S = 120.0
MEMORY_RELEASE_S = 2.1  # Within this time of a heavy load, the daemon has given its memory back.


def _flattened(counters: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, int]]:
    for name, count in counters.items():
        if isinstance(count, Mapping):
            yield from _flattened(count, f"{prefix}{name}.")
        else:
            yield prefix + name, count


class SubductDriver(NatsServerDriver):
    _was_loaded, _sends_frames, _cuts_through = False, True, False

    @classmethod
    def version(cls) -> str:
        return __version__

    def command(self) -> list[str]:
        variant, location = self.variant, self.location
        if variant.bpf_source:  # A copy serves on any host, and is exactly what was hashed.
            variant.bpf_source.write(self._bpf_folder)
        on = ",".join(name for name, state in variant.flipped.items() if state)
        off = ",".join(name for name, state in variant.flipped.items() if not state)
        return [
            *(*module_command("subduct"), "serve", *self._shared_flags()),
            *("--io", variant.io, "--workers", str(variant.workers)),
            *("--control", str(self.control_path)),
            *(["--bpf-source", str(self._bpf_folder)] if variant.bpf_source else []),
            *(["--iface", location.interface, "--xdp", location.xdp] if location.interface else []),
            # Beside TLS they are off by default, and the programs load only if they are offered.
            *(["--datagrams"] if variant.tls else []),
            *(["--busy-poll"] if variant.busy_poll else []),
            *(["--with", on] if on else []),
            *(["--without", off] if off else []),
        ]

    def prepare(self, run: Run) -> None:
        status = self._wait_for(
            lambda status: not status["subscriptions"] and status["settled"],
            CLEAR_TIMEOUT_S,
            "the previous run's subscriptions were not removed",
        )
        for name, on in run.variant.tuning.switches.items():
            if status["tuning"][name] != on:
                raise RunError(f"the broker has {name} {'off' if on else 'on'}, against the plan")
        self._cuts_through = run.variant.cut_through
        if run.variant.switch_to:  # Its programs are loaded now, and not in mid-run.
            self.set_offload(run.variant.switch_to)
        self.set_offload(run.variant.offload or "off")
        self._sends_frames = run.variant.transport == "datagram"
        is_paced = run.workload.kind in ("fixed_rate", "round_trip", "closed_loop", "replay")
        # Freeing the last run's memory would count as this run's work.
        if self._was_loaded and is_paced:
            time.sleep(MEMORY_RELEASE_S)
        self._was_loaded = not is_paced or run.workload.idle_subscriptions > 0

    def settle(self, subjects: int, timeout_s: float) -> None:
        status = self._wait_for(
            lambda status: status["settled"], timeout_s, "the kernel's table was not written"
        )
        needs_entries = status["mode"] != "off" and self._sends_frames
        if needs_entries and (entries := status["table"]["entries"]) < subjects:
            raise RunError(f"the kernel's table has {entries:,} entries for {subjects:,} subjects")

    def state(self) -> BrokerState:
        status = self._control.status()
        details = {"workers": str(status["workers"])}
        for interface in status["interfaces"]:
            details |= {hook: str(interface[hook]) for hook in ("xdp", "tc") if interface[hook]}
        counters = dict(_flattened(status["userspace"], ""))
        counters |= _flattened(status.get("kernel", {}), "kernel.")
        counters.pop("kernel.cut_through.connections", None)  # It is a level, and not a count.
        counters["kernel_deliveries"] = status["kernel_deliveries"]
        return BrokerState(status["io"], counters, details)

    @property
    def control_path(self) -> Path:
        return self.location.folder / "control"

    def set_offload(self, mode: str) -> None:
        """In a mode without TC, cut-through stays asked for, and so comes with a later switch."""
        runs = self._cuts_through and mode in TC_MODES
        cut_through = None if self._cuts_through and not runs else runs
        try:
            # An idle XDP program would still cost each packet something, and so spoil the control.
            status = self._control.set_offload(mode, detach=True, cut_through=cut_through)
        except SubductError as error:
            if source := self.variant.bpf_source:
                raise RunError(
                    str(error).replace(str(self._bpf_folder), str(source.folder))
                ) from None
            raise
        if status["mode"] != mode:
            raise RunError(f"asked for offload {mode}, but the broker is in {status['mode']}")
        if status["cut_through"] != runs:
            raise RunError(f"cut-through is {'off' if runs else 'on'}, against the plan")
        if mode == "off" and any(each["xdp"] or each["tc"] for each in status["interfaces"]):
            raise RunError("offload is off, but a BPF program is still attached")

    @property
    def _control(self) -> Control:
        return Control(self.control_path)

    @property
    def _bpf_folder(self) -> Path:
        return self.location.folder / "bpf"

    def _wait_for(
        self, condition: Callable[[dict[str, Any]], bool], timeout_s: float, problem: str
    ) -> dict[str, Any]:
        start = time.monotonic()
        while not condition(status := self._control.status()):
            waited_s = time.monotonic() - start
            if waited_s > timeout_s:
                raise RunError(f"{problem} in {timeout_s:g} s")
            time.sleep(max(0.002, waited_s / 20))  # Each query holds up the work that is awaited.
        return status
