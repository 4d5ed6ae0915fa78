import contextlib

import pytest

from harness.configured import Configured
from harness.daemon import Daemon
from harness.linux import LINUX
from harness.wire import DatagramWire, Wire
from subduct.control import Control

UNTUNED = "runs,shared-payloads,read-sizing,fast-parser,vectors,l1,l2,admission,zones"
SET_UPS = {
    "uring": ["--io", "uring"],
    "epoll": ["--io", "epoll"],
    "uring-3-workers": ["--io", "uring", "--workers", "3"],
    "epoll-2-workers": ["--io", "epoll", "--workers", "2"],
    "uring-untuned": ["--io", "uring", "--without", UNTUNED],
    "epoll-message-by-message": ["--io", "epoll", "--without", "coalescing,runs,read-sizing"],
    "uring-zero-copy": ["--with", "registered-files,zero-copy", "--workers", "2"],
    "uring-sqpoll": ["--with", "sqpoll"],
    "uring-bundles": ["--with", "bundles"],
}


@pytest.fixture(scope="module", params=SET_UPS)
def broker(request):
    if "bundles" in request.param and LINUX < (6, 10):
        pytest.skip("receive bundles need Linux 6.10")
    with Daemon.subduct(*SET_UPS[request.param]) as daemon:
        yield daemon


@pytest.fixture
def dial(broker):
    with contextlib.ExitStack() as stack:
        yield lambda kind=Wire, **options: stack.enter_context(
            contextlib.closing(kind(broker, **options))
        )


@pytest.fixture
def dial_udp(dial):
    return lambda **options: dial(DatagramWire, **options)


@pytest.fixture
def status(broker):
    return Control(broker.control).status


@pytest.fixture
def start():
    """Starts a daemon from a configuration that the test can change and reload."""
    with contextlib.ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(Configured(*args, **options))
