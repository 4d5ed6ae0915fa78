"""A broker of its own for each figure, so that none inherits another's memory."""

import contextlib
import os
import socket
import tempfile
from collections.abc import Iterator
from pathlib import Path

from subduct_experiments.drivers import load_driver
from subduct_experiments.drivers.driver import Berth
from subduct_experiments.generator.wiring import Address
from subduct_experiments.plan import Variant
from subduct_experiments.system.process import BrokerProcess

HOST = "127.0.0.1"


@contextlib.contextmanager
def started(variant: Variant) -> Iterator[tuple[BrokerProcess, Address]]:
    """Meanwhile this process has the first CPU, and the broker the others."""
    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]
    cpus = sorted(os.sched_getaffinity(0))
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="subduct-")))
        driver = load_driver(variant.broker)(variant, Berth(HOST, port, None, folder))
        process = BrokerProcess(driver.command(), cpus[1:] or cpus, folder)
        stack.callback(process.close)
        process.wait_until_ready(driver.ready_words, driver.start_timeout_s)
        os.sched_setaffinity(0, cpus[:1])
        stack.callback(os.sched_setaffinity, 0, cpus)
        yield process, (HOST, port)
