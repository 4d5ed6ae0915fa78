"""TLS contexts from the settings, and the names that certificates prove."""

import dataclasses
import hashlib
import json
import signal
import socket
import ssl
import urllib.request
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import serialization

from harness.certificates import Authority
from harness.daemon import Daemon
from harness.waiting import eventually
from harness.wire import TIMEOUT_S
from subduct.config.settings import Tls
from subduct.config.tls_context import client_context, server_context
from subduct.core.tls.session import NameMismatchError
from subduct.errors import SubductError
from subduct.server.auth.distinguished_names import match_keys
from subduct.server.net.certificates import TlsState

OLD = ssl.TLSVersion.TLSv1_2


def private_key(file):
    return serialization.load_pem_private_key(file.read_bytes(), None)


def pin(certificate):
    spelt = serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
    key = private_key(certificate[1]).public_key()
    return frozenset([hashlib.sha256(key.public_bytes(*spelt)).hexdigest()])


@pytest.mark.parametrize("make", [server_context, client_context])
@pytest.mark.parametrize("key", ["cert_file", "key_file", "ca_file"])
def test_a_bad_file_is_named_with_its_fault(tls, tmp_path, make, key):
    file = tmp_path / "file.pem"
    broken = dataclasses.replace(tls, **{key: file})
    with pytest.raises(SubductError, match=f"cannot read {key} {file}: No such file"):
        make(broken)
    file.write_text("not PEM")
    with pytest.raises(SubductError, match=f"{key} {file} holds no .* in PEM form"):
        make(broken)


def test_a_key_that_is_encrypted_or_anothers_is_refused(tls, authority, tmp_path):
    other = authority.issue("other")[1]
    with pytest.raises(SubductError, match=f"{other} is not the key of cert_file {tls.cert_file}"):
        server_context(dataclasses.replace(tls, key_file=other))
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    locked = private_key(tls.key_file).private_bytes(
        *form, serialization.BestAvailableEncryption(b"secret")
    )
    (tmp_path / "key").write_bytes(locked)
    with pytest.raises(SubductError, match="key is encrypted"):
        server_context(dataclasses.replace(tls, key_file=tmp_path / "key"))


@pytest.mark.parametrize(
    ("key", "name"), [("cipher_suites", "TLS_RSA_WITH_RC4_128_SHA"), ("curves", "CurveP224")]
)
def test_what_cannot_be_honoured_is_refused_by_name(tls, key, name):
    with pytest.raises(SubductError, match=name):
        server_context(dataclasses.replace(tls, **{key: (name,)}))


def test_only_the_listed_suites_are_used(rig):
    suite = "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256"  # The key is not RSA.
    for listed, fault in (suite, "no shared cipher"), ("TLS_AES_128_GCM_SHA256", "protocol"):
        peer, outcome = rig.accept_tls(cipher_suites=(listed,))
        with pytest.raises(ssl.SSLError):
            rig.secure(peer, newest=OLD)
        with pytest.raises(OSError, match=fault):
            outcome.result()
    suite = "TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA256"
    peer, outcome = rig.accept_tls(cipher_suites=(suite,))
    rig.secure(peer, newest=OLD)
    assert outcome.result() == TlsState("1.2", suite, ())


def test_the_fastest_suite_is_chosen_unless_the_client_lacks_aes_instructions(rig):
    peer, outcome = rig.accept_tls()
    rig.secure(peer)
    assert outcome.result().cipher == "TLS_AES_128_GCM_SHA256"
    context, preferred = client_context(rig.settings), "TLS_CHACHA20_POLY1305_SHA256"
    context.set_suites_1_3([preferred, "TLS_AES_128_GCM_SHA256"])
    peer, outcome = rig.accept_tls()
    assert dial(rig, peer, context).result().cipher == outcome.result().cipher == preferred


def dial(rig, peer, context, host="localhost"):
    return rig.run(peer, lambda channel: channel.start_tls(context, None, host))


@pytest.mark.parametrize(
    ("offered", "is_let_in"), [("CurveP384", True), ("X25519", True), ("CurveP256", False)]
)
def test_only_a_listed_curve_is_used(rig, offered, is_let_in):
    context = client_context(dataclasses.replace(rig.settings, curves=(offered,)))
    peer, outcome = rig.accept_tls(curves=("X25519", "CurveP384"))
    dial(rig, peer, context)
    assert (outcome.exception() is None) == is_let_in


@pytest.mark.parametrize(
    ("said", "fault"),
    [(b"CONNECT {}\r\n", "does not look like a TLS handshake"), (b"\x16\x03", "closed")],
)
def test_a_failed_handshake_names_its_cause(rig, said, fault):
    peer, outcome = rig.accept_tls()
    peer.sendall(said)
    peer.shutdown(socket.SHUT_WR)
    with pytest.raises(OSError, match=fault):
        outcome.result()


def test_a_verified_certificate_gives_its_names_in_order(rig):
    certificate = rig.authority.issue(
        "ann", uris=["spiffe://a/b"], dns=["a.test"], emails=["a@a.test"], organization="A, Inc"
    )
    peer, outcome = rig.accept_tls(verify=True)
    rig.secure(peer, certificate)
    version, _, identities, hosts, _ = outcome.result()
    assert (version, hosts) == ("1.3", ("a.test",))
    assert identities == ("a@a.test", "a.test", "spiffe://a/b", r"CN=ann,O=A\, Inc")


def test_no_certificate_or_a_strangers_is_refused(rig, tmp_path):
    stranger = Authority(tmp_path).issue("ann")
    for certificate, fault in (None, "did not return a certificate"), (stranger, "bad certificate"):
        peer, outcome = rig.accept_tls(verify=True)
        with pytest.raises(ssl.SSLError, match="alert"):
            rig.secure(peer, certificate).recv(1)
        with pytest.raises(OSError, match=fault):
            outcome.result()


def test_only_a_pinned_key_is_let_in(rig):
    ann, bob = rig.authority.issue("ann"), rig.authority.issue("bob")
    peer, outcome = rig.accept_tls(verify=True, pinned_certs=pin(ann))
    rig.secure(peer, ann)
    assert outcome.result().identities == ("CN=ann",)
    for verify in True, False:
        peer, outcome = rig.accept_tls(verify=verify, pinned_certs=pin(ann))
        rig.secure(peer, bob)
        with pytest.raises(OSError, match="not pinned"):
            outcome.result()


@pytest.mark.parametrize(
    ("host", "insecure", "proved"),
    [("127.0.0.1", False, ("localhost", "CN=broker")), ("other", True, ()), ("other", False, None)],
)
def test_a_route_is_solicited_with_our_certificate_and_checks_theirs(rig, host, insecure, proved):
    ours = Tls(*rig.authority.issue("node"), rig.authority.ca_file, insecure=insecure)
    near, accepted = rig.accept_tls(verify=True)
    dialled = dial(rig, near, client_context(ours), host)
    if proved is None:
        assert isinstance(dialled.exception(), NameMismatchError)
        assert isinstance(accepted.exception(), OSError)
    else:
        assert (dialled.result().identities, accepted.result().identities) == (proved, ("CN=node",))


@pytest.mark.parametrize("host", ["a..test", "a" * 64 + ".test"])
def test_a_name_that_no_certificate_can_hold_fails_only_the_handshake(rig, host):
    """A node at an address is tried under each configured route's name, even a mistyped one."""
    near, _ = rig.accept_tls()
    assert isinstance(dial(rig, near, client_context(rig.settings), host).exception(), OSError)


def resuming_client(rig, daemon, certificate, newest):
    context = ssl.create_default_context(cafile=rig.authority.ca_file)
    context.load_cert_chain(*certificate)
    context.maximum_version = newest

    def log_in(session):
        sock = rig.keep(socket.create_connection((daemon.host, daemon.port), TIMEOUT_S))
        sock.recv(4096)
        sock = rig.keep(context.wrap_socket(sock, server_hostname="localhost", session=session))
        sock.sendall(b'CONNECT {"verbose":false}\r\nPING\r\n')
        assert sock.recv(99) == b"PONG\r\n"
        return sock

    return log_in


@pytest.mark.parametrize("newest", [OLD, ssl.TLSVersion.TLSv1_3])
def test_a_session_does_not_resume_once_its_certificate_has_expired(rig, serve, tmp_path, newest):
    daemon = serve(*config(tmp_path, rig.settings, ["CN=ann"], verify_and_map=True))
    expiry = datetime.now(UTC) + timedelta(seconds=3)
    log_in = resuming_client(rig, daemon, rig.authority.issue("ann", expiry=expiry), newest)
    resumed = log_in(log_in(None).session)
    assert resumed.session_reused
    eventually(lambda: datetime.now(UTC) > expiry + timedelta(seconds=1))
    with pytest.raises(OSError):  # The alert, or the reset that follows it.
        log_in(resumed.session)
    daemon.wait_for_log("certificate has expired")


@pytest.mark.parametrize("newest", [OLD, ssl.TLSVersion.TLSv1_3])
def test_a_session_resumes_as_its_user_but_not_past_a_reload(rig, serve, tmp_path, newest):
    daemon = serve(*config(tmp_path, rig.settings, ["CN=ann"], verify_and_map=True))
    log_in = resuming_client(rig, daemon, rig.authority.issue("ann"), newest)
    first = log_in(None)
    assert (first.session_reused, log_in(first.session).session_reused) == (False, True)
    daemon.process.send_signal(signal.SIGHUP)
    daemon.wait_for_log("Reloaded server configuration")
    assert not log_in(first.session).session_reused


def names_user(identity, user):
    return not set(match_keys(identity)).isdisjoint(match_keys(user))


def test_a_name_with_long_runs_of_spaces_is_read():
    gap = " " * 200_000
    assert match_keys(f"CN={gap}a{gap}b{gap}")[1] == (frozenset({("CN", f"a{gap}b".encode())}),)
    assert len(match_keys(f"CN={gap}\\")) == 1


def test_only_distinguished_names_are_compared_loosely():
    assert names_user("a@a.test", "a@a.test")
    assert not names_user("a@a.test", "A@a.test")
    assert names_user("CN=a+OU=b,O=c", "o=c, OU=b + CN=a")
    assert not names_user("CN=a+OU=b", "CN=a,OU=b")
    assert not names_user("OU=a,OU=a,OU=b", "OU=a,OU=b,OU=b")
    assert not names_user(r"CN=a\,O=b", "CN=a,O=b")


def upgraded(rig, daemon, certificate, **options):
    sock = rig.keep(socket.create_connection((daemon.host, daemon.port), TIMEOUT_S))
    with sock.makefile("rb") as lines:
        lines.readline()
    sock = rig.secure(sock, certificate, **options)
    sock.sendall(b'CONNECT {"verbose":false}\r\nPING\r\n')
    return sock


def config(tmp_path, tls, users=(), **more):
    files = {key: str(getattr(tls, key)) for key in ("cert_file", "key_file", "ca_file")}
    values = {"tls": files | more, "authorization": {"users": [{"user": u} for u in users]}}
    (tmp_path / "conf").write_text(json.dumps(values, indent=1, ensure_ascii=False))
    return "-c", str(tmp_path / "conf")


EMAIL = "1.2.840.113549.1.9.1=a@a.test"


@pytest.mark.nats_server
@pytest.mark.parametrize(
    ("subject", "user"),
    [
        ("CN=ann,O=Acme", "O=Acme, cn=ann"),
        ("CN=ann,O=Acme", "CN = ann , O = Acme"),
        ("CN=ann,O=Acme", "CN=Ann,O=Acme"),
        ("CN=ann,O=Acme", "CN=ann"),
        ("CN=ann,O=Acme", "ann"),
        (r"CN=ann,O=A\, Inc", r"O=A\2C Inc,CN=ann"),
        ("CN=ann,OU=a,OU=b", "OU=b,OU=a,CN=ann"),
        ("CN=ann,DC=a,DC=test", "DC=test,DC=a,CN=ann"),
        ("CN=ann,DC=a,DC=test", "CN=ann"),
        ("CN=ann,DC=a,DC=test", "CN=ann,DC=a"),
        (f"{EMAIL},CN=ann,O=Acme", "CN=ann,O=Acme"),
        (f"{EMAIL},CN=ann,O=Acme", "a@a.test"),
        ("CN=änn,ST=Here,C=DE", "C=DE,ST=Here,CN=änn"),
    ],
)
def test_a_subject_names_the_same_users_as_for_nats_server(rig, tmp_path, subject, user):
    certificate = rig.authority.issue(x509.Name.from_rfc4514_string(subject))
    peer, outcome = rig.accept_tls(map_users=True)
    rig.secure(peer, certificate)
    ours = any(names_user(identity, user) for identity in outcome.result().identities)
    flags = config(tmp_path, rig.settings, [user], verify_and_map=True)
    with Daemon.nats_server(*flags) as daemon, upgraded(rig, daemon, certificate) as sock:
        assert ours == sock.recv(99).startswith(b"PONG")


@pytest.mark.nats_server
@pytest.mark.parametrize(
    "suite", ["TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305", "TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384"]
)
def test_a_cipher_is_named_as_nats_server_names_it(rig, tmp_path, suite):
    peer, outcome = rig.accept_tls(cipher_suites=(suite,))
    rig.secure(peer, newest=OLD)
    flags = config(tmp_path, rig.settings, cipher_suites=[suite])
    with (
        Daemon.nats_server(*flags, "-m", "-1") as daemon,
        upgraded(rig, daemon, None, newest=OLD) as sock,
    ):
        sock.recv(99)
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        port = daemon.wait_for_log(r"http monitor on \S+:(\d+)")[1]
        with direct.open(f"http://127.0.0.1:{port}/connz") as answer:
            (theirs,) = json.load(answer)["connections"]
    assert outcome.result()[:2] == (theirs["tls_version"], theirs["tls_cipher_suite"])
