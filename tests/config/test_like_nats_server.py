"""Random files, in random styles, get the same verdict and the same values from nats-server."""

import json
import random
import subprocess
import urllib.request
from pathlib import Path

import pytest

from harness.daemon import Daemon, find_nats_server
from subduct.errors import SubductError

pytestmark = pytest.mark.nats_server

NKEY = "UDXU4RCSJNZOIQHZNWXHXORDPRTGNJAHAHFRGZNEEJCPQTT2M7NLCNF4"
TLS = {"cert_file": "cert.pem", "key_file": '"key.pem"'}


def user(**permissions):
    return {"users": [{"user": "u", "permissions": permissions}]}


# For each key, sound values and then faulty ones.
VALUES = {
    "listen": (["127.0.0.1:4222", '"[::1]:1"', "4222", "':1'"], ["localhost", "h:x", '"1"', {}]),
    "server_name": (["edge-1", "'a b'", r'"a\x41\""', "7ZQ_x"], [r'"\q"', "a b", ["a"], "$NONE"]),
    "server_tags": (["a", ["a", '"b:c"'], []], [{"a": "b"}, [["a"]]]),
    "debug": (["true", "OFF", "yes"], ["1", '"true"', "maybe"]),
    "max_payload": (["64K", "64KB", "1mib", "0", "-1", "512"], ["3G", "1.5", '"1MB"', "1x"]),
    "max_pending": (["2MB", "1G", "0"], ["many", "9" * 30]),
    "max_control_line": (["1k", "4096"], ["4GB", "true"]),
    "max_conn": (["17", "0", "1K"], ["1.5"]),
    "max_subs": (["0", "100"], [["1"]]),
    "max_sub_tokens": (["1", "255"], ["0", "256"]),
    "ping_interval": (['"1m30s"', "20s", "'1.5h'", "250ms"], ["30", '"30"', '"1d"', "soon"]),
    "ping_max": (["0", "5"], ["x"]),
    "write_deadline": (['"2s"', '"0"', "500ms"], ["2", "true"]),
    "lame_duck_duration": (['"30s"', '"1h"'], ['"29s"', "60"]),
    "jetstream": (["false", "disabled", {"enabled": "false"}], ["perhaps"]),
    "authorization": (
        [
            {"token": "s3cret", "timeout": "0.5"},
            {"username": "u", "pass": "$2a$04$abc./", "timeout": "3"},
            {"users": [{"nkey": NKEY}, {"user": "u", "clients": ["standard"]}]},
            user(pub="a.>", sub={"allow": ['"a q"'], "deny": "a.*"}, allow_responses={"max": "2"}),
        ],
        [
            {"token": "t", "user": "u"},
            {"token": "t", "users": []},
            {"users": [{"user": "u"}, {"user": "u"}]},
            {"users": [{"nkey": NKEY[:-1] + "5"}]},
            {"users": [{"user": "u", "clients": "pigeon"}]},
            {"users": {"user": "u"}},
            *(user(pub=subject) for subject in ("a..b", "a.>.b", "''", "'a b c'", "'a '")),
            user(pub={"permit": "a"}),
            user(allow_responses={"expires": "5"}),
        ],
    ),
    "tls": (
        [TLS, TLS | {"ca_file": "ca.pem", "verify": "on", "timeout": '"3s"'}],
        [
            {"cert_file": "cert.pem"},
            TLS | {"key_file": "other.pem"},
            TLS | {"ca_file": "key.pem"},
            TLS | {"cipher_suites": ["TLS_NONE"]},
            TLS | {"curve_preferences": []},
        ],
    ),
    "cluster": (
        [{"name": "c"}, {"routes": ["nats://127.0.0.1:1"], "authorization": {"user": "u"}}],
        [{"routes": "nats://h:1"}, {"routes": ["nats://h:1"] * 2}, {"prot": "1"}, "c"],
    ),
    "ws": ([{"no_tls": "true", "origins": ["'http://o'"]}], [{"compression": "2"}]),
}


def written(value, generator):
    if isinstance(value, str):
        return value
    if isinstance(value, list):
        gap = generator.choice([", ", ",", "\n", " # c\n"])
        return f"[{gap.join(written(item, generator) for item in value)}]"
    return f"{{ {entries(value, generator)} }}"


def entries(tree, generator):
    text = ""
    for key, value in tree.items():
        spelled = written(value, generator)
        if generator.random() < 0.2 and "cert_file" not in tree:  # It allows no variable in tls.
            name = f"V{generator.getrandbits(30)}"
            text, spelled = f"{text}{name} = {spelled}\n", f"${name}"
        text += generator.choice([key, key, key.upper(), f'"{key}"', f"'{key}'"])
        text += generator.choice([": ", ":", " = ", "=", " ", "\t"]) + spelled
        text += generator.choice(["\n", "\r\n", ", ", ";", ",\n", " # c\n", " // c\n\n"])
    return text


def random_file(generator, keys, faulty=None):
    tree = {key: generator.choice(VALUES[key][0]) for key in keys} | (faulty or {})
    return entries(tree, generator)


def test_a_file_passes_the_check_here_if_and_only_if_it_does_there(loaded):
    generator = random.Random(7)
    faults = [{key: value} for key, (_, faulty) in VALUES.items() for value in faulty]
    for fault in [*faults, *[None] * 60]:
        text = random_file(generator, generator.sample(list(VALUES), 5), fault)
        try:
            is_valid = not any(warning.fails_check for warning in loaded(text).warnings)
        except SubductError:
            is_valid = False
        done = subprocess.run([find_nats_server(), "-t", "-c", "a.conf"], capture_output=True)
        assert is_valid == (done.returncode == 0) == (fault is None), (text, done.stderr)


@pytest.mark.parametrize("seed", range(8))
def test_values_are_those_that_nats_server_reports(read, seed):
    text = random_file(random.Random(seed), sorted(set(VALUES) - {"tls", "cluster"}))
    settings = read(text)
    with Daemon.nats_server("-c", str(Path("a.conf").resolve()), "-m", "-1") as daemon:
        port = daemon.wait_for_log(r"http monitor on \S+:(\d+)")[1]
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://127.0.0.1:{port}/varz") as answer:
            varz = json.load(answer)
    limits = settings.limits
    ours = {
        "server_name": settings.name,
        "tags": list(settings.tags) or None,
        "max_payload": -1
        if limits.max_payload >= min(limits.max_pending, 10**9 - 1)
        else limits.max_payload,
        "max_pending": limits.max_pending,
        "max_control_line": limits.max_control_line,
        "max_connections": settings.max_connections,
        "max_subscriptions": limits.max_subscriptions or None,
        "ping_interval": settings.ping_interval_s * 1e9,
        "ping_max": settings.max_pings_out,
        "write_deadline": limits.write_deadline_s * 1e9,
        "auth_timeout": settings.authorization.timeout_s or 2,
    }
    assert ours == {name: varz.get(name) for name in ours}, text
