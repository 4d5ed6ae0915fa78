"""Every option of nats-server 2.15 changes the settings, is refused by name, or draws a warning.

Those of accounts and operator mode have tests of their own. A line has a key's spellings, and then
a value that is not its default.
"""

import pytest

from subduct.config.flags import parse_command_line

NKEY = "UDXU4RCSJNZOIQHZNWXHXORDPRTGNJAHAHFRGZNEEJCPQTT2M7NLCNF4"
FILES = "cert_file: cert.pem, key_file: key.pem"
TOP = "%s"
TLS = f"tls {{ {FILES}, %s }}"
CLUSTER = "cluster { port: 1, %s }"
CLUSTER_LOGIN = "cluster { port: 1, authorization { user: u, %s } }"
CLUSTER_TLS = f"cluster {{ port: 1, authorization {{ user: u }}, {TLS} }}"
WEBSOCKET = "websocket { port: 1, no_tls: true, origin: 'http://a', %s }"
WEBSOCKET_TLS = f"websocket {{ port: 1, {TLS} }}"
USER = "authorization { users: [{ user: u, %s }] }"
USERS = "authorization { users: [{ user: u }] }\n"

TAKE_EFFECT = {
    TOP: f"""
        listen: h:1 | host net: h | port: 1 | client_advertise: h | server_name: n
        server_tags: t | server_metadata: {{ rack: r }} | pid_file pidfile: p | ports_file_dir: d
        debug: on | trace trace_verbose trace_headers: on | max_traced_msg_len: 1
        logtime: off | logtime_utc: on | log_file logfile: f | syslog: on
        log_size_limit logfile_size_limit: 1 | log_max_num logfile_max_num: 1
        remote_syslog: udp://h:1 | http: h:1 | http_port monitor_port: 1
        max_control_line: 1 | max_payload: 1 | max_pending: 1GB | max_connections max_conn: 1
        max_subscriptions max_subs: 1 | max_subscription_tokens max_sub_tokens: 1
        max_closed_clients: 1 | ping_interval: 1s | ping_max: 1 | write_deadline: 1s
        write_timeout: close | no_fast_producer_stall: on
        disable_sublist_cache no_sublist_cache: on
        lame_duck_duration: 1h | lame_duck_grace_period: 1s | authorization: {{ token: t }}
        tls: {{ {FILES} }} | tls: {{ certs: [{{ {FILES} }}] }}
        tls: {{ certificates: [{{ {FILES} }}] }}
        cluster: {{ port: 1 }} | websocket ws: {{ port: 1, no_tls: true }}
    """,
    "http: 1, %s": "http_base_path: /a",
    f"tls {{ {FILES} }}, %s": "https: h:1 | https_port: 1 | allow_non_tls: on",
    "cluster { port: 1 }, %s": "connect_error_reports: 2 | reconnect_error_reports: 2",
    USERS + "%s": "no_auth_user: u",
    "authorization { %s }": f"""
        token: t | user username: u | timeout: 1
        users: [{{ user: u }}] | users: [{{ username: u }}] | users: [{{ nkey: {NKEY} }}]
    """,
    "authorization { user: u, %s }": "password pass: p",
    "authorization { users: [{ user: u }], %s }": """
        default_permissions default_permission permissions: { publish: a }
    """,
    USER: """
        password pass: p | permissions permission authorization: { publish: a }
        allowed_connection_types connection_types clients: [WEBSOCKET, IN_PROCESS]
    """,
    USER % "permissions { %s }": """
        publish pub import: a | subscribe sub export: a
        allow_responses publish_allow_responses: on
    """,
    TLS: f"""
        ca_file: ca.pem | verify: on | verify_and_map: on | timeout: 1 | min_version: "1.3"
        cipher_suites: [TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256] | curve_preferences: [X25519]
        pinned_certs: [{"a" * 64}] | connection_rate_limit: 1
        handshake_first first immediate: on
    """,
    CLUSTER: f"""
        name: n | listen: h:2 | host net: h | port: 2 | advertise cluster_advertise: h
        no_advertise: on | routes: [nats://h:1] | connect_retries: 1 | connect_backoff: on
        ping_interval: 1s | ping_max: 1 | write_deadline: 1s
        authorization: {{ user: u }} | tls: {{ {FILES} }}
    """,
    CLUSTER_LOGIN: "password pass: p | timeout: 1",
    CLUSTER_TLS: "insecure: on | verify_and_map: on | verify_cert_and_check_known_urls: on",
    WEBSOCKET: f"""
        listen: h:2 | host net: h | port: 2 | advertise: h | tls: {{ {FILES} }} | same_origin: on
        allowed_origins allowed_origin allow_origins allow_origin origins origin: http://b
        handshake_timeout: 1s | compression compress: on | headers: {{ A: b }} | ping_interval: 1s
        authorization authentication: {{ token: t }} | user_cookie pass_cookie token_cookie: c
    """,
    USERS + WEBSOCKET: "no_auth_user: u",
}
ARE_REFUSED = {
    TOP: """
        jetstream: on | default_js_domain: { A: d } | feature_flags: { f: on }
        leafnodes leaf: { port: 1 } | gateway: { port: 1 } | mqtt: { port: 1 }
        ocsp: on | ocsp_cache: on | prof_port: 1 | prof_block_rate: 1 | no_header_support: on
        proxy_protocol: on | proxies: { trusted: [] }
    """,
    "authorization { %s }": "auth_callout auth_hook: { issuer: i } | proxy_required: on",
    USER: "proxy_required: on",
    TLS: """
        ocsp_peer: on | cert_store: s | cert_match: m | cert_match_by: subject
        ca_certs_match: [m] | cert_match_skip_invalid: on
    """,
    CLUSTER: """
        permissions: { import: a } | pool_size: 3 | accounts: [A] | compression: s2_auto
        write_timeout: close
    """,
    CLUSTER_LOGIN: """
        permissions default_permissions default_permission: { import: a }
        auth_callout auth_hook: { issuer: i } | proxy_required: on
    """,
}
ARE_SAID_TO_HAVE_NO_EFFECT = {
    TOP: "store_dir storedir: d",
    TLS: "insecure: on",
    WEBSOCKET_TLS: "insecure: on | timeout: 1 | handshake_first: auto",
    CLUSTER_TLS: "verify: off | handshake_first: off",
    f"cluster {{ port: 1, {TLS} }}": "verify_and_map: on",
    f"tls {{ {FILES}, handshake_first: on }}, %s": "allow_non_tls: on",
}
# These ask for what Subduct does anyway.
ALREADY_HOLD = {
    TOP: "write_timeout: retry | write_timeout: default | ocsp_cache: off | proxy_protocol: off",
    TLS: 'ocsp_peer: { verify: off } | min_version: "1.2" | handshake_first: off',
    CLUSTER: """
        pool_size: -1 | compression: off | compression: { mode: accept } | write_timeout: retry
    """,
}
FLAGS = """
    a addr net: h | p port: 1 | n name server_name: n | client_advertise: h | m http_port: 1
    ms https_port: 1 | P pid: p | ports_file_dir: d | D debug V VV trace DV DVV: true
    T logtime: false | logtime_utc: true | l log: f | log_size_limit: 1 | s syslog: true
    r remote_syslog: udp://h:1 | max_traced_msg_len: 1 | user: v | pass: q | auth: t
    tls: false | tlsverify: true | tlscert: again.pem | tlskey: again.key | tlscacert: ca.pem
    cluster cluster_listen: nats://h:2 | routes: nats://h:1 | cluster_advertise: h
    no_advertise: true | connect_retries: 1 | cluster_name: c
"""


def spelled_out(listing):
    for entry in filter(None, map(str.strip, listing.replace("\n", "|").split("|"))):
        names, _, value = entry.partition(": ")
        yield from (f"{name}: {value}" for name in names.split())


def cases(table):
    return [(block, each) for block, listing in table.items() for each in spelled_out(listing)]


def test_these_options_take_effect(read):
    ignored = [each for at, each in cases(TAKE_EFFECT) if read(at % each) == read(at % "")]
    assert ignored == []


def test_these_are_refused_by_name_with_what_follows_from_removing_them(refusal):
    for block, setting in cases(ARE_REFUSED):
        place, _, advice = refusal(block % setting).partition(": Subduct does not support ")
        assert place == f"a.conf:1: {setting.partition(':')[0]}"
        assert ": remove this " in advice and ". " in advice


def test_these_start_with_a_warning(loaded):
    for block, setting in cases(ARE_SAID_TO_HAVE_NO_EFFECT):
        (warning,) = loaded(block % setting).warnings
        assert "has no effect" in warning.text and not warning.fails_check


def test_these_hold_already(loaded):
    for block, setting in cases(ALREADY_HOLD):
        assert loaded(block % setting) == loaded(block % "")


def test_each_flag_takes_effect(read, folder):
    (folder / "again.pem").symlink_to("cert.pem")
    (folder / "again.key").symlink_to("key.pem")
    text = f"tls {{ {FILES} }}, cluster {{ port: 1 }}, authorization {{ user: u, pass: p }}"
    flags = ["-" + each.replace(": ", "=") for each in spelled_out(FLAGS)]
    assert [flag for flag in flags if read(text, flag) == read(text)] == []


@pytest.mark.parametrize(
    "flag", ["c", "config", "t", "sl", "signal", "h", "help", "help_tls", "v", "version"]
)
def test_the_other_flags_are_commands(flag):
    assert any(parse_command_line([f"-{flag}=1"]).commands.values())


def test_the_refusal_of_jetstream_says_what_to_remove_and_what_is_lost(refusal):
    block = "port: 1\njetstream {\nstore_dir: /data\n}"
    for message, cure in [
        (
            refusal(block),
            "Subduct does not support JetStream: remove this whole block.",
        ),
        (refusal("jetstream: enabled"), "remove this setting."),
        (refusal("", "-js", "-sd", "d"), "-js: Subduct does not support JetStream: leave out this"),
        (refusal(block, "--jetstream"), "this flag, and remove the whole block at a.conf:2."),
    ]:
        assert cure in message
        assert "You lose streams and their consumers, key-value stores and object" in message


@pytest.mark.parametrize("flag", ["-sd", "--store_dir"])
def test_a_store_without_jetstream_is_no_obstacle(loaded, flag):
    settings, (warning,) = loaded("", flag, "d")
    assert settings == loaded("").settings and warning.text.startswith(
        f"{flag}: this has no effect"
    )
