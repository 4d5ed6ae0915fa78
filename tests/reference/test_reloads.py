"""A reload does to live connections what it does in nats-server."""

import json
import re
import signal

import pytest

from reference.brokers import both, same_result
from reference.raw_client import CLOSED, RawClient

pytestmark = pytest.mark.nats_server

REFUSED = b"-ERR 'Authorization Violation'\r\n" + CLOSED
RELOAD_RESULT = re.compile("Reloaded server configuration|Failed to reload")


def users(**fields):
    listed = [{"user": name, "password": "old"} | more for name, more in fields.items()]
    return json.dumps({"authorization": {"timeout": 30, "users": listed}})


def reload(broker, config):
    done = len(RELOAD_RESULT.findall(broker.log))
    broker.config.write_text(config)
    broker.process.send_signal(signal.SIGHUP)
    broker.wait_for_log(f"(?s)(?:.*?(?:{RELOAD_RESULT.pattern})){{{done + 1}}}")


def logged_in(broker, *login, **options):
    client = RawClient(broker)
    assert client.log_in(*login, **options) == b""
    return client


def test_a_revoked_user_and_one_with_a_changed_password_are_closed():
    def revoke(broker):
        live = [logged_in(broker, name, "old") for name in ("kept", "gone", "changed")]
        reload(broker, users(kept={}, changed={"password": "new"}))
        logins = [("gone", "old"), ("changed", "old"), ("changed", "new")]
        return [each.say() for each in live], [RawClient(broker).log_in(*each) for each in logins]

    with both(users(kept={}, gone={}, changed={})) as (ours, theirs):
        assert revoke(ours) == ([b"", REFUSED, REFUSED], [REFUSED, REFUSED, b""])
        # nats-server does not tell the revoked user why.
        assert revoke(theirs) == ([b"", CLOSED, REFUSED], [REFUSED, REFUSED, b""])


def test_narrowed_permissions_end_subscriptions_and_widened_ones_do_not_bring_them_back():
    rules = {"publish": {"deny": "out"}, "subscribe": {"deny": ["a", "w.secret"]}}
    everything = b"".join(b"PUB %b 0\r\n\r\n" % s for s in b"a b w.secret w.open out".split())

    def narrow(broker):
        client = logged_in(broker, "u", "old")
        client.say(b"SUB a 1\r\nSUB b 2\r\nSUB w.* 3\r\nSUB out 4\r\n")
        reload(broker, users(u={"permissions": rules}))
        narrowed = client.say(everything)
        reload(broker, users(u={}))
        return narrowed, client.say(everything)

    with both(users(u={})) as brokers:
        narrowed, widened = same_result(brokers, narrow)
    assert narrowed.startswith(b'-ERR \'Permissions Violation for Subscription to "a" (sid "1")')
    assert re.findall(rb"MSG (\S+)", narrowed) == [b"b", b"w.open"]
    assert re.findall(rb"MSG (\S+)", widened) == [b"b", b"w.secret", b"w.open", b"out"]


def test_a_file_with_an_error_leaves_the_old_settings():
    def spoil(broker):
        client = logged_in(broker, "u", "old")
        for config in ["authorization { users: [", "unheard_of: 1", "server_name: other"]:
            reload(broker, config)
        return client.say(), RawClient(broker).log_in(), broker.log.count("Failed to reload")

    with both(users(u={})) as brokers:
        assert same_result(brokers, spoil) == (b"", REFUSED, 3)


def test_a_login_that_is_newly_required_closes_those_without_it():
    def require(broker):
        without, having = logged_in(broker), logged_in(broker, auth_token="t")
        reload(broker, "authorization { token: t }")
        return without.say(), having.say(), RawClient(broker).info.get("auth_required")

    with both("") as brokers:
        assert same_result(brokers, require) == (REFUSED, b"", True)


def test_a_login_that_is_no_longer_required_frees_the_client_that_nats_server_closes():
    def lift(broker):
        client = logged_in(broker, "u", "old")
        reload(broker, "")
        return client.say(b"PUB b 0\r\n\r\n"), RawClient(broker).log_in()

    with both(users(u={"permissions": {"publish": "a"}})) as (ours, theirs):
        assert lift(ours) == (b"", b"")
        assert lift(theirs) == (CLOSED, b"")


@pytest.mark.parametrize(
    "limit, text, error",
    [
        ("max_payload: 4", b"PUB a 5\r\nhello\r\n", b"Maximum Payload Violation"),
        ("max_control_line: 99", b"SUB %b 1\r\n" % (b"a" * 99), b"maximum control line exceeded"),
    ],
    ids=["payload", "line"],
)
def test_a_lowered_limit_holds_for_live_connections(limit, text, error):
    def lower(broker):
        client = logged_in(broker)
        reload(broker, limit)
        return client.say(text)

    with both("") as brokers:
        assert same_result(brokers, lower) == b"-ERR '%b'\r\n" % error + CLOSED


def test_a_lowered_connection_limit_closes_the_surplus():
    def lower(broker):
        callers = [logged_in(broker) for _ in range(3)]
        reload(broker, "max_connections: 2")
        return sorted(client.say() for client in callers)

    with both("") as brokers:
        surplus = b"-ERR 'maximum connections exceeded'\r\n" + CLOSED
        assert same_result(brokers, lower) == [b"", b"", surplus]
