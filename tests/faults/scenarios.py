"""The faults that the tests cause one by one, and the soak over and over.

Each takes a broker and healthy clients, shows that the fault happened, and closes what it opened.
"""

import contextlib
import socket
from random import Random

from faults.broker import CONNECT, MAX_PENDING, read_all, read_until, reset
from harness.waiting import eventually
from harness.wire import DatagramWire, pub
from subduct.frame import Kind

COMPLETIONS = 4096  # in a ring's queue
BUSY = """
import ctypes, os, time
os.write(2, b"The control plane is busy\\n")
until = time.monotonic() + 1
while time.monotonic() < until or not os.path.exists({flag!r}):
    ctypes.PyDLL(None).usleep(100_000)  # It keeps the GIL.
os.unlink({flag!r})
"""


@contextlib.contextmanager
def closing_all(sockets):
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(sock) for sock in sockets]


@contextlib.contextmanager
def counted(broker, name, *, at_least=1, only_uring=False):
    """The epoll engine has no ring to run short of anything."""
    before = broker.count(name)
    yield
    if broker.count("io") == "uring" or not only_uring:
        eventually(lambda: broker.count(name) >= before + at_least)


def log_in_many(broker, count, operations=b""):
    """Many sockets, a few at a time, so that the listener's queue never overflows."""
    for first in range(0, count, 100):
        some = [broker.connect() for _ in range(min(100, count - first))]
        for sock in some:
            sock.sendall(CONNECT + operations + b"PING\r\n")
        for sock in some:
            read_until(sock, b"PONG\r\n")
        yield from some


def subscribers_stop_reading(broker, healthy):
    """One stops on each transport. They also subscribe to the healthy clients' messages."""
    since, subscriptions = len(broker.daemon.log), b"SUB healthy.stream 1\r\nSUB flood 2\r\n"
    cut_off = r"Slow Consumer Detected: MaxPending of \d+ Exceeded: ([\d,]+) bytes behind"
    with (
        counted(broker, "slow_consumers", at_least=len(broker.transports)),
        closing_all(
            broker.log_in(transport, subscriptions) for transport in broker.transports
        ) as stuck,
        broker.dial() as flooder,
    ):
        for _ in range(3 * MAX_PENDING >> 20):
            flooder.ask(pub(b"flood", bytes(1000)) * 500 + pub(b"flood", bytes(550_000)))
            healthy.advance()
        eventually(lambda: len(broker.logged(cut_off, since)) == len(stuck))
    for behind in broker.logged(cut_off, since):
        assert MAX_PENDING - 600_000 < int(behind.replace(",", "")) <= MAX_PENDING


def resets_in_mid_message(broker, healthy):
    """The last data and the end are both there when the broker looks, so one wake-up tells both."""
    sizes = 0, 100, 4096, 31 * 4096, 32 * 4096, 140_000
    ways = [(transport, size) for transport in broker.transports for size in sizes]
    with broker.dial() as observer:
        observer.ask(b"SUB cut 1\r\n")
        before = broker.count("connections")
        clients = [broker.log_in(transport, pub(b"widen", bytes(900_000))) for transport, _ in ways]
        with broker.daemon.frozen():
            for (transport, size), sock in zip(ways, clients, strict=True):
                broker.send(transport, sock, b"PUB cut 500000\r\n" + bytes(size))
                reset(sock)
        eventually(lambda: broker.count("connections") == before)
        assert observer.ask() == b""


def resets_in_mid_send(broker, healthy):
    def is_behind():
        listed = broker.control.page("connz", sort="pending", limit=str(len(readers)))
        return all(each["pending_bytes"] > 100_000 for each in listed["connections"])

    readers = [broker.log_in(transport, b"SUB bulk 1\r\n") for transport in broker.transports]
    with broker.dial() as publisher:
        publisher.ask(pub(b"bulk", bytes(100_000)) * 40)
        assert is_behind()
        for reader in readers:
            reset(reader)
            publisher.ask(pub(b"bulk", bytes(10_000)))


def half_closed_sockets(broker, healthy):
    """One that has only stopped sending gets all that it is owed, and then the end."""
    payload = Random(0).randbytes(100_000)
    for transport in "tcp", "unix":
        before = broker.count("connections")
        with broker.log_in(transport, b"SUB owed 1\r\n") as sock:
            sock.sendall(pub(b"owed", payload) * 9)
            sock.shutdown(socket.SHUT_WR)
            eventually(lambda before=before: broker.count("connections") == before)
            healthy.advance()
            assert read_all(sock) == b"MSG owed 1 100000\r\n%b\r\n" % payload * 9
    with broker.log_in("unix", b"SUB last 1\r\n") as deaf, broker.dial() as observer:
        observer.ask(b"SUB last 1\r\n")
        deaf.shutdown(socket.SHUT_RD)
        for word in b"one", b"two":
            deaf.sendall(pub(b"last", word))
            assert observer.next_message() == [b"MSG", b"last", b"1", b"3"]


def connection_storm(broker, healthy):
    """They leave at every stage, some before they have been accepted."""
    openings = [
        b"",
        CONNECT[:9],
        CONNECT,
        CONNECT + b"SUB healthy.> 1\r\nPUB x 9\r\nhalf",
        b"\x16?",
    ]
    random, before = Random(0), broker.control.page("varz")["total_connections"]
    for _ in range(10):
        wave = [broker.connect(random.choice(broker.transports)) for _ in range(100)]
        for sock in wave:
            sock.sendall(random.choice(openings))
            random.choice([reset, socket.socket.close])(sock)
        for transport in broker.transports:  # Each listener has come to the end of its queue.
            broker.log_in(transport).close()
    assert broker.control.page("varz")["total_connections"] > before + 500


def clients_never_log_in(broker, healthy):
    since = len(broker.daemon.log)
    short_timeouts = {
        "authorization": broker.config["authorization"] | {"timeout": 0.2},
        "websocket": broker.config["websocket"] | {"handshake_timeout": 0.2},
    }
    assert broker.reload(**short_timeouts) is None
    with closing_all(
        broker.connect(transport) for transport in ["tcp", "unix", "websocket"] * 50
    ) as idlers:
        for sock in idlers[::3]:
            sock.sendall(CONNECT[:20])
        timed_out = [
            read_all(sock).endswith(b"-ERR 'Authentication Timeout'\r\n") for sock in idlers
        ]
    assert timed_out == [True, True, False] * 50
    eventually(lambda: len(broker.logged("handshake error: timed out", since)) == 50)
    assert broker.reload() is None


def flood_of_bad_datagrams(broker, healthy):
    random = Random(0)
    with contextlib.ExitStack() as stack:
        flooder = stack.enter_context(broker.dial(DatagramWire))
        other_socket = stack.enter_context(flooder.another_socket())
        good = flooder.frame(Kind.PUB, 1, b"healthy.stream", payloads=[b"forged"])
        bad = [b"", good.encode()[:-1], *(random.randbytes(size) for size in (1, 32, 1200))]
        bad += [good._replace(key=bytes(12)).encode(), good._replace(publisher=0).encode()]
        for reason in "malformed", "wrong_secret", "unknown_session", "wrong_address":
            stack.enter_context(counted(broker, reason, at_least=1000))
        for _ in range(100):  # In bursts that an unprivileged daemon's socket can hold.
            for datagram in [*bad, good.encode()] * 10:
                other_socket.send(datagram)
            assert flooder.frames() == []


def out_of_descriptors(broker, healthy):
    since = len(broker.daemon.log)
    with contextlib.ExitStack() as stack:
        with broker.file_limit():
            waiting = stack.enter_context(broker.connect())
            waiting.sendall(CONNECT + b"PING\r\n")
            broker.daemon.wait_for_log("Cannot accept a connection: Too many open", since=since)
            assert "Too many open files" in broker.reload()
            healthy.advance()
        read_until(waiting, b"PONG\r\n")


def out_of_provided_buffers(broker, healthy):
    """Ten times what the buffers hold comes at once. A latecomer is not left to the end."""
    count, filler = 150, pub(b"nobody", bytes(1000)) * 160
    with contextlib.ExitStack() as stack:
        observer = stack.enter_context(broker.dial())
        observer.ask(b"SUB done.* 1\r\n")
        *flooders, latecomer = (
            stack.enter_context(broker.log_in("unix")) for _ in range(count + 1)
        )
        with counted(broker, "buffer_shortages", only_uring=True), broker.daemon.frozen():
            for sock in flooders:
                sock.sendall(filler + pub(b"done.half", b"") + filler + pub(b"done.all", b""))
            latecomer.sendall(pub(b"done.late", b""))
        received = [observer.next_message()[1] for _ in range(2 * count + 1)]
    assert received.count(b"done.half") == received.count(b"done.all") == count
    competitors = count // broker.count("workers")  # Those of other workers may all finish first.
    assert received[received.index(b"done.late") :].count(b"done.all") > competitors // 2


def fan_out_and_collect_replies(broker, subscribers):
    """Sends one message to all the subscribers of `all`, and gets an answer from each."""
    assert len(subscribers) > COMPLETIONS
    with counted(broker, "completion_overflows", only_uring=True), broker.dial() as requester:
        requester.ask(b"SUB here 1\r\n" + pub(b"all", b"roll"))
        for sock in subscribers:
            received = read_until(sock, b"roll\r\n")
            assert received.replace(b"PING\r\n", b"") == b"MSG all 1 4\r\nroll\r\n"
            sock.sendall(b"PONG\r\n" * (b"PING" in received) + pub(b"here", b""))
        for _ in subscribers:
            requester.next_message()
        assert requester.ask() == b""


def control_plane_is_busy(broker, healthy):
    flag = broker.folder / "enough"
    with contextlib.ExitStack() as stack:
        leaver, joiner = broker.log_in("tcp"), stack.enter_context(broker.dial())
        try:
            broker.inject(BUSY.format(flag=str(flag)), "The control plane is busy")
            newcomer = stack.enter_context(broker.connect())
            newcomer.sendall(CONNECT + b"PING\r\n")
            reset(leaver)
            assert joiner.ask(b"SUB new 1\r\n" + pub(b"new", b"")) == b"MSG new 1 0\r\n\r\n"
            healthy.advance()
        finally:
            flag.touch()
        read_until(newcomer, b"PONG\r\n")


def reloads(broker, healthy):
    """The healthy clients' own permissions change, and change back."""
    (user,) = broker.config["authorization"]["users"]
    rules = {"publish": {"deny": ["secret"]}, "subscribe": {"deny": ["healthy.secret"]}}
    strict = broker.config["authorization"] | {"users": [user | {"permissions": rules}]}
    with broker.dial() as client:
        assert broker.reload(authorization=strict, max_payload=500_000) is None
        assert b"Permissions Violation" in client.ask(pub(b"secret", b""))
        healthy.advance()
        assert "unknown key" in broker.reload(nonsense=1)
        assert broker.reload() is None
        assert client.ask(pub(b"secret", b"")) == b""


ON_ANY_HOST = [
    *(subscribers_stop_reading, resets_in_mid_message, resets_in_mid_send, half_closed_sockets),
    *(connection_storm, clients_never_log_in, flood_of_bad_datagrams, out_of_descriptors),
    *(out_of_provided_buffers, control_plane_is_busy, reloads),
]
