"""The switches, and the counters that show what they do."""

import contextlib
import re
import socket
import ssl
import subprocess
import time
from pathlib import Path

import pytest

from harness.certificates import Authority
from harness.configured import Configured
from harness.daemon import SUBDUCT
from harness.linux import LINUX
from harness.restrictions import WITHOUT_CAPABILITIES, WITHOUT_IO_URING
from harness.waiting import eventually
from harness.wire import Wire
from subduct.control import Control
from subduct_experiments.meters.syscalls import SyscallCounter

BURST = 20_000


def burst(daemon):
    """Returns the daemon's status after a burst to one subscriber."""
    with contextlib.closing(Wire(daemon)) as client:
        assert client.ask(b"SUB a 1\r\n" + b"PUB a 1\r\nx\r\n" * BURST).count(b"MSG") == BURST
    return Control(daemon.control).status()


@pytest.mark.parametrize("engine", ["uring", "epoll"])
def test_the_counters_show_what_batching_saves(serve, engine):
    tuned = burst(serve("--io", engine))["userspace"]
    plain = burst(serve("--io", engine, "--without", "coalescing,runs", "--without", "read-sizing"))
    assert {name for name in ("coalescing", "runs", "l1") if plain["tuning"][name]} == {"l1"}
    plain = plain["userspace"]
    assert tuned["messages_in"] == tuned["messages_out"] == plain["messages_out"] == BURST
    assert tuned["writes"] < BURST / 100 < BURST <= plain["writes"]
    assert tuned["l1_hits"] < BURST / 50 < plain["l1_hits"] == BURST - plain["trie_walks"]
    assert plain["reads"] >= BURST * 12 / 8192


@pytest.mark.parametrize("engine", ["uring", "epoll"])
def test_what_many_clients_have_sent_leaves_in_one_write(serve, engine):
    daemon = serve("--io", engine)
    with contextlib.ExitStack() as stack:
        reader, *others = (
            stack.enter_context(contextlib.closing(Wire(daemon))) for _ in range(201)
        )
        reader.ask(b"SUB a 1\r\n")
        before = Control(daemon.control).status()["userspace"]["writes"]
        with daemon.frozen():
            for publisher in others:
                publisher.send(b"PUB a 0\r\n\r\n")
        assert reader.reader.read(200 * 13) == b"MSG a 1 0\r\n\r\n" * 200
        assert Control(daemon.control).status()["userspace"]["writes"] - before <= 2


@pytest.mark.parametrize("engine", ["uring", "epoll"])
def test_headers_are_batched_too_and_reach_only_those_who_take_them(serve, engine):
    daemon = serve("--io", engine)
    flood = b"HPUB a r 12 13\r\nNATS/1.0\r\n\r\nx\r\nPUB a 1\r\ny\r\n" * 1000
    with contextlib.closing(Wire(daemon)) as modern, contextlib.closing(Wire(daemon)) as old:
        modern.ask(b'CONNECT {"headers":true}\r\nSUB a 1\r\n')
        old.ask(b'CONNECT {"headers":false,"no_responders":false}\r\nSUB a 2\r\n')
        whole = b"HMSG a 1 r 12 13\r\nNATS/1.0\r\n\r\nx\r\nMSG a 1 1\r\ny\r\n"
        assert modern.ask(flood) == whole * 1000
        assert old.ask() == b"MSG a 2 r 1\r\nx\r\nMSG a 2 1\r\ny\r\n" * 1000
    assert Control(daemon.control).status()["userspace"]["l1_hits"] < 100


@pytest.mark.parametrize("engine", ["uring", "epoll"])
def test_reads_grow_with_the_traffic(serve, engine):
    daemon = serve("--io", engine)
    with contextlib.closing(Wire(daemon)) as client:
        client.ask(b"PUB a 1000000\r\n%b\r\n" % bytes(1_000_000) * 50)
    assert Control(daemon.control).status()["userspace"]["reads"] < 50_000_000 / 16384


@pytest.mark.parametrize("engine", ["uring", "epoll"])
def test_reads_shrink_at_a_high_fan_out(serve, engine):
    daemon = serve("--io", engine)
    flood = b"PUB a 1000\r\n%b\r\n" % bytes(1000) * 1500
    with contextlib.closing(Wire(daemon)) as client:
        client.ask(b"".join(b"SUB a %d\r\n" % sid for sid in range(32)))
        assert client.ask(flood).count(b"MSG") == 32 * 1500
    assert Control(daemon.control).status()["userspace"]["reads"] >= len(flood) // 32768


@pytest.mark.kernel
def test_the_workers_count_their_syscalls_as_the_kernel_does(serve):
    with contextlib.closing(SyscallCounter()) as counter:
        for flags in ["--io", "uring"], ["--io", "epoll", "--workers", "2"], ["--busy-poll"]:
            daemon = serve(*flags)
            control = Control(daemon.control)
            with contextlib.closing(Wire(daemon)) as a, contextlib.closing(Wire(daemon)) as b:
                b.ask(b"SUB a 1\r\n")
                counter.watch(daemon.process.pid)
                ours, theirs = control.status()["userspace"]["syscalls"], counter.read()
                for _ in range(1000):
                    a.ask(b"PUB a 0\r\n\r\n")
                theirs = sum(counter.between(theirs, counter.read()).values())
                ours = control.status()["userspace"]["syscalls"] - ours
            daemon.stop()
            assert theirs > 1000 and ours == pytest.approx(theirs, rel=0.03)


def test_the_status_shows_the_messages_in_each_call(serve):
    daemon = serve()
    counters = burst(daemon)["userspace"]
    command = [*SUBDUCT, "offload", "status", "--control", daemon.control]
    shown = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True).stdout
    assert f", {BURST / counters['writes']:,.1f} a write\n" in shown


@pytest.mark.parametrize("engine", ["uring", "epoll"])
def test_after_its_timers_an_idle_daemon_never_wakes(serve, engine):
    daemon = serve("--io", engine, "--workers", "2", "--write-deadline", "0.5")
    with contextlib.closing(Wire(daemon)) as client:
        client.ask(b"".join(b"SUB a.%d %d\r\n" % (sid, sid) for sid in range(1000)))
        client.ask(b"PUB a.1 60000\r\n%b\r\n" % bytes(60_000) * 100)

    def switches():
        tasks = Path(f"/proc/{daemon.process.pid}/task").glob("*/status")
        return [line for task in tasks for line in task.read_text().split("\n") if "ctxt" in line]

    def sleeps_through_a_round_of_chores():
        before = switches()
        time.sleep(1.2)
        return switches() == before

    eventually(sleeps_through_a_round_of_chores)
    assert burst(daemon)["subscriptions"] <= 1


def test_a_zero_copy_send_that_is_refused_is_made_with_a_copy(serve):
    little_memory = ["prlimit", f"--memlock={1 << 20}", *WITHOUT_CAPABILITIES]
    daemon = serve("--with", "zero-copy", prefix=little_memory)
    with contextlib.ExitStack() as stack:
        publisher, *readers = (
            stack.enter_context(contextlib.closing(Wire(daemon))) for _ in range(9)
        )
        for reader in readers:
            reader.ask(b"SUB a 1\r\n")
        publisher.ask(b"PUB a 1000\r\n%b\r\n" % bytes(1000) * 3000)
        for reader in readers:
            assert reader.ask() == b"MSG a 1 1000\r\n%b\r\n" % bytes(1000) * 3000
    assert Control(daemon.control).status()["userspace"]["zero_copy_refusals"] > 0


def test_zero_copy_is_not_asked_of_a_socket_that_has_none(tmp_path):
    authority = Authority(tmp_path)
    cert_file, key_file = authority.issue("broker", ips=["127.0.0.1"])
    config = {"tls": {"cert_file": cert_file, "key_file": key_file, "timeout": 30}}
    path, payload = tmp_path / "broker.sock", b"60000\r\n%b\r\n" % bytes(60_000)
    with Configured(config, "--with", "zero-copy", "--unix", str(path)) as broker:
        secured = broker.dial(tls=ssl.create_default_context(cafile=authority.ca_file))
        local = broker.enter_context(socket.socket(socket.AF_UNIX))
        local.settimeout(10)
        local.connect(str(path))
        local.sendall(b'CONNECT {"verbose":false}\r\nSUB a 1\r\nPING\r\n')
        reader = broker.enter_context(local.makefile("rb"))
        assert (reader.readline()[:4], reader.readline()) == (b"INFO", b"PONG\r\n")
        secured.ask(b"SUB a 1\r\n")
        for _ in range(3):
            expected = b"MSG a 1 " + payload
            assert secured.ask(b"PUB a " + payload) == reader.read(len(expected)) == expected


def test_idle_workers_do_not_count_as_iowait(serve):
    if LINUX < (6, 15):
        pytest.skip("a wait in io_uring can be kept out of iowait only since Linux 6.15")
    workers = 32  # The count is the whole machine's, so it takes more than others could add.
    daemon = serve("--io", "uring", "--workers", str(workers))
    burst(daemon)
    counts = []
    for _ in range(10):
        time.sleep(0.02)
        counts.append(int(re.search(r"procs_blocked (\d+)", Path("/proc/stat").read_text())[1]))
    assert min(counts) < workers / 2


@pytest.mark.parametrize(
    ("flags", "prefix", "words"),
    [
        ("--with sqpol", [], "did you mean 'sqpoll'?"),
        ("--with l1 --without l2,l1", [], "l1 is switched both on and off"),
        ("--with zero-copy --io epoll", [], "only io_uring has zero-copy"),
        ("--with sqpoll", WITHOUT_IO_URING, "cannot use io_uring, which sqpoll needs"),
        ("--write-deadline soon", [], "soon is not a number of seconds"),
        ("--max-pending 5", [], "5 is not a whole number between"),
        ("--max-pending 1.5GB", [], "write 1536MB"),
    ],
)
def test_a_setting_that_cannot_hold_is_refused(flags, prefix, words):
    command = [*prefix, *SUBDUCT, "serve", "-a", "127.0.0.1", "-p", "-1", *flags.split()]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode
    assert words in done.stderr.splitlines()[-1]
