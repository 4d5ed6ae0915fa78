"""Attaches programs so that they end with this process, and leave other people's alone.

bcc's own attach calls go through netlink and would survive ``kill -9``. A BPF link does not.
"""

import contextlib
import ctypes
import errno
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from pyroute2 import IPRoute, NetlinkError

from subduct_kernel.errors import KernelError
from subduct_kernel.loader.interfaces import Interface, why_not_native_xdp
from subduct_kernel.loader.libbpf import libbpf
from subduct_kernel.loader.programs import Programs

ATTACH_XDP, ATTACH_TCX_INGRESS, ATTACH_TCX_EGRESS = 37, 46, 47
XDP_FLAGS = {"generic": 2, "native": 4}
CLSACT_INGRESS, ETH_P_ALL = 0xFFFFFFF2, 3
BPF_F_BEFORE = 1 << 3
STUB_OPTIONS = {"parent": CLSACT_INGRESS, "protocol": ETH_P_ALL}
STUB_PRIORITY = 0x5D00
STANDARD_MTU = 1500


class Hook(NamedTuple):
    """A program that is attached to a device."""

    method: str  # native, generic, tcx or clsact
    detach: Callable[[], None]
    is_working: Callable[[], bool]
    why_generic: str | None = None  # why XDP is not native, if that was tried
    link: int = -1  # its descriptor, if it is one BPF link


class _LinkOptions(ctypes.Structure):
    _fields_ = (("size", ctypes.c_size_t), ("flags", ctypes.c_uint64))


def create_link(
    method: str, program: int, device: Interface, attach_type: int, flags: int = 0
) -> Hook:
    options = _LinkOptions(ctypes.sizeof(_LinkOptions), flags)
    link = libbpf().bpf_link_create(program, device.ifindex, attach_type, ctypes.byref(options))
    if link < 0:
        raise OSError(-link, os.strerror(-link))

    def is_working() -> bool:
        """A link outlives a deleted interface, and then points at no ifindex."""
        fdinfo = Path(f"/proc/self/fdinfo/{link}").read_text()
        attached = f"ifindex:\t{device.ifindex}\n" in fdinfo
        return attached and not (method == "native" and why_not_native_xdp(device))

    return Hook(method, lambda: os.close(link), is_working, link=link)


def has_tcx(programs: Programs) -> bool:
    """Attaches nothing: a kernel that knows TCX gets as far as finding no interface 0."""
    try:
        create_link("tcx", programs.tc, Interface("", 0), ATTACH_TCX_INGRESS)
    except OSError as error:
        return error.errno == errno.ENODEV
    return True


def _xdp_link(programs: Programs, interface: Interface, method: str) -> Hook | str:
    """Returns the cause if the interface does not take XDP in this way."""
    is_native = method == "native"
    if is_native and (cause := why_not_native_xdp(interface)):
        return cause
    program = programs.native_xdp if is_native else programs.xdp
    programs.mark_native(interface.ifindex, is_native)
    try:
        return create_link(method, program, interface, ATTACH_XDP, XDP_FLAGS[method])
    except OSError as error:
        if error.errno in (errno.EBUSY, errno.EEXIST):
            raise KernelError(
                f"{interface.name} has another XDP program: remove it, or use offload mode tc"
            ) from None
        if not is_native:
            return str(error.strerror)
        # Drivers agree on no error number for an MTU that is too large.
        at = f" at an MTU of {interface.mtu}" if interface.mtu > STANDARD_MTU else ""
        return f"its driver refused native XDP{at} ({error.strerror})"


def attach_xdp(programs: Programs, interface: Interface, requested: str) -> Hook:
    cause = None
    for method in ("native", "generic") if requested == "auto" else (requested,):
        if isinstance(result := _xdp_link(programs, interface, method), Hook):
            return result._replace(why_generic=cause)
        cause = result
    cure = "--xdp generic" if requested == "native" else "offload mode tc"
    raise KernelError(f"cannot attach XDP ({requested}) to {interface.name}: {cause}; use {cure}")


def attach_tc(programs: Programs, netlink: IPRoute, interface: Interface, requested: str) -> Hook:
    """Our program goes first, since another may end the chain. Ours passes other traffic on."""
    _remove_stale_stubs(netlink, interface.ifindex)
    if requested != "clsact":
        try:
            return create_link("tcx", programs.tc, interface, ATTACH_TCX_INGRESS, BPF_F_BEFORE)
        except OSError as error:
            if requested == "tcx" or error.errno != errno.EINVAL:
                raise KernelError(
                    f"cannot attach TCX to {interface.name}: {error.strerror}; "
                    "it needs Linux 6.6, and --tc clsact does not"
                ) from None
    try:
        return _attach_stub(programs, netlink, interface.ifindex)
    except NetlinkError as error:
        raise KernelError(
            f"cannot add a clsact filter to {interface.name}: {os.strerror(error.code)}; "
            "the kernel needs sch_ingress and cls_bpf"
        ) from None


def _filters(netlink: IPRoute, ifindex: int) -> list[Any]:
    try:
        return list(netlink.get_filters(ifindex, parent=CLSACT_INGRESS))
    except NetlinkError:
        return []


def _priority(tc_filter: Any) -> int:
    return int(tc_filter["info"]) >> 16


def _stubs(netlink: IPRoute, ifindex: int) -> dict[int, int]:
    """The priority of each Subduct filter, by its handle, which is its daemon's pid."""
    return {
        each["handle"]: _priority(each)
        for each in _filters(netlink, ifindex)
        if each.get("kind") == "bpf"
        and (options := each.get("options"))
        and options.get_attr("TCA_BPF_NAME") == f"subduct-{each['handle']}"
    }


def _remove_stub(netlink: IPRoute, ifindex: int, owner: int) -> None:
    if priority := _stubs(netlink, ifindex).get(owner):
        with contextlib.suppress(NetlinkError):  # The interface may be gone.
            netlink.tc("del-filter", "bpf", ifindex, owner, prio=priority, **STUB_OPTIONS)


def _remove_stale_stubs(netlink: IPRoute, ifindex: int) -> None:
    for owner in _stubs(netlink, ifindex):
        if owner == os.getpid() or not Path(f"/proc/{owner}").exists():
            _remove_stub(netlink, ifindex, owner)


def _attach_stub(programs: Programs, netlink: IPRoute, ifindex: int) -> Hook:
    try:
        netlink.tc("add", "clsact", ifindex)
    except NetlinkError as error:
        if error.code != errno.EEXIST:
            raise
    pid = os.getpid()
    options = {"fd": programs.stub, "name": f"subduct-{pid}", "direct_action": True} | STUB_OPTIONS
    # Nothing comes before priority 1, but among its BPF filters the newest runs first.
    ahead = [max(_priority(each) - 1, 1) for each in _filters(netlink, ifindex)]
    try:
        netlink.tc("add-filter", "bpf", ifindex, pid, prio=min([STUB_PRIORITY, *ahead]), **options)
    except NetlinkError:  # A filter of another kind has priority 1, and does not share it.
        netlink.tc("add-filter", "bpf", ifindex, pid, prio=STUB_PRIORITY, **options)
    return Hook(
        "clsact",
        lambda: _remove_stub(netlink, ifindex, pid),
        lambda: pid in _stubs(netlink, ifindex),
    )
