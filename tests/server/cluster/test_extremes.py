"""What one client, or one node, does cannot keep the others' routes down."""

import contextlib
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

from harness.mesh import carry, deliveries
from harness.ports import quiet_port
from harness.waiting import eventually
from subduct.control import Control

# The daemon, with a name that stands for this node first, and for its seed once it has tried that.
NAME_OF_ALL = """
import itertools, runpy, socket, sys
real, calls = socket.getaddrinfo, itertools.count()
def resolve(host, *rest, **more):
    hosts = ["127.0.0.2", *["127.0.0.1"] * (next(calls) > 1)] if host == "all" else [host]
    return [found for each in hosts for found in real(each, *rest, **more)]
socket.getaddrinfo, sys.argv = resolve, sys.argv[sys.argv.index("subduct"):]
runpy.run_module("subduct", run_name="__main__")
"""
# The daemon, on a host whose addresses are slow to find.
SLOW_ADDRESSES = """
import runpy, sys, time
from subduct.server.cluster import membership
membership._find_host_addresses = lambda: time.sleep(0.5) or ["192.0.2.7"]
sys.argv = sys.argv[sys.argv.index("subduct"):]
runpy.run_module("subduct", run_name="__main__")
"""


def unroutable(node):
    return Control(node.daemon.control).status()["userspace"]["unroutable"]


def assert_no_route_closed(*nodes):
    assert not any("Router connection closed" in node.daemon.log for node in nodes)


def test_a_seed_name_that_also_stands_for_this_node_is_tried_again(mesh):
    seed = mesh.start()
    port = seed.address.rpartition(":")[2]
    own = {"listen": f"127.0.0.2:{port}"}
    node = mesh.start(f"nats://all:{port}", cluster=own, prefix=[sys.executable, "-c", NAME_OF_ALL])
    mesh.await_routes(seed, node)


def test_a_node_that_is_dialled_as_it_starts_gives_its_client_urls(mesh):
    port = quiet_port()

    def first_info():
        with contextlib.suppress(ConnectionRefusedError):
            route = mesh.enter_context(socket.create_connection(("127.0.0.1", port), 60))
            return route.makefile("rb").readline()

    with ThreadPoolExecutor() as pool:
        info = pool.submit(eventually, first_info, 60)
        mesh.start(
            cluster={"listen": f"127.0.0.1:{port}"},
            config={"client_advertise": "0.0.0.0:9"},
            prefix=[sys.executable, "-c", SLOW_ADDRESSES],
        )
        assert b'"connect_urls":["192.0.2.7:9"]' in info.result()


def test_interest_beyond_max_pending_reaches_a_new_node(mesh):
    seed = mesh.start(config={"max_pending": 1 << 18, "max_payload": 1024})
    subscriber = seed.dial()
    subscriber.ask(b"".join(b"SUB orders.customer.%08d %d\r\n" % (n, n) for n in range(20_000)))
    publisher = mesh.start(seed).dial()
    carry(publisher, subscriber)
    publisher.send(b"PUB orders.customer.00019999 1\r\nx\r\n")
    assert deliveries(carry(publisher, subscriber)) == [
        (b"orders.customer.00019999", b"19999", b"x")
    ]
    assert_no_route_closed(seed)


def test_more_queue_names_than_a_line_holds_are_counted_and_close_nothing(mesh):
    near = mesh.start()
    far = mesh.start(near)
    publisher, member = near.dial(), far.dial()
    member.ask(b"".join(b"SUB x %b%03d %d\r\n" % (b"q" * 4000, n, n) for n in range(270)))
    carry(publisher, member)
    publisher.send(b"PUB x 0\r\n\r\n")
    served = len(deliveries(carry(publisher, member)))
    assert served > 100
    assert served + unroutable(near) == 270
    assert_no_route_closed(near, far)


def test_a_subject_that_nats_server_would_cut_at_a_return_stays_on_its_node(mesh):
    near = mesh.start()
    publisher, subscriber = near.dial(), mesh.start(near).dial()
    subscriber.ask(b"SUB > 1\r\n")
    carry(publisher, subscriber)
    publisher.send(b"PUB secret\rx 0\r\n\r\nPUB a b\rc 0\r\n\r\n")
    assert b"\r" not in carry(publisher, subscriber).replace(b"\r\n", b"")
    assert unroutable(near) == 2


def test_a_field_that_others_could_not_read_is_not_passed_on(mesh):
    seed = mesh.start()
    other = mesh.start(seed)
    mesh.await_routes(seed, other)
    host, port = seed.address.split(":")
    with socket.create_connection((host, int(port))) as newcomer:
        newcomer.sendall(b'CONNECT {}\r\nINFO {"server_id":"N1","server_name":"odd","x":1e999}\r\n')
        seed.daemon.wait_for_log('Route connection created, to "odd"')
        mesh.await_routes(seed, other)
        assert_no_route_closed(other)
