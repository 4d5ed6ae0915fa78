import contextlib

import pytest

from harness.wire import Wire


@pytest.mark.parametrize(
    ("written", "host", "port"),
    [
        ("example.org:1", "example.org", 1),
        ("example.org", "example.org", None),
        ("example.org:-1", "example.org", None),
        ("[example.org]:0", "example.org", None),
        ("2001:db8::0", "2001:db8::0", None),
        ("[::1]:10", "::1", 10),
        (":1", "127.0.0.1", 1),
    ],
)
def test_a_client_is_told_the_advertised_address(serve, written, host, port):
    daemon = serve("--client_advertise", written)
    with contextlib.closing(Wire(daemon)) as client:
        assert (client.info["host"], client.info["port"]) == (host, port or daemon.port)
