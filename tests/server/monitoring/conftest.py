import pytest

from server.monitoring.monitored_broker import MonitoredBroker, start


@pytest.fixture(scope="module")
def shared():
    with start("--workers", "2") as daemon:
        yield daemon


@pytest.fixture
def broker(shared):
    watched = MonitoredBroker(shared)
    yield watched
    watched.hang_up()
