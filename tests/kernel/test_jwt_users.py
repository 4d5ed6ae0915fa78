"""The kernel serves the users of operator mode, within what their JWTs allow."""

import time

import pytest

from harness.configured import reload, write_config
from harness.devices import needs_tcx
from harness.jwts import Deployment, JwtUser
from harness.link import Link
from harness.waiting import eventually
from harness.wire import Wire, pub

pytestmark = [pytest.mark.kernel, needs_tcx]

WORLD = Deployment()
SHOP, OTHER = WORLD.add(), WORLD.add()


@pytest.fixture(scope="module")
def link(tmp_path_factory):
    with Link() as link:
        link.file = tmp_path_factory.mktemp("config") / "broker.conf"
        write_config(link.file, WORLD.config())
        link.serve("-c", str(link.file), "--offload", "tc", "--cut-through")
        yield link


def test_frames_keep_to_the_account_the_permissions_and_the_payload_limit(link):
    user = JwtUser(SHOP, pub={"deny": ["a.secret"]}, payload=4)
    writer = link.dial(jwt_user=user)
    # A reader's own limit bounds only what it publishes.
    reader, stranger = (link.dial(jwt_user=JwtUser(each, payload=0)) for each in (SHOP, OTHER))
    for each in reader, stranger:
        each.ask(b"SUB a.* 1\r\n")

    def forwarded(publisher, *messages):
        link.settle()
        with link.frozen():
            for subject, payload in messages:
                publisher.publish(subject, payload)
            return reader.arrivals()

    assert forwarded(writer, (b"a.secret", b"no"), (b"a.a", b"four")) == [b"four"]
    greedy = link.dial(jwt_user=JwtUser(SHOP, payload=4))
    assert forwarded(greedy, (b"a.a", b"large")) == []
    assert b"Maximum Payload Violation" in greedy.rest()
    assert (reader.messages(), stranger.messages()) == ([], [])
    WORLD.add(SHOP, revocations={user.key.public: int(time.time())})
    assert reload(link.daemon, link.file, WORLD.config()) is None
    assert b"User Authentication Revoked" in writer.rest()
    assert forwarded(writer, (b"a.a", b"late")) == []
    assert reader.messages() == []


def test_stock_clients_are_cut_through_within_their_account_and_payload_limit(link):
    writer = link.dial(Wire, jwt_user=JwtUser(OTHER, payload=4))
    reader, stranger = (link.dial(Wire, jwt_user=JwtUser(account)) for account in (OTHER, SHOP))
    for each in reader, stranger:
        each.ask(b"SUB b 1\r\n")

    def is_cut_through():
        before = link.settle()["cut_through_deliveries"]
        writer.send(pub(b"b", b"x"))
        assert reader.next_message() == [b"MSG", b"b", b"1", b"1"]
        return link.control.status()["cut_through_deliveries"] > before

    eventually(is_cut_through)
    writer.send(pub(b"b", b"large"))
    assert b"Maximum Payload Violation" in writer.rest()
    assert (reader.ask(), stranger.ask()) == (b"", b"")
