from pathlib import Path

import pytest

from faults import scenarios
from faults.offload_scenarios import WITH_OFFLOAD, is_offloaded, offloaded_broker
from harness.waiting import eventually

pytestmark = pytest.mark.kernel

NO_LOCKED_MEMORY = ["prlimit", "--memlock=0", "setpriv", "--bounding-set=-ipc_lock,-sys_resource"]
FAULTS = [*WITH_OFFLOAD, scenarios.reloads, scenarios.flood_of_bad_datagrams]


@pytest.fixture(scope="module", params=["auto", "epoll"])
def broker(request):
    with offloaded_broker("--io", request.param, "--workers", "2", prefix=NO_LOCKED_MEMORY) as made:
        yield made


@pytest.fixture
def healthy(broker):
    eventually(lambda: broker.count("connections") == 0)
    with broker.leaving_nothing_behind(), broker.healthy_clients(frames=True) as made:
        eventually(lambda: is_offloaded(broker, made))
        yield made


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.__name__)
def test_healthy_clients_lose_nothing(broker, healthy, fault):
    fault(broker, healthy)


def test_offload_needs_no_locked_memory(broker, healthy):
    limits = Path(f"/proc/{broker.daemon.process.pid}/limits").read_text()
    assert "Max locked memory 0 0 bytes" in " ".join(limits.split())
    assert is_offloaded(broker, healthy)
