import pytest

from server.monitoring.watched import Watched, start


@pytest.fixture(scope="module")
def shared():
    with start("--workers", "2") as daemon:
        yield daemon


@pytest.fixture
def broker(shared):
    watched = Watched(shared)
    yield watched
    watched.hang_up()
