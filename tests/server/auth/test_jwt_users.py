"""What nats-server 2.9 lacks, or cannot show. tests/reference compares the rest."""

import signal
import sys

import pytest

from harness.configured import Configured
from harness.jwts import Deployment, JwtUser, Key, scope
from reference.raw_client import CLOSED, RawClient, log_in_with_jwt
from subduct.config.load import load
from subduct.server.auth.jwt_users import JwtUsers
from subduct.server.base.protocol import Refusal

REFUSED = b"-ERR 'Authorization Violation'\r\n" + CLOSED
SECRET = b"PUB secret 0\r\n\r\n"
SCOPED = Key("account")
NOON = 36 * 3600


def test_a_client_with_no_jwt_is_the_default_sentinel_for_as_long_as_there_is_one():
    world = Deployment()
    account = world.add()
    sentinel = JwtUser(account, bearer_token=True, pub={"deny": ["secret"]})
    with Configured(world.config(default_sentinel=sentinel.jwt)) as broker:
        guest, (user, _) = (
            RawClient(broker.daemon),
            log_in_with_jwt(broker.daemon, JwtUser(account)),
        )
        assert guest.log_in() == b""
        assert b"Permissions Violation" in guest.say(SECRET)
        assert RawClient(broker.daemon).log_in(jwt="damaged") == REFUSED
        assert broker.reload(world.config()) is None
        assert (guest.say(), user.say(SECRET)) == (REFUSED, b"")


def test_a_reload_gives_connected_users_their_accounts_new_rules():
    world = Deployment()
    account = world.add(signing_keys=[scope(SCOPED, bearer_token=True)])
    users = (
        JwtUser(account),
        JwtUser(account, bearer_token=True),
        JwtUser(account, SCOPED, scoped=True),
    )
    with Configured(world.config()) as broker:
        plain, bearer, scoped = (log_in_with_jwt(broker.daemon, user)[0] for user in users)
        deny = {"pub": {"deny": ["secret"]}}
        world.add(
            account,
            default_permissions=deny,
            signing_keys=[scope(SCOPED, bearer_token=True, pub={"allow": ["a"]})],
        )
        assert broker.reload(world.config()) is None
        assert all(b"Permissions Violation" in each.say(SECRET) for each in (plain, bearer, scoped))
        world.add(account, limits={"disallow_bearer": True}, signing_keys=[scope(SCOPED)])
        assert broker.reload(world.config()) is None
        assert [each.say(SECRET) for each in (plain, bearer, scoped)] == [b"", REFUSED, REFUSED]


def test_a_second_connect_is_checked_like_the_first():
    world = Deployment()
    one, other = world.add(), world.add()
    with Configured(world.config()) as broker:
        client, _ = log_in_with_jwt(broker.daemon, JwtUser(one))
        assert client.log_in(name="the login is kept") == b""
        assert client.log_in(jwt=JwtUser(other).jwt) == REFUSED


def test_users_that_each_have_their_own_permissions_leave_none_behind():
    launch = (
        "import sys, subduct.server.clients.permissions as c, subduct.server.daemon as d\n"
        "c.MAX_UNUSED = 2\n"
        "kept = lambda self: len(self._broker.clients._permissions._compiled)\n"
        "count = lambda self: d.log.info('%d kept', kept(self))\n"
        "d.Daemon._reopen_log = count\n"
        "from subduct.cli.main import main; sys.exit(main())"
    )
    world = Deployment()
    account = world.add()
    with Configured(world.config(), launcher=[sys.executable, "-c", launch]) as broker:
        stays, _ = log_in_with_jwt(broker.daemon, JwtUser(account, pub={"deny": ["secret"]}))
        for number in range(60):
            client, _ = log_in_with_jwt(
                broker.daemon, JwtUser(account, pub={"allow": [f"n{number}"]})
            )
            assert client.say(b"BAD\r\n").endswith(CLOSED)
        broker.daemon.process.send_signal(signal.SIGUSR1)
        assert int(broker.daemon.wait_for_log(r"(\d+) kept")[1]) < 30
        assert b"Permissions Violation" in stays.say(SECRET)


@pytest.fixture
def log_in(tmp_path):
    """At noon of 2 January 1970, UTC."""

    def log_in(account_claims, **claims):
        world = Deployment()
        user = JwtUser(world.add(**account_claims), **claims)
        (tmp_path / "a.conf").write_text(world.config())
        mode = load(tmp_path / "a.conf", {}).settings.authorization.operator
        return JwtUsers(mode, "STANDARD", lambda: NOON).log_in(
            user.jwt, user.key.sign("n"), "n", ""
        )

    return log_in


def test_a_login_ends_with_the_first_of_its_times_its_token_and_its_account(log_in):
    times = {"times": [{"start": "11:00:00", "end": "12:00:30"}], "times_location": "UTC"}
    for account, user, left_s, with_account in [
        ({"exp": NOON + 50}, times | {"exp": NOON + 40}, 30, False),
        ({"exp": NOON + 50}, times | {"exp": NOON + 20}, 20, False),
        ({"exp": NOON + 10}, times | {"exp": NOON + 20}, 10, True),
    ]:
        login = log_in(account, **user).jwt
        assert (login.ends_at - NOON, login.ends_with_account) == (left_s, with_account)


def test_a_restriction_that_we_cannot_check_refuses_the_login(log_in):
    with pytest.raises(Refusal, match="trusted proxy"):
        log_in({}, proxy_required=True)
    with pytest.raises(Refusal, match="auth callout"):
        log_in({"authorization": {"auth_users": [Key("user").public]}})
