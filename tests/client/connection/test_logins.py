"""Tokens, passwords, NKeys and permissions, from the library and from the commands."""

import signal
import traceback
from urllib.parse import quote

import pytest

from cli.processes import assert_fails, finish, running
from client.brokers import KINDS, assert_works, configured, reload
from harness.jwts import Key
from subduct.client import ClosedError, InvalidError, LoginError, RefusedError, connect, patterns

SECRET = "sesame/@:,%#é"


KEY = Key("user")
SEED, PUBLIC_KEY = KEY.seed, KEY.public
USERS = f"""authorization {{ users: [
  {{ user: ann, password: "{SECRET}" }}
  {{ nkey: {PUBLIC_KEY} }}
  {{ user: bob, password: b, permissions: {{
    publish: {{ deny: ["no", 'n"o'] }}, subscribe: {{ deny: ["hidden", "_SVC.ping"] }} }} }}
] }}"""


@pytest.fixture(scope="module", params=KINDS)
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def address(kind):
    with configured(kind, USERS) as daemon:
        yield f"127.0.0.1:{daemon.port}"


@pytest.fixture(scope="module")
def token_address(kind):
    with configured(kind, f'authorization {{ token: "{SECRET}" }}') as daemon:
        yield f"127.0.0.1:{daemon.port}"


async def test_each_kind_of_login_is_accepted(address, token_address, connect_to):
    escaped = quote(SECRET, safe="")
    for url, login in [
        (address, {"user": "ann", "password": SECRET}),
        (f"nats://ann:{escaped}@{address}", {}),
        (f"ann:{escaped}@{address}", {"token": "the URL's login wins"}),
        (address, {"nkey_seed": SEED + "\n"}),
        (token_address, {"token": SECRET}),
        (f"{escaped}@{token_address}", {}),
    ]:
        client = await connect_to(url, **login)
        await assert_works(client)
        shown = repr(vars(client._reconnector))
        assert "sesame" not in shown and SEED not in shown


async def test_a_refused_login_gives_a_hint_and_not_the_secret(address, token_address):
    for url, login, hint in [
        (address, {}, "give a token, a user and password, an NKey seed or a .creds"),
        (f"ann:sesame@{address}", {}, "check the user and password"),
        (address, {"nkey_seed": Key("user").seed}, "check the NKey"),
        (token_address, {"token": "sesame"}, "check the token"),
        (token_address, {"nkey_seed": SEED}, "takes no NKeys"),
    ]:
        with pytest.raises(LoginError, match=f"refused the login.*{hint}") as raised:
            await connect(url, **login)
        shown = "".join(traceback.format_exception(raised.value))
        assert "sesame" not in shown and SEED not in shown


async def test_a_login_that_cannot_work_is_rejected_without_its_secret(shared_server):
    url = shared_server("subduct").url
    for login, complaint in [
        ({"password": SECRET}, "give both"),
        ({"token": SECRET, "nkey_seed": SEED}, "several logins"),
        ({"token": SECRET.encode()}, "as text"),
        ({"nkey_seed": SECRET}, "not an NKey seed"),
        ({"nkey_seed": PUBLIC_KEY}, "not an NKey seed"),
        ({"nkey_seed": SEED[:9] + "AB"[SEED[9] == "A"] + SEED[10:]}, "checksum"),
        ({"url": url.replace("//", "//sesame,sesame@")}, "%2C"),
    ]:
        with pytest.raises(InvalidError, match=complaint) as raised:
            await connect(**{"url": url} | login)
        assert "sesame" not in str(raised.value) and SEED[10:] not in str(raised.value)


async def test_a_revoked_login_is_not_retried_for_ever(kind, connect_to, client_log):
    with configured(kind, USERS) as daemon:
        client = await connect_to(daemon.url, user="ann", password=SECRET, reconnect=float("inf"))
        subscription = await client.subscribe("a", confirm=True)
        reload(daemon, USERS.replace("sesame", "changed"))
        with pytest.raises(ClosedError, match=r"gave up reconnecting: .* refused the login"):
            await subscription.next(30)
    assert not client_log.count("sesame")


async def test_a_permissions_violation_fails_whoever_waits_and_keeps_the_connection(
    address, connect_to
):
    client = await connect_to(f"bob:b@{address}")
    for queue in None, "q":
        with pytest.raises(RefusedError, match='Subscription to "hidden"'):
            await (await client.subscribe("hidden", queue)).next(10)
    with pytest.raises(RefusedError, match='Subscription to "hidden"'):
        await client.subscribe("hidden", confirm=True)
    for subject in "no", 'n"o':
        with pytest.raises(RefusedError, match="Publish to"):
            await client.request(subject, timeout=60)
    with pytest.raises(RefusedError, match='Publish to "no"'):
        await anext(await client.survey("no", timeout=60))
    with pytest.raises(RefusedError, match=r"_SVC\.ping"):
        await patterns.serve(client, "a")
    with pytest.raises(RefusedError):
        await client.flush()
    await assert_works(client)
    await client.flush()


async def test_a_denied_publish_is_logged_once_and_kept_for_flush(address, connect_to, client_log):
    client = await connect_to(f"bob:b@{address}")
    await client.publish_many("no", [b""] * 3)
    await assert_works(client)
    assert client_log.count('Not published: .*Publish to "no"') == len(client_log.lines) == 1
    with pytest.raises(RefusedError, match='Publish to "no"'):
        await client.flush()


async def test_a_denied_frame_is_reported_like_any_other_message(connect_to):
    with configured("subduct", USERS) as daemon:
        client = await connect_to(daemon.url, user="bob", password="b", datagram="required")
        await assert_works(client)
        for _ in range(20):
            await client.publish("no")
            with pytest.raises(RefusedError, match='Publish to "no"'):
                await client.flush()


async def test_a_revoked_or_excess_subscription_ends_with_the_reason(kind, connect_to):
    with configured(kind, f"max_subscriptions: 2\n{USERS}") as daemon:
        client = await connect_to(daemon.url, user="bob", password="b")
        revoked = [await client.subscribe("a", queue, confirm=True) for queue in (None, "q")]
        with pytest.raises(RefusedError, match=r"(?i)maximum subscriptions"):
            await client.subscribe("b", confirm=True)
        reload(daemon, f"max_subscriptions: 2\n{USERS}".replace('"hidden"', '"a"'))
        for subscription in revoked:
            with pytest.raises(RefusedError, match='Subscription to "a"'):
                await subscription.next(20)


def test_the_commands_log_in_by_flag_and_by_environment(address, token_address, tmp_path):
    (seed_file := tmp_path / "user.nk").write_text(f"# a comment\n{SEED}\n")
    for flags, variables in [
        ([], {"NATS_URL": address, "NATS_USER": "ann", "NATS_PASSWORD": SECRET}),
        (["-s", address, "--user", "ann"], {"NATS_PASSWORD": SECRET, "NATS_TOKEN": "other"}),
        (["-s", address], {"NATS_NKEY": str(seed_file), "NATS_URL": token_address}),
        (["-s", token_address], {"NATS_USER": SECRET}),
        (["-s", token_address, "--token", SECRET], {"NATS_NKEY": str(tmp_path / "missing")}),
    ]:
        with running("pub", "a", "x", *flags, **variables) as pub:
            assert finish(pub) == (0, b"", b"")


def test_a_seed_in_place_of_its_file_is_not_printed(shared_server):
    with running("pub", "a", "x", "-s", shared_server("subduct").url, NATS_NKEY=SEED) as pub:
        status, _, errors = finish(pub)
    assert status == 1 and b"No such file" in errors and SEED.encode() not in errors


def test_a_refusal_ends_a_command_with_one_line(address):
    with running("pub", "a", "x", "-s", address) as pub:
        assert_fails(pub, "refused the login")
    with running("request", "no", "-s", f"bob:b@{address}") as request:
        assert_fails(request, 'Publish to "no"')
    with running("sub", "hidden", "-s", f"bob:b@{address}", subscribes=False) as sub:
        assert_fails(sub, 'Subscription to "hidden"')
    with running("pub", "no", "-s", f"bob:b@{address}") as pub:
        pub.stdin.write(b"its input stays open\n")
        pub.wait(30)
        assert_fails(pub, 'Publish to "no"')


async def test_reply_outlives_a_denied_answer_but_then_exits_with_it(address, connect_to):
    client = await connect_to(address, nkey_seed=SEED)
    with running("reply", "a", "-s", f"bob:b@{address}") as reply:
        await client.publish("a", reply="no")
        assert reply.stderr.readline().startswith(b"Not published")
        assert (await client.request("a", b"x")).data == b"x"
        reply.send_signal(signal.SIGTERM)
        status, _, errors = finish(reply)
    assert status == 1 and b'Publish to "no"' in errors
