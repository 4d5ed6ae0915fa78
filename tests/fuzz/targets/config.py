"""The configuration loader. An input is a file, `~~`, the file more.conf, `~~`, and $VALUE."""

import functools
import os
import re
import tempfile
from pathlib import Path
from unittest import mock

from subduct.config.keys import (
    account_routing,
    accounts,
    authorization,
    cluster,
    permissions,
    subduct_block,
    tls,
    top_level,
)
from subduct.config.keys import websocket as websocket_block
from subduct.config.load import load
from subduct.config.syntax import parser
from subduct.config.syntax.parser import included_path
from subduct.core.auth.permissions import CompiledPermissions
from subduct.core.policy import Limits
from subduct.core.router.router import Router
from subduct.core.testing.replay import SteppedWorker
from subduct.core.tuning import SWITCHES, Tuning
from subduct.errors import SubductError

SEEDS = [
    b'listen: "127.0.0.1:4222"\nserver_name = one # note\nmax_payload 1MB; max_pending: 64MiB\n'
    b'ping_interval: "1m30s"\nwrite_deadline: 2\nserver_tags: [a, "B"]\nhttp: 8222\n'
    b"lame_duck_duration: 40s\nlame_duck_grace_period: 5s\nmax_subs: -1\nmax_sub_tokens: 9\n",
    b'{"port": 1, "debug": true, "log_file": "a\\u00e9\\x41\\t", "http_base_path": "/a/../b",\n'
    b'"remote_syslog": "udp://[::1]:514", "client_advertise": "a.example:1", "trace": off}',
    b"R = {publish: {allow: ['a.>', b], deny: a.b}, subscribe: ['x.* q', y]\n"
    b"allow_responses: {max: 2, expires: 1m}}\nauthorization {\ntimeout: 1.5\nusers: [\n"
    b"{user: a, password: $VALUE, permissions: $R, clients: [standard, mqtt]}\n{user: b}\n]\n"
    b"default_permissions {sub: []}\n}\nno_auth_user: a\n~~~~pass,word",
    b"authorization {users: [{nkey: UAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA}]}",
    b"include more.conf\nauthorization: $VALUE\n~~server_name: (\ntext\n)\n// note\n~~{token: 'x'}",
    b"cluster {\nname: c, listen: [::1]:6222\n}",
    b"cluster {\nport: 6222, name: c, advertise: 'h:1', connect_retries: 3\n"
    b"routes: ['nats://u:p%40@a.example:1', nats-route://b]\n"
    b"authorization {user: u, pass: $2a$11$x, timeout: 2}\n}",
    b"tls {cert_file: c, key_file: k, ca_file: a, verify_and_map: yes, timeout: 1\n"
    b"cipher_suites: [TLS_AES_128_GCM_SHA256], curve_preferences: [X25519]\n"
    b"pinned_certs: [" + b"0f" * 32 + b"]}\nhttps_port: 1\n",
    b"websocket {port: -1, no_tls: true, origins: ['https://a.example:1'], compress: on\n"
    b"handshake_timeout: 2s, authorization {token: t}}\njetstream: {enabled: false}\nocsp: no\n",
    b"tls {certs: [{cert_file: c, key_file: k}], handshake_first: 1s, min_version: '1.3'}",
    b"ws {port: 1, no_tls: on, headers {A: b}, token_cookie: t}\nserver_metadata {a: b}\n"
    b"write_timeout: close, cluster {port: 2, pool_size: -1, compression: off, ping_interval: 1s}",
    b"subduct {io: epoll, workers: 2, with: [zero_copy], without: l1, max_stall: 1s\n"
    b"offload: off, interfaces: [a, b], xdp: native, tc: tcx, max_fanout: 8, unix: s}",
    b"subduct {monitor_origins: ['https://a.example:1/', *], monitor_hosts: a., monitor_jsonp: on}",
    b"authorization {PASS: p, timeout: 2.5E+00, users: [{user: a, password: $PASS}]}",
    b"accounts {\nA {users: [{user: a}], limits {max_conn: 1, max_payload: 1K}, exports: [\n"
    b"{stream: 'a.>', accounts: [B]}\n{service: 'q.*.*', response_type: stream, threshold: 1s}\n"
    b"{service: 'own.*', account_token_position: 2}]}\nB {imports: [\n"
    b"{stream: {account: A, subject: 'a.*'}, prefix: p}\n"
    b"{service: {account: A, subject: 'q.*.*'}, to: 'r.$2.$1'}\n"
    b"{service: {account: A, subject: own.B}}]}\nS {}\n}\nsystem_account: S\n",
    b"accounts {A {exports: [{service: '>'}]\n"
    b"imports: [{service: {account: A, subject: 'a.*'}, to: 'b.*'}]}}",
    b"mappings {\n'a.*.*': 'b.{{partition(3,1,2)}}.{{split(1,-)}}.{{wildcard(2)}}'\n"
    b"'c.>': [{dest: 'd.>', weight: 40%}, {dest: 'c.>', weight: 10, cluster: c}]\n}",
]
BLOCKS = {
    "": top_level.KEYS,
    "authorization": authorization.KEYS,
    "users": authorization.USER_KEYS,
    "accounts": {"A": "A", "B": "B"},
    **dict.fromkeys("AB", accounts.KEYS),
    "limits": accounts.LIMIT_KEYS,
    "exports": account_routing.EXPORT_KEYS,
    "imports": account_routing.IMPORT_KEYS,
    **dict.fromkeys(["stream", "service"], account_routing.SOURCE_KEYS),
    "cluster": cluster.KEYS,
    "subduct": subduct_block.KEYS,
    "tls": tls.KEYS,
    "websocket": websocket_block.KEYS,
    "allow_responses": permissions.RESPONSE_KEYS,
    **dict.fromkeys(["permissions", "default_permissions"], permissions.KEYS),
    **dict.fromkeys(["publish", "subscribe"], permissions.RULE_KEYS),
}
VALUES = [
    *b"{} [] [{}] '' true false null 0 1 -1 65536 999999999 9EiB 1.5 1ns 1m 876000h .5s".split(),
    *rb'a a.> * $VALUE $R "\ud800" "\xff" "a\nb" "\x1b" nats://a:1 udp://a [::1]:1 a:1'.split(),
    *(b"'a q'", b"'nats://[a'", b"9" * 40, b"'a.%b'" % (b"b." * 40), b"l1", b"auto", b"standard"),
    *b"1e3 2.5E+00 -0.0 1e999 1e-999".split(),
    *(letter.encode() for letter in "\u0130\u017f\u212a\u2028\x85\xa0\xb2\u0663\u2100\xb5"),
]
WORDS = [
    *sorted({key.encode() for keys in BLOCKS.values() for key in keys.values()}),
    *(name.encode() for name in SWITCHES),
    *VALUES,
    *rb"~~ \u0000 \\ // :// @ %zz".split(),
    *(b"\ninclude more.conf\n", b"\ninclude main.conf\n", b"(\n", b"\n)\n", b"\xef\xbb\xbf"),
]
BETWEEN_PHRASES = rb"\n|\A"


def generate(random, block=""):
    inner = [key for key in BLOCKS[block] if key in BLOCKS]
    key = random.choice(inner if inner and random.random() < 0.5 else list(BLOCKS[block]))
    value = random.choice(VALUES)
    if key in BLOCKS and random.random() < 0.9:
        value = b"{\n%b}" % b"".join(generate(random, key) for _ in range(random.randint(1, 2)))
    if key in ("users", "exports", "imports") or random.random() < 0.1:
        value = b"[%b]" % value
    return b"%b: %b\n" % (key.encode(), value)


@functools.cache
def scratch():
    in_memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    return tempfile.TemporaryDirectory(prefix="subduct-fuzz-", dir=in_memory)


@functools.cache
def worker():
    return SteppedWorker(Router(), -1, Limits(), Tuning())


def confined(including, name):
    """So that no input reads a file which is not the harness's own."""
    return including.parent / (included_path(including, name).name.replace("..", "") or ".")


def check(data):
    main, more, value, *_ = *data.split(b"~~", 2), b"", b""
    folder, texts = Path(scratch().name), {"main.conf": main, "more.conf": more}
    for name, text in texts.items():
        (folder / name).write_bytes(text)
    environment = {"VALUE": value.replace(b"\0", b"").decode(errors="surrogateescape")}
    try:
        with (
            mock.patch.object(parser, "included_path", confined),
            mock.patch.object(tls, "_check_files", lambda *_: None),  # OpenSSL parses those.
        ):
            settings, warnings = load(folder / "main.conf", {}, environment)
    except SubductError as error:
        check_message(str(error), folder, texts)
        return
    for warning in warnings:
        check_message(warning.text, folder, texts)
    # What the loader lets through, the core must take.
    for user in settings.authorization.users:
        CompiledPermissions(user.permissions).may_publish(b"a.b")
    worker().configure(settings.limits, False)
    worker().turn(0, {})


def check_message(message, folder, texts):
    place = re.match(rf"{re.escape(str(folder))}/(\w+\.conf):(\d+): \S", message)
    assert place, f"no file and line in {message!r}"
    assert 1 <= int(place[2]) <= len(texts[place[1]].splitlines()) + 1, message
    assert message.isprintable(), f"a terminal would obey {message!r}"
