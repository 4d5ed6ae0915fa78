"""Server URLs."""

import pytest

from subduct.client import InvalidError
from subduct.client.protocol.login import Login
from subduct.client.protocol.servers import Address, Server


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("nats://broker:1", Address("broker", 1)),
        ("broker:1", Address("broker", 1)),
        ("broker", Address("broker", 4222)),
        ("[::1]:1", Address("::1", 1)),
        ("::1", Address("::1", 4222)),
        ("nats://ann:p%40ss@broker", Address("broker", 4222, Login(user="ann", password="p@ss"))),
        ("tls://ann:1/#?@:@broker", Address("broker", 4222, Login(None, "ann", "1/#?@:"), True)),
        ("unix:///run/a@b%20c", Address("/run/a@b c", None)),
        ("unix://token@/run/a", Address("/run/a", None, Login("token"))),
        ("token@broker", Address("broker", 4222, Login("token"))),
    ],
)
def test_urls_may_leave_out_scheme_and_port(url, expected):
    assert Address.parse(url) == expected


@pytest.mark.parametrize(
    "url",
    [
        "",
        "http://a",
        "a:b",
        "a:70000",
        "nats://[::1",
        "u:secret@a:x",
        "u:secret",
        "secret://a@b",
        "unix://secret",
        "unix:///%00",
    ],
)
def test_a_bad_url_is_rejected_without_repeating_a_password(url):
    with pytest.raises(InvalidError, match="nats://HOST:PORT") as raised:
        Address.parse(url)
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize(("given", "limit"), [(9, 9), (0, 0), (-1, 100), ("9", 100)])
def test_a_later_info_changes_the_payload_limit_even_to_0(given, limit):
    server = Server(Address("broker", 1))
    for each in 100, given:
        server.update_info({"max_payload": each})
    assert server.max_payload == limit
