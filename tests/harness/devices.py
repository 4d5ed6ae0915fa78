"""What real hosts have and a plain veth lacks: others' TC programs, and headers in pages."""

import contextlib
import ctypes
import fcntl
import os
import select
import socket
import struct
import threading

import pytest

from harness.linux import LINUX
from subduct_kernel.loader.hooks import ATTACH_TCX_INGRESS, BPF_F_BEFORE
from subduct_kernel.loader.libbpf import PROGRAM_TYPE_TC, libbpf

TUNSETIFF, TAP_FLAGS, PAGED_FLAGS = 0x400454CA, 0x1002, 0x30
SOL_PACKET, PACKET_QDISC_BYPASS = 263, 20
BLOCKED_BYTES = 1111

needs_native_veth = pytest.mark.skipif(
    LINUX < (6, 3), reason="native XDP on a veth needs Linux 6.3"
)
needs_tcx = pytest.mark.skipif(LINUX < (6, 6), reason="TCX needs Linux 6.6")


def firewall_first(host, device):
    """A TCX program at the head of the chain, which it ends. It drops packets of BLOCKED_BYTES."""
    steps = [
        (0x61, 0x12, 0, 0),  # r2 = skb->len
        (0xB7, 0, 0, 0),  # r0 = TC_ACT_OK
        (0x55, 2, 1, BLOCKED_BYTES),  # if r2 != BLOCKED_BYTES, skip the next
        (0xB7, 0, 0, 2),  # r0 = TC_ACT_SHOT
        (0x95, 0, 0, 0),  # exit
    ]
    return attached(host, device, steps)


@contextlib.contextmanager
def attached(host, device, steps, hook=ATTACH_TCX_INGRESS, place=BPF_F_BEFORE):
    """Puts these instructions at the head of a TCX chain, or with no `place` at its end."""
    code = b"".join(struct.pack("<BBhi", *step) for step in steps)
    count, options = ctypes.c_size_t(len(steps)), struct.pack("NQ", 16, place)
    program = libbpf().bpf_prog_load(PROGRAM_TYPE_TC, b"test", b"MIT", code, count, None)
    with host.entered():
        index = socket.if_nametoindex(device)
        link = libbpf().bpf_link_create(program, index, hook, options)
    os.close(program)
    assert link >= 0, os.strerror(-link)
    try:
        yield
    finally:
        os.close(link)


def packet_socket(host, device):
    """What it sends passes no TC program on its way out."""
    with host.entered():
        sock = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
    sock.setsockopt(SOL_PACKET, PACKET_QDISC_BYPASS, True)
    sock.bind((device, 0))
    return sock


def open_tap(host, name, *addresses, flags=0):
    with host.entered():
        tap = os.open("/dev/net/tun", os.O_RDWR)
        fcntl.ioctl(tap, TUNSETIFF, struct.pack("16sH22x", name.encode(), TAP_FLAGS | flags))
    host.bring_up(name, *addresses)
    return tap


class PagedWire(contextlib.ExitStack):
    """Two TAPs. The near one gets only the first `linear_bytes` of a packet in its linear area."""

    linear_bytes = 14

    def __init__(self, near, ours, far, theirs):
        """Each end is given as its name and its addresses."""
        super().__init__()
        self._near, self._far = open_tap(near, *ours, flags=PAGED_FLAGS), open_tap(far, *theirs)
        self.callback(os.close, self._near)
        self.callback(os.close, self._far)
        near.run(f"ethtool -K {ours[0]} gro off")  # It would pull the headers in.
        self._done = os.eventfd(0)
        self.callback(os.close, self._done)
        relay = threading.Thread(target=self._relay)
        relay.start()
        self.callback(relay.join)
        self.callback(os.eventfd_write, self._done, 1)

    def _relay(self):
        while self._done not in (
            ready := select.select([self._near, self._far, self._done], [], [])[0]
        ):
            if self._near in ready:
                os.write(self._far, os.read(self._near, 1 << 16))
            if self._far in ready:
                packet, cut = os.read(self._far, 1 << 16), self.linear_bytes
                os.writev(self._near, [piece for piece in (packet[:cut], packet[cut:]) if piece])
