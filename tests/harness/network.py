"""Hosts made with iproute2 alone, as somebody else would make them."""

import contextlib
import ctypes
import secrets
import subprocess
from pathlib import Path

from harness import virtio

libc = ctypes.CDLL(None, use_errno=True)


class Host:
    def __init__(self):
        self.name = f"subduct-test-{secrets.token_hex(4)}"
        self.prefix = ["ip", "netns", "exec", self.name]

    def __enter__(self):
        subprocess.run(["ip", "netns", "add", self.name], check=True)
        self.run("ip link set lo up")
        self.run("sysctl -w net.ipv6.conf.default.accept_dad=0")
        return self

    def __exit__(self, *_):
        virtio.unplug(lambda end: end[0] == self.name)
        subprocess.run(["ip", "netns", "delete", self.name], check=True)

    def run(self, command):
        done = subprocess.run([*self.prefix, *command.split()], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def wire_to(self, other, ours, theirs):
        """Each end is given as its name and its addresses, in a /24 or a /64."""
        if virtio.ADDRESSES:
            virtio.plug((self.name, ours[0]), (other.name, theirs[0]))
        else:
            self.run(f"ip link add {ours[0]} type veth peer name {theirs[0]} netns {other.name}")
        self.bring_up(*ours)
        other.bring_up(*theirs)

    def bring_up(self, name, *addresses):
        for address in addresses:
            self.run(f"ip address add {address}/{'64 nodad' if ':' in address else 24} dev {name}")
        self.run(f"ip link set {name} up")

    @contextlib.contextmanager
    def entered(self):
        """Sockets that this thread opens meanwhile belong to the host."""
        with Path("/proc/thread-self/ns/net").open() as home:
            with Path("/run/netns", self.name).open() as there:
                assert libc.setns(there.fileno(), 0) == 0
            try:
                yield
            finally:
                assert libc.setns(home.fileno(), 0) == 0
