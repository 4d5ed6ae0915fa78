"""The faults that need the kernel's table, and a broker that has a small one."""

import contextlib

from faults.broker import Broker
from harness.link import BROKER, Link
from harness.waiting import eventually
from harness.wire import DatagramWire
from subduct_kernel.layout import MODES

ROOM = 128  # nodes, and as many receivers
SMALL_MAPS = f"""
from subduct_kernel.layout import Capacity
Capacity.__new__.__defaults__ = (Capacity().fanout, {ROOM})
"""


@contextlib.contextmanager
def offloaded_broker(*args, prefix=()):
    """Meanwhile this thread is on the clients' side of the link."""
    with Link() as link, link.far.entered():
        options = {"prefix": [*link.near.prefix, *prefix], "host": BROKER, "patch": SMALL_MAPS}
        config = {"subduct": {"offload": "full"}}
        with Broker("--iface", "near0", *args, config=config, **options) as broker:
            broker.link, link.control = link, broker.control
            yield broker


def is_offloaded(broker, healthy):
    before = broker.link.settle()["kernel_deliveries"]
    healthy.advance()
    return broker.control.status()["kernel_deliveries"] > before


def _overfill(broker, healthy, subjects):
    def fallbacks():
        return broker.link.settle()["kernel"]["fallbacks"]["table_full"]

    with broker.dial(DatagramWire) as publisher, broker.dial(DatagramWire) as subscriber:
        subscriber.ask(b"".join(b"SUB %b %d\r\n" % (each, n) for n, each in enumerate(subjects)))
        before = fallbacks()
        for subject in sorted(set(subjects)):
            publisher.publish(subject, b"x")
            assert publisher.frames() == []
        expected = [(sid, subject, b"x") for sid, subject in enumerate(subjects)]
        assert sorted(subscriber.messages()) == expected
        assert fallbacks() > before
        healthy.advance()
    eventually(lambda: is_offloaded(broker, healthy))


def out_of_nodes(broker, healthy):
    _overfill(broker, healthy, [b"many.%d" % number for number in range(2 * ROOM)])


def out_of_places_for_receivers(broker, healthy):
    _overfill(broker, healthy, [b"wide.a", b"wide.b", b"wide.c"] * (ROOM // 2))


def mode_switches(broker, healthy):
    """By the control socket, and by a reload."""
    for mode in MODES:
        assert broker.control.set_offload(mode)["mode"] == mode
        healthy.advance()
        assert is_offloaded(broker, healthy) == (mode not in ("off", "filter"))
    assert broker.reload(subduct={"offload": "off"}) is None
    assert not is_offloaded(broker, healthy)
    assert broker.reload() is None
    assert is_offloaded(broker, healthy)


def interface_changes_while_descriptors_are_out(broker, healthy):
    since = len(broker.daemon.log)
    with broker.file_limit():
        for mtu in 1400, 1500:
            broker.link.near.run(f"ip link set near0 mtu {mtu}")
        broker.daemon.wait_for_log("Cannot check the offload's interfaces: Too many", since=since)
        healthy.advance()
    eventually(lambda: is_offloaded(broker, healthy))


WITH_OFFLOAD = [
    *(out_of_nodes, out_of_places_for_receivers, mode_switches),
    interface_changes_while_descriptors_are_out,
]
