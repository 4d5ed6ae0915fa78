import ssl
from math import inf
from operator import attrgetter
from pathlib import Path

import pytest

from subduct.config.keys import (
    authorization,
    cluster,
    permissions,
    subduct_block,
    tls,
    top_level,
    unsupported,
)
from subduct.config.keys import websocket as websocket_block
from subduct.config.settings import (
    Authorization,
    Cluster,
    Logging,
    Monitoring,
    Settings,
    Tls,
    User,
    WebSocket,
)
from subduct.core.policy import Limits, Permissions, Responses, Rules
from subduct.core.tuning import Tuning

NKEY = "UDXU4RCSJNZOIQHZNWXHXORDPRTGNJAHAHFRGZNEEJCPQTT2M7NLCNF4"
FILES = "cert_file: cert.pem, key_file: key.pem"
PAIR = Path("cert.pem"), Path("key.pem")
USERS = "authorization { users: [{user: a}] }\n"
WEAK = "cipher_suites: [TLS_RSA_WITH_AES_128_GCM_SHA256]"
WS = "port: 1, no_tls: true"


def test_an_empty_file_and_zeros_give_the_defaults(read):
    zeros = "port max_payload max_pending max_control_line max_conn max_subs ping_max http_port"
    assert read("") == read("".join(f"{key}: 0\n" for key in zeros.split())) == Settings()


@pytest.mark.parametrize(
    ("text", "field", "expected"),
    [
        ("listen: 127.0.0.1:5# c", "host port", ("127.0.0.1", 5)),
        ('listen: "[::1]:5"', "host port", ("::1", 5)),
        ('listen: ":5"', "host port", ("0.0.0.0", 5)),
        ("net: h\nlisten: 5", "host port", ("h", 5)),
        ("host: 'fe80::1%eth0'", "host", "fe80::1%eth0"),
        ("port: -1", "port", 0),
        ("server_tags: ['AZ:1', az:1, b]", "tags", ("az:1", "b")),
        ("client_advertise: h:1", "client_advertise", "h:1"),
        (
            "max_control_line: 1, max_payload: 2, max_pending: 3, max_subs: 4, max_sub_tokens: 5\n"
            "write_deadline: 6s, subduct { max_stall: 7 }",
            "limits",
            Limits(1, 2, 3, 4, 5, 6, 7),
        ),
        ("subduct { max_pending_total: 64MB }", "limits", Limits(max_pending_total=64 << 20)),
        ("subduct { max_pending_total: 0 }", "limits", Limits()),
        ("max_payload: -1, max_subs: -1", "limits", Limits(max_payload=64 << 20)),
        ("max_conn: -1, ping_max: 9", "max_connections max_pings_out", (2**31 - 1, 9)),
        (
            "lame_duck_duration: 30s, lame_duck_grace_period: 1s",
            "lame_duck_s lame_duck_grace_s",
            (30, 1),
        ),
        (
            "debug: yes, trace_verbose: ON, logtime: off, logfile: f, logfile_size_limit: 1KB\n"
            "syslog: true, remote_syslog: udp://h:514, max_traced_msg_len: 9",
            "logging",
            Logging(True, True, False, Path("f"), 1024, True, "udp://h:514", 9),
        ),
        ("pidfile: p, ports_file_dir: d", "pid_file ports_file_dir", (Path("p"), Path("d"))),
        ("host: h, monitor_port: -1", "monitoring", Monitoring(0, "h")),
        ("http: m:8, http_base_path: a/", "monitoring", Monitoring(8, "m", base_path="/a")),
        (f"https: 8, tls {{ {FILES} }}", "monitoring", Monitoring(8, https=True)),
        ("authorization { token: t, timeout: 0.5 }", "authorization.timeout_s", 0.5),
        (f"{USERS}no_auth_user: a", "authorization", Authorization("", (User("a"),), "a")),
        (
            f"authorization {{ users: [{{nkey: {NKEY}, clients: [websocket, MQTT]}}] }}",
            "authorization.users",
            (User(nkey=NKEY, connection_types=frozenset({"WEBSOCKET"})),),
        ),
        (
            "authorization { users: [{user: a}, {user: b, permissions: {}}]\n"
            "default_permissions: {pub: x} }",
            "authorization.users",
            (User("a", permissions=Permissions(Rules(("x",)))), User("b")),
        ),
        (
            f"allow_non_tls: true, tls {{ {FILES}, ca_file: ca.pem, verify_and_map: true\n"
            f"timeout: 3s, cipher_suites: [TLS_AES_128_GCM_SHA256], pinned_certs: [{'A' * 64}]\n"
            "curve_preferences: [CurveP256], insecure: true }",
            "allow_non_tls tls",
            (
                True,
                Tls(
                    *(*PAIR, Path("ca.pem"), True, True, True, 3),
                    *(("TLS_AES_128_GCM_SHA256",), ("CurveP256",), frozenset({"a" * 64})),
                ),
            ),
        ),
        (
            f"ws {{ listen: h:-1, advertise: w, tls {{ {FILES} }}, same_origin: true\n"
            "origin: 'http://o', compress: true, handshake_timeout: 5 }",
            "websocket",
            WebSocket(0, "h", "w", Tls(*PAIR), True, ("http://o",), True, 5),
        ),
        (
            f"authorization {{ user: a, timeout: 4 }}, ws {{ {WS}, authorization {{ token: t }} }}",
            "websocket.authorization",
            Authorization("t", timeout_s=4),
        ),
        (
            f"{USERS}ws {{ {WS}, no_auth_user: a }}",
            "websocket.authorization authorization.no_auth_user",
            (Authorization("", (User("a"),), "a"), ""),
        ),
        (
            f"{USERS}ws {{ {WS}, authorization {{ timeout: 9 }} }}",
            "websocket.authorization",
            Authorization("", (User("a"),), timeout_s=9),
        ),
        (
            "cluster { listen: h:1, name: c, advertise: a:2, no_advertise: true\n"
            "routes: [nats-route://u:p@r:3, 'nats://[::1]'], connect_retries: 4\n"
            f"authorization {{ user: u, password: p }}, tls {{ {FILES}, verify: false }} }}",
            "cluster",
            Cluster(
                *(1, "h", "c", "a:2", ("nats-route://u:p@r:3", "nats://[::1]:6222"), "u", "p", 3),
                *(Tls(*PAIR, verify=True), True, 4),
            ),
        ),
        *(
            (f"tls {{ {FILES}, handshake_first: {written} }}", "tls.info_delay_s", seconds)
            for written, seconds in [('"true"', inf), ("Auto", 0.05), ("300ms", 0.3), ("off", 0)]
        ),
        ("host: h, cluster { port: -1 }", "cluster", Cluster(0)),
        ("cluster { name: c }", "cluster", None),
        (
            "subduct { io: epoll, workers: 2, busy_poll: on, offload: off, interfaces: [a, b, a]\n"
            "xdp: native, tc: tcx, max_fanout: 3, control: c, unix_socket: u, datagrams: no }",
            "io workers busy_poll offload interfaces xdp tc capacity.fanout",
            ("epoll", 2, True, "off", ("a", "b"), "native", "tcx", 3),
        ),
        (
            "subduct { control: c, unix_socket: u, datagrams: no }",
            "control unix_socket datagrams",
            (Path("c"), Path("u"), False),
        ),
        (
            "subduct { monitor_jsonp: on, monitor_hosts: [A.test., b]\n"
            "monitor_origins: [HTTPS://A.test:443/, http://a.test:443, 'http://[0::1]:80', *] }",
            "monitor_access.jsonp monitor_access.hosts monitor_access.origins",
            (True, {"a.test", "b"}, {"https://a.test", "http://a.test:443", "http://[::1]", "*"}),
        ),
        (
            "disable_sublist_cache: true, subduct { with: [zero_copy, l2], without: runs }",
            "tuning",
            Tuning(l1=False, zero_copy=True, runs=False),
        ),
    ],
)
def test_keys_become_settings(read, text, field, expected):
    assert attrgetter(*field.split())(read(text)) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("publish: a, subscribe: [b, 'c  q']", Permissions(Rules(("a",)), Rules(("b", "c q")))),
        ("pub: {allow: a.*, deny: [a.b]}", Permissions(Rules(("a.*",), ("a.b",)))),
        ("publish: [], subscribe: {allow: []}", Permissions()),
        ("publish: 'a q'", Permissions(Rules(()))),
        ("allow_responses: false", Permissions()),
        ("allow_responses: true", Permissions(Rules(()), responses=Responses())),
        (
            "allow_responses: {max: 0, ttl: 5s}, publish: {deny: a}",
            Permissions(Rules((), ("a",)), responses=Responses(1, 5)),
        ),
        (
            "publish: a, allow_responses: {max: -1, expires: '-1s'}",
            Permissions(Rules(("a",)), responses=Responses(0, 0)),
        ),
    ],
)
def test_permissions_mean_what_they_mean_to_nats_server(read, text, expected):
    settings = read(f"authorization {{ users: [{{user: u, permissions: {{ {text} }} }}] }}")
    assert settings.authorization.users[0].permissions == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("port: 65536", "port: 65536 is not a whole number between -1 and 65,535"),
        ('port: "1"', "remove the quotes"),
        ("listen: localhost", "localhost is not a port or HOST:PORT"),
        ("host: 'a b'", "a b is not a host name"),
        ("client_advertise: nats://h:1", "not a URL"),
        ('client_advertise: "[:::]:1"', "not a host name or an IP address"),
        (r'log_file: "logs\nats.log"', "the path has a control character"),
        ("debug: 1", "1 is not true or false"),
        ("max_payload: 1G", "and 999,999,999"),
        ("max_control_line: 1G", "and 999,999,999"),
        ("max_pending: 1KB", "max_payload (1,048,576) cannot be higher than max_pending (1,024)"),
        (
            "max_pending: 2MB, subduct { max_pending_total: 1MB }",
            "a.conf:1: max_pending_total: 1,048,576 is lower than max_pending (2,097,152)",
        ),
        ("ping_interval: 999us", "from a millisecond"),
        ("write_deadline: '-1s'", "from a millisecond"),
        ("write_deadline: 2d", "2d is not a number of seconds, or a duration"),
        ("lame_duck_duration: 29s", "29s is not 30 seconds or more"),
        ("lame_duck_duration: 60", 'needs a unit, as in "60s"'),
        ("lame_duck_grace_period: 2m", "not shorter than lame_duck_duration (120s)"),
        ("remote_syslog: http://h:1", "udp://HOST:514"),
        ("https: 1", "HTTPS needs the certificate"),
        ("http: 1, https: 2", "not on both"),
        ("authorization { token: t, user: u }", "a token cannot go with a user"),
        ("authorization { token: t, users: [] }", "token: this cannot go with a list of users"),
        ("authorization { password: p }", "a password needs a user"),
        ("authorization { users: [{user: a}, {user: a}] }", "duplicate user: a"),
        ("authorization { users: [{password: p}] }", "needs a user or an nkey"),
        (f"authorization {{ users: [{{nkey: {NKEY}, user: u}}] }}", "takes no user"),
        (f"authorization {{ users: [{{nkey: {NKEY[:-1]}5}}] }}", "checksum is wrong"),
        (f"authorization {{ users: [{{nkey: A{NKEY[1:]}}}] }}", "not a user's public NKey"),
        ("authorization { users: [{user: a, clients: MQTT}] }", "does not support MQTT"),
        ("authorization { users: [{user: a, clients: websockt}] }", "did you mean WEBSOCKET?"),
        ("authorization { permissions { pub: a..b } }", "a..b is not a valid subject"),
        ("authorization { permissions { sub: 'a.>.b' } }", "a.>.b is not a valid subject"),
        (f"{USERS}no_auth_user: b", "b is not in a list of users"),
        ("tls { cert_file: cert.pem }", "tls: TLS needs key_file"),
        ("\ntls { cert_file: no.pem, key_file: key.pem }", "a.conf:2: tls: cannot read cert_file"),
        ("cluster {\ntls { cert_file: cert.pem, key_file: other.pem } }", "a.conf:2: tls: key_f"),
        (f"tls {{ {FILES}, cipher_suites: [] }}", "the list is empty"),
        (f"tls {{ {FILES}, pinned_certs: [ab] }}", "64 hex digits"),
        ("websocket { port: 1 }", "needs a tls block, or no_tls: true"),
        (f"{USERS}ws {{ {WS}, authorization {{ token: t }} }}", "cannot go with a list"),
        ("cluster { authorization { token: t } }", "one user and password"),
        ("cluster { routes: [h:6222] }", "not a URL such as nats://HOST:6222"),
        ("subduct { monitor_origins: a.test }", "not a URL such as https://example.com"),
        ("subduct { monitor_origins: null }", "not a URL such as https://example.com"),
        ("subduct { monitor_origins: https://a.test/app }", "only a scheme, a host and a port"),
        ("subduct { monitor_origins: https://*.a.test }", "has no wildcard"),
        ("subduct { monitor_hosts: a.test:8222 }", "leave out the port"),
        ("subduct { monitor_hosts: 'a b' }", "is not a host name"),
        ("subduct { max_pending_total: 1.5GB }", "cannot have a fraction: write 1536MB"),
        ("max_payload: 1.5K", "cannot have a fraction: write 1500"),
        ("subduct { offload: ful }", "did you mean full?"),
        ("subduct { with: sqpol }", "a.conf:1: with: no switch 'sqpol'"),
        ("jetstream {}", "does not support JetStream"),
        ("JetStream: enabled", "does not support JetStream"),
        ("resolver: MEMORY", "this needs an operator"),
        ("leafnodes { port: 1 }", "does not support leaf nodes"),
        ("gateway { name: g }", "does not support gateways"),
        ("mqtt { port: 1 }", "does not support MQTT"),
        ("ocsp {}", "does not support OCSP"),
        ("prof_port: 1", "does not support a profiling port"),
        ("cluster { permissions { import: a } }", "does not support cluster permissions"),
        ("cluster { authorization { permissions { pub: a } } }", "support cluster permissions"),
        ("websocket { jwt_cookie: c }", "this needs an operator"),
        (f"ws {{ tls {{ {FILES}, connection_rate_limit: 5 }} }}", "tls block of the top level"),
        (f"tls {{ {FILES}, verify_cert_and_check_known_urls: on }}", "tls block of cluster"),
        (f"tls {{ {FILES}, handshake_first: soon }}", "soon is not true, false, auto or a dur"),
        (f"tls {{ {FILES}, handshake_first: 5 }}", 'needs a unit, as in "5s"'),
        (f"tls {{ {FILES}, min_version: '1.1' }}", "1.1 is not known"),
        (f"tls {{ {FILES}, certs: [{{ {FILES} }}] }}", "cannot go with cert_file"),
        ("tls { certs: [{ cert_file: cert.pem }] }", "TLS needs key_file"),
        (
            f"tls {{ certs: [{{ {FILES} }}, {{ cert_file: cert.pem, key_file: other.pem }}] }}",
            "key_file other.pem is not the key",
        ),
        (
            f"tls {{ {FILES}, {WEAK}, allow_insecure_cipher_suites: false }}",
            "TLS_RSA_WITH_AES_128_GCM_SHA256 is insecure",
        ),
        ("ws { headers { Upgrade: h2 } }", "part of the WebSocket handshake"),
        ("ws { headers { 'a b': c } }", "a header's name"),
        (r'ws { headers { a: "b\r\nc: d" } }', "one line of ASCII"),
        ("ws { token_cookie: 'a=b' }", "a cookie's name"),
    ],
)
def test_a_setting_that_cannot_hold_is_refused_with_its_place(refusal, text, message):
    assert message in refusal(text)
    assert refusal(text).startswith("a.conf:")


@pytest.mark.parametrize(
    "text",
    [
        *("jetstream: false", "jetstream: disabled", "jetstream { enabled: no, max_mem: 1G }"),
        *("ocsp: false", "ocsp { mode: never }", "prof_port: 0", "accounts {}", "leafnodes {}"),
        *("no_header_support: false", "connect_error_reports: 5"),
    ],
)
def test_a_feature_that_is_off_is_no_obstacle(read, text):
    assert read(text) == Settings()


DENYING = "authorization { users: [{user: u, permissions { sub { deny: %s } }}] }"


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("authorization { token: '' }", "anyone may connect"),
        ('{"authorization": {"token": null}}', 'this is the text "null"'),
        ("authorization { users: [] }", "anyone may connect"),
        ("authorization { user: u }", "the name alone logs in"),
        (DENYING % "\u201csecret.>\u201d", "curly quotes"),
        (DENYING % '"secret.>, admin.>"', "for several subjects"),
        (DENYING % "secret*", "only as a whole token"),
        (DENYING % '"jobs night*"', "only as a whole token"),
        (
            "authorization { user: u, pass: p, permissions { pub: a } }",
            "apply only to a list of users",
        ),
        ("authorization { users: [{user: u, permissions { sub: [] }}] }", "allows everything"),
        ("cluster { routes: [nats://h:1] }", "not dialled"),
        ("websocket { no_tls: true }", "no WebSocket listener"),
        (f"ws {{ {WS}, token_cookie: c }}", "any web page can log in"),
        (f"tls {{ {FILES}, {WEAK} }}", "is insecure"),
        ("cluster { ping_interval: 1m }", "at least every 30s"),
    ],
)
def test_a_setting_that_does_less_than_it_seems_to_draws_a_warning(loaded, text, warning):
    (given,) = loaded(text).warnings
    assert given.text.startswith("a.conf:1: ") and warning in given.text


def test_an_insecure_suite_may_be_allowed(loaded):
    assert not loaded(f"tls {{ {FILES}, {WEAK}, allow_insecure_cipher_suites: true }}").warnings


def test_a_curve_that_openssl_lacks_is_left_out_unless_it_is_the_only_one(loaded, refusal):
    text = f"tls {{ {FILES}, curve_preferences: [X25519MLKEM768, %s] }}"
    settings, warnings = loaded(text % "X25519")
    if ssl.OPENSSL_VERSION_INFO >= (3, 5):
        assert settings.tls.curves == ("X25519MLKEM768", "X25519") and not warnings
    else:
        assert settings.tls.curves == ("X25519",) and "lacks X25519MLKEM768" in warnings[0].text
        assert "add X25519 to the list" in refusal(text % "")


BLOCKS = {
    "%s": top_level.KEYS,
    "authorization { %s }": authorization.KEYS,
    "authorization { users: [{user: u, %s}] }": authorization.USER_KEYS,
    "authorization { permissions { %s } }": permissions.KEYS,
    "authorization { permissions { pub { %s } } }": permissions.RULE_KEYS,
    "authorization { permissions { allow_responses { %s } } }": permissions.RESPONSE_KEYS,
    f"tls {{ {FILES}, %s }}": tls.KEYS,
    "websocket { %s }": websocket_block.KEYS,
    "websocket { authorization { %s } }": websocket_block.AUTHORIZATION_KEYS,
    "cluster { %s }": cluster.KEYS,
    "cluster { authorization { %s } }": cluster.AUTHORIZATION_KEYS,
    "subduct { %s }": subduct_block.KEYS,
}


@pytest.mark.parametrize("template", BLOCKS)
def test_no_known_key_is_ignored(refusal, template):
    for key in BLOCKS[template]:
        assert f"a.conf:1: {key}: " in refusal(template % f"{key}: [[x]]")


def test_the_manual_names_every_key():
    manual = (Path(__file__).parents[2] / "docs/reference/configuration.md").read_text()
    refused = {key for feature in unsupported.TOP for key in feature.spellings.split()[1:]}
    known = {key for keys in BLOCKS.values() for key in keys} - refused
    assert {key for key in known if f"`{key}`" not in manual} == set()
