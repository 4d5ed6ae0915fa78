"""A session that the kernel had no room for is offloaded once there is some."""

import pytest

from faults.offload_scenarios import ROOM, offloaded_broker
from harness.configured import users
from harness.waiting import eventually
from harness.wire import DatagramWire

pytestmark = pytest.mark.kernel

WRITE = "subduct_kernel.loader.libbpf.Map.write"
REFUSE_SESSIONS = f"""
import errno, sys, subduct_kernel.loader.libbpf
def write(self, key, value, write={WRITE}):
    if hasattr(value, "secret_low"):
        raise OSError(errno.ENOMEM, "Cannot allocate memory")
    write(self, key, value)
write.usual, {WRITE} = {WRITE}, write
print("refusing", file=sys.stderr)
"""
ACCEPT_SESSIONS = f"""
import sys, subduct_kernel.loader.libbpf
{WRITE} = {WRITE}.usual
print("accepting", file=sys.stderr)
"""


def test_its_rules_are_written_when_the_table_has_room_again():
    with offloaded_broker() as broker:
        link = broker.link
        link.daemon, rules = broker.daemon, {"publish": ["a.b.c.d.e.f.g.h"]}
        assert broker.reload(**users(writer=rules, reader=None)) is None
        subscriber, hog = (link.dial(user="reader", password="p") for _ in range(2))
        subscriber.ask(b"SUB a.> 1\r\n")
        hog.ask(b"".join(b"SUB many.%d %d\r\n" % (n, n) for n in range(ROOM)))
        publisher = link.dial(user="writer", password="p")
        assert link.kernel_deliveries(publisher, b"a.b.c.d.e.f.g.h", b"x") == 0
        hog.close()
        eventually(lambda: link.kernel_deliveries(publisher, b"a.b.c.d.e.f.g.h", b"x") == 1)
        assert link.kernel_deliveries(publisher, b"a.b", b"x") == 0
        assert b"Permissions Violation" in publisher.ask()


def test_it_is_written_when_its_map_has_memory_again():
    with offloaded_broker() as broker, broker.dial(DatagramWire) as subscriber:
        subscriber.ask(b"SUB a 1\r\n")
        broker.link.settle()
        broker.inject(REFUSE_SESSIONS, "refusing")
        with broker.dial(DatagramWire) as publisher:
            assert broker.link.kernel_deliveries(publisher, b"a", b"x") == 0
            broker.inject(ACCEPT_SESSIONS, "accepting")
            eventually(lambda: broker.link.kernel_deliveries(publisher, b"a", b"x") == 1)
