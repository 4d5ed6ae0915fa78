"""Makes a veth behave like a NIC. docs/reference/links.md explains the mechanism."""

import contextlib
import ctypes
import errno
import fcntl
import os
import socket
import struct
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from subduct.errors import SubductError

BACKLOG_SETTING = Path("/proc/sys/net/core/netdev_max_backlog")
DEFAULT_BACKLOG_PACKETS = 1000
MASK_WORD_BITS = 32
SYS_FSOPEN, SYS_FSCONFIG, SYS_FSMOUNT = 430, 431, 432  # The same on x86-64 and arm64.
FSOPEN_CLOEXEC, FSCONFIG_CMD_CREATE, FSMOUNT_CLOEXEC = 1, 6, 1
SIOCETHTOOL, ETHTOOL_STSO, ETHTOOL_SGRO = 0x8946, 0x1F, 0x2C
IFREQ = struct.Struct("16sP16x")

_libc = ctypes.CDLL(None, use_errno=True)


@dataclass(frozen=True)
class Link:
    """Where the hosts receive. With no CPUs it is a plain veth, which uses the sender's CPU."""

    broker_cpus: tuple[int, ...] = ()
    client_cpus: tuple[int, ...] = ()
    """One for each client host."""
    native_xdp: bool = False

    @property
    def needs_bridge(self) -> bool:
        """Native XDP runs before its own interface's RPS, so an earlier interface must steer."""
        return self.native_xdp and bool(self.broker_cpus)


PLAIN_VETH = Link()


def backlog_packets() -> int:
    """Returns how many steered packets can wait for one CPU. The kernel drops any more.

    Only the machine's first namespace shows the setting, so a container takes it for the default.
    """
    return int(BACKLOG_SETTING.read_text()) if BACKLOG_SETTING.exists() else DEFAULT_BACKLOG_PACKETS


def steer(interface: str, cpus: Collection[int]) -> None:
    """Has these CPUs do the receive work of an interface in this thread's namespace.

    RPS chooses among them by a hash of the flow, so a flow stays in order.
    """
    mask = cpu_mask(cpus)
    with _sysfs() as root:
        setting = root / f"class/net/{interface}/queues/rx-0/rps_cpus"
        if not setting.exists():
            raise _no_nic_link("this kernel has no RPS", "use one that is built with CONFIG_RPS")
        try:
            setting.write_text(mask)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.EOVERFLOW):
                raise _no_nic_link(f"cannot set RPS: {error.strerror}", "run as root") from None
        # The kernel leaves out the CPUs that it will not use, and fails only if none remains.
        taken = int(setting.read_text().replace(",", ""), 16)
    if refused := [cpu for cpu in cpus if not taken >> cpu & 1]:
        raise _no_nic_link(
            f"RPS refuses CPU {refused[0]}", "use CPUs that are online, and not isolated at boot"
        )


def cpu_mask(cpus: Collection[int]) -> str:
    """Returns the CPUs as sysfs takes them: hexadecimal words with commas, the highest first."""
    words = [0] * (max(cpus) // MASK_WORD_BITS + 1)
    for cpu in cpus:
        words[cpu // MASK_WORD_BITS] |= 1 << cpu % MASK_WORD_BITS
    return ",".join(f"{word:x}" for word in reversed(words))


def enable_gro(interface: str) -> None:
    """Gives a veth a NAPI ring, as an XDP program would."""
    _ethtool(interface, ETHTOOL_SGRO, 1)


def disable_tso(interface: str) -> None:
    """A veth then sends all its packets through its peer's NAPI ring, if that has one."""
    _ethtool(interface, ETHTOOL_STSO, 0)


def _ethtool(interface: str, command: int, value: int) -> None:
    request = (ctypes.c_uint32 * 2)(command, value)
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as any_socket:
        ifreq = IFREQ.pack(interface.encode(), ctypes.addressof(request))
        try:
            fcntl.ioctl(any_socket, SIOCETHTOOL, ifreq)
        except OSError as error:
            raise SubductError(
                f'cannot prepare a veth for native XDP ({error.strerror}): use xdp = "generic"'
            ) from None


@contextlib.contextmanager
def _sysfs() -> Iterator[Path]:
    """Yields a sysfs of this thread's network namespace, since /sys shows that of its mounter.

    The mount is attached to no folder, so nobody else sees it, and it ends with its descriptor.
    """
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, context := _mount_call(SYS_FSOPEN, b"sysfs", FSOPEN_CLOEXEC))
        _mount_call(SYS_FSCONFIG, context, FSCONFIG_CMD_CREATE, None, None, 0)
        stack.callback(os.close, mount := _mount_call(SYS_FSMOUNT, context, FSMOUNT_CLOEXEC, 0))
        yield Path(f"/proc/self/fd/{mount}")


def _mount_call(number: int, *arguments: int | bytes | None) -> int:
    result: int = _libc.syscall(number, *arguments)
    if result < 0:
        raise _no_nic_link(
            f"cannot mount a writable sysfs: {os.strerror(ctypes.get_errno())}",
            "run as root, outside any container that forbids it",
        )
    return result


def _no_nic_link(cause: str, cure: str) -> SubductError:
    return SubductError(f"cannot make a nic link ({cause}): {cure}, or choose the link veth")
