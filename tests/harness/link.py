"""A broker and its clients at the two ends of a plain veth pair, or of two virtio-net devices."""

import contextlib

from harness import virtio
from harness.daemon import Daemon
from harness.network import Host
from harness.waiting import eventually
from harness.wire import DatagramWire
from subduct.control import Control

BROKER, CLIENTS = "10.77.0.1", "10.77.0.2"
BROKER_6, CLIENTS_6 = "fd77::1", "fd77::2"


class Link(contextlib.ExitStack):
    def __enter__(self):
        super().__enter__()
        self.near, self.far = self.enter_context(Host()), self.enter_context(Host())
        self.wire()
        return self

    def wire(self):
        self.near.wire_to(self.far, ("near0", BROKER, BROKER_6), ("far0", CLIENTS, CLIENTS_6))

    def serve(self, *args):
        self.daemon = self.enter_context(
            Daemon.subduct("--iface", "near0", *args, prefix=self.near.prefix, host="0.0.0.0")
        )
        self.control = Control(self.daemon.control)
        return self.daemon

    def dial(self, kind=DatagramWire, *, on=None, host=BROKER, **options):
        with (on or self.far).entered():
            return self.enter_context(contextlib.closing(kind(self.daemon, host=host, **options)))

    def settle(self):
        """Waits until the kernel knows all that the core knows. Returns the status."""
        status = eventually(lambda: (status := self.control.status())["settled"] and status, 120)
        if virtio.ADDRESSES and status["mode"] in ("filter", "xdp", "full"):
            for interface in status["interfaces"]:
                assert "master" in interface or interface["xdp"] == "native", interface
        return status

    def kernel_deliveries(self, publisher, subject, *payloads, **options):
        """Publishes one frame, and returns how many deliveries the kernel made of it."""
        before = self.settle()["kernel_deliveries"]
        publisher.publish(subject, *payloads, **options)
        assert publisher.frames() == []
        return self.control.status()["kernel_deliveries"] - before

    def frozen(self):
        return self.daemon.frozen()
