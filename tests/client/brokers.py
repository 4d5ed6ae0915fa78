"""Brokers of either kind, started from a configuration file."""

import contextlib
import signal
import tempfile
from pathlib import Path

import pytest

from harness.daemon import Daemon

KINDS = [pytest.param("nats_server", marks=pytest.mark.nats_server), "subduct"]


@contextlib.contextmanager
def configured(kind, text, *args):
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "broker.conf")
        config.write_text(text)
        with getattr(Daemon, kind)("-c", str(config), *args) as daemon:
            daemon.config = config
            yield daemon


def reload(daemon, text):
    daemon.config.write_text(text)
    daemon.process.send_signal(signal.SIGHUP)


async def assert_works(client):
    subscription = await client.subscribe("check", confirm=True)
    await client.publish("check", b"x")
    assert (await subscription.next(10)).data == b"x"
    await subscription.unsubscribe()
