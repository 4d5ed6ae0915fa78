"""How nodes find each other, whom they refuse, and what follows when one goes."""

import asyncio
import contextlib
import json
import re
import signal
import socket
from random import Random

import nats
import pytest

from harness.certificates import Authority
from harness.daemon import has_reference
from harness.mesh import carry, deliveries
from harness.ports import quiet_port
from harness.waiting import eventually
from subduct.control import Control

EITHER = pytest.mark.parametrize(
    "reference", [False, pytest.param(True, marks=pytest.mark.nats_server)], ids=["ours", "theirs"]
)
LOGIN = {"authorization": {"user": "node", "password": "s3cret", "timeout": 20}}


def routes_of(node):
    return node.daemon.log.count("Route connection created") - node.daemon.log.count(
        "Router connection closed"
    )


def next_info(client):
    while not (line := client.reader.readline()).startswith(b"INFO"):
        assert line
    return json.loads(line[4:])


@EITHER
def test_nodes_that_all_list_all_end_up_with_one_route_to_each(mesh, reference):
    addresses = [f"127.0.0.1:{quiet_port()}" for _ in range(3)]
    urls = [f"nats://{address}" for address in addresses]
    nodes = [
        mesh.start(*urls, cluster={"listen": address}, reference=reference and index == 1)
        for index, address in enumerate(addresses)
    ]
    eventually(lambda: routes_of(nodes[0]) == routes_of(nodes[2]) == 2)
    mesh.await_routes(*nodes)
    publisher, subscriber = nodes[0].dial(), nodes[2].dial()
    subscriber.ask(b"SUB a 1\r\n")
    carry(publisher, subscriber)
    publisher.send(b"PUB a 0\r\n\r\n")
    assert len(deliveries(carry(publisher, subscriber))) == 1


@pytest.mark.parametrize(
    "reference",
    [False, pytest.param(True, marks=pytest.mark.nats_server_2_9)],
    ids=["ours", "theirs"],
)
def test_nodes_with_no_name_agree_on_one_and_give_way_to_a_given_one(mesh, reference):
    seed = mesh.start(cluster={"name": ""})
    nodes = [seed, mesh.start(seed, cluster={"name": ""}, reference=reference)]
    mesh.await_routes(*nodes)
    nodes.append(mesh.start(seed, cluster={"name": "0"}))
    eventually(lambda: {node.dial().info["cluster"] for node in nodes} == {"0"})
    mesh.await_routes(*nodes)


def test_clients_hear_of_nodes_that_come_and_go_but_not_before_their_first_pong(mesh):
    seed = mesh.start()
    client, old, early = seed.dial(protocol=1), seed.dial(), seed.dial(greet=False)
    early.send(b'CONNECT {"protocol":1}\r\n')
    assert early.reader.readline() == b"+OK\r\n"
    other = mesh.start(seed)
    assert f"127.0.0.1:{other.daemon.port}" in next_info(client)["connect_urls"]
    assert early.ask() == old.ask() == b""
    assert len(next_info(early)["connect_urls"]) == 2
    stays = other.dial()
    other.daemon.process.send_signal(signal.SIGUSR2)
    assert next_info(client)["connect_urls"] == [f"127.0.0.1:{seed.daemon.port}"]
    carry(client, stays)


def test_no_advertise_keeps_the_addresses_to_itself(mesh):
    seed = mesh.start()
    shy = mesh.start(seed, cluster={"no_advertise": True})
    mesh.await_routes(seed, shy)
    assert "connect_urls" not in shy.dial().info
    assert "connect_urls" not in seed.dial().info


async def test_after_kill_9_a_stock_client_fails_over_and_the_node_can_return(mesh):
    address = f"127.0.0.1:{quiet_port()}"
    doomed = mesh.start(cluster={"listen": address})
    survivors = [mesh.start(doomed), mesh.start(doomed)]
    mesh.await_routes(doomed, *survivors)
    publisher, steady = (node.dial() for node in survivors)
    steady.ask(b"SUB ticks 1\r\n")
    carry(publisher, steady)
    client, heard, count = await nats.connect(doomed.daemon.url, reconnect_time_wait=0.05), [], 0
    subscription = await client.subscribe("ticks")

    async def tick_until(wanted):
        nonlocal count
        async with asyncio.timeout(60):
            while len(heard) < wanted:
                publisher.ask(b"PUB ticks 6\r\n%06d\r\n" % (count := count + 1))
                with contextlib.suppress(TimeoutError):
                    heard.append(int((await subscription.next_msg(0.02)).data))

    await tick_until(20)
    doomed.daemon.process.kill()
    await tick_until(len(heard) + subscription.pending_msgs + 100)
    assert client.connected_url.port in [node.daemon.port for node in survivors]
    await client.close()
    assert heard == sorted(set(heard))
    assert [int(each[2]) for each in deliveries(carry(publisher, steady))] == [*range(1, count + 1)]
    newcomer = mesh.start(cluster={"listen": address}).dial()
    carry(newcomer, steady)
    newcomer.send(b"PUB ticks 0\r\n\r\n")
    assert len(deliveries(carry(newcomer, steady))) == 1


@EITHER
def test_routes_have_their_own_login_and_tls(mesh, tmp_path, reference):
    authority = Authority(tmp_path)
    cert, key = authority.issue("node", ips=["127.0.0.1"])
    tls = {"cert_file": cert, "key_file": key, "ca_file": authority.ca_file, "timeout": 20}
    seed = mesh.start(cluster=LOGIN | {"tls": tls}, flags=["-DV"])
    url = f"nats://node:s3cret@{seed.address}"
    second = mesh.start(url, cluster=LOGIN | {"tls": tls}, reference=reference)
    third = mesh.start(url, cluster=LOGIN | {"tls": tls}, flags=["-DV"])
    mesh.await_routes(seed, second, third)
    assert "s3cret" not in seed.daemon.log + third.daemon.log
    cert, key = Authority(tmp_path).issue("node", ips=["127.0.0.1"])
    mesh.start(url, cluster={"tls": tls | {"cert_file": cert, "key_file": key}})
    seed.daemon.wait_for_log("Route refused: TLS route handshake error: bad certificate")


def certified(authority, **names):
    cert, key = authority.issue("node", **names)
    return {
        "tls": {"cert_file": cert, "key_file": key, "ca_file": authority.ca_file, "timeout": 20}
    }


@pytest.mark.parametrize(
    ("key", "names"),
    [
        ("verify_and_map", {"emails": ["node@a.test"]}),
        ("verify_cert_and_check_known_urls", {"dns": ["localhost"]}),
    ],
)
def test_a_node_may_have_to_log_in_by_its_certificate(mesh, tmp_path, key, names):
    authority, login = Authority(tmp_path), {"authorization": {"user": "node@a.test"}}
    tls = certified(authority, ips=["127.0.0.1"])["tls"] | {key: True}
    seed = mesh.start("nats://localhost:1", cluster=login | {"tls": tls})
    mesh.await_routes(seed, mesh.start(seed, cluster=certified(authority, **names)))
    mesh.start(seed, cluster=login | certified(authority, dns=["other.test"]))
    seed.daemon.wait_for_log("Route refused: .*its certificate is for neither")


def test_routes_have_their_own_pings_and_failures_to_dial_are_reported_as_asked(mesh):
    pings = {"ping_interval": "10ms", "ping_max": 5}
    node = mesh.start("nats://127.0.0.1:1", cluster=pings, config={"connect_error_reports": 1})
    host, port = node.address.split(":")
    with socket.create_connection((host, int(port)), 20) as silent:
        silent.sendall(b'CONNECT {}\r\nINFO {"server_id":"X","server_name":"x"}\r\n')
        assert silent.makefile("rb").read().count(b"PING\r\n") == 5
    node.daemon.wait_for_log("(?s)(Error trying to connect to route.*){3}")


def test_routes_have_their_own_write_deadline(mesh):
    node = mesh.start(cluster={"write_deadline": "200ms"}, config={"write_deadline": "1h"})
    host, port = node.address.split(":")
    with socket.create_connection((host, int(port)), 20) as stopped:
        stopped.sendall(b'CONNECT {}\r\nINFO {"server_id":"X"}\r\nRS+ $G a\r\nPING\r\n')
        assert b"PONG\r\n" in stopped.makefile("rb")
        node.dial().ask(b"PUB a 1000000\r\n%b\r\n" % bytes(10**6) * 30)
        node.daemon.wait_for_log("WriteDeadline of 0.2s Exceeded")


def by_name(node):
    return node.url.replace("127.0.0.1", "localhost")


@pytest.mark.parametrize("names", [{"dns": ["localhost"]}, {"ips": ["127.0.0.1"]}], ids=str)
def test_a_discovered_node_may_prove_the_seeds_name_or_its_own_address(mesh, tmp_path, names):
    authority = Authority(tmp_path)
    nodes = [mesh.start(cluster=certified(authority, dns=["localhost"]))]
    for _ in range(3):
        nodes.append(mesh.start(by_name(nodes[0]), cluster=certified(authority, **names)))
        mesh.await_routes(*nodes)
    # The second node has dialled the third, and so knows what the fourth is likely to prove.
    assert nodes[3].daemon.log.count("Route refused") <= ("ips" in names)


def test_a_discovered_node_with_another_name_is_not_joined(mesh, tmp_path):
    authority = Authority(tmp_path)
    seed = mesh.start(cluster=certified(authority, dns=["localhost"]))
    second = mesh.start(by_name(seed), cluster=certified(authority, dns=["localhost"]))
    mesh.await_routes(seed, second)
    mesh.start(by_name(seed), cluster=certified(authority, dns=["other.test"]))
    second.daemon.wait_for_log("the certificate is not valid for localhost or 127.0.0.1")
    assert routes_of(second) == 1


@EITHER
@pytest.mark.parametrize(
    ("login", "name", "logged"),
    [
        ("node:s3cret@", "other", 'cluster name "other" does not match "test"'),
        ("node:wr0ng@", "test", "authentication error - wrong user or password"),
    ],
    ids=["name", "password"],
)
def test_a_wrong_name_or_password_is_refused_and_logged(mesh, reference, login, name, logged):
    seed = mesh.start(cluster=LOGIN)
    other = mesh.start(f"nats://{login}{seed.address}", cluster={"name": name}, reference=reference)
    # From 2.10, nats-server hangs up on a wrong name before it has said its own.
    if not (reference and name == "other") or has_reference():
        seed.daemon.wait_for_log(f"Route refused: .*{logged}")
    other.daemon.wait_for_log("does not match|Cluster Name Conflict|Authorization Violation")
    assert routes_of(seed) == 0
    assert not re.search("s3cret|wr0ng", seed.daemon.log + other.daemon.log)


def test_a_node_without_tls_is_told_that_its_seed_may_want_it(mesh, tmp_path):
    cert, key = Authority(tmp_path).issue("node", ips=["127.0.0.1"])
    seed = mesh.start(cluster={"tls": {"cert_file": cert, "key_file": key, "timeout": 60}})
    mesh.start(f"nats://{seed.address}").daemon.wait_for_log("it may want TLS")


def test_garbage_on_the_route_port_is_refused_and_logged(mesh):
    seed = mesh.start()
    greeting = b'CONNECT {}\r\nINFO {"server_id":"X","server_name":"x"}\r\n'
    for text, logged in [
        (b"GET / HTTP/1.1\r\n\r\n", "something other than a route's CONNECT"),
        (Random(0).randbytes(999), "something other than a route's CONNECT"),
        (b"\x16\x03\x01", "it speaks TLS"),
        (b"CONNECT {\r\n", "CONNECT is not JSON"),
        (b"CONNECT " + bytes(70_000), "maximum control line exceeded"),
        (b'CONNECT {"lang":"go"}\r\n', "a client attempted to connect to route port"),
        (b'CONNECT {}\r\nINFO {"port":"x"}\r\n', "INFO's port is not of type int"),
        (b"CONNECT {}\r\nRS+ $G >\r\n", "something other than a route's INFO"),
        (greeting + b"RMSG $G a -1\r\n", "Protocol violation"),
        (greeting + b"INFO [\r\n", "INFO is not JSON"),
    ]:
        since, (host, port) = len(seed.daemon.log), seed.address.split(":")
        with socket.create_connection((host, int(port)), 20) as stranger:
            with contextlib.suppress(ConnectionError):
                stranger.sendall(text)
                while stranger.recv(1 << 16):
                    pass
            seed.daemon.wait_for_log(logged, since=since)
    mesh.await_routes(seed, mesh.start(seed))


@pytest.mark.parametrize(
    "line",
    [
        b"-ERR 'Not possible to have a dedicated route for account \"$SYS\" between those servers'",
        b'INFO {"server_id":"X","route_account":"$SYS"}',
    ],
)
def test_a_newer_nats_servers_route_for_its_system_account_is_no_error(mesh, line):
    seed = mesh.start(flags=["-D"])
    host, port = seed.address.split(":")
    with socket.create_connection((host, int(port)), 20) as newer:
        newer.sendall(b"CONNECT {}\r\n%b\r\n" % line)
        seed.daemon.wait_for_log("Route not needed")
    assert ("[ERR]" in seed.daemon.log, routes_of(seed)) == (False, 0)


def test_a_seed_that_is_a_client_port_is_named_as_such(mesh):
    mesh.start(mesh.start().daemon.url).daemon.wait_for_log("that is a client port")


def test_a_reload_adds_a_route_and_revokes_a_login(mesh):
    seed, other = mesh.start(cluster=LOGIN), mesh.start()
    block = other.block | {"routes": [f"nats://node:s3cret@{seed.address}"]}
    assert other.reload({"cluster": block}) is None
    other.dial().ask(b"SUB a 1\r\n")
    eventually(lambda: Control(seed.daemon.control).status()["subscriptions"] == 1)
    seed.reload({"cluster": seed.block | {"authorization": {"user": "node", "password": "new"}}})
    seed.daemon.wait_for_log("its login has been revoked")
    eventually(lambda: Control(seed.daemon.control).status()["subscriptions"] == 0)
