"""INFO has nats-server's fields, with its values, under each kind of configuration."""

import json

import pytest
from websockets.sync.client import connect

from reference.brokers import both, same_result
from reference.raw_client import RawClient, comparable

pytestmark = pytest.mark.nats_server_2_9

NKEY = "UDBBJKTY7UDD5QMKVKYEZTDM4GKKB6RFLKFHX3HZGEJ23DLMD6L5ZFFM"
USERS = "authorization { users: [{ user: a, password: b }] }\n"
CONFIGS = {
    "empty": "",
    "named": 'server_name: one, max_payload: 1234, client_advertise: "example.test:99"',
    "token": "authorization { token: t }",
    "nkey": f"authorization {{ users: [{{ nkey: {NKEY} }}] }}",
    "guest": USERS + "no_auth_user: a",
    "tls": "tls { CERTIFICATE }",
    "verify": "tls { CERTIFICATE, verify: true }",
    "map": USERS + "tls { CERTIFICATE, verify_and_map: true }",
    "optional-tls": "tls { CERTIFICATE, verify: true }, allow_non_tls: true",
    "cluster": 'cluster { name: c, listen: "127.0.0.1:-1" }',
    "quiet-cluster": 'cluster { name: c, listen: "127.0.0.1:-1", no_advertise: true }',
}


@pytest.mark.parametrize("name", CONFIGS)
def test_info_says_what_nats_servers_does(name, certificate):
    def greeting(broker):
        client = RawClient(broker)
        return client.comparable(client.info)

    with both(CONFIGS[name].replace("CERTIFICATE", certificate)) as brokers:
        assert same_result(brokers, greeting)["headers"] == "true"


@pytest.mark.parametrize("name", ["empty", "token", "nkey", "cluster"])
def test_a_websocket_client_gets_the_same_info_but_for_the_port(name):
    """nats-server names its TCP port even to these clients. We name the one that they dialled."""

    def greeting(broker):
        url, port = broker.wait_for_log(r"websocket clients on (ws://\S+:(\d+))").groups()
        with connect(url, proxy=None) as socket:
            return json.loads(socket.recv().removeprefix(b"INFO ")), port

    config = f'{CONFIGS[name]}\nwebsocket {{ listen: "127.0.0.1:-1", no_tls: true }}'
    with both(config) as (ours, theirs):
        assert comparable(*greeting(ours)) == comparable(greeting(theirs)[0], theirs.port)
