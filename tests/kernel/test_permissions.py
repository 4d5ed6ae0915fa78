"""Permissions hold in the kernel, and what they allow is still offloaded."""

import pytest

from harness.configured import reload, users, write_config
from harness.link import Link

pytestmark = pytest.mark.kernel


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    with Link() as link:
        link.file = tmp_path_factory.mktemp("config") / "broker.conf"
        write_config(link.file, "")
        link.serve("-c", str(link.file), "--offload", "full")
        yield link


def test_what_is_revoked_stops_in_the_kernel_and_what_is_granted_starts(secured):
    def configure(writer=None, reader=None):
        config = users(writer=writer, reader=reader, root=None)
        assert reload(secured.daemon, secured.file, config) is None

    def forwarded():
        """While the daemon is frozen, right after the reload."""
        with secured.frozen():
            for subject in b"a.open", b"a.secret":
                writer.publish(subject, subject)
            return reader.arrivals()

    def delivered_later():
        writer.frames()
        return [payload for *_, payload in reader.messages()]

    configure()
    writer, reader = (secured.dial(user=name, password="p") for name in ("writer", "reader"))
    reader.ask(b"SUB a.* 1\r\n")
    secured.settle()
    assert (forwarded(), delivered_later()) == ([b"a.open", b"a.secret"], [])
    configure(writer={"publish": {"allow": "a.>", "deny": "a.secret"}})
    assert (forwarded(), delivered_later()) == ([b"a.open"], [])
    assert b'Publish to "a.secret"' in writer.ask()
    configure(reader={"subscribe": {"deny": "a.secret"}})
    assert (forwarded(), delivered_later()) == ([], [b"a.open"])
    configure()
    assert (forwarded(), delivered_later()) == ([b"a.open", b"a.secret"], [])
    configure(reader={"subscribe": "b"})
    assert (forwarded(), delivered_later()) == ([], [])
    configure()
    reader.ask(b"SUB a.* 2\r\n")
    reload(secured.daemon, secured.file, users(reader=None))
    assert forwarded() == []


def test_rules_with_inner_wildcards_are_judged_in_the_kernel(secured):
    rules = {"publish": {"allow": ["a.*.c", "*.b.>"], "deny": ["a.secret.*", "*.*.*.d"]}}
    assert reload(secured.daemon, secured.file, users(writer=rules, root=None)) is None
    writer, reader = (secured.dial(user=name, password="p") for name in ("writer", "root"))
    reader.ask(b"SUB > 1\r\n")
    secured.settle()
    allowed, refused = [b"a.x.c", b"z.b.c.e"], [b"a.x.d", b"a.secret.c", b"z.b.c.d", b"z.b"]
    with secured.frozen():
        for subject in *refused, *allowed:
            writer.publish(subject, subject)
        assert reader.arrivals() == allowed
    assert writer.frames() == reader.frames() == []
    assert writer.ask().count(b"Permissions Violation") == len(refused)
    reader.ask(b"UNSUB 1\r\n")


def test_a_service_that_may_only_answer_does_so_with_offload_on(secured):
    config = users(root=None, service={"subscribe": "ask", "allow_responses": True})
    reload(secured.daemon, secured.file, config)
    caller, service = (secured.dial(user=name, password="p") for name in ("root", "service"))
    caller.ask(b"SUB box.* 1\r\n")
    service.ask(b"SUB ask 1\r\n")
    assert secured.kernel_deliveries(caller, b"ask", b"?", reply=b"box.1") == 0
    assert service.receive().reply == b"box.1"
    for subject in b"box.2", b"box.1", b"box.1":
        assert secured.kernel_deliveries(service, subject, b"!") == 0
    assert caller.messages() == [(1, b"box.1", b"!")]


@pytest.mark.parametrize("mode", ["off", "full"])
def test_max_payload_holds_for_frames_from_the_reload_that_lowers_it(shared, dial, mode):
    assert reload(shared.daemon, shared.file, {}) is None
    shared.control.set_offload(mode)
    publisher, subscriber = dial(), dial()
    subscriber.ask(b"SUB a 1\r\n")
    assert shared.kernel_deliveries(publisher, b"a", bytes(101)) == (mode == "full")
    assert reload(shared.daemon, shared.file, {"max_payload": 100}) is None
    assert shared.kernel_deliveries(publisher, b"a", bytes(100)) == (mode == "full")
    assert shared.kernel_deliveries(publisher, b"a", bytes(100), bytes(100)) == 0
    publisher.publish(b"a", bytes(101))
    assert publisher.rest() == b"-ERR 'Maximum Payload Violation'\r\n"
    assert [len(payload) for *_, payload in subscriber.messages()] == [101, 100, 100, 100]
    assert reload(shared.daemon, shared.file, {}) is None
