import pytest

from harness.link import Link
from harness.wire import Wire
from server.monitoring.monitored_broker import MonitoredBroker
from subduct.cli.dashboard.sample import TRAFFIC, take_sample
from subduct.cli.dashboard.screen import kernel_share
from subduct.cli.dashboard.sources import ControlSource


@pytest.mark.kernel
def test_what_the_kernel_forwards_is_counted_once():
    with Link() as link:
        broker = MonitoredBroker(link.serve("--offload", "full", "-m", "-1"))
        publisher, one, two, stream = link.dial(), link.dial(), link.dial(), link.dial(Wire)
        one.ask(b"SUB single 1\r\nSUB fan 2\r\nSUB split 3\r\n")
        two.ask(b"SUB fan 1\r\n")
        stream.ask(b"SUB split 1\r\n")
        assert link.kernel_deliveries(publisher, b"single", b"a", b"bb") == 2
        assert link.kernel_deliveries(publisher, b"fan", b"cccc") == 2
        assert link.kernel_deliveries(publisher, b"split", b"d" * 8) == 1
        assert link.kernel_deliveries(publisher, b"unheard", b"e" * 16) == 0
        assert stream.ask().count(b"MSG") == 1

        with link.near.entered():
            varz, connections, metrics = broker.get("/varz"), broker.connections(), broker.metrics()
            offloadz, subsz = broker.get("/offloadz"), broker.get("/subsz?subs=1&test=single")
        assert [varz[name] for name in TRAFFIC] == [5, 6, 31, 27]
        assert [[each[name] for name in TRAFFIC] for each in connections] == [
            [5, 0, 31, 0],
            [0, 4, 0, 15],
            [0, 1, 0, 4],
            [0, 1, 0, 8],
        ]
        assert [
            [metrics[f"subduct_{name}_total", path] for path in ("kernel", "userspace")]
            for name in ("messages_in", "messages_out", "bytes_in", "bytes_out")
        ] == [[4, 1], [5, 1], [23, 8], [19, 8]]
        assert metrics["subduct_offload_mode", "full"] == 1
        assert (offloadz["mode"], offloadz["kernel_deliveries"]) == ("full", 5)
        assert subsz["subscriptions_list"][0]["msgs"] == 2
        sample = take_sample(ControlSource(link.daemon.control), "cid", 1)
        assert kernel_share(sample.work) == "83.3%"
