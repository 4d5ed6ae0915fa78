import contextlib

import pytest

from harness.link import Link
from harness.waiting import eventually


@pytest.fixture
def link():
    with Link() as made:
        yield made


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """One daemon for a module's tests."""
    with Link() as made:
        made.file = tmp_path_factory.mktemp("config") / "broker.conf"
        made.file.touch()
        made.serve("--workers", "2", "-c", str(made.file))
        yield made


@pytest.fixture
def dial(shared):
    """Clients of the shared daemon, in mode full unless the test switches it."""
    shared.control.set_offload("full")
    with contextlib.ExitStack() as clients:
        yield lambda *kind, **options: clients.enter_context(
            contextlib.closing(shared.dial(*kind, **options))
        )
    eventually(lambda: shared.control.status()["connections"] == 0)
