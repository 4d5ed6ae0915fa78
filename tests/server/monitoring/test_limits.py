import pytest

from harness.configured import Configured
from server.monitoring.monitored_broker import MonitoredBroker, start
from subduct.core.policy import Limits


@pytest.mark.parametrize(("given", "in_force"), [("0", Limits().pending_budget), ("1GB", 1 << 30)])
def test_the_limit_on_all_pending_output_is_shown_as_it_is_in_force(given, in_force):
    with start("--max-pending-total", given) as daemon:
        broker = MonitoredBroker(daemon)
        assert broker.get("/varz")["subduct_max_pending_total"] == in_force
        assert broker.metrics()["subduct_max_pending_total_bytes",] == in_force
        assert f"Pending output is limited to {in_force:,} bytes" in daemon.log


def test_a_list_that_is_made_in_parts_has_each_subscription_once():
    with start() as daemon, MonitoredBroker(daemon) as broker:
        client = broker.dial()
        client.ask(b"".join(b"SUB a.%d %d\r\n" % (sid, sid) for sid in range(40_000)))
        client.ask(b"PUB a.7 0\r\n\r\n")
        (shown,) = broker.get("/connz?subs=detail")["connections"]
    listed = shown["subscriptions_list_detail"]
    assert sorted(int(each["sid"]) for each in listed) == list(range(40_000))
    assert [each["subject"] for each in listed if each["msgs"]] == ["a.7"]
    assert (shown["subscriptions"], shown["out_msgs"]) == (40_000, 1)


def test_metadata_is_shown_and_only_so_many_closed_clients_are_remembered():
    text = "http: -1, max_closed_clients: 2, server_metadata { Rack: r12 }"
    with Configured(text) as configured, MonitoredBroker(configured.daemon) as broker:
        assert broker.get("/varz")["metadata"] == {"Rack": "r12"}
        for _ in range(3):
            broker.dial()
            broker.hang_up()
        assert [each["cid"] for each in broker.connections("state=closed")] == [2, 3]
