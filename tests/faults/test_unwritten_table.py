"""The fence must never come down over a change that did not reach the kernel's maps."""

import contextlib

import pytest

from faults.offload_scenarios import offloaded_broker
from harness.waiting import eventually
from harness.wire import DatagramWire
from subduct.errors import SubductError

pytestmark = pytest.mark.kernel

FAIL_ONCE = """
import errno, inspect, os, pkgutil
owner, name = pkgutil.resolve_name({owner!r}), {name!r}
sound = vars(owner).get(name) or (lambda it, *a, **k: it.__getattr__(name)(*a, **k))
def failing(*args, **options):
    if {condition}:
        setattr(owner, name, sound)
        raise OSError(errno.ENOBUFS, os.strerror(errno.ENOBUFS))
    return sound(*args, **options)
setattr(owner, name, failing)
os.write(2, b"The fault is injected\\n")
"""
IS_ASKED = "any(each.function == '_status' for each in inspect.stack())"


@pytest.fixture(scope="module")
def broker():
    with offloaded_broker() as made:
        yield made


def fail_once(broker, owner, name, condition="True"):
    broker.inject(
        FAIL_ONCE.format(owner=owner, name=name, condition=condition), "The fault is injected"
    )


@pytest.mark.parametrize("request_name", ["route", "get_links"])
def test_a_failed_netlink_request_is_made_again_and_offload_resumes(broker, request_name):
    with broker.dial(DatagramWire) as publisher, broker.dial(DatagramWire) as subscriber:
        subscriber.ask(b"SUB a 1\r\n")
        since = len(broker.daemon.log)
        fail_once(broker, "pyroute2:IPRoute", request_name)
        broker.link.near.run(f"ip link set near0 alias {request_name}")
        broker.daemon.wait_for_log("Cannot read the host's routes: No buffer", since=since)
        eventually(lambda: broker.control.status()["table"]["sessions"] == 2)
        assert broker.link.kernel_deliveries(publisher, b"a", b"x") == 1


def test_a_failed_write_ends_the_daemon_even_if_a_caller_could_be_told_of_it(broker):
    broker.daemon.is_doomed = True
    fail_once(broker, "subduct_kernel.loader.session_writer:SessionWriter", "write", IS_ASKED)
    with contextlib.suppress(SubductError):
        broker.control.status()
    assert broker.daemon.process.wait(20) > 0
    broker.daemon.wait_for_log("cannot write the kernel's table: .* No buffer space")
