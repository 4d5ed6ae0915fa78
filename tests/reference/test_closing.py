"""A broker ends a connection of its own accord when nats-server does, and with its words."""

import json
import signal

import pytest

from reference.brokers import both, same_result
from reference.raw_client import CLOSED, RawClient

pytestmark = pytest.mark.nats_server


def test_a_client_that_never_logs_in_times_out():
    def stay_silent(broker):
        silent, slow = RawClient(broker), RawClient(broker)
        slow.send(b'CONNECT {"auth_token":')
        return silent.rest(), slow.rest()

    with both("authorization { token: t, timeout: 0.2 }") as brokers:
        assert same_result(brokers, stay_silent) == (b"-ERR 'Authentication Timeout'\r\n",) * 2


def test_a_connection_over_the_limit_is_greeted_and_refused():
    def exceed_limit(broker):
        first, second = RawClient(broker), RawClient(broker)
        assert first.log_in() == second.log_in() == b""
        return RawClient(broker).rest(), first.say()

    with both("max_connections: 2") as brokers:
        assert same_result(brokers, exceed_limit) == (
            b"-ERR 'maximum connections exceeded'\r\n",
            b"",
        )


def test_a_client_that_answers_no_ping_is_stale():
    def ignore_pings(broker):
        client = RawClient(broker)
        client.send(b'CONNECT {"verbose":false}\r\n')
        return client.rest()

    with both('ping_interval: "100ms", ping_max: 3') as brokers:
        assert (
            same_result(brokers, ignore_pings) == b"PING\r\n" * 3 + b"-ERR 'Stale Connection'\r\n"
        )


@pytest.mark.nats_server_2_9
def test_a_lame_duck_warns_its_clients_and_goes_on_serving_them():
    def enter_lame_duck_mode(broker):
        modern, old = RawClient(broker), RawClient(broker)
        assert modern.log_in(protocol=1) == old.log_in() == b""
        broker.process.send_signal(signal.SIGUSR2)
        warning = json.loads(modern.next_line().removeprefix(b"INFO "))
        served = old.say(b"SUB a 1\r\nPUB a 0\r\n\r\n")
        broker.process.kill()  # nats-server heeds no SIGTERM now.
        return modern.comparable(warning), served

    with both('lame_duck_grace_period: "100s"') as brokers:
        warning, served = same_result(brokers, enter_lame_duck_mode)
    assert warning["ldm"] == "true"
    assert served == b"MSG a 1 0\r\n\r\n"


def test_a_lame_duck_closes_its_clients_without_an_error_and_exits():
    def enter_lame_duck_mode(broker):
        client = RawClient(broker)
        assert client.log_in() == b""
        broker.process.send_signal(signal.SIGUSR2)
        return client.next_line(), broker.process.wait(30)

    with both('lame_duck_duration: "30s", lame_duck_grace_period: "100ms"') as brokers:
        assert same_result(brokers, enter_lame_duck_mode) == (CLOSED, 0)
