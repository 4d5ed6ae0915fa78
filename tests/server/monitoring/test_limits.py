import pytest

from server.monitoring.monitored_broker import MonitoredBroker, start
from subduct.core.policy import Limits


@pytest.mark.parametrize(("given", "in_force"), [("0", Limits().pending_budget), ("1GB", 1 << 30)])
def test_the_limit_on_all_pending_output_is_shown_as_it_is_in_force(given, in_force):
    with start("--max-pending-total", given) as daemon:
        broker = MonitoredBroker(daemon)
        assert broker.get("/varz")["subduct_max_pending_total"] == in_force
        assert broker.metrics()["subduct_max_pending_total_bytes",] == in_force
        assert f"Pending output is limited to {in_force:,} bytes" in daemon.log
