import contextlib

import pytest

from cli.processes import running
from client.fixtures import *  # noqa: F403


@pytest.fixture
def start(endpoint):
    """Starts a command over `endpoint`."""
    flags = ["-s", endpoint.url, *(["--datagram"] if endpoint.datagram else [])]
    with contextlib.ExitStack() as stack:
        yield lambda name, *args, **how: stack.enter_context(running(name, *flags, *args, **how))
