"""A daemon that has given up root does all that it did before."""

import os
import pwd
import ssl
import subprocess
import tempfile
import urllib.request
from pathlib import Path

import bcrypt
import pytest
from websockets.sync.client import connect

from harness.certificates import Authority
from harness.configured import Configured, users
from harness.daemon import SUBDUCT
from harness.jwts import Deployment, JwtUser, Key, scope
from harness.link import Link
from harness.mesh import Mesh, carry
from harness.waiting import eventually
from subduct.control import Control

pytestmark = pytest.mark.root

NOBODY = pwd.getpwnam("nobody")
NET_ADMIN = 1 << 12
LOGS_IMPORTS = ["env", "PYTHONPROFILEIMPORTTIME=1"]


def assert_every_thread_is_nobody(daemon, capabilities):
    threads = list(Path(f"/proc/{daemon.process.pid}/task").iterdir())
    assert len(threads) >= 3
    for thread in threads:
        lines = (line.split(":", 1) for line in (thread / "status").read_text().splitlines())
        status = {key: value.split() for key, value in lines}
        assert status["Uid"] == [str(NOBODY.pw_uid)] * 4
        assert {*status["Gid"], *status["Groups"]} == {str(NOBODY.pw_gid)}
        sets = [int(status[f"Cap{kind}"][0], 16) for kind in ("Eff", "Prm", "Bnd", "Inh", "Amb")]
        assert sets == [capabilities] * 3 + [0, 0]
        assert status["NoNewPrivs"] == ["1"]


def late_imports(daemon):
    """They would fail where the user cannot read the installation."""
    before, _, after = daemon.log.partition("[INF] Subduct")
    assert "import time:" in before
    return [line for line in after.splitlines() if line.startswith("import time:")]


@pytest.mark.kernel
@pytest.mark.parametrize("tc", ["auto", "clsact"])
def test_it_keeps_one_capability_and_still_switches_modes(tc):
    with Link() as link:
        link.near.prefix += LOGS_IMPORTS
        daemon = link.serve("--run-as", "nobody", "--tc", tc)
        publisher, subscriber = link.dial(), link.dial()
        subscriber.ask(b"SUB a 1\r\n")
        for mode, in_kernel in ("full", 1), ("off", 0), ("tc", 1), ("filter", 0), ("xdp", 1):
            link.control.set_offload(mode)
            assert link.kernel_deliveries(publisher, b"a", b"x") == in_kernel
            assert subscriber.messages() == [(1, b"a", b"x")]
        assert_every_thread_is_nobody(daemon, NET_ADMIN)
        link.near.run("ip link delete near0")
        daemon.wait_for_log("Offload has stopped")
        link.wire()
        daemon.wait_for_log("Offload has resumed")
        assert daemon.stop() == 0
        assert late_imports(daemon) == []


def test_with_no_interface_it_keeps_none_and_serves_every_kind_of_client(tmp_path):
    authority = Authority(tmp_path)
    cert, key = authority.issue("broker", ips=["127.0.0.1"])
    key.chmod(0o600)
    tls = {"cert_file": cert, "key_file": key, "ca_file": authority.ca_file, "timeout": 20}
    context = ssl.create_default_context(cafile=authority.ca_file)
    context.load_cert_chain(*authority.issue("client", emails=["a@example.com"]))
    hashed = bcrypt.hashpw(b"p", bcrypt.gensalt(4)).decode()
    config = {
        "authorization": {"users": [{"user": "u", "password": hashed}], "timeout": 20},
        "tls": tls | {"verify": True},
        "websocket": {"listen": "127.0.0.1:-1", "no_tls": True, "compression": True},
    }
    flags = ["--run-as", "nobody", "-m", "-1", "-DV"]
    with Mesh() as mesh:
        seed = mesh.start()
        node = mesh.start(seed, config=config, flags=flags, prefix=LOGS_IMPORTS)
        daemon = node.daemon
        carry(seed.dial(), node.log_in("u", tls=context, name="é"))
        with connect(daemon.wait_for_log(r"ws://\S+")[0], proxy=None) as socket:
            socket.recv()
            socket.send(b'CONNECT {"user":"u","pass":"p"}\r\n')
            assert socket.recv() == b"+OK\r\n"
        monitor = daemon.wait_for_log(r"http monitor on (\S+)")[1]
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        for page in "", "varz", "connz?subs=detail", "subsz?subs=1", "routez", "offloadz":
            opener.open(f"http://{monitor}/{page}").close()
        assert b"process_open_fds" in opener.open(f"http://{monitor}/metrics").read()
        assert Control(daemon.control).status()["io"] == "uring"
        assert "Permission denied" in node.reload(config)
        assert_every_thread_is_nobody(daemon, 0)
        assert daemon.stop() == 0
        assert late_imports(daemon) == []


def test_it_checks_jwts_and_reloads_their_accounts():
    world = Deployment()
    account = world.add(signing_keys=[scope(signer := Key("account"), times_location="Asia/Tokyo")])
    with Configured(world.config(), "--run-as", "nobody", prefix=LOGS_IMPORTS) as broker:
        broker.folder.chmod(0o755)
        client = broker.dial(jwt_user=JwtUser(account, signer, scoped=True))
        broker.dial(jwt_user=JwtUser(account, src=["127.0.0.0/8"], times_location="UTC"))
        world.add(account, revocations={"*": 1 << 40})
        assert broker.reload(world.config()) is None
        assert b"-ERR" in client.rest()
        assert late_imports(broker.daemon) == []


def test_it_reloads_and_writes_its_files_as_the_user():
    with tempfile.TemporaryDirectory() as name:
        os.chown(name, NOBODY.pw_uid, -1)
        pid = Path(name, "pid")
        with Configured(users(u=None), "--run-as", "nobody", "-P", str(pid)) as broker:
            broker.folder.chmod(0o755)
            client = broker.log_in("u")
            assert pid.stat().st_uid == NOBODY.pw_uid
            assert broker.reload(users(other=None)) is None
            assert client.rest() == b"-ERR 'Authorization Violation'\r\n"
        eventually(lambda: not pid.exists())


@pytest.mark.parametrize(
    ("prefix", "user", "cause"),
    [
        ([], "no-such-user", "there is no such user"),
        (["setpriv", "--bounding-set=-setuid"], "nobody", "it takes CAP_SETUID"),
    ],
)
def test_it_never_goes_on_as_root_instead(tmp_path, prefix, user, cause):
    flags = ["-a", "127.0.0.1", "-p", "-1", "--control", tmp_path / "control", "--run-as", user]
    done = subprocess.run(
        [*prefix, *SUBDUCT, "serve", *flags], capture_output=True, text=True, timeout=60
    )
    assert done.returncode == 1
    assert cause in done.stderr


@pytest.mark.parametrize("flag", ["--pid", "--log"])
def test_a_file_that_the_user_cannot_write_is_blamed_on_that_user(tmp_path, flag):
    flags = ["-a", "127.0.0.1", "-p", "-1", "--run-as", "nobody", flag, tmp_path / "file"]
    done = subprocess.run([*SUBDUCT, "serve", *flags], capture_output=True, text=True, timeout=60)
    assert done.returncode == 1
    assert "Permission denied to user nobody" in done.stderr
