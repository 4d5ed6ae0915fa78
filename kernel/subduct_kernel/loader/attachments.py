"""Keeps the right programs on each interface, through mode switches and interface changes."""

import contextlib
import itertools
import logging
from collections.abc import Callable
from typing import Any, NamedTuple

from pyroute2 import IPRoute

from subduct_kernel.errors import KernelError
from subduct_kernel.loader.hooks import Hook, attach_tc, attach_xdp
from subduct_kernel.loader.interfaces import Interface, find_interface
from subduct_kernel.loader.programs import Programs

log = logging.getLogger("subduct.kernel")

KINDS = "xdp", "tc", "cut_through"

HookKey = tuple[str, str]  # a device's name, and one of KINDS


class AttachOptions(NamedTuple):
    """The values of ``--iface``, ``--xdp`` and ``--tc``."""

    interfaces: tuple[str, ...]
    xdp: str
    tc: str


class Attachments:
    def __init__(self, programs: Programs, netlink: IPRoute, options: AttachOptions) -> None:
        self._netlink, self._options = netlink, options
        self._hooks: dict[HookKey, Hook] = {}
        self.attachers: dict[str, Callable[[Interface], Hook]] = {
            "xdp": lambda device: attach_xdp(programs, device, options.xdp),
            "tc": lambda device: attach_tc(programs, netlink, device, options.tc),
        }
        self._kinds: tuple[str, ...] = ()
        self._devices: dict[str, Interface] = {}  # Where each named interface has its programs.
        self.needs_retry = False  # The last `reconcile` failed, as a rule for lack of descriptors.

    def __len__(self) -> int:
        return len(self._hooks)

    def add(self, kinds: tuple[str, ...]) -> None:
        """Attaches these kinds of program to every interface, or if that fails, to none."""
        if kinds:
            devices = {
                each: find_interface(self._netlink, each) for each in self._options.interfaces
            }
            with contextlib.ExitStack() as undo:
                for device, kind in itertools.product(devices.values(), kinds):
                    if (device.name, kind) not in self._hooks:
                        self._attach(device, kind)
                        undo.callback(self._detach, (device.name, kind))
                undo.pop_all()
            self._devices = devices
        self.want(kinds)

    def want(self, kinds: tuple[str, ...]) -> None:
        """Says which kinds ``reconcile`` and ``detach_unused`` are to keep."""
        self._kinds = kinds

    def detach_unused(self, *, keep_native: bool = True) -> None:
        """Native XDP stays by default: many NICs reset and drop the link when it is detached."""
        devices = {device.name for device in self._devices.values()}
        for (device, kind), hook in list(self._hooks.items()):
            is_kept = kind in self._kinds or (keep_native and hook.method == "native")
            if device not in devices or not is_kept:
                self._detach((device, kind))

    def reconcile(self) -> None:
        """Follows interfaces that were deleted, created, bridged or made unfit for native XDP."""
        try:
            for name in self._options.interfaces:
                self._reconcile(name)
            self.detach_unused()
        except OSError as error:
            if not self.needs_retry:
                log.error("Cannot check the offload's interfaces: %s; trying again", error.strerror)
            self.needs_retry = True
        else:
            self.needs_retry = False

    def _reconcile(self, name: str) -> None:
        attached = set(self._hooks_of(name)).intersection(self._kinds)
        try:
            device = self._devices[name] = find_interface(self._netlink, name)
        except KernelError as error:
            self._devices.pop(name, None)
            if attached:
                log.warning("Offload has stopped on %s: %s", name, error)
            return
        for kind in KINDS:
            key = device.name, kind
            if key in self._hooks and not self._hooks[key].is_working():
                self._detach(key)
            if kind in self._kinds and key not in self._hooks:
                try:
                    self._attach(device, kind)
                    log.info("Offload has resumed: %s", self._describe(name, kind))
                except KernelError as error:
                    if kind in attached:
                        log.warning("Offload has stopped on %s: %s", name, error)

    def _attach(self, device: Interface, kind: str) -> None:
        self._hooks[device.name, kind] = self.attachers[kind](device)

    def _detach(self, key: HookKey) -> None:
        self._hooks.pop(key).detach()

    def _hooks_of(self, name: str) -> dict[str, Hook]:
        device = self._devices[name].name if name in self._devices else None
        return {kind: hook for (where, kind), hook in self._hooks.items() if where == device}

    def _describe(self, name: str, kind: str) -> str:
        device, hook = self._devices[name].name, self._hooks_of(name)[kind]
        where = name if device == name else f"{device}, which {name} is a port of,"
        label = "cut-through" if kind == "cut_through" else kind.upper()
        text = f"{label} on {where} is {hook.method}"
        if kind not in self._kinds:
            return f"{text}, and passes everything"
        return f"{text}, since {hook.why_generic}" if hook.why_generic else text

    def describe(self) -> list[str]:
        return [
            self._describe(name, kind) for name in self._devices for kind in self._hooks_of(name)
        ]

    def status(self) -> list[dict[str, Any]]:
        return [self._status(name) for name in self._options.interfaces]

    def _status(self, name: str) -> dict[str, Any]:
        hooks = self._hooks_of(name)
        status: dict[str, Any] = {"name": name} | dict.fromkeys(("xdp", "tc"))
        status |= {kind: hook.method for kind, hook in hooks.items()}
        if hooks and self._devices[name].name != name:
            status["master"] = self._devices[name].name
        if "xdp" in hooks and "xdp" not in self._kinds:
            status["xdp_idle"] = True
        if "xdp" in hooks and hooks["xdp"].why_generic:
            status["why_generic"] = hooks["xdp"].why_generic
        return status
