""".creds files, from both clients and from the commands."""

import os
import time
import traceback

import pytest

from cli.processes import assert_fails, finish, running
from client.brokers import KINDS, assert_works, configured
from harness.configured import reload
from harness.jwts import Deployment, JwtUser, Key, forged
from subduct.client import ClosedError, InvalidError, LoginError, blocking, connect

WORLD = Deployment()
SHOP = WORLD.add()
USER = JwtUser(SHOP)


@pytest.fixture(scope="module", params=KINDS)
def url(request):
    with configured(request.param, WORLD.config()) as daemon:
        yield daemon.url


@pytest.fixture
def saved(tmp_path):
    def saved(content):
        path = tmp_path / "user.creds"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return saved


async def test_a_file_logs_in_however_it_was_saved(url, saved, connect_to):
    windows = USER.creds.replace("\n", " \r\n")
    bare, bearer = f"{USER.key.seed}\n{USER.jwt}", JwtUser(SHOP, bearer_token=True).jwt
    for content in USER.creds, windows.encode("utf-8-sig"), windows.encode("utf-16"), bare, bearer:
        client = await connect_to(url, creds=saved(content))
        await assert_works(client)
        assert USER.key.seed not in repr(vars(client._reconnector))


async def test_a_pipe_is_read_once(url, connect_to):
    reader, writer = os.pipe()
    with open(reader), open(writer, "w") as pipe:  # noqa: PTH123
        pipe.write(USER.creds)
        pipe.close()
        await assert_works(await connect_to(url, creds=f"/dev/fd/{reader}"))


def test_the_blocking_client_takes_a_file(url, saved):
    with blocking.connect(url, creds=str(saved(USER.creds))) as client:
        subscription = client.subscribe("a")
        client.publish("a", b"x")
        assert subscription.next(10).data == b"x"


async def test_a_refusal_says_what_the_file_shows(url, saved):
    for content, hint in [
        (JwtUser(SHOP, exp=1).creds, "user.creds' expired at 1970"),
        (USER.jwt, "holds no seed"),
        (JwtUser(Key("account")).creds, "the server's log has the cause"),
    ]:
        with pytest.raises(LoginError, match=hint):
            await connect(url, creds=saved(content))


async def test_a_file_that_cannot_work_is_rejected_without_its_secret(saved, tmp_path):
    async def assert_rejected(complaint, **login):
        with pytest.raises(InvalidError, match=complaint) as raised:
            await connect("unix:///nonexistent", **login)
        assert USER.key.seed not in "".join(traceback.format_exception(raised.value))

    for content, complaint in [
        (USER.key.seed, "holds no JWT"),
        (USER.creds.replace(USER.jwt, forged(USER.jwt, exp=0)), "forged or damaged"),
        (USER.creds.replace(USER.jwt, WORLD.accounts[SHOP]), "its type is 'account'"),
        (f"{USER.key.seed}\n{JwtUser(SHOP).jwt}", "another user's"),
        (USER.creds.replace(USER.key.seed, USER.key.seed[:-1]), "not an NKey seed"),
        (USER.creds + " " * (1 << 20), "over 1 MiB"),
    ]:
        await assert_rejected(complaint, creds=saved(content))
    await assert_rejected("No such file", creds=tmp_path / "none")
    await assert_rejected("not what is in it", creds=USER.creds)
    await assert_rejected("not what is in it", creds=USER.key.seed)
    await assert_rejected("several logins", creds=saved(USER.creds), token="t")


@pytest.mark.parametrize("datagram", [False, "required"])
async def test_a_revoked_client_goes_on_only_with_a_renewed_file(
    saved, connect_to, client_log, datagram
):
    world = Deployment()
    account = world.add()
    old, new = JwtUser(account), JwtUser(account)

    def revoke(who):
        world.add(account, revocations={who: int(time.time())})
        assert reload(daemon, daemon.config, world.config()) is None

    with configured("subduct", world.config()) as daemon:
        client = await connect_to(daemon.url, creds=saved(old.creds), datagram=datagram)
        await assert_works(client)
        saved(new.creds)
        revoke(old.key.public)
        await client_log.until("[Rr]econnected")
        await assert_works(client)
        subscription = await client.subscribe("a", confirm=True)
        revoke("*")
        with pytest.raises(ClosedError, match="refused the login"):
            await subscription.next(30)


def test_the_commands_take_a_flag_or_a_variable(url, saved, tmp_path):
    path = str(saved(USER.creds))
    with running("sub", "a", "--count", "1", "--raw", "-s", url, NATS_CREDS=path) as subscriber:
        with running("pub", "a", "x", "-s", url, "--creds", path, NATS_TOKEN="t") as publisher:
            assert finish(publisher)[0] == 0
        assert finish(subscriber)[:2] == (0, b"x\n")
    with running("pub", "a", "x", "-s", url, NATS_CREDS=str(tmp_path / "none")) as publisher:
        assert_fails(publisher, "cannot read the credentials file .*none")
