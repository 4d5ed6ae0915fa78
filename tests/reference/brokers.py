"""Both brokers, started from the same configuration."""

import contextlib
import tempfile
from pathlib import Path

from harness.daemon import Daemon


@contextlib.contextmanager
def configured(start, config, *flags):
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "broker.conf")
        file.write_text(config)
        with start("-c", str(file), *flags) as daemon:
            daemon.config = file
            yield daemon


@contextlib.contextmanager
def both(config, *our_flags):
    with (
        configured(Daemon.subduct, config, *our_flags) as ours,
        configured(Daemon.nats_server, config) as theirs,
    ):
        yield ours, theirs


def same_result(brokers, scenario):
    """What the scenario sees, which must be the same at both."""
    ours, theirs = map(scenario, brokers)
    assert ours == theirs, f"\n  ours: {ours}\ntheirs: {theirs}"
    return ours
